//! Keeps the watching of many groups to a few calls.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{inventory::Slot, ports::cloud::GROUPS_PER_CALL};

const RECONSIDER_EVERY: Duration = Duration::from_secs(1);
/// However many groups share a read, it takes five calls a second at most.
const BETWEEN_CALLS: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(5);

/// Lets callers through in order, a fixed time apart.
pub struct Gate {
    spacing: Duration,
    opens: Mutex<Instant>,
    /// Callers that can wait come to the gate through this, one at a time.
    slow_lane: tokio::sync::Mutex<()>,
}

/// Groups that want to be read at about the same time share one call.
pub struct Gathering {
    gate: Gate,
    waiting: Mutex<Vec<Arc<Slot>>>,
}

impl Gate {
    pub fn new(spacing: Duration) -> Self {
        Self { spacing, opens: Mutex::new(Instant::now()), slow_lane: tokio::sync::Mutex::default() }
    }

    /// One that is urgent, or becomes so as it waits, waits behind at most one caller that is not.
    pub async fn pass_in_turn(&self, is_urgent: impl Fn() -> bool) {
        let becomes_urgent = async {
            while !is_urgent() {
                sleep(RECONSIDER_EVERY).await;
            }
        };
        let _lane = tokio::select! {
            biased;
            () = becomes_urgent => None,
            lane = self.slow_lane.lock() => Some(lane),
        };
        self.pass().await;
    }

    fn close_until(&self, time: Instant) {
        let mut opens = self.opens.lock();
        *opens = time.max(*opens);
    }

    async fn pass(&self) {
        let turn = {
            let mut opens = self.opens.lock();
            let turn = Instant::now().max(*opens);
            *opens = turn + self.spacing;
            turn
        };
        sleep_until(turn).await;
    }
}

impl Gathering {
    pub fn new(spacing: Duration) -> Self {
        Self { gate: Gate::new(spacing), waiting: Mutex::default() }
    }

    /// The first to join reads for all who have joined by the time that the call may go.
    pub async fn share(&self, slot: Arc<Slot>, read: impl AsyncFnOnce(Vec<Arc<Slot>>)) {
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push(slot);
            waiting.len() == 1
        };
        if !is_first {
            return;
        }
        self.gate.pass().await;
        let (slots, began) = (std::mem::take(&mut *self.waiting.lock()), Instant::now());
        let calls = slots.len().div_ceil(GROUPS_PER_CALL) as u32;
        self.gate.close_until(began + BETWEEN_CALLS * calls);
        read(slots).await;
        // Under a throttle, reads that followed each other at once would leave the requests no call.
        if calls > 1 {
            self.gate.close_until(Instant::now() + began.elapsed().min(LONGEST_REST));
        }
    }
}
