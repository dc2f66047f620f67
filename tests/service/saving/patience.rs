//! A move that only packs pods tighter waits while a change of load may undo it.

use super::scene::{CHEAPER, app, pool, priced};
use crate::draining::stage::{Replica, Stage, pass};

/// A large node, whose load rises while the service watches, and then falls to a quarter.
async fn after_a_swing(other_group: &str) -> (Stage, Replica) {
    let groups = priced([pool("4xlarge", 1), pool(other_group, 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(11, 1_200))]).await;
    let replica = stage.start().await;
    pass(5).await;
    stage.scale("app", 13);
    pass(15).await;
    stage.scale("app", 3);
    (stage, replica)
}

#[tokio::test(start_paused = true)]
async fn a_load_that_rises_and_falls_keeps_its_node_until_it_stays_down() {
    let (stage, replica) = after_a_swing("xlarge").await;
    pass(150).await;
    replica.assert_waits_for("rise and fall");
    stage.scale("app", 13);
    pass(150).await;
    stage.scale("app", 3);
    assert_eq!((stage.raises(), stage.evictions()), (0, 0));
    assert!(stage.until_the_fleet_is("xlarge", &replica, 400).await > 180);
}

#[tokio::test(start_paused = true)]
async fn an_old_node_is_not_emptied_into_the_one_that_a_peak_has_brought() {
    let stage =
        Stage::with_pods(priced([pool("xlarge", 1), pool("4xlarge", 0)]), CHEAPER, &[("app", app(3, 1_200))]).await;
    let replica = stage.start().await;
    pass(60).await;
    stage.scale("app", 8);
    replica.service.increase("4xlarge", 1).await.unwrap();
    pass(170).await;
    replica.assert_waits_for("only just risen");
    assert_eq!((stage.fleet().as_str(), stage.evictions()), ("4xlarge xlarge", 0));
    stage.until(120, |stage| stage.evictions() > 0).await;
}

#[tokio::test(start_paused = true)]
async fn swings_that_never_end_do_not_keep_a_node_for_good() {
    let (stage, _replica) = after_a_swing("2xlarge").await;
    for round in 0..8 {
        assert!(stage.raises() == 0 || round > 5, "{round}");
        stage.scale("app", 5);
        pass(20).await;
        stage.scale("app", 3);
        pass(100).await;
    }
    assert_eq!(stage.fleet(), "2xlarge");
}

#[tokio::test(start_paused = true)]
async fn a_swing_does_not_put_off_the_return_to_spot() {
    let (stage, _replica) = after_a_swing("xlarge-spot").await;
    stage.until(90, |stage| stage.raises() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn the_less_a_move_saves_the_older_its_nodes_must_be() {
    let groups = priced([pool("large", 0), pool("xlarge", 0)]);
    let stage = Stage::with_pods(groups, "defaults: {replace: {cheaper: true, settle: 2m}}", &[]).await;
    stage.deploy("app", app(3, 1_100));
    pass(5).await;
    let replica = stage.start().await;
    pass(200).await;
    replica.service.increase("large", 3).await.unwrap();
    stage.until(200, |stage| stage.cluster.state().nodes().count() == 3).await;

    // The merge saves a third, so it waits for three times the time to settle.
    pass(340).await;
    replica.assert_waits_for("too young for so small a saving");
    assert_eq!(stage.raises(), 1);
    stage.until(60, |stage| stage.raises() == 2).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_fleet_is_not_repacked_for_its_last_few_percent() {
    for (others, moves) in [(0, true), (2, false)] {
        let groups = priced([pool("4xlarge", 1), pool("2xlarge", 0), pool("xlarge", 0), pool("large", 0)]);
        let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(14, 900))]).await;
        if others > 0 {
            stage.sim.world().add(pool("4xlarge-full", others));
            stage.deploy("big", app(others, 15_700));
            pass(45).await;
        }
        let replica = stage.start().await;
        pass(500).await;
        assert_eq!(
            (stage.evictions() > 0, replica.waits_for("saves little")),
            (moves, !moves),
            "{:#?}",
            replica.plan()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn pods_do_not_stop_over_on_a_node_that_is_to_shrink_itself() {
    let groups = priced([pool("4xlarge", 2), pool("xlarge", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(6, 600))]).await;
    let replica = stage.start().await;
    stage.until_the_fleet_is("xlarge", &replica, 600).await;
    assert_eq!(stage.evictions(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_node_on_which_jobs_keep_ending_goes_back_to_spot() {
    let groups = priced([pool("xlarge", 1), pool("xlarge-spot", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(2, 1_200))]).await;
    let _replica = stage.start().await;
    for round in 0..15 {
        assert!(stage.raises() == 0 || round > 8, "{round}");
        stage.scale("app", 3);
        pass(10).await;
        stage.scale("app", 2);
        pass(10).await;
    }
    assert_eq!(stage.raises(), 1);
}
