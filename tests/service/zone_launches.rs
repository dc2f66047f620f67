//! A zone of a split group grows by a launch, once, and the desired capacity covers it at once.

use std::time::Duration;

use asg_provider::testkit::{
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, Instance},
        launch::LaunchCause,
    },
    sim::{
        DESCRIBE_GROUPS, LAUNCH, PROTECT, SET_DESIRED,
        conditions::{Conditions, Raise},
        faults::Fault,
    },
};
use tokio::time::Instant;
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds, settings},
    split_groups::{ZONES, sizes, web},
    support::fleet::{NO_CAPACITY, fixture, group, mixed},
};

const RAISES: [Raise; 3] = [Raise::NotAtAll, Raise::ByWhatLaunched, Raise::ByWhatWasAsked];

/// After AWS has had the time to list, launch and terminate whatever it wants to.
fn zones_in_aws(service: &Harness) -> String {
    assert_eq!(service.victims("web"), [""; 0]);
    service.in_aws("web").live().map(|instance| instance.zone.chars().last().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn the_size_covers_what_launched_at_once_whatever_aws_does_to_it() {
    for (launch_raises, left) in RAISES.into_iter().flat_map(|raise| [(raise, 3), (raise, 2)]) {
        let service = Harness::under(Conditions { launch_raises, ..Conditions::default() }, [web([1, 0, 0])]).await;
        service.sim.faults().always(DESCRIBE_GROUPS, Fault::Lag(seconds(10)));
        service.sim.world().disturb("web", |found| found.left_in_zones = Some(left));
        let began = Instant::now();
        service.increase(ZONES[1], 3).await.unwrap();
        assert_eq!((service.in_aws("web").desired, began.elapsed()), (1 + left, Duration::ZERO), "{launch_raises:?}");
        assert_eq!((service.target(ZONES[1]).await, service.errors(ZONES[1]).await.len() as u32), (Ok(3), 3 - left));

        assert_eq!(zones_in_aws(&service), "abbb"[..=left as usize]);
        service.pass(90).await;
        assert_eq!((service.in_aws("web").desired, service.calls(SET_DESIRED)), (1 + left, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_is_counted_by_its_weights() {
    for launch_raises in RAISES {
        let mut weighted = mixed(
            Group { desired: 2, max: 20, ..web([1, 0, 0]) },
            &[("m5.xlarge", Some(4)), ("m5.large", Some(2))],
            100,
        );
        weighted.instances[0].weight = Some(2);
        let service = Harness::under(Conditions { launch_raises, ..Conditions::default() }, [weighted]).await;
        service.increase(ZONES[2], 3).await.unwrap();
        assert_eq!((service.in_aws("web").desired, zones_in_aws(&service)), (10, "acc".into()));
        assert_eq!((service.target(ZONES[2]).await, service.errors(ZONES[2]).await), (Ok(2), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_launches_once() {
    for fault in [Fault::LoseReply, Fault::Fail(ErrorKind::Unknown), Fault::Fail(ErrorKind::Throttled)] {
        let service = Harness::settled([web([1, 0, 0])]).await;
        for fault in [fault, Fault::Fail(ErrorKind::Throttled), fault] {
            service.sim.faults().once(LAUNCH, fault);
        }
        service.increase(ZONES[1], 2).await.unwrap();
        assert_eq!((zones_in_aws(&service), service.in_aws("web").desired), ("abb".into(), 3), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_with_the_token_alone_is_sent_again_and_covered() {
    for launch_raises in RAISES {
        let conditions = Conditions { launch_raises, scale_in_after: seconds(2), ..Conditions::default() };
        let service = Harness::paced(conditions, [web([2, 0, 0])]).await;
        service.sim.world().disturb("web", |found| found.zone_launch_takes = Some(seconds(4)));
        service.increase(ZONES[1], 2).await.unwrap();
        assert_eq!((service.errors(ZONES[1]).await, service.calls(LAUNCH) > 1), (vec![], true));
        service.pass(70).await;
        assert_eq!((zones_in_aws(&service), service.in_aws("web").desired), ("aabb".into(), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn after_one_lost_reply_the_size_is_set_from_the_next_answer_and_not_from_a_read() {
    let service = Harness::settled([web([1, 0, 0])]).await;
    service.sim.faults().once(LAUNCH, Fault::LoseReply);
    service.increase(ZONES[1], 2).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.calls(SET_DESIRED)), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_late_launch_of_awss_own_is_given_room_beside_ours() {
    let mut short = Group { desired: 2, ..web([1, 0, 0]) };
    short.instances[0].protected = true;
    let service = Harness::settled([short.clone()]).await;
    service.decrease(ZONES[1], -1).await.unwrap();
    service.increase(ZONES[2], 1).await.unwrap();
    let late = Instance { id: "i-0000000000000late".into(), protected: false, ..short.instances[0].clone() };
    service.turns_up("web", late, LaunchCause::ScaleOut);
    service.pass(4).await;
    assert_eq!((service.in_aws("web").desired, zones_in_aws(&service).len()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_zone_launches_on_top_of_what_the_minimum_keeps_written_off() {
    let service = Harness::forgetful([Group { min: 2, ..web([2, 0, 0]) }]).await;
    service.sim.world().disturb("web", |found| found.failure = Some(NO_CAPACITY.into()));
    service.increase(ZONES[2], 1).await.unwrap();
    service.reclaim_first("web").await;
    service.delete(ZONES[1], &service.placeholders(ZONES[1]).await).await.unwrap();
    service.sim.world().disturb("web", |found| found.failure = None);
    service.increase(ZONES[2], 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.written_off("web")), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_outlasts_its_deadline_is_a_success_and_is_seen_through() {
    let service = Harness::settled([web([1, 0, 0])]).await;
    service.sim.faults().once(LAUNCH, Fault::Stall(seconds(8)));
    service.within(5).increase(ZONES[1], 2).await.unwrap();
    assert_eq!(sizes(&service).await, [(0, 1, 8), (0, 2, 9), (0, 0, 7)]);
    assert_eq!(service.placeholders(ZONES[1]).await.len(), 2);
    service.pass(5).await;
    assert_eq!((service.placeholders(ZONES[1]).await, zones_in_aws(&service)), (vec![], "abb".into()));
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_is_never_answered_fails_its_placeholders_and_is_still_given_room() {
    let service = Harness::settled([web([1, 0, 0])]).await;
    service.sim.faults().always(LAUNCH, Fault::LoseReply);
    service.within(5).increase(ZONES[1], 2).await.unwrap();
    service.pass(1).await;
    assert_eq!(service.in_aws("web").desired, 3);
    service.pass(30).await;
    assert_eq!((service.errors(ZONES[1]).await.len(), zones_in_aws(&service)), (2, "abb".into()));
    assert_eq!(logged("write not confirmed").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_shortage_fails_and_closes_one_zone_within_a_second() {
    let conditions = Conditions::with_latency(Duration::from_millis(400));
    let in_b = Group { zones: vec!["us-east-1b".into()], ..group("in-b", 0, 0) };
    let service = Harness::under(conditions, [web([1, 0, 0]), in_b]).await;
    service.sim.world().disturb("web", |found| {
        (found.failure, found.failing_zones) = (Some(NO_CAPACITY.into()), vec!["us-east-1b".into()]);
    });
    let began = Instant::now();
    service.increase(ZONES[1], 2).await.unwrap();
    assert!(began.elapsed() <= seconds(1));
    assert_eq!(sizes(&service).await, [(0, 1, 10), (0, 2, 2), (0, 0, 9)]);
    assert_eq!(
        (service.errors(ZONES[1]).await[1].error_code.as_str(), service.size("in-b").await),
        ("capacity", (0, 0, 0))
    );

    let failed = service.placeholders(ZONES[1]).await;
    assert_eq!(service.look_up(&failed[0]).await.unwrap(), ZONES[1]);
    service.delete(ZONES[1], &failed).await.unwrap();
    assert_eq!((service.size(ZONES[1]).await, service.calls(SET_DESIRED)), ((0, 0, 0), 0));
}

#[tokio::test(start_paused = true)]
async fn more_than_100_nodes_take_several_calls_and_all_fail_if_one_falls_short() {
    for (left, launched, failed) in [(None, 250, 0), (Some(120), 120, 130)] {
        let service = Harness::settled([Group { max: 300, ..web([0; 3]) }]).await;
        service.sim.world().disturb("web", |found| found.left_in_zones = left);
        service.increase(ZONES[1], 250).await.unwrap();
        assert_eq!((service.in_aws("web").desired, service.errors(ZONES[1]).await.len()), (launched, failed));
    }
}

#[tokio::test(start_paused = true)]
async fn a_launch_waits_for_protection_and_a_dry_run_makes_none() {
    let protecting = Harness::with(fixture([web([1, 0, 0])]), Settings { protect_instances: true, ..settings() }).await;
    protecting.sim.faults().always(PROTECT, Fault::Fail(ErrorKind::Throttled));
    protecting.change_in_aws("web", |group| group.instances.iter_mut().for_each(|member| member.protected = false));
    protecting.pass(40).await;
    assert_eq!((protecting.increase(ZONES[1], 1).await, protecting.calls(LAUNCH)), (Err(Code::Unavailable), 0));

    let dry = Harness::with(fixture([web([1, 0, 0])]), Settings { dry_run: true, ..settings() }).await;
    dry.increase(ZONES[1], 1).await.unwrap();
    assert_eq!((dry.calls(LAUNCH), logged("zone=\"us-east-1b\"").len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_denial_after_a_launch_that_worked_fails_that_increase_alone() {
    let service = Harness::settled([web([1, 0, 0])]).await;
    service.increase(ZONES[1], 1).await.unwrap();
    service.sim.faults().once(LAUNCH, Fault::Fail(ErrorKind::Denied));
    assert_eq!(service.increase(ZONES[2], 1).await, Err(Code::PermissionDenied));
    service.increase(ZONES[2], 1).await.unwrap();
    assert_eq!(service.names().await, ZONES);
}

#[tokio::test(start_paused = true)]
async fn a_failed_launch_takes_no_maximum_past_what_the_wire_holds() {
    let service = Harness::forgetful([Group { max: i32::MAX as u32, ..web([0; 3]) }]).await;
    service.sim.world().disturb("web", |found| found.left_in_zones = Some(0));
    service.increase(ZONES[1], 1).await.unwrap();
    assert_eq!(service.size(ZONES[1]).await, (0, 1, i32::MAX));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_given_back_while_awss_launch_could_be_mistaken_for_ours() {
    let service = Harness::settled([Group { desired: 2, ..web([1, 0, 0]) }]).await;
    service.sim.world().conditions.late = Duration::from_hours(1);
    service.increase(ZONES[2], 1).await.unwrap();
    service.sim.world().conditions.late = Duration::ZERO;
    service.aws_steps("web", 1);
    service.decrease(ZONES[1], -1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 3);
}
