//! All that we hold for each Node, in one map, so that a deleted Node leaves nothing behind.

use std::collections::BTreeMap;

use kube::ResourceExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Settings, node::Node, patch::ANNOTATION};
use crate::{
    fleet::group::InstanceId,
    template::{
        declared::CAPACITY_TYPE_LABEL,
        learned::{Figures, is_huge_pages, is_learnable},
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
    /// We have logged that we gave up on it, or what a dry run would do to it.
    pub reported: bool,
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
    pub has_capacity_type: bool,
    /// Capacity, then allocatable, each as `name=figure` with spaces between.
    sizes: [Box<str>; 2],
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
            has_capacity_type: node.labels().contains_key(CAPACITY_TYPE_LABEL),
            sizes: sizes.map(|all| {
                let pairs =
                    all.iter().filter(|(name, _)| is_learnable(name)).map(|(name, figure)| format!("{name}={figure}"));
                pairs.collect::<Vec<_>>().join(" ").into()
            }),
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
        self.sizes.each_ref().map(|text| {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            let parsed = pairs.filter_map(|(name, figure)| Some((name.to_owned(), figure.parse::<Quantity>().ok()?)));
            parsed.filter(|(name, figure)| figure.as_millis() > 0 || is_huge_pages(name)).collect()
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
                Box::new(Tracked { facts, work: Work::Idle, taught: None, reported: false, resource_version, listing }),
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
