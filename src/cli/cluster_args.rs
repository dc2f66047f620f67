//! The flags that say which cluster is meant, if any.

use std::path::PathBuf;

use super::{Switch, UsageError, fleet_args::FleetArgs};
use crate::cluster::Connection;

#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct ClusterArgs {
    /// Use the cluster; by default inside one and with --kubeconfig. Other commands than serve watch nothing
    #[arg(long, override_switch())]
    pub watch_nodes: Option<bool>,

    #[command(flatten)]
    pub access: AccessArgs,
}

#[derive(clap::Args)]
pub struct AccessArgs {
    /// How to reach the cluster, if not from inside it
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// Where our ConfigMaps, Lease and Events live; by default the pod's or the kubeconfig's namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

impl AccessArgs {
    pub async fn open(&self) -> Result<Connection, UsageError> {
        Connection::open(self.kubeconfig.as_deref(), self.namespace.clone()).await.map_err(UsageError)
    }
}

impl ClusterArgs {
    /// None if no cluster is to be used. `is_needed` is for a flag that implies --watch-nodes.
    pub async fn connect(&self, fleet: &FleetArgs, is_needed: bool) -> Result<Option<Connection>, UsageError> {
        let is_asked = is_needed || self.watch_nodes == Some(true);
        let open = self.access.open();
        match (&self.access.kubeconfig, fleet.is_simulated()) {
            _ if !is_asked && self.watch_nodes == Some(false) => Ok(None),
            // A recording has the ids of real instances, whose Nodes would be labelled and drained.
            (None, true) if is_asked => {
                Err(UsageError("--simulate joins only a cluster that --kubeconfig names".to_owned()))
            }
            (None, true) => Ok(None),
            // Outside a cluster, or in a pod that has no token.
            (None, false) if !is_asked => Ok(open.await.ok()),
            _ => open.await.map(Some),
        }
    }
}
