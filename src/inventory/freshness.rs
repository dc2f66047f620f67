//! How old our facts are, and whether an autoscaler is using them.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

/// Well inside the autoscaler's deadline of 5 s.
const BRIEFLY: Duration = Duration::from_secs(2);
/// With no Refresh for this long, we sit beside a standby autoscaler.
const STANDBY_AFTER: Duration = Duration::from_mins(1);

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
    started: Instant,
    /// When the last complete read began.
    synced: watch::Sender<Option<Instant>>,
    last_read_took: Mutex<Duration>,
    last_refresh_call: Mutex<Option<Instant>>,
    woken: Notify,
    activated: watch::Sender<()>,
}

impl Freshness {
    pub(super) fn new(interval: Duration, max_staleness: Duration) -> Self {
        Self {
            interval,
            max_staleness,
            started: Instant::now(),
            synced: watch::Sender::new(None),
            last_read_took: Mutex::default(),
            last_refresh_call: Mutex::new(None),
            woken: Notify::new(),
            activated: watch::Sender::new(()),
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

    /// Signals when an autoscaler starts to use us.
    pub fn activations(&self) -> watch::Receiver<()> {
        self.activated.subscribe()
    }

    /// Answers the autoscaler's Refresh. Only a standby that takes over waits for AWS, and briefly.
    pub async fn on_refresh_call(&self) -> Result<(), Unavailable> {
        let (was_standby, was_active) = (self.is_standby(), self.is_active());
        *self.last_refresh_call.lock() = Some(Instant::now());
        if !was_active {
            self.activated.send_replace(());
        }
        if was_standby {
            let mut syncs = self.syncs();
            self.woken.notify_one();
            if self.age().is_some_and(|age| age > self.interval) {
                let _ = timeout(BRIEFLY, syncs.changed()).await;
            }
        }
        self.first_sync().await?;
        self.check()
    }

    /// Whether an autoscaler has called Refresh lately. A new process is neither active nor standby.
    pub fn is_active(&self) -> bool {
        self.last_refresh_call.lock().is_some_and(|at| at.elapsed() < STANDBY_AFTER)
    }

    pub fn is_standby(&self) -> bool {
        !self.is_active() && self.started.elapsed() >= STANDBY_AFTER
    }

    pub(super) fn mark_synced(&self, began: Instant) {
        *self.last_read_took.lock() = began.elapsed();
        self.synced.send_replace(Some(began));
    }

    /// Waits until the read after the one that began at `last` is due.
    pub(super) async fn next_read_due(&self, last: Instant) {
        tokio::time::sleep_until(last + self.interval).await;
        // A standby must stay ready, however low --max-staleness is.
        let standby_due = last + STANDBY_AFTER.min(self.max_staleness / 2);
        while self.is_standby() && tokio::time::timeout_at(standby_due, self.woken.notified()).await.is_ok() {}
    }
}
