//! A replacement comes in its node's zone, although AWS chooses the zone.

use std::collections::BTreeSet;

use asg_provider::testkit::{model::group::Group, sim::kubernetes::SimWorkload};

use super::scene::{OUTDATED, roomy, version_of};
use crate::{
    draining::stage::{Stage, annotation, blocked, pass},
    model::moments,
    support::fleet::{in_three_zones, split},
};

const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

/// Each node has a pod with a volume.
async fn with_volumes(group: Group, config: &str) -> Stage {
    let stage = Stage::with_a_policy(group, config).await;
    for (zone, replicas) in ZONES.into_iter().zip(sizes(&stage)) {
        stage
            .deploy(&format!("db-{zone}"), SimWorkload { replicas, zone: Some(zone.into()), ..SimWorkload::default() });
    }
    pass(10).await;
    stage
}

fn sizes(stage: &Stage) -> [u32; 3] {
    ZONES.map(|zone| stage.group().live().filter(|member| *member.zone == *zone).count() as u32)
}

#[tokio::test(start_paused = true)]
async fn each_zone_keeps_its_size_and_only_one_is_drained_at_a_time() {
    let whole = |sizes| roomy(in_three_zones("web", sizes));
    for (group, budget) in
        [(whole([2, 2, 2]), 1), (whole([2, 2, 2]), 3), (whole([2, 2, 3]), 2), (split(whole([2, 2, 2])), 3)]
    {
        let (members, is_split) = (group.desired, !group.suspended.is_empty());
        let mut stage = with_volumes(group, &OUTDATED.replace("30s", &format!("30s, budget: {budget}"))).await;
        let (before, _replica) = (sizes(&stage), stage.start().await);
        stage.publish("ami-2", None);
        let is_done = |stage: &Stage| {
            let old = stage.closed().into_iter().filter(|member| version_of(member) == 1);
            assert!(old.map(|member| member.zone).collect::<BTreeSet<_>>().len() <= 1);
            stage.versions() == [(2, members)].into() && stage.has_no_marks()
        };
        stage.until(3_000, is_done).await;
        let moves = [stage.evictions_of("app"), stage.evictions_of("db")];
        assert_eq!(
            (sizes(&stage), moves, stage.size().0),
            (before, [members as usize; 2], members),
            "{budget} {before:?}"
        );
        assert!(!stage.story().contains("scale-in") && (!is_split || stage.story().matches("launch:").count() == 6));
    }
}

#[tokio::test(start_paused = true)]
async fn with_room_for_only_one_a_node_with_volumes_waits_and_one_without_goes() {
    for has_volumes in [true, false] {
        let (group, config) = (Group { max: 4, ..roomy(in_three_zones("web", [1, 1, 1])) }, "defaults: {replace: {}}");
        let stage =
            if has_volumes { with_volumes(group, config).await } else { Stage::with_a_policy(group, config).await };
        let replica = stage.start().await;
        stage.edit_node(2, &annotation("asg-provider/replace", "true"));
        pass(200).await;
        assert_eq!((stage.node(2).is_some(), stage.size()), (has_volumes, (3, 3)));
        assert_eq!(replica.finding("ReplacementHeld").is_some_and(|cause| cause.contains("other zones")), has_volumes);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_while_zones_are_put_right_leaves_the_group_its_size() {
    for seconds in moments(1..100, 7) {
        let mut stage = with_volumes(roomy(in_three_zones("web", [1, 1, 1])), "defaults: {replace: {}}").await;
        let replica = stage.start().await;
        stage.edit_node(2, &annotation("asg-provider/replace", "true"));
        pass(seconds).await;
        replica.kill().await;
        let _next = stage.launch();
        stage.until(600, |stage| stage.node(2).is_none() && stage.has_no_marks()).await;
        assert_eq!((sizes(&stage), stage.launches()), ([1; 3], 3), "killed after {seconds} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_on_its_way_out_does_not_make_its_zone_look_larger() {
    let group = roomy(in_three_zones("web", [3, 3, 3]));
    let in_the_first_zone: Vec<u32> = (0..9).filter(|n| *group.instances[*n as usize].zone == *ZONES[0]).collect();
    let stage = Stage::with_a_policy(group, "defaults: {replace: {budget: 2}}").await;
    stage.set_pods(in_the_first_zone[0], [blocked("db")]);
    let _replica = stage.start().await;
    for number in &in_the_first_zone[..2] {
        stage.edit_node(*number, &annotation("asg-provider/replace", "true"));
        pass(300).await;
    }
    stage.unblock();
    stage.until(300, Stage::has_no_marks).await;
    assert_eq!(sizes(&stage), [3; 3]);
}
