//! Watches a group after a write, and makes room before AWS picks a victim.
//!
//! AWS launches beyond the desired capacity only to replace a member. So any other surplus comes from a size that was
//! set too low, and that is our doing unless someone else has lowered the group since.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    double_counts::{DoubleCounts, Repayment},
    messages::{Order, Step},
    refills::Refills,
    sender::Plan,
};
use crate::{
    group::{
        plan::units,
        state::{
            GroupState,
            usage::{LATELY, Usage},
        },
    },
    model::{
        clock::before,
        decision::{Decision, GuardFailure},
        write::{Action, Reason, Rpc, Write},
    },
    ports::cloud::MAX_LAG,
};

/// AWS can take 20 s to show a launch, and a read can be 10 s behind that. This is twice their sum.
/// Public reports show AWS scaling in 8 to 75 s after a surplus, so it can beat the 15 s that a guard needs:
/// an activity log of September 2024, and kubernetes/autoscaler#10147 and #9182.
const GUARD_FOR: Duration = Duration::from_mins(1);
/// A guard whose last read is older than this has missed what it was for.
const LAST_READ_WITHIN: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_millis(250);
/// Anyone's write shows in a guard's reads within this: the lag, and two polls.
const WRITES_SHOW_WITHIN: Duration = MAX_LAG.saturating_add(Duration::from_secs(5));

/// Sizes are in capacity units.
#[derive(Debug)]
pub struct Guard {
    until: Instant,
    /// We have set the size, which replaced whatever anyone had set before.
    pub has_set_the_size: bool,
    /// When we took over, if the last process's writes are guarded too.
    took_over: Option<Instant>,
    pub double_counts: DoubleCounts,
    pub refills: Refills,
    /// After a lowering or a launch in one zone, the launches are read before any surplus shows.
    pub expects_launches: bool,
    /// Whether it has made a write of its own to guard.
    pub has_written: bool,
    /// Only for its first raise after a request's write. AWS fills any room that is made for a launch which never
    /// lands, so counting that launch again would ratchet the size. And another process's size may be newer than our read.
    may_count_launches: bool,
    rpc: Rpc,
    /// Why its next write is made.
    reason: Reason,
    not_before: Instant,
}

impl Guard {
    fn new(rpc: Rpc, now: Instant) -> Self {
        Self {
            until: now + GUARD_FOR,
            has_set_the_size: false,
            took_over: None,
            double_counts: DoubleCounts::default(),
            refills: Refills::default(),
            expects_launches: false,
            has_written: false,
            may_count_launches: false,
            rpc,
            reason: Reason::MakeRoom,
            not_before: now,
        }
    }

    /// For the writes of a process that may have stopped just now.
    pub fn after_take_over(earlier: Option<Self>, now: Instant) -> Self {
        let guard = earlier.unwrap_or_else(|| Self::new(Rpc::TakeOver, now));
        Self { until: now + GUARD_FOR, took_over: Some(now), refills: Refills::default(), ..guard }
    }

    /// For a write that has happened or may have. `sees_activities` unless the role may not read them.
    pub fn after(order: &Order, earlier: Option<Self>, sees_activities: bool, now: Instant) -> Self {
        let write = &order.write;
        let mut guard = earlier.unwrap_or_else(|| Self::new(write.rpc, now));
        (guard.until, guard.rpc, guard.has_written) = (now + GUARD_FOR, write.rpc, true);
        guard.may_count_launches = write.reason != Reason::MakeRoom;
        if write.reason != Reason::MakeRoom {
            guard.refills = Refills::default();
        }
        guard.expects_launches |= write.reason == Reason::GivenBack || write.zone().is_some();
        if let Action::Terminate(instance) = &write.action
            && (order.is_early || !sees_activities)
        {
            guard.double_counts.note_unchecked(instance, write.from - write.to, now);
        }
        if write.instance().is_none() && !write.reason.makes_room() {
            guard.has_set_the_size = true;
            guard.double_counts.forget_repayments();
        }
        if write.zone().is_some() {
            guard.reason = Reason::CoverLaunch;
        }
        guard
    }

    /// What the write gives back, if it happens. To be asked before the ledger takes its answer in.
    pub fn repayment(
        &self,
        write: &Write,
        state: &GroupState,
        sees_activities: bool,
        now: Instant,
    ) -> Option<Repayment> {
        let (units, since) = (write.to.saturating_sub(state.ledger().at_least()), self.owes_since(state, now));
        let repays = units > 0 && write.reason.makes_room() && self.is_overruled(state, sees_activities, now);
        repays.then(|| Repayment { units, debts: self.double_counts.debts(state, since, now), since })
    }

