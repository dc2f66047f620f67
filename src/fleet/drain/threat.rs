//! Why a node has to go, and by when.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::notice::{Kind, Notice};

const RECLAIM_LEAD: SignedDuration = SignedDuration::from_mins(2);
/// By then the polls have shown the same, if it is still true.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(2);
/// A recommendation names no time. A drain for one is given up after this.
const REBALANCE_LASTS: SignedDuration = SignedDuration::from_hours(1);
/// An instance that is in service this long after its deadline has been spared.
const SPARED_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// A scheduled event can come at any time after its start.
const MAINTENANCE_LASTS: SignedDuration = SignedDuration::from_hours(24);
/// Two times of one scheduled event differ by no more, though each source and each read gives its own.
const SAME_TIME: SignedDuration = SignedDuration::from_mins(2);

/// The mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Rebalance,
    Maintenance,
    /// By its group, which waits for a hook of ours.
    Termination,
    Reclaim,
    Stopping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Threat {
    pub cause: Cause,
    /// By our clock.
    pub deadline: Timestamp,
}

/// Where AWS's clock and ours stood at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Clocks {
    pub aws: Timestamp,
    pub ours: Timestamp,
}

impl Cause {
    /// Whether we choose the moment.
    pub fn is_planned(self) -> bool {
        self <= Self::Maintenance
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rebalance => "rebalance",
            Self::Maintenance => "maintenance",
            Self::Termination => "termination",
            Self::Reclaim => "reclaim",
            Self::Stopping => "stopping",
        }
    }
}

impl Clocks {
    pub fn to_ours(self, by_aws: Timestamp) -> Timestamp {
        later(self.ours, by_aws.duration_since(self.aws))
    }
}

impl Threat {
    /// None if the notice is stale, or is no threat. `longest_hold` is how long we keep a hook alive.
    pub fn of(notice: &Notice, clocks: Clocks, longest_hold: SignedDuration) -> Option<Self> {
        let age = clocks.aws.duration_since(notice.at).max(SignedDuration::ZERO);
        let (cause, time_left) = match notice.kind {
            Kind::Maintenance if age < MAINTENANCE_LASTS => (Cause::Maintenance, notice.at.duration_since(clocks.aws)),
            Kind::Reclaim if age < RECLAIM_LEAD => (Cause::Reclaim, RECLAIM_LEAD - age),
            Kind::Stopping if age < STALE_AFTER => (Cause::Stopping, SignedDuration::ZERO),
            Kind::Hook { .. } if age < STALE_AFTER => (Cause::Termination, longest_hold),
            Kind::Rebalance if age < REBALANCE_LASTS => (Cause::Rebalance, REBALANCE_LASTS),
            _ => return None,
        };
        Some(Self::within(cause, time_left, clocks.ours))
    }

    pub fn within(cause: Cause, time_left: SignedDuration, now: Timestamp) -> Self {
        Self { cause, deadline: later(now, time_left) }
    }

    /// What holds once `newer` is known too. Only maintenance can be put off.
    pub fn and(self, newer: Self, now: Timestamp) -> Self {
        if self.cause == newer.cause {
            let is_moved = if self.cause == Cause::Maintenance {
                !self.is_maintenance_at(newer.deadline)
            } else {
                // Each repeat of a notice gives a time that is a little different.
                newer.deadline.duration_until(self.deadline) > SignedDuration::from_secs(2)
            };
            return if is_moved { newer } else { self };
        }
        let (milder, graver) = if self.cause < newer.cause { (self, newer) } else { (newer, self) };
        if milder.cause == Cause::Rebalance || (milder.cause == Cause::Maintenance && milder.deadline <= now) {
            return graver;
        }
        Self { deadline: graver.deadline.min(milder.deadline), ..graver }
    }

    pub fn time_left(self, now: Timestamp) -> SignedDuration {
        now.duration_until(self.deadline)
    }

    /// Whether AWS takes the instance within `span`. A recommendation never says so.
    pub fn strikes_within(self, span: SignedDuration, now: Timestamp) -> bool {
        self.cause != Cause::Rebalance && self.time_left(now) <= span
    }

    pub fn is_maintenance_at(self, time: Timestamp) -> bool {
        self.cause == Cause::Maintenance && self.deadline.duration_until(time).abs() <= SAME_TIME
    }

    /// For an instance that is still in service.
    pub fn has_lapsed(self, now: Timestamp) -> bool {
        let patience = match self.cause {
            Cause::Rebalance => SignedDuration::ZERO,
            Cause::Maintenance => MAINTENANCE_LASTS,
            Cause::Termination | Cause::Reclaim | Cause::Stopping => SPARED_AFTER,
        };
        now.duration_since(self.deadline) > patience
    }
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(if by.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    fn second(count: i64) -> Timestamp {
        Timestamp::from_second(count).unwrap()
    }

    fn threat(cause: Cause, deadline: i64) -> Threat {
        Threat { cause, deadline: second(deadline) }
    }

    #[test]
    fn a_deadline_is_on_our_clock_whatever_aws_says_the_time_is() {
        let of = |kind, at| {
            let clocks = Clocks { aws: second(5_000), ours: second(0) };
            Threat::of(&Notice { instance: "i-1".into(), kind, at }, clocks, SignedDuration::ZERO)
        };
        assert_eq!(of(Kind::Reclaim, second(4_990)), Some(threat(Reclaim, 110)));
        assert_eq!(of(Kind::Reclaim, Timestamp::MAX), Some(threat(Reclaim, 120)));
        assert_eq!(of(Kind::Maintenance, second(9_000)), Some(threat(Maintenance, 4_000)));
        assert_eq!(of(Kind::Maintenance, Timestamp::MIN), None);
        for stale in [Kind::Reclaim, Kind::Stopping] {
            assert_eq!([of(stale.clone(), second(4_880)), of(stale, Timestamp::MIN)], [None; 2]);
        }
    }

    #[test]
    fn the_graver_cause_and_the_earlier_deadline_hold() {
        for (known, newer, expected) in [
            (threat(Reclaim, 120), threat(Reclaim, 240), threat(Reclaim, 120)),
            (threat(Reclaim, 120), threat(Termination, 900), threat(Reclaim, 120)),
            (threat(Maintenance, 300), threat(Termination, 900), threat(Termination, 300)),
            (threat(Maintenance, -5), threat(Termination, 900), threat(Termination, 900)),
            (threat(Rebalance, 10), threat(Reclaim, 120), threat(Reclaim, 120)),
            (threat(Maintenance, 300), threat(Maintenance, 301), threat(Maintenance, 300)),
            (threat(Maintenance, 300), threat(Maintenance, 9_000), threat(Maintenance, 9_000)),
        ] {
            assert_eq!(known.and(newer, second(0)), expected);
        }
    }
}
