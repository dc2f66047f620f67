//! Groups of several sizes in both markets, and a scheduler that goes by CPU.

use asg_provider::testkit::{
    console::plan::Row,
    model::{group::Group, hardware::Product, static_types},
    sim::{
        fixture::{Fixture, PriceEntry},
        kubernetes::{Happening, SimWorkload},
        world::Record,
    },
};
use serde_json::Value;

use crate::{
    draining::stage::{Replica, Stage, pass, patched},
    support::fleet::{NO_SPOT, fixture, group, mixed},
};

pub const CHEAPER: &str = "defaults: {replace: {cheaper: true, settle: 30s}}";
pub const SIZES: [&str; 4] = ["large", "xlarge", "2xlarge", "4xlarge"];
pub const ON_DEMAND_ONLY: Option<(&str, &str)> = Some(("eks.amazonaws.com/capacityType", "ON_DEMAND"));
pub const VCPU_HOUR: f64 = 0.048;
pub const SPOT_SHARE: f64 = 0.35;

/// Such as `xlarge` or `xlarge-spot`, of the m5 family.
pub fn pool(name: &str, members: u32) -> Group {
    let (size, market) = name.split_once('-').unwrap_or((name, ""));
    let instance_type = format!("m5.{size}");
    let mut group =
        mixed(group(name, members, members), &[(&instance_type, None)], if market == "spot" { 0 } else { 100 });
    group.instances.iter_mut().for_each(|member| member.instance_type = instance_type.as_str().into());
    Group { max: 30, ..group }
}

pub fn priced(groups: impl IntoIterator<Item = Group>) -> Fixture {
    let entry = |size| {
        let instance_type = format!("m5.{size}");
        let hourly = f64::from(static_types::find(&instance_type).unwrap().vcpus) * VCPU_HOUR;
        let spot = ["a", "b", "c"].map(|zone| (format!("us-east-1{zone}"), hourly * SPOT_SHARE)).into();
        PriceEntry { product: Product { instance_type, windows: false }, on_demand: Some(hourly), spot }
    };
    Fixture { prices: SIZES.map(entry).into(), ..fixture(groups) }
}

/// Its budget allows one pod to be down.
pub fn app(replicas: u32, millicores: u64) -> SimWorkload {
    SimWorkload { replicas, millicores, most_unavailable: Some(1), ..SimWorkload::default() }
}

impl Stage {
    /// No flag. Each node has a daemon's pod of 100m.
    pub async fn with_pods(fleet: Fixture, config: &str, workloads: &[(&str, SimWorkload)]) -> Self {
        let mut stage = Self::of_fleet(fleet, true).without_a_queue();
        stage.settings.drains = false;
        stage.configure(config);
        for name in stage.group_names() {
            stage.sim.world().disturb(&name, |group| group.fills_the_smallest_zone = true);
        }
        stage.deploy("agent", SimWorkload { is_a_daemon_set: true, millicores: 100, ..SimWorkload::default() });
        for (name, workload) in workloads {
            stage.deploy(name, workload.clone());
        }
        pass(45).await;
        stage
    }

    /// One on-demand node that three pods fill, and its empty twin in the spot market.
    pub async fn with_twins(config: &str) -> Self {
        Self::with_pods(priced([pool("xlarge", 1), pool("xlarge-spot", 0)]), config, &[("app", app(3, 1_200))]).await
    }

    pub fn group_names(&self) -> Vec<String> {
        self.sim.world().names().iter().map(ToString::to_string).collect()
    }

    pub fn pool(&self, name: &str) -> Group {
        self.sim.world().current(name).unwrap().now.group.clone()
    }

    /// The group of each instance that is in service.
    pub fn fleet(&self) -> String {
        let names = self.group_names();
        names.iter().flat_map(|name| vec![name.as_str(); self.pool(name).live().count()]).collect::<Vec<_>>().join(" ")
    }

    pub fn set_spot(&self, is_there: bool) {
        for name in self.group_names().iter().filter(|name| name.ends_with("spot")) {
            self.sim.world().disturb(name, |group| group.failure = (!is_there).then(|| NO_SPOT.into()));
        }
    }

    pub fn scale(&self, app: &str, replicas: u32) {
        self.cluster.state().workloads.get_mut(app).unwrap().replicas = replicas;
    }

    /// Of those that it has now.
    pub fn edit_pods(&self, app: &str, patch: &Value) {
        let mut state = self.cluster.state();
        for pod in state.pods.iter_mut().filter(|pod| pod.object.metadata.name.as_ref().unwrap().starts_with(app)) {
            *pod = patched(pod.clone(), patch);
        }
    }

    /// Daemon sets aside.
    pub fn evictions(&self) -> usize {
        self.evictions_of("") - self.evictions_of("agent")
    }

    pub fn raises(&self) -> usize {
        self.sim.world().log.iter().filter(|each| matches!(each, Record::Resized { from, to, .. } if to > from)).count()
    }

    pub fn pending_pods(&self) -> usize {
        self.cluster.state().pods.iter().filter(|pod| pod.node().is_empty()).count()
    }

    pub fn has_cordoned(&self) -> bool {
        self.cluster
            .state()
            .log
            .iter()
            .any(|(_, each)| matches!(each, Happening::Patched(node) if node.spec.unschedulable))
    }

    /// Looks each second. No pod may be pending meanwhile.
    pub async fn until_the_fleet_is(&self, fleet: &str, replica: &Replica, limit: u64) -> u64 {
        for waited in 0..limit {
            assert_eq!(self.pending_pods(), 0, "{} {:#?}", self.fleet(), replica.plan());
            if self.fleet() == fleet && self.closed_nodes() == 0 {
                return waited;
            }
            pass(1).await;
        }
        panic!("still {} after {limit} s: {:#?} {:#?}", self.fleet(), replica.plan(), crate::harness::logged("move"));
    }

    pub fn closed_nodes(&self) -> usize {
        self.cluster.state().nodes().filter(|node| node.spec.unschedulable).count()
    }

    /// Nothing is launched or evicted for half an hour, and no mark is left.
    pub async fn assert_at_rest(&self) {
        let before = (self.fleet(), self.raises(), self.evictions());
        pass(1_800).await;
        assert_eq!((self.fleet(), self.raises(), self.evictions()), before);
        assert!(self.has_no_marks());
    }
}

impl Replica {
    pub fn only_move(&self) -> Row {
        let mut rows = self.plan();
        assert_eq!(rows.len(), 1, "{rows:#?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn assert_waits_for(&self, words: &str) {
        assert!(self.waits_for(words), "{words}: {:#?}", self.plan());
    }

    /// Of a series with no labels, or with these.
    pub fn metric(&self, series: &str) -> f64 {
        let mut text = String::new();
        let registry = self.service.app.metrics.registry(&self.service.inventory);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text.lines().find_map(|line| line.strip_prefix(&format!("{series} "))?.parse().ok()).expect(series)
    }
}
