//! All that we hold for each Node, in one map, so that a deleted Node leaves nothing behind.

use std::collections::BTreeMap;

use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Settings, node::Node, patch::ANNOTATION};
use crate::{
    fleet::group::InstanceId,
    template::{
        learned::{Figures, LEARNED_RESOURCES},
        quantity::Quantity,
    },
};

#[derive(Default)]
pub struct Store {
    pub nodes: BTreeMap<Box<str>, Box<Tracked>>,
    /// Counts the lists. A Node that the latest one lacks was deleted while the watch was down.
    listing: u64,
}

pub struct Tracked {
    pub facts: Facts,
    pub work: Work,
    /// The launch template version that this Node has taught us about.
    pub taught: Option<Box<str>>,
    /// We have said that we gave up on it.
    pub warned: bool,
    resource_version: Box<str>,
    listing: u64,
}

#[derive(Default)]
pub enum Work {
    #[default]
    Idle,
    /// Dropping the job cancels it. `changed` says that the Node has changed since it began.
    Running {
        _job: AbortOnDropHandle<()>,
        changed: bool,
    },
    /// Waiting for the watch to show the result. Like the next, it is left
    /// alone until the Node changes, or the next resync.
    Done,
    GivenUp,
}

#[derive(PartialEq)]
pub struct Facts {
    pub uid: Box<str>,
    pub instance: Option<InstanceId>,
    pub hinted_instance: Option<InstanceId>,
    pub ready: bool,
    pub has_startup_taint: bool,
    /// Capacity, then allocatable, in the order of [`LEARNED_RESOURCES`].
    sizes: [[Option<Box<str>>; 4]; 2],
    /// Only with `--sync-labels`. One string of JSON is a third of the size of a map.
    labels: Box<str>,
    pub annotation: Option<Box<str>>,
}

impl Facts {
    fn of(node: &Node, settings: &Settings) -> Self {
        let sizes = [&node.status.capacity, &node.status.allocatable];
        let synced = Some(node).filter(|node| settings.sync_labels && node.instance_id().is_some());
        Self {
            uid: node.uid().unwrap_or_default().into(),
            instance: node.instance_id().map(Into::into),
            hinted_instance: node.hinted_instance_id().map(Into::into),
            ready: node.is_ready(),
            has_startup_taint: settings.initialize.as_deref().is_some_and(|key| node.has_taint(key)),
            sizes: sizes.map(|all| LEARNED_RESOURCES.map(|name| all.get(name).map(|text| text.as_str().into()))),
            labels: synced
                .and_then(|node| serde_json::to_string(node.labels()).ok())
                .unwrap_or_default()
                .as_str()
                .into(),
            annotation: synced.and_then(|node| node.annotations().get(ANNOTATION)).map(|text| text.as_str().into()),
        }
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_str(&self.labels).unwrap_or_default()
    }

    /// Capacity and allocatable. A zero is a figure that the kubelet has not measured yet.
    pub fn figures(&self) -> [Figures; 2] {
        self.sizes.each_ref().map(|texts| {
            let parsed = LEARNED_RESOURCES
                .iter()
                .zip(texts)
                .filter_map(|(name, text)| Some((*name, text.as_deref()?.parse::<Quantity>().ok()?)));
            parsed
                .filter(|(_, figure)| figure.as_millis() > 0)
                .map(|(name, figure)| (name.to_owned(), figure))
                .collect()
        })
    }
}

impl Store {
    /// Returns whether anything that we keep has changed.
    pub fn apply(&mut self, node: &Node, settings: &Settings) -> bool {
        let (name, facts, listing) = (node.name_any(), Facts::of(node, settings), self.listing);
        let resource_version: Box<str> = node.resource_version().unwrap_or_default().into();
        let Some(known) = self.nodes.get_mut(name.as_str()).filter(|known| known.facts.uid == facts.uid) else {
            self.nodes.insert(
                name.into(),
                Box::new(Tracked { facts, work: Work::Idle, taught: None, warned: false, resource_version, listing }),
            );
            return true;
        };
        if known.resource_version != resource_version {
            match &mut known.work {
                Work::Running { changed, .. } => *changed = true,
                other => *other = Work::Idle,
            }
        }
        (known.resource_version, known.listing) = (resource_version, listing);
        std::mem::replace(&mut known.facts, facts) != known.facts
    }

    pub fn begin_listing(&mut self) {
        self.listing += 1;
    }

    pub fn end_listing(&mut self) {
        self.nodes.retain(|_, known| known.listing == self.listing);
    }

    pub fn wake_resting(&mut self) {
        for known in self.nodes.values_mut().filter(|known| matches!(known.work, Work::Done | Work::GivenUp)) {
            known.work = Work::Idle;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(name: &str, uid: &str, version: &str) -> Node {
        serde_json::from_value(serde_json::json!({"metadata": {"name": name, "uid": uid, "resourceVersion": version}}))
            .unwrap()
    }

    #[tokio::test]
    async fn a_node_deleted_while_the_watch_was_down_goes_with_its_job() {
        let (mut store, settings) = (Store::default(), Settings::default());
        store.apply(&node("stays", "1", "1"), &settings);
        store.apply(&node("goes", "2", "1"), &settings);
        let (alive, ended) = tokio::sync::oneshot::channel::<()>();
        let job = tokio::spawn(async move {
            std::future::pending::<()>().await;
            drop(alive);
        });
        store.nodes.get_mut("goes").unwrap().work = Work::Running { _job: AbortOnDropHandle::new(job), changed: false };

        store.begin_listing();
        store.apply(&node("stays", "1", "1"), &settings);
        assert_eq!(store.nodes.len(), 2, "a half-done list removes nothing");
        store.end_listing();
        assert_eq!(store.nodes.keys().map(|name| &**name).collect::<Vec<_>>(), ["stays"]);
        assert!(ended.await.is_err());
    }

    #[test]
    fn a_resting_node_is_tried_again_only_when_it_changes() {
        let (mut store, settings) = (Store::default(), Settings::default());
        store.apply(&node("a", "1", "1"), &settings);
        store.nodes.get_mut("a").unwrap().work = Work::GivenUp;
        store.apply(&node("a", "1", "1"), &settings);
        assert!(matches!(store.nodes["a"].work, Work::GivenUp));
        store.apply(&node("a", "1", "2"), &settings);
        assert!(matches!(store.nodes["a"].work, Work::Idle));
    }
}
