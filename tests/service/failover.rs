//! A failed launch moves the work elsewhere in seconds.

use asg_provider::testkit::{
    model::{
        group::Group,
        launch::{Failure, Launch, LaunchCause, Outcome},
    },
    sim::{DESCRIBE_ACTIVITIES, conditions::Conditions, faults::Fault},
};
use jiff::SignedDuration;
use tokio::time::sleep;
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
    service.sim.world().fail_booting("web", "Client.InternalError: Client error on launch");
    service.pass(5).await;
    assert_eq!(service.errors("web").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_hangs_for_one_group_hides_no_failure_of_another() {
    let service = Harness::of([group("hangs", 1, 0), group("web", 1, 0)]).await;
    service.pass(1).await;
    service.sim.faults().once(DESCRIBE_ACTIVITIES, Fault::Stall(seconds(30)));
    service.pass(3).await;
    fail_a_launch(&service, NO_CAPACITY);
    service.pass(3).await;
    assert_eq!(service.errors("web").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_a_failure_that_the_autoscaler_has_seen_is_written_off_and_ids_are_new() {
    for (age, condemned, written_off) in [(10, 1, 0), (30, 0, 1), (100, 0, 1), (130, 0, 0)] {
        let before = Harness::of([group("web", 1, 0)]).await;
        fail_a_launch(&before, NO_CAPACITY);
        before.pass(age).await;
        let after = Harness::unsynced(&before.sim).synced().await;
        after.pass(3).await;
        assert_eq!((after.errors("web").await.len(), after.written_off("web")), (condemned, written_off));
        assert_ne!(after.placeholders("web").await, before.placeholders("web").await);
    }
}

#[tokio::test(start_paused = true)]
async fn capacity_that_the_minimum_keeps_is_written_off_once_deleted_until_aws_fills_it() {
    let service = Harness::forgetful([Group { min: 3, ..group("web", 4, 1) }]).await;
    fail_a_launch(&service, NO_CAPACITY);
    service.pass(3).await;
    assert_eq!((service.errors("web").await.len(), service.size("web").await), (3, (3, 4, 10)));

    service.delete("web", &service.placeholders("web").await).await.unwrap();
    service.pass(60).await;
    assert_eq!(
        (service.in_aws("web").desired, service.size("web").await, service.ids("web").await.len()),
        (4, (1, 1, 10), 1)
    );
    service.pass(30 * 60).await;
    assert_eq!((service.in_aws("web").desired, service.written_off("web")), (3, 2));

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

#[tokio::test(start_paused = true)]
async fn a_minute_of_skew_either_way_changes_nothing() {
    for skew in [-60, -30, -3, 3, 60] {
        let conditions = Conditions { skew: SignedDuration::from_secs(skew), ..Conditions::default() };
        let service = Harness::under(conditions, [group("web", 0, 0)]).await;
        service.increase("web", 1).await.unwrap();
        service.pass(1).await;
        fail_a_launch(&service, NO_CAPACITY);
        service.pass(3).await;
        assert_eq!(service.errors("web").await.len(), 1, "{skew}");

        service.delete("web", &service.placeholders("web").await).await.unwrap();
        let service = service.restarted().await;
        service.within(5).increase("web", 1).await.unwrap();
        service.pass(30).await;
        assert_eq!(service.errors("web").await, [], "{skew}: the old failure says nothing about the new try");

        fail_a_launch(&service, NO_CAPACITY);
        service.sim.world().disturb("web", |group| group.now.launches.truncate(1));
        for (wait, expected) in [(10, (1, 0)), (20, (0, 1))] {
            service.pass(wait).await;
            let another = Harness::unsynced(&service.sim).synced().await;
            another.pass(1).await;
            assert_eq!((another.errors("web").await.len(), another.written_off("web")), expected, "{skew}");
        }
    }
}

async fn three_zones_asked_for_six() -> Harness {
    let zones = ["a", "b", "c"].map(|letter| format!("us-east-1{letter}")).to_vec();
    let service = Harness::settled([Group { zones, ..group("web", 0, 0) }]).await;
    service.increase("web", 6).await.unwrap();
    service
}

/// AWS's next try, and the seconds that it takes us to see it.
pub async fn aws_tries(service: &Harness, zone: &str, failure: Option<&str>) {
    sleep(seconds(1)).await;
    let started = service.sim.world().clock_at(tokio::time::Instant::now());
    service.sim.world().disturb("web", |found| {
        let member = group("web", 0, found.now.group.instances.len() as u32 + 1).instances.pop().unwrap();
        found.now.launches.push(Launch {
            id: started.to_string().into(),
            decided: started,
            cause: LaunchCause::ScaleOut,
            started,
            ended: Some(started),
            zone: Some(format!("us-east-1{zone}").into()),
            instance: failure.is_none().then(|| member.id.clone()),
            outcome: failure
                .map_or(Outcome::Succeeded, |message| Outcome::Failed(Failure::from_message(message.into()))),
        });
        found.now.group.instances.extend(Some(member).filter(|_| failure.is_none()));
    });
    service.pass(3).await;
}

#[tokio::test(start_paused = true)]
async fn one_zones_failure_condemns_nothing_while_aws_fills_the_group_elsewhere() {
    let service = three_zones_asked_for_six().await;
    for (zone, failure) in [("a", Some(NO_CAPACITY)), ("b", None), ("c", None), ("a", Some(NO_CAPACITY)), ("b", None)] {
        aws_tries(&service, zone, failure).await;
        for _ in 0..20 {
            assert_eq!(service.errors("web").await, []);
            service.pass(1).await;
        }
    }
    assert_eq!(service.placeholders("web").await.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn after_a_restart_aws_gets_its_time_to_try_another_zone() {
    let before = three_zones_asked_for_six().await;
    aws_tries(&before, "a", Some(NO_CAPACITY)).await;
    before.change_in_aws("web", |group| group.desired = 0);
    before.pass(45).await;
    before.increase("web", 2).await.unwrap();
    let service = before.restarted().await;
    for (wait, written_off) in [(3, 0), (30, 0), (5, 2)] {
        service.pass(wait).await;
        assert_eq!((service.errors("web").await, service.written_off("web")), (vec![], written_off));
    }
}

#[tokio::test(start_paused = true)]
async fn several_zones_are_condemned_once_aws_has_nowhere_left_or_stops_trying() {
    let everywhere = three_zones_asked_for_six().await;
    for (zone, condemned) in [("a", 0), ("b", 0), ("a", 0), ("c", 6)] {
        aws_tries(&everywhere, zone, Some(NO_CAPACITY)).await;
        assert_eq!(everywhere.errors("web").await.len(), condemned);
    }

    let quota = three_zones_asked_for_six().await;
    aws_tries(&quota, "a", Some("VcpuLimitExceeded")).await;
    assert_eq!(quota.errors("web").await.len(), 6);

    let stuck = three_zones_asked_for_six().await;
    for round in 0..12 {
        aws_tries(&stuck, "a", Some(NO_CAPACITY)).await;
        assert_eq!(stuck.errors("web").await.len(), if round < 9 { 0 } else { 6 }, "round {round}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_later_success_takes_a_failure_back() {
    let service = Harness::settled([group("web", 0, 0)]).await;
    service.increase("web", 3).await.unwrap();
    aws_tries(&service, "a", Some(NO_CAPACITY)).await;
    assert_eq!(service.errors("web").await.len(), 3);
    aws_tries(&service, "a", None).await;
    assert_eq!((service.errors("web").await, service.placeholders("web").await.len()), (vec![], 2));
}

#[tokio::test(start_paused = true)]
async fn failed_launches_show_at_any_scan_interval() {
    for interval in [120, 1_800, 7_200] {
        let service = Harness::of([group("web", 0, 0)]).await;
        sleep(seconds(interval)).await;
        service.refresh().await.unwrap();
        service.increase("web", 1).await.unwrap();
        sleep(seconds(90)).await;
        fail_a_launch(&service, NO_CAPACITY);
        sleep(seconds(3)).await;
        assert_eq!((service.errors("web").await.len(), service.inventory.autoscaler.is_standby()), (1, false));
    }
}
