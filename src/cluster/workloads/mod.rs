//! Watches the pods, and all else that says where they can run and whether they may be evicted.

pub mod objects;
mod pod_spec;
mod reader;
mod table;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};

use self::{
    objects::{Kind, Object, full_name},
    reader::Reader,
    table::{Listed, Table},
};
use super::{
    api::{KubeError, KubeResult, Kubernetes},
    reflector,
    store::Store,
};
use crate::{
    capabilities::rbac,
    inventory::Inventory,
    scheduling::{
        Snapshot,
        host::Attachments,
        pod::{Budget, Pod, Volume},
    },
};

const RETRY_DENIED_AFTER: Duration = Duration::from_mins(2);

pub struct Workloads {
    nodes: Arc<Store>,
    reader: Reader,
    tables: Mutex<Tables>,
    standing: watch::Sender<Standing>,
}

#[derive(Default)]
struct Tables {
    pods: Table<Pod>,
    daemon_sets: Table<Pod>,
    volumes: Table<Volume>,
    attachments: Table<Attachments>,
    budgets: Table<Budget>,
}

#[derive(Default)]
struct Standing {
    listed: BTreeSet<Kind>,
    failures: BTreeMap<Kind, KubeError>,
}

impl Workloads {
    pub fn new(nodes: Arc<Store>) -> Self {
        Self { nodes, reader: Reader::default(), tables: Mutex::default(), standing: watch::Sender::default() }
    }

    /// For a command that only looks.
    pub async fn read_once(api: &dyn Kubernetes) -> KubeResult<Self> {
        let workloads = Self::new(Arc::default());
        api.list_nodes(None, &|node| drop(workloads.nodes.apply(node))).await?;
        workloads.nodes.end_listing();
        workloads.follow_until(api, |standing| standing.is_in_sync() || standing.failure().is_some()).await;
        let failure = workloads.standing.borrow().failure().cloned();
        failure.map_or(Ok(workloads), Err)
    }

    /// Never returns. One kind is of no use without the others, so a denial stops them all for a while.
    pub async fn run(&self, api: &dyn Kubernetes, inventory: &Inventory) {
        let follow = async {
            loop {
                self.follow_until(api, Standing::is_denied).await;
                *self.tables.lock() = Tables::default();
                self.standing.send_modify(|standing| standing.listed.clear());
                sleep(RETRY_DENIED_AFTER).await;
            }
        };
        tokio::join!(biased; follow, self.report(inventory));
    }

    pub fn nodes(&self) -> &Arc<Store> {
        &self.nodes
    }

    pub fn count_pods(&self) -> usize {
        self.tables.lock().pods.count()
    }

    pub fn is_denied(&self) -> bool {
        self.standing.borrow().is_denied()
    }

    /// An error says why there is no whole and current one.
    pub fn snapshot(&self) -> Result<Snapshot, String> {
        let standing = self.standing.borrow();
        if let Some(failure) = standing.failure() {
            return Err(format!("the pods cannot be watched: {failure}"));
        }
        if !standing.is_in_sync() || !self.nodes.is_in_sync() {
            return Err("the Nodes and pods have yet to be listed".to_owned());
        }
        let (hosts, tables) =
            (self.nodes.all().iter().map(|node| Arc::clone(&node.facts.host)).collect(), self.tables.lock());
        Ok(Snapshot {
            hosts,
            pods: tables.pods.all(),
            daemon_sets: tables.daemon_sets.all(),
            volumes: tables.volumes.all(),
            attachments: tables.attachments.all(),
            budgets: tables.budgets.all(),
        })
    }

