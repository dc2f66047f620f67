//! Sizes seen on real Nodes, which beat any estimate.
//!
//! `Entry` is also the format of the ConfigMap: add fields with a default, and never rename one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Source, Variant,
    estimate::Machine,
    quantity::Quantity,
    resources::{CPU, MEMORY, PODS, STORAGE, Sizes},
};

/// Devices are never learned: a plugin that starts late would teach us zero. Huge pages
/// are, even at zero: the autoscaler balances only nodes with the same resource names.
pub fn is_learnable(resource: &str) -> bool {
    [CPU, MEMORY, PODS, STORAGE].contains(&resource) || is_huge_pages(resource)
}

pub fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

pub type Figures = BTreeMap<String, Quantity>;

/// The machines that an entry speaks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub group: String,
    pub instance_type: String,
    pub image: Option<String>,
    /// The launch template and its version, or the launch configuration.
    pub launch: String,
    pub volume_gib: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub kind: Kind,
    pub capacity: Figures,
    pub allocatable: Figures,
    /// Only EKS sets the capacity type label by itself.
    #[serde(default, skip_serializing_if = "crate::fleet::is_default")]
    pub lacks_capacity_type: bool,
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
}

impl Learned {
    /// Keeps the least of each figure.
    pub fn add(&mut self, seen: Entry) {
        match self.0.iter_mut().find(|entry| entry.kind == seen.kind) {
            Some(entry) => entry.keep_least(&seen),
            None => self.0.push(seen),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|entry| self.add(entry));
    }

    pub fn retain(&mut self, keep: impl Fn(&Kind) -> bool) {
        self.0.retain(|entry| keep(&entry.kind));
    }

    /// Lays what was seen of `machine`, or else of its like in other groups, over `sizes`.
    pub fn apply(&self, group: &str, machine: &Machine<'_>, sizes: &mut Sizes) {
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

    pub fn lacks_capacity_type(&self, group: &str, machine: &Machine<'_>) -> bool {
        self.seen_of(group, machine).is_some_and(|seen| seen.lacks_capacity_type)
    }

    fn seen_of(&self, group: &str, machine: &Machine<'_>) -> Option<Entry> {
        if self.0.is_empty() {
            return None;
        }
        let kind = Kind::of(group, machine);
        self.0.iter().find(|entry| entry.kind == kind).cloned().or_else(|| self.borrow(&kind, machine))
    }

    fn borrow(&self, kind: &Kind, machine: &Machine<'_>) -> Option<Entry> {
        let image = kind.image.as_ref()?;
        let alike = self.0.iter().filter(|entry| {
            let theirs = &entry.kind;
            theirs.group != kind.group
                && theirs.instance_type == kind.instance_type
                && theirs.image.as_ref() == Some(image)
        });
        let usable = alike.cloned().map(|mut entry| {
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
