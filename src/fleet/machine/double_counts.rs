//! What our terminates may have taken off a size for instances that were going anyway, and what a guard has given back.
//!
//! It matters only on top of a size that someone else has lowered, which a guard must otherwise leave alone.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use crate::fleet::{
    state::{GroupState, usage::LATELY},
    group::InstanceId,
};

/// Capacity units, by the activity or the instance that they are owed for. Each is settled by itself: one that later
/// reads disprove must not pay for the next.
pub type Debts = Vec<(Arc<str>, u32)>;

#[derive(Debug, Default)]
pub struct DoubleCounts {
    /// Terminates for which no activity can show whether they counted twice.
    unchecked: Vec<(Arc<str>, u32, Instant)>,
    repaid: HashMap<Arc<str>, (u32, Instant)>,
    last_repaid: Option<Instant>,
}

impl DoubleCounts {
    pub fn note_unchecked(&mut self, instance: &InstanceId, units: u32, now: Instant) {
        // A group that is written to each minute has one guard for good.
        self.unchecked.retain(|(_, _, at)| now < *at + LATELY);
        self.unchecked.push((instance.clone(), units, now));
    }

    /// A raise by `units` has happened, for `debts`.
    pub fn note_repaid(&mut self, mut units: u32, debts: &Debts, now: Instant) {
        self.repaid.retain(|_, (_, at)| now < *at + LATELY);
        self.last_repaid = Some(now);
        for (id, owed) in debts {
            let share = units.min(*owed);
            units -= share;
            self.repaid.insert(id.clone(), (self.repaid_for(id) + share, now));
        }
    }

    pub fn forget_repayments(&mut self) {
        self.repaid.clear();
        self.last_repaid = None;
    }

    pub fn has_repaid_lately(&self, now: Instant) -> bool {
        self.last_repaid.is_some_and(|at| now <= at + LATELY)
    }

    /// What is still owed for the terminates after `since`.
    pub fn debts(&self, state: &GroupState, since: Instant, now: Instant) -> Debts {
        let unchecked = self.unchecked.iter().filter(|(_, _, at)| *at >= since);
        let mut debts = state.counted_twice(since, now);
        debts.extend(unchecked.map(|(id, units, _)| (id.clone(), *units)));
        for (id, units) in &mut debts {
            *units = units.saturating_sub(self.repaid_for(id));
        }
        debts
    }

    fn repaid_for(&self, id: &str) -> u32 {
        self.repaid.get(id).map_or(0, |(units, _)| *units)
    }
}
