//! All that we ask of the Kubernetes API server.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use kube::runtime::watcher;

use super::{
    node::Node,
    reflector::Events,
    workloads::objects::{Kind, Object},
};
pub use crate::ports::api::{KubeError, KubeResult};
use crate::{
    capabilities::rbac::Rule,
    model::owner::{Owner, OwnerState},
};

/// A Node has many writers, so a conflict is tried again at once, this often, before it counts as a failure.
pub const CONFLICTS_PER_TRY: usize = 8;
/// A Lease that has not changed for this long is free.
pub const LEASE_LASTS: Duration = Duration::from_secs(15);

pub type Watched = watcher::Result<watcher::Event<Node>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub holder: Option<String>,
    /// None if it does not exist yet.
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// From the API server's cache, which may be behind.
    Cached,
    /// Before Kubernetes 1.31, this reads every pod from etcd.
    Fresh,
}

/// Each call is tried once, and ends within a deadline. A pod's name is `NAMESPACE/NAME`.
#[async_trait]
pub trait Kubernetes: Send + Sync {
    /// Where our ConfigMap, our Lease and the Events of groups live.
    fn namespace(&self) -> &str;

    /// Whether RBAC allows us one of the rule's verbs, on that object if one is named. Anyone may ask this.
    async fn is_allowed(&self, rule: &Rule, verb: &str, object: Option<&str>) -> KubeResult<bool>;

    /// Lists the Nodes and then follows them, without end. After an error it tries again as soon as it is polled.
    fn watch_nodes(&self) -> BoxStream<'_, Watched>;
    /// All of them as they are now, or the one of that name. That takes only the right to list.
    async fn list_nodes(&self, name: Option<&str>, take: &(dyn for<'a> Fn(&'a Node) + Sync)) -> KubeResult<()>;
    async fn get_node(&self, name: &str) -> KubeResult<Node>;
    /// Applies a JSON merge patch.
    async fn patch_node(&self, name: &str, patch: &serde_json::Value) -> KubeResult<()>;

    /// As [`Self::watch_nodes`], in all namespaces. Pods that have finished may be left out.
    fn watch(&self, kind: Kind) -> Events<'_, Object>;

    async fn get_pod(&self, name: &str) -> KubeResult<Pod>;
    async fn list_pods(&self, node: &str, read: Read) -> KubeResult<Vec<Pod>>;
    async fn evict_pod(&self, name: &str, uid: &str) -> KubeResult<()>;
    async fn delete_pod(&self, name: &str, uid: &str, grace_seconds: u32) -> KubeResult<()>;
    async fn get_owner(&self, owner: &Owner) -> KubeResult<OwnerState>;
    /// As `kubectl rollout restart` does.
    async fn restart(&self, deployment: &Owner, stamp: &str) -> KubeResult<()>;
    /// How many volumes are attached to each Node.
    async fn attached_volumes(&self) -> KubeResult<HashMap<String, usize>>;
    /// What the node affinity of each bound volume names, if it names just one thing.
    async fn hosts_of_local_volumes(&self) -> KubeResult<HashSet<String>>;

    async fn read_lease(&self, name: &str) -> KubeResult<Lease>;
    /// A conflict if the Lease is no longer at that version.
    async fn write_lease(&self, name: &str, lease: &Lease) -> KubeResult<Lease>;
    /// Of one that exists, whoever has written since it was read.
    async fn seize_lease(&self, name: &str, holder: &str) -> KubeResult<Lease>;
    /// Of the Leases that any release of ours has made in the namespace.
    async fn lease_names(&self) -> KubeResult<Vec<String>>;
    async fn delete_lease(&self, name: &str) -> KubeResult<()>;

    async fn get_config_map(&self, name: &str) -> KubeResult<Option<ConfigMap>>;
    async fn create_config_map(&self, config_map: &ConfigMap) -> KubeResult<()>;
    async fn replace_config_map(&self, name: &str, config_map: &ConfigMap) -> KubeResult<()>;
    async fn delete_config_map(&self, name: &str) -> KubeResult<()>;
    async fn create_event(&self, namespace: &str, event: &Event) -> KubeResult<()>;
}
