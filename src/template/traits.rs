//! What the Nodes of one kind have in common, beyond their sizes.
//!
//! This is also part of the ConfigMap's format: add fields with a default, and never rename one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    learned::Figures,
    portrait::{Member, Portrait},
    resources::NVIDIA_GPU,
};
use crate::model::{hardware::Device, is_default};

/// Keys can be per node too. With more than this on record, no further label is learned.
const MAX_REMEMBERED_KEYS: usize = 128;
const HARDWARE_LABELS: [&str; 7] =
    ["nvidia.com/", "amd.com/", "habana.ai/", "feature.node.kubernetes.io/", "instance", "gpu", "accelerator"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Traits {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// The least count of each, and never zero.
    #[serde(skip_serializing_if = "is_default")]
    pub extended: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub features: BTreeSet<String>,
    /// What they request together. None until some have been seen, or expected and not seen.
    #[serde(skip_serializing_if = "is_default")]
    pub static_pods: Option<Figures>,
    /// No member offers `nvidia.com/gpu`, as with DRA.
    #[serde(skip_serializing_if = "is_default")]
    pub offers_no_gpu: bool,
    /// A member has settled or been scaled down while its instance type had retired traits, which no longer count since.
    #[serde(skip_serializing_if = "is_default")]
    pub supersedes: bool,
    /// Labels that were seen with two values, or were taken off a Node. They are never learned again.
    #[serde(skip_serializing_if = "is_default")]
    unsteady: BTreeSet<String>,
    /// Labels and resources that a member left without. Each is learned only once a Node newer than this has it.
    #[serde(skip_serializing_if = "is_default")]
    unshared: BTreeMap<String, Timestamp>,
    /// Of two replicas' records, the later one counts.
    #[serde(skip_serializing_if = "is_default")]
    changed: Option<Timestamp>,
}

/// A member with only the labels that may be learned.
struct Seen<'a> {
    member: &'a Member,
    labels: BTreeMap<&'a String, &'a String>,
}

impl Traits {
    /// `before` are the members at the last call. `is_learnable` judges a label.
    pub fn follow(&mut self, before: &[Member], now: &[Member], is_learnable: impl Fn(&Portrait, &str, &str) -> bool) {
        let (before, now) = (see(before, &is_learnable), see(now, &is_learnable));
        self.note_unsteady(&before, &now);
        self.note_unshared(&before, &now);
        if !now.is_empty() {
            self.take_shared(&now);
        }
        self.labels.retain(|key, _| !self.unsteady.contains(key));
    }

    /// A young member's mirror pods may not be there yet, so it can only add to what is known.
    pub fn note_static_pods(&mut self, mut requests: Figures, is_settled: bool, expects_some: bool) {
        for (name, known) in self.static_pods.iter().flatten().filter(|_| !is_settled) {
            if requests.get(name).is_none_or(|seen| seen.is_less_than(known)) {
                requests.insert(name.clone(), known.clone());
            }
        }
        if !requests.is_empty() || (is_settled && (expects_some || self.static_pods.is_some())) {
            self.static_pods = Some(requests);
        }
    }

    /// For a kind whose machines have NVIDIA's GPUs.
    pub fn note_gpus(&mut self, members: &[Member]) {
        let is_decided = self.offers_no_gpu || members.iter().any(Member::is_settled);
        let offers_one = |member: &Member| member.portrait.extended.get(NVIDIA_GPU).is_some_and(|count| *count > 0);
        self.offers_no_gpu = is_decided && !self.extended.contains_key(NVIDIA_GPU) && !members.iter().any(offers_one);
    }

    pub fn merge(&mut self, other: &Self) {
        if other.changed > self.changed {
            self.clone_from(other);
        }
    }

    pub fn changed(&self) -> Option<Timestamp> {
        self.changed
    }

    /// Only what a pod may depend on.
    pub fn for_the_next_version(&self) -> Self {
        let Self { labels, extended, features, changed, .. } = self.clone();
        Self { labels, extended, features, changed, ..Self::default() }
    }

    pub fn fill_in_from(&mut self, earlier: &Self) {
        self.labels = earlier.labels.clone().into_iter().chain(std::mem::take(&mut self.labels)).collect();
        self.extended = earlier.extended.clone().into_iter().chain(std::mem::take(&mut self.extended)).collect();
        self.features.extend(earlier.features.iter().cloned());
    }

    pub fn outlast_a_version(&self) -> bool {
        !(self.labels.is_empty() && self.extended.is_empty() && self.features.is_empty())
    }

    /// Without what tells of the hardware.
    pub fn for_another_type(mut self) -> Self {
        self.labels.retain(|key, _| !HARDWARE_LABELS.iter().any(|part| key.contains(part)));
        self.extended.retain(|name, _| !name.starts_with("vpc.amazonaws.com/"));
        self
    }

    /// What both have.
    pub fn common(mut self, other: &Self) -> Self {
        self.labels.retain(|key, value| other.labels.get(key) == Some(value));
        self.extended = least([&self.extended, &other.extended]);
        self.features.retain(|feature| other.features.contains(feature));
        self.offers_no_gpu |= other.offers_no_gpu;
        self.static_pods = self.static_pods.or_else(|| other.static_pods.clone());
        self
    }

