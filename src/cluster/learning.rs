//! Learns what a group's nodes really offer, from its Ready members.

use std::collections::BTreeMap;

use super::{Cluster, store::Tracked};
use crate::{
    inventory::{Inventory, view::GroupView},
    template::learned::{Entry, Kind, Learned},
};

impl Cluster {
    pub(super) async fn learn(&self) {
        let mut learned = self.learned.lock().clone();
        for known in self.store.lock().nodes.values_mut().filter(|known| known.facts.ready) {
            if let Some(entry) = self.lesson_of(known) {
                learned.add(entry);
            }
        }
        forget_outdated(&self.inventory, &mut learned);
        if std::mem::replace(&mut *self.learned.lock(), learned.clone()) != learned {
            self.learned_more.notify_one();
        }
        self.inventory.set_learned(learned).await;
    }

    /// A node from an earlier launch template version says nothing about the next one.
    fn lesson_of(&self, known: &mut Tracked) -> Option<Entry> {
        let id = known.facts.instance.as_deref()?;
        let view = self.inventory.group_of_instance(id)?;
        let (member, description) = (view.group.live_instance(id)?, &view.description);
        let (variant, kind) = description.variants.iter().zip(&description.built.kinds).find(|(variant, _)| {
            let revision = variant.spec.revision.as_str();
            let image = variant.image_id.as_ref().filter(|image| image.starts_with("ami-"));
            variant.instance_type.name == *member.instance_type
                && (revision.is_empty() || member.revision.as_deref().is_none_or(|own| own == revision))
                && member.image.as_ref().zip(image).is_none_or(|(own, current)| own == current)
        })?;
        // AWS does not always say which version an instance came from.
        if !variant.spec.revision.is_empty()
            && **known.taught.get_or_insert_with(|| kind.launch.as_str().into()) != kind.launch
        {
            return None;
        }
        let [capacity, allocatable] = known.facts.figures();
        Some(Entry { kind: kind.clone(), capacity, allocatable, lacks_capacity_type: !known.facts.has_capacity_type })
    }
}

/// Drops what was learned of groups that are gone, and of machines that a group no longer launches.
pub fn forget_outdated(inventory: &Inventory, learned: &mut Learned) {
    if inventory.freshness.age().is_none() {
        return;
    }
    let groups = inventory.present_groups();
    let by_name: BTreeMap<&str, &GroupView> = groups.iter().map(|view| (view.name(), &**view)).collect();
    learned.retain(|kind| by_name.get(kind.group.as_str()).is_some_and(|view| may_still_launch(view, kind)));
}

fn may_still_launch(view: &GroupView, kind: &Kind) -> bool {
    // While its launch template cannot be read, there is no telling.
    view.description.variants.iter().all(|variant| variant.spec.revision.is_empty())
        || view.description.built.kinds.iter().any(|now| {
            (&now.launch, &now.instance_type, &now.image) == (&kind.launch, &kind.instance_type, &kind.image)
        })
}
