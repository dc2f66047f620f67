use std::time::Duration;

use asg_provider::testkit::{
    fleet::{
        drain::intent::Stage as At,
        group::{Group, Lifecycle},
    },
    sim::cluster::SimPod,
    template::config::Config,
};

use super::stage::{GROUP, Stage, blocked, id, pass, spot};
use crate::support::fleet::NO_SPOT;

const DAY: Duration = Duration::from_hours(24);

fn at(stage: &Stage, number: u32) -> Option<At> {
    stage.intent(number).map(|intent| intent.stage)
}

#[tokio::test(start_paused = true)]
async fn the_node_is_drained_once_its_replacement_is_ready_which_cannot_be_scaled_down_meanwhile() {
    let mut stage = Stage::of(spot(3));
    stage.schedule(0, DAY);
    let replica = stage.start().await;
    pass(35).await;
    let (min, target, _) = replica.service.size(GROUP).await;
    assert_eq!((stage.story().as_str(), min), ("size=4", target));
    pass(60).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=4 close evict remove", (3, 3)));
    assert_eq!(replica.service.size(GROUP).await.0, 0);
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_replacement_ends_after_ten_minutes_or_when_it_fails() {
    for (fails, waits) in [(false, 590), (true, 15)] {
        let stage = Stage::of(spot(3));
        stage.cluster.state().boot = DAY;
        stage.in_aws(|group, _| group.failure = fails.then(|| NO_SPOT.into()));
        stage.schedule(0, DAY);
        stage.on_node(0, |node| node.pods = vec![blocked("db")]);
        let _replica = stage.launch();
        pass(waits).await;
        assert_eq!(at(&stage, 0), Some(At::Replacing));
        pass(25).await;
        assert!(stage.is_closed(0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_node_of_a_group_goes_at_a_time_until_the_event_is_near() {
    let mut stage = Stage::of(spot(3));
    (0..3).for_each(|number| stage.schedule(number, DAY));
    let _replica = stage.start().await;
    pass(400).await;
    assert_eq!((stage.story(), stage.size()), (["size=4 close evict remove"; 3].join(" "), (3, 3)));

    let stage = Stage::of(spot(3));
    (0..3).for_each(|number| stage.schedule(number, Duration::from_mins(14)));
    let _replica = stage.start().await;
    pass(3).await;
    assert_eq!(stage.group().desired, 6);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_must_not_be_disturbed_is_left_until_half_an_hour_before() {
    let mut stage = Stage::of(spot(3));
    stage.on_node(0, |node| node.pods[0].pod.is_protected = true);
    stage.schedule(0, Duration::from_mins(40));
    let _replica = stage.launch();
    pass(595).await;
    assert_eq!((stage.story().as_str(), at(&stage, 0)), ("", Some(At::Postponed)));
    pass(120).await;
    assert_eq!(stage.story(), "size=4 close evict remove");
}

#[tokio::test(start_paused = true)]
async fn with_no_headroom_the_drained_node_is_left_to_its_group_to_replace() {
    let mut stage = Stage::of(Group { min: 3, max: 3, ..spot(3) });
    stage.schedule(0, DAY);
    let _replica = stage.start().await;
    pass(60).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close evict retire", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_event_opens_the_node_again() {
    let mut stage = Stage::of(spot(3));
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    stage.schedule(0, DAY);
    let _replica = stage.start().await;
    pass(100).await;
    stage.in_aws(|group, _| group.cancel_retirement(&id(0)));
    pass(300).await;
    assert_eq!((stage.story().as_str(), stage.intent(0)), ("size=4 close open", None));
}

#[tokio::test(start_paused = true)]
async fn a_reclaim_overtakes_maintenance_and_buys_no_second_replacement() {
    let mut stage = Stage::of(spot(3));
    stage.schedule(0, DAY);
    let _replica = stage.start().await;
    stage.reclaim(0);
    pass(1).await;
    assert!(stage.is_closed(0));
    pass(200).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("size=4 close evict remove", (3, 3)));
}

#[tokio::test(start_paused = true)]
async fn a_recommendation_is_recorded_once_and_drains_only_where_the_config_asks() {
    for (config, story) in [("", ""), ("groups: {web: {drainOnRebalance: true}}", "size=4 close evict remove")] {
        let mut stage = Stage::of(spot(3));
        stage.settings.templates.config = Config::parse(config).unwrap();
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
async fn with_no_headroom_the_next_node_waits_until_the_group_is_whole_again() {
    let mut stage = Stage::of(Group { min: 3, max: 3, ..spot(3) });
    stage.cluster.state().boot = Duration::from_mins(3);
    (0..3).for_each(|number| stage.schedule(number, DAY));
    let _replica = stage.start().await;
    pass(170).await;
    assert_eq!(stage.story(), "close evict retire");
    pass(400).await;
    assert_eq!(stage.story(), ["close evict retire"; 3].join(" "));
}

#[tokio::test(start_paused = true)]
async fn with_no_replacement_we_stay_to_terminate_our_own_node() {
    let mut stage = Stage::of(Group { min: 1, max: 1, ..spot(1) });
    stage.drain.own_pod = Some("ours".into());
    stage.on_node(0, |node| node.pods.push(SimPod::named("ours")));
    stage.schedule(0, DAY);
    let _replica = stage.start().await;
    pass(60).await;
    assert_eq!(stage.story(), "close evict retire");
}

#[tokio::test(start_paused = true)]
async fn a_drain_that_ends_at_the_event_still_ends_the_instance_and_never_lowers_the_group() {
    let mut stage = Stage::of(spot(3));
    stage.on_node(0, |node| node.pods = vec![SimPod { exit_takes: Duration::from_secs(12), ..blocked("db") }]);
    stage.schedule(0, Duration::from_mins(4));
    let _replica = stage.start().await;
    pass(300).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 delete retire", (4, 4)));
}

#[tokio::test(start_paused = true)]
async fn an_event_that_has_begun_is_drained_for_but_overrides_no_budget() {
    let mut stage = Stage::of(spot(3));
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    stage.in_aws(|group, clock| group.schedule_retirement(&id(0), DAY, clock - DAY - Duration::from_mins(20)));
    let _replica = stage.start().await;
    pass(700).await;
    assert_eq!(stage.story(), "close");
    stage.on_node(0, |node| node.pods[0].is_blocked = false);
    pass(30).await;
    assert_eq!(stage.story(), "close evict retire");
}

#[tokio::test(start_paused = true)]
async fn a_node_is_opened_again_also_when_its_instance_is_on_standby_or_its_group_is_no_longer_ours() {
    for is_untagged in [false, true] {
        let stage = Stage::of(spot(3));
        stage.on_node(0, |node| node.pods = vec![blocked("db")]);
        stage.schedule(0, DAY);
        let _replica = stage.start().await;
        pass(100).await;
        assert!(stage.is_closed(0));
        stage.in_aws(|group, _| {
            if is_untagged {
                group.now.group.tags.clear();
            } else {
                group.now.group.instances[0].state = Lifecycle::Outside;
                group.cancel_retirement(&id(0));
            }
        });
        pass(if is_untagged { 660 } else { 200 }).await;
        assert_eq!(stage.intent(0), None, "{is_untagged}");
    }
}
