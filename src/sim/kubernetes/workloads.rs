//! The controllers and the scheduler, as far as a roll or a move depends on them.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{SimPod, State, merge};
use crate::{
    cluster::{Node, owner::RESTARTED_AT},
    model::owner::OwnerState,
    template::quantity::Quantity,
};

const STARTS_IN: Duration = Duration::from_secs(2);
const HASH: &str = "1a2b";

/// A Deployment, unless it is a daemon set.
#[derive(Clone, Debug, Default)]
pub struct SimWorkload {
    pub replicas: u32,
    pub is_a_daemon_set: bool,
    /// Its pods belong to a custom resource.
    pub has_an_operator: bool,
    /// Of its volumes, if it has any.
    pub zone: Option<String>,
    /// What each of its pods requests. It counts only if the Nodes are described.
    pub millicores: u64,
    /// A label that their nodes must have.
    pub selects: Option<(&'static str, &'static str)>,
    /// Its budget.
    pub most_unavailable: Option<u32>,
    pub restarted_at: Option<String>,
    /// Since it first had all its pods ready.
    pub fewest_ready: Option<u32>,
}

/// What is wrong with a version of a launch template.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    NeverJoins,
    BreaksPods,
    BreaksDaemons,
}

impl SimWorkload {
    pub(super) fn pod_spec(&self, name: &str) -> Value {
        json!({
            "containers": [{"name": name, "resources": {"requests": {"cpu": format!("{}m", self.millicores)}}}],
            "nodeSelector": self.selects.map(|(key, value)| json!({key: value})).unwrap_or(json!({})),
            "volumes": Vec::from_iter(self.zone.as_ref().map(|_| json!({"name": "data", "persistentVolumeClaim": {"claimName": name}}))),
        })
    }
}

impl SimPod {
    fn millicores(&self) -> u64 {
        let containers = self.object.spec.iter().flat_map(|spec| &spec.containers);
        let requests = containers.filter_map(|container| container.resources.as_ref()?.requests.as_ref()?.get("cpu"));
        requests.map(|cpu| millis(&cpu.0)).sum()
    }

    fn app(&self) -> Option<&String> {
        self.object.labels().get("app")
    }

    fn is_ready(&self) -> bool {
        self.object.status.is_some() && !self.node().is_empty() && self.gone_at.is_none()
    }

    fn edit(&mut self, patch: &Value) {
        let mut object = json!(self.object);
        merge(&mut object, patch);
        self.object = serde_json::from_value(object).unwrap_or_default();
    }
}

impl State {
    pub fn owner_state(&self, name: &str) -> Option<OwnerState> {
        let workload = self.workloads.get(name)?;
        let ready = self.pods_of(name).filter(|pod| pod.is_ready()).count() as u32;
        Some(OwnerState {
            replicas: workload.replicas,
            ready,
            surges: true,
            restarted_at: workload.restarted_at.clone(),
        })
    }

    /// A pod that is not ready may go as long as the budget is met.
    pub(super) fn is_held_by_its_budget(&self, pod: &SimPod) -> bool {
        let Some((workload, state)) = pod.app().and_then(|app| self.workloads.get(app).zip(self.owner_state(app)))
        else {
            return false;
        };
        workload.most_unavailable.is_some_and(|most| state.ready + most < state.replicas + u32::from(pod.is_ready()))
    }

