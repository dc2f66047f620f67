//! All that we ask of the Kubernetes API server.

use async_trait::async_trait;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{ConfigMap, Event};
use kube::runtime::watcher;

use super::node::Node;
use crate::fleet::finding::{Code, Finding};

pub const NOT_FOUND: Option<u16> = Some(404);
pub const CONFLICT: Option<u16> = Some(409);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ApiFailure {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

pub type ApiResult<T> = Result<T, ApiFailure>;
pub type Watched = watcher::Result<watcher::Event<Node>>;

/// Each call is tried once, and ends within a deadline.
#[async_trait]
pub trait ApiServer: Send + Sync {
    /// Where our ConfigMap and the Events of groups live.
    fn namespace(&self) -> &str;

    /// Lists the Nodes and then follows them, without end. After an error it tries again as soon as it is polled.
    fn watch_nodes(&self) -> BoxStream<'_, Watched>;

    async fn get_node(&self, name: &str) -> ApiResult<Node>;

    /// Applies a JSON merge patch.
    async fn patch_node(&self, name: &str, patch: &serde_json::Value) -> ApiResult<()>;

    async fn get_config_map(&self, name: &str) -> ApiResult<Option<ConfigMap>>;

    async fn create_config_map(&self, config_map: &ConfigMap) -> ApiResult<()>;

    async fn replace_config_map(&self, name: &str, config_map: &ConfigMap) -> ApiResult<()>;

    async fn create_event(&self, namespace: &str, event: &Event) -> ApiResult<()>;
}

/// How a failing API server is put to the operator.
pub fn api_failing(code: Code, cause: String) -> Finding {
    Finding::warning(code, cause, "check the API server and the RBAC rules; no restart is needed")
}