    pub fn update(&mut self, now: Timestamp, change: impl FnOnce(&mut Self)) {
        let earlier = self.clone();
        change(self);
        if *self != earlier {
            // Later than the record that it was made from, whatever another replica's clock says.
            let just_after = earlier.changed.and_then(|at| at.checked_add(jiff::SignedDuration::from_millis(1)).ok());
            self.changed = just_after.max(Some(now));
        }
    }

    fn note_unsteady(&mut self, before: &[Seen<'_>], now: &[Seen<'_>]) {
        let mut values: BTreeMap<&String, &String> = self.labels.iter().collect();
        let mut found = BTreeSet::new();
        for (key, value) in now.iter().flat_map(|seen| &seen.labels) {
            found.extend((values.entry(key).or_insert(value) != value).then_some(*key));
        }
        let present: BTreeMap<&str, &Portrait> =
            now.iter().map(|seen| (&*seen.member.uid, &*seen.member.portrait)).collect();
        for (old, new) in before.iter().filter_map(|old| Some((old, present.get(&*old.member.uid)?))) {
            found.extend(
                old.labels.iter().filter(|(key, value)| new.labels.get(**key) != Some(value)).map(|(key, _)| *key),
            );
        }
        let found: Vec<String> = found.into_iter().cloned().collect();
        for key in found {
            self.labels.remove(&key);
            if self.unsteady.len() < MAX_REMEMBERED_KEYS {
                self.unsteady.insert(key);
            }
        }
    }

    /// Or a label that someone put on one Node would be learned as the others left.
    fn note_unshared(&mut self, before: &[Seen<'_>], now: &[Seen<'_>]) {
        let Some(newest) = now.iter().map(|seen| seen.member.created).max() else { return };
        let present: BTreeSet<&str> = now.iter().map(|seen| &*seen.member.uid).collect();
        let departed: Vec<&Seen<'_>> = before.iter().filter(|old| !present.contains(&*old.member.uid)).collect();
        if departed.is_empty() {
            return;
        }
        let names: BTreeSet<&String> = now.iter().flat_map(Seen::names).collect();
        // A member without its type's device was broken.
        for name in names.into_iter().filter(|name| Device::ALL.iter().all(|device| device.resource_name() != *name)) {
            let is_learned = self.labels.contains_key(name) || self.extended.contains_key(name);
            let was_lacking = departed.iter().any(|old| old.names().all(|own| own != name));
            if was_lacking && !is_learned && self.unshared.len() < MAX_REMEMBERED_KEYS {
                self.unshared.insert(name.clone(), newest);
            }
        }
    }

    /// Young members count only where there is no settled one, and then take nothing away that none of them has yet.
    fn take_shared(&mut self, now: &[Seen<'_>]) {
        let has_settled = now.iter().any(|seen| seen.member.is_settled());
        let witnesses: Vec<&Seen<'_>> = now.iter().filter(|seen| seen.member.is_settled() == has_settled).collect();
        let portraits = || witnesses.iter().map(|seen| &*seen.member.portrait);
        let Some((first, others)) = witnesses.split_first() else { return };
        let has_it = |seen: &Seen<'_>, name: &String| seen.names().any(|own| own == name);
        self.unshared.retain(|name, since| !now.iter().any(|seen| seen.member.created > *since && has_it(seen, name)));

        let is_full = self.unsteady.len().max(self.unshared.len()) >= MAX_REMEMBERED_KEYS;
        let mut labels = first.labels.clone();
        labels.retain(|key, value| others.iter().all(|other| other.labels.get(key) == Some(value)));
        labels.retain(|key, _| !self.unshared.contains_key(*key) && (!is_full || self.labels.contains_key(*key)));
        self.labels.retain(|key, _| !has_settled && portraits().all(|portrait| !portrait.labels.contains_key(key)));
        self.labels.extend(labels.into_iter().map(|(key, value)| (key.clone(), value.clone())));

        let mut extended = least(portraits().map(|portrait| &portrait.extended));
        extended.retain(|name, count| *count > 0 && !self.unshared.contains_key(name));
        // A plugin that restarts reports zero for a while.
        self.extended.retain(|name, _| {
            let counts = || portraits().map(|portrait| portrait.extended.get(name));
            counts().all(|count| count.is_some())
                || (!has_settled && counts().all(|count| count.is_none_or(|count| *count == 0)))
        });
        self.extended.extend(extended);

        self.features.clone_from(&first.member.portrait.features);
        self.features.retain(|feature| portraits().all(|portrait| portrait.features.contains(feature)));
    }
}

impl<'a> Seen<'a> {
    fn names(&self) -> impl Iterator<Item = &'a String> {
        self.labels.keys().copied().chain(self.member.portrait.extended.keys())
    }
}

fn see<'a>(members: &'a [Member], is_learnable: &impl Fn(&Portrait, &str, &str) -> bool) -> Vec<Seen<'a>> {
    let seen = |member: &'a Member| {
        let labels = member.portrait.labels.iter().filter(|(key, value)| is_learnable(&member.portrait, key, value));
        Seen { member, labels: labels.collect() }
    };
    members.iter().map(seen).collect()
}

/// Only of the names that all have.
fn least<'a>(all: impl IntoIterator<Item = &'a BTreeMap<String, u64>>) -> BTreeMap<String, u64> {
    let mut all = all.into_iter();
    let mut least = all.next().cloned().unwrap_or_default();
    for other in all {
        least.retain(|name, count| other.get(name).inspect(|theirs| *count = (**theirs).min(*count)).is_some());
    }
    least
}
