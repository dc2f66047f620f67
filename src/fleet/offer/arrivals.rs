//! Which of a group's members have become Nodes that take pods, as far as the Node watch has shown.

use std::collections::HashSet;

use crate::fleet::{
    group::{Group, Instance, InstanceId},
    node::{Belonging, Nodes},
};

#[derive(Debug, Default)]
pub struct Arrivals {
    /// None without a Node watch that is in sync.
    nodes: Option<Nodes>,
    /// One that turns unready later, or loses its Node, is not on its way for that.
    arrived: HashSet<InstanceId>,
}

impl Arrivals {
    pub fn see(&mut self, nodes: Option<Nodes>, group: &Group) {
        let members: HashSet<&InstanceId> = group.instances.iter().map(|instance| &instance.id).collect();
        self.arrived.retain(|id| members.contains(id));
        self.arrived.extend(nodes.iter().flatten().filter(|(_, node)| !node.is_starting).map(|(id, _)| id.clone()));
        self.nodes = nodes;
    }

    pub fn nodes(&self) -> Option<&Nodes> {
        self.nodes.as_ref()
    }

    pub fn is_incoming(&self, member: &Instance) -> bool {
        !self.arrived.contains(&member.id) && !self.is_in_a_drain(member)
    }

    pub fn is_in_a_drain(&self, member: &Instance) -> bool {
        self.nodes.as_ref().and_then(|nodes| nodes.get(&member.id)?.drainer).is_some()
    }

    pub fn awaits_replacement(&self, member: &Instance) -> bool {
        self.nodes.as_ref().and_then(|nodes| nodes.get(&member.id)).is_some_and(|node| node.awaits_replacement)
    }

    pub fn belonging(&self, instance: &Instance) -> Belonging {
        let node = self.nodes.as_ref().and_then(|nodes| nodes.get(&instance.id));
        node.map_or(Belonging::Belongs, |node| node.belonging(instance))
    }
}
