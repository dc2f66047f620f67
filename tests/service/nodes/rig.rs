//! One replica, with all that surrounds it.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    cluster::{Initialize, Settings},
    controllers::disruption,
    inventory::{self, Inventory},
    model::{
        clock::Clock,
        discovery::{Discovery, TagRule},
        finding::Severity,
        group::{Group, LaunchSource},
    },
    sim::{
        Sim,
        fixture::Fixture,
        kubernetes::{SimKubernetes, SimPod},
    },
    view::GroupView,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{Harness, logged};

pub const STARTUP_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";
pub const TEMPLATE_TAG: &str = "k8s.io/cluster-autoscaler/node-template/";
pub const ANNOTATION: &str = "asg-provider/labels";

/// The group `web`, with three members and the label `team=web`.
fn simulated_fleet() -> Arc<Sim> {
    let member = |number| json!({"id": instance(number), "zone": "us-east-1a", "instanceType": "m5.large"});
    let spec = |version| json!({"source": launch(version), "spec": {"revision": version, "instanceType": "m5.large"}});
    let web = json!({
        "name": "web", "min": 0, "max": 10, "desired": 3, "zones": ["us-east-1a"], "launch": launch("1"),
        "tags": {format!("{TEMPLATE_TAG}label/team"): "web"},
        "instances": [member(0), member(1), member(2)],
    });
    let fixture = json!({"version": 1, "region": "us-east-1", "groups": [web], "launchSpecs": [spec("1"), spec("2")]});
    Sim::new(Fixture::parse(&fixture.to_string()).unwrap(), None)
}

pub fn launch(version: &str) -> LaunchSource {
    LaunchSource::Template { template: "web".into(), version: version.into() }
}

pub fn instance(number: usize) -> String {
    format!("i-{number:017x}")
}

pub fn provider_id(number: usize) -> String {
    format!("aws:///us-east-1a/{}", instance(number))
}

/// A Ready Node.
pub fn node(name: &str, provider_id: &str, taints: &[&str]) -> Value {
    let sizes = json!({"cpu": "2", "memory": "7000Mi", "pods": "110"});
    json!({
        "metadata": {"name": name},
        "spec": {"providerID": provider_id, "taints": taints.iter().copied().map(taint).collect::<Vec<_>>()},
        "status": {"capacity": sizes, "allocatable": sizes, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// The Node of one of the group's members, as its kubelet registers it.
pub fn new_node(name: &str, member: usize) -> Value {
    node(name, &provider_id(member), &[STARTUP_TAINT])
}

pub fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule"})
}

pub fn watching() -> Settings {
    Settings { startup_taint: Some(STARTUP_TAINT.into()), ..Settings::default() }
}

pub fn initializing() -> Settings {
    Settings { initialize: Initialize::Always, ..watching() }
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

pub struct Rig {
    pub api: Arc<SimKubernetes>,
    pub inventory: Inventory,
    service: Harness,
}

impl Rig {
    /// The fleet has been read, and Nodes are not watched yet.
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut inventory::Settings)) -> Self {
        Self::with_aws(|settings, _| adjust(settings)).await
    }

    pub async fn with_aws(adjust: impl FnOnce(&mut inventory::Settings, &Sim)) -> Self {
        let (sim, mut settings) = (
            simulated_fleet(),
            inventory::Settings::new(Discovery { rules: vec![TagRule::default()], ..Discovery::default() }),
        );
        adjust(&mut settings, &sim);
        let service = Harness::start(&sim, settings);
        pass(1).await;
        Self { api: SimKubernetes::new(Clock::System), inventory: service.inventory.clone(), service }
    }

    pub async fn started(settings: Settings) -> Self {
        let mut rig = Self::new().await;
        rig.start(settings).await;
        rig
    }

    /// Replaces the watch that runs, if any.
    pub async fn start(&mut self, settings: Settings) {
        self.service.app.join(self.api.clone(), settings, disruption::Settings::default());
        pass(3).await;
    }

    /// Returns once the inventory has read the change.
    pub async fn change_group(&self, change: impl Fn(&mut Group)) {
        self.service.sim.world().disturb("web", |web| change(&mut web.now.group));
        self.autoscaler_runs_for(20).await;
    }

    /// Sets or removes a template tag.
    pub async fn tag(&self, key: &str, value: Option<&str>) {
        let key = format!("{TEMPLATE_TAG}{key}");
        self.change_group(|group| {
            group.tags.remove(&key);
            group.tags.extend(value.map(|value| (key.clone(), value.to_owned())));
        })
        .await;
    }

    pub async fn autoscaler_runs_for(&self, seconds: u64) {
        for _ in 0..seconds.div_ceil(10) {
            self.inventory.autoscaler.note_call();
            pass(10).await;
        }
    }

    pub fn add_pod(&self, pod: Value) {
        self.api.state().pods.push(SimPod { object: serde_json::from_value(pod).unwrap(), ..SimPod::default() });
    }

    pub fn web(&self) -> Arc<GroupView> {
        self.inventory.groups.present().remove(0)
    }

    pub fn is_initialized(&self, name: &str) -> bool {
        !self.api.state().node(name)["spec"]["taints"].as_array().unwrap().contains(&taint(STARTUP_TAINT))
    }

    /// The severity of each finding whose cause holds `text`.
    pub fn findings(&self, text: &str) -> Vec<Severity> {
        let all = self.inventory.findings.current().into_iter().map(|notice| notice.finding);
        all.filter(|finding| finding.cause.contains(text)).map(|finding| finding.severity).collect()
    }

    pub fn tracked(&self, structure: &'static str) -> i64 {
        self.service.app.metrics.tracked.get_or_create(&[("structure", structure)]).get()
    }

    pub fn patches(&self, outcome: &'static str) -> u64 {
        self.service.app.metrics.node_patches.get_or_create(&[("outcome", outcome)]).get()
    }
}

/// The level of each log line that holds `text`.
pub fn levels_of(text: &str) -> Vec<String> {
    logged(text).iter().map(|line| line.split_whitespace().nth(1).unwrap().to_owned()).collect()
}
