//! Stays awake for a moment after each call.
//!
//! The autoscaler makes thousands of calls, each as soon as the last is answered.
//! Waking a sleeping core for every one costs more than answering it.

use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio::sync::Notify;

const STAY_AWAKE_FOR: Duration = Duration::from_micros(150);

#[derive(Default)]
pub struct Linger(Notify);

impl Linger {
    pub fn note_call(&self) {
        self.0.notify_one();
    }

    /// Never returns, unless there is only one core: then the client needs it.
    pub async fn run(&self) {
        if !std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            return;
        }
        loop {
            self.0.notified().await;
            let mut last_call = Instant::now();
            while last_call.elapsed() < STAY_AWAKE_FOR {
                std::thread::yield_now();
                // With a task waiting, the runtime polls its sockets instead of sleeping on them.
                tokio::task::yield_now().await;
                if self.0.notified().now_or_never().is_some() {
                    last_call = Instant::now();
                }
            }
        }
    }
}
