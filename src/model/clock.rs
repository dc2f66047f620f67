//! The time of day. A simulation's follows tokio's clock, so that it stands still when that is paused.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub enum Clock {
    #[default]
    System,
    /// Where both clocks stood at one moment.
    Simulated(Instant, Timestamp),
}

impl Clock {
    pub fn simulated() -> Self {
        Self::Simulated(Instant::now(), Timestamp::now())
    }

    pub fn time_of(self, instant: Instant) -> Timestamp {
        let (now, time) = (Instant::now(), self.now());
        time.checked_add(instant - now).and_then(|time| time.checked_sub(now - instant)).unwrap_or(time)
    }

    pub fn now(self) -> Timestamp {
        match self {
            Self::System => Timestamp::now(),
            Self::Simulated(instant, time) => time.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX),
        }
    }
}

/// Never earlier than a day: nothing here looks that far back, and the clock may not reach it.
pub fn before(time: Instant, span: Duration) -> Instant {
    time.checked_sub(span.min(Duration::from_hours(24))).unwrap_or(time)
}
