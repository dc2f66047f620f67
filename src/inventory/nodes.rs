//! What the Node watch tells the groups: of the whole cluster, or of the little that has changed.

use std::sync::Arc;

use super::{Groups, Slot};
use crate::{
    group::{machine::messages::Event, member::Member},
    model::{
        group::InstanceId,
        node::{NodeState, Nodes},
    },
};

impl Groups {
    /// The cluster's Nodes by their instances, as the watch last showed them.
    pub fn set_nodes(&self, all: &Nodes, is_in_sync: bool) {
        if is_in_sync {
            self.records.pin(all.iter().filter(|(_, node)| node.lacks_its_gpu).map(|(id, _)| id.clone()).collect());
        }
        for slot in self.slots().values() {
            let view = slot.view();
            let known = view.members.iter().filter_map(|member| all.get_key_value(member.id()));
            self.show_nodes(slot, known.map(|(id, node)| (id.clone(), Arc::clone(node))).collect(), is_in_sync);
        }
    }

    /// One instance's Node has come, changed or gone. Its group hears of that by [`Self::set_nodes_of`].
    pub fn note_node(&self, id: &InstanceId, node: Option<&NodeState>) {
        self.records.set_pinned(id, node.is_some_and(|node| node.lacks_its_gpu));
    }

    pub fn set_nodes_of(&self, group: &str, nodes: Nodes, is_in_sync: bool) {
        if let Some(slot) = self.slot(group) {
            self.show_nodes(&slot, nodes, is_in_sync);
        }
    }

    fn show_nodes(&self, slot: &Arc<Slot>, nodes: Nodes, is_in_sync: bool) {
        let is_news = !slot.contents.lock().machine.membership().has_seen(&nodes, is_in_sync);
        if is_news {
            self.apply(slot, Event::NodesSeen { nodes, is_in_sync });
        }
    }

    pub fn is_shielded(&self, id: &str) -> bool {
        self.group_of_instance(id).is_some_and(|view| view.members.get(id).is_some_and(Member::is_shielded))
    }

    pub fn shielded_count(&self) -> usize {
        self.present().iter().map(|view| view.shielded as usize).sum()
    }
}
