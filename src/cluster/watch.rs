//! Follows the cluster's Nodes, and looks them over whenever they or the inventory change.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::time::{Instant, interval_at, sleep};

use super::{Cluster, events::NO_PROVIDER_ID, node::Node, store::Work};
use crate::fleet::finding::Finding;

/// A page of real Nodes is about 1 MB, and is held whole while it is parsed.
const PAGE_SIZE: u32 = 100;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const SURVEY_AT_MOST_EVERY: Duration = Duration::from_millis(250);
const RESYNC_EVERY: Duration = Duration::from_mins(5);

impl Cluster {
    pub(super) async fn watch_nodes(self: &Arc<Self>) {
        let api: Api<Node> = Api::all(self.connection.client.clone());
        let mut events = pin!(watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE)));
        let mut pause: Option<Duration> = None;
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    // A list that is about to fail begins with Init too.
                    if !matches!(event, Event::Init) && pause.take().is_some() {
                        self.report("watch", "KubernetesFailing", None);
                        self.store.lock().wake_resting();
                        self.nodes_changed.notify_one();
                    }
                    self.take_in(event);
                }
                // The watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => sleep(FIRST_PAUSE).await,
                Err(error) => {
                    self.report("watch", "KubernetesFailing", Some(format!("Nodes cannot be watched: {error}")));
                    let next = pause.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(last * 2));
                    sleep(*pause.insert(next)).await;
                }
            }
        }
    }

    fn take_in(self: &Arc<Self>, event: Event<Node>) {
        let mut store = self.store.lock();
        match event {
            Event::Init => store.begin_listing(),
            Event::InitDone => store.end_listing(),
            Event::Delete(node) => drop(store.nodes.remove(node.name_any().as_str())),
            Event::Apply(node) | Event::InitApply(node) => {
                let (name, changed) = (node.name_any(), store.apply(&node, &self.settings));
                if let Some(known) = store.nodes.get_mut(name.as_str()) {
                    self.start_work_if_needed(&name, known);
                }
                if !changed {
                    return;
                }
            }
        }
        self.nodes_changed.notify_one();
    }

    pub(super) async fn keep_surveying(self: &Arc<Self>) {
        let mut changes = self.inventory.changes();
        let mut resyncs = interval_at(Instant::now() + RESYNC_EVERY, RESYNC_EVERY);
        loop {
            tokio::select! {
                _ = changes.changed() => {}
                () = self.nodes_changed.notified() => {}
                _ = resyncs.tick() => self.store.lock().wake_resting(),
            }
            for (name, known) in &mut self.store.lock().nodes {
                self.start_work_if_needed(name, known);
            }
            self.shield_unidentified();
            self.learn().await;
            self.measure();
            sleep(SURVEY_AT_MOST_EVERY).await;
        }
    }

    fn shield_unidentified(&self) {
        let store = self.store.lock();
        let (mut instances, mut findings) = (HashSet::new(), BTreeMap::<String, Vec<Finding>>::new());
        for (name, known) in store.nodes.iter().filter(|(_, known)| known.facts.ready) {
            let Some(id) = &known.facts.hinted_instance else { continue };
            let Some(view) = self.inventory.group_of_instance(id) else { continue };
            if store.nodes.values().all(|other| other.facts.instance.as_ref() != Some(id)) {
                let cause = format!(
                    "Node {name} is instance {id}, but has no providerID; it is hidden from the autoscaler, which would terminate it"
                );
                let finding = Finding::warning(
                    NO_PROVIDER_ID,
                    cause,
                    "run the AWS cloud controller manager, or give the kubelet --provider-id",
                );
                findings.entry(view.name().to_owned()).or_default().push(finding.about(&**name));
                instances.insert(id.clone());
            }
        }
        self.inventory.set_unidentified(instances);
        self.inventory.notices.set_for_all("nodes", findings);
    }

    fn measure(&self) {
        let store = self.store.lock();
        let count =
            |is_counted: fn(&Work) -> bool| store.nodes.values().filter(|known| is_counted(&known.work)).count();
        for (structure, size) in [
            ("nodes", store.nodes.len()),
            ("queue", count(|work| matches!(work, Work::Running { .. }))),
            ("given_up", count(|work| matches!(work, Work::GivenUp))),
            ("unidentified", self.inventory.unidentified_count()),
        ] {
            self.metrics.tracked.get_or_create(&[("structure", structure)]).set(size as i64);
        }
    }
}
