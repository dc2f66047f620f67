//! How slow, late and stingy the simulated AWS is. By default it is none of these.

use std::{ops::RangeInclusive, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

#[derive(Clone, Debug)]
pub struct Conditions {
    /// Of a call, half on the way there and half on the way back.
    pub latency: RangeInclusive<Duration>,
    /// Each read is up to this far behind, whatever the read before it showed.
    pub lag: Duration,
    /// A launch shows, and a scale-in happens, up to this long after AWS has seen the need.
    pub late: Duration,
    /// A scale-in happens no sooner than this after the group has more than its desired capacity.
    pub scale_in_after: Duration,
    /// How long AWS waits after its first try has failed in every zone. Each further failure doubles that.
    pub back_off: Duration,
    /// If not, a higher desired capacity waits for the next retry too.
    pub raise_ends_back_off: bool,
    /// How far AWS's clock is ahead of ours.
    pub skew: SignedDuration,
    /// One for all services.
    pub bucket: Option<Bucket>,
    /// Each launch is of any of the group's types, instead of its first.
    pub mixes_types: bool,
    pub launch_raises: Raise,
}

/// What a launch in a zone does to the desired capacity, which AWS does not say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Raise {
    NotAtAll,
    ByWhatLaunched,
    /// If anything launched.
    ByWhatWasAsked,
}

#[derive(Clone, Debug)]
pub struct Bucket {
    per_second: f64,
    burst: f64,
    tokens: f64,
    filled: Instant,
}

impl Default for Conditions {
    fn default() -> Self {
        Self {
            latency: Duration::ZERO..=Duration::ZERO,
            lag: Duration::ZERO,
            late: Duration::ZERO,
            scale_in_after: Duration::ZERO,
            back_off: Duration::ZERO,
            raise_ends_back_off: true,
            skew: SignedDuration::ZERO,
            bucket: None,
            mixes_types: false,
            launch_raises: Raise::NotAtAll,
        }
    }
}

impl Conditions {
    pub fn with_latency(latency: Duration) -> Self {
        Self { latency: latency..=latency, ..Self::default() }
    }

    pub(super) fn one_way(&self) -> Duration {
        let (least, most) = (*self.latency.start(), *self.latency.end());
        (least + most.saturating_sub(least).mul_f64(fastrand::f64())) / 2
    }
}

impl Bucket {
    pub fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst, tokens: burst, filled: Instant::now() }
    }

    pub(super) fn take(&mut self) -> bool {
        self.tokens = self.burst.min(self.tokens + self.filled.elapsed().as_secs_f64() * self.per_second);
        self.filled = Instant::now();
        let has_one = self.tokens >= 1.0;
        if has_one {
            self.tokens -= 1.0;
        }
        has_one
    }
}

/// The two ends are the hardest cases, so each comes up a quarter of the time.
pub(super) fn up_to(most: Duration) -> Duration {
    most.mul_f64((fastrand::f64() * 2.0 - 0.5).clamp(0.0, 1.0))
}
