//! Carries one action out, and says what came of it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use tokio::time::Instant;

use super::{Settings, eviction, exam, health::Health, identity::Identity, shared_reads::SharedReads, verdicts};
use crate::{
    capabilities::rbac,
    cluster::{CONFLICTS_PER_TRY, Kubernetes, Node, Read, Store, marks, pod, workloads::Workloads},
    controllers::scaler::Scaler,
    disruption::{
        action::{Action, Outcome},
        install::Install,
        pods::{Pod, Workload},
    },
    inventory::Inventory,
    model::{
        cloud_error::CloudError,
        drain_record::{Marks, Record},
        group::{GroupName, InstanceId},
        node::{NodeState, Readiness},
        operation::Operation,
        refusal::Refusal,
        write::{Ask, Reason, ScaleError},
    },
    ports::{
        api::{KubeError, KubeResult},
        cloud::{Cloud, CloudResult},
        interruptions::{Departures, HookAction},
    },
    telemetry::metrics::Metrics,
};

/// All that a disruption acts through.
pub struct Clients {
    pub(super) settings: Settings,
    identity: Identity,
    pub(super) inventory: Inventory,
    pub(super) metrics: Arc<Metrics>,
    pub(super) cloud: Cloud,
    pub(super) departures: Arc<dyn Departures>,
    scaler: Arc<Scaler>,
    pub(super) kubernetes: Arc<dyn Kubernetes>,
    pub(super) nodes: Arc<Store>,
    pub(super) workloads: Arc<Workloads>,
    pub(super) health: Health,
    pub(super) reads: SharedReads,
    /// Held while the verdicts' ConfigMap is read or written, so that an older read is never taken last.
    pub(super) storing: tokio::sync::Mutex<()>,
}

/// Resizes go through the scaler, as the autoscaler's do.
pub struct AwsAccess {
    pub cloud: Cloud,
    pub departures: Arc<dyn Departures>,
    pub scaler: Arc<Scaler>,
}

/// Whom an action is for.
pub struct Subject {
    pub group: GroupName,
    pub instance: InstanceId,
    /// A default one if it has none.
    pub node: Arc<NodeState>,
    /// Another process may have written to the group until then.
    pub took_over: Instant,
}

impl Clients {
    pub fn new(
        inventory: Inventory,
        metrics: Arc<Metrics>,
        aws: AwsAccess,
        kubernetes: Arc<dyn Kubernetes>,
        workloads: Arc<Workloads>,
        settings: Settings,
    ) -> Self {
        let AwsAccess { cloud, departures, scaler } = aws;
        let place = [kubernetes.namespace(), &settings.lease, cloud.describe.region()];
        Self {
            health: Health::new(Arc::clone(&inventory.capabilities)),
            identity: Identity::new(place, inventory.settings.now()),
            settings,
            inventory,
            metrics,
            cloud,
            departures,
            scaler,
            kubernetes,
            nodes: Arc::clone(workloads.nodes()),
            workloads,
            reads: SharedReads::default(),
            storing: tokio::sync::Mutex::default(),
        }
    }

    pub(super) fn install(&self) -> Arc<Install> {
        self.identity.under(self.inventory.settings.now())
    }

    pub(super) fn now(&self) -> Timestamp {
        self.inventory.settings.now().clock.now()
    }

    pub(super) async fn carry_out(&self, subject: &Subject, action: Action) -> Outcome {
        let Subject { group, instance, node, .. } = subject;
        match action {
            Action::ReadMarks => Outcome::Marks(self.read_node(node).await.ok().map(|node| marks::of(&node))),
            Action::Mark { from, to } => Outcome::Marks(self.mark(node, &from, to.as_deref()).await.ok()),
            Action::Inspect { is_fresh } => Outcome::Inspected(self.inspect(node, is_fresh).await.ok()),
            Action::Evict(rules) => Outcome::Evicted(eviction::pass(self, node, &rules).await.ok()),
            Action::FindNode => Outcome::NodeSought { is_absent: self.has_no_node(instance).await },
            Action::Replace { part, within } => {
                let is_shifted = |zone| {
                    self.inventory.groups.get(group).is_some_and(|view| {
                        view.parts().any(|each| each.zone.as_ref() == Some(zone) && each.is_shifted())
                    })
                };
                Outcome::Replaced(if part.as_ref().is_some_and(is_shifted) {
                    Err(Refusal::CannotGrow("the zone is under a zonal shift").into())
                } else {
                    self.ask(subject, Ask::Replace { instance: instance.clone(), part }, within).await
                })
            }
            Action::GiveBack { instances, placeholders } => {
                Outcome::GivenBack(self.give_back(subject, instances, placeholders).await)
            }
            Action::Terminate { reason, within } => {
                let ask = Ask::Terminate { instance: instance.clone(), reason };
                Outcome::Terminated(reason, self.ask(subject, ask, within).await)
            }
            Action::LeaveSpare => Outcome::SpareLeft,
            Action::Examine { canaries, baseline } => {
                Outcome::Examined(exam::take(self, &node.name, &canaries, baseline).await.ok())
            }
            Action::Judge(verdict) => {
                Outcome::Judged(verdicts::store(self, group, verdict.clone()).await.ok().map(|()| verdict))
            }
            Action::Heartbeat(hook) => {
                let answer = self.departures.heartbeat(HookAction { group, hook: &hook, instance }).await;
                self.note_hook(Operation::Heartbeat, &answer);
                Outcome::Heartbeat(hook, answer)
            }
            Action::CompleteHook(hook, completion) => {
                let answer = self.departures.complete(HookAction { group, hook: &hook, instance }).await;
                self.note_hook(Operation::CompleteHook, &answer);
                Outcome::HookCompleted(hook, completion, answer)
            }
        }
    }

