use asg_provider::testkit::{
    fleet::{cloud::ErrorKind, operation::Operation},
    sim::{DESCRIBE_GROUPS, cluster::SimPod, faults::Fault},
};

use super::stage::{GROUP, HOOK, Stage, blocked, id, pass, spot};
use crate::{
    harness::{logged, seconds},
    support::fleet::provider_id,
};

const HEARTBEAT: &str = Operation::Heartbeat.action();
const COMPLETE: &str = Operation::CompleteHook.action();

fn hooked() -> Stage {
    Stage::of(spot(3)).with_hooks(&[HOOK])
}

#[tokio::test(start_paused = true)]
async fn a_terminating_node_is_drained_and_not_replaced_and_then_its_hook_is_completed() {
    for (stage, seen_within) in [(hooked(), 2), (hooked().without_a_queue(), 18)] {
        let mut stage = stage;
        let replica = stage.start().await;
        stage.terminate(0);
        pass(seen_within).await;
        assert!(stage.story().starts_with("close"));
        pass(60).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close evict continue", (3, 3)));
        assert_eq!((replica.service.calls(COMPLETE), logged("WARN")), (1, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_never_allows_an_eviction_gets_heartbeats_until_the_limit() {
    let mut stage = hooked();
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    let replica = stage.start().await;
    stage.terminate(0);
    pass(869).await;
    assert_eq!((stage.story().as_str(), replica.service.calls(HEARTBEAT)), ("close", 29));
    pass(35).await;
    assert_eq!(stage.story(), "close delete continue");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_autoscaler_has_drained_is_let_go_at_once() {
    let mut stage = hooked();
    let mut daemon = SimPod::named("logs");
    daemon.pod.is_daemon = true;
    stage.on_node(0, |node| (node.autoscaler_drains, node.pods) = (true, vec![daemon]));
    let replica = stage.start().await;
    replica.service.delete(GROUP, &[provider_id(GROUP, 0)]).await.unwrap();
    pass(2).await;
    assert_eq!((stage.story().as_str(), stage.group().desired), ("remove continue", 2));
}

#[tokio::test(start_paused = true)]
async fn one_that_the_autoscaler_is_still_draining_is_not() {
    let mut stage = hooked();
    stage.on_node(0, |node| (node.autoscaler_drains, node.pods) = (true, vec![blocked("db")]));
    let _replica = stage.start().await;
    stage.terminate(0);
    pass(200).await;
    assert_eq!(stage.story(), "close");
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_no_node_is_let_go_only_when_a_fresh_list_leaves_no_doubt() {
    for (unidentified, denied) in [(1, ""), (0, "fresh_census")] {
        let mut stage = hooked();
        stage.cluster.state().nodes.remove(&id(0));
        stage.cluster.state().unidentified = unidentified;
        stage.cluster.state().denied.insert(denied);
        let _replica = stage.start().await;
        stage.terminate(0);
        pass(300).await;
        assert_eq!(stage.story(), "");

        stage.cluster.state().unidentified = 0;
        stage.cluster.state().denied.clear();
        pass(11).await;
        assert_eq!(stage.story(), "continue");
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_hooks_that_are_named_are_ours() {
    for (named, may_describe, story) in [
        (HOOK, true, "timeout"),
        (HOOK, false, "timeout"),
        ("nth", true, "close evict continue"),
        ("nth", false, "close evict continue"),
    ] {
        let mut stage = Stage::of(spot(3)).with_hooks(&["nth"]).without_a_queue();
        stage.drain.hooks = vec![named.into()];
        if !may_describe {
            stage.sim.faults().always(Operation::DescribeHooks.action(), Fault::Fail(ErrorKind::Denied));
        }
        let replica = stage.start().await;
        stage.terminate(0);
        pass(200).await;
        assert_eq!(stage.story(), story, "{named} {may_describe}");
        assert!(replica.service.calls(HEARTBEAT) <= 5);
    }
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_send_heartbeats_the_drain_fits_the_hooks_own_timeout() {
    let mut stage = hooked();
    stage.sim.faults().always(HEARTBEAT, Fault::Fail(ErrorKind::Denied));
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    let replica = stage.start().await;
    stage.terminate(0);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replica.service.calls(HEARTBEAT)), ("close delete continue", 1));
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_someone_else_has_ended_is_not_tried_again() {
    let stage = Stage::of(spot(3)).with_hooks(&[HOOK, "another"]);
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    let replica = stage.start().await;
    stage.terminate(0);
    pass(5).await;
    stage.sim.faults().always(HEARTBEAT, Fault::Fail(ErrorKind::Rejected));
    pass(80).await;
    assert_eq!((replica.service.calls(HEARTBEAT), logged("WARN")), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn the_node_stays_closed_after_its_hook_while_reads_still_show_it_in_service() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK, "another"]);
    let _replica = stage.start().await;
    stage.sim.faults().always(DESCRIBE_GROUPS, Fault::Lag(seconds(10)));
    stage.terminate(0);
    pass(80).await;
    assert_eq!(stage.story(), "close evict continue");
}
