//! What AWS has said of one instance, whichever way it reached us.

use jiff::{SignedDuration, Timestamp};

use super::later;
use crate::model::{
    drain_record::Cause,
    group::{GroupName, InstanceId},
};

const RECLAIM_LEAD: SignedDuration = SignedDuration::from_mins(2);
/// By then the polls have shown the same, if it is still true.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// A recommendation names no time. A drain for one is given up after this.
const REBALANCE_LASTS: SignedDuration = SignedDuration::from_hours(1);
/// A scheduled event can come at any time after its start.
pub const MAINTENANCE_LASTS: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub instance: InstanceId,
    pub kind: Kind,
    /// By AWS's clock: when maintenance begins, and for the other kinds when the notice was given.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Spot or reserved capacity is taken back in two minutes.
    Reclaim,
    /// The instance is going down now.
    Stopping,
    /// A scheduled event. Unless it `retires` the instance, that keeps its disks.
    Maintenance { retires: bool },
    /// It was cancelled, or is done.
    MaintenanceOver,
    /// A reclaim has become more likely.
    Rebalance,
    /// Its group is terminating it, and waits for this lifecycle hook.
    Hook { group: GroupName, name: String },
}

/// What came of a notice, the most telling first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heard {
    Taken,
    Repeated,
    Stale,
    /// About an instance, a hook or a kind of event that is not ours.
    Foreign,
    Malformed,
}

impl Heard {
    pub const ALL: [Self; 5] = [Self::Taken, Self::Repeated, Self::Stale, Self::Foreign, Self::Malformed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Taken => "taken",
            Self::Repeated => "repeated",
            Self::Stale => "stale",
            Self::Foreign => "foreign",
            Self::Malformed => "malformed",
        }
    }
}

impl Notice {
    /// Its time on our clock, which said `ours` when AWS's said `aws`.
    pub fn time_by(&self, aws: Timestamp, ours: Timestamp) -> Timestamp {
        later(ours, self.at.duration_since(aws))
    }
}

impl Cause {
    /// Whether two times can be one deadline, though each source and each read gives its own.
    pub fn is_same_time(self, one: Timestamp, other: Timestamp) -> bool {
        one.duration_until(other).abs() <= SignedDuration::from_secs(if self == Self::Maintenance { 120 } else { 2 })
    }
}

impl Kind {
    /// The codes of a spot request that come with two minutes to spare. A reclaim for capacity can skip the mark.
    pub const SPOT_WARNINGS: [&str; 7] = [
        "marked-for-termination",
        "marked-for-termination-by-experiment",
        "marked-for-stop",
        "marked-for-stop-by-experiment",
        "marked-for-hibernation",
        "instance-terminated-no-capacity",
        "instance-stopped-no-capacity",
    ];
    /// Those that say that the reclaim has happened.
    pub const SPOT_ENDINGS: [&str; 7] = [
        "instance-terminated-by-price",
        "instance-terminated-by-experiment",
        "instance-terminated-capacity-oversubscribed",
        "instance-terminated-launch-group-constraint",
        "instance-stopped-by-price",
        "instance-stopped-by-experiment",
        "instance-stopped-capacity-oversubscribed",
    ];

    /// The cause and the deadline of a notice from `at`. None if it is stale, or is no threat.
    pub(super) fn threat(&self, at: Timestamp, now: Timestamp) -> Option<(Cause, Timestamp)> {
        let age = now.duration_since(at).max(SignedDuration::ZERO);
        match self {
            Self::Maintenance { .. } if age < MAINTENANCE_LASTS => Some((Cause::Maintenance, at)),
            Self::Reclaim if age < RECLAIM_LEAD => Some((Cause::Reclaim, later(now, RECLAIM_LEAD - age))),
            Self::Stopping if age < STALE_AFTER => Some((Cause::Stopping, now)),
            Self::Hook { .. } if age < STALE_AFTER => Some((Cause::Termination, now)),
            Self::Rebalance if age < REBALANCE_LASTS => Some((Cause::Rebalance, later(now, REBALANCE_LASTS))),
            _ => None,
        }
    }

    /// By EC2's code for the event, or AWS Health's. One that we do not know is taken for a reboot, which loses nothing.
    pub fn of_scheduled_event(code: &str) -> Self {
        let code = code.to_ascii_lowercase();
        Self::Maintenance { retires: ["retire", "stop", "terminat"].iter().any(|word| code.contains(word)) }
    }

    pub fn of_spot_status(code: &str) -> Option<Self> {
        let warning = Self::SPOT_WARNINGS.contains(&code).then_some(Self::Reclaim);
        warning.or(Self::SPOT_ENDINGS.contains(&code).then_some(Self::Stopping))
    }
}
