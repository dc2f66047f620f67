//! What can happen to a group whose nodes AWS takes.

use std::time::Duration;

use asg_provider::testkit::{
    model::{cloud_error::ErrorKind, operation::Operation},
    sim::faults::Fault,
};
use proptest::{bool::weighted, collection::vec, prelude::*, sample::select};

pub const MEMBERS: u32 = 6;

#[derive(Clone, Debug)]
pub struct History {
    pub seed: u64,
    pub headroom: u32,
    pub has_queue: bool,
    pub has_our_hook: bool,
    pub has_anothers_hook: bool,
    pub lag: Duration,
    pub late: Duration,
    pub skew_seconds: i64,
    /// For each member's pod: how long it takes to exit, and whether its budget blocks it.
    pub pods: Vec<(u64, bool)>,
    pub steps: Vec<Step>,
}

/// A number is one of the first members.
#[derive(Clone, Debug)]
pub enum Step {
    Reclaim(u32),
    Maintenance(u32, Duration),
    /// In ten days: a reboot, or else a retirement.
    FarEvent(u32, bool),
    Cancel(u32),
    LaunchesFail(bool),
    /// From now on. With None, an instance gets no Node.
    BootsTake(Option<Duration>),
    Pause(bool),
    ApiTakes(Duration),
    Refresh(u32),
    /// AWS replaces the newest of the later members, as after a failed health check.
    NewcomerFails,
    ScaleDown(u32),
    ScaleUp,
    Inject(Operation, Fault),
    Kill,
    /// As on SIGTERM.
    Stop,
    /// The autoscaler begins to call the other replica.
    FailOver,
    Outage(Duration),
    Wait(Duration),
}

fn one_of(seconds: &'static [u64]) -> impl Strategy<Value = Duration> {
    select(seconds).prop_map(Duration::from_secs)
}

fn step(is_calm: bool) -> impl Strategy<Value = Step> {
    use Operation::{
        CompleteHook, DeleteMessages, DescribeGroups, DescribeHooks, DescribeSpotRequests, Heartbeat, ReceiveMessages,
        SetDesiredCapacity, Terminate,
    };
    let calls = [
        CompleteHook,
        DeleteMessages,
        DescribeGroups,
        DescribeHooks,
        DescribeSpotRequests,
        Heartbeat,
        ReceiveMessages,
        SetDesiredCapacity,
        Terminate,
    ];
    let faults = [
        Fault::LoseReply,
        Fault::Fail(ErrorKind::Throttled),
        Fault::Fail(ErrorKind::Unknown),
        Fault::DelayReply(Duration::from_secs(5)),
    ];
    prop_oneof![
        5 => (0..MEMBERS, weighted(0.5)).prop_map(|(member, is_a_reboot)| Step::FarEvent(member, is_a_reboot)),
        2 => weighted(0.6).prop_map(Step::LaunchesFail),
        2 => select(&[None, Some(40), Some(100), Some(999)][..]).prop_map(|boot| Step::BootsTake(boot.map(Duration::from_secs))),
        2 => weighted(0.5).prop_map(Step::Pause),
        1 => select(&[10, 2_200, 4_000, 8_000][..]).prop_map(|millis| Step::ApiTakes(Duration::from_millis(millis))),
        1 => Just(Step::Stop),
        3 => one_of(&[60, 90, 150]).prop_map(Step::Wait),
        6 => (0..MEMBERS).prop_map(Step::Reclaim),
        3 => (0..MEMBERS, one_of(&[200, 400])).prop_map(|(member, after)| Step::Maintenance(member, after)),
        1 => (0..MEMBERS).prop_map(Step::Cancel),
        3 => (0..MEMBERS).prop_map(Step::Refresh),
        2 => (0..MEMBERS).prop_map(Step::ScaleDown),
        2 => Just(Step::NewcomerFails),
        2 => Just(Step::ScaleUp),
        4 => (select(calls.to_vec()), select(faults.to_vec())).prop_map(|(call, fault)| Step::Inject(call, fault)),
        2 => Just(Step::Kill),
        1 => Just(Step::FailOver),
        1 => one_of(&[5, 20, 100]).prop_map(Step::Outage),
        6 => (1..4_000_u64).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        4 => (1..40_u64).prop_map(|count| Step::Wait(Duration::from_secs(count))),
    ]
    .prop_map(move |step| match step {
        Step::Reclaim(member) | Step::Maintenance(member, _) | Step::Refresh(member) | Step::ScaleDown(member) if is_calm => {
            Step::FarEvent(member, false)
        }
        Step::ScaleUp if is_calm => Step::Wait(Duration::from_mins(1)),
        step => step,
    })
}

pub fn any() -> impl Strategy<Value = History> {
    let set_up = (select(&[0, 2, 20, 20][..]), weighted(0.5), weighted(0.7), weighted(0.2));
    let aws = (one_of(&[0, 2, 10]), one_of(&[0, 3, 20]), -60..=60_i64);
    let pods = vec((1..30_u64, weighted(0.15)), MEMBERS as usize);
    // In a calm one nothing but us has a reason to change the ready capacity.
    let steps = prop_oneof![vec(step(false), 1..14), vec(step(true), 1..14)];
    (proptest::num::u64::ANY.no_shrink(), set_up, aws, pods, steps).prop_map(
        |(seed, (headroom, has_queue, has_our_hook, has_anothers_hook), (lag, late, skew_seconds), pods, steps)| {
            History { seed, headroom, has_queue, has_our_hook, has_anothers_hook, lag, late, skew_seconds, pods, steps }
        },
    )
}
