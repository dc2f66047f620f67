use std::time::Duration;

use asg_provider::testkit::{
    model::{cloud_error::ErrorKind, group::Group, operation::Operation},
    sim::{
        DESCRIBE_GROUPS, SET_DESIRED, TERMINATE,
        conditions::Conditions,
        faults::Fault,
        kubernetes::{Call, Happening, SimPod},
    },
};
use jiff::SignedDuration;
use serde_json::json;
use tokio::time::Instant;

use super::stage::{GROUP, Stage, blocked, id, pass, patched, pod, spot};
use crate::{
    harness::{logged, seconds},
    support::fleet::{NO_SPOT, group, in_three_zones, mixed, provider_id, split},
};

const SPOT_POLL: &str = Operation::DescribeSpotRequests.action();

#[tokio::test(start_paused = true)]
async fn a_reclaimed_node_is_replaced_then_drained_then_removed() {
    for (stage, seen_within) in [(Stage::of(spot(3)), 1), (Stage::of(spot(3)).without_a_queue(), 6)] {
        let mut stage = stage;
        let _replica = stage.start().await;
        stage.reclaim(0);
        pass(seen_within).await;
        assert!(stage.is_cordoned(0));
        pass(200).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 evict remove", (3, 3)));
        assert_eq!(stage.sim.queue().depth(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_replacement_serves_the_evicted_pods_and_the_node_has_no_group() {
    let stage = Stage::of(spot(3));
    let replica = stage.start().await;
    replica.service.refresh().await.unwrap();
    stage.reclaim(0);
    pass(3).await;
    assert_eq!(replica.service.look_up(&provider_id(GROUP, 0)).await.unwrap(), "");
    replica.service.increase(GROUP, 1).await.unwrap();
    pass(200).await;
    assert_eq!((stage.size(), replica.service.counted("claimed")), ((3, 3), 1));
}

#[tokio::test(start_paused = true)]
async fn fifty_reclaims_are_closed_within_five_seconds_and_share_their_resizes() {
    let mut stage = Stage::of(spot(50));
    stage.sim.world().conditions = Conditions::with_latency(Duration::from_millis(400));
    let replica = stage.start().await;
    (0..50).for_each(|number| stage.reclaim(number));
    pass(5).await;
    assert!((0..50).all(|number| stage.is_cordoned(number)));
    assert_eq!(stage.group().desired, 100);
    assert!(replica.service.calls(SET_DESIRED) <= 6);
    pass(200).await;
    assert_eq!((stage.story().matches("remove").count(), stage.size()), (50, (50, 50)));
}

#[tokio::test(start_paused = true)]
async fn pods_that_a_budget_holds_are_deleted_in_the_last_30_seconds_whatever_awss_clock_says() {
    for skew in [-60, 60] {
        let mut stage = Stage::of(spot(3));
        stage.sim.world().conditions.skew = SignedDuration::from_secs(skew);
        stage.set_pods(0, [SimPod { exit_takes: seconds(20), ..blocked("db") }]);
        let replica = stage.start().await;
        stage.reclaim(0);
        pass(89).await;
        assert_eq!(stage.story(), "close size=4");
        pass(3).await;
        let deleted =
            stage.cluster.state().log.iter().rfind(|(_, each)| !matches!(each, Happening::Ready(_))).unwrap().1.clone();
        assert!(matches!(deleted, Happening::Deleted { grace_seconds: 28..=30, .. }), "{deleted:?}");

        // So near the deadline, lowering the group could cross AWS's own replacement.
        pass(100).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 delete death", (4, 4)));
        assert_eq!(["EvictionBlocked", "PodsDeleted", "SpareLeft"].map(|step| replica.steps(step)), [1; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn ordinary_pods_exit_before_critical_ones_and_ours_and_then_volumes_detach() {
    let mut stage = Stage::of(spot(3));
    stage.drain.own_pod = Some("default/ours".into());
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let specs =
        [("ours", json!({})), ("dns", json!({"priority": 2_000_000_000})), ("app", json!({"volumes": volumes}))];
    let slow = |(name, spec)| patched(SimPod { exit_takes: seconds(10), ..pod(name) }, &json!({"spec": spec}));
    let _replica = stage.start().await;
    stage.set_pods(0, specs.map(slow));
    stage.cluster.state().volume_attached_until.insert(id(0).to_string(), Instant::now() + seconds(60));
    stage.reclaim(0);
    pass(59).await;
    let evicted = |(at, happening): &(Instant, Happening)| match happening {
        Happening::Evicted { pod, .. } => Some((*at, pod.clone())),
        _ => None,
    };
    let (times, order): (Vec<_>, Vec<_>) = stage.cluster.state().log.iter().filter_map(evicted).unzip();
    assert_eq!(order, ["app", "dns", "ours"]);
    assert!(times.windows(2).all(|pair| pair[1] >= pair[0] + seconds(10)));
    assert!(!stage.story().contains("remove"));
    pass(7).await;
    assert!(stage.story().ends_with("remove"));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_drained_also_where_we_do_not_or_cannot_replace_it() {
    let (full, rebalancing) = (Group { max: 3, ..spot(3) }, Group { capacity_rebalance: true, ..spot(3) });
    for (group, autoscaler_drains) in [(full, false), (rebalancing, false), (spot(3), true)] {
        let mut stage = Stage::of(group);
        if autoscaler_drains {
            stage.autoscaler_drains(0);
        }
        let _replica = stage.start().await;
        stage.reclaim(0);
        pass(200).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close evict death", (3, 3)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_fails_or_gets_no_answer_holds_up_no_drain() {
    let mut stage = Stage::of(spot(3));
    let _replica = stage.start().await;
    stage.in_aws(|group, _| group.failure = Some(NO_SPOT.into()));
    stage.reclaim(0);
    pass(20).await;
    assert_eq!(stage.story(), "close size=4 evict remove");

    stage.sim.faults().always(SET_DESIRED, Fault::Fail(ErrorKind::Throttled));
    stage.reclaim(1);
    pass(200).await;
    assert_eq!(stage.story(), "close size=4 evict remove close evict death");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_its_group_is_terminating_is_never_replaced() {
    let mut stage = Stage::of(spot(3)).with_hooks(&["another"]);
    let _replica = stage.start().await;
    stage.terminate(0);
    stage.reclaim(0);
    pass(20).await;
    assert_eq!((stage.story().as_str(), stage.group().desired), ("close evict", 3));
}

#[tokio::test(start_paused = true)]
async fn a_terminate_that_crosses_awss_own_replacement_leaves_a_spare_and_no_victim() {
    let mut stage = Stage::of(spot(3)).with_hooks(&["another"]);
    stage.set_pods(0, [SimPod { exit_takes: seconds(20), ..pod("app") }]);
    let _replica = stage.start().await;
    stage.reclaim(0);
    pass(15).await;
    stage.sim.faults().once(TERMINATE, Fault::Stall(seconds(3)));
    while !stage.sim.calls().contains_key(TERMINATE) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    stage.in_aws(|group, _| group.now.group.instances.iter_mut().for_each(|member| member.protected = true));
    stage.terminate(0);
    pass(10).await;
    assert_eq!((stage.story().as_str(), stage.group().live().count()), ("close size=4 evict remove size=4", 4));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_is_as_large_as_the_node_and_in_its_zone() {
    let mut weighted = mixed(Group { desired: 4, ..spot(1) }, &[("m5.large", Some(2)), ("m5.xlarge", Some(4))], 0);
    (weighted.max, weighted.instances[0].weight) = (20, Some(4));
    let zoned = split(in_three_zones(GROUP, [0, 1, 1]));
    for (group, story, size) in [
        (weighted, "close size=8 evict remove", (4, 2)),
        (zoned, "close launch:us-east-1b size=3 evict remove", (2, 2)),
    ] {
        let mut stage = Stage::of(group);
        let _replica = stage.start().await;
        stage.reclaim(0);
        pass(200).await;
        assert_eq!((stage.story().as_str(), stage.size()), (story, size));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_member_of_a_group_that_has_switched_to_on_demand_is_polled_for_while_it_runs() {
    let mut stage = Stage::of(group(GROUP, 3, 3)).without_a_queue();
    stage.sim.catalog().spot_instances.insert(id(0));
    let replica = stage.start().await;
    stage.reclaim(0);
    pass(200).await;
    let polls = replica.service.calls(SPOT_POLL);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replica.service.calls(SPOT_POLL)), ("close size=4 evict remove", polls));
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_namespace_is_being_deleted_is_going_and_no_finding() {
    let mut stage = Stage::of(spot(3));
    let refusal =
        "pods \"app\" is forbidden: unable to create new content in namespace shop because it is being terminated";
    stage.set_pods(
        0,
        [SimPod { refusal: Some((403, refusal)), gone_at: Some(Instant::now() + seconds(40)), ..pod("app") }],
    );
    let _replica = stage.start().await;
    stage.reclaim(0);
    pass(200).await;
    assert_eq!((stage.story().as_str(), logged("WARN")), ("close size=4 remove", vec![]));
}

#[tokio::test(start_paused = true)]
async fn spot_requests_are_polled_only_while_there_are_spot_members() {
    for (group, polls) in [(spot(3), [12, 1]), (group(GROUP, 3, 3), [0, 1]), (spot(0), [0, 0])] {
        let replica = Stage::of(group).without_a_queue().start().await;
        let calls = || {
            [SPOT_POLL, Operation::DescribeInstanceStatus.action(), DESCRIBE_GROUPS]
                .map(|action| replica.service.calls(action))
        };
        pass(120).await;
        let before = calls();
        pass(60).await;
        assert_eq!([0, 1, 2].map(|kind| calls()[kind] - before[kind]), [polls[0], polls[1], 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_source_is_one_warning_and_the_other_still_works() {
    for denied in [SPOT_POLL, Operation::ReceiveMessages.action()] {
        let mut stage = Stage::of(spot(3));
        stage.sim.faults().always(denied, Fault::Fail(ErrorKind::Denied));
        let replica = stage.start().await;
        stage.reclaim(0);
        pass(200).await;
        assert_eq!(stage.story(), "close size=4 evict remove");
        assert_eq!((replica.service.calls(denied), logged("WARN").len()), (1, 1), "{:?}", logged("WARN"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_goes_in_the_middle_is_finished() {
    let mut stage = Stage::of(spot(3));
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    stage.reclaim(0);
    pass(10).await;
    stage.cluster.state().delete_node(&id(0));
    pass(200).await;
    assert_eq!((stage.story().as_str(), logged("WARN")), ("close size=4 death", vec![]));
    assert_eq!(replica.service.app.metrics.tracked.get_or_create(&[("structure", "drains")]).get(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_patch_whose_answer_is_lost_still_leads_to_the_replacement() {
    let mut stage = Stage::of(spot(3));
    let _replica = stage.start().await;
    stage.cluster.state().loses_answer_to = Some(Call::PatchNode);
    stage.reclaim(0);
    pass(200).await;
    assert_eq!(stage.story(), "close size=4 evict remove");
}

#[tokio::test(start_paused = true)]
async fn a_terminate_that_fails_for_its_credentials_is_tried_again() {
    let mut stage = Stage::of(spot(3));
    let _replica = stage.start().await;
    stage.sim.faults().once(TERMINATE, Fault::Fail(ErrorKind::Credentials));
    stage.reclaim(0);
    pass(200).await;
    assert_eq!(stage.story(), "close size=4 evict remove");
}
