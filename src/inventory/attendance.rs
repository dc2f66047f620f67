//! Whether an autoscaler is using us, or we sit beside a standby one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

/// A standby autoscaler makes no call at all, and one that leads makes its first as it starts.
const FIRST_CALL_WITHIN: Duration = Duration::from_mins(1);
/// Whatever the scan interval, all that a loop sets off is over by then.
const ACTIVE_FOR: Duration = Duration::from_hours(1);

pub struct Attendance {
    started: Instant,
    last_call: Mutex<Option<Instant>>,
    activated: watch::Sender<()>,
}

impl Default for Attendance {
    fn default() -> Self {
        Self { started: Instant::now(), last_call: Mutex::new(None), activated: watch::Sender::new(()) }
    }
}

impl Attendance {
    /// The autoscaler has begun a loop, or asked for a write.
    pub fn note_call(&self) {
        let last_call = self.last_call.lock().replace(Instant::now());
        if last_call.is_none_or(|at| at.elapsed() >= ACTIVE_FOR) {
            self.activated.send_replace(());
        }
    }

    pub fn is_standby(&self) -> bool {
        let last_call = *self.last_call.lock();
        last_call.map_or(self.started + FIRST_CALL_WITHIN, |at| at + ACTIVE_FOR) <= Instant::now()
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
