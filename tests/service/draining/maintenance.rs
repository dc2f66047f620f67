use std::time::Duration;

use asg_provider::testkit::{
    model::{
        drain_record::Stage as At,
        group::{Group, Instance, Lifecycle},
    },
    sim::kubernetes::{Call, SimPod, ready_condition},
};
use serde_json::json;
use tokio::time::sleep;

use super::stage::{BOOT, GROUP, Replica, Stage, TEN_DAYS, annotation, blocked, daemon, id, pass, patched, pod, spot};
use crate::support::fleet::{NO_SPOT, mixed};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const REPLACED: &str = "size=4 close evict remove";

fn minutes(count: u64) -> Duration {
    Duration::from_mins(count)
}

fn at(stage: &Stage, number: u32) -> Option<At> {
    stage.record(number).map(|record| record.stage)
}

fn all_three_serve(stage: &Stage) -> bool {
    let is_there = |number| stage.group().live_instance(&id(number)).is_some() && stage.is_in_load_balancers(number);
    (0..3).all(|number| is_there(number) && !stage.node(number).unwrap().spec.unschedulable)
        && stage.cluster.state().pods.len() == 3
}

/// As the autoscaler is told it for that instance's Node.
async fn minimum_for(replica: &Replica, instance: &str) -> i32 {
    replica.service.group_for_node(instance, &format!("aws:///us-east-1a/{instance}")).await.unwrap().min_size
}

#[tokio::test(start_paused = true)]
async fn the_node_is_drained_once_its_replacement_is_ready_which_cannot_be_scaled_down_until_the_node_has_gone() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let replica = stage.start().await;
    pass(35).await;
    let replacement = stage.record(0).unwrap().replaced_by.concat();
    assert_eq!((stage.story().as_str(), replica.service.size(GROUP).await.0), ("size=4", 1));
    pass(900).await;
    let minimums = [minimum_for(&replica, &replacement).await, minimum_for(&replica, &id(1)).await];
    assert_eq!((stage.story().as_str(), minimums), ("size=4 close", [3, 0]));
    stage.unblock();
    pass(60).await;
    assert_eq!(
        (stage.story().as_str(), stage.size(), minimum_for(&replica, &replacement).await),
        (REPLACED, (3, 3), 0)
    );
}

