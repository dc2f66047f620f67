//! What every call to AWS goes through: the rate limit, a deadline, metrics and, for reads, retries.

use std::{error::Error, sync::Arc, time::Duration};

use aws_sdk_autoscaling::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use backon::{ExponentialBuilder, Retryable};
use tokio::time::{Instant, timeout};

use super::{errors, limiter::Limiter};
use crate::{
    fleet::cloud::{CloudError, CloudResult, ErrorKind, Urgency},
    telemetry::metrics::Metrics,
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Far above any real listing. It stops an endpoint that pages for ever.
const MAX_PAGES: usize = 500;

pub struct Caller {
    limiter: Limiter,
    attempts: u32,
    metrics: Arc<Metrics>,
}

/// One page of a listing.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl Caller {
    pub fn new(attempts: u32, metrics: Arc<Metrics>) -> Self {
        Self { limiter: Limiter::default(), attempts, metrics }
    }

    /// `operation` is the IAM action.
    pub async fn once<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        operation: &'static str,
        urgency: Urgency,
        send: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> CloudResult<T> {
        self.limiter.acquire(urgency).await;
        let began = Instant::now();
        let result = match timeout(DEADLINE, Box::pin(send)).await {
            Ok(answer) => answer.map_err(|error| errors::classify(operation, &error)),
            Err(_) => Err((
                CloudError::new(ErrorKind::Unknown, operation, format!("no answer in {}s", DEADLINE.as_secs())),
                None,
            )),
        };
        let status = result.as_ref().map_or_else(|(_, code)| code.as_deref().unwrap_or("error"), |_| "success");
        self.metrics.aws_call(operation, status, began.elapsed());
        result.map_err(|(error, _)| error).inspect_err(|error| {
            if error.kind == ErrorKind::Throttled {
                self.limiter.note_throttled();
            }
        })
    }

    pub async fn read<
        T,
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    >(
        &self,
        operation: &'static str,
        urgency: Urgency,
        send: impl Fn() -> F,
    ) -> CloudResult<T> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5))
            .with_max_times(self.attempts.saturating_sub(1) as usize)
            .with_jitter();
        (|| self.once(operation, urgency, send()))
            .retry(backoff)
            .when(|error| matches!(error.kind, ErrorKind::Throttled | ErrorKind::Unknown))
            .await
    }

    /// Each page is converted as it arrives, so that only one is held in the SDK's form.
    pub async fn list<
        R,
        T,
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<R, SdkError<E, HttpResponse>>>,
    >(
        &self,
        operation: &'static str,
        urgency: Urgency,
        send: impl Fn(Option<String>) -> F,
        convert: impl Fn(R) -> Page<T>,
    ) -> CloudResult<Vec<T>> {
        let (mut all, mut token) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let page = convert(self.read(operation, urgency, || send(token.clone())).await?);
            all.extend(page.items);
            token = page.next.filter(|next| !next.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
        Err(CloudError::new(ErrorKind::Unknown, operation, format!("the listing did not end within {MAX_PAGES} pages")))
    }
}
