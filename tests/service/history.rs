//! The history has what we did, and what AWS or another writer did, with the reasons.

use asg_provider::testkit::{
    console::history::{Filter, History},
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        node::{Drainer, NodeState},
    },
    sim::{DESCRIBE_ACTIVITIES, faults::Fault},
};

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{NO_CAPACITY, fixture, group, instance_id, provider_id},
};

async fn history(service: &Harness, filter: Filter) -> History {
    service.console().history(&filter, seconds(4)).await
}

/// Each event's source and kind, in no order.
async fn kinds(service: &Harness, filter: Filter) -> Vec<String> {
    let mut kinds: Vec<String> =
        history(service, filter).await.events.iter().map(|event| format!("{} {}", event.source, event.kind)).collect();
    kinds.sort();
    kinds.dedup();
    kinds
}

async fn refresh_takes(service: &Harness, number: u32) {
    service.sim.world().disturb("web", |web| assert!(web.replace(&instance_id("web", number))));
    service.aws_steps("web", 4);
    service.pass(16).await;
}

pub async fn why(service: &Harness, node: &str) -> (String, String) {
    let answer = service.console().explain(node, Some(seconds(4))).await.unwrap();
    (answer.verdict, answer.reason)
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_gone_is_explained_by_its_name_with_the_cause() {
    let service = Harness::settled([group("web", 3, 3)]).await;
    for number in 0..3 {
        service.look_up_named(&format!("ip-10-0-0-{number}.ec2.internal"), &provider_id("web", number)).await.unwrap();
    }
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    refresh_takes(&service, 1).await;

    let (verdict, reason) = why(&service, "ip-10-0-0-0.ec2.internal").await;
    assert!(verdict == "gone" && reason.ends_with("the autoscaler deleted the node"), "{reason}");
    let (verdict, reason) = why(&service, "ip-10-0-0-1").await;
    assert!(verdict == "gone" && reason.ends_with("in response to an instance refresh."), "{reason}");
    assert_eq!([why(&service, "ip-10-0-0-2").await.0, why(&service, "ip-10-9-9-9").await.0], ["managed", "unknown"]);
    assert_eq!((logged("not by a scale-down").len(), logged("another writer").len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_it_is_filled_from_aws_when_it_is_first_asked_for_and_an_idle_fleet_is_read_once() {
    let service = Harness::settled([group("web", 2, 2), group("idle", 1, 1)]).await;
    refresh_takes(&service, 0).await;
    let service = service.restarted().await;
    let before = service.calls(DESCRIBE_ACTIVITIES);
    service.pass(300).await;
    assert_eq!(service.calls(DESCRIBE_ACTIVITIES), before);

    assert!(why(&service, &instance_id("web", 0)).await.1.contains("an instance refresh"));
    service.pass(300).await;
    assert_eq!(kinds(&service, Filter::default()).await, ["aws launch", "aws termination"]);
    assert_eq!(service.calls(DESCRIBE_ACTIVITIES), before + 2);
}

#[tokio::test(start_paused = true)]
async fn it_has_increases_refusals_shortages_and_another_writers_resize_and_filters_them() {
    let service = Harness::settled([group("web", 1, 1), group("other", 1, 1)]).await;
    service.change_in_aws("other", |other| other.desired = 0);
    service.sim.world().disturb("web", |web| web.failure = Some(NO_CAPACITY.into()));
    service.increase("web", 99).await.unwrap_err();
    service.increase("web", 1).await.unwrap();
    for _ in 0..30 {
        service.aws_steps("web", 1);
        service.pass(2).await;
    }
    let of = |name: &str| Filter { group: Some(name.into()), ..Filter::default() };
    let all = ["provider failure", "provider increase", "provider refusal", "provider shortage"];
    assert_eq!(kinds(&service, of("web")).await, all);
    let events = history(&service, of("web")).await.events;
    let failures: Vec<u32> = events.iter().filter(|event| event.kind == "failure").map(|event| event.count).collect();
    assert!(matches!(failures[..], [count] if count > 5), "one failed launch is one line: {failures:?}");
    assert!(kinds(&service, of("other")).await.contains(&"provider resize".to_owned()));

    let long_ago = Some(jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(kinds(&service, Filter { until: long_ago, ..Filter::default() }).await, [""; 0]);
    assert_eq!(kinds(&service, Filter { since: long_ago, ..of("web") }).await, all);
    let left = service.console().groups().pop().unwrap().shortage_seconds_left.unwrap();
    assert!((170..=180).contains(&left), "{left}");
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_denied_read_of_activities_is_said_and_our_own_record_is_given() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    refresh_takes(&service, 0).await;
    service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Stall(seconds(6)));
    assert_eq!(history(&service, Filter::default()).await.pending_groups, 1);
    assert_eq!(history(&service, Filter::default()).await.pending_groups, 0);

    service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Fail(ErrorKind::Denied));
    refresh_takes(&service, 1).await;
    assert!(history(&service, Filter::default()).await.gap.unwrap().contains(DESCRIBE_ACTIVITIES));
    assert!(why(&service, &instance_id("web", 1)).await.1.ends_with("not by a scale-down"));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_logs_a_decision_once_and_does_not_let_the_autoscaler_spin() {
    let service = Harness::with(fixture([group("web", 0, 0)]), Settings { dry_run: true, ..settings() }).await;
    let (began, mut loops) = (tokio::time::Instant::now(), 0);
    while began.elapsed() < seconds(35) && loops < 100 {
        service.increase("web", 1).await.unwrap();
        loops += 1;
    }
    assert_eq!((loops, logged("would write").len()), (5, 1));
}

#[tokio::test(start_paused = true)]
async fn a_dry_runs_autoscaler_is_not_shown_a_node_in_a_drain_as_it_starts() {
    let service = Harness::with(fixture([group("web", 1, 1)]), Settings { dry_run: true, ..settings() }).await;
    service.see_nodes("web", |_| Some(NodeState { drainer: Some(Drainer::Autoscaler), ..NodeState::default() }));
    service.inventory.autoscaler.note_newcomer();
    assert_eq!(service.look_up(&provider_id("web", 0)).await.unwrap(), "");
    service.refresh().await.unwrap();
    assert_eq!(service.look_up(&provider_id("web", 0)).await.unwrap(), "web");
}

#[tokio::test(start_paused = true)]
async fn a_busy_group_does_not_crowd_out_the_groups_that_were_asked_for() {
    let service = Harness::settled([group("batch-a", 0, 0), group("web", 0, 0)]).await;
    for name in ["batch-a", "web", "web"] {
        service.increase(name, 1).await.unwrap();
    }
    let found = history(&service, Filter { part_of_name: Some("batch".into()), most: Some(1), ..Filter::default() });
    assert_eq!(found.await.events[0].group.as_deref(), Some("batch-a"));
}