#[tokio::test(start_paused = true)]
async fn while_every_launch_fails_the_nodes_stay_and_they_are_replaced_once_one_works() {
    // AWS's own retries keep a shortage known. With no memory of it, we try again after 5 and 10 minutes.
    for (shortage_memory, tries) in [(minutes(3), 1), (Duration::ZERO, 3)] {
        let mut stage = Stage::of(spot(3));
        stage.settings.shortage_memory = shortage_memory;
        stage.in_aws(|group, _| group.failure = Some(NO_SPOT.into()));
        (0..3).for_each(|number| stage.schedule_reboot(number, TEN_DAYS));
        let replica = stage.start().await;
        pass(1_200).await;
        assert!(all_three_serve(&stage), "{}", stage.story());
        let cause = replica.finding("ReplacementHeld").unwrap();
        assert!(cause.contains("Spot"), "{cause}");
        assert_eq!((replica.service.size(GROUP).await.1, replica.steps("NotReplaced")), (3, tries));
        assert!(replica.gauge("asg_provider_group_next_event_seconds") < Some(TEN_DAYS.as_secs() as i64 - 1_200));

        stage.in_aws(|group, _| group.failure = None);
        pass(1_500).await;
        assert!((0..3).all(|number| stage.group().instance(&id(number)).is_none()), "{}", stage.story());
        assert_eq!(
            (stage.story().matches("close evict remove").count(), replica.finding("ReplacementHeld")),
            (3, None)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_a_maximum_and_a_suspended_process_hold_the_whole_disruption() {
    let suspending = |process: &str| Group { suspended: vec![process.into()], ..spot(3) };
    for (group, config, cause) in [
        (spot(3), "groups: {web: {paused: true}}", "pauses"),
        (spot(3), "groups: {web: {maxNodes: 3}}", "caps"),
        (Group { max: 3, ..spot(3) }, "", "at its maximum"),
        (suspending("Launch"), "", "Launch process"),
        (suspending("Terminate"), "", "Terminate process"),
    ] {
        let mut stage = Stage::of(group);
        stage.configure(config);
        (0..3).for_each(|number| stage.schedule_reboot(number, TEN_DAYS));
        let replica = stage.start().await;
        pass(300).await;
        assert_eq!((stage.story().as_str(), all_three_serve(&stage)), ("", true));
        assert!(replica.finding("ReplacementHeld").unwrap().contains(cause), "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_in_the_middle_of_a_drain_opens_the_node_and_keeps_its_replacement() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let replica = stage.start().await;
    for config in ["groups: {web: {paused: true}}", ""] {
        pass(100).await;
        stage.configure(config);
        replica.service.inventory.reconfigure(stage.settings.clone()).await;
        pass(2).await;
        stage.unblock();
    }
    pass(60).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=4 close open close evict remove", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_never_takes_pods_is_given_back_and_the_node_stays() {
    for boot in [None, Some(TEN_DAYS)] {
        let mut stage = Stage::of(spot(3));
        stage.cluster.state().boot = boot;
        (0..3).for_each(|number| stage.schedule_reboot(number, TEN_DAYS));
        let replica = stage.start().await;
        pass(1_000).await;
        assert_eq!((stage.story().as_str(), stage.size(), all_three_serve(&stage)), ("size=4 remove", (3, 3), true));
        assert!(replica.finding("ReplacementHeld").unwrap().contains("did not take pods"));

        stage.cluster.state().boot = Some(BOOT);
        pass(700).await;
        assert_eq!(stage.story(), format!("size=4 remove {}", [REPLACED; 3].join(" ")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_is_lost_in_the_middle_of_a_drain_opens_the_node_again() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(100).await;
    let replacement = stage.record(0).unwrap().replaced_by.concat();
    stage.cluster.state().edit_node(&replacement, &ready_condition("False", stage.cluster.clock.now()));
    pass(3).await;
    stage.unblock();
    pass(60).await;
    assert_eq!(stage.story(), "size=4 close open");
}

#[tokio::test(start_paused = true)]
async fn the_autoscalers_new_node_is_not_taken_for_a_replacement_that_has_failed() {
    let mut stage = Stage::of(spot(3));
    let replica = stage.start().await;
    pass(45).await;
    replica.service.increase(GROUP, 1).await.unwrap();
    pass(2).await;
    stage.in_aws(|group, _| group.failure = Some(NO_SPOT.into()));
    stage.schedule(0, TEN_DAYS);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replica.service.size(GROUP).await.1), ("size=4 size=5", 4));
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_works_does_not_make_up_for_one_that_fails() {
    let mut weighted = mixed(Group { desired: 4, ..spot(1) }, &[("m5.large", Some(2)), ("m5.xlarge", Some(4))], 0);
    (weighted.max, weighted.instances[0].weight) = (20, Some(4));
    // The other launch is half of the replacement, or the autoscaler's.
    for (group, scales_up) in [(weighted, false), (spot(1), true)] {
        let mut stage = Stage::of(group);
        let desired = stage.group().desired;
        stage.in_aws(|group, _| group.failure = Some(NO_SPOT.into()));
        stage.settings.shortage_memory = Duration::ZERO;
        stage.schedule(0, TEN_DAYS);
        let replica = stage.launch();
        while stage.group().desired == desired {
            sleep(Duration::from_millis(50)).await;
        }
        if scales_up {
            replica.service.increase(GROUP, 1).await.unwrap();
        }
        stage.in_aws(|group, _| {
            let arrival =
                Instance { id: id(7), weight: (!scales_up).then_some(2), ..group.now.group.instances[0].clone() };
            group.now.group.instances.push(arrival);
        });
        pass(280).await;
        assert!(stage.is_in_load_balancers(0) && !stage.story().contains("close"), "{}", stage.story());
        assert_eq!(replica.steps("NotReplaced"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_aws_keeps_replacing_does_not_grow_the_group() {
    let mut stage = Stage::of(spot(3));
    stage.cluster.state().boot = None;
    stage.schedule(0, TEN_DAYS);
    let replica = stage.start().await;
    for _ in 0..20 {
        pass(200).await;
        let group = stage.group();
        assert!(group.desired <= 4, "{}", stage.story());
        for unhealthy in group.live().filter(|instance| (0..3).all(|number| instance.id != id(number))) {
            stage.in_aws(|group, _| assert!(group.replace(&unhealthy.id)));
        }
    }
    assert!(all_three_serve(&stage) && replica.finding("ReplacementHeld").is_some(), "{}", stage.story());
}

#[tokio::test(start_paused = true)]
async fn a_volume_that_comes_while_the_replacement_boots_keeps_the_node_and_a_list_that_fails_does_not() {
    for has_a_new_volume in [true, false] {
        let mut stage = Stage::of(spot(3));
        let claim = json!({"spec": {"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "a"}}]}});
        stage.set_pods(0, [patched(pod("db"), &claim)]);
        stage.cluster.state().boot = Some(minutes(if has_a_new_volume { 0 } else { 3 }) + BOOT / 2);
        stage.schedule_reboot(0, TEN_DAYS);
        let _replica = stage.start().await;
        pass(10).await;
        if has_a_new_volume {
            stage.cluster.state().hosts_of_local_volumes.insert(id(0).to_string());
        } else {
            stage.cluster.state().fail(Call::ListVolumes, 503);
            pass(90).await;
            stage.cluster.state().heal();
        }
        pass(600).await;
        assert_eq!(stage.story(), if has_a_new_volume { "size=4 close open" } else { REPLACED });
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_put_on_standby_is_opened_and_holds_up_no_other() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(100).await;
    stage.schedule(1, TEN_DAYS);
    stage.in_aws(|group, _| {
        group.now.group.instances[0].state = Lifecycle::Outside;
        group.now.group.desired -= 1;
    });
    pass(300).await;
    assert_eq!(stage.story(), format!("size=4 close open {REPLACED}"));
}

#[tokio::test(start_paused = true)]
async fn only_a_kept_node_that_will_be_lost_counts_towards_the_alert() {
    for retires in [true, false] {
        let stage = Stage::of(spot(3));
        stage.edit_node(0, &annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"));
        if retires {
            stage.schedule(0, TEN_DAYS);
        } else {
            stage.schedule_reboot(0, TEN_DAYS);
        }
        let replica = stage.start().await;
        assert_eq!(replica.gauge("asg_provider_group_next_event_seconds").is_some(), retires);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_node_waits_for_all_the_small_ones_that_replace_it() {
    let mut weighted = mixed(Group { desired: 4, ..spot(1) }, &[("m5.large", Some(2)), ("m5.xlarge", Some(4))], 0);
    (weighted.max, weighted.instances[0].weight) = (20, Some(4));
    let mut stage = Stage::of(weighted);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(30).await;
    assert_eq!(stage.record(0).unwrap().replaced_by.len(), 2);
    pass(60).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=8 close evict remove", (4, 2)));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_kept_or_has_local_volumes_is_drained_shortly_before_its_reboot_and_opened_after() {
    let with_volume = |volume| [patched(pod("db"), &json!({"spec": {"volumes": [volume]}}))];
    for reason in ["annotation", "protection", "local volume", "host path", "claim that cannot be looked up"] {
        let mut stage = Stage::of(spot(3));
        match reason {
            "annotation" => {
                stage.edit_node(0, &annotation("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"));
            }
            "protection" => stage.in_aws(|group, _| group.now.group.instances[0].protected = true),
            "local volume" => drop(stage.cluster.state().hosts_of_local_volumes.insert(id(0).to_string())),
            "host path" => stage.set_pods(0, with_volume(json!({"name": "a", "hostPath": {"path": "/data"}}))),
            _ => {
                stage.set_pods(0, with_volume(json!({"name": "a", "persistentVolumeClaim": {"claimName": "a"}})));
                stage.cluster.state().fail(Call::ListVolumes, 403);
            }
        }
        stage.schedule_reboot(0, minutes(20));
        let first = stage.launch();
        pass(295).await;
        assert_eq!((stage.story().as_str(), stage.node(0).unwrap().spec.unschedulable), ("", false), "{reason}");
        pass(100).await;
        first.kill().await;
        let second = stage.launch();
        pass(900).await;
        assert_eq!(
            (stage.story().as_str(), second.gauge("asg_provider_group_longest_drain_seconds")),
            ("close evict", None),
            "{reason}"
        );
        stage.edit_node(0, &ready_condition("True", stage.cluster.clock.now()));
        pass(130).await;
        assert_eq!(
            (stage.story().as_str(), stage.size(), stage.is_untouched(0)),
            ("close evict open", (3, 3), true),
            "{reason}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_with_no_replacement_is_not_terminated_for_a_reboot() {
    let mut stage = Stage::of(Group { max: 3, ..spot(3) });
    stage.schedule_reboot(0, minutes(16));
    let _replica = stage.start().await;
    pass(1_000).await;
    stage.in_aws(|group, _| group.cancel_retirement(&id(0)));
    pass(70).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close evict open", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_budget_holds_keeps_its_traffic_and_its_daemons_until_it_can_leave() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db"), daemon("ingress")]);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(600).await;
    assert_eq!((stage.story().as_str(), stage.is_in_load_balancers(0)), ("size=4 close", true));
    stage.unblock();
    while stage.is_in_load_balancers(0) {
        pass(1).await;
    }
    pass(8).await;
    assert_eq!(stage.story(), "size=4 close evict");
    pass(10).await;
    assert_eq!(stage.story(), "size=4 close evict evict remove");
}

#[tokio::test(start_paused = true)]
async fn a_mark_on_a_pod_puts_the_drain_off_for_as_long_as_it_says() {
    for (name, key, value, waits) in [
        ("job", SAFE_TO_EVICT, "false", true),
        ("job", SAFE_TO_EVICT, "on-completion", true),
        ("job", "karpenter.sh/do-not-disrupt", "1h", true),
        ("job", "karpenter.sh/do-not-disrupt", "5m", false),
        ("ours", SAFE_TO_EVICT, "false", false),
    ] {
        let mut stage = Stage::of(spot(3));
        stage.drain.own_pod = Some("default/ours".into());
        let started = json!({"status": {"startTime": format!("{:.0}", stage.cluster.clock.now() - minutes(10))}});
        stage.set_pods(0, [patched(patched(pod(name), &annotation(key, value)), &started)]);
        stage.schedule(0, TEN_DAYS);
        let _replica = stage.start().await;
        pass(200).await;
        assert_eq!(stage.story(), if waits { "" } else { REPLACED }, "{name}: {value}");
        if waits {
            assert!(all_three_serve(&stage));
            stage.set_pods(0, []);
            pass(200).await;
            assert_eq!(stage.story(), "size=4 close remove");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_must_not_be_disturbed_is_left_until_half_an_hour_before() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [patched(pod("job"), &annotation(SAFE_TO_EVICT, "false"))]);
    stage.schedule(0, minutes(40));
    let _replica = stage.launch();
    pass(595).await;
    assert_eq!((stage.story().as_str(), at(&stage, 0)), ("", Some(At::Postponed)));
    pass(120).await;
    assert_eq!(stage.story(), REPLACED);
}

#[tokio::test(start_paused = true)]
async fn a_retirement_that_is_near_waits_for_its_replacement_until_it_fails_or_five_minutes_are_left() {
    for (fails, waits) in [(false, 530), (true, 5)] {
        let stage = Stage::of(spot(3));
        stage.cluster.state().boot = None;
        stage.in_aws(|group, _| group.failure = fails.then(|| NO_SPOT.into()));
        stage.schedule(0, minutes(14));
        stage.set_pods(0, [blocked("db")]);
        let _replica = stage.launch();
        pass(waits).await;
        assert_eq!(at(&stage, 0), Some(At::Replacing));
        pass(25).await;
        assert!(stage.is_cordoned(0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_node_of_a_group_goes_at_a_time_until_the_event_is_near() {
    let mut stage = Stage::of(spot(3));
    (0..3).for_each(|number| stage.schedule(number, TEN_DAYS));
    let _replica = stage.start().await;
    pass(400).await;
    assert_eq!((stage.story(), stage.size()), ([REPLACED; 3].join(" "), (3, 3)));

    let stage = Stage::of(spot(3));
    (0..3).for_each(|number| stage.schedule(number, minutes(14)));
    let _replica = stage.start().await;
    pass(3).await;
    assert_eq!(stage.group().desired, 6);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_event_opens_the_node_again() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    pass(100).await;
    stage.in_aws(|group, _| group.cancel_retirement(&id(0)));
    pass(300).await;
    assert_eq!((stage.story().as_str(), stage.is_untouched(0)), ("size=4 close open", true));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_ends_with_its_instance_does_not_open_the_node() {
    let mut stage = Stage::of(spot(3)).with_hooks(&["another"]);
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    while !stage.story().contains("remove") {
        pass(1).await;
    }
    stage.in_aws(|group, _| group.cancel_retirement(&id(0)));
    pass(200).await;
    assert_eq!(stage.story(), format!("{REPLACED} timeout"));
}

#[tokio::test(start_paused = true)]
async fn a_reclaim_overtakes_maintenance_and_buys_no_second_replacement() {
    let mut stage = Stage::of(spot(3));
    stage.schedule(0, TEN_DAYS);
    let _replica = stage.start().await;
    stage.reclaim(0);
    pass(1).await;
    assert!(stage.is_cordoned(0));
    pass(200).await;
    assert_eq!((stage.story().as_str(), stage.size()), (REPLACED, (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_recommendation_is_recorded_once_and_drains_only_where_the_config_asks() {
    for (config, story) in [("", ""), ("groups: {web: {drainOnRebalance: true}}", REPLACED)] {
        let mut stage = Stage::of(spot(3));
        stage.configure(config);
        let replica = stage.start().await;
        for _ in 0..2 {
            stage.in_aws(|group, clock| group.recommend_rebalance(&id(0), clock));
            pass(5).await;
        }
        pass(100).await;
        assert_eq!((stage.story().as_str(), replica.steps("RebalanceRecommended")), (story, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn with_capacity_rebalancing_a_recommendation_waits_for_awss_own_replacement() {
    let mut stage = Stage::of(Group { capacity_rebalance: true, ..spot(3) });
    stage.configure("groups: {web: {drainOnRebalance: true}}");
    let _replica = stage.start().await;
    stage.in_aws(|group, clock| group.recommend_rebalance(&id(0), clock));
    pass(100).await;
    assert_eq!(stage.story(), "");
    stage.in_aws(|group, _| group.launch_before_terminating(&id(0), minutes(5)));
    pass(200).await;
    assert_eq!(stage.story(), "close evict");
}

#[tokio::test(start_paused = true)]
async fn with_no_headroom_a_retirement_that_is_near_is_left_to_the_group_one_node_at_a_time() {
    let mut stage = Stage::of(Group { min: 3, max: 3, ..spot(3) });
    stage.cluster.state().boot = Some(minutes(3));
    (0..3).for_each(|number| stage.schedule(number, minutes(30)));
    let _replica = stage.start().await;
    pass(170).await;
    assert_eq!(stage.story(), "close evict retire");
    pass(400).await;
    assert_eq!((stage.story(), stage.size()), (["close evict retire"; 3].join(" "), (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn with_no_replacement_we_stay_to_terminate_our_own_node() {
    let mut stage = Stage::of(Group { min: 1, max: 1, ..spot(1) });
    stage.drain.own_pod = Some("default/ours".into());
    stage.set_pods(0, [pod("app"), pod("ours")]);
    stage.schedule(0, minutes(20));
    let _replica = stage.start().await;
    pass(60).await;
    assert_eq!(stage.story(), "close evict retire");
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_ends_at_the_event_still_ends_the_instance_and_never_lowers_the_group() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [SimPod { exit_takes: Duration::from_secs(12), ..blocked("db") }]);
    stage.schedule(0, minutes(4));
    let _replica = stage.start().await;
    pass(300).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 delete retire", (4, 4)));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_begun_is_drained_for_but_overrides_no_budget() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.in_aws(|group, clock| group.schedule_retirement(&id(0), TEN_DAYS, clock - TEN_DAYS - minutes(20)));
    let _replica = stage.start().await;
    pass(700).await;
    assert_eq!(stage.story(), "close");
    stage.unblock();
    pass(30).await;
    assert_eq!(stage.story(), "close evict retire");
}

#[tokio::test(start_paused = true)]
async fn a_node_is_opened_again_also_when_its_instance_is_on_standby_or_its_group_is_no_longer_ours() {
    for is_untagged in [false, true] {
        let stage = Stage::of(spot(3));
        stage.set_pods(0, [blocked("db")]);
        stage.schedule(0, TEN_DAYS);
        let _replica = stage.start().await;
        pass(100).await;
        assert!(stage.is_cordoned(0));
        stage.in_aws(|group, _| {
            if is_untagged {
                group.now.group.tags.clear();
            } else {
                group.now.group.instances[0].state = Lifecycle::Outside;
                group.cancel_retirement(&id(0));
            }
        });
        pass(if is_untagged { 660 } else { 200 }).await;
        assert!(stage.is_untouched(0), "{is_untagged}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_process_opens_a_node_whose_group_was_untagged_in_its_drain() {
    let stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, TEN_DAYS);
    let replica = stage.start().await;
    pass(100).await;
    assert!(stage.is_cordoned(0));
    replica.kill().await;
    stage.in_aws(|group, _| group.now.group.tags.clear());
    pass(15).await;
    let _next = stage.start().await;
    pass(30).await;
    assert!(stage.is_untouched(0));
}
