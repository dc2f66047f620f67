//! Scaling never costs a healthy node.

use asg_provider::testkit::{
    grpc::wire::instance_status::InstanceState::{InstanceCreating, InstanceDeleting, InstanceRunning},
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, Lifecycle},
        node::NodeState,
    },
    sim::{DESCRIBE_GROUPS, PROTECT, SET_DESIRED, TERMINATE, faults::Fault, world::Record},
};
use tokio::time::{Instant, timeout};
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{fixture, group, instance_id, mixed, provider_id},
};

fn node(number: u32) -> String {
    provider_id("web", number)
}

#[tokio::test(start_paused = true)]
async fn each_write_shows_before_it_returns_and_is_one_log_line() {
    let service = Harness::of([group("web", 3, 3)]).await;
    service.delete("web", &[node(0)]).await.unwrap();
    assert_eq!(service.target("web").await, Ok(2));
    service.increase("web", 2).await.unwrap();
    assert_eq!(service.target("web").await, Ok(4));
    service.decrease("web", -1).await.unwrap();
    assert_eq!((service.target("web").await, service.in_aws("web").desired), (Ok(3), 4), "it is written off");
    assert_eq!(service.states("web").await, [InstanceDeleting, InstanceRunning, InstanceRunning, InstanceCreating]);

    let lines = logged("wrote");
    assert_eq!(lines.len(), 3);
    for field in ["group=\"web\"", &instance_id("web", 0), "desired_before=3 desired_after=2", "reason=", "request_id="]
    {
        assert!(lines[0].contains(field), "{field} in {}", lines[0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_gets_its_code_and_changes_nothing() {
    let service = Harness::of([Group { min: 2, ..group("web", 3, 3) }, group("other", 1, 1)]).await;
    for (result, code) in [
        (service.increase("nope", 1).await, Code::NotFound),
        (service.delete("", &[node(0)]).await, Code::NotFound),
        (service.target("nope").await.map(drop), Code::NotFound),
        (service.increase("web", 0).await, Code::InvalidArgument),
        (service.increase("web", -1).await, Code::InvalidArgument),
        (service.increase("web", i32::MAX).await, Code::InvalidArgument),
        (service.decrease("web", 0).await, Code::InvalidArgument),
        (service.decrease("web", 1).await, Code::InvalidArgument),
        (service.decrease("web", i32::MIN).await, Code::InvalidArgument),
        (service.increase("web", 8).await, Code::FailedPrecondition),
        (service.decrease("web", -1).await, Code::FailedPrecondition),
        (service.delete("web", &[node(0), node(1)]).await, Code::FailedPrecondition),
        (service.delete("web", &[node(0), provider_id("other", 0)]).await, Code::FailedPrecondition),
    ] {
        assert_eq!(result, Err(code));
    }
    assert_eq!(service.effects(), []);
    assert_eq!(logged("refused").len(), 12);
}

#[tokio::test(start_paused = true)]
async fn a_node_is_counted_down_once_however_it_is_asked_for() {
    let service = Harness::of([group("web", 5, 5)]).await;
    let batch =
        [node(3), node(4), format!("aws:////{}", instance_id("web", 3)), provider_id("long-gone", 0), String::new()];
    let results = tokio::join!(service.delete("web", &batch), service.delete("web", &batch));
    assert_eq!(results, (Ok(()), Ok(())));
    service.aws_steps("web", 1);
    service.delete("web", &batch).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 3);
    assert_eq!(service.effects(), [3, 4].map(|number| Record::Terminated(instance_id("web", number).into())));
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_resolved_by_reading_and_never_by_sending_again() {
    let service = Harness::of([group("web", 3, 3)]).await;
    service.sim.faults().once(TERMINATE, Fault::LoseReply);
    assert_eq!(service.delete("web", &[node(0)]).await, Ok(()));
    service.sim.faults().once(SET_DESIRED, Fault::LoseReply);
    assert_eq!(service.increase("web", 1).await, Ok(()));
    assert_eq!((service.calls(TERMINATE), service.calls(SET_DESIRED), service.target("web").await), (1, 1, Ok(3)));

    service.sim.faults().once(TERMINATE, Fault::Fail(ErrorKind::Unknown));
    assert_eq!(service.within(5).delete("web", &[node(1)]).await, Err(Code::Unavailable));
    assert_eq!(service.delete("web", &[node(1)]).await, Ok(()));
    assert_eq!(service.in_aws("web").desired, 2);
}

#[tokio::test(start_paused = true)]
async fn an_increase_adds_to_what_aws_has_now() {
    let service = Harness::of([group("web", 2, 2)]).await;
    service.change_in_aws("web", |group| group.desired = 6);
    service.pass(6).await;
    service.increase("web", 1).await.unwrap();
    service.sim.faults().always(DESCRIBE_GROUPS, Fault::Lag(seconds(5)));
    service.increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 8, "neither their write nor our own was undone");
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_began_before_a_write_does_not_undo_it() {
    let service = Harness::of([group("web", 2, 2)]).await;
    service.sim.faults().once(DESCRIBE_GROUPS, Fault::DelayReply(seconds(20)));
    service.pass(16).await;
    service.delete("web", &[node(0)]).await.unwrap();
    for _ in 0..30 {
        service.pass(1).await;
        assert_eq!(service.target("web").await, Ok(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_finishes_without_its_caller_and_holds_up_nothing_else() {
    let service = Harness::settled([group("web", 0, 0), group("other", 0, 0)]).await;
    service.sim.faults().once(SET_DESIRED, Fault::Stall(seconds(8)));
    assert!(timeout(seconds(5), service.increase("web", 1)).await.is_err());
    assert!(timeout(seconds(1), service.increase("web", 5)).await.is_err(), "this one never gets its turn");

    let start = Instant::now();
    service.increase("other", 1).await.unwrap();
    assert_eq!((service.target("web").await, service.refresh().await, start.elapsed()), (Ok(0), Ok(()), seconds(0)));
    service.pass(5).await;
    assert_eq!(service.target("web").await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_node_is_not_terminated_after_the_autoscaler_has_put_it_back_to_work() {
    for (slow_call, terminations) in [(DESCRIBE_GROUPS, 0), (TERMINATE, 1)] {
        let service = Harness::settled([group("web", 1, 1)]).await;
        service.sim.faults().once(slow_call, Fault::Stall(seconds(8)));
        assert!(service.within(5).delete("web", &[node(0)]).await.is_err());
        service.pass(10).await;
        assert_eq!(service.effects().len(), terminations, "only a write that has begun is finished");
    }
}

#[tokio::test(start_paused = true)]
async fn standby_instances_are_neither_listed_counted_nor_terminated() {
    let mut rolling = group("web", 1, 2);
    rolling.instances[1].state = Lifecycle::Outside;
    let service = Harness::of([rolling]).await;
    assert_eq!((service.target("web").await, service.ids("web").await), (Ok(1), vec![node(0)]));
    service.delete("web", &[node(1)]).await.unwrap();
    assert_eq!(service.effects(), []);
}

#[tokio::test(start_paused = true)]
async fn a_weighted_group_is_resized_in_nodes() {
    let service = Harness::of([mixed(group("web", 4, 2), &[("m5.large", Some(2)), ("m5.xlarge", Some(4))], 100)]).await;
    assert_eq!(service.size("web").await, (0, 2, 5));
    service.increase("web", 2).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.placeholders("web").await.len()), (8, 2));
    service.delete("web", &[node(0)]).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.size("web").await), (6, (0, 3, 5)));
}

#[tokio::test(start_paused = true)]
async fn an_instance_whose_node_has_no_provider_id_is_shielded() {
    let service = Harness::of([group("web", 3, 3)]).await;
    service
        .see_nodes("web", |id| Some(NodeState { is_unmatched: id == instance_id("web", 0), ..NodeState::default() }));
    assert_eq!((service.target("web").await, service.ids("web").await), (Ok(2), vec![node(1), node(2)]));
    service.delete("web", &[node(0), node(1)]).await.unwrap();
    assert_eq!(service.effects(), [Record::Terminated(instance_id("web", 1).into())]);
    service.all_nodes_are_ready("web");
    assert_eq!(service.target("web").await, Ok(2));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_logs_each_write_makes_none_and_offers_no_node_to_drain() {
    let service =
        Harness::with(fixture([group("web", 7, 6)]), Settings { protect_instances: true, dry_run: true, ..settings() })
            .await;
    service.increase("web", 1).await.unwrap();
    service.decrease("web", -1).await.unwrap();
    service.delete("web", &[0, 1, 2, 3, 4, 5].map(node)).await.unwrap();
    service.pass(20).await;
    assert_eq!([SET_DESIRED, TERMINATE, PROTECT].map(|operation| service.calls(operation)), [0; 3]);
    assert_eq!((service.size("web").await, logged("would write").len()), ((7, 7, 10), 7));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_another_service_operates_is_blocked_both_ways() {
    let service = Harness::of([Group { operator: Some("eks.amazonaws.com".into()), ..group("web", 2, 2) }]).await;
    assert_eq!((service.size("web").await, logged("GroupOperated").len()), ((2, 2, 2), 1));
    assert_eq!((service.increase("web", 1).await, service.effects()), (Err(Code::FailedPrecondition), vec![]));
}
