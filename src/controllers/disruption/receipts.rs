//! Holds the queue's messages until their notices are on their Nodes, so that a crash loses none.

use std::time::Duration;

use tokio::time::Instant;

use crate::model::group::InstanceId;

/// A message whose notice is not on its Node by then is left to come again.
const STORED_WITHIN: Duration = Duration::from_secs(10);
const MOST_BATCHES_WAITING: usize = 1_000;

/// A receipt, and the instances that its message is about.
pub type Message = (String, Vec<InstanceId>);

/// Each batch with when it was taken.
#[derive(Default)]
pub struct Receipts(Vec<(Instant, Vec<Message>)>);

impl Receipts {
    pub fn has_room(&self) -> bool {
        self.0.len() < MOST_BATCHES_WAITING
    }

    pub fn add(&mut self, batch: Vec<Message>) {
        self.0.extend((!batch.is_empty()).then(|| (Instant::now(), batch)));
    }

    /// The receipts to delete now, one call's worth at a time.
    pub fn take_stored(&mut self, is_stored: impl Fn(&str) -> bool) -> Vec<Vec<String>> {
        let mut to_delete = Vec::new();
        self.0.retain(|(taken, batch)| {
            let stored = batch.iter().filter(|(_, instances)| instances.iter().all(|id| is_stored(id)));
            let receipts: Vec<String> = stored.map(|(receipt, _)| receipt.clone()).collect();
            let waits = receipts.len() < batch.len() && taken.elapsed() < STORED_WITHIN;
            to_delete.extend((!waits && !receipts.is_empty()).then_some(receipts));
            waits
        });
        to_delete
    }
}
