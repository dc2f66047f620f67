//! Lists of the whole cluster that many disruptions need at once, and that are made once for all of them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::Clients;
use crate::{
    capabilities::rbac,
    cluster::Store,
    model::clock::before,
    ports::api::{KubeError, KubeResult},
};

const BETWEEN_LISTS: Duration = Duration::from_secs(2);
/// A scheduled event can wait for days, and a new local volume is rare.
const VOLUMES_LAST: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct SharedReads {
    nodes: Latest<Store>,
    attachments: Latest<HashMap<String, usize>>,
    local_volumes: Latest<HashSet<String>>,
}

/// The last read of something, and when it began.
struct Latest<T>(Mutex<Option<(Instant, KubeResult<Arc<T>>)>>);

impl SharedReads {
    /// As they are now.
    pub async fn nodes(&self, clients: &Clients) -> KubeResult<Arc<Store>> {
        let read = async {
            let store = Store::default();
            let answer = clients.kubernetes.list_nodes(None, &|node| drop(store.apply(node))).await;
            clients.health.note_api(rbac::LIST_NODES, &answer);
            answer.map(|()| store)
        };
        self.nodes.begun_since(Instant::now(), read).await
    }

    pub async fn attached_volumes(&self, clients: &Clients, node: &str) -> KubeResult<usize> {
        let read = async {
            let answer = clients.kubernetes.attached_volumes().await;
            clients.health.note_api(rbac::LIST_ATTACHMENTS, &answer);
            answer
        };
        Ok(self.attachments.begun_since(Instant::now(), read).await?.get(node).copied().unwrap_or(0))
    }

    /// None if we may not list the volumes.
    pub async fn hosts_of_local_volumes(
        &self,
        clients: &Clients,
        is_fresh: bool,
    ) -> KubeResult<Option<Arc<HashSet<String>>>> {
        let read = async {
            let answer = clients.kubernetes.hosts_of_local_volumes().await;
            clients.health.note_api(rbac::LIST_VOLUMES, &answer);
            answer
        };
        let since = if is_fresh { Instant::now() } else { before(Instant::now(), VOLUMES_LAST) };
        match self.local_volumes.begun_since(since, read).await {
            Err(KubeError::Forbidden(_)) => Ok(None),
            answer => answer.map(Some),
        }
    }
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Latest<T> {
    async fn begun_since(&self, since: Instant, read: impl Future<Output = KubeResult<T>>) -> KubeResult<Arc<T>> {
        let mut latest = self.0.lock().await;
        match &*latest {
            Some((began, answer)) if *began >= since => return answer.clone(),
            Some((began, _)) => sleep_until(*began + BETWEEN_LISTS).await,
            None => {}
        }
        let began = Instant::now();
        let answer = read.await.map(Arc::new);
        *latest = Some((began, answer.clone()));
        answer
    }
}
