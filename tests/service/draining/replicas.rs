use std::time::Duration;

use asg_provider::testkit::{
    cluster::marks,
    model::{discovery::Discovery, drain_record, operation::Operation, well_known::DRAIN_TAINT},
    sim::{
        SET_DESIRED,
        faults::Fault,
        kubernetes::{Call, SimPod, merge},
    },
};
use serde_json::{Value, json};

use super::stage::{GROUP, HOOK, Stage, TEN_DAYS, blocked, id, pass, pod, spot};
use crate::harness::{logged, seconds};

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_moment_buys_no_second_replacement_and_the_next_process_finishes() {
    for after in [2, 4, 8, 11, 13] {
        let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
        stage.set_pods(0, [SimPod { exit_takes: seconds(8), ..pod("app") }]);
        let first = stage.start().await;
        stage.reclaim(0);
        pass(after).await;
        first.kill().await;
        let _second = stage.launch();
        pass(200).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 evict remove continue", (3, 3)), "{after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_whose_answer_died_with_its_process_is_left_as_a_spare() {
    let mut stage = Stage::of(spot(3));
    let first = stage.start().await;
    stage.sim.faults().once(SET_DESIRED, Fault::DelayReply(seconds(5)));
    stage.reclaim(0);
    pass(2).await;
    first.kill().await;
    let _second = stage.launch();
    pass(200).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 evict death", (4, 4)));
}

#[tokio::test(start_paused = true)]
async fn one_replica_drains_and_the_lease_follows_the_autoscaler() {
    let mut stage = Stage::of(spot(3));
    let replicas = [stage.start().await, stage.start().await];
    let holders = || replicas.each_ref().map(super::stage::Replica::holds_the_lease);
    assert_eq!(holders(), [true, false]);
    for called in [1, 0, 1] {
        replicas[called].service.pass(5).await;
        assert_eq!(holders(), [called == 0, called == 1]);
        pass(60).await;
        assert_eq!(holders(), [called == 0, called == 1]);
    }
    stage.reclaim(0);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replicas[0].steps("NodeClosed")), ("close size=4 evict remove", 0));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_taken_over_at_once_when_it_is_released_and_else_when_it_runs_out() {
    let stage = Stage::of(spot(3));
    let [first, second] = [stage.start().await, stage.start().await];
    first.service.app.finish().await;
    pass(3).await;
    assert!(second.holds_the_lease());

    let third = stage.start().await;
    second.kill().await;
    pass(12).await;
    assert!(!third.holds_the_lease());
    pass(8).await;
    assert!(third.holds_the_lease());
}

#[tokio::test(start_paused = true)]
async fn through_an_api_server_outage_hooks_stay_alive_and_the_autoscaler_is_served() {
    for restarts in [false, true] {
        let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
        let mut replica = stage.start().await;
        stage.cluster.state().go_down();
        stage.terminate(0);
        if restarts {
            replica.kill().await;
            replica = stage.launch();
        }
        pass(400).await;
        replica.service.increase(GROUP, 1).await.unwrap();
        assert_eq!((stage.story().as_str(), replica.holds_the_lease()), ("size=4", false));
        assert!(logged("WARN").len() <= 6, "one for each kind of call: {:?}", logged("WARN"));

        // The Node watch backs off for up to a minute.
        stage.cluster.state().heal();
        pass(if restarts { 100 } else { 40 }).await;
        assert_eq!(stage.story(), "size=4 close evict continue");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_outlasts_the_limit_lets_the_instance_go() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]).holding_for(Duration::from_mins(15));
    let replica = stage.start().await;
    stage.cluster.state().go_down();
    stage.terminate(0);
    pass(920).await;
    assert_eq!((stage.story().as_str(), replica.steps("HookGivenUp")), ("continue", 1));
}

#[tokio::test(start_paused = true)]
async fn a_hooks_limit_runs_on_across_a_restart() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]).holding_for(Duration::from_mins(15));
    stage.set_pods(0, [blocked("db")]);
    let first = stage.start().await;
    stage.terminate(0);
    pass(500).await;
    first.kill().await;
    let _second = stage.launch();
    pass(405).await;
    assert_eq!(stage.story(), "close delete continue");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_says_what_it_would_drain_and_touches_nothing() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.settings.dry_run = true;
    let replica = stage.start().await;
    stage.reclaim(0);
    stage.terminate(1);
    pass(80).await;
    let calls = [Operation::ReceiveMessages, Operation::Heartbeat].map(|call| replica.service.calls(call.action()));
    assert_eq!((stage.story().as_str(), calls, replica.steps("WouldDrain")), ("", [0; 2], 2));
    let leases = stage.cluster.state().leases.len();
    assert_eq!((leases, stage.record(0)), (0, None));
}

