//! A simulated AWS and cluster that move by themselves, and the replicas that drain in them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use asg_provider::testkit::{
    cluster::{self, Node, marks},
    controllers::disruption,
    disruption::context::DEFAULT_NAME,
    inventory::Settings,
    model::{
        clock::Clock,
        drain_record::Record,
        group::{Group, InstanceId},
    },
    ports::interruptions::Hook,
    sim::{
        Sim,
        fixture::Fixture,
        group::{Fact, SimGroup},
        kubernetes::{Happening, SimKubernetes, SimPod, merge},
    },
    template::config::Config,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    harness::{CLAIMING, Harness, seconds, settings},
    support::fleet::{fixture, group, instance_id, mixed},
};

pub const GROUP: &str = "web";
pub const HOOK: &str = DEFAULT_NAME;
pub const BOOT: Duration = Duration::from_secs(40);
pub const TEN_DAYS: Duration = Duration::from_hours(240);

pub struct Stage {
    pub sim: Arc<Sim>,
    pub cluster: Arc<SimKubernetes>,
    pub settings: Settings,
    pub drain: disruption::Settings,
    facts: Vec<(Instant, Fact)>,
    _kubelets: AbortOnDropHandle<()>,
}

pub struct Replica {
    pub service: Harness,
}

pub fn spot(members: u32) -> Group {
    mixed(Group { max: members * 2 + 4, ..group(GROUP, members, members) }, &[("m5.large", None)], 0)
}

pub fn id(number: u32) -> InstanceId {
    instance_id(GROUP, number).into()
}

pub async fn pass(count: u64) {
    sleep(seconds(count)).await;
}

pub fn pod(name: &str) -> SimPod {
    SimPod::on("", name)
}

/// Its budget allows no eviction.
pub fn blocked(name: &str) -> SimPod {
    SimPod { refusal: Some((429, "Cannot evict pod as it would violate the pod's disruption budget.")), ..pod(name) }
}

pub fn patched(mut pod: SimPod, patch: &Value) -> SimPod {
    let mut object = json!(pod.object);
    merge(&mut object, patch);
    pod.object = serde_json::from_value(object).unwrap();
    pod
}

pub fn daemon(name: &str) -> SimPod {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": "1"});
    patched(pod(name), &json!({"metadata": {"ownerReferences": [owner]}}))
}

