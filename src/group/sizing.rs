//! Converts between AWS's capacity units and the autoscaler's nodes.

use std::sync::Arc;

use crate::model::{
    discovery::Bounds,
    group::{CapacityUnit, Group, Instance},
    hardware::{InstanceType, Requirements},
};

/// The instance types that a group's weights may depend on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KnownTypes {
    /// What the group would launch.
    pub candidates: Vec<Arc<InstanceType>>,
    /// What it runs now, which may differ.
    pub members: Vec<Arc<InstanceType>>,
}

/// A group's capacity, worked out from one read. Fields are in units unless they say "nodes".
#[derive(Clone, Debug)]
pub struct Sizing {
    pub min: u64,
    pub max: u64,
    pub desired: u64,
    /// The weight of the smallest node that the group can launch.
    pub step: u64,
    /// These two are of the live instances too.
    pub largest: u64,
    pub lightest: u64,
    live: u64,
    /// Weights of the live instances that the desired capacity needs, largest first.
    /// The rest are surplus, such as an instance that AZRebalance has just added.
    needed: Vec<u64>,
}

/// AWS's limits and desired capacity, in nodes. Always `min <= target <= max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub min: u32,
    pub target: u32,
    pub max: u32,
}

impl Sizing {
    pub fn of(group: &Group, bounds: Option<Bounds>, types: &KnownTypes) -> Self {
        let launchable = launchable_weights(group, types);
        let step = launchable.iter().copied().min().unwrap_or(1);
        let mut needed: Vec<u64> = group.live().map(|instance| weight(group, instance, types)).collect();
        needed.sort_unstable_by(|a, b| b.cmp(a));
        let largest = launchable.iter().chain(needed.first()).copied().max().unwrap_or(1);
        let lightest = needed.last().map_or(step, |lightest| step.min(*lightest));
        let (live, desired) = (needed.iter().sum(), u64::from(group.desired));

        let mut kept: u64 = live;
        while let Some(smallest) = needed.pop_if(|smallest| kept - *smallest >= desired) {
            kept -= smallest;
        }

        let (aws_min, aws_max) = (u64::from(group.min), u64::from(group.max.max(group.min)));
        let within_aws = |nodes: u32| (u64::from(nodes) * step).clamp(aws_min, aws_max);
        let (min, max) = bounds.map_or((aws_min, aws_max), |asked| (within_aws(asked.min), within_aws(asked.max)));
        Self { min, max, desired, step, largest, lightest, live, needed }
    }

    /// What the members and `under_way` launches need, if each launch turns out to be of the largest type.
    pub fn committed(&self, under_way: u32) -> u64 {
        self.live.saturating_add(u64::from(under_way).saturating_mul(self.largest))
    }

    /// As [`Self::committed`], if each launch turns out to be of the smallest type.
    pub fn committed_at_least(&self, under_way: u32) -> u64 {
        self.live.saturating_add(u64::from(under_way).saturating_mul(self.step))
    }

    /// How many of the live instances are not surplus.
    pub fn needed_members(&self) -> usize {
        self.needed.len()
    }

    /// The desired capacity, or more where large instances overshoot it.
    pub fn occupied(&self) -> u64 {
        self.desired.max(self.needed.iter().sum())
    }

    /// Nodes that were asked for and have not launched.
    pub fn missing_nodes(&self) -> u32 {
        nodes(self.desired.saturating_sub(self.live).div_ceil(self.step))
    }

    /// How many nodes of the smallest type it takes to fill `units`.
    pub fn nodes_for(&self, units: u32) -> u32 {
        nodes(u64::from(units).div_ceil(self.step))
    }

    /// The desired capacity at which `count` more nodes launch.
    pub fn desired_after_adding(&self, count: u32) -> u64 {
        self.first_addition() + u64::from(count.saturating_sub(1)) * self.step
    }

    /// One step, or more where large instances already cover that step.
    fn first_addition(&self) -> u64 {
        (self.desired + self.step).max(self.needed.iter().sum::<u64>() + 1)
    }

    pub fn size(&self) -> Size {
        let missing = u64::from(self.missing_nodes());
        let target = self.needed.len() as u64 + missing;
        let room = self.max.checked_sub(self.first_addition()).map_or(0, |spare| spare / self.step + 1);
        Size { min: nodes(target - self.removable(missing)), target: nodes(target), max: nodes(target + room) }
    }

    /// Counts on the largest nodes going first: the autoscaler drains a node
    /// before it asks, so we must never have to refuse.
    fn removable(&self, missing: u64) -> u64 {
        if self.min == 0 {
            return self.needed.len() as u64 + missing;
        }
        let mut spare = self.desired.saturating_sub(self.min);
        for (removed, weight) in self.needed.iter().enumerate() {
            let Some(rest) = spare.checked_sub(*weight) else { return removed as u64 };
            spare = rest;
        }
        self.needed.len() as u64 + missing.min(spare / self.step)
    }
}

