//! What is said when draining is not allowed, or not asked for.

use asg_provider::testkit::model::group::Group;

use super::stage::{GROUP, HOOK, Stage, blocked, id, pass, spot};
use crate::support::fleet::{group, tagged};

fn not_draining(group: Group) -> Stage {
    let mut stage = Stage::of(group);
    stage.settings.drains = false;
    stage
}

#[tokio::test(start_paused = true)]
async fn a_right_that_a_drain_will_need_is_missed_before_any_drain_and_found_once_it_is_granted() {
    let stage = Stage::of(spot(1));
    stage.cluster.state().denied_resources.insert("pods/eviction");
    let replica = stage.start().await;
    assert!(replica.finding("KubernetesFailing").unwrap().contains("create on pods/eviction"));
    stage.cluster.state().denied_resources.clear();
    pass(61).await;
    assert_eq!(replica.finding("KubernetesFailing"), None);
}

#[tokio::test(start_paused = true)]
async fn only_a_spot_group_with_no_drainer_has_a_finding() {
    let mut declining = not_draining(spot(1));
    declining.settings.declines_draining = true;
    for (stage, is_undrained) in [
        (not_draining(spot(1)), true),
        (Stage::of(spot(1)), false),
        (declining, false),
        (not_draining(group(GROUP, 1, 1)), false),
        (not_draining(tagged(spot(1), &[("aws-node-termination-handler/managed", "")])), false),
    ] {
        let replica = stage.start().await;
        pass(20).await;
        assert_eq!(replica.finding("NoDrainer").is_some(), is_undrained);
    }
}

#[tokio::test(start_paused = true)]
async fn our_hook_with_no_drainer_has_a_finding_until_it_is_deleted() {
    let stage = not_draining(group(GROUP, 2, 2)).with_hooks(&[HOOK]);
    let replica = stage.start().await;
    replica.service.pass(20).await;
    assert!(replica.finding("NoDrainer").unwrap().contains(HOOK));
    stage.in_aws(|group, _| group.fates.hooks.clear());
    replica.service.pass(620).await;
    assert_eq!(replica.finding("NoDrainer"), None);
}

#[tokio::test(start_paused = true)]
async fn the_termination_handler_beside_us_has_a_finding() {
    let with_its_tag = tagged(spot(1), &[("aws-node-termination-handler/managed", "")]);
    for (stage, is_doubled) in [
        (Stage::of(with_its_tag), true),
        (Stage::of(spot(1)).with_hooks(&["NTHLifecycleHook"]), true),
        (Stage::of(spot(1)).with_hooks(&[HOOK]), false),
    ] {
        let replica = stage.start().await;
        pass(20).await;
        assert_eq!(replica.finding("OtherDrainer").is_some(), is_doubled);
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_waits_in_a_hook_is_explained_as_leaving() {
    let stage = Stage::of(spot(2)).with_hooks(&[HOOK]);
    stage.set_pods(0, [blocked("db")]);
    let replica = stage.start().await;
    stage.terminate(0);
    pass(30).await;
    let (verdict, reason) = crate::history::why(&replica.service, &id(0)).await;
    assert!(verdict == "leaving" && reason.contains("hook") && reason.contains("we are draining"), "{reason}");
}
