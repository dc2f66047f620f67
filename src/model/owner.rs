//! The workloads that pods belong to.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// What keeps a pod running. It is part of a Node's record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub kind: OwnerKind,
    /// `NAMESPACE/NAME`
    pub name: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum OwnerKind {
    Deployment,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    /// One whose count of ready pods we cannot read, such as a Job or an operator's resource.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnerState {
    pub replicas: u32,
    pub ready: u32,
    /// A Deployment whose rollout has a new pod ready before it ends an old one, if it has one replica.
    pub surges: bool,
    /// As its pod template has it.
    pub restarted_at: Option<String>,
}

/// The owners of the old node's ready pods, each with its ready count before the first eviction.
pub type Baseline = Vec<(Owner, u32)>;

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}
