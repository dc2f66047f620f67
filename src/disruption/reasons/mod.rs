//! Why a node has to go. Each reason is one file, whose function is listed in [`REASONS`].

mod hook;
mod maintenance;
mod policy;
mod rebalance;
mod reclaim;

use jiff::{SignedDuration, Timestamp};

use super::{context::Context, state::Disruption};
use crate::model::drain_record::{Cause, Reason};

type Source = fn(&Context<'_>, &Disruption) -> Option<Demand>;

const REASONS: [Source; 6] =
    [policy::demand, rebalance::demand, maintenance::demand, hook::demand, reclaim::demand, reclaim::stopping];
/// Without `--drain-nodes`. A Node that an earlier process has closed for a reclaim stays closed.
const FOR_A_POLICY_ALONE: [Source; 2] = [policy::demand, reclaim::demand];

/// A Node that outlives its place in the group by this long has been detached, or its group is no longer ours.
const LET_GO_AFTER: SignedDuration = SignedDuration::from_mins(10);

/// What one reason asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Demand {
    pub cause: Cause,
    /// If it is a policy that asks.
    pub reason: Option<Reason>,
    /// When AWS acts. For a reason that never forces, when it is given up.
    pub deadline: Timestamp,
    pub urgency: Urgency,
    pub replacer: Replacer,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nothing is to be done until it is forced.
    NotYet,
    /// It starts only once its own replacement takes pods, and otherwise undoes itself.
    Voluntary,
    /// It goes on without its replacement.
    Forced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replacer {
    We,
    Aws,
    Nobody,
}

/// What becomes of a drained instance that has no replacement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// AWS ends it soon.
    Taken,
    /// We terminate it, so that its group replaces it now.
    Retired,
    /// It comes back, and its Node is opened again.
    Survives,
}

/// The most pressing of all that its reasons ask for.
pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let sources: &[Source] = if context.drains { &REASONS } else { &FOR_A_POLICY_ALONE };
    let all: Vec<Demand> = sources.iter().filter_map(|reason| reason(context, disruption)).collect();
    let first = *all.iter().max_by_key(|demand| (demand.urgency, demand.cause))?;
    // Nothing is evicted by choice in a group that is no longer ours.
    if context.view.gone && first.urgency != Urgency::Forced {
        return None;
    }
    let is_parked = first.cause == Cause::Termination && context.view.group.has_warm_pool;
    if disruption.unlisted_since.is_some_and(|since| context.age_of(since) >= LET_GO_AFTER) && !is_parked {
        return None;
    }
    // A scheduled event that has begun names no moment to beat.
    let comes_sooner = |other: &&Demand| {
        other.urgency == Urgency::Forced && (other.cause != Cause::Maintenance || other.deadline > context.now)
    };
    let deadline = all.iter().filter(comes_sooner).map(|other| other.deadline).fold(first.deadline, Timestamp::min);
    Some(Demand { deadline, ..first })
}

impl Demand {
    pub fn name(self) -> &'static str {
        self.reason.map_or(self.cause.name(), Reason::name)
    }

    pub fn time_left(self, now: Timestamp) -> SignedDuration {
        now.duration_until(self.deadline)
    }

    /// Whether AWS forces it within `span`.
    pub fn strikes_within(self, span: SignedDuration, now: Timestamp) -> bool {
        self.urgency == Urgency::Forced && self.time_left(now) <= span
    }
}
