//! A Kubernetes cluster in memory, as far as draining sees one. Its Nodes come and go with the simulated instances.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::Sim;
use crate::fleet::{
    api::{ApiFailure, ApiResult, CONFLICT, FORBIDDEN, NOT_FOUND},
    drain::{
        cluster::{Census, Cluster, Lease, NodeFacts, Read},
        intent::Intent,
        pods::Pod,
    },
    group::{InstanceId, Lifecycle},
    node::{Drainer, NodeState, Nodes, Readiness},
};

const LATENCY: Duration = Duration::from_millis(10);

pub struct SimCluster {
    epoch: (Instant, Timestamp),
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    /// Each is named after its instance.
    pub nodes: BTreeMap<InstanceId, SimNode>,
    pub unidentified: usize,
    /// From an instance's running to its Node's being ready.
    pub boot: Duration,
    /// Every call fails, and the watch stands still.
    pub is_down: bool,
    /// The methods of [`Cluster`] that RBAC refuses.
    pub denied: BTreeSet<&'static str>,
    /// The next call of this method has its effect, and fails.
    pub loses_answer_to: Option<&'static str>,
    pub lease: Option<Lease>,
    pub log: Vec<(Instant, Happening)>,
    /// A Node that has been deleted does not register again.
    registered: BTreeSet<InstanceId>,
    census: Option<Arc<Census>>,
    versions: u64,
}

#[derive(Default)]
pub struct SimNode {
    pub intent: Option<Intent>,
    pub autoscaler_drains: bool,
    pub pods: Vec<SimPod>,
    pub volume_attached_until: Option<Instant>,
    pub ready_at: Option<Instant>,
}

#[derive(Clone, Default)]
pub struct SimPod {
    pub pod: Pod,
    /// Its budget allows no eviction.
    pub is_blocked: bool,
    pub exit_takes: Duration,
    pub gone_at: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Happening {
    Marked(InstanceId, Option<Intent>),
    Evicted(InstanceId, Arc<str>),
    Deleted { node: InstanceId, pod: Arc<str>, grace_seconds: u32 },
}

impl SimPod {
    pub fn named(name: &str) -> Self {
        let pod = Pod { name: name.into(), uid: name.into(), grace_seconds: 30, ..Pod::default() };
        Self { pod, exit_takes: Duration::from_secs(1), ..Self::default() }
    }
}

impl SimNode {
    fn is_starting(&self) -> bool {
        self.ready_at.is_some_and(|at| Instant::now() < at)
    }

    fn state(&self) -> NodeState {
        let ours = self.intent.is_some_and(Intent::is_closed).then_some(Drainer::Provider);
        NodeState {
            readiness: if self.is_starting() { Readiness::Starting } else { Readiness::Ready },
            drainer: self.autoscaler_drains.then_some(Drainer::Autoscaler).or(ours),
            ..NodeState::default()
        }
    }
}

impl State {
    fn take_census(&self) -> Census {
        let facts = |(id, node): (&InstanceId, &SimNode)| {
            let SimNode { intent, autoscaler_drains, .. } = *node;
            let (name, is_starting) = (id.clone(), node.is_starting());
            (id.clone(), NodeFacts { name, intent, is_starting, autoscaler_drains, ..NodeFacts::default() })
        };
        Census { nodes: self.nodes.iter().map(facts).collect(), unidentified: self.unidentified }
    }

    fn find(&mut self, wanted: &Pod) -> ApiResult<(InstanceId, &mut SimPod)> {
        let found = self
            .nodes
            .iter_mut()
            .find_map(|(id, node)| Some((id.clone(), node.pods.iter_mut().find(|each| each.pod.uid == wanted.uid)?)));
        found.ok_or_else(|| failure(NOT_FOUND))
    }
}

impl Default for SimCluster {
    fn default() -> Self {
        Self { epoch: (Instant::now(), Timestamp::now()), state: Mutex::default() }
    }
}

impl SimCluster {
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        for node in state.nodes.values_mut() {
            node.pods.retain(|pod| pod.gone_at.is_none_or(|at| Instant::now() < at));
        }
        state
    }

    /// Lets the kubelets and the watch catch up with `aws`. Returns what the watch shows, unless it is down.
    pub fn follow(&self, aws: &Sim) -> Option<Nodes> {
        let mut instances = BTreeMap::new();
        aws.world().each_group(|group| {
            instances.extend(group.now.group.instances.iter().map(|each| (each.id.clone(), each.state)));
        });
        let mut state = self.state();
        state.nodes.retain(|id, _| instances.contains_key(id));
        state.registered.retain(|id| instances.contains_key(id));
        let ready_at = Some(Instant::now() + state.boot);
        for (id, _) in instances.into_iter().filter(|(_, lifecycle)| *lifecycle == Lifecycle::Running) {
            if state.registered.insert(id.clone()) {
                state.nodes.insert(id, SimNode { ready_at, ..SimNode::default() });
            }
        }
        if state.is_down {
            return None;
        }
        state.census = Some(Arc::new(state.take_census()));
        Some(state.nodes.iter().map(|(id, node)| (id.clone(), Arc::new(node.state()))).collect())
    }