    /// A resize of ours has happened.
    pub fn note_resized(&mut self) {
        self.reason = Reason::MakeRoom;
    }

    pub fn pause(&mut self, now: Instant) {
        self.not_before = now + RETRY_AFTER;
    }

    pub fn is_over(&self, state: &GroupState, sees_activities: bool, step: &mut Step) -> bool {
        if !step.has_reached(self.until) {
            return false;
        }
        if self.size_with_room(state, sees_activities, step.now).is_some() {
            step.decide(Decision::GuardFailed { reason: GuardFailure::NoRoomMade });
        } else if self.has_written && state.read_began() + LAST_READ_WITHIN < step.now {
            step.decide(Decision::GuardFailed { reason: GuardFailure::Unread });
        }
        true
    }

    pub fn restore(&self, state: &GroupState, sees_activities: bool, step: &mut Step) -> Option<Plan> {
        let to = self.size_with_room(state, sees_activities, step.now).filter(|_| step.has_reached(self.not_before))?;
        Some(Plan::of(Write::resize(state.ledger().desired(), to, self.reason, self.rpc)))
    }

    /// Whether the size is one that someone else has lowered the group to.
    fn is_overruled(&self, state: &GroupState, sees_activities: bool, now: Instant) -> bool {
        let ledger = state.ledger();
        let still_holds = |at: Instant| self.has_set_the_size || now < at + LATELY;
        let has_seen_it = ledger.lowered_by_others().is_some_and(|at| still_holds(at) && !self.is_inherited(at));
        // It may also be from before we looked. But no write of ours goes below the members that it can see.
        let is_below_old_members = || {
            let usage = state.usage(now);
            usage.has_a_victim(usage.established.saturating_sub(ledger.at_least()))
        };
        self.double_counts.has_repaid_lately(now)
            || has_seen_it
            || (!self.has_set_the_size && sees_activities && is_below_old_members())
    }

    /// Whether a lowering that first showed at that time may be the last process's.
    fn is_inherited(&self, seen: Instant) -> bool {
        self.took_over.is_some_and(|then| seen < then + WRITES_SHOW_WITHIN)
    }

    /// Their lowering has replaced whatever a terminate before it took.
    fn owes_since(&self, state: &GroupState, now: Instant) -> Instant {
        let lowered = state.ledger().lowered_by_others().filter(|at| !self.is_inherited(*at));
        let since = lowered.map(|at| before(at, WRITES_SHOW_WITHIN)).max(self.double_counts.repaying_since());
        since.into_iter().fold(before(now, LATELY), Instant::max)
    }

    /// None if there is room, or the surplus is not ours.
    fn size_with_room(&self, state: &GroupState, sees_activities: bool, now: Instant) -> Option<u32> {
        let (ledger, group) = (state.ledger(), state.group());
        if group.deleting || group.operator.is_some() || !(has_surplus(state) || ledger.may_be_lower()) {
            return None;
        }
        let usage = state.usage(now);
        let counts_launches = self.may_count_launches && state.knows_its_launches(now);
        let needed = surely_needed(usage, counts_launches, sees_activities);
        let needed = needed.saturating_sub(self.refills.excused(state, now)).min(group.max);
        let is_short = usage.has_a_victim(needed.saturating_sub(ledger.at_least()));
        if !self.is_overruled(state, sees_activities, now) {
            return (is_short || ledger.may_be_lower()).then(|| needed.max(ledger.desired()).min(group.max));
        }
        let debts = self.double_counts.debts(state, self.owes_since(state, now), now);
        let owed = debts.iter().fold(0, |sum: u32, (_, units)| sum.saturating_add(*units));
        let to = needed.min(ledger.at_least().saturating_add(owed));
        // While their lowering may be an old read, a write below the size that we hold could be a cut.
        (is_short && to > ledger.at_least() && to >= ledger.desired()).then_some(to)
    }
}

/// Whether the members and launches that we know of pass the size. The activities then tell why.
pub fn has_surplus(state: &GroupState) -> bool {
    let sizing = state.sizing();
    let surplus = units(sizing.committed_at_least(state.under_way())).saturating_sub(state.ledger().at_least());
    surplus >= units(sizing.lightest)
}

/// Room for an instance that is not there makes AWS launch one. A newcomer may be AWS's own replacement, so it waits
/// until a read of the launches has had time to say.
fn surely_needed(usage: Usage, counts_launches: bool, sees_activities: bool) -> u32 {
    let unproven = if counts_launches { usage.perhaps_members } else { usage.launching + usage.unlisted };
    let unexplained = if sees_activities { usage.unexplained } else { 0 };
    usage.needed().saturating_sub(unproven + unexplained + usage.perhaps_gone)
}
