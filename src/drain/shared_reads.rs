//! Reads that many drains need at once, and that are made once for all of them.

use std::{collections::HashMap, sync::Arc, time::Duration};

use moka::future::Cache;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::{Hands, health::Health};
use crate::fleet::{
    api::ApiResult,
    drain::{
        cloud::{Forecasts, Hook},
        cluster::{Census, Cluster},
    },
    group::GroupName,
    operation::Operation,
};

const HOOKS_LAST: Duration = Duration::from_secs(30);
/// Both lists are of the whole cluster.
const BETWEEN_LISTS: Duration = Duration::from_secs(2);

pub struct SharedReads {
    cluster: Arc<dyn Cluster>,
    forecasts: Arc<dyn Forecasts>,
    health: Arc<Health>,
    hooks: Cache<GroupName, Option<Vec<Hook>>>,
    census: Latest<Census>,
    volumes: Latest<HashMap<String, usize>>,
}

/// The last read of something, and when it began.
struct Latest<T>(Mutex<Option<(Instant, ApiResult<Arc<T>>)>>);

impl SharedReads {
    pub fn new(hands: &Hands, health: Arc<Health>) -> Self {
        Self {
            cluster: Arc::clone(&hands.cluster),
            forecasts: Arc::clone(&hands.forecasts),
            health,
            hooks: Cache::builder().time_to_live(HOOKS_LAST).build(),
            census: Latest(Mutex::default()),
            volumes: Latest(Mutex::default()),
        }
    }

    /// None if they cannot be read.
    pub async fn hooks(&self, group: &GroupName) -> Option<Vec<Hook>> {
        let read = async {
            let answer = self.forecasts.hooks(group).await;
            self.health.note_aws(Operation::DescribeHooks, &answer);
            answer.ok()
        };
        self.hooks.get_with_by_ref(group, read).await
    }

    pub async fn fresh_census(&self) -> ApiResult<Arc<Census>> {
        let read = async {
            let answer = self.cluster.fresh_census().await;
            self.health.note_api("list the Nodes", &answer);
            answer
        };
        self.census.begun_from_now(read).await
    }

    pub async fn attached_volumes(&self, node: &str) -> ApiResult<usize> {
        let read = async {
            let answer = self.cluster.attached_volumes().await;
            self.health.note_api("list volume attachments", &answer);
            answer
        };
        Ok(self.volumes.begun_from_now(read).await?.get(node).copied().unwrap_or(0))
    }
}

impl<T> Latest<T> {
    async fn begun_from_now(&self, read: impl Future<Output = ApiResult<T>>) -> ApiResult<Arc<T>> {
        let asked = Instant::now();
        let mut latest = self.0.lock().await;
        match &*latest {
            Some((began, answer)) if *began >= asked => return answer.clone(),
            Some((began, _)) => sleep_until(*began + BETWEEN_LISTS).await,
            None => {}
        }
        let began = Instant::now();
        let answer = read.await.map(Arc::new);
        *latest = Some((began, answer.clone()));
        answer
    }
}
