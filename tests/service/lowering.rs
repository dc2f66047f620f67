//! A lowering leaves room for every launch, and makes room for one that shows late.

use std::time::Duration;

use asg_provider::testkit::{
    inventory::Settings,
    model::{cloud_error::ErrorKind, group::Group, launch::LaunchCause},
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, PROTECT, SET_DESIRED, Sim, conditions::Conditions, faults::Fault},
};
use tokio::time::{Instant, sleep};
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{fixture, group, instance_id, mixed, provider_id},
};

async fn protecting(group: Group, protect_instances: bool) -> Harness {
    Harness::with(fixture([group]), Settings { protect_instances, ..settings() }).await
}

/// With every member protected, so that it is lowered at once.
fn lowerable(desired: u32, running: u32) -> Group {
    let mut web = group("web", desired, running);
    web.instances.iter_mut().for_each(|member| member.protected = true);
    web
}

/// AWS had decided on it before our write.
fn an_instance_turns_up(service: &Harness, number: u32) {
    service.turns_up("web", group("web", 0, number + 1).instances.pop().unwrap(), LaunchCause::ScaleOut);
}

#[tokio::test(start_paused = true)]
async fn deleting_placeholders_leaves_room_for_launches_under_way() {
    let service = Harness::settled([lowerable(93, 62)]).await;
    service.aws_steps("web", 1);
    service.change_in_aws("web", |group| (group.desired, group.max) = (94, 100));
    service.pass(3).await;
    let placeholders = service.placeholders("web").await;
    assert_eq!(placeholders.len(), 32);
    service.delete("web", &placeholders).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.victims("web")), (93, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_lands_between_the_two_reads_is_counted_once() {
    let service = Harness::settled([lowerable(1, 0)]).await;
    service.aws_steps("web", 1);
    service.change_in_aws("web", |group| group.desired = 2);
    service.sim.world().disturb("web", |group| group.failure = Some("no more".into()));
    service.pass(3).await;
    service.sim.faults().once(DESCRIBE_ACTIVITIES, Fault::DelayReply(seconds(2)));
    let (result, ()) = tokio::join!(service.decrease("web", -1), async {
        service.pass(1).await;
        service.aws_steps("web", 1);
    });
    assert_eq!((result, service.target("web").await, service.written_off("web")), (Ok(()), Ok(1), 1));
}

#[tokio::test(start_paused = true)]
async fn deleting_placeholders_lowers_by_just_those() {
    let service = Harness::settled([lowerable(4, 1)]).await;
    let placeholders = service.placeholders("web").await;
    for _ in 0..2 {
        service.delete("web", &placeholders[1..2]).await.unwrap();
    }
    assert_eq!(service.in_aws("web").desired, 3);
    assert_eq!(service.placeholders("web").await, [placeholders[0].as_str(), &placeholders[2]]);
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_slips_in_gets_its_room_back_at_once() {
    let service = Harness::settled([lowerable(7, 6)]).await;
    service.sim.faults().once(SET_DESIRED, Fault::LaunchSlipsIn);
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    sleep(Duration::from_millis(10)).await;
    assert_eq!(
        (service.in_aws("web").desired, service.target("web").await, service.victims("web")),
        (7, Ok(7), vec![])
    );
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_sees_our_write_before_its_answer_does_not_stop_the_restore() {
    let service = Harness::settled([lowerable(7, 6)]).await;
    service.pass(3).await;
    service.aws_steps("web", 1);
    service.sim.faults().once(DESCRIBE_ACTIVITIES, Fault::Lag(seconds(1)));
    service.sim.faults().once(SET_DESIRED, Fault::DelayReply(seconds(3)));
    service.decrease("web", -1).await.unwrap();
    sleep(Duration::from_millis(10)).await;
    assert_eq!((service.calls(SET_DESIRED), service.in_aws("web").desired), (2, 7));
}

#[tokio::test(start_paused = true)]
async fn a_failed_restore_costs_only_the_newcomer() {
    let service = protecting(group("web", 7, 6), true).await;
    service.sim.faults().once(SET_DESIRED, Fault::LaunchSlipsIn);
    service.sim.faults().always(SET_DESIRED, Fault::Fail(ErrorKind::Throttled));
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    service.pass(61).await;
    assert_eq!(logged("could not check").len(), 1);
    assert_eq!(service.victims("web"), ["i-0f000000000000001"]);
}

#[tokio::test(start_paused = true)]
async fn denied_optional_calls_turn_off_only_their_own_feature() {
    let service = protecting(group("web", 5, 1), true).await;
    service.pass(1).await;
    service.change_in_aws("web", |group| group.instances[0].protected = false);
    let polls = service.calls(DESCRIBE_ACTIVITIES);
    for operation in [PROTECT, DESCRIBE_ACTIVITIES] {
        service.sim.faults().always(operation, Fault::Fail(ErrorKind::Denied));
    }
    service.pass(120).await;
    assert_eq!(service.calls(DESCRIBE_ACTIVITIES) - polls, 1);
    service.decrease("web", -9).await.unwrap();
    assert_eq!((service.target("web").await, logged("AwsDenied").len()), (Ok(1), 2));
    service.pass(30 * 60).await;
    assert_eq!(service.in_aws("web").desired, 1);
}

#[tokio::test(start_paused = true)]
async fn room_is_made_within_seconds_for_a_minute_and_then_the_watching_stops() {
    for (shows_after_millis, desired) in [(2_500, 7), (20_000, 7), (57_000, 7), (62_000, 6)] {
        let service = Harness::settled([lowerable(7, 6)]).await;
        service.delete("web", &service.placeholders("web").await).await.unwrap();
        sleep(Duration::from_millis(shows_after_millis)).await;
        an_instance_turns_up(&service, 6);
        service.pass(2).await;
        assert_eq!((service.in_aws("web").desired, service.counted("made_room")), (desired, u64::from(desired) - 6));

        service.pass(60).await;
        let reads = service.calls(DESCRIBE_GROUPS);
        service.pass(60).await;
        assert_eq!(service.calls(DESCRIBE_GROUPS) - reads, 4, "only the listing");
    }
}

#[tokio::test(start_paused = true)]
async fn room_is_made_again_and_again_but_never_past_the_maximum() {
    let service = Harness::settled([Group { max: 8, ..lowerable(8, 5) }]).await;
    service.decrease("web", -3).await.unwrap();
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    for (number, desired) in [(5, 5), (6, 6), (7, 7), (8, 8), (9, 8)] {
        an_instance_turns_up(&service, number);
        service.pass(2).await;
        assert_eq!(service.in_aws("web").desired, desired);
    }
}

#[tokio::test(start_paused = true)]
async fn making_room_survives_a_lost_answer_and_no_increase_undoes_it() {
    for fault in [Fault::LoseReply, Fault::Fail(ErrorKind::Unknown)] {
        let service = Harness::settled([lowerable(7, 4)]).await;
        service.decrease("web", -3).await.unwrap();
        service.pass(1).await;
        service.sim.faults().once(SET_DESIRED, fault);
        (4..7).for_each(|number| an_instance_turns_up(&service, number));
        service.within(5).increase("web", 1).await.unwrap();
        service.pass(2).await;
        assert_eq!((service.in_aws("web").desired, service.victims("web")), (8, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_does_not_undo_someone_elses_lowering() {
    let service = Harness::settled([lowerable(7, 5)]).await;
    service.decrease("web", -2).await.unwrap();
    service.pass(2).await;
    service.change_in_aws("web", |group| group.desired = 2);
    service.pass(15).await;
    an_instance_turns_up(&service, 5);
    service.pass(5).await;
    assert_eq!((service.in_aws("web").desired, service.target("web").await), (2, Ok(2)));
}

#[tokio::test(start_paused = true)]
async fn a_guard_does_not_bring_back_the_size_from_before_someone_elses_lowering() {
    let service = Harness::settled([lowerable(10, 6)]).await;
    service.change_in_aws("web", |group| group.desired = 7);
    service.decrease("web", -4).await.unwrap();
    service.sim.faults().once(DESCRIBE_GROUPS, Fault::Lag(seconds(5)));
    service.pass(30).await;
    assert_eq!((service.in_aws("web").desired, service.calls(SET_DESIRED), service.target("web").await), (6, 1, Ok(6)));
}

#[tokio::test(start_paused = true)]
async fn a_busy_instance_among_many_does_not_keep_a_guard_from_making_room() {
    let service = Harness::under(Conditions::with_latency(Duration::from_millis(300)), [lowerable(31, 30)]).await;
    service.decrease("web", -1).await.unwrap();
    service.sim.world().disturb("web", |group| group.busy.push(instance_id("web", 20).into()));
    let ids: Vec<String> = (0..25).map(|number| provider_id("web", number)).collect();
    let (_, made_room) = tokio::join!(service.delete("web", &ids), async {
        sleep(seconds(2)).await;
        an_instance_turns_up(&service, 30);
        sleep(seconds(4)).await;
        service.counted("made_room")
    });
    assert_eq!((made_room, service.in_aws("web").desired), (1, 7));
}

#[tokio::test(start_paused = true)]
async fn an_increase_waits_until_a_lost_write_that_made_room_can_no_longer_land() {
    let service = Harness::settled([lowerable(7, 6)]).await;
    service.decrease("web", -1).await.unwrap();
    service.sim.faults().once(SET_DESIRED, Fault::Fail(ErrorKind::Unknown));
    an_instance_turns_up(&service, 6);
    while service.calls(SET_DESIRED) < 2 {
        sleep(Duration::from_millis(10)).await;
    }
    let lost = Instant::now();
    service.increase("web", 2).await.unwrap();
    assert!(lost.elapsed() >= Duration::from_millis(1_990));
    assert_eq!(service.in_aws("web").desired, 9);
}

#[tokio::test(start_paused = true)]
async fn groups_that_wait_for_capacity_do_not_slow_a_guards_reads_of_launches() {
    let waiting = (0..50).map(|number| group(&format!("short-{number}"), 1, 0));
    let service = Harness::settled(waiting.chain([lowerable(7, 6)])).await;
    service.decrease("web", -1).await.unwrap();
    let before = service.calls(DESCRIBE_ACTIVITIES);
    sleep(Duration::from_millis(20_100)).await;
    let reads = service.calls(DESCRIBE_ACTIVITIES) - before;
    assert!(reads >= 20 * 5 + 10, "{reads} reads are not five a second for those, and the guard's");
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_takes_over_decides_anew_what_to_protect() {
    let sim = Sim::new(fixture([group("web", 0, 0), group("spot", 0, 0)]), None);
    let service = Harness::start(&sim, Settings { protect_instances: true, ..settings() });
    sleep(seconds(120)).await;
    for name in ["web", "spot"] {
        service.change_in_aws(name, |found| (found.desired, found.instances) = (1, group(name, 1, 1).instances));
    }
    sleep(seconds(120)).await;
    service.change_in_aws("spot", |group| group.capacity_rebalance = true);
    sleep(seconds(120)).await;
    assert_eq!(service.calls(PROTECT), 0);
    service.pass(3).await;
    assert_eq!(["web", "spot"].map(|name| service.in_aws(name).instances[0].protected), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn guarding_a_weighted_group_buys_no_extra_node() {
    let service = Harness::of([mixed(group("web", 0, 0), &[("m5.large", Some(2)), ("m5.xlarge", Some(4))], 100)]).await;
    service.within(5).increase("web", 1).await.unwrap();
    for _ in 0..6 {
        service.aws_steps("web", 1);
        service.pass(3).await;
    }
    assert_eq!((service.in_aws("web").desired, service.ids("web").await.len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn launches_that_cannot_be_read_are_unknown_until_the_shortfall_is_old() {
    for (waits, desired) in [([0, 0], 6), ([40, 40], 6), ([40, 65], 5)] {
        let service = Harness::settled([lowerable(4, 4)]).await;
        service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Fail(ErrorKind::Denied));
        service.increase("web", 2).await.unwrap();
        service.pass(waits[0]).await;
        service.change_in_aws("web", |group| group.instances = lowerable(5, 5).instances);
        service.pass(waits[1]).await;
        service.decrease("web", -2).await.unwrap();
        assert_eq!((service.in_aws("web").desired, service.target("web").await), (desired, Ok(5)), "{waits:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn launches_that_cannot_be_read_for_a_moment_hold_the_lowering_up() {
    let service = Harness::settled([lowerable(4, 2)]).await;
    service.pass(120).await;
    service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Fail(ErrorKind::Unknown));
    assert_eq!((service.within(5).decrease("web", -2).await, service.effects()), (Err(Code::Unavailable), vec![]));
    assert_eq!(logged("could not read the group").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_is_lowered_only_once_every_running_member_is_protected() {
    let service = protecting(group("web", 4, 1), true).await;
    service.pass(16).await;
    an_instance_turns_up(&service, 1);
    service.sim.faults().always(PROTECT, Fault::Fail(ErrorKind::Throttled));
    service.within(5).decrease("web", -2).await.unwrap();
    service.pass(40 * 60).await;
    assert_eq!((service.target("web").await, service.effects()), (Ok(2), vec![]));
    assert!(logged("dropped").len() < 15, "a request that keeps failing is asked for less and less often");
    service.sim.faults().clear();
    service.pass(330).await;
    assert_eq!(service.in_aws("web").desired, 2);
    assert!(service.in_aws("web").instances.iter().all(|instance| instance.protected));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_protection_would_hold_up_is_passed_over_with_a_finding() {
    let plain = group("web", 1, 1);
    for (group, blocked) in [
        (Group { capacity_rebalance: true, ..plain.clone() }, "capacity rebalancing"),
        (Group { max_lifetime_seconds: 86_400, ..plain.clone() }, "maximum instance lifetime"),
        (Group { max: 0, desired: 0, ..plain.clone() }, "deletion"),
    ] {
        let service = protecting(group, true).await;
        service.pass(30).await;
        assert_eq!((service.calls(PROTECT), logged("ProtectionWithheld").len(), logged(blocked).len()), (0, 1, 1));
    }

    let service = protecting(plain, true).await;
    service.pass(1).await;
    service.change_in_aws("web", |group| (group.max, group.desired) = (0, 0));
    service.pass(15).await;
    assert!(!service.in_aws("web").instances[0].protected, "we had protected it before EKS began to delete the group");
}

#[tokio::test(start_paused = true)]
async fn stopping_refuses_requests_and_keeps_a_guard_going_as_long_as_a_pod_may() {
    let service = Harness::settled([lowerable(7, 6)]).await;
    service.decrease("web", -1).await.unwrap();
    let began = Instant::now();
    tokio::join!(service.scaler.finish(), async {
        sleep(seconds(10)).await;
        assert_eq!(service.increase("web", 1).await, Err(Code::Unavailable));
        an_instance_turns_up(&service, 6);
    });
    assert_eq!((service.in_aws("web").desired, began.elapsed().as_secs()), (7, 25));
    assert_eq!(logged("stopping before").len(), 1);
}
