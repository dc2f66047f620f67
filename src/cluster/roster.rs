//! One group and its Nodes. A change is looked into by group, so other groups add nothing to its cost.

use std::sync::Arc;

use super::store::{KnownNode, Store};
use crate::{
    inventory::Groups,
    model::{group::Instance, node::Nodes},
    view::GroupView,
};

pub struct Roster {
    pub view: Arc<GroupView>,
    /// In the order of the group's instances.
    nodes: Vec<Option<Arc<KnownNode>>>,
}

impl Roster {
    pub fn of(view: Arc<GroupView>, store: &Store) -> Self {
        Self { nodes: view.group.instances.iter().map(|instance| store.node_of(&instance.id)).collect(), view }
    }

    /// Not an instance that is in a warm pool, or that another group has by now.
    fn owns(&self, id: &str, groups: &Groups) -> bool {
        groups.group_of_instance(id).is_some_and(|view| view.name() == self.view.name())
    }

    pub fn members<'a>(&'a self, groups: &'a Groups) -> impl Iterator<Item = (&'a Instance, &'a Arc<KnownNode>)> {
        self.pairs().filter(|(instance, _)| self.owns(&instance.id, groups))
    }

    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    pub fn states(&self) -> Nodes {
        self.pairs().map(|(instance, node)| (instance.id.clone(), Arc::clone(&node.facts.state))).collect()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&Instance, &Arc<KnownNode>)> {
        self.view
            .group
            .instances
            .iter()
            .zip(&self.nodes)
            .filter_map(|(instance, node)| Some((instance, node.as_ref()?)))
    }
}
