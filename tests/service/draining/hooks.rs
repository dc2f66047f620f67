use std::time::Duration;

use asg_provider::testkit::{
    cluster::marks,
    model::{cloud_error::ErrorKind, group::Group, operation::Operation, well_known::DRAIN_TAINT},
    ports::interruptions::Hook,
    sim::{
        DESCRIBE_GROUPS,
        faults::Fault,
        kubernetes::{Call, SimPod, ready_condition},
    },
};
use serde_json::json;

use super::stage::{GROUP, HOOK, Stage, TEN_DAYS, annotation, blocked, daemon, id, pass, patched, pod, spot};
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
    let mut stage = hooked().holding_for(Duration::from_mins(15));
    stage.set_pods(0, [blocked("db")]);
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
    stage.autoscaler_drains(0);
    stage.set_pods(0, [daemon("logs")]);
    let replica = stage.start().await;
    replica.service.delete(GROUP, &[provider_id(GROUP, 0)]).await.unwrap();
    pass(2).await;
    assert_eq!((stage.story().as_str(), stage.group().desired), ("remove continue", 2));
}

#[tokio::test(start_paused = true)]
async fn one_that_the_autoscaler_is_still_draining_is_not() {
    let mut stage = hooked();
    stage.autoscaler_drains(0);
    stage.set_pods(0, [blocked("db")]);
    let _replica = stage.start().await;
    stage.terminate(0);
    pass(200).await;
    assert_eq!(stage.story(), "close");
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_no_node_is_let_go_only_when_a_fresh_list_leaves_no_doubt() {
    for has_a_nameless_node in [true, false] {
        let mut stage = hooked();
        stage.cluster.state().delete_node(&id(0));
        if has_a_nameless_node {
            stage.cluster.state().add_node(json!({"metadata": {"name": "nameless"}}));
        } else {
            stage.cluster.state().fail(Call::ListNodes, 403);
        }
        let _replica = stage.start().await;
        stage.terminate(0);
        pass(300).await;
        assert_eq!(stage.story(), "");

        stage.cluster.state().delete_node("nameless");
        stage.cluster.state().heal();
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
        stage.drain.policy.hooks = vec![named.into()];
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
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    stage.terminate(0);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replica.service.calls(HEARTBEAT)), ("close delete continue", 3));
}

#[tokio::test(start_paused = true)]
async fn a_heartbeat_that_is_denied_once_does_not_end_the_hold() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.set_pods(0, [blocked("db")]);
    let _replica = stage.start().await;
    stage.terminate(0);
    pass(50).await;
    stage.sim.faults().once(HEARTBEAT, Fault::Fail(ErrorKind::Denied));
    pass(600).await;
    assert_eq!(stage.story(), "close");
}

