//! The placeholders of a split group's own launches. AWS knows nothing of them, so they go without a write.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::placeholders::{MAX_LISTED, Placeholder};
use crate::model::{group::ZoneName, launch::Failure, split};

/// The autoscaler deletes a failed one in its next loop. This is for one that has stopped.
const KEEP_FAILED_FOR: Duration = Duration::from_mins(10);

#[derive(Debug)]
pub struct ZonePlaceholders {
    listed: Vec<(ZoneName, Placeholder)>,
    next_token: u128,
}

impl ZonePlaceholders {
    pub fn new(seed: u128) -> Self {
        Self { listed: Vec::new(), next_token: seed }
    }

    pub fn listed(&self) -> impl Iterator<Item = (&ZoneName, &Placeholder)> {
        self.listed.iter().map(|(zone, entry)| (zone, entry))
    }

    pub fn next_token(&self) -> u128 {
        self.next_token
    }

    /// The nodes of the launch that AWS has yet to answer.
    pub fn unanswered(&self) -> u32 {
        self.listed.iter().filter(|(_, entry)| entry.failure.is_none()).count() as u32
    }

    /// With no `failure`, they stand for a launch that is being sent.
    pub fn add(&mut self, group: &str, zone: &ZoneName, nodes: u32, failure: Option<&Failure>, now: Instant) {
        let owner = split::zone_id(group, zone);
        for _ in 0..MAX_LISTED.saturating_sub(self.listed.len()).min(nodes as usize) {
            let mut entry = Placeholder::new(self.next_token, &owner, now, now);
            entry.failure = failure.cloned();
            self.listed.push((zone.clone(), entry));
            self.next_token = self.next_token.wrapping_add(1);
        }
    }

    pub fn drop_unanswered(&mut self) {
        self.listed.retain(|(_, entry)| entry.failure.is_some());
    }

    pub fn drop_failed(&mut self, ids: &HashSet<Arc<str>>) {
        self.listed.retain(|(_, entry)| entry.failure.is_none() || !ids.contains(&entry.id));
    }

    pub fn drop_all_failed(&mut self) {
        self.listed.retain(|(_, entry)| entry.failure.is_none());
    }

    pub(super) fn drop_old(&mut self, now: Instant) {
        self.listed.retain(|(_, entry)| now < entry.created() + KEEP_FAILED_FOR);
    }
}
