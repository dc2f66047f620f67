//! What has been learned, as far as the groups still launch those machines.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Notify;

use crate::{
    inventory::{Freshness, Groups, Inventory, Templates},
    template::learned::{Entry, Kind, Learned},
    view::GroupView,
};

/// Two installs in a namespace share the ConfigMap. Each renews its own groups' entries this often, and an entry
/// that nobody renews is dropped after a month.
const CLAIM_EVERY: SignedDuration = SignedDuration::from_hours(7 * 24);
const FORGET_UNCLAIMED_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone)]
pub struct Lessons {
    freshness: Arc<Freshness>,
    groups: Arc<Groups>,
    templates: Arc<Templates>,
    learned_more: Arc<Notify>,
}

impl Lessons {
    pub fn of(inventory: &Inventory) -> Self {
        let Inventory { freshness, groups, templates, .. } = inventory.clone();
        Self { freshness, groups, templates, learned_more: Arc::default() }
    }

    pub fn all(&self) -> Arc<Learned> {
        self.templates.learned()
    }

    /// As [`Self::update`], for what is not stored yet.
    pub async fn learn(&self, change: impl FnOnce(&mut Learned)) {
        if self.update(change).await {
            self.learned_more.notify_one();
        }
    }

    /// Waits until there is something new to store. For one waiter.
    pub async fn learned_more(&self) {
        self.learned_more.notified().await;
    }

    /// Also retires what is known of machines that a group no longer launches, and drops the groups that nobody manages.
    /// Returns whether anything changed.
    pub async fn update(&self, change: impl FnOnce(&mut Learned)) -> bool {
        let (groups, is_synced) = (self.groups.present(), self.freshness.age().is_some());
        let by_name: BTreeMap<&str, &GroupView> = groups.iter().map(|view| (view.name(), &**view)).collect();
        let change_and_prune = |learned: &mut Learned| {
            change(learned);
            if is_synced {
                learned.retain(|entry| renew(entry, by_name.contains_key(entry.kind.group.as_str())));
                learned
                    .retire(|kind| by_name.get(kind.group.as_str()).is_some_and(|view| !may_still_launch(view, kind)));
            }
        };
        self.templates.update_learned(change_and_prune).await
    }
}

/// Returns whether it is to be kept. A group that is not ours is gone, or is another install's.
fn renew(entry: &mut Entry, is_ours: bool) -> bool {
    let now = Timestamp::now();
    let unclaimed_for = now.duration_since(*entry.claimed.get_or_insert(now));
    if is_ours && unclaimed_for > CLAIM_EVERY {
        entry.claimed = Some(now);
    }
    is_ours || unclaimed_for < FORGET_UNCLAIMED_AFTER
}

fn may_still_launch(view: &GroupView, kind: &Kind) -> bool {
    let description = &view.description;
    // While its launch template cannot be read, there is no telling.
    description.is_partial
        || description.variants.iter().all(|variant| variant.spec.revision.is_empty())
        || description.built.kinds.iter().any(|(now, _)| now.covers(kind) || now.retired() == *kind)
}
