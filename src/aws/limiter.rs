//! One rate limit for all our calls to AWS, in which writes go first.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::fleet::cloud::Urgency;

const CALLS_PER_SECOND: f64 = 20.0;
const BURST: f64 = 100.0;
/// Tokens that background reads leave in the bucket.
const KEPT_FOR_WRITES: f64 = 20.0;

pub struct Limiter {
    bucket: Mutex<Bucket>,
    /// Serves background reads in order, so that none starves.
    background_queue: tokio::sync::Mutex<()>,
}

struct Bucket {
    tokens: f64,
    filled: Instant,
}

impl Default for Limiter {
    fn default() -> Self {
        Self {
            bucket: Mutex::new(Bucket { tokens: BURST, filled: Instant::now() }),
            background_queue: tokio::sync::Mutex::default(),
        }
    }
}

impl Limiter {
    pub async fn acquire(&self, urgency: Urgency) {
        let (_place, floor) = match urgency {
            Urgency::Write => (None, 0.0),
            Urgency::Background => (Some(self.background_queue.lock().await), KEPT_FOR_WRITES),
        };
        while let Some(wait) = self.take(floor) {
            sleep(wait).await;
        }
    }

    /// AWS's own bucket is empty, so a burst would only be throttled again.
    pub fn note_throttled(&self) {
        let mut bucket = self.bucket.lock();
        bucket.tokens = bucket.tokens.min(KEPT_FOR_WRITES);
    }

    /// Takes a token above `floor`, or says how long until there is one.
    fn take(&self, floor: f64) -> Option<Duration> {
        let (mut bucket, now) = (self.bucket.lock(), Instant::now());
        bucket.tokens = BURST.min(bucket.tokens + (now - bucket.filled).as_secs_f64() * CALLS_PER_SECOND);
        bucket.filled = now;
        let lacking = floor + 1.0 - bucket.tokens;
        if lacking > 0.0 {
            return Some(Duration::from_secs_f64(lacking / CALLS_PER_SECOND).max(Duration::from_millis(1)));
        }
        bucket.tokens -= 1.0;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn background_reads_are_held_to_the_rate_and_never_delay_a_write() {
        let (limiter, start) = (Limiter::default(), Instant::now());
        let reads = futures::future::join_all((0..280).map(|_| limiter.acquire(Urgency::Background)));
        let write = async {
            sleep(Duration::from_secs(1)).await;
            limiter.acquire(Urgency::Write).await;
            start.elapsed()
        };
        let (_, write_done) = tokio::join!(reads, write);
        assert_eq!(write_done, Duration::from_secs(1));
        assert_eq!(start.elapsed().as_secs(), 10);
    }
}
