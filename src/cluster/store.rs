//! The cluster's Nodes, by name and by instance, and which of them have changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Settings,
    facts::{Facts, Reader},
    node::Node,
};
use crate::{
    inventory::Inventory,
    model::{group::InstanceId, node::NodeState},
};

#[derive(Default)]
pub struct Store {
    reader: Reader,
    contents: Mutex<Contents>,
    changed: Notify,
}

#[derive(Default)]
struct Contents {
    nodes: BTreeMap<Arc<str>, Listed>,
    /// Each Node's likely instance, and its name.
    by_instance: BTreeSet<(InstanceId, Arc<str>)>,
    unidentified: usize,
    /// The instances whose Node has a disruption's record or is avoided, and its name.
    marked: BTreeSet<(InstanceId, Arc<str>)>,
    changes: Changes,
    /// Counts the lists. A Node that the latest one lacks was deleted while the watch was down.
    listing: u64,
    is_listed_whole: bool,
    is_watch_failing: bool,
}

/// Since they were last taken.
#[derive(Default)]
pub struct Changes {
    /// Those whose Node has come, gone or changed.
    pub instances: HashSet<InstanceId>,
    /// A list has begun or ended, or the watch has failed or recovered.
    pub concern_all: bool,
}

struct Listed {
    node: Arc<KnownNode>,
    listing: u64,
}

/// A Node as the watch last showed it.
pub struct KnownNode {
    pub name: Arc<str>,
    /// Its resource version, which also moves when none of the facts do.
    pub version: Box<str>,
    pub facts: Facts,
}

impl Store {
    pub fn new(settings: &Settings, inventory: &Inventory) -> Self {
        let fleet = inventory.settings.now();
        let reader = Reader {
            clock: fleet.clock,
            startup_taint: settings.startup_taint.clone(),
            all_startup_taints: Arc::new(fleet.templates.startup_taints.clone()).into(),
            keeps_labels: settings.sync_labels,
            ..Reader::default()
        };
        Self { reader, contents: Mutex::default(), changed: Notify::new() }
    }

    /// For the Nodes that are read from now on.
    pub(super) fn set_startup_taints(&self, keys: Vec<String>) {
        self.reader.all_startup_taints.store(Arc::new(keys));
    }

    pub fn get(&self, name: &str) -> Option<Arc<KnownNode>> {
        self.contents.lock().nodes.get(name).map(|listed| Arc::clone(&listed.node))
    }

    pub fn all(&self) -> Vec<Arc<KnownNode>> {
        self.contents.lock().nodes.values().map(|listed| Arc::clone(&listed.node)).collect()
    }

    pub fn count(&self) -> usize {
        self.contents.lock().nodes.len()
    }

    /// A Node that names the instance counts before one that only hints at it, and then a Ready one.
    pub fn node_of(&self, id: &InstanceId) -> Option<Arc<KnownNode>> {
        let contents = self.contents.lock();
        let names = contents.by_instance.range((id.clone(), Arc::default())..).take_while(|(own, _)| own == id);
        let nodes = names.filter_map(|(_, name)| Some(&contents.nodes.get(name)?.node));
        nodes.max_by_key(|node| (node.facts.instance.is_some(), node.facts.ready, !node.facts.uninitialized)).cloned()
    }

    /// The instances that have a Node.
    pub fn instances(&self) -> HashSet<InstanceId> {
        self.contents.lock().by_instance.iter().map(|(id, _)| id.clone()).collect()
    }

    pub fn take_changes(&self) -> Changes {
        std::mem::take(&mut self.contents.lock().changes)
    }

