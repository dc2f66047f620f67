//! What the cluster says of the Nodes of a group's instances.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::group::InstanceId;

/// Only of the instances that have a Node.
pub type Nodes = BTreeMap<InstanceId, Arc<NodeState>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub name: Arc<str>,
    pub readiness: Readiness,
    pub drainer: Option<Drainer>,
    /// By the Node's own marks, so that a restart does not reset it.
    pub draining_since: Option<Timestamp>,
    /// It has the GPU label and no allocatable GPU. With no group, it would cancel all scaling.
    pub lacks_its_gpu: bool,
    /// It works, but has no providerID. The autoscaler would terminate its instance as unregistered.
    pub is_unmatched: bool,
}

/// Whether a Node takes pods, a cordon aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Ready,
    /// It does not, and is new.
    Starting,
    Unready,
}

/// Who has begun to empty a Node. A cordon alone is nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drainer {
    Autoscaler,
    Provider,
}
