//! What the cluster says of the Nodes of a group's instances.

use std::collections::BTreeMap;

use super::group::{Instance, InstanceId, Lifecycle};

/// Only of the instances that have a Node.
pub type Nodes = BTreeMap<InstanceId, NodeState>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// It is new, and does not take pods yet.
    pub is_starting: bool,
    pub drainer: Option<Drainer>,
    /// Its replacement is on its way, and will be idle until we drain this one.
    pub awaits_replacement: bool,
    /// It has the GPU label and no allocatable GPU. With no group, it would cancel all scaling.
    pub lacks_its_gpu: bool,
}

/// Who has begun to empty a Node. A cordon alone is nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drainer {
    Autoscaler,
    Provider,
}

/// Whether the autoscaler is told which group a Node is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Belonging {
    Belongs,
    /// It would mask its replacement, and an autoscaler that starts would open it to pods again.
    Disowned,
    /// The autoscaler that drains it looks it up once more. One that starts must not open it to pods again.
    DisownedAtStartUp,
}

impl NodeState {
    pub fn belonging(self, instance: &Instance) -> Belonging {
        match (self.drainer, instance.state) {
            _ if self.lacks_its_gpu => Belonging::Belongs,
            (Some(Drainer::Autoscaler), Lifecycle::Terminating) => Belonging::DisownedAtStartUp,
            (Some(Drainer::Provider), _) | (None, Lifecycle::Terminating) => Belonging::Disowned,
            (Some(Drainer::Autoscaler) | None, _) => Belonging::Belongs,
        }
    }
}
