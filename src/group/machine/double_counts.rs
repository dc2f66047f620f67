//! What our terminates may have taken off a size for instances that were going anyway, and what a guard has given back.
//!
//! It matters only on top of a size that someone else has lowered, which a guard must otherwise leave alone.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use crate::{
    group::{
        plan::units,
        state::{GroupState, usage::LATELY},
    },
    model::group::InstanceId,
};

/// Capacity units, by the activity or the instance that they are owed for. Each is settled by itself: one that later
/// reads disprove must not pay for the next.
pub type Debts = Vec<(Arc<str>, u32)>;

/// A raise on top of a size that someone else has lowered, which stays theirs.
pub struct Repayment {
    pub units: u32,
    pub debts: Debts,
    /// Their lowering has replaced whatever a terminate before this took.
    pub since: Instant,
}

#[derive(Debug, Default)]
pub struct DoubleCounts {
    /// Terminates for which no activity can show whether they counted twice.
    unchecked: Vec<(InstanceId, u32, Instant)>,
    repaid: HashMap<Arc<str>, (u32, Instant)>,
    /// When the last repayment was sent, and its `since`.
    last_repayment: Option<(Instant, Instant)>,
}

impl DoubleCounts {
    pub fn note_unchecked(&mut self, instance: &InstanceId, units: u32, now: Instant) {
        // A group that is written to each minute has one guard for good.
        self.unchecked.retain(|(_, _, at)| now < *at + LATELY);
        self.unchecked.push((instance.clone(), units, now));
    }

    /// It has happened, or may have.
    pub fn note_sent(&mut self, repayment: &Repayment, now: Instant) {
        self.last_repayment = Some((now, repayment.since));
    }

    pub fn note_repaid(&mut self, repayment: &Repayment, now: Instant) {
        self.repaid.retain(|_, (_, at)| now < *at + LATELY);
        let mut units = repayment.units;
        for (id, owed) in &repayment.debts {
            let share = units.min(*owed);
            units -= share;
            self.repaid.insert(id.clone(), (self.repaid_for(id) + share, now));
        }
    }

    pub fn forget_repayments(&mut self) {
        self.repaid.clear();
        self.last_repayment = None;
    }

    pub fn has_repaid_lately(&self, now: Instant) -> bool {
        self.last_repayment.is_some_and(|(at, _)| now <= at + LATELY)
    }

    /// The ledger forgets their lowering with our first repayment.
    pub fn repaying_since(&self) -> Option<Instant> {
        self.last_repayment.map(|(_, since)| since)
    }

    /// What is still owed for the terminates after `since`.
    pub fn debts(&self, state: &GroupState, since: Instant, now: Instant) -> Debts {
        let (shown, weight) = (state.counted_twice(since, now), units(state.sizing().largest));
        let mut debts = Debts::new();
        for (activity, instance) in &shown {
            debts
                .push((activity.clone(), weight.saturating_sub(self.repaid_for(activity) + self.repaid_for(instance))));
        }
        for (instance, weight, at) in &self.unchecked {
            if *at >= since && shown.iter().all(|(_, other)| other != instance) {
                debts.push((instance.clone(), weight.saturating_sub(self.repaid_for(instance))));
            }
        }
        debts
    }

    fn repaid_for(&self, id: &str) -> u32 {
        self.repaid.get(id).map_or(0, |(units, _)| *units)
    }
}
