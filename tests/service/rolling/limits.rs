//! What holds a roll back.

use asg_provider::testkit::model::{discovery::Discovery, operation::Operation};
use jiff::SignedDuration;
use serde_json::json;

use super::scene::{OUTDATED, roomy, web};
use crate::{
    draining::stage::{GROUP, Replica, Stage, TEN_DAYS, annotation, blocked, id, pass, patched, pod, spot},
    support::fleet::{group, instance_id},
};

async fn assert_waits(config: &str, words: &str, arrange: impl FnOnce(&Stage)) {
    let mut stage = Stage::with_a_policy(web(1), config).await;
    arrange(&stage);
    stage.publish("ami-2", None);
    let replica = stage.start().await;
    pass(200).await;
    assert!(replica.waits_for(words) && stage.story().is_empty(), "{words}: {:?} {}", replica.plan(), stage.story());
    assert!(stage.record(0).is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_begins_and_the_plan_says_why() {
    let with = |fields: &str| OUTDATED.replace("settle: 30s", fields);
    assert_waits(&with("settle: 5m"), "to settle", |_| {}).await;
    assert_waits(&with("settle: 1s, windows: [{start: '0 0 29 2 *', duration: 1s}]"), "no window", |_| {}).await;
    assert_waits(&format!("{OUTDATED}\nfreeze: {{until: 2999-01-01T00:00:00Z}}"), "freezes", |_| {}).await;
    assert_waits(OUTDATED, "maximum", |stage| stage.in_aws(|group, _| group.now.group.max = 1)).await;
    assert_waits(OUTDATED, "refresh is running", |stage| stage.sim.catalog().refreshing.extend([GROUP.into()])).await;
    let refreshes = Operation::DescribeRefreshes.action();
    assert_waits(OUTDATED, "refreshes cannot be read", |stage| stage.sim.catalog().denied.extend([refreshes.into()]))
        .await;
    let of_kops =
        json!({"spec": {"taints": [{"key": "kops.k8s.io/scheduled-for-update", "effect": "PreferNoSchedule"}]}});
    assert_waits(OUTDATED, "another tool", |stage| stage.edit_node(0, &of_kops)).await;
    assert_waits(OUTDATED, "cordoned", |stage| stage.edit_node(0, &json!({"spec": {"unschedulable": true}}))).await;
    let undisturbed = annotation("karpenter.sh/do-not-disrupt", "true");
    assert_waits(OUTDATED, "not to be disturbed", |stage| stage.edit_node(0, &undisturbed)).await;
    assert_waits(OUTDATED, "not to be disturbed", |stage| stage.set_pods(0, [patched(pod("job"), &undisturbed)])).await;
    assert_waits(OUTDATED, "local volume", |stage| {
        stage.cluster.state().hosts_of_local_volumes.extend([id(0).to_string()]);
    })
    .await;
    assert_waits(OUTDATED, "kept", |stage| stage.in_aws(|group, _| group.now.group.instances[0].protected = true))
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_node_that_is_blocked_holds_up_no_other() {
    let stage = Stage::with_a_policy(web(3), OUTDATED).await;
    stage.set_pods(0, [patched(pod("job"), &annotation("karpenter.sh/do-not-disrupt", "true"))]);
    let _replica = stage.start().await;
    stage.publish("ami-2", None);
    stage.until(900, |stage| stage.versions() == [(1, 1), (2, 2)].into() && stage.has_no_marks()).await;
}

#[tokio::test(start_paused = true)]
async fn a_freeze_opens_a_node_in_mid_drain_stops_scale_down_lets_the_group_grow_and_ends_by_itself() {
    let mut stage = Stage::with_a_policy(web(2), OUTDATED).await;
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    stage.until(300, |stage| !stage.closed().is_empty()).await;
    let until = stage.cluster.clock.now() + SignedDuration::from_mins(5);
    replica.reconfigure(&mut stage, &format!("{OUTDATED}\nfreeze: {{until: {until}}}")).await;
    pass(5).await;
    replica.service.increase(GROUP, 1).await.unwrap();
    pass(280).await;
    let row = replica.service.app.console().groups().remove(0);
    assert!(stage.closed().is_empty() && (row.min, row.target) == (4, 4), "{row:?}");
    stage.until_all_are(2, 3, 600).await;
    assert_eq!(replica.service.app.console().groups()[0].min, 0);
}

#[tokio::test(start_paused = true)]
async fn a_forced_drain_goes_on_in_a_freeze_and_a_scheduled_event_waits() {
    let mut stage = Stage::of(spot(2));
    stage.configure("freeze: {until: 2999-01-01T00:00:00Z}");
    let _replica = stage.start().await;
    stage.reclaim(0);
    stage.schedule(1, TEN_DAYS);
    pass(200).await;
    assert_eq!(
        (stage.story().matches("evict").count(), stage.node(0).is_none(), stage.is_cordoned(1)),
        (1, true, false)
    );
}

#[tokio::test(start_paused = true)]
async fn the_fleet_has_no_more_under_way_than_it_may() {
    let stage =
        Stage::with_a_policy(web(3), "defaults: {replace: {olderThan: 1h, budget: 100%}}\nmaxReplacing: 2").await;
    stage.sim.world().add(roomy(group("other", 3, 3)));
    stage.name_versions();
    pass(60).await;
    for number in 0..3 {
        let name = instance_id("other", number);
        stage.cluster.state().edit_node(&name, &annotation("asg-provider/replace", "true"));
    }
    let (replica, mut most) = (stage.start().await, 0);
    let is_done = |stage: &Stage| {
        let other = stage.sim.world().current("other").unwrap().now.group.desired;
        most = most.max(stage.size().0 + other - 6);
        replica.plan().is_empty()
    };
    stage.until(900, is_done).await;
    assert_eq!(most, 2);
}

#[tokio::test(start_paused = true)]
async fn when_the_policy_goes_so_do_our_marks() {
    let mut stage = Stage::with_a_policy(web(3), OUTDATED).await;
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    stage.until(300, |stage| !stage.closed().is_empty()).await;
    assert!((0..3).all(|number| !stage.is_untouched(number)), "the others are tainted");
    replica.reconfigure(&mut stage, "").await;
    stage.until(40, Stage::has_no_marks).await;
    assert!(!replica.holds_the_lease());
}

/// One Node is cordoned, and the other two are avoided.
async fn in_mid_roll() -> (Stage, Replica) {
    let stage = Stage::with_a_policy(web(3), OUTDATED).await;
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    stage.until(300, |stage| !stage.closed().is_empty()).await;
    assert!((0..3).all(|number| !stage.is_untouched(number)));
    (stage, replica)
}

async fn untagged_in_mid_roll() -> (Stage, Replica) {
    let (stage, replica) = in_mid_roll().await;
    stage.in_aws(|group, _| group.now.group.tags.clear());
    (stage, replica)
}

#[tokio::test(start_paused = true)]
async fn when_the_group_is_no_longer_ours_our_marks_go_also_after_a_restart() {
    for next_config in [None, Some(OUTDATED), Some("")] {
        let (mut stage, mut replica) = untagged_in_mid_roll().await;
        if let Some(config) = next_config {
            replica.kill().await;
            stage.configure(config);
            pass(15).await;
            replica = stage.launch();
        }
        stage.until(120, Stage::has_no_marks).await;
        assert_eq!(stage.size(), (4, 4), "{next_config:?}");
        drop(replica);
    }
}

fn by_the_tag(key: &str) -> Discovery {
    Discovery::from_flags(&[format!("asg:tag={key}").parse().unwrap()], &[])
}

#[tokio::test(start_paused = true)]
async fn our_marks_are_still_ours_after_the_discovery_rules_are_reloaded() {
    for adds_a_rule in [true, false] {
        let (mut stage, mut replica) = in_mid_roll().await;
        if !adds_a_rule {
            stage.settings.discovery.rules.clear();
        }
        stage.settings.discovery.rules.extend(by_the_tag("other").rules);
        replica.reconfigure(&mut stage, OUTDATED).await;
        // A group that loses its rule is no longer ours already.
        if adds_a_rule {
            pass(3).await;
            replica.kill().await;
            stage.in_aws(|group, _| group.now.group.tags.clear());
            pass(15).await;
            replica = stage.launch();
        }
        stage.until(120, Stage::has_no_marks).await;
        assert_eq!(stage.size(), (4, 4), "{adds_a_rule}");
        drop(replica);
    }
}

#[tokio::test(start_paused = true)]
async fn another_installs_marks_are_left_alone_even_if_it_has_the_same_lease() {
    let (mut stage, replica) = untagged_in_mid_roll().await;
    replica.kill().await;
    stage.settings.discovery = by_the_tag("other");
    let _another = stage.start().await;
    pass(700).await;
    assert!((0..3).all(|number| !stage.is_untouched(number)));
}

#[tokio::test(start_paused = true)]
async fn a_forced_drain_is_left_to_the_install_that_its_group_goes_to() {
    let mut stage = Stage::of(spot(3)).without_a_queue();
    stage.set_pods(0, [blocked("db")]);
    stage.schedule(0, std::time::Duration::from_mins(29));
    let _first = stage.start().await;
    stage.until(200, |stage| stage.is_cordoned(0)).await;
    (stage.settings.discovery, stage.drain.lease) = (by_the_tag("other"), "other".into());
    stage.in_aws(|group, _| group.now.group.tags = [("other".to_owned(), String::new())].into());
    let _second = stage.start().await;
    pass(900).await;
    assert!(stage.is_cordoned(0) && !stage.story().contains("open"), "{}", stage.story());
}
