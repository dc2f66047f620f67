//! Capacity that the autoscaler has given back, but that stays in the desired capacity for now.
//!
//! AWS goes on trying to fill it, so a lowering could cross a launch and leave a busy node without room.

use std::time::Duration;

use tokio::time::Instant;

/// A launch into it can still fail, and must not restart its time.
const OUTLASTS_ITS_NODES: Duration = Duration::from_mins(2);

#[derive(Clone, Debug)]
pub struct WriteOff {
    pub nodes: u32,
    /// Since when the group has had a gap that we could lower it by.
    pub since: Instant,
    /// AWS's failures after this are about that gap.
    pub failing_since: Instant,
    /// One of its nodes was added only to make AWS try anew. There is never a second, or the size would ratchet.
    pub has_a_spare: bool,
    /// What the resize that is out does to it, if that happens.
    pending: Option<Taking>,
    last_had_nodes: Instant,
}

/// What one write takes out of a write-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taking {
    /// An increase fits this many of its nodes into it.
    Reused { nodes: u32, adds_a_spare: bool },
    /// The group is lowered by this many.
    Lowered(u32),
}

impl WriteOff {
    pub(super) fn new(since: Instant, failing_since: Instant, now: Instant) -> Self {
        Self { nodes: 0, since, failing_since, has_a_spare: false, pending: None, last_had_nodes: now }
    }

    pub(super) fn expect(&mut self, taking: Option<Taking>) {
        self.pending = taking;
    }

    pub(super) fn settle(&mut self, happened: bool, now: Instant) {
        match self.pending.take().filter(|_| happened) {
            Some(Taking::Reused { nodes, adds_a_spare }) => {
                self.nodes = self.nodes.saturating_sub(nodes);
                self.has_a_spare |= adds_a_spare;
            }
            Some(Taking::Lowered(nodes)) => {
                self.nodes = self.nodes.saturating_sub(nodes);
                self.start_over(now);
            }
            None => {}
        }
    }

    /// For when nothing is left of it but what the minimum keeps.
    pub(super) fn start_over(&mut self, now: Instant) {
        self.since = now;
        self.has_a_spare = false;
    }

    /// AWS has filled all but `missing` nodes of the group.
    pub(super) fn fit(&mut self, missing: u32, now: Instant) {
        if self.nodes > 0 {
            self.last_had_nodes = now;
        }
        self.nodes = self.nodes.min(missing);
    }

    pub(super) fn is_over(&self, is_group_full: bool, now: Instant) -> bool {
        self.nodes == 0 && (is_group_full || now >= self.last_had_nodes + OUTLASTS_ITS_NODES)
    }
}
