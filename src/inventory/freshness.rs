//! How old our facts are.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

/// Well inside the autoscaler's deadline of 5 s.
const BRIEFLY: Duration = Duration::from_secs(2);
/// A slow API server must not keep the autoscaler from starting.
const AWAIT_NODES_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("AWS has not been read yet")]
    NotSynced,
    #[error("AWS was last read {}s ago, which is past --max-staleness", .0.as_secs())]
    Stale(Duration),
    #[error("the Nodes have not been listed yet")]
    NodesNotListed,
}

pub struct Freshness {
    interval: Duration,
    max_staleness: Duration,
    /// When the last complete read began.
    synced: watch::Sender<Option<Instant>>,
    last_read_took: Mutex<Duration>,
    awaits_nodes_until: Mutex<Option<Instant>>,
}

impl Freshness {
    pub(super) fn new(interval: Duration, max_staleness: Duration) -> Self {
        Self {
            interval,
            max_staleness,
            synced: watch::Sender::new(None),
            last_read_took: Mutex::default(),
            awaits_nodes_until: Mutex::default(),
        }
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

    /// An autoscaler that starts before we know which Nodes are leaving would open those to pods again.
    pub fn check_ready(&self) -> Result<(), Unavailable> {
        self.check()?;
        if self.awaits_nodes() { Err(Unavailable::NodesNotListed) } else { Ok(()) }
    }

    pub fn awaits_nodes(&self) -> bool {
        self.awaits_nodes_until.lock().is_some_and(|until| Instant::now() < until)
    }

    pub fn set_awaits_nodes(&self, awaits: bool) {
        *self.awaits_nodes_until.lock() = awaits.then(|| Instant::now() + AWAIT_NODES_FOR);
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
