//! Whether an autoscaler is using us or is starting up, or we sit beside a standby one.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

/// A standby autoscaler makes no call at all, and one that leads makes its first as it starts.
const FIRST_CALL_WITHIN: Duration = Duration::from_mins(1);
/// Whatever the scan interval, all that a loop sets off is over by then.
const ACTIVE_FOR: Duration = Duration::from_hours(1);
/// An autoscaler exits when it loses the lead. If a new one calls after this long, another may have led in between.
const SHORTEST_HAND_OVER: Duration = Duration::from_secs(15);
/// Longer than any usual scan interval.
const LEADS_FOR: Duration = Duration::from_mins(1);

pub struct Autoscaler {
    started: Instant,
    term: Mutex<Option<Term>>,
    activated: watch::Sender<()>,
    is_starting_up: AtomicBool,
    drains: AtomicBool,
}

/// A stretch of time in which an autoscaler has kept calling.
#[derive(Clone, Copy)]
struct Term {
    first_call: Instant,
    last_call: Instant,
}

impl Default for Autoscaler {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            term: Mutex::new(None),
            activated: watch::Sender::new(()),
            is_starting_up: AtomicBool::new(false),
            drains: AtomicBool::new(false),
        }
    }
}

impl Autoscaler {
    /// The autoscaler has begun a loop, or asked for a write. Returns when it began to use us.
    pub fn note_call(&self) -> Instant {
        let (mut term, now) = (self.term.lock(), Instant::now());
        let longest_silence = if self.is_starting_up() { SHORTEST_HAND_OVER } else { ACTIVE_FOR };
        let ongoing = term.filter(|term| now < term.last_call + longest_silence);
        let first_call = ongoing.map_or(now, |term| term.first_call);
        *term = Some(Term { first_call, last_call: now });
        drop(term);
        if ongoing.is_none() {
            self.activated.send_replace(());
        }
        first_call
    }

    /// A new connection has made its first call. An autoscaler clears old taints between that and its first Refresh.
    pub fn note_newcomer(&self) {
        self.is_starting_up.store(true, Ordering::Relaxed);
    }

    pub fn note_refresh(&self) {
        self.note_call();
        self.is_starting_up.store(false, Ordering::Relaxed);
    }

    pub fn is_starting_up(&self) -> bool {
        self.is_starting_up.load(Ordering::Relaxed)
    }

    /// Unlike [`Self::is_standby`], this holds for two replicas only just after a take-over.
    pub fn leads(&self) -> bool {
        self.term.lock().is_some_and(|term| term.last_call.elapsed() < LEADS_FOR)
    }

    /// Returns when the autoscaler began to use us.
    pub async fn until_it_leads(&self) -> Instant {
        loop {
            match *self.term.lock() {
                Some(term) if term.last_call.elapsed() < LEADS_FOR => return term.first_call,
                _ => {}
            }
            sleep(LEADS_FOR / 4).await;
        }
    }

    pub fn last_call(&self) -> Option<Instant> {
        self.term.lock().map(|term| term.last_call)
    }

    /// The replica that drains must keep up with the groups, also while no autoscaler runs.
    pub fn set_drains(&self, drains: bool) {
        let drained = self.drains.swap(drains, Ordering::Relaxed);
        if drains && !drained {
            self.activated.send_replace(());
        }
    }

    pub fn is_standby(&self) -> bool {
        let active_until = self.last_call().map_or(self.started + FIRST_CALL_WITHIN, |call| call + ACTIVE_FOR);
        active_until <= Instant::now() && !self.drains.load(Ordering::Relaxed)
    }

    /// Signals when an autoscaler starts to use us.
    pub fn activations(&self) -> watch::Receiver<()> {
        self.activated.subscribe()
    }

    /// Returns at once unless we are a standby.
    pub async fn until_in_use(&self) {
        let _ = self.activations().wait_for(|()| !self.is_standby()).await;
    }
}
