use asg_provider::testkit::sim::kubernetes::Call;

use super::rig::{Rig, initializing, levels_of, new_node, pass, watching};

/// kube waits up to 30 s, and as much again for jitter.
const LONGEST_BACKOFF: u64 = 61;

#[tokio::test(start_paused = true)]
async fn an_outage_is_logged_at_its_start_and_its_end_and_loses_no_change() {
    let rig = Rig::started(initializing()).await;
    rig.api.state().fail(Call::GetNode, 503);
    rig.api.state().add_node(new_node("given-up", 0));
    rig.api.state().add_node(new_node("deleted-meanwhile", 1));
    pass(15).await;
    assert_eq!(rig.tracked("given_up"), 2);

    rig.api.state().fail(Call::WatchNodes, 503);
    rig.api.state().break_watches(500);
    rig.api.state().delete_node("deleted-meanwhile");
    rig.api.state().add_node(new_node("added-meanwhile", 2));
    pass(120).await;
    assert_eq!(levels_of("KubernetesFailing"), ["WARN"]);
    assert_eq!(rig.tracked("nodes"), 2, "a list that fails removes nothing");

    rig.api.state().heal();
    pass(LONGEST_BACKOFF).await;
    assert_eq!(levels_of("KubernetesFailing"), ["WARN", "INFO"]);
    assert!(rig.is_initialized("given-up") && rig.is_initialized("added-meanwhile"));
    assert_eq!((rig.tracked("nodes"), rig.tracked("given_up")), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn lists_that_keep_failing_come_ever_more_slowly() {
    let mut rig = Rig::new().await;
    rig.api.state().fail(Call::WatchNodes, 403);
    rig.start(watching()).await;
    pass(600).await;
    let lists = rig.api.state().calls(Call::WatchNodes);
    assert!((10..30).contains(&lists), "{lists} lists");
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_lists_again_at_once_with_no_warning() {
    let rig = Rig::started(initializing()).await;
    rig.api.state().break_watches(410);
    rig.api.state().add_node(new_node("a", 0));
    pass(1).await;
    assert!(rig.is_initialized("a"));
    assert_eq!((rig.api.state().calls(Call::WatchNodes), levels_of("KubernetesFailing").len()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_hangs_is_reported_and_begun_anew_and_a_quiet_watch_is_not() {
    let mut rig = Rig::new().await;
    rig.api.state().list_delay = std::time::Duration::from_hours(9);
    rig.api.state().add_node(new_node("waiting", 0));
    rig.start(initializing()).await;
    pass(60).await;
    assert_eq!(levels_of("KubernetesFailing"), ["WARN"]);

    rig.api.state().list_delay = std::time::Duration::ZERO;
    pass(3_600).await;
    assert!(rig.is_initialized("waiting"));
    assert_eq!(levels_of("KubernetesFailing"), ["WARN", "INFO"]);
}
