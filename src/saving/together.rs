//! What the moves that drain at the same time must agree on.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::Fleet;
use crate::{
    model::{group::InstanceId, node::Drainer},
    scheduling::simulation::Simulation,
};

pub struct Together<'c, 'a> {
    /// Their pods must all fit.
    pub simulation: Simulation<'c, 'a>,
    /// The sources that have been let go, and have yet to leave.
    pub released: BTreeSet<InstanceId>,
}

impl Together<'_, '_> {
    /// Moves do not end in the order in which they began. So a source goes only while its zone is a largest one.
    pub fn releases(&mut self, fleet: &Fleet<'_, '_>, instance: &InstanceId) -> bool {
        let Some(node) = fleet.node(instance) else { return false };
        let (view, zone) = (&node.group.view, &*node.member.instance.zone);
        let mut sizes: BTreeMap<&str, usize> = view.group.zones.iter().map(|zone| (zone.as_str(), 0)).collect();
        for member in view.members.iter().filter(|member| member.is_live()) {
            let is_going = self.released.contains(member.id()) || member.drainer() == Some(Drainer::Autoscaler);
            let counts = *member.instance.zone != *zone || !is_going;
            sizes.entry(&member.instance.zone).and_modify(|size| *size += usize::from(counts));
        }
        let is_a_largest = sizes.get(zone).is_none_or(|size| Some(size) == sizes.values().max());
        if is_a_largest || view.group.has_suspended("AZRebalance") {
            self.released.insert(instance.clone());
        }
        self.released.contains(instance)
    }
}
