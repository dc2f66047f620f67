//! What was seen on real Nodes, which beats any estimate.
//!
//! `Entry` is also the format of the ConfigMap: add fields with a default, and never rename one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Source, Variant,
    estimate::Machine,
    quantity::Quantity,
    resources::{CPU, MEMORY, PODS, STORAGE, Sizes},
    seen_traits::SeenTraits,
    traits::Traits,
};
use crate::model::{hardware::is_image_alias, is_default};

/// The kubelet's own figures, which are there from a Node's start. Extended resources are [`Traits`].
pub fn is_learnable(resource: &str) -> bool {
    [CPU, MEMORY, PODS, STORAGE].contains(&resource) || is_huge_pages(resource)
}

pub fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

pub type Figures = BTreeMap<String, Quantity>;

/// The machines that an entry speaks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub group: String,
    pub instance_type: String,
    pub image: Option<String>,
    /// The launch template and its version, or the launch configuration. Empty once the group has moved on from it.
    pub launch: String,
    pub volume_gib: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub kind: Kind,
    pub capacity: Figures,
    pub allocatable: Figures,
    /// Only EKS sets the capacity type label by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_capacity_type: bool,
    /// See [`Machine::reserves_fingerprint`]. Sizes are lent only to groups with the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserves: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: Traits,
    /// When a service that manages the group last said so. Two installs may share the ConfigMap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub claimed: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Learned(Vec<Entry>);

impl Kind {
    pub fn of(group: &str, machine: &Machine<'_>) -> Self {
        let Variant { instance_type, spec, image_id, .. } = machine.variant;
        Self {
            group: group.to_owned(),
            instance_type: instance_type.name.clone(),
            image: image_id.as_deref().map(str::to_owned),
            launch: format!("{}:{}", spec.id, spec.revision),
            volume_gib: machine.volume_gib().value,
        }
    }

    /// As it is stored once its group launches the instance type in another way.
    pub fn retired(&self) -> Self {
        Self { group: self.group.clone(), instance_type: self.instance_type.clone(), ..Self::default() }
    }

    fn is_retired(&self) -> bool {
        self.launch.is_empty()
    }

    /// Whether a group that launches this still launches what `seen` was. An unresolved alias may be any image.
    pub fn covers(&self, seen: &Self) -> bool {
        (&self.group, &self.launch, &self.instance_type) == (&seen.group, &seen.launch, &seen.instance_type)
            && (self.image == seen.image || self.image.as_deref().is_some_and(is_image_alias))
    }
}

impl Learned {
    /// Keeps the least of each figure.
    pub fn add(&mut self, seen: Entry) {
        match self.0.iter_mut().find(|entry| entry.kind == seen.kind) {
            Some(entry) => {
                entry.keep_least(&seen);
                entry.traits.merge(&seen.traits);
                entry.claimed = entry.claimed.max(seen.claimed);
                entry.reserves = std::mem::take(&mut entry.reserves).max(seen.reserves);
            }
            None => self.0.push(seen),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|entry| self.add(entry));
    }

    pub fn traits_mut(&mut self, kind: &Kind) -> Option<&mut Traits> {
        self.0.iter_mut().find(|entry| entry.kind == *kind).map(|entry| &mut entry.traits)
    }

    /// With the retired entries of their groups.
    pub fn only(&self, kinds: &BTreeSet<&Kind>) -> Self {
        let groups: BTreeSet<&String> = kinds.iter().map(|kind| &kind.group).collect();
        let is_meant = |kind: &Kind| kinds.contains(kind) || (kind.is_retired() && groups.contains(&kind.group));
        Self(self.0.iter().filter(|entry| is_meant(&entry.kind)).cloned().collect())
    }

