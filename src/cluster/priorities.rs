//! Reads the priority expander's ConfigMap, which is in the autoscaler's namespace and so in a sidecar's.

use super::api::{KubeResult, Kubernetes};
use crate::{
    capabilities::rbac::PRIORITIES_CONFIG_MAP,
    model::flags::Flags,
    saving::priorities::{self, Priorities},
};

/// The inner error is about what it holds.
pub async fn read(api: &dyn Kubernetes, flags: &Flags) -> KubeResult<Result<Priorities, String>> {
    let found = if Priorities::may_be_in_use(flags) { api.get_config_map(PRIORITIES_CONFIG_MAP).await? } else { None };
    let text = found.and_then(|config_map| config_map.data?.remove(priorities::KEY)).unwrap_or_default();
    Ok(Priorities::parse(&text).map_err(|cause| format!("ConfigMap {PRIORITIES_CONFIG_MAP}: {cause}")))
}
