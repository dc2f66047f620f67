//! The placeholders of a move's launch, which the autoscaler is not told of.
//!
//! Such a launch is how we learn whether spot is back. If the autoscaler saw it, a pending pod would wait for a node that may
//! never come, and a loop would go on deleting the one that failed.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::group::state::{GroupState, placeholders::Placeholder};

/// One that nobody has given back by then is left to the autoscaler.
const HIDDEN_FOR: Duration = Duration::from_mins(5);

#[derive(Debug, Default)]
pub struct MoveLaunches {
    hidden: HashSet<Arc<str>>,
    /// While such a write is out: the placeholders from before it. A group has one raise out at a time, so any other is its own.
    earlier: Option<HashSet<Arc<str>>>,
}

impl MoveLaunches {
    pub fn expect(&mut self, state: &GroupState) {
        self.earlier = Some(all_of(state).map(|entry| entry.id.clone()).collect());
    }

    pub fn follow(&mut self, state: &GroupState, now: Instant) {
        if self.hidden.is_empty() && self.earlier.is_none() {
            return;
        }
        let is_new = |entry: &Placeholder| self.earlier.as_ref().is_some_and(|earlier| !earlier.contains(&entry.id));
        let hidden =
            all_of(state).filter(|entry| (self.hides(entry) || is_new(entry)) && now < entry.created() + HIDDEN_FOR);
        self.hidden = hidden.map(|entry| entry.id.clone()).collect();
        self.earlier.take_if(|_| state.ledger().is_quiet());
    }

    pub fn hides(&self, placeholder: &Placeholder) -> bool {
        self.hidden.contains(&placeholder.id)
    }
}

fn all_of(state: &GroupState) -> impl Iterator<Item = &Placeholder> {
    state.placeholders().listed().iter().chain(state.zone_placeholders().listed().map(|(_, entry)| entry))
}
