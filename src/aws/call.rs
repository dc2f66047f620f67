//! What every call through the SDK gets: our pacing, a deadline, and one kind of error.

use std::{error::Error, time::Duration};

use aws_sdk_autoscaling::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use tokio::{runtime::Handle, time::timeout};
use tokio_util::sync::CancellationToken;

use super::errors;
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        operation::Operation,
    },
    pacing::Pacer,
    ports::cloud::{CloudResult, Urgency},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Far above any real listing. It stops an endpoint that pages for ever.
const MAX_PAGES: usize = 500;

pub struct Caller(Pacer);

/// One page of a listing.
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl Caller {
    pub fn new(pacer: Pacer) -> Self {
        Self(pacer)
    }

    pub async fn turn(&self) {
        self.0.turn().await;
    }

    pub async fn write<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        operation: Operation,
        send: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> CloudResult<T> {
        self.0.write(operation, answer_to(operation, send)).await
    }

    pub async fn read<
        T,
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    >(
        &self,
        operation: Operation,
        urgency: Urgency,
        send: impl Fn() -> F,
    ) -> CloudResult<T> {
        self.0.read(operation, urgency, || answer_to(operation, send())).await
    }

    /// Each page is converted as it arrives, so that only one is held in the SDK's form.
    pub async fn list<
        R,
        T,
        E: ProvideErrorMetadata + Error + 'static,
        F: Future<Output = Result<R, SdkError<E, HttpResponse>>>,
    >(
        &self,
        operation: Operation,
        urgency: Urgency,
        send: impl Fn(Option<String>) -> F,
        mut convert: impl FnMut(R) -> Page<T>,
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

/// Sends, and parses the answer, on another thread: a page of launch specs can hold megabytes of user data.
pub async fn on_another_thread<T: Send + 'static>(send: impl Future<Output = T> + Send + 'static) -> T {
    let (runtime, abandoned, send) = (Handle::current(), CancellationToken::new(), Box::pin(send));
    let _abandon_if_dropped = abandoned.clone().drop_guard();
    let until_abandoned = async move {
        tokio::select! {
            biased;
            () = abandoned.cancelled() => None,
            answer = send => Some(answer),
        }
    };
    match tokio::task::spawn_blocking(move || runtime.block_on(until_abandoned)).await {
        Ok(Some(answer)) => answer,
        // The runtime is shutting down.
        _ => std::future::pending().await,
    }
}

/// The SDK's futures are large, so each is boxed before anything holds it.
fn answer_to<T, E: ProvideErrorMetadata + Error + 'static>(
    operation: Operation,
    send: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
) -> impl Future<Output = CloudResult<T>> {
    let send = Box::pin(send);
    async move {
        match timeout(DEADLINE, send).await {
            Ok(answer) => answer.map_err(|error| errors::classify(operation, &error)),
            Err(_) => {
                Err(CloudError::new(ErrorKind::Unknown, operation, format!("no answer in {}s", DEADLINE.as_secs())))
            }
        }
    }
}