    async fn call<T>(&self, method: &str, act: impl FnOnce(&mut State) -> ApiResult<T>) -> ApiResult<T> {
        sleep(LATENCY).await;
        let mut state = self.state();
        if state.is_down {
            return Err(failure(None));
        }
        if state.denied.contains(method) {
            return Err(failure(FORBIDDEN));
        }
        let answer = act(&mut state);
        if state.loses_answer_to.take_if(|lost| *lost == method).is_some() { Err(failure(None)) } else { answer }
    }

    fn tell_to_exit(&self, pod: &mut SimPod, grace_seconds: u32) {
        let grace = Duration::from_secs(grace_seconds.into());
        pod.pod.exits_by = self.now().checked_add(grace).ok();
        pod.gone_at = Some(Instant::now() + pod.exit_takes.min(grace));
    }
}

fn failure(code: Option<u16>) -> ApiFailure {
    ApiFailure { code, message: format!("simulated failure ({code:?})") }
}

#[async_trait]
impl Cluster for SimCluster {
    /// It follows tokio's clock, so that it stands still when that is paused.
    fn now(&self) -> Timestamp {
        self.epoch.1.checked_add(self.epoch.0.elapsed()).unwrap_or(Timestamp::MAX)
    }

    fn census(&self) -> Option<Arc<Census>> {
        self.state.lock().census.clone()
    }

    async fn fresh_census(&self) -> ApiResult<Census> {
        self.call("fresh_census", |state| Ok(state.take_census())).await
    }

    async fn swap_intent(
        &self,
        node: &NodeFacts,
        old: Option<Intent>,
        new: Option<Intent>,
    ) -> ApiResult<Option<Intent>> {
        self.call("swap_intent", |state| {
            let found = state.nodes.get_mut(&node.name).ok_or_else(|| failure(NOT_FOUND))?;
            if found.intent != old || old == new {
                return Ok(found.intent);
            }
            found.intent = new;
            state.log.push((Instant::now(), Happening::Marked(node.name.clone(), new)));
            Ok(new)
        })
        .await
    }

    async fn pods_on(&self, node: &str, _: Read) -> ApiResult<Vec<Pod>> {
        let read = |state: &mut State| {
            Ok(state.nodes.get(node).iter().flat_map(|found| &found.pods).map(|each| each.pod.clone()).collect())
        };
        self.call("pods_on", read).await
    }

    async fn evict(&self, pod: &Pod) -> ApiResult<()> {
        self.call("evict", |state| {
            let (node, found) = state.find(pod)?;
            if found.is_blocked {
                return Err(failure(Some(429)));
            }
            self.tell_to_exit(found, pod.grace_seconds);
            state.log.push((Instant::now(), Happening::Evicted(node, pod.name.clone())));
            Ok(())
        })
        .await
    }

    async fn delete(&self, pod: &Pod, grace_seconds: u32) -> ApiResult<()> {
        self.call("delete", |state| {
            let (node, found) = state.find(pod)?;
            self.tell_to_exit(found, grace_seconds);
            state.log.push((Instant::now(), Happening::Deleted { node, pod: pod.name.clone(), grace_seconds }));
            Ok(())
        })
        .await
    }

    async fn attached_volumes(&self) -> ApiResult<HashMap<String, usize>> {
        let has_one = |node: &SimNode| node.volume_attached_until.is_some_and(|until| Instant::now() < until);
        let read = |state: &mut State| {
            Ok(state.nodes.iter().map(|(id, node)| (id.to_string(), has_one(node).into())).collect())
        };
        self.call("attached_volumes", read).await
    }

    async fn read_lease(&self, _: &str) -> ApiResult<Lease> {
        self.call("read_lease", |state| Ok(state.lease.clone().unwrap_or(Lease { holder: None, version: None }))).await
    }

    async fn write_lease(&self, _: &str, lease: &Lease) -> ApiResult<()> {
        self.call("write_lease", |state| {
            if state.lease.as_ref().and_then(|stored| stored.version.as_ref()) != lease.version.as_ref() {
                return Err(failure(CONFLICT));
            }
            state.versions += 1;
            state.lease = Some(Lease { holder: lease.holder.clone(), version: Some(state.versions.to_string()) });
            Ok(())
        })
        .await
    }
}
