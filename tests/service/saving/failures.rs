//! Launches that fail, nodes that will not do, and moves that are undone.

use std::time::Duration;

use asg_provider::testkit::{
    capabilities::rbac::ROLLS_CONFIG_MAP,
    cluster::{Kubernetes, stored::Stored},
    model::group::{Group, Override},
    saving::back_offs::BackOffs,
    sim::{
        kubernetes::{Call, Flaw, SimWorkload},
        world::Record,
    },
};
use serde_json::json;

use super::scene::{CHEAPER, app, pool, priced};
use crate::{
    draining::stage::{Replica, Stage, annotation, pass},
    harness::logged,
    model::moments,
    support::fleet::{instance_id, split, template},
};

/// AWS tries once for each raise, so each of its launches is one of ours.
fn without_retries(stage: &Stage) {
    stage.sim.world().conditions.back_off = Duration::from_hours(9);
}

#[tokio::test(start_paused = true)]
async fn in_a_shortage_it_tries_again_each_time_the_memory_ends_and_the_autoscaler_sees_none_of_it() {
    for (is_split, version) in [(false, "1.37"), (false, "1.29"), (true, "1.37")] {
        let spot = if is_split { split(pool("xlarge-spot", 0)) } else { pool("xlarge-spot", 0) };
        let mut stage = Stage::with_pods(priced([pool("xlarge", 1), spot]), CHEAPER, &[("app", app(3, 1_200))]).await;
        stage.settings.autoscaler_version = version.parse().ok();
        stage.set_spot(false);
        without_retries(&stage);
        let (replica, id) = (stage.start().await, if is_split { "xlarge-spot:us-east-1a" } else { "xlarge-spot" });
        let mut tries = Vec::new();
        for tenth in 0..12_000 {
            assert_eq!((replica.service.target(id).await, replica.service.ids(id).await), (Ok(0), Vec::new()));
            tries.extend((replica.steps("MoveUndone") as usize > tries.len()).then_some(tenth / 10));
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert!(
            tries.len() >= 6 && tries.windows(2).all(|pair| (180..200).contains(&(pair[1] - pair[0]))),
            "{tries:?}"
        );
        assert!(!stage.has_cordoned() && stage.evictions() == 0);
        stage.set_spot(true);
        stage.until_the_fleet_is("xlarge-spot", &replica, 300).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_the_autoscaler_asks_for_meanwhile_is_its_own() {
    let stage = Stage::with_twins(CHEAPER).await;
    stage.set_spot(false);
    let replica = stage.start().await;
    replica.service.refresh().await.unwrap();
    while stage.raises() == 0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    replica.service.increase("xlarge-spot", 1).await.unwrap();
    let own = replica.service.placeholders("xlarge-spot").await;
    assert_eq!((own.len(), stage.pool("xlarge-spot").desired), (1, 2));
    pass(20).await;
    assert_eq!((replica.service.placeholders("xlarge-spot").await, replica.steps("MoveUndone")), (own, 1));
    assert_eq!(
        (replica.service.target("xlarge-spot").await, replica.service.errors("xlarge-spot").await.len()),
        (Ok(1), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_arrives_for_a_write_off_is_used_with_no_other_launch() {
    let stage =
        Stage::with_pods(priced([pool("xlarge", 1), pool("xlarge-spot", 1)]), CHEAPER, &[("app", app(6, 1_200))]).await;
    stage.set_spot(false);
    stage.sim.world().conditions.back_off = Duration::from_secs(30);
    let replica = stage.start().await;
    pass(60).await;
    assert_eq!((replica.service.written_off("xlarge-spot"), stage.raises()), (1, 1));
    stage.set_spot(true);
    stage.until_the_fleet_is("xlarge-spot xlarge-spot", &replica, 200).await;
    assert_eq!(stage.raises(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_pending_pod_comes_first() {
    let stage = Stage::with_twins(CHEAPER).await;
    stage.deploy("late", app(1, 2_000));
    let replica = stage.start().await;
    pass(300).await;
    replica.assert_waits_for("the pending pod default/late");
    assert_eq!(stage.raises(), 0);
}

async fn after_a_launch_of_too_dear_a_type() -> (Stage, Replica) {
    let mut small = pool("large", 0);
    small
        .mix
        .as_mut()
        .unwrap()
        .overrides
        .push(Override { instance_type: Some("m5.xlarge".into()), ..Override::default() });
    let stage = Stage::with_pods(priced([pool("xlarge", 1), small]), CHEAPER, &[("app", app(1, 200))]).await;
    let replica = stage.start().await;
    stage.until(100, |stage| stage.pool("large").instances.len() == 1).await;
    stage.sim.world().disturb("large", |group| group.now.group.instances[0].instance_type = "m5.xlarge".into());
    (stage, replica)
}

#[tokio::test(start_paused = true)]
async fn a_type_that_saves_too_little_is_not_tried_again_soon_even_if_another_pod_takes_it() {
    let (stage, replica) = after_a_launch_of_too_dear_a_type().await;
    stage.deploy("late", app(1, 3_700));
    stage.until(200, |_| replica.steps("MoveUndone") == 1).await;
    pass(400).await;
    assert_eq!((stage.raises(), stage.pending_pods()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_type_that_saves_too_little_gets_no_pod_and_is_removed_and_not_tried_again_soon() {
    let (stage, replica) = after_a_launch_of_too_dear_a_type().await;
    stage.until(200, |_| replica.steps("MoveUndone") == 1).await;
    assert_eq!(logged("too little with the m5.xlarge that came").len(), 1);
    stage.until_the_fleet_is("xlarge", &replica, 120).await;
    pass(400).await;
    replica.assert_waits_for("an earlier move has failed");
    assert_eq!((stage.raises(), stage.evictions()), (1, 0));
    assert!(replica.metric("asg_provider_saved_dollars") < 0.0);
}

#[tokio::test(start_paused = true)]
async fn pods_that_no_longer_fit_on_the_node_that_came_stay_where_they_are() {
    let stage = Stage::with_twins(CHEAPER).await;
    let replica = stage.start().await;
    stage.until(100, |stage| stage.cluster.state().nodes().count() == 2).await;
    let taint = json!({"spec": {"taints": [{"key": "surprise", "effect": "NoSchedule"}]}});
    let new = stage.pool("xlarge-spot").instances[0].id.clone();
    stage.cluster.state().edit_node(&new, &taint);
    pass(200).await;
    assert_eq!(logged("does not tolerate the taint surprise:NoSchedule").len(), 1);
    assert_eq!((stage.evictions(), stage.fleet()), (0, "xlarge".to_owned()));
    assert_eq!(replica.steps("MoveUndone"), 1);
}

#[tokio::test(start_paused = true)]
async fn when_the_room_is_taken_in_mid_drain_no_further_pod_goes_and_the_node_is_opened() {
    let stage = Stage::with_twins(CHEAPER).await;
    let replica = stage.start().await;
    stage.until(200, |stage| stage.evictions() == 1).await;
    stage.deploy("rival", app(1, 2_000));
    pass(60).await;
    assert_eq!((stage.evictions(), stage.closed_nodes(), stage.ready("app")), (1, 0, 3));
    assert_eq!(stage.fleet(), "xlarge xlarge-spot");
    stage.until_the_fleet_is("xlarge-spot xlarge-spot", &replica, 200).await;
}

#[tokio::test(start_paused = true)]
async fn pods_do_not_flow_back_to_a_node_that_was_nearly_drained() {
    let groups = priced([pool("4xlarge", 1), pool("xlarge", 0), pool("large", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(3, 1_200))]).await;
    let replica = stage.start().await;
    stage.until(200, |stage| stage.evictions() == 2).await;
    stage.deploy("rival", app(1, 1_000));
    stage.until_the_fleet_is("large xlarge", &replica, 400).await;
    assert_eq!((stage.evictions(), replica.steps("MoveUndone")), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_successor_that_the_scheduler_cannot_place_has_its_old_node_back_at_once() {
    let stage =
        Stage::with_pods(priced([pool("xlarge", 1), pool("xlarge-spot", 0)]), CHEAPER, &[("app", app(3, 1_200))]).await;
    let _replica = stage.start().await;
    // Its template has changed in a way that its running pods do not show.
    stage.cluster.state().workloads.get_mut("app").unwrap().selects = super::scene::ON_DEMAND_ONLY;
    stage.until(200, |stage| stage.evictions() == 1).await;
    assert!(stage.until(60, |stage| stage.ready("app") == 3).await < 12);
    pass(300).await;
    assert_eq!((stage.evictions(), stage.fleet(), stage.has_no_marks()), (1, "xlarge".to_owned(), true));
}

#[tokio::test(start_paused = true)]
async fn a_bad_image_in_the_destination_costs_no_node() {
    for flaw in [Flaw::NeverJoins, Flaw::BreaksDaemons, Flaw::BreaksPods] {
        let spot = Group { launch: Some(template("spot")), ..pool("xlarge-spot", 0) };
        let mut fleet = priced([pool("xlarge", 3), spot]);
        fleet.launch_specs.push(crate::support::fleet::launch_entry("spot", "m5.xlarge"));
        let config = "defaults: {replace: {cheaper: true, settle: 30s, budget: 3}}";
        let stage =
            Stage::with_pods(fleet, config, &[("app", SimWorkload { most_unavailable: None, ..app(9, 1_200) })]).await;
        let version = stage.sim.add_version(&template("spot"), |spec| spec.image = Some("ami-bad".into())).unwrap();
        stage.cluster.state().flaws.insert(version, flaw);
        let _replica = stage.start().await;
        pass(1_200).await;
        assert_eq!(
            (stage.fleet(), stage.raises(), stage.ready("app")),
            ("xlarge xlarge xlarge".to_owned(), 1, 9),
            "{flaw:?}"
        );
        assert_eq!(stage.fewest_ready("app"), if flaw == Flaw::BreaksPods { 6 } else { 9 });
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_that_broke_pods_is_not_made_again_after_a_restart_and_waits_longer_each_time_until_a_retry() {
    let spot = Group { launch: Some(template("spot")), ..pool("xlarge-spot", 0) };
    let mut fleet = priced([pool("xlarge", 1), spot]);
    fleet.launch_specs.push(crate::support::fleet::launch_entry("spot", "m5.xlarge"));
    let stage =
        Stage::with_pods(fleet, CHEAPER, &[("app", SimWorkload { most_unavailable: None, ..app(3, 1_200) })]).await;
    let version = stage.sim.add_version(&template("spot"), |spec| spec.image = Some("ami-bad".into())).unwrap();
    stage.cluster.state().flaws.insert(version, Flaw::BreaksPods);
    let mut replica = stage.start().await;
    for (failures, pause) in [(1, 400), (2, 1_000)] {
        stage.until(1_500, |_| replica.steps("MoveReversed") > 0).await;
        stage.until(300, |stage| stage.fleet() == "xlarge" && stage.ready("app") == 3).await;
        replica.kill().await;
        replica = stage.start().await;
        pass(pause).await;
        replica.assert_waits_for("an earlier move has failed");
        assert_eq!(stage.raises(), failures);
    }

    stage.cluster.state().flaws.clear();
    let stored = Stored::<BackOffs>::read(&*stage.cluster).await.unwrap();
    let mut back_offs = stored.contents.clone();
    assert_eq!((back_offs.lift("another").len(), back_offs.lift("xlarge-spot").len()), (0, 1));
    stored.write(&*stage.cluster, &back_offs).await.unwrap();
    stage.until_the_fleet_is("xlarge-spot", &replica, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_damaged_record_of_failed_moves_stops_no_move() {
    let stage = Stage::with_twins(CHEAPER).await;
    let damaged = json!({"metadata": {"name": ROLLS_CONFIG_MAP}, "data": {"moves.json": "{"}});
    stage.cluster.create_config_map(&serde_json::from_value(damaged).unwrap()).await.unwrap();
    stage.until_the_fleet_is("xlarge-spot", &stage.start().await, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_has_just_been_reclaimed_is_left_alone() {
    let stage =
        Stage::with_pods(priced([pool("xlarge", 1), pool("xlarge-spot", 1)]), CHEAPER, &[("app", app(3, 1_200))]).await;
    let replica = stage.start().await;
    stage
        .sim
        .world()
        .disturb("xlarge-spot", |group| (group.now.group.instances, group.now.group.desired) = (Vec::new(), 0));
    pass(1_700).await;
    replica.assert_waits_for("AWS has just reclaimed");
    assert_eq!(stage.raises(), 0);
    stage.until_the_fleet_is("xlarge-spot", &replica, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_restart_at_any_moment_leaves_no_mark_and_buys_no_second_node() {
    for second in moments(20..110, 7) {
        let stage = Stage::with_twins(CHEAPER).await;
        let first = stage.start().await;
        pass(second).await;
        first.kill().await;
        stage.until_the_fleet_is("xlarge-spot", &stage.start().await, 300).await;
        pass(200).await;
        assert_eq!((stage.raises(), stage.fewest_ready("app"), stage.has_no_marks()), (1, 2, true), "after {second} s");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_evicted_while_the_pods_cannot_be_watched() {
    let stage = Stage::with_twins(CHEAPER).await;
    stage.cluster.state().fail(Call::Watch, 403);
    let replica = stage.start().await;
    pass(600).await;
    assert!(replica.finding("KubernetesFailing").unwrap().contains("cannot watch the pods"));
    assert!(stage.cluster.state().calls(Call::Watch) < 40 && logged("cannot watch the pods").len() == 1);
    assert_eq!(stage.raises(), 0);
    stage.cluster.state().heal();
    stage.until_the_fleet_is("xlarge-spot", &replica, 400).await;
    assert_eq!(replica.finding("KubernetesFailing"), None);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_asks_to_stay_in_mid_move_ends_it() {
    let stage = Stage::with_twins(CHEAPER).await;
    let replica = stage.start().await;
    stage.until(100, |stage| stage.raises() == 1).await;
    stage.edit_pods("app", &annotation("karpenter.sh/do-not-disrupt", "true"));
    pass(300).await;
    let removed = Record::Terminated(instance_id("xlarge", 0).into());
    assert!(!stage.sim.world().log.contains(&removed));
    assert_eq!((stage.evictions(), stage.fleet(), &*replica.only_move().stage), (0, "xlarge".to_owned(), "pinned"));
}
