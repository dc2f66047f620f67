//! Watches over a write that may have left too little room, and makes room before AWS picks a victim.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    messages::{Order, Step},
    sender::Plan,
};
use crate::fleet::{
    decision::{Decision, GuardFailure},
    group::Group,
    plan::units,
    state::{GroupState, ledger::Change},
    write::{Reason, Rpc, Write},
};

/// AWS can take 20 s to show a launch, and a read can be 10 s behind that. This is twice their sum.
const GUARD_FOR: Duration = Duration::from_mins(1);
/// A guard whose last read is older than this has missed what it was for.
const LAST_READ_WITHIN: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(250);

/// Sizes are in capacity units.
#[derive(Debug)]
pub struct Guard {
    until: Instant,
    /// The lowest size that our own writes can have left. A lower one is someone else's decision.
    floor: u32,
    /// The highest size that our writes can have replaced. What does not fit below it was surplus anyway.
    ceiling: u32,
    /// Not after a drain alone. AWS then often replaces other nodes too, and shows a launch before the loss that it is for.
    counts_launches: bool,
    rpc: Rpc,
    /// Why its next write is made.
    reason: Reason,
    not_before: Instant,
}

impl Guard {
    /// To be called before [`Self::follow`] is, for that write.
    pub fn after(order: &Order, earlier: Option<Self>, group: &Group, now: Instant) -> Self {
        let Write { from, to, rpc, .. } = order.write;
        let is_for_a_drain = order.write.reason == Reason::Replaced;
        let counts_launches =
            !is_for_a_drain || order.is_early || earlier.as_ref().is_some_and(|guard| guard.counts_launches);
        let (floor, ceiling) = earlier.map_or((from, from), |guard| (guard.floor, guard.ceiling.max(from)));
        // The last process may have set any size, and an early terminate may have counted its instances down again.
        let floor = if order.write.is_resize() { floor.min(to) } else { 0 };
        // AWS may have begun to replace the instance itself, and that launch then needs the room that we take.
        let crossed = if is_for_a_drain { from - to } else { 0 };
        let ceiling = if order.is_early { group.max } else { ceiling.saturating_add(crossed) };
        Self { until: now + GUARD_FOR, floor, ceiling, counts_launches, rpc, reason: Reason::MakeRoom, not_before: now }
    }

    /// For a launch that has happened or may have, and that needs a size of up to `ceiling`.
    pub fn after_launch(order: &Order, ceiling: u32, earlier: Option<Self>, state: &GroupState, now: Instant) -> Self {
        let guard = Self::after(order, earlier, state.group(), now);
        let floor = guard.floor.min(state.ledger().at_least());
        Self { floor, ceiling: guard.ceiling.max(ceiling), reason: Reason::CoverLaunch, ..guard }
    }

    /// A launch in a zone comes on top of whatever AWS has under way, where a resize would have been filled by it.
    pub fn allow_for_a_launch(&mut self, units: u32) {
        self.ceiling = self.ceiling.saturating_add(units);
    }

    /// Keeps up with a change of ours.
    pub fn follow(&mut self, change: &Change) {
        self.floor = change.applied_to(self.floor);
        if change.instance().is_some() {
            self.ceiling = change.applied_to(self.ceiling);
        } else {
            self.reason = Reason::MakeRoom;
        }
    }

    pub fn pause(&mut self, now: Instant) {
        self.not_before = now + RETRY_AFTER;
    }

    pub fn is_over(&self, state: &GroupState, step: &mut Step) -> bool {
        if state.ledger().desired() < self.floor {
            return true;
        }
        if !step.has_reached(self.until) {
            return false;
        }
        if self.size_with_room(state).is_some() {
            step.decide(Decision::GuardFailed { reason: GuardFailure::NoRoomMade });
        } else if state.read_began() + LAST_READ_WITHIN < step.now {
            step.decide(Decision::GuardFailed { reason: GuardFailure::Unread });
        }
        true
    }

    pub fn restore(&self, state: &GroupState, step: &mut Step) -> Option<Plan> {
        let to = self.size_with_room(state).filter(|_| step.has_reached(self.not_before))?;
        let write = Write::resize(state.ledger().desired(), to, self.reason, self.rpc);
        Some(Plan { write, call: None, riders: Vec::new(), is_early: false })
    }

    /// None if there is room.
    fn size_with_room(&self, state: &GroupState) -> Option<u32> {
        let (ledger, max) = (state.ledger(), state.group().max);
        // Room for more than the smallest type would make AWS launch yet another instance.
        let under_way = if self.counts_launches { state.under_way() } else { 0 };
        let needed = units(state.sizing().committed_at_least(under_way)).min(self.ceiling).min(max);
        let is_short = needed > ledger.at_least().max(self.floor);
        (is_short || ledger.may_be_lower()).then(|| needed.max(ledger.desired()).min(max))
    }
}
