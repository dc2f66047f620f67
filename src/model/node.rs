//! What the cluster says of the Nodes of a group's instances.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{drain_record::Marks, group::InstanceId};

/// After an outage of the control plane, every Node can be unknown for a moment.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// Only of the instances that have a Node.
pub type Nodes = BTreeMap<InstanceId, Arc<NodeState>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub created: Timestamp,
    pub readiness: Readiness,
    pub condition: Condition,
    pub condition_since: Timestamp,
    pub is_unschedulable: bool,
    pub marks: Marks,
    /// The autoscaler is told not to scale it down.
    pub is_kept: bool,
    pub undisturbed_until: Option<Timestamp>,
    pub is_in_eks_update: bool,
    /// kOps or another tool has marked it for a roll of its own.
    pub is_in_anothers_roll: bool,
    /// By the annotation `asg-provider/replace`.
    pub is_asked_to_go: bool,
    /// The value of our taint that makes the scheduler prefer other Nodes, which tells the install that set it.
    pub avoided_by: Option<Box<str>>,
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

/// A Node's Ready condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Ready,
    NotReady,
    /// Its kubelet has stopped reporting.
    Unknown,
}

/// Who has begun to empty a Node. A cordon alone is nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drainer {
    Autoscaler,
    Provider,
}

impl NodeState {
    pub fn is_avoided(&self) -> bool {
        self.avoided_by.is_some()
    }

    pub fn is_dead(&self, now: Timestamp) -> bool {
        self.condition == Condition::Unknown && now.duration_since(self.condition_since) >= DEAD_AFTER
    }
}
