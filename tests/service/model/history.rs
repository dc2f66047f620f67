//! What can happen, in what order, and under which AWS.

use std::time::Duration;

use asg_provider::testkit::{
    model::cloud_error::ErrorKind,
    sim::{
        DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, LAUNCH, PROTECT, SET_DESIRED, TERMINATE, conditions::Raise, faults::Fault,
    },
};
use proptest::{bool::weighted, collection::vec, option, prelude::*, sample::select};

#[derive(Clone, Debug)]
pub struct History {
    /// For all that the simulator leaves to chance.
    pub seed: u64,
    pub kind: Kind,
    pub min: u32,
    pub running: u32,
    pub missing: u32,
    pub protects: bool,
    /// For a group that is split by zone: what a launch does to its desired capacity.
    pub split: Option<Raise>,
    /// Nodes are watched, and an increase claims those that are on their way.
    pub claims: bool,
    pub aws: Aws,
    pub steps: Vec<Step>,
    /// How long a shortage outlasts the steps. With None, for good.
    pub recovers_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// Weights of 2 and 4.
    Weighted,
    ThreeZones,
}

#[derive(Clone, Debug)]
pub struct Aws {
    pub lag: Duration,
    pub late: Duration,
    pub scale_in_after: Duration,
    pub back_off: Duration,
    pub raise_ends_back_off: bool,
    pub skew_seconds: i64,
    pub calls_a_second: Option<u32>,
    pub denies_launches: bool,
}

