//! How old our facts are.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

/// Well inside the autoscaler's deadline of 5 s.
const BRIEFLY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("AWS has not been read yet")]
    NotSynced,
    #[error("AWS was last read {}s ago, which is past --max-staleness", .0.as_secs())]
    Stale(Duration),
}

pub struct Freshness {
    interval: Duration,
    max_staleness: Duration,
    /// When the last complete read began.
    synced: watch::Sender<Option<Instant>>,
    last_read_took: Mutex<Duration>,
}

impl Freshness {
    pub(super) fn new(interval: Duration, max_staleness: Duration) -> Self {
        Self { interval, max_staleness, synced: watch::Sender::new(None), last_read_took: Mutex::default() }
    }

    pub fn age(&self) -> Option<Duration> {
        self.synced.borrow().map(|began| began.elapsed())
    }

    pub fn last_read_took(&self) -> Duration {
        *self.last_read_took.lock()
    }

    pub fn check(&self) -> Result<(), Unavailable> {
        match self.age() {
            None => Err(Unavailable::NotSynced),
            Some(age) if age > self.max_staleness => Err(Unavailable::Stale(age)),
            Some(_) => Ok(()),
        }
    }

    /// Waits briefly for the first sync, if that is still to come.
    pub async fn first_sync(&self) -> Result<(), Unavailable> {
        if self.synced.borrow().is_none() {
            let _ = timeout(BRIEFLY, self.syncs().wait_for(Option::is_some)).await;
        }
        self.synced.borrow().map(drop).ok_or(Unavailable::NotSynced)
    }

    /// Signals after each complete read.
    pub fn syncs(&self) -> watch::Receiver<Option<Instant>> {
        self.synced.subscribe()
    }

    /// For a standby that takes over: waits briefly for the read that this sets off, if one is due.
    pub async fn catch_up(&self) {
        let mut syncs = self.syncs();
        if self.age().is_some_and(|age| age > self.interval) {
            let _ = timeout(BRIEFLY, syncs.changed()).await;
        }
    }

    pub(super) fn mark_synced(&self, began: Instant) {
        *self.last_read_took.lock() = began.elapsed();
        self.synced.send_replace(Some(began));
    }
}
