//! Learns what a group's nodes really offer, from its Ready members.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use tokio::sync::Notify;

use super::store::{Facts, KnownNode};
use crate::{
    inventory::{Freshness, Groups, Inventory, Templates, view::GroupView},
    template::learned::{Entry, Kind, Learned},
};

pub struct Learner {
    lessons: Lessons,
    learned_more: Arc<Notify>,
    /// By a Node's uid: the launch template version that it has taught us about.
    taught: HashMap<Arc<str>, Box<str>>,
}

impl Learner {
    pub fn new(lessons: Lessons, learned_more: Arc<Notify>) -> Self {
        Self { lessons, learned_more, taught: HashMap::new() }
    }

    /// `nodes` are all that the cluster has.
    pub async fn learn_from(&mut self, nodes: &[Arc<KnownNode>]) {
        self.forget_absent(nodes);
        let mut seen = Learned::default();
        for node in nodes.iter().filter(|node| node.facts.ready) {
            if let Some(entry) = self.lesson_of(&node.facts) {
                seen.add(entry);
            }
        }
        if self.lessons.update(|learned| learned.merge(seen)).await {
            self.learned_more.notify_one();
        }
    }

    fn forget_absent(&mut self, nodes: &[Arc<KnownNode>]) {
        let present: HashSet<&str> = nodes.iter().map(|node| &*node.facts.uid).collect();
        self.taught.retain(|uid, _| present.contains(&**uid));
    }

    /// A node from an earlier launch template version says nothing about the next one.
    fn lesson_of(&mut self, facts: &Facts) -> Option<Entry> {
        let id = facts.instance.as_deref()?;
        let view = self.lessons.groups.group_of_instance(id)?;
        let (member, description) = (view.group.live_instance(id)?, &view.description);
        let (variant, kind) = description.variants.iter().zip(&description.built.kinds).find(|(variant, _)| {
            let revision = variant.spec.revision.as_str();
            let image = variant.image_id.as_ref().filter(|image| image.starts_with("ami-"));
            variant.instance_type.name == *member.instance_type
                && (revision.is_empty() || member.revision.as_deref().is_none_or(|own| own == revision))
                && member.image.as_ref().zip(image).is_none_or(|(own, current)| own == current)
        })?;
        // AWS does not always say which version an instance came from.
        if !variant.spec.revision.is_empty() {
            let first_taught = self.taught.entry(Arc::clone(&facts.uid)).or_insert_with(|| kind.launch.as_str().into());
            if **first_taught != kind.launch {
                return None;
            }
        }
        let [capacity, allocatable] = facts.figures();
        Some(Entry { kind: kind.clone(), capacity, allocatable, lacks_capacity_type: !facts.has_capacity_type })
    }
}

/// What has been learned, as far as the groups still launch those machines.
#[derive(Clone)]
pub struct Lessons {
    freshness: Arc<Freshness>,
    groups: Arc<Groups>,
    templates: Arc<Templates>,
}

impl Lessons {
    pub fn of(inventory: &Inventory) -> Self {
        let Inventory { freshness, groups, templates, .. } = inventory.clone();
        Self { freshness, groups, templates }
    }

    pub fn all(&self) -> Arc<Learned> {
        self.templates.learned()
    }

    /// Also drops what is known of groups that are gone, and of machines that a group no longer launches.
    /// Returns whether anything changed.
    pub async fn update(&self, change: impl FnOnce(&mut Learned)) -> bool {
        let (groups, is_synced) = (self.groups.present(), self.freshness.age().is_some());
        let by_name: BTreeMap<&str, &GroupView> = groups.iter().map(|view| (view.name(), &**view)).collect();
        let change_and_prune = |learned: &mut Learned| {
            change(learned);
            learned.retain(|kind| {
                !is_synced || by_name.get(kind.group.as_str()).is_some_and(|view| may_still_launch(view, kind))
            });
        };
        self.templates.update_learned(change_and_prune).await
    }
}

fn may_still_launch(view: &GroupView, kind: &Kind) -> bool {
    // While its launch template cannot be read, there is no telling.
    view.description.variants.iter().all(|variant| variant.spec.revision.is_empty())
        || view.description.built.kinds.iter().any(|now| {
            (&now.launch, &now.instance_type, &now.image) == (&kind.launch, &kind.instance_type, &kind.image)
        })
}