    pub fn take_in(&self, kind: Kind, event: Event<Object>) {
        let mut tables = self.tables.lock();
        let is_listed = match event {
            Event::Apply(object) | Event::InitApply(object) => return self.put(&object, &mut tables),
            Event::Delete(object) => return tables.of(kind).remove(&full_name(object.metadata())),
            Event::Init => {
                tables.of(kind).begin_listing();
                false
            }
            Event::InitDone => {
                tables.of(kind).end_listing();
                true
            }
        };
        drop(tables);
        self.standing.send_modify(|standing| standing.set_listed(kind, is_listed));
    }

    fn put(&self, object: &Object, tables: &mut Tables) {
        let (reader, name) = (&self.reader, Arc::from(full_name(object.metadata())));
        match object {
            Object::Pod(object) => {
                let pod = reader.pod(object).map(|pod| Pod { name: Arc::clone(&name), ..pod });
                tables.pods.put(name, pod);
            }
            Object::DaemonSet(object) => tables.daemon_sets.put(name, Some(reader.daemon_set(object))),
            Object::PersistentVolume(object) => tables.volumes.put(name, reader.volume(object)),
            Object::CsiNode(object) => tables.attachments.put(name, Some(reader.attachments(object))),
            Object::PodDisruptionBudget(object) => tables.budgets.put(name, Some(reader.budget(object))),
        }
    }

    /// `is_over` is asked after each change from now on.
    async fn follow_until(&self, api: &dyn Kubernetes, is_over: impl Fn(&Standing) -> bool) {
        // Earlier failures are kept until they end, so that a finding lasts, but they must not end this try.
        let (own, mut changes) = watch::channel(Standing::default());
        let watches = Kind::ALL.map(|kind| {
            let own = &own;
            let take = move |event: Event<Object>| {
                if matches!(event, Event::InitDone) {
                    own.send_modify(|standing| standing.set_listed(kind, true));
                }
                self.take_in(kind, event);
            };
            let report = move |failure: Option<KubeError>| {
                for each in [own, &self.standing] {
                    each.send_modify(|standing| standing.set_failure(kind, failure.clone()));
                }
            };
            reflector::follow(move || api.watch(kind), take, report)
        });
        tokio::select! {
            biased;
            () = async { drop(changes.wait_for(is_over).await) } => {}
            _ = join_all(watches) => {}
        }
    }

    async fn report(&self, inventory: &Inventory) {
        let (mut changes, mut settings) = (self.standing.subscribe(), inventory.settings.changes());
        loop {
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = settings.changed() => {}
            }
            let (standing, is_asked) =
                (changes.borrow(), inventory.settings.now().templates.config.wants_cheaper_nodes());
            if standing.failure().is_some() || standing.is_in_sync() {
                inventory.capabilities.note_api(rbac::WATCH_PODS.warning_if(is_asked), standing.failure());
            }
        }
    }
}

impl Tables {
    fn of(&mut self, kind: Kind) -> &mut dyn Listed {
        match kind {
            Kind::Pod => &mut self.pods,
            Kind::DaemonSet => &mut self.daemon_sets,
            Kind::PersistentVolume => &mut self.volumes,
            Kind::CsiNode => &mut self.attachments,
            Kind::PodDisruptionBudget => &mut self.budgets,
        }
    }
}

impl Standing {
    fn is_in_sync(&self) -> bool {
        self.listed.len() == Kind::ALL.len() && self.failures.is_empty()
    }

    fn is_denied(&self) -> bool {
        matches!(self.failure(), Some(KubeError::Forbidden(_)))
    }

    /// A denial first.
    fn failure(&self) -> Option<&KubeError> {
        self.failures.values().min_by_key(|failure| !matches!(failure, KubeError::Forbidden(_)))
    }

    fn set_listed(&mut self, kind: Kind, is_listed: bool) {
        self.listed.remove(&kind);
        if is_listed {
            self.listed.insert(kind);
            self.failures.remove(&kind);
        }
    }

    fn set_failure(&mut self, kind: Kind, failure: Option<KubeError>) {
        self.failures.remove(&kind);
        self.failures.extend(failure.map(|failure| (kind, failure)));
    }
}