    pub(super) fn run_workloads(&mut self, time: Timestamp) {
        if self.workloads.is_empty() {
            return;
        }
        for pod in self.pods.iter_mut().filter(|pod| pod.ready_at.is_some_and(|at| at <= Instant::now())) {
            pod.ready_at = None;
            pod.edit(&json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
        }
        let nodes: Vec<Node> = self.nodes().collect();
        for (name, workload) in self.workloads.clone() {
            if self.describes_nodes && !workload.is_a_daemon_set {
                self.scale(&name, &workload, &nodes, time);
            } else {
                for node in self.places_for(&name, &workload, &nodes) {
                    self.add_pod(&name, &workload, &node, time);
                }
            }
            self.end_old_pods(&name, &workload);
            let ready = self.owner_state(&name).map_or(0, |state| state.ready);
            if let Some(own) = self.workloads.get_mut(&name) {
                own.fewest_ready =
                    own.fewest_ready.map(|fewest| fewest.min(ready)).or((ready >= own.replicas).then_some(ready));
            }
        }
    }

    /// Makes or ends pods until it has its replicas. One that fits nowhere is pending.
    fn scale(&mut self, app: &str, workload: &SimWorkload, nodes: &[Node], time: Timestamp) {
        let is_its_own = |pod: &SimPod| {
            pod.gone_at.is_none() && pod.app().is_some_and(|own| own == app) && is_current(pod, workload)
        };
        let mut waiting: Vec<SimPod> =
            self.pods.extract_if(.., |pod| is_its_own(pod) && pod.node().is_empty()).collect();
        while let Some(node) = self.places_for(app, workload, nodes).pop() {
            self.add_pod(app, workload, &node, time);
        }
        let mut count = 0;
        self.pods.retain(|pod| {
            count += u32::from(is_its_own(pod));
            !is_its_own(pod) || count <= workload.replicas
        });
        for _ in count..workload.replicas {
            let pod = waiting.pop().unwrap_or_else(|| {
                let mut pod = SimPod { ready_at: None, ..self.new_pod(app, workload, "", time) };
                let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                pod.edit(&json!({"status": {"conditions": [condition]}}));
                pod
            });
            self.pods.push(pod);
        }
    }

    /// The share of the Node's CPU that would be requested with one more pod, in thousandths. None if it does not fit.
    fn load_with(&self, workload: &SimWorkload, node: &Node) -> Option<u64> {
        let pods = self.pods.iter().filter(|pod| node.metadata.name.as_deref() == Some(pod.node()));
        let Some(allocatable) = node.status.allocatable.get("cpu").map(|cpu| millis(cpu)) else {
            return Some(pods.count() as u64);
        };
        let requested = pods.map(SimPod::millicores).sum::<u64>() + workload.millicores;
        let is_selected =
            workload.selects.is_none_or(|(key, value)| node.labels().get(key).is_some_and(|own| own == value));
        (is_selected && requested <= allocatable).then(|| requested * 1000 / allocatable.max(1))
    }

    fn pods_of(&self, app: &str) -> impl Iterator<Item = &SimPod> {
        self.pods.iter().filter(move |pod| pod.gone_at.is_none() && pod.app().is_some_and(|own| own == app))
    }

    /// The scheduler prefers a Node with no taint, and then the emptiest. It places one pod of a workload at a time.
    fn places_for(&self, app: &str, workload: &SimWorkload, nodes: &[Node]) -> Vec<String> {
        let open = nodes.iter().filter(|node| !node.spec.unschedulable);
        if workload.is_a_daemon_set {
            return open
                .map(ResourceExt::name_any)
                .filter(|name| self.pods_of(app).all(|pod| pod.node() != name))
                .collect();
        }
        let is_in_the_zone = |node: &&Node| {
            workload
                .zone
                .as_deref()
                .is_none_or(|wanted| self.machines.get(&node.name_any()).is_some_and(|(zone, _)| **zone == *wanted))
        };
        let load = |node: &Node| Some((node.spec.taints.len(), self.load_with(workload, node)?, node.name_any()));
        let is_short = self.pods_of(app).filter(|pod| is_current(pod, workload)).count() < workload.replicas as usize;
        let best = open.filter(|node| is_short && node.is_ready()).filter(is_in_the_zone).filter_map(load).min();
        best.map(|(.., name)| name).into_iter().collect()
    }

    fn add_pod(&mut self, app: &str, workload: &SimWorkload, node: &str, time: Timestamp) {
        let pod = self.new_pod(app, workload, node, time);
        self.pods.push(pod);
    }

    fn new_pod(&mut self, app: &str, workload: &SimWorkload, node: &str, time: Timestamp) -> SimPod {
        let (kind, owner, fatal) = if workload.is_a_daemon_set {
            ("DaemonSet", app.to_owned(), Flaw::BreaksDaemons)
        } else if workload.has_an_operator {
            ("Database", app.to_owned(), Flaw::BreaksPods)
        } else {
            ("ReplicaSet", format!("{app}-{HASH}"), Flaw::BreaksPods)
        };
        let is_broken = self.machines.get(node).is_some_and(|(_, flaw)| *flaw == Some(fatal));
        let ready_at = (!is_broken).then(|| Instant::now() + STARTS_IN);
        let mut pod = SimPod { ready_at, ..SimPod::on(node, &format!("{app}-{}", self.next_version())) };
        pod.edit(&json!({"spec": workload.pod_spec(app), "metadata": {
            "creationTimestamp": format!("{time:.0}"),
            "labels": {"app": app, "pod-template-hash": HASH},
            "annotations": {RESTARTED_AT: workload.restarted_at},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": "1", "controller": true}],
        }}));
        pod
    }

    /// A rollout ends them once the new ones are ready.
    fn end_old_pods(&mut self, app: &str, workload: &SimWorkload) {
        if self.pods_of(app).filter(|pod| pod.is_ready() && is_current(pod, workload)).count()
            >= workload.replicas as usize
        {
            self.pods.retain(|pod| pod.app().is_none_or(|own| own != app) || is_current(pod, workload));
        }
    }
}

fn millis(cpu: &str) -> u64 {
    cpu.parse::<Quantity>().map_or(0, |amount| amount.as_millis())
}

fn is_current(pod: &SimPod, workload: &SimWorkload) -> bool {
    pod.object.annotations().get(RESTARTED_AT) == workload.restarted_at.as_ref()
}
