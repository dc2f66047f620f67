//! What can happen, in what order.

use std::time::Duration;

use asg_provider::testkit::{
    fleet::{cloud::ErrorKind, ledger::READ_LAG},
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, TERMINATE, faults::Fault},
};
use proptest::{collection::vec, option, prelude::*, sample::select};

pub const PLAIN: &str = "plain";
pub const WEIGHTED: &str = "weighted";

#[derive(Clone, Debug)]
pub struct History {
    pub min: u32,
    pub running: u32,
    pub missing: u32,
    pub launches_large_first: bool,
    pub protects: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Call { rpc: Rpc, fault: Option<(&'static str, Fault)>, company: Option<Company> },
    Outside(Event),
    Inject(&'static str, Fault),
    Wait(Duration),
    Restart,
}

/// What else goes on during a call.
#[derive(Clone, Debug)]
pub enum Company {
    Repeat,
    Another(Rpc),
    Event(Duration, Event),
    HangUp(Duration),
}

#[derive(Clone, Debug)]
pub enum Rpc {
    Increase(&'static str, i32),
    Decrease(&'static str, i32),
    /// Picks from every id that has ever been listed, newest first. `stray` adds one of the other group.
    Delete {
        group: &'static str,
        picks: Vec<usize>,
        stray: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Event {
    AwsSteps(&'static str),
    LaunchesFail(&'static str, bool),
    SpotReclaim(&'static str, usize),
    OtherWriter(&'static str, u32),
    SuspendLaunch(&'static str, bool),
}

fn group() -> impl Strategy<Value = &'static str> {
    select(&[PLAIN, PLAIN, WEIGHTED][..])
}

fn up_to(limit: Duration) -> impl Strategy<Value = Duration> {
    (1..limit.as_millis() as u64).prop_map(Duration::from_millis)
}

fn rpc() -> impl Strategy<Value = Rpc> {
    prop_oneof![
        3 => (group(), 1..4).prop_map(|(group, delta)| Rpc::Increase(group, delta)),
        2 => (group(), -4..0).prop_map(|(group, delta)| Rpc::Decrease(group, delta)),
        5 => (group(), vec(0..8_usize, 1..4), proptest::bool::weighted(0.05)).prop_map(|(group, picks, stray)| Rpc::Delete { group, picks, stray }),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        8 => group().prop_map(Event::AwsSteps),
        2 => (group(), proptest::bool::ANY).prop_map(|(group, fail)| Event::LaunchesFail(group, fail)),
        2 => (group(), 0..8_usize).prop_map(|(group, pick)| Event::SpotReclaim(group, pick)),
        2 => (group(), 0..12_u32).prop_map(|(group, desired)| Event::OtherWriter(group, desired)),
        1 => (group(), proptest::bool::ANY).prop_map(|(group, suspend)| Event::SuspendLaunch(group, suspend)),
    ]
}

fn fault() -> impl Strategy<Value = (&'static str, Fault)> {
    let reads = || select(&[DESCRIBE_GROUPS, DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES][..]);
    let any_call = || select(&[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES, SET_DESIRED, TERMINATE][..]);
    prop_oneof![
        3 => (any_call(), select(&[ErrorKind::Throttled, ErrorKind::Unknown][..]).prop_map(Fault::Fail)),
        3 => (select(&[SET_DESIRED, TERMINATE][..]), Just(Fault::LoseReply)),
        4 => (reads(), up_to(READ_LAG).prop_map(Fault::Lag)),
        1 => (any_call(), up_to(Duration::from_secs(8)).prop_map(Fault::Stall)),
        1 => (any_call(), up_to(Duration::from_secs(8)).prop_map(Fault::DelayReply)),
        2 => Just((SET_DESIRED, Fault::LaunchSlipsIn)),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let company = prop_oneof![
        Just(Company::Repeat),
        rpc().prop_map(Company::Another),
        (up_to(Duration::from_secs(3)), event()).prop_map(|(after, event)| Company::Event(after, event)),
        up_to(Duration::from_secs(1)).prop_map(Company::HangUp),
    ];
    prop_oneof![
        9 => (rpc(), option::weighted(0.3, fault()), option::weighted(0.3, company)).prop_map(|(rpc, fault, company)| Step::Call { rpc, fault, company }),
        7 => event().prop_map(Step::Outside),
        2 => fault().prop_map(|(operation, fault)| Step::Inject(operation, fault)),
        2 => up_to(Duration::from_secs(16)).prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ]
}

pub fn any() -> impl Strategy<Value = History> {
    (0..3_u32, 0..5_u32, 0..3_u32, proptest::bool::ANY, proptest::bool::weighted(0.2), vec(step(), 1..24)).prop_map(
        |(min, running, missing, launches_large_first, protects, steps)| History {
            min,
            running,
            missing,
            launches_large_first,
            protects,
            steps,
        },
    )
}