pub fn annotation(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

impl Stage {
    /// Each member has a ready Node with one pod. There is a queue, and no hook.
    pub fn of(group: Group) -> Self {
        let members = group.instances.clone();
        let stage = Self::of_fleet(fixture([group]), false);
        stage.cluster.state().pods = members.iter().map(|member| SimPod::on(&member.id, "app")).collect();
        stage
    }

    /// With no pods.
    pub fn of_fleet(fleet: Fixture, describes_nodes: bool) -> Self {
        let clock = Clock::simulated();
        let (sim, cluster) = (Sim::new(fleet, Some(seconds(1))), SimKubernetes::new(clock));
        sim.world().disturb(GROUP, |found| found.trace = Some(Vec::new()));
        cluster.state().describes_nodes = describes_nodes;
        let kubelets = cluster.run_kubelets(&sim, seconds(1));
        let mut state = cluster.state();
        (state.boot, state.latency) = (Some(BOOT), Duration::from_millis(10));
        drop(state);
        let drain = disruption::Settings { queue: Some("queue".into()), ..disruption::Settings::default() };
        let settings = Settings { autoscaler_version: CLAIMING, drains: true, clock, ..settings() };
        Self { sim, cluster, settings, drain, facts: Vec::new(), _kubelets: kubelets }
    }

    pub fn with_hooks(self, names: &[&str]) -> Self {
        let hooks = names.iter().map(|name| Hook { name: (*name).to_owned(), timeout_seconds: 90, launches: false });
        self.sim.world().disturb(GROUP, |found| found.fates.hooks = hooks.collect());
        self
    }

    pub fn without_a_queue(mut self) -> Self {
        self.drain.queue = None;
        self
    }

    /// As with `--max-drain-time`.
    pub fn holding_for(mut self, time: Duration) -> Self {
        self.drain.policy.max_drain_time = Some(time.try_into().unwrap());
        self
    }

    pub fn configure(&mut self, yaml: &str) {
        self.settings.templates.config = Config::parse(yaml).unwrap();
    }

    /// No autoscaler calls it.
    pub fn launch(&self) -> Replica {
        let mut service = Harness::start(&self.sim, self.settings.clone());
        let nodes = cluster::Settings { dry_run: self.settings.dry_run, ..cluster::Settings::default() };
        service.app.join(self.cluster.clone(), nodes, self.drain.clone());
        Replica { service }
    }

    /// Old enough to write at once.
    pub async fn start(&self) -> Replica {
        let replica = self.launch();
        pass(12).await;
        replica
    }

    pub fn in_aws(&self, event: impl FnOnce(&mut SimGroup, Timestamp)) {
        self.sim.world().announce(GROUP, event);
    }

    pub fn reclaim(&self, number: u32) {
        self.in_aws(|group, clock| group.reclaim(&id(number), clock));
    }

    pub fn schedule(&self, number: u32, after: Duration) {
        self.in_aws(|group, clock| group.schedule_retirement(&id(number), after, clock));
    }

    /// As an instance refresh does.
    pub fn terminate(&self, number: u32) {
        self.in_aws(|group, _| assert!(group.replace(&id(number))));
    }

    pub fn schedule_reboot(&self, number: u32, after: Duration) {
        self.in_aws(|group, clock| group.schedule_reboot(&id(number), after, clock));
    }

    /// Replaces the pods of that member's Node.
    pub fn set_pods(&self, number: u32, pods: impl IntoIterator<Item = SimPod>) {
        let (node, mut state) = (id(number), self.cluster.state());
        state.pods.retain(|pod| pod.node() != &*node);
        for pod in pods {
            let uid = format!("{node}-{}", pod.object.metadata.name.as_ref().unwrap());
            state.pods.push(patched(pod, &json!({"metadata": {"uid": uid}, "spec": {"nodeName": node}})));
        }
    }

    /// Budgets allow every eviction from now on.
    pub fn unblock(&self) {
        self.cluster.state().pods.iter_mut().for_each(|pod| pod.refusal = None);
    }

    pub fn edit_node(&self, number: u32, patch: &Value) {
        self.cluster.state().edit_node(&id(number), patch);
    }

    pub fn autoscaler_drains(&self, number: u32) {
        let mut taints = self.node(number).map(|node| json!(node.spec.taints)).unwrap_or(json!([]));
        taints.as_array_mut().unwrap().push(json!({"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}));
        self.edit_node(number, &json!({"spec": {"taints": taints}}));
    }

    pub fn node(&self, number: u32) -> Option<Node> {
        Node::deserialize(self.cluster.state().node(&id(number))).ok()
    }

    pub fn record(&self, number: u32) -> Option<Record> {
        marks::of(&self.node(number)?).record.map(|record| *record)
    }

    pub fn is_cordoned(&self, number: u32) -> bool {
        self.node(number).is_some_and(|node| marks::of(&node).is_cordoned)
    }

    pub fn is_in_load_balancers(&self, number: u32) -> bool {
        self.cluster.state().node(&id(number))["metadata"]["labels"][marks::EXCLUSION].is_null()
    }

    /// Whether it has no mark of ours at all.
    pub fn is_untouched(&self, number: u32) -> bool {
        let node = self.node(number).unwrap();
        !node.spec.unschedulable
            && node.spec.taints.is_empty()
            && self.record(number).is_none()
            && self.is_in_load_balancers(number)
    }

    pub fn group(&self) -> Group {
        self.sim.world().current(GROUP).unwrap().now.group.clone()
    }

    /// The desired capacity, and the instances that are left.
    pub fn size(&self) -> (u32, usize) {
        (self.group().desired, self.group().instances.len())
    }

    pub fn facts(&mut self) -> &[(Instant, Fact)] {
        self.facts.extend(self.sim.world().take_trace(GROUP));
        &self.facts
    }

    /// What was done in AWS and in the cluster, and what AWS did to instances, in order and in a word each.
    pub fn story(&mut self) -> String {
        let in_aws = self.facts().iter().filter_map(|(at, fact)| {
            let word = match fact {
                Fact::Resized(to) => return Some((*at, format!("size={to}"))),
                Fact::LaunchedInZone { launch, .. } => return Some((*at, format!("launch:{}", launch.zone))),
                Fact::Terminated(_) => "remove",
                Fact::Retired(_) => "retire",
                Fact::Died(_) => "death",
                Fact::ScaledIn(_) => "scale-in",
                Fact::HookCompleted { .. } => "continue",
                Fact::HookTimedOut { .. } => "timeout",
                _ => return None,
            };
            Some((*at, word.to_owned()))
        });
        let (in_aws, mut words): (Vec<(Instant, String)>, _) = (in_aws.collect(), Vec::new());
        let mut closed = BTreeSet::new();
        for (at, happening) in &self.cluster.state().log {
            let word = match happening {
                Happening::Patched(node)
                    if marks::of(node).is_cordoned && closed.insert(node.metadata.name.clone()) =>
                {
                    "close"
                }
                Happening::Patched(node) if !marks::of(node).is_cordoned && closed.remove(&node.metadata.name) => {
                    "open"
                }
                Happening::Patched(_) | Happening::Ready(_) => continue,
                Happening::Evicted { .. } => "evict",
                Happening::Deleted { .. } => "delete",
            };
            words.push((*at, word.to_owned()));
        }
        // AWS takes no time here, so what it does at the same moment came second.
        words.extend(in_aws);
        words.sort_by_key(|(at, _)| *at);
        words.into_iter().map(|(_, word)| word).collect::<Vec<_>>().join(" ")
    }
}

impl Replica {
    /// Its tasks end where they are, and it keeps the Lease.
    pub async fn kill(mut self) {
        self.service.crash().await;
    }

    pub fn holds_the_lease(&self) -> bool {
        self.service.app.metrics.drain_lease.get() == 1
    }

    /// The cause of the finding with that code, if it holds.
    pub fn finding(&self, code: &str) -> Option<String> {
        let all = self.service.inventory.findings.current();
        all.into_iter().find(|notice| notice.finding.code.name() == code).map(|notice| notice.finding.cause)
    }

    /// The value of the series with that name, for the group.
    pub fn gauge(&self, name: &str) -> Option<i64> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(
            &mut text,
            &self.service.app.metrics.registry(&self.service.inventory),
        )
        .unwrap();
        text.lines().find_map(|line| line.strip_prefix(&format!("{name}{{group=\"{GROUP}\"}} "))?.parse().ok())
    }

    pub fn steps(&self, step: &str) -> u64 {
        let tally = self.service.inventory.journal.tally();
        tally.drain_steps.iter().filter(|((_, name), _)| *name == step).map(|(_, count)| count).sum()
    }
}