    pub(super) async fn read_node(&self, known: &NodeState) -> KubeResult<Node> {
        let answer = self.kubernetes.get_node(&known.name).await;
        self.health.note_api(rbac::READ_NODE, &answer);
        let is_the_same = |node: &Node| node.uid().as_deref() == Some(&known.uid);
        Some(answer?).filter(is_the_same).ok_or_else(|| KubeError::NotFound("another Node has taken its name".into()))
    }

    /// Returns the marks that the Node has then. They are another's if it did not have `from`.
    pub(super) async fn mark(&self, known: &NodeState, from: &Marks, to: Option<&Record>) -> KubeResult<Marks> {
        let mut conflicts = 0;
        loop {
            let node = self.read_node(known).await?;
            if marks::of(&node) != *from {
                return Ok(marks::of(&node));
            }
            match self.kubernetes.patch_node(&known.name, &marks::patch(&node, to)).await {
                Err(KubeError::Conflict(_)) if conflicts < CONFLICTS_PER_TRY => conflicts += 1,
                answer => {
                    self.health.note_api(rbac::MARK_NODE, &answer);
                    return answer.map(|()| Marks::fitting(to.cloned().map(Box::new)));
                }
            }
        }
    }

    pub(super) async fn pods_on(&self, node: &str, read: Read) -> KubeResult<Vec<Pod>> {
        let answer = self.kubernetes.list_pods(node, read).await;
        self.health.note_api(rbac::LIST_PODS, &answer);
        Ok(answer?.iter().filter_map(|each| pod::convert(each, self.settings.own_pod.as_deref())).collect())
    }

    async fn inspect(&self, node: &NodeState, is_fresh: bool) -> KubeResult<Workload> {
        let pods = self.pods_on(&node.name, if is_fresh { Read::Fresh } else { Read::Cached }).await?;
        // A fresh list of all volumes is dear, and only a pod with a claim can have got a new one.
        let needs_volumes = !is_fresh || pods.iter().any(|pod| !pod.is_daemon && pod.volume_claims > 0);
        let hosts = if needs_volumes { self.reads.hosts_of_local_volumes(self, is_fresh).await? } else { None };
        // A volume names its Node, or the Node's host name.
        let names = [&*node.name, node.name.split('.').next().unwrap_or_default()];
        Ok(Workload::of(&pods, hosts.map(|hosts| names.iter().any(|name| hosts.contains(*name))), self.now()))
    }

    async fn has_no_node(&self, instance: &str) -> bool {
        self.reads.nodes(self).await.is_ok_and(|nodes| nodes.rules_out(instance))
    }

    pub(super) async fn give_back(
        &self,
        subject: &Subject,
        instances: Vec<InstanceId>,
        placeholders: HashSet<Arc<str>>,
    ) -> Result<(), ScaleError> {
        for instance in instances {
            if self.has_no_pod_to_lose(&instance).await {
                self.ask(subject, Ask::Terminate { instance, reason: Reason::NeverJoined }, SignedDuration::MAX)
                    .await?;
            }
        }
        self.ask(subject, Ask::Delete { instances: Vec::new(), placeholders }, SignedDuration::MAX).await
    }

    /// In doubt it has one, and is left to the autoscaler.
    async fn has_no_pod_to_lose(&self, instance: &InstanceId) -> bool {
        let Some(known) = self.nodes.state_of(instance) else { return self.has_no_node(instance).await };
        let is_empty =
            self.pods_on(&known.name, Read::Fresh).await.is_ok_and(|pods| pods.iter().all(|pod| pod.is_daemon));
        is_empty && self.read_node(&known).await.is_ok_and(|node| self.nodes.read(&node).readiness != Readiness::Ready)
    }

    pub(super) async fn ask(&self, subject: &Subject, ask: Ask, within: SignedDuration) -> Result<(), ScaleError> {
        let within = Duration::try_from(within).unwrap_or_default();
        self.scaler.for_a_drain(&subject.group, ask, subject.took_over, within).await
    }

    /// A wait that is over is an ordinary answer.
    fn note_hook(&self, operation: Operation, answer: &CloudResult<()>) {
        if !answer.as_ref().is_err_and(CloudError::is_about_the_request) {
            self.health.note_aws(operation, answer);
        }
    }
}
