//! A failed launch moves the work elsewhere in seconds.

use asg_provider::testkit::{
    fleet::group::Group,
    sim::{DESCRIBE_ACTIVITIES, faults::Fault},
};
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds},
    support::fleet::{NO_CAPACITY, group},
};

fn fail_a_launch(service: &Harness, message: &str) {
    service.sim.world().disturb("web", |group| group.failure = Some(message.into()));
    service.aws_steps("web", 1);
}

#[tokio::test(start_paused = true)]
async fn placeholders_carry_the_reason_within_five_seconds() {
    for (message, code, class) in
        [(NO_CAPACITY, "capacity", 1), ("The key pair 'x' does not exist", "configuration", 99)]
    {
        let service = Harness::of([group("web", 0, 0)]).await;
        service.increase("web", 2).await.unwrap();
        let placeholders = service.placeholders("web").await;
        service.pass(31).await;
        assert_eq!(service.errors("web").await, []);

        fail_a_launch(&service, message);
        service.pass(3).await;
        let errors = service.errors("web").await;
        assert_eq!((errors.len(), service.placeholders("web").await), (2, placeholders.clone()));
        assert_eq!(
            (&*errors[0].error_message, &*errors[0].error_code, errors[0].instance_error_class),
            (message, code, class)
        );

        service.pass(30).await;
        service.delete("web", &placeholders).await.unwrap();
        assert_eq!(service.in_aws("web").desired, 0);
        assert_eq!(logged("LaunchFailed").len(), 2, "once as it starts, and once as it ends");

        service.increase("web", 1).await.unwrap();
        service.pass(10).await;
        assert_eq!(service.errors("web").await, [], "the old failure says nothing about the new try");
    }
}

#[tokio::test(start_paused = true)]
async fn a_shortfall_that_we_did_not_ask_for_is_judged_too() {
    let service = Harness::of([group("web", 2, 2)]).await;
    service.pass(5).await;
    service.change_in_aws("web", |group| group.instances.truncate(1));
    fail_a_launch(&service, NO_CAPACITY);
    service.pass(13).await;
    assert_eq!(service.errors("web").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_fails_while_it_boots_is_noticed_as_fast() {
    let service = Harness::of([group("web", 1, 0)]).await;
    service.aws_steps("web", 2);
    service.pass(17).await;
    service.change_in_aws("web", |group| group.instances.clear());
    service.sim.world().disturb("web", |group| group.now.launches.clear());
    fail_a_launch(&service, "Client.InternalError: Client error on launch");
    service.pass(5).await;
    assert_eq!(service.errors("web").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_for_one_group_hides_no_failure_of_another() {
    let service = Harness::of([group("hangs", 1, 0), group("web", 1, 0)]).await;
    service.sim.faults().once(DESCRIBE_ACTIVITIES, Fault::Stall(seconds(30)));
    service.pass(3).await;
    fail_a_launch(&service, NO_CAPACITY);
    service.pass(3).await;
    assert_eq!(service.errors("web").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_only_the_last_two_minutes_count_and_ids_are_new() {
    for (age, condemned) in [(100, 1), (130, 0)] {
        let before = Harness::of([group("web", 1, 0)]).await;
        fail_a_launch(&before, NO_CAPACITY);
        before.pass(age).await;
        let after = Harness::unsynced(&before.sim).synced().await;
        after.pass(3).await;
        assert_eq!(after.errors("web").await.len(), condemned);
        assert_ne!(after.placeholders("web").await, before.placeholders("web").await);
    }
}

#[tokio::test(start_paused = true)]
async fn capacity_that_the_minimum_keeps_is_hidden_once_deleted_until_aws_fills_it() {
    let service = Harness::of([Group { min: 3, ..group("web", 4, 1) }]).await;
    fail_a_launch(&service, NO_CAPACITY);
    service.pass(3).await;
    assert_eq!((service.errors("web").await.len(), service.size("web").await), (3, (3, 4, 10)));

    service.delete("web", &service.placeholders("web").await).await.unwrap();
    service.pass(60).await;
    assert_eq!(
        (service.in_aws("web").desired, service.size("web").await, service.ids("web").await.len()),
        (3, (1, 1, 1), 1)
    );
    assert_eq!(service.increase("web", 1).await, Err(Code::FailedPrecondition));

    service.sim.world().disturb("web", |group| group.failure = None);
    service.aws_steps("web", 3);
    service.pass(16).await;
    assert_eq!(service.size("web").await, (3, 3, 10));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_grow_says_so_at_once() {
    let short = group("web", 3, 2);
    for stuck in [Group { suspended: vec!["Launch".into()], ..short.clone() }, Group { deleting: true, ..short }] {
        let service = Harness::of([stuck]).await;
        assert_eq!((service.size("web").await, service.errors("web").await.len()), ((0, 3, 3), 1));
        assert_eq!(service.increase("web", 1).await, Err(Code::FailedPrecondition));
    }
}

#[tokio::test(start_paused = true)]
async fn polling_slows_as_groups_stay_short_or_grow_many() {
    async fn polls_in_a_minute(service: &Harness) -> u64 {
        let before = service.calls(DESCRIBE_ACTIVITIES);
        service.pass(60).await;
        service.calls(DESCRIBE_ACTIVITIES) - before
    }
    let one = Harness::of([group("web", 1, 0)]).await;
    assert!((29..=30).contains(&polls_in_a_minute(&one).await));
    one.pass(600).await;
    assert_eq!(polls_in_a_minute(&one).await, 2);

    let many = Harness::of((0..100).map(|number| group(&format!("g{number}"), 1, 0))).await;
    assert!((200..=300).contains(&polls_in_a_minute(&many).await));
}
