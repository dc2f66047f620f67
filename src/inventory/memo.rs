//! A moka cache of one kind of AWS answer: loads are coalesced, and a failure
//! keeps the last good value.

use std::{hash::Hash, sync::Arc, time::Duration};

use moka::future::Cache;
use tokio::time::Instant;

use crate::{
    capabilities::RETRY_DENIED_AFTER,
    model::cloud_error::{CloudError, ErrorKind},
    ports::cloud::CloudResult,
};

/// Whatever a group still uses is looked at on every refresh.
const FORGET_UNUSED_AFTER: Duration = Duration::from_hours(2);
const RETRY_AFTER: Duration = Duration::from_mins(1);

pub struct Memo<K, V> {
    cache: Cache<K, Arc<Loaded<V>>>,
    lifetime: Duration,
}

pub struct Loaded<V> {
    /// The last good answer.
    pub value: Option<Arc<V>>,
    /// Why the last load failed, if it did.
    pub error: Option<CloudError>,
    /// When the load of `value` began.
    pub asked: Instant,
    renew_at: Instant,
}

impl<V> Loaded<V> {
    pub fn get(&self) -> Option<Arc<V>> {
        self.value.clone()
    }

    /// AWS has so far only throttled the call, failed to answer, or found our credentials wanting.
    pub fn is_unanswered(&self) -> bool {
        let may_pass = |error: &CloudError| error.is_passing() || error.kind == ErrorKind::Credentials;
        self.value.is_none() && self.error.as_ref().is_some_and(may_pass)
    }

    pub fn is_due(&self) -> bool {
        self.renew_at <= Instant::now()
    }
}

impl<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static> Memo<K, V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { cache: Cache::builder().time_to_idle(FORGET_UNUSED_AFTER).build(), lifetime }
    }

    /// Never calls AWS.
    pub async fn peek(&self, key: &K) -> Option<Arc<Loaded<V>>> {
        self.cache.get(key).await
    }

    /// Also if it is missing.
    pub async fn is_due(&self, key: &K) -> bool {
        self.peek(key).await.is_none_or(|known| known.is_due())
    }

    /// With no jitter: entries that one call gives should come due together.
    pub async fn put(&self, key: K, value: V) {
        let value = Some(Arc::new(value));
        self.cache
            .insert(
                key,
                Arc::new(Loaded {
                    value,
                    error: None,
                    asked: Instant::now(),
                    renew_at: Instant::now() + self.lifetime,
                }),
            )
            .await;
    }

    /// Makes it due, unless its load began after `time` or has failed.
    pub async fn expire_if_before(&self, key: &K, time: Instant) {
        if let Some(known) = self.peek(key).await.filter(|known| known.asked < time && known.error.is_none()) {
            let expired = Loaded { value: known.get(), error: None, asked: known.asked, renew_at: Instant::now() };
            self.cache.insert(key.clone(), Arc::new(expired)).await;
        }
    }

    /// Awaits `load` only if the entry is missing or due.
    pub async fn renew(&self, key: &K, load: impl Future<Output = CloudResult<V>>) -> Arc<Loaded<V>> {
        let known = self.peek(key).await;
        if let Some(known) = known.clone().filter(|known| !known.is_due()) {
            return known;
        }
        let renewal = async {
            let asked = Instant::now();
            let (value, error, asked) = match (load.await, known) {
                (Ok(value), _) => (Some(Arc::new(value)), None, asked),
                (Err(error), Some(known)) => (known.get(), Some(error), known.asked),
                (Err(error), None) => (None, Some(error), asked),
            };
            let keep = match error.as_ref().map(|error| error.kind) {
                None => self.lifetime,
                Some(ErrorKind::Denied) => RETRY_DENIED_AFTER,
                Some(_) => RETRY_AFTER.min(self.lifetime),
            };
            // Jitter keeps entries that were loaded together from coming due together.
            Arc::new(Loaded {
                value,
                error,
                asked,
                renew_at: Instant::now() + keep.mul_f64(1.0 - fastrand::f64() / 4.0),
            })
        };
        self.cache.entry_by_ref(key).or_insert_with_if(renewal, |known| known.is_due()).await.into_value()
    }
}
