//! What a move waits for.

use asg_provider::testkit::{
    model::{flags::Flags, group::Group},
    sim::kubernetes::SimWorkload,
};

use super::scene::{CHEAPER, app, pool, priced};
use crate::{
    draining::stage::{Stage, annotation, pass},
    support::fleet::instance_id,
};

const POLICY: &str = "defaults: {replace: {cheaper: true, settle: 30s";

#[tokio::test(start_paused = true)]
async fn a_window_a_freeze_a_pause_and_a_cap_hold_it() {
    for (config, words) in [
        (format!("{POLICY}, windows: [{{start: '0 0 29 2 *', duration: 1m}}]}}}}"), "no window is open"),
        (format!("{CHEAPER}\nfreeze: {{until: 2999-01-01T00:00:00Z}}"), "freezes the fleet"),
        (format!("{CHEAPER}\ngroups: {{xlarge: {{paused: true}}}}"), "pauses the group"),
        (format!("{CHEAPER}\ngroups: {{xlarge-spot: {{maxNodes: 0}}}}"), "caps the group"),
    ] {
        let mut stage = Stage::with_twins(&config).await;
        let replica = stage.start().await;
        pass(300).await;
        replica.assert_waits_for(words);
        assert_eq!(stage.raises(), 0);
        replica.reconfigure(&mut stage, CHEAPER).await;
        stage.until_the_fleet_is("xlarge-spot", &replica, 200).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_freeze_in_mid_drain_opens_the_node() {
    let mut stage = Stage::with_twins(CHEAPER).await;
    let replica = stage.start().await;
    stage.until(200, |stage| stage.evictions() == 1).await;
    replica.reconfigure(&mut stage, &format!("{CHEAPER}\nfreeze: {{until: 2999-01-01T00:00:00Z}}")).await;
    pass(300).await;
    assert_eq!((stage.evictions(), stage.has_no_marks()), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_minimum_a_mark_and_a_dry_run_keep_the_node() {
    let spot = || pool("xlarge-spot", 0);
    for (min, key, dry_run, words) in [
        (1, "other", false, "at its minimum"),
        (0, "cluster-autoscaler.kubernetes.io/scale-down-disabled", false, "marked to be kept"),
        (0, "other", true, "holds the Lease"),
    ] {
        let groups = [Group { min, ..pool("xlarge", 1) }, spot()];
        let mut stage = Stage::with_pods(priced(groups), CHEAPER, &[("app", app(3, 1_200))]).await;
        stage.settings.dry_run = dry_run;
        stage.cluster.state().edit_node(&instance_id("xlarge", 0), &annotation(key, "true"));
        let replica = stage.start().await;
        pass(300).await;
        replica.assert_waits_for(words);
        assert_eq!((stage.raises(), stage.has_no_marks()), (0, true));
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_nodes_move_at_once_than_the_budgets_allow() {
    for (limits, most) in [("budget: 3}}", 3), ("budget: 1}}", 1), ("budget: 3}}\nmaxReplacing: 2", 2)] {
        let groups = [pool("xlarge", 6), pool("xlarge-spot", 1)];
        let pods = [("app", SimWorkload { most_unavailable: None, ..app(21, 1_200) })];
        let stage = Stage::with_pods(priced(groups), &format!("{POLICY}, {limits}"), &pods).await;
        let (_replica, mut most_seen) = (stage.start().await, 0);
        let has_ended = |stage: &Stage| {
            let left = stage.pool("xlarge").live().count();
            most_seen = most_seen.max(stage.pool("xlarge-spot").desired as usize + left - 7);
            left == 0
        };
        stage.until(900, has_ended).await;
        assert_eq!((most_seen, stage.evictions()), (most, 18), "{limits}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_scale_up_of_either_group_is_waited_out_and_one_of_another_group_is_not() {
    for (scaled_up, is_held) in [("xlarge", true), ("xlarge-spot", true), ("4xlarge", false)] {
        let groups = [pool("xlarge", 1), pool("xlarge-spot", 0), pool("4xlarge", 0)];
        let config = "defaults: {replace: {cheaper: true, settle: 2m}}";
        let stage = Stage::with_pods(priced(groups), config, &[("app", app(3, 1_200))]).await;
        let replica = stage.start().await;
        stage.cluster.state().boot = None;
        pass(90).await;
        replica.service.increase(scaled_up, 1).await.unwrap();
        pass(100).await;
        assert_eq!(replica.steps("MoveBegan") == 0, is_held, "{scaled_up}");
        assert_eq!(replica.waits_for(&format!("has just scaled group {scaled_up} up")), is_held);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dip_in_the_load_that_is_shorter_than_the_time_to_settle_moves_nothing() {
    let config = "defaults: {replace: {cheaper: true, settle: 2m}}";
    let stage =
        Stage::with_pods(priced([pool("xlarge", 3), pool("large", 0)]), config, &[("app", app(9, 1_200))]).await;
    let replica = stage.start().await;
    for _ in 0..8 {
        pass(150).await;
        stage.scale("app", 0);
        pass(100).await;
        stage.scale("app", 9);
    }
    assert_eq!((replica.steps("MoveBegan"), stage.fleet()), (0, "xlarge xlarge xlarge".to_owned()));
    pass(20).await;
    stage.scale("app", 0);
    assert!(stage.until_the_fleet_is("", &replica, 400).await >= 120);
}

#[tokio::test(start_paused = true)]
async fn zones_are_never_left_so_uneven_that_aws_would_rebalance_them() {
    let mut old = Group { zones: vec!["us-east-1a".into(), "us-east-1b".into()], ..pool("xlarge", 4) };
    old.instances.iter_mut().skip(2).for_each(|member| member.zone = "us-east-1b".into());
    let stage = Stage::with_pods(priced([old, pool("xlarge-spot", 0)]), CHEAPER, &[("app", app(12, 1_200))]).await;
    for number in [2, 3] {
        let keep = annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true");
        stage.cluster.state().edit_node(&instance_id("xlarge", number), &keep);
    }
    let replica = stage.start().await;
    pass(900).await;
    assert_eq!(stage.fleet(), "xlarge xlarge xlarge xlarge-spot");
    replica.assert_waits_for("AZRebalance");
}

#[tokio::test(start_paused = true)]
async fn zones_stay_even_when_a_move_in_one_of_them_is_held_up() {
    let mut old = Group { zones: vec!["us-east-1a".into(), "us-east-1b".into()], ..pool("xlarge", 4) };
    old.instances.iter_mut().skip(2).for_each(|member| member.zone = "us-east-1b".into());
    let config = "defaults: {replace: {cheaper: true, settle: 30s, budget: 4}}";
    let workload = SimWorkload { most_unavailable: None, ..app(4, 3_000) };
    let stage = Stage::with_pods(priced([old, pool("xlarge-spot", 0)]), config, &[("app", workload)]).await;
    let set_refusal = |refusal| {
        let in_b = [2, 3].map(|number| instance_id("xlarge", number));
        stage
            .cluster
            .state()
            .pods
            .iter_mut()
            .filter(|pod| in_b.iter().any(|id| id == pod.node()))
            .for_each(|pod| pod.refusal = refusal);
    };
    set_refusal(Some((429, "a webhook says no")));
    let replica = stage.start().await;
    pass(400).await;
    assert_eq!((stage.evictions(), stage.pool("xlarge").live().count()), (2, 3));
    set_refusal(None);
    stage.until_the_fleet_is("xlarge-spot xlarge-spot xlarge-spot xlarge-spot", &replica, 200).await;
}

#[tokio::test(start_paused = true)]
async fn the_autoscalers_bounds_on_the_cluster_bind_a_move() {
    for (flag, forbids) in [
        ("scale-down-enabled=false", Some("scale-down-enabled=false")),
        ("max-nodes-total=1", Some("max-nodes-total")),
        ("max-nodes-total=0", None),
        ("cores-total=0:19", Some("cores-total")),
        ("cores-total=5:100", Some("cores-total")),
        ("cores-total=4:20", None),
        ("memory-total=32:1000", Some("memory-total")),
    ] {
        let groups = priced([pool("4xlarge", 1), pool("xlarge", 0)]);
        let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(3, 1_200))]).await;
        let replica = stage.start().await;
        replica.service.inventory.detection.note_container(None, Flags::parse([format!("--{flag}")])).await;
        pass(200).await;
        assert_eq!(stage.fleet(), if forbids.is_some() { "4xlarge" } else { "xlarge" }, "{flag}");
        assert!(forbids.is_none_or(|words| replica.waits_for(words)), "{flag}");
    }
}

#[tokio::test(start_paused = true)]
async fn moves_under_way_count_against_those_bounds() {
    let groups = priced([pool("xlarge", 1), pool("xlarge-spot", 0), pool("2xlarge", 1), pool("2xlarge-spot", 0)]);
    let stage = Stage::with_pods(groups, CHEAPER, &[("app", app(9, 1_200))]).await;
    let replica = stage.start().await;
    replica.service.inventory.detection.note_container(None, Flags::parse(["--max-nodes-total=3"])).await;
    let is_done = |stage: &Stage| {
        assert!(stage.fleet().split(' ').count() <= 3, "{}", stage.fleet());
        stage.fleet().split(' ').all(|group| group.ends_with("spot"))
    };
    stage.until(900, is_done).await;
}
