//! A simulated AWS and cluster that move by themselves, and the replicas that drain in them.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    drain::{self, Drainer, Hands},
    fleet::{
        drain::{cloud::Hook, intent::Intent},
        group::{Group, InstanceId},
    },
    inventory::Settings,
    sim::{
        Sim,
        cluster::{Happening, SimCluster, SimNode, SimPod},
        group::{Fact, SimGroup},
    },
    telemetry::metrics::Metrics,
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    harness::{Harness, seconds, settings},
    support::fleet::{fixture, group, instance_id, mixed},
};

pub const GROUP: &str = "web";
pub const HOOK: &str = drain::DEFAULT_NAME;
pub const BOOT: Duration = Duration::from_secs(40);

pub struct Stage {
    pub sim: Arc<Sim>,
    pub cluster: Arc<SimCluster>,
    pub settings: Settings,
    pub drain: drain::Settings,
    facts: Vec<(Instant, Fact)>,
}

pub struct Replica {
    pub service: Harness,
    pub metrics: Arc<Metrics>,
    pub drainer: Drainer,
    _watch: AbortOnDropHandle<()>,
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

pub fn blocked(name: &str) -> SimPod {
    SimPod { is_blocked: true, ..SimPod::named(name) }
}

impl Stage {
    /// Each member has a ready Node with one pod, which is named after it. There is a queue, and no hook.
    pub fn of(group: Group) -> Self {
        let (sim, cluster) = (Sim::new(fixture([group]), Some(seconds(1))), Arc::<SimCluster>::default());
        sim.world().disturb(GROUP, |found| found.trace = Some(Vec::new()));
        cluster.follow(&sim);
        let mut state = cluster.state();
        state.nodes.iter_mut().for_each(|(id, node)| node.pods.push(SimPod::named(id)));
        state.boot = BOOT;
        drop(state);
        let drain = drain::Settings { queue: Some("queue".into()), ..drain::Settings::default() };
        Self { sim, cluster, settings: Settings { claim_launches: true, ..settings() }, drain, facts: Vec::new() }
    }

    pub fn with_hooks(self, names: &[&str]) -> Self {
        let hooks = names.iter().map(|name| Hook { name: (*name).to_owned(), timeout_seconds: 90 }).collect();
        self.sim.world().disturb(GROUP, |found| found.fates.hooks = hooks);
        self
    }

    pub fn without_a_queue(mut self) -> Self {
        self.drain.queue = None;
        self
    }

    /// No autoscaler calls it.
    pub fn launch(&self) -> Replica {
        let (service, metrics) = (Harness::start(&self.sim, self.settings.clone()), Arc::<Metrics>::default());
        let (link, scaler) = (Arc::clone(&service.link), Arc::clone(&service.scaler));
        let hands = Hands { cluster: self.cluster.clone(), forecasts: link.clone(), departures: link, scaler };
        let drainer = Drainer::start(self.drain.clone(), hands, &service.inventory, Arc::clone(&metrics));
        let (sim, cluster, groups) = (self.sim.clone(), self.cluster.clone(), service.inventory.groups.clone());
        let watch = tokio::spawn(async move {
            loop {
                let nodes = cluster.follow(&sim);
                groups.set_nodes(&nodes.clone().unwrap_or_default(), nodes.is_some());
                sleep(Duration::from_millis(500)).await;
            }
        });
        Replica { service, metrics, drainer, _watch: AbortOnDropHandle::new(watch) }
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

    pub fn on_node(&self, number: u32, change: impl FnOnce(&mut SimNode)) {
        change(self.cluster.state().nodes.get_mut(&id(number)).unwrap());
    }

    pub fn intent(&self, number: u32) -> Option<Intent> {
        self.cluster.state().nodes.get(&id(number))?.intent
    }

    pub fn is_closed(&self, number: u32) -> bool {
        self.intent(number).is_some_and(Intent::is_closed)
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
        let mut closed = std::collections::BTreeSet::new();
        for (at, happening) in &self.cluster.state().log {
            let word = match happening {
                Happening::Marked(node, Some(intent)) if intent.is_closed() && closed.insert(node.clone()) => "close",
                Happening::Marked(_, Some(_)) => continue,
                Happening::Marked(_, None) => "open",
                Happening::Evicted(..) => "evict",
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
        self.drainer.pause();
        self.service.crash().await;
    }

    pub fn holds_the_lease(&self) -> bool {
        self.metrics.drain_lease.get() == 1
    }

    pub fn steps(&self, step: &str) -> u64 {
        let tally = self.service.inventory.journal.tally();
        tally.drain_steps.iter().filter(|((_, name), _)| *name == step).map(|(_, count)| count).sum()
    }
}
