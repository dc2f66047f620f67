//! The Kubernetes side, with `--watch-nodes`. The only room with kube types.

mod events;
mod initializer;
mod learning;
mod node;
mod patch;
mod sizes_config_map;
mod store;
mod watch;

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use self::{events::Events, store::Store};
use crate::{fleet::finding::Finding, inventory::Inventory, telemetry::metrics::Metrics, template::learned::Learned};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const CONCURRENT_PATCHES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The key of the taint to remove, if Nodes are to be initialized.
    pub initialize: Option<String>,
    pub sync_labels: bool,
    pub dry_run: bool,
}

pub struct Connection {
    client: Client,
    namespace: String,
}

pub struct Cluster {
    connection: Connection,
    settings: Settings,
    inventory: Arc<Inventory>,
    metrics: Arc<Metrics>,
    store: Mutex<Store>,
    nodes_changed: Notify,
    patch_places: Semaphore,
    events: Events,
    learned: Mutex<Learned>,
    learned_more: Notify,
    started: Timestamp,
    config_fingerprint: String,
}

impl Connection {
    /// Reads the configuration only: an API server that is down is no error here.
    pub async fn open(kubeconfig: Option<&Path>, namespace: Option<String>) -> Result<Self, String> {
        let mut config = match kubeconfig {
            None => Config::incluster()
                .map_err(|error| format!("not in a cluster, and no --kubeconfig was given: {error}"))?,
            Some(path) => {
                let blame = |error| format!("--kubeconfig: {}: {}", path.display(), first_line(&error));
                let file = Kubeconfig::read_from(path).map_err(blame)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(blame)?
            }
        };
        // Our own retries are bounded and counted.
        config.default_retry = false;
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let client =
            Client::try_from(config).map_err(|error| format!("the Kubernetes client cannot be set up: {error}"))?;
        Ok(Self { client, namespace })
    }
}

/// A YAML error goes on to quote the file, which holds credentials.
fn first_line(error: &kube::config::KubeconfigError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

impl Cluster {
    pub fn new(
        connection: Connection,
        settings: Settings,
        inventory: Arc<Inventory>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        Arc::new(Self {
            connection,
            settings,
            metrics,
            store: Mutex::default(),
            nodes_changed: Notify::new(),
            patch_places: Semaphore::new(CONCURRENT_PATCHES),
            events: Events::default(),
            learned: Mutex::default(),
            learned_more: Notify::new(),
            started: Timestamp::now(),
            config_fingerprint: inventory.settings.templates.config.labels_fingerprint(),
            inventory,
        })
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        tokio::join!(self.watch_nodes(), self.keep_surveying(), self.keep_sizes_stored(), self.keep_posting_events());
    }

    fn report(&self, topic: &'static str, code: &'static str, failure: Option<String>) {
        let fix = "check the API server and the RBAC rules; no restart is needed";
        self.inventory.notices.set(None, topic, failure.map(|cause| Finding::warning(code, cause, fix)));
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ApiFailure {
    /// The HTTP status, if the API server answered.
    code: Option<u16>,
    message: String,
}

const NOT_FOUND: Option<u16> = Some(404);
const CONFLICT: Option<u16> = Some(409);

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiFailure> {
    match tokio::time::timeout(CALL_DEADLINE, Box::pin(request)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(ApiFailure { code: Some(status.code), message: status.message }),
        Ok(Err(other)) => Err(ApiFailure { code: None, message: other.to_string() }),
        Err(_) => Err(ApiFailure { code: None, message: "the API server did not answer in time".into() }),
    }
}
