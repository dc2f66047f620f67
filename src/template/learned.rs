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

/// Devices are never learned: a plugin that starts late would teach us zero.
pub const LEARNED_RESOURCES: [&str; 4] = [CPU, MEMORY, PODS, STORAGE];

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
pub struct Entry {
    #[serde(flatten)]
    pub kind: Kind,
    pub capacity: Figures,
    pub allocatable: Figures,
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
        if self.0.is_empty() {
            return;
        }
        let kind = Kind::of(group, machine);
        let own = self.0.iter().find(|entry| entry.kind == kind).cloned();
        let Some(seen) = own.or_else(|| self.borrow(&kind, machine)) else { return };
        for (ours, figures) in [(&mut sizes.capacity, seen.capacity), (&mut sizes.allocatable, seen.allocatable)] {
            let known = figures.into_iter().filter(|(name, _)| LEARNED_RESOURCES.contains(&name.as_str()));
            ours.extend(known.map(|(name, figure)| (name, Source::Learned.of(figure))));
        }
    }

    fn borrow(&self, kind: &Kind, machine: &Machine<'_>) -> Option<Entry> {
        let states_own_pods = machine.pods().source != Source::Assumed;
        let alike = self.0.iter().filter(|entry| {
            let theirs = &entry.kind;
            theirs.group != kind.group && theirs.instance_type == kind.instance_type && theirs.image == kind.image
        });
        let usable = alike.cloned().map(|mut entry| {
            let same_volume = entry.kind.volume_gib == kind.volume_gib;
            for figures in [&mut entry.capacity, &mut entry.allocatable] {
                figures.retain(|name, _| (name != STORAGE || same_volume) && (name != PODS || !states_own_pods));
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
        for (ours, theirs) in [(&mut self.capacity, &other.capacity), (&mut self.allocatable, &other.allocatable)] {
            for (name, figure) in theirs {
                if ours.get(name).is_none_or(|least| figure.is_less_than(least)) {
                    ours.insert(name.clone(), figure.clone());
                }
            }
        }
    }
}
