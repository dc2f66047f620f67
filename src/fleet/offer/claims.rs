//! Which of a node group's incoming nodes this autoscaler process has not asked for.
//!
//! From 1.36 it does not count those, and would buy them again. So they are held out of the target until an
//! increase claims them. Nodes of one group are alike, so they are only counted, and not told apart.

use std::time::Duration;

use tokio::time::Instant;

/// Long enough for a node to boot. One that takes longer may never come, and must not keep a pod waiting.
pub const CLAIM_WITHIN: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub struct Claims {
    /// Nodes in the target that do not take pods yet.
    incoming: u32,
    /// When each of the unasked ones began, oldest first.
    unasked: Vec<Instant>,
    /// The next growth is the autoscaler's own, by this much.
    expected: u32,
}

impl Claims {
    /// What is incoming already counts as asked for: it may be we who have restarted.
    pub fn new(incoming: u32) -> Self {
        Self { incoming, unasked: Vec::new(), expected: 0 }
    }

    /// A node that arrives is taken to be an unasked one, which errs towards holding too little.
    /// So is an expected one that showed before AWS had answered the increase.
    pub fn follow(&mut self, incoming: u32, now: Instant) {
        let foreseen = self.incoming + self.expected;
        self.unasked.retain(|began| now < *began + CLAIM_WITHIN);
        self.take(foreseen.saturating_sub(incoming));
        self.unasked.extend((foreseen..incoming).map(|_| now));
        self.incoming = incoming;
        self.expected = 0;
    }

    pub fn expect(&mut self, nodes: u32) {
        self.expected += nodes;
    }

    /// For a new autoscaler process, which has asked for nothing. `began` has a time for each node that may be incoming.
    pub fn start_over(&mut self, mut began: Vec<Instant>) {
        began.sort_unstable();
        self.unasked = began.split_off(began.len().saturating_sub(self.incoming as usize));
    }

    /// `failed` of the incoming nodes are not going to come.
    pub fn held(&self, failed: u32) -> u32 {
        (self.unasked.len() as u32).min(self.incoming.saturating_sub(failed))
    }

    pub fn take(&mut self, nodes: u32) {
        self.unasked.truncate(self.unasked.len().saturating_sub(nodes as usize));
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        Some(*self.unasked.first()? + CLAIM_WITHIN)
    }
}