#[tokio::test(start_paused = true)]
async fn denials_just_after_a_restart_delete_no_pod_and_lose_no_completion() {
    let mut stage = Stage::of(spot(3));
    stage
        .in_aws(|group, _| group.fates.hooks = vec![Hook { name: HOOK.into(), timeout_seconds: 300, launches: false }]);
    stage.set_pods(0, [blocked("db")]);
    let first = stage.start().await;
    stage.terminate(0);
    pass(600).await;
    first.kill().await;
    for operation in [HEARTBEAT, HEARTBEAT, Operation::CompleteHook.action()] {
        stage.sim.faults().once(operation, Fault::Fail(ErrorKind::Denied));
    }
    let _second = stage.launch();
    pass(400).await;
    stage.unblock();
    pass(60).await;
    assert_eq!(stage.story(), "close evict continue");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_stuck_does_not_hold_a_hook_through_the_groups_deletion() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    let stuck = json!({"metadata": {"deletionTimestamp": format!("{:.0}", stage.cluster.clock.now())}});
    stage.set_pods(0, [blocked("db"), patched(pod("stuck"), &stuck)]);
    let _replica = stage.start().await;
    stage.in_aws(|group, _| group.now.group.deleting = true);
    stage.terminate(0);
    pass(200).await;
    assert_eq!(stage.story(), "close continue");
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_waits_in_anothers_launch_hook_does_not_count_yet() {
    let mut stage = Stage::of(spot(3));
    stage.in_aws(|group, _| {
        group.fates.hooks = vec![Hook { name: "checks".into(), timeout_seconds: 300, launches: true }];
    });
    stage.schedule_reboot(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(600).await;
    assert!(!stage.story().contains("close") && stage.group().live_instance(&id(0)).is_some(), "{}", stage.story());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_left_from_an_old_wait_deletes_no_pod() {
    for (is_cordoned, story) in [(false, ""), (true, "close open")] {
        let mut stage = hooked();
        stage.set_pods(0, [blocked("db")]);
        let long_ago = stage.cluster.clock.now() - TEN_DAYS;
        let record = json!({
            "cause": "termination", "deadline": long_ago, "stage": "drained", "since": long_ago, "replacement": "unasked",
            "cordonedByUs": true,
        });
        stage.edit_node(0, &annotation(marks::ANNOTATION, &record.to_string()));
        if is_cordoned {
            let taint = json!({"key": DRAIN_TAINT, "effect": "NoSchedule"});
            stage.edit_node(0, &json!({"spec": {"unschedulable": true, "taints": [taint]}}));
        }
        let _replica = stage.start().await;
        pass(400).await;
        assert_eq!((stage.story().as_str(), stage.is_untouched(0)), (story, true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_return_to_the_warm_pool_that_a_budget_blocks_counts_towards_the_alert() {
    let stage = Stage::of(Group { has_warm_pool: true, ..spot(3) }).with_hooks(&[HOOK]);
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    stage.in_aws(|group, clock| group.return_to_warm_pool(&id(0), clock));
    pass(700).await;
    assert!(replica.gauge("asg_provider_group_longest_drain_seconds") > Some(690));
    stage.unblock();
    pass(30).await;
    assert_eq!(replica.gauge("asg_provider_group_longest_drain_seconds"), None);
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_someone_else_has_ended_is_not_tried_again() {
    let stage = Stage::of(spot(3)).with_hooks(&[HOOK, "another"]);
    stage.set_pods(0, [blocked("db")]);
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

#[tokio::test(start_paused = true)]
async fn a_refresh_to_a_bad_image_is_held_for_as_long_as_aws_allows_and_its_alert_has_a_clock_that_survives_a_restart()
{
    let mut stage = hooked();
    // The first pod never gets ready on its new node, so the budget holds the other two.
    (1..3).for_each(|number| stage.set_pods(number, [blocked("app")]));
    let first = stage.start().await;
    (0..3).for_each(|number| stage.terminate(number));
    pass(600).await;
    first.kill().await;
    let second = stage.launch();
    pass(60).await;
    assert!(matches!(second.gauge("asg_provider_group_longest_drain_seconds"), Some(655..=660)));

    // AWS allows 100 timeouts of 90 s.
    pass(9_000 - 660 - 31).await;
    assert_eq!((stage.story().as_str(), stage.group().desired), ("close close close evict continue", 3));
    pass(40).await;
    assert_eq!(stage.story(), "close close close evict continue delete delete continue continue");
}

#[tokio::test(start_paused = true)]
async fn a_hook_is_not_held_through_the_groups_deletion() {
    let mut stage = hooked();
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    stage.in_aws(|group, _| group.now.group.deleting = true);
    stage.terminate(0);
    pass(130).await;
    assert_eq!((stage.story().as_str(), replica.steps("HookGivenUp")), ("close continue", 1));
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_is_not_waited_for() {
    let mut stage = hooked();
    stage.set_pods(0, [blocked("db")]);
    let _replica = stage.start().await;
    stage.edit_node(0, &ready_condition("Unknown", stage.cluster.clock.now()));
    stage.terminate(0);
    pass(55).await;
    assert_eq!(stage.story(), "close");
    pass(15).await;
    assert_eq!(stage.story(), "close continue");
}

#[tokio::test(start_paused = true)]
async fn a_launch_hook_is_completed_once_the_node_is_ready_if_it_is_named() {
    for (named, story) in [("launch", "continue"), (HOOK, "timeout")] {
        let mut stage = Stage::of(spot(3));
        stage.in_aws(|group, _| {
            group.fates.hooks = vec![Hook { name: "launch".into(), timeout_seconds: 300, launches: true }];
        });
        stage.drain.policy.hooks = vec![named.into()];
        let _replica = stage.start().await;
        stage.in_aws(|group, _| group.now.group.desired = 4);
        pass(40).await;
        assert_eq!(stage.story(), "");
        pass(280).await;
        assert_eq!(stage.story(), story);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_is_drained_for_a_new_root_volume_and_opened_again() {
    let mut stage = hooked().without_a_queue();
    let _replica = stage.start().await;
    stage.in_aws(|group, clock| group.replace_root_volume(&id(0), clock));
    pass(600).await;
    assert_eq!(stage.story(), "close evict continue");
    stage.in_aws(|group, _| group.now.group.instances[0].replaces_root = false);
    pass(20).await;
    assert!(stage.is_untouched(0) && stage.size() == (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_return_to_the_warm_pool_is_drained_and_its_node_is_opened_when_it_comes_back() {
    for (has_a_queue, restarts) in [(true, false), (false, false), (true, true)] {
        let mut stage = Stage::of(Group { has_warm_pool: true, ..spot(3) }).with_hooks(&[HOOK]);
        stage.drain.queue.take_if(|_| !has_a_queue);
        stage.set_pods(0, [SimPod { exit_takes: seconds(29), ..pod("app") }]);
        let mut replica = stage.start().await;
        stage.in_aws(|group, clock| group.return_to_warm_pool(&id(0), clock));
        pass(20).await;
        if restarts {
            replica.kill().await;
            replica = stage.launch();
        }
        pass(900).await;
        assert_eq!(
            (stage.story().as_str(), replica.steps("HookCompleted")),
            ("close evict continue", 1),
            "{has_a_queue} {restarts}"
        );
        stage.in_aws(|group, _| {
            group.now.group.instances.append(&mut group.fates.warm_pool);
            group.now.group.desired += 1;
        });
        pass(20).await;
        assert!(stage.is_untouched(0));
    }
}
