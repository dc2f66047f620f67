//! Broken, old and requested nodes.

use asg_provider::testkit::sim::kubernetes::{Call, SimWorkload, ready_condition};

use super::scene::web;
use crate::{
    draining::stage::{GROUP, Stage, annotation, blocked, id, pass, pod},
    harness::seconds,
    support::fleet::{group, tagged},
};

const REPAIR: &str = "defaults: {replace: {unreadyFor: 2m, windows: [{start: '0 0 29 2 *', duration: 1s}]}}";

fn break_node(stage: &Stage, number: u32) {
    stage.edit_node(number, &ready_condition("Unknown", stage.cluster.clock.now()));
}

#[tokio::test(start_paused = true)]
async fn broken_nodes_are_repaired_one_by_one_outside_any_window() {
    let stage = Stage::with_a_policy(web(10), REPAIR).await;
    stage.cluster.state().workloads.remove("app");
    let _replica = stage.start().await;
    break_node(&stage, 0);
    break_node(&stage, 1);
    pass(115).await;
    assert_eq!(stage.size(), (10, 10));
    stage
        .until(400, |stage| {
            assert!(stage.size().0 <= 11);
            stage.node(0).is_none() && stage.node(1).is_none()
        })
        .await;
    assert_eq!(stage.size(), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_not_repaired_and_nor_is_a_node_that_was_never_ready() {
    let stage = Stage::with_a_policy(web(4), REPAIR).await;
    let replica = stage.start().await;
    stage.cluster.state().boot = Some(seconds(9_999));
    replica.service.increase(GROUP, 1).await.unwrap();
    pass(1_200).await;
    assert!(replica.plan().is_empty());
    break_node(&stage, 0);
    break_node(&stage, 1);
    pass(600).await;
    assert!(stage.size() == (5, 5) && replica.finding("ReplacementHeld").unwrap().contains("a fifth"));
}

#[tokio::test(start_paused = true)]
async fn two_broken_nodes_of_a_small_group_are_no_outage_in_a_large_fleet() {
    let stage = Stage::with_a_policy(web(4), REPAIR).await;
    stage.cluster.state().workloads.remove("app");
    stage.sim.world().add(group("other", 10, 10));
    let _replica = stage.start().await;
    pass(60).await;
    break_node(&stage, 0);
    break_node(&stage, 1);
    stage.until(600, |stage| stage.node(0).is_none() && stage.node(1).is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_overrides_no_budget() {
    let stage = Stage::with_a_policy(web(2), REPAIR).await;
    stage.set_pods(0, [blocked("db")]);
    let _replica = stage.start().await;
    break_node(&stage, 0);
    pass(900).await;
    assert!(stage.is_cordoned(0) && stage.size() == (3, 3));
    stage.unblock();
    stage.until(60, |stage| stage.size() == (2, 2)).await;
}

#[tokio::test(start_paused = true)]
async fn old_nodes_are_replaced_also_in_a_group_of_eks() {
    let group = tagged(web(2), &[("eks:nodegroup-name", "web")]);
    for (limit, launches) in [("11h", 0), ("9h", 2)] {
        let mut stage =
            Stage::with_a_policy(group.clone(), &format!("groups: {{web: {{replace: {{olderThan: {limit}}}}}}}")).await;
        let _replica = stage.start().await;
        pass(400).await;
        assert_eq!((stage.launches(), stage.size(), stage.has_no_marks()), (launches, (2, 2), true));
    }
}

#[tokio::test(start_paused = true)]
async fn the_annotation_asks_for_one_node_once_there_is_a_policy_even_the_one_that_we_run_on() {
    let mut stage = Stage::with_a_policy(web(2), "").await;
    stage.drain.own_pod = Some("default/ours".into());
    stage.set_pods(1, [pod("ours")]);
    let replica = stage.start().await;
    stage.edit_node(1, &annotation("asg-provider/replace", "true"));
    pass(100).await;
    assert!(replica.waits_for("no policy") && stage.size() == (2, 2));

    replica.reconfigure(&mut stage, "defaults: {replace: {}}").await;
    stage.until(200, |stage| stage.evictions_of("ours") == 1).await;
    replica.kill().await;
    let _next = stage.launch();
    stage.until(120, |stage| stage.group().instance(&id(1)).is_none()).await;
    assert_eq!((stage.size(), stage.launches(), stage.is_untouched(0)), ((2, 2), 1, true));
}

#[tokio::test(start_paused = true)]
async fn with_restart_a_deployment_of_one_is_never_without_a_ready_pod() {
    for (how, fewest) in [("evict", 0), ("restart", 1)] {
        let stage =
            Stage::with_a_policy(web(1), &format!("defaults: {{replace: {{olderThan: 1h, singleReplica: {how}}}}}"))
                .await;
        stage.deploy("single", SimWorkload { replicas: 1, ..SimWorkload::default() });
        pass(5).await;
        let _replica = stage.start().await;
        stage.until(200, |stage| stage.node(0).is_none()).await;
        assert_eq!((stage.fewest_ready("single"), stage.ready("single")), (fewest, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_is_refused_or_undone_blocks_the_drain_and_is_not_repeated_in_a_loop() {
    for is_refused in [true, false] {
        let stage = Stage::with_a_policy(web(1), "defaults: {replace: {olderThan: 1h, singleReplica: restart}}").await;
        stage.cluster.state().workloads.remove("app");
        stage.cluster.state().pods.clear();
        stage.deploy("single", SimWorkload { replicas: 1, ..SimWorkload::default() });
        pass(5).await;
        if is_refused {
            stage.cluster.state().fail(Call::Restart, 403);
        }
        let replica = stage.start().await;
        for _ in 0..900 {
            stage.cluster.state().workloads.get_mut("single").unwrap().restarted_at = None;
            pass(1).await;
        }
        assert_eq!([replica.steps("EvictionBlocked"), replica.steps("RolloutRestarted")], [1, u64::from(!is_refused)]);
    }
}