    /// Of that group and instance type.
    pub fn has_retired(&self, kind: &Kind) -> bool {
        let retired = kind.retired();
        self.0.iter().any(|entry| entry.kind == retired)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn retain(&mut self, keep: impl FnMut(&mut Entry) -> bool) {
        self.0.retain_mut(keep);
    }

    /// For machines that their groups no longer launch. Their traits stay until a newer Node of their type has settled.
    pub fn retire(&mut self, is_outdated: impl Fn(&Kind) -> bool) {
        let mut outdated: Vec<Entry> =
            self.0.extract_if(.., |entry| !entry.kind.is_retired() && is_outdated(&entry.kind)).collect();
        outdated.retain(|entry| entry.traits.outlast_a_version());
        for Entry { kind, traits, claimed, .. } in outdated {
            let kind = kind.retired();
            let mut traits = traits.for_the_next_version();
            if let Some(earlier) = self.traits_mut(&kind) {
                traits.fill_in_from(earlier);
            }
            self.add(Entry { kind, traits, claimed, ..Entry::default() });
        }
        let settled = self.0.iter().filter(|entry| entry.traits.supersedes);
        let superseded: BTreeSet<Kind> = settled.map(|entry| entry.kind.retired()).collect();
        self.0.retain(|Entry { kind, .. }| !(kind.is_retired() && (superseded.contains(kind) || is_outdated(kind))));
    }

    /// Of those of the group's `machines` that have been seen, and of what it launched before on their types.
    pub fn traits_of<'a>(&'a self, group: &str, machines: &'a [Machine<'_>]) -> SeenTraits<'a> {
        let mut seen = SeenTraits::default();
        for machine in machines.iter().filter(|_| !self.0.is_empty()) {
            let kind = Kind::of(group, machine);
            let is_former =
                |old: &Kind| old.group == group && old.instance_type == kind.instance_type && !kind.covers(old);
            let former =
                self.0.iter().filter(|entry| is_former(&entry.kind)).max_by_key(|entry| entry.traits.changed());
            seen.add(
                machine.variant,
                self.own_entry(&kind).map(|entry| &entry.traits),
                former.map(|entry| &entry.traits),
            );
        }
        seen
    }

    /// The best that is known of `machine`.
    pub fn sizes_of(&self, group: &str, machine: &Machine<'_>, seen: &SeenTraits<'_>) -> Sizes {
        let mut sizes = machine.sizes();
        self.lay_sizes_over(group, machine, &mut sizes);
        seen.lay_resources_over(&mut sizes, machine);
        sizes
    }

    fn own_entry(&self, kind: &Kind) -> Option<&Entry> {
        let covered =
            || self.0.iter().find(|entry| kind.covers(&entry.kind) && kind.volume_gib == entry.kind.volume_gib);
        self.0.iter().find(|entry| entry.kind == *kind).or_else(covered)
    }

    /// Those of `machine`, or else of its like in other groups.
    fn lay_sizes_over(&self, group: &str, machine: &Machine<'_>, sizes: &mut Sizes) {
        let Some(seen) = self.seen_of(group, machine) else { return };
        let is_borrowed = seen.kind.group != group;
        for (ours, figures) in [(&mut sizes.capacity, seen.capacity), (&mut sizes.allocatable, seen.allocatable)] {
            for (name, figure) in figures.into_iter().filter(|(name, _)| is_learnable(name)) {
                // A kubelet reports its own pod limit, though the network that the config describes may offer less.
                let is_capped = ours.get(&name).is_some_and(|stated| {
                    (stated.source == Source::Config || (is_borrowed && machine.customizes(&name)))
                        && stated.value.is_less_than(&figure)
                });
                if !is_capped {
                    ours.insert(name, Source::Learned.of(figure));
                }
            }
        }
    }

    /// None if no Node tells. That another group's has the label says nothing, since EKS may manage that one.
    pub fn lacks_capacity_type(&self, group: &str, machine: &Machine<'_>) -> Option<bool> {
        let kind = Kind::of(group, machine);
        let own = self.own_entry(&kind).map(|seen| seen.lacks_capacity_type);
        own.or_else(|| self.borrow(&kind, machine)?.lacks_capacity_type.then_some(true))
    }

    fn seen_of(&self, group: &str, machine: &Machine<'_>) -> Option<Entry> {
        if self.0.is_empty() {
            return None;
        }
        let kind = Kind::of(group, machine);
        self.own_entry(&kind).map(Entry::without_traits).or_else(|| self.borrow(&kind, machine))
    }

    fn borrow(&self, kind: &Kind, machine: &Machine<'_>) -> Option<Entry> {
        let (image, reserves) = (kind.image.as_ref()?, machine.reserves_fingerprint());
        let alike = self.0.iter().filter(|entry| {
            let theirs = &entry.kind;
            theirs.group != kind.group
                && theirs.instance_type == kind.instance_type
                && theirs.image.as_ref() == Some(image)
                && entry.reserves == reserves
        });
        let usable = alike.map(Entry::without_traits).map(|mut entry| {
            let carries_over = |name: &str, figure: &Quantity| match name {
                STORAGE => entry.kind.volume_gib == kind.volume_gib,
                PODS => !machine.customizes(PODS),
                _ => !is_huge_pages(name) || figure.as_millis() == 0,
            };
            for figures in [&mut entry.capacity, &mut entry.allocatable] {
                figures.retain(|name, figure| carries_over(name, figure));
            }
            entry
        });
        usable.reduce(|mut least, entry| {
            least.keep_least(&entry);
            least
        })
    }
}

impl Entry {
    fn without_traits(&self) -> Self {
        let Self { kind, capacity, allocatable, lacks_capacity_type, .. } = self;
        let (kind, capacity, allocatable) = (kind.clone(), capacity.clone(), allocatable.clone());
        Self { kind, capacity, allocatable, lacks_capacity_type: *lacks_capacity_type, ..Self::default() }
    }

    fn keep_least(&mut self, other: &Self) {
        self.lacks_capacity_type |= other.lacks_capacity_type;
        for (ours, theirs) in [(&mut self.capacity, &other.capacity), (&mut self.allocatable, &other.allocatable)] {
            for (name, figure) in theirs {
                if ours.get(name).is_none_or(|least| figure.is_less_than(least)) {
                    ours.insert(name.clone(), figure.clone());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_settled_node_ends_only_the_retired_traits_of_its_own_instance_type() {
        let kind = |name: &str| Kind { instance_type: name.into(), launch: "lt-1:1".into(), ..Kind::default() };
        let (settled, changed, mut learned) = (kind("m5.large"), kind("m6g.large"), Learned::default());
        for kind in [&settled, &changed] {
            let mut traits = Traits::default();
            (traits.supersedes, traits.labels) = (true, [("a".into(), "1".into())].into());
            learned.add(Entry { kind: kind.clone(), traits, ..Entry::default() });
        }
        learned.retire(|kind| *kind == changed);
        assert_eq!([&settled, &changed].map(|kind| learned.has_retired(kind)), [false, true]);

        learned.retire(|kind| kind.instance_type == changed.instance_type);
        assert!(!learned.has_retired(&changed), "its type is no longer launched");
    }
}
