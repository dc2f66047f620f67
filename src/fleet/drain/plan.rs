//! Moves a node's intent on, and says what becomes of its instance once it is drained.

use jiff::{SignedDuration, Timestamp};

use super::{
    intent::{Intent, Replacement, Stage},
    threat::{Cause, Threat},
};

/// From this long before maintenance, pods that ask not to be disturbed are evicted like any other.
const PROTECTION_ENDS: SignedDuration = SignedDuration::from_mins(30);
/// From then, a node no longer waits for its turn.
const LAST_CALL: SignedDuration = SignedDuration::from_mins(15);
/// From then, nor for its replacement.
const TIME_TO_DRAIN: SignedDuration = SignedDuration::from_mins(5);
pub const LONGEST_WAIT_FOR_A_REPLACEMENT: SignedDuration = SignedDuration::from_mins(10);
/// A new process's reads can lack the replacement for this long, and no node boots faster.
const SHORTEST_WAIT_FOR_A_REPLACEMENT: SignedDuration = SignedDuration::from_secs(30);
/// Nearer to the deadline, a resize of ours could cross AWS's own replacement.
pub const NO_RESIZE_WITHIN: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub now: Timestamp,
    pub threat: Threat,
    /// Its group is not terminating it.
    pub is_in_service: bool,
    pub rebalances_capacity: bool,
    pub autoscaler_drains: bool,
    pub is_protected: bool,
    /// No other node of the group is being replaced or drained.
    pub has_turn: bool,
    /// All that the group has asked for takes pods, or has failed.
    pub is_group_settled: bool,
    pub is_asking: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Terminate it and lower the group by it, as it has been replaced.
    Remove,
    /// Terminate it, and let its group replace it.
    Retire,
    /// AWS takes it soon. If we replaced it, that leaves a spare.
    Leave,
}

impl Situation {
    pub fn spares_protected_pods(&self) -> bool {
        self.threat.cause.is_planned() && !self.threat.strikes_within(PROTECTION_ENDS, self.now)
    }

    /// Whether all that it lacks to begin is its turn.
    pub fn needs_a_turn(&self, stage: Stage) -> bool {
        stage < Stage::Replacing && self.threat.cause.is_planned() && !self.is_postponed() && !self.is_anothers()
    }

    fn is_postponed(&self) -> bool {
        self.is_protected && self.spares_protected_pods()
    }

    fn is_anothers(&self) -> bool {
        self.autoscaler_drains || !self.is_in_service
    }

    /// Capacity rebalancing launches on a recommendation, and at the latest on the notice.
    fn aws_replaces(&self) -> bool {
        self.rebalances_capacity && matches!(self.threat.cause, Cause::Rebalance | Cause::Reclaim)
    }

    fn should_replace(&self) -> bool {
        matches!(self.threat.cause, Cause::Rebalance | Cause::Maintenance | Cause::Reclaim)
            && !self.is_anothers()
            && !self.aws_replaces()
            && !self.threat.strikes_within(NO_RESIZE_WITHIN, self.now)
    }
}

pub fn next_intent(stored: Option<Intent>, situation: &Situation) -> Intent {
    let Situation { now, threat, .. } = *situation;
    let known =
        stored.unwrap_or(Intent { threat, stage: Stage::Waiting, since: now, replacement: Replacement::Unasked });
    let stage = next_stage(known, situation);
    let asks = known.replacement == Replacement::Unasked && stage >= Stage::Replacing && situation.should_replace();
    Intent {
        threat,
        stage,
        since: if stage == known.stage { known.since } else { now },
        replacement: if asks { Replacement::Asked } else { known.replacement },
    }
}

fn next_stage(known: Intent, situation: &Situation) -> Stage {
    let Situation { now, threat, .. } = *situation;
    match known.stage {
        Stage::Draining | Stage::Drained => known.stage,
        _ if !threat.cause.is_planned() || threat.strikes_within(TIME_TO_DRAIN, now) => Stage::Draining,
        Stage::Replacing if has_waited_enough(known, situation) => Stage::Draining,
        Stage::Replacing => Stage::Replacing,
        _ if situation.is_postponed() => Stage::Postponed,
        _ if situation.is_anothers() => known.stage,
        _ if situation.has_turn || threat.strikes_within(LAST_CALL, now) => Stage::Replacing,
        Stage::Waiting | Stage::Postponed => known.stage,
    }
}

fn has_waited_enough(intent: Intent, situation: &Situation) -> bool {
    let waited = situation.now.duration_since(intent.since);
    let has_come = situation.is_group_settled && !situation.is_asking && waited >= SHORTEST_WAIT_FOR_A_REPLACEMENT;
    has_come || intent.replacement == Replacement::Refused || waited >= LONGEST_WAIT_FOR_A_REPLACEMENT
}

/// For an instance that is drained and still in service.
pub fn ending(replacement: Replacement, situation: &Situation) -> Ending {
    let is_too_late = situation.threat.strikes_within(NO_RESIZE_WITHIN, situation.now);
    if replacement == Replacement::Bought && !is_too_late {
        Ending::Remove
    } else if situation.threat.cause.is_planned() && !situation.aws_replaces() {
        Ending::Retire
    } else {
        Ending::Leave
    }
}
