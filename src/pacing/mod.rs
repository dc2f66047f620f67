//! When a call to AWS may go, and how often a read is tried. It knows no SDK, so the tests pace the simulator with it.

mod limiter;
pub mod metrics;

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::Instant;

use self::{limiter::Limiter, metrics::CallMetrics};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        operation::{Operation, Service},
    },
    ports::cloud::{CloudResult, Urgency},
};

pub struct Pacer {
    limiter: Limiter,
    attempts: u32,
    metrics: CallMetrics,
}

impl Pacer {
    pub fn new(attempts: u32, metrics: CallMetrics) -> Self {
        Self { limiter: Limiter::default(), attempts, metrics }
    }

    /// Waits until one [`Self::write`] may go.
    pub async fn turn(&self) {
        self.limiter.acquire(Service::AutoScaling, Urgency::Write).await;
    }

    /// Sends at once, and once.
    pub async fn write<T>(&self, operation: Operation, send: impl Future<Output = CloudResult<T>>) -> CloudResult<T> {
        self.measure(operation, Urgency::Write, send).await
    }

    pub async fn read<T, F: Future<Output = CloudResult<T>>>(
        &self,
        operation: Operation,
        urgency: Urgency,
        send: impl Fn() -> F,
    ) -> CloudResult<T> {
        let retries = match urgency {
            Urgency::Listing | Urgency::Load => self.attempts.saturating_sub(1),
            // A group's machine asks again by itself, if it still wants to know.
            Urgency::Write | Urgency::Guard | Urgency::ForWrite | Urgency::Poll => 0,
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_delay(Duration::from_secs(5))
            .with_max_times(retries as usize)
            .with_jitter();
        let attempt = || async {
            self.limiter.acquire(operation.service(), urgency).await;
            self.measure(operation, urgency, send()).await
        };
        attempt.retry(backoff).when(CloudError::is_passing).await
    }

    async fn measure<T>(
        &self,
        operation: Operation,
        urgency: Urgency,
        send: impl Future<Output = CloudResult<T>>,
    ) -> CloudResult<T> {
        let (service, began) = (operation.service(), Instant::now());
        let result = send.await;
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Throttled) {
            self.limiter.note_throttled(service, urgency, began);
        }
        let status = result.as_ref().map_or_else(|error| error.code.as_deref().unwrap_or("error"), |_| "success");
        self.metrics.observe(operation, status, began.elapsed(), self.limiter.rate(service));
        result
    }
}