#[derive(Clone, Debug)]
pub enum Step {
    /// The next step follows at once, unless the call is `awaited`.
    Call {
        rpc: Rpc,
        deadline_seconds: u64,
        hangs_up: Option<Duration>,
        awaited: bool,
    },
    Outside(Event),
    Inject(&'static str, Fault),
    Wait(Duration),
    /// The process is killed, and the next one starts after this long.
    Restart(Duration),
    AutoscalerRestarts,
    WatchIsInSync(bool),
}

#[derive(Clone, Debug)]
pub enum Rpc {
    Increase(u32),
    Decrease(u32),
    /// Picks from every id that has ever been listed, newest first. `stray` adds one of another group.
    Delete {
        picks: Vec<usize>,
        stray: bool,
    },
    DeletePlaceholders,
}

#[derive(Clone, Debug)]
pub enum Event {
    LaunchesFail(bool),
    OneZoneFails,
    BootsFail,
    /// Every launch fails from now on, for a fault in the launch template.
    ImageIsDeleted,
    /// For that running member, with that time to warm up.
    LaunchBeforeTerminating(usize, Duration),
    SpotReclaim(usize),
    Busy(usize),
    OtherWriter(u32),
    SuspendLaunch(bool),
    /// While it is on, the group cannot be split.
    ZoneRebalancing(bool),
    LeftInZones(Option<u32>),
    /// The next launch in a zone is answered with its token alone for this long.
    ZoneLaunchTakes(Duration),
}

fn up_to(seconds: u64) -> impl Strategy<Value = Duration> {
    (1..seconds * 1_000).prop_map(Duration::from_millis)
}

fn one_of(seconds: &'static [u64]) -> impl Strategy<Value = Duration> {
    select(seconds).prop_map(Duration::from_secs)
}

fn aws() -> impl Strategy<Value = Aws> {
    let bucket = option::weighted(0.25, 2..6_u32);
    let times = (one_of(&[0, 2, 5, 10]), one_of(&[0, 3, 10, 20]), one_of(&[0, 15]), one_of(&[0, 10, 60]));
    (times, weighted(0.8), -60..=60_i64, bucket, weighted(0.1)).prop_map(
        |(
            (lag, late, scale_in_after, back_off),
            raise_ends_back_off,
            skew_seconds,
            calls_a_second,
            denies_launches,
        )| Aws {
            lag,
            late,
            scale_in_after,
            back_off,
            raise_ends_back_off,
            skew_seconds,
            calls_a_second,
            denies_launches,
        },
    )
}

fn rpc() -> impl Strategy<Value = Rpc> {
    prop_oneof![
        8 => (1..4_u32).prop_map(Rpc::Increase),
        3 => (1..5_u32).prop_map(Rpc::Decrease),
        3 => Just(Rpc::DeletePlaceholders),
        7 => (vec(0..12_usize, 1..4), weighted(0.05)).prop_map(|(picks, stray)| Rpc::Delete { picks, stray }),
        1 => Just(Rpc::Delete { picks: (0..14).collect(), stray: false }),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => weighted(0.5).prop_map(Event::LaunchesFail),
        2 => Just(Event::OneZoneFails),
        1 => Just(Event::BootsFail),
        1 => Just(Event::ImageIsDeleted),
        3 => (0..4_usize, one_of(&[0, 10, 90, 300])).prop_map(|(pick, warm_up)| Event::LaunchBeforeTerminating(pick, warm_up)),
        3 => (0..8_usize).prop_map(Event::SpotReclaim),
        1 => (0..8_usize).prop_map(Event::Busy),
        2 => (0..12_u32).prop_map(Event::OtherWriter),
        1 => weighted(0.5).prop_map(Event::SuspendLaunch),
    ]
}

fn fault() -> impl Strategy<Value = (&'static str, Fault)> {
    let any_call = || select(&[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES, SET_DESIRED, TERMINATE, PROTECT][..]);
    let failure = select(&[ErrorKind::Throttled, ErrorKind::Unknown, ErrorKind::Contended][..]);
    prop_oneof![
        4 => (any_call(), failure.prop_map(Fault::Fail)),
        4 => (select(&[SET_DESIRED, TERMINATE][..]), Just(Fault::LoseReply)),
        1 => (any_call(), up_to(8).prop_map(Fault::Stall)),
        1 => (any_call(), up_to(8).prop_map(Fault::DelayReply)),
        1 => Just((DESCRIBE_GROUPS, Fault::Empty)),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let call = (rpc(), select(&[2, 5, 5, 30, 30][..]), option::weighted(0.05, up_to(2)), weighted(0.6));
    prop_oneof![
        20 => call.prop_map(|(rpc, deadline_seconds, hangs_up, awaited)| Step::Call { rpc, deadline_seconds, hangs_up, awaited }),
        8 => event().prop_map(Step::Outside),
        5 => fault().prop_map(|(operation, fault)| Step::Inject(operation, fault)),
        6 => up_to(3).prop_map(Step::Wait),
        4 => up_to(30).prop_map(Step::Wait),
        1 => up_to(240).prop_map(Step::Wait),
        2 => one_of(&[0, 0, 3, 20]).prop_map(Step::Restart),
    ]
}

pub fn any(protects: impl Strategy<Value = bool>) -> impl Strategy<Value = History> {
    let kind = select(&[Kind::Plain, Kind::Weighted, Kind::ThreeZones][..]);
    let running = prop_oneof![4 => 0..6_u32, 1 => 12..15_u32];
    let steps = (vec(step(), 1..20), option::weighted(0.7, up_to(30 * 60)));
    (proptest::num::u64::ANY.no_shrink(), kind, 0..3_u32, running, 0..3_u32, protects, aws(), steps).prop_map(
        |(seed, kind, min, running, missing, protects, aws, (steps, recovers_after))| History {
            seed,
            kind,
            min,
            running,
            missing,
            protects,
            split: None,
            claims: false,
            aws,
            steps,
            recovers_after,
        },
    )
}

fn step_for_splits_and_claims() -> impl Strategy<Value = Step> {
    let failure = select(&[ErrorKind::Throttled, ErrorKind::Unknown, ErrorKind::Contended][..]);
    let fault = prop_oneof![
        3 => Just(Fault::LoseReply),
        2 => failure.prop_map(Fault::Fail),
        1 => up_to(8).prop_map(Fault::Stall),
        1 => up_to(8).prop_map(Fault::DelayReply),
    ];
    prop_oneof![
        6 => fault.prop_map(|fault| Step::Inject(LAUNCH, fault)),
        3 => up_to(8).prop_map(|takes| Step::Outside(Event::ZoneLaunchTakes(takes))),
        2 => option::of(0..3_u32).prop_map(|left| Step::Outside(Event::LeftInZones(left))),
        1 => weighted(0.5).prop_map(|is_on| Step::Outside(Event::ZoneRebalancing(is_on))),
        3 => (0..3_usize).prop_map(|pick| Step::Outside(Event::SpotReclaim(pick))),
        2 => Just(Step::AutoscalerRestarts),
        1 => weighted(0.5).prop_map(Step::WatchIsInSync),
    ]
}

/// As [`any`], with a group that is split, or launches that are claimed, or both.
pub fn with_splits_and_claims(protects: impl Strategy<Value = bool>) -> impl Strategy<Value = History> {
    let raise = select(&[Raise::NotAtAll, Raise::ByWhatLaunched, Raise::ByWhatWasAsked][..]);
    let more_steps = vec((0..20_usize, step_for_splits_and_claims()), 0..6);
    (any(protects), option::weighted(0.6, raise), weighted(0.5), more_steps).prop_map(
        |(mut history, split, claims, more_steps)| {
            for (place, step) in more_steps {
                history.steps.insert(place % history.steps.len(), step);
            }
            History { split, claims: claims || split.is_none(), ..history }
        },
    )
}