#[tokio::test(start_paused = true)]
async fn a_stop_between_the_record_and_the_resize_leaves_the_next_process_to_replace_first() {
    for (is_voluntary, story) in [(true, "size=4 close evict remove"), (false, "close size=4 evict remove")] {
        let mut stage = Stage::of(spot(3));
        if is_voluntary {
            stage.schedule_reboot(0, TEN_DAYS);
        } else {
            stage.set_pods(0, [blocked("db")]);
            stage.reclaim(0);
        }
        // A new process waits 10 s before it resizes.
        let first = stage.launch();
        pass(7).await;
        assert!(stage.record(0).unwrap().asked.is_some() && stage.group().desired == 3);
        first.service.app.finish().await;
        first.kill().await;
        let _second = stage.launch();
        pass(25).await;
        stage.unblock();
        pass(100).await;
        assert_eq!((stage.story().as_str(), stage.size()), (story, (3, 3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_someone_opened_after_its_drain_is_drained_again_before_it_is_terminated() {
    let mut stage = Stage::of(spot(3));
    stage.schedule(0, TEN_DAYS);
    stage.sim.faults().always(Operation::Terminate.action(), Fault::Stall(seconds(999)));
    let first = stage.start().await;
    pass(80).await;
    first.kill().await;
    assert_eq!(stage.record(0).unwrap().stage, drain_record::Stage::Drained);
    stage.edit_node(0, &json!({"spec": {"unschedulable": false, "taints": []}}));
    stage.set_pods(0, [pod("landed")]);
    stage.sim.faults().clear();
    let _second = stage.launch();
    pass(100).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=4 close evict evict remove", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_does_not_drain_lets_go_once_nobody_holds_the_lease() {
    for waits in [20, 100] {
        let mut stage = Stage::of(spot(3));
        stage.set_pods(0, [blocked("db")]);
        stage.schedule(0, TEN_DAYS);
        let draining = stage.start().await;
        pass(waits).await;
        stage.settings.drains = false;
        let idle = stage.start().await;
        stage.settings.dry_run = true;
        let dry = stage.launch();
        pass(5).await;
        assert!(stage.record(0).is_some(), "another holds the Lease");
        assert_eq!(idle.service.size(GROUP).await.0, 0);

        draining.kill().await;
        idle.kill().await;
        pass(60).await;
        assert!(stage.record(0).is_some(), "a dry run touches nothing");
        dry.kill().await;
        stage.settings.dry_run = false;
        let _idle = stage.launch();
        pass(30).await;
        assert!(stage.is_untouched(0), "{waits}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_does_not_drain_leaves_other_groups_alone_and_says_when_it_may_not_let_go() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let first = stage.start().await;
    pass(100).await;
    first.kill().await;
    stage.settings.drains = false;
    stage.cluster.state().fail(Call::ReadLease, 403);
    let denied = stage.start().await;
    assert!(denied.finding("KubernetesFailing").unwrap().contains("stay cordoned"));
    denied.kill().await;

    stage.cluster.state().heal();
    stage.in_aws(|group, _| group.now.group.tags.clear());
    let another = Discovery::from_flags(&["asg:tag=other".parse().unwrap()], &[]);
    let own = std::mem::replace(&mut stage.settings.discovery, another);
    let _another_release = stage.launch();
    pass(100).await;
    assert!(stage.is_cordoned(0));

    stage.settings.discovery = own;
    let _the_same_release = stage.launch();
    pass(100).await;
    assert!(stage.is_untouched(0));
}

#[tokio::test(start_paused = true)]
async fn a_slow_api_server_still_gets_a_drain() {
    for (millis, story) in [(2_200, "close size=4 evict remove"), (8_000, "close evict death")] {
        let mut stage = Stage::of(spot(3));
        stage.cluster.state().latency = Duration::from_millis(millis);
        let _replica = stage.launch();
        pass(60).await;
        stage.reclaim(0);
        pass(200).await;
        assert_eq!(stage.story(), story, "{millis} ms a call");
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_slow_api_server_the_lease_still_follows_the_autoscaler() {
    let stage = Stage::of(spot(3));
    stage.cluster.state().latency = Duration::from_millis(2_200);
    let (first, second) = (stage.start().await, stage.start().await);
    second.service.refresh().await.unwrap();
    pass(15).await;
    assert_eq!((first.holds_the_lease(), second.holds_the_lease()), (false, true));
}

#[tokio::test(start_paused = true)]
async fn anothers_launch_is_not_taken_for_a_replacement_that_was_never_sent() {
    for is_a_reclaim in [false, true] {
        let mut stage = Stage::of(spot(3));
        stage.schedule(0, TEN_DAYS);
        let first = stage.launch();
        pass(7).await;
        first.kill().await;
        if is_a_reclaim {
            stage.set_pods(1, [blocked("db")]);
            stage.reclaim(1);
        } else {
            stage.terminate(1);
        }
        let _second = stage.launch();
        pass(400).await;
        assert!(stage.group().instance(&id(0)).is_none() && stage.group().desired >= 3, "{}", stage.story());
    }
}

#[tokio::test(start_paused = true)]
async fn a_role_that_lacks_the_lease_still_drains_what_is_forced_and_nothing_else() {
    let mut stage = Stage::of(spot(3));
    stage.cluster.state().fail(Call::ReadLease, 403);
    stage.schedule(1, TEN_DAYS);
    let replica = stage.start().await;
    stage.reclaim(0);
    pass(200).await;
    assert_eq!(stage.story(), "close evict death");
    assert!(replica.finding("KubernetesFailing").unwrap().contains("Lease"));
}

#[tokio::test(start_paused = true)]
async fn a_role_that_lacks_the_lease_opens_what_it_has_cordoned() {
    let mut stage = Stage::of(spot(3));
    stage.cluster.state().fail(Call::ReadLease, 403);
    stage.schedule_reboot(0, seconds(280));
    let _replica = stage.start().await;
    pass(100).await;
    stage.in_aws(|group, _| group.cancel_retirement(&id(0)));
    pass(70).await;
    assert_eq!((stage.story().as_str(), stage.is_untouched(0)), ("close evict open", true));
}

#[tokio::test(start_paused = true)]
async fn a_second_release_that_takes_the_same_lease_does_not_turn_replacing_off() {
    let mut stage = Stage::of(spot(3));
    let ours = stage.start().await;
    stage.settings.discovery = Discovery::from_flags(&["asg:tag=other".parse().unwrap()], &[]);
    let theirs = stage.start().await;
    for round in 0..30 {
        for release in [&ours, &theirs] {
            release.service.refresh().await.unwrap();
            pass(5).await;
        }
        if round == 8 {
            stage.reclaim(0);
        }
    }
    assert_eq!((stage.story().as_str(), ours.finding("LeaseShared").is_some()), ("close size=4 evict remove", true));
}

#[tokio::test(start_paused = true)]
async fn what_the_last_release_stored_on_a_node_is_finished_or_undone() {
    let released =
        std::fs::read_to_string(crate::support::repo_path("fixtures/released/2fce1ee/drain-annotation.json"));
    let released: Value = serde_json::from_str(&released.unwrap()).unwrap();
    for (at, replacement, has_come, story) in [
        ("waiting", "unasked", false, "size=4 close evict remove"),
        ("postponed", "unasked", false, "size=4 close evict remove"),
        ("replacing", "asked", false, "size=4 close evict remove"),
        ("replacing", "bought", true, "close evict remove"),
        ("draining", "bought", true, "close evict remove"),
        ("drained", "bought", true, "close evict remove"),
        // It had cordoned a node with no replacement.
        ("draining", "refused", false, "close open size=4 close evict remove"),
        ("drained", "asked", false, "close open size=4 close evict remove"),
    ] {
        let mut stage = Stage::of(spot(3));
        let (mut record, now) = (released.clone(), stage.cluster.clock.now());
        merge(&mut record, &json!({"stage": at, "replacement": replacement, "since": now, "deadline": now + TEN_DAYS}));
        let taints =
            Vec::from_iter(at.starts_with("drain").then(|| json!({"key": DRAIN_TAINT, "effect": "NoSchedule"})));
        let spec = json!({"unschedulable": at == "postponed" || !taints.is_empty(), "taints": taints});
        stage
            .edit_node(0, &json!({"metadata": {"annotations": {marks::ANNOTATION: record.to_string()}}, "spec": spec}));
        stage.schedule(0, TEN_DAYS);
        stage.in_aws(|group, _| group.now.group.desired += u32::from(has_come));
        pass(60).await;
        let _replica = stage.launch();
        pass(600).await;
        assert_eq!((stage.story().as_str(), stage.size()), (story, (3, 3)), "{at}, {replacement}");
        assert!(stage.group().instance(&id(0)).is_none());
    }
}