/// How many units `instance` counts for. If that is unknown, the most that it could.
pub fn weight(group: &Group, instance: &Instance, types: &KnownTypes) -> u64 {
    let name = &*instance.instance_type;
    let by_override = || group.overrides().iter().find(|entry| entry.instance_type.as_deref() == Some(name))?.weight;
    let by_type = || {
        let known = types.candidates.iter().chain(&types.members).find(|known| known.name == name)?;
        units_of_type(group.unit, known)
    };
    match instance.weight.or_else(by_override).or_else(by_type) {
        Some(weight) => u64::from(weight.max(1)),
        // AWS counts an instance that it launched without a weight as one unit.
        None if group.unit == CapacityUnit::Units => 1,
        None => launchable_weights(group, types).into_iter().max().unwrap_or(1),
    }
}

fn launchable_weights(group: &Group, types: &KnownTypes) -> Vec<u64> {
    let required =
        |field| group.overrides().iter().filter_map(move |entry| entry.requirements.as_ref()?.minimum(field));
    let weights: Vec<u32> = match group.unit {
        CapacityUnit::Units => group.overrides().iter().filter_map(|entry| entry.weight).collect(),
        unit if !types.candidates.is_empty() => {
            types.candidates.iter().filter_map(|known| units_of_type(unit, known)).collect()
        }
        CapacityUnit::Vcpu => required(Requirements::VCPUS).collect(),
        CapacityUnit::MemoryMib => required(Requirements::MEMORY_MIB).collect(),
    };
    weights.into_iter().map(|weight| u64::from(weight.max(1))).collect()
}

fn units_of_type(unit: CapacityUnit, instance_type: &InstanceType) -> Option<u32> {
    match unit {
        CapacityUnit::Units => None,
        CapacityUnit::Vcpu => Some(instance_type.vcpus),
        CapacityUnit::MemoryMib => Some(instance_type.memory_mib),
    }
}

/// Sizes cross the wire as `int32`.
fn nodes(count: u64) -> u32 {
    count.min(i32::MAX as u64) as u32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        examples::{group, weighted},
        group::Lifecycle,
    };

    fn size(group: &Group, bounds: Option<(u32, u32)>) -> (u32, u32, u32) {
        let bounds = bounds.map(|(min, max)| Bounds { min, max });
        let size = Sizing::of(group, bounds, &KnownTypes::default()).size();
        (size.min, size.target, size.max)
    }

    #[test]
    fn weights_become_nodes_with_no_phantom() {
        assert_eq!(size(&weighted(4, &[2, 1, 1], &[1, 2]), None), (0, 3, 9));
        assert_eq!(size(&Group { min: 3, ..weighted(6, &[2, 2], &[2, 4]) }, None), (2, 3, 5));
    }

    #[test]
    fn an_increase_launches_a_node_even_where_a_large_instance_overshoots() {
        let sizing = Sizing::of(&weighted(1, &[4], &[1, 4]), None, &KnownTypes::default());
        assert_eq!(sizing.desired_after_adding(1), 5);
    }

    #[test]
    fn vcpu_capacity_counts_nodes_by_their_types() {
        let known = |name: &str, vcpus| Arc::new(InstanceType { name: name.into(), vcpus, ..Default::default() });
        let types = KnownTypes { candidates: vec![known("m5.xlarge", 4)], members: vec![known("m5.large", 2)] };
        let sizing = Sizing::of(&Group { unit: CapacityUnit::Vcpu, max: 16, ..group(8, 2) }, None, &types);
        assert_eq!(sizing.size(), Size { min: 0, target: 3, max: 5 });
        assert_eq!(sizing.desired_after_adding(2), 16);
    }

    #[test]
    fn standby_terminating_and_surplus_instances_are_not_the_target() {
        let mut rolling = group(1, 3);
        rolling.instances[0].state = Lifecycle::Outside;
        rolling.instances[1].state = Lifecycle::Terminating;
        assert_eq!(size(&rolling, None), (0, 1, 10));
        assert_eq!(size(&group(4, 5), None), (0, 4, 10));
    }

    #[test]
    fn flag_limits_give_the_overlap_or_the_nearest_bound_and_hold_the_target() {
        let aws = |desired| Group { min: 2, ..group(desired, desired as usize) };
        assert_eq!(size(&aws(3), Some((0, 5))), (2, 3, 5));
        assert_eq!(size(&aws(10), Some((12, 20))), (10, 10, 10));
        assert_eq!(size(&aws(2), Some((0, 1))), (2, 2, 2));
        assert_eq!(size(&aws(2), Some((4, 6))), (2, 2, 6));
        assert_eq!(size(&aws(8), Some((4, 6))), (4, 8, 8));
    }
}