    /// Waits until a Node has come or gone, or its facts have changed. For one waiter.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn apply(&self, node: &Node) -> Arc<KnownNode> {
        let (name, mut facts) = (node.name_any(), Facts::of(node, &self.reader));
        // One that has been unready may come back as another instance, with the same address.
        if facts.is_unidentified() && facts.ready {
            let before = self.get(&name).filter(|before| before.facts.uid == facts.uid);
            facts.hinted_instance = before.and_then(|before| before.facts.hinted_instance.clone());
        }
        self.put(KnownNode { name: name.into(), version: node.resource_version().unwrap_or_default().into(), facts })
    }

    /// For a Node that says nothing of its instance. That holds while the Node is Ready and says no more.
    pub(super) fn identify(&self, node: &KnownNode, instance: InstanceId) {
        let is_as_it_was =
            |now: &Arc<KnownNode>| now.facts.uid == node.facts.uid && now.facts.is_unidentified() && now.facts.ready;
        if let Some(now) = self.get(&node.name).filter(is_as_it_was) {
            let mut facts = now.facts.clone();
            facts.hinted_instance = Some(instance);
            self.put(KnownNode { name: Arc::clone(&now.name), version: now.version.clone(), facts });
        }
    }

    fn put(&self, node: KnownNode) -> Arc<KnownNode> {
        let known = Arc::new(node);
        let mut contents = self.contents.lock();
        // Inserting alone would keep the old key, and so a second copy of the name.
        let before = contents.take_out(&known.name);
        contents.put_in(&known);
        if before.as_ref().is_none_or(|before| before.facts != known.facts) {
            let instances = before.iter().chain([&known]).filter_map(|node| node.facts.likely_instance());
            contents.changes.instances.extend(instances.cloned());
            self.changed.notify_one();
        }
        known
    }

    pub fn remove(&self, name: &str) {
        let mut contents = self.contents.lock();
        let gone = contents.take_out(name);
        contents.changes.instances.extend(gone.and_then(|node| node.facts.likely_instance().cloned()));
        self.changed.notify_one();
    }

    pub fn state_of(&self, id: &InstanceId) -> Option<Arc<NodeState>> {
        self.node_of(id).map(|node| Arc::clone(&node.facts.state))
    }

    /// For a Node that did not come from the watch.
    pub fn read(&self, node: &Node) -> Arc<NodeState> {
        Facts::of(node, &self.reader).state
    }

    /// Those that have a disruption's record, or are avoided.
    pub fn marked(&self) -> Vec<(InstanceId, Arc<NodeState>)> {
        let contents = self.contents.lock();
        let state = |(id, name): &(InstanceId, Arc<str>)| {
            Some((id.clone(), Arc::clone(&contents.nodes.get(name)?.node.facts.state)))
        };
        contents.marked.iter().filter_map(state).collect()
    }

    /// Whether a Node does not say which machine it is.
    pub fn has_unidentified(&self) -> bool {
        self.contents.lock().unidentified > 0
    }

    /// Whether no Node can be this instance's.
    pub fn rules_out(&self, id: &str) -> bool {
        !self.has_unidentified() && self.node_of(&id.into()).is_none()
    }

    /// Whether it has every Node, as it is now.
    pub fn is_in_sync(&self) -> bool {
        let contents = self.contents.lock();
        contents.is_listed_whole && !contents.is_watch_failing
    }

    /// Whether a list is under way, with no failure so far.
    pub fn is_listing(&self) -> bool {
        let contents = self.contents.lock();
        !contents.is_listed_whole && !contents.is_watch_failing
    }

    pub fn set_watch_failing(&self, is_failing: bool) {
        self.change_for_all(|contents| contents.is_watch_failing = is_failing);
    }

    pub fn begin_listing(&self) {
        self.change_for_all(|contents| {
            contents.listing += 1;
            contents.is_listed_whole = false;
        });
    }

    pub fn end_listing(&self) {
        self.change_for_all(|contents| {
            let lacking = contents.nodes.iter().filter(|(_, listed)| listed.listing != contents.listing);
            for name in lacking.map(|(name, _)| Arc::clone(name)).collect::<Vec<_>>() {
                contents.take_out(&name);
            }
            contents.is_listed_whole = true;
        });
    }

    fn change_for_all(&self, change: impl FnOnce(&mut Contents)) {
        let mut contents = self.contents.lock();
        change(&mut contents);
        contents.changes.concern_all = true;
        self.changed.notify_one();
    }
}

impl Contents {
    fn put_in(&mut self, node: &Arc<KnownNode>) {
        self.by_instance.extend(node.index_entry());
        let state = &node.facts.state;
        self.marked.extend(node.index_entry().filter(|_| state.marks.record.is_some() || state.is_avoided()));
        self.unidentified += usize::from(node.facts.is_unidentified());
        self.nodes.insert(Arc::clone(&node.name), Listed { node: Arc::clone(node), listing: self.listing });
    }

    fn take_out(&mut self, name: &str) -> Option<Arc<KnownNode>> {
        let node = self.nodes.remove(name)?.node;
        if let Some(entry) = node.index_entry() {
            self.by_instance.remove(&entry);
            self.marked.remove(&entry);
        }
        self.unidentified -= usize::from(node.facts.is_unidentified());
        Some(node)
    }
}

impl KnownNode {
    fn index_entry(&self) -> Option<(InstanceId, Arc<str>)> {
        Some((self.facts.likely_instance()?.clone(), Arc::clone(&self.name)))
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn node(name: &str, uid: &str, version: &str) -> Node {
        serde_json::from_value(serde_json::json!({"metadata": {"name": name, "uid": uid, "resourceVersion": version}}))
            .unwrap()
    }

    #[test]
    fn a_node_that_a_whole_list_lacks_is_dropped() {
        let store = Store::default();
        store.apply(&node("stays", "1", "1"));
        store.apply(&node("goes", "2", "1"));

        store.begin_listing();
        store.apply(&node("stays", "1", "1"));
        assert_eq!(store.all().len(), 2, "a half-done list removes nothing");
        store.end_listing();
        assert_eq!(store.all().iter().map(|node| &*node.name).collect::<Vec<_>>(), ["stays"]);
    }

    #[test]
    fn only_what_has_changed_is_handed_on_and_a_nameless_node_rules_no_instance_out() {
        let store = Store::default();
        let ids = ["i-0000000000000000a", "i-0000000000000000b", "i-0000000000000000c"];
        for name in [ids[0], ids[1], "nameless"] {
            store.apply(&node(name, name, "1"));
        }
        assert!(!store.rules_out(ids[2]));
        store.take_changes();

        store.remove(ids[1]);
        store.remove("nameless");
        store.apply(&node(ids[0], ids[0], "2"));
        store.apply(&node(ids[2], ids[2], "1"));
        let changes = store.take_changes();
        assert_eq!((&changes.instances, changes.concern_all), (&[ids[1].into(), ids[2].into()].into(), false));
        assert_eq!(ids.map(|id| store.rules_out(id)), [false, true, false]);
    }

    #[test]
    fn a_heartbeat_wakes_nobody() {
        let store = Store::default();
        let wakes = |uid, version| {
            store.apply(&node("a", uid, version));
            store.changed().now_or_never().is_some()
        };
        assert!(wakes("1", "1"));
        assert!(!wakes("1", "2"));
        assert!(wakes("another", "3"));
    }
}
