//! The Prometheus metrics. Their names and labels are a public interface.

use std::{fmt, sync::Arc, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};

use crate::{
    fleet::finding::Severity,
    inventory::{Inventory, view::GroupView},
};

/// The built-in provider's, so that its dashboards keep working.
const AWS_BUCKETS: [f64; 17] =
    [0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 2.0, 5.0, 10.0, 20.0, 30.0, 60.0];
const RPC_BUCKETS: [f64; 10] = [0.000_025, 0.000_1, 0.000_5, 0.002_5, 0.01, 0.05, 0.25, 1.0, 2.5, 5.0];

type Histograms<L> = Family<L, Histogram, fn() -> Histogram>;
type Label = (&'static str, &'static str);

pub struct Metrics {
    aws: Histograms<[(&'static str, String); 2]>,
    rpcs: Histograms<[Label; 2]>,
    lookups: Family<[Label; 1], Counter>,
    /// Sizes of the per-Node structures.
    pub tracked: Family<[Label; 1], Gauge>,
    pub node_patches: Family<[Label; 1], Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            aws: Family::new_with_constructor(|| Histogram::new(AWS_BUCKETS)),
            rpcs: Family::new_with_constructor(|| Histogram::new(RPC_BUCKETS)),
            lookups: Family::default(),
            tracked: Family::default(),
            node_patches: Family::default(),
        }
    }
}

impl Metrics {
    pub fn aws_call(&self, operation: &str, status: &str, took: Duration) {
        let endpoint = match operation.rsplit(':').next().unwrap_or(operation) {
            "DescribeAutoScalingGroups" => "DescribeAutoScalingGroupsPages",
            other => other,
        };
        self.aws
            .get_or_create(&[("endpoint", endpoint.to_owned()), ("status", status.to_owned())])
            .observe(took.as_secs_f64());
    }

    pub fn rpc(&self, method: &'static str, code: &'static str) -> Histogram {
        self.rpcs.get_or_create(&[("method", method), ("code", code)]).clone()
    }

    pub fn lookups(&self, outcome: &'static str) -> Counter {
        self.lookups.get_or_create(&[("outcome", outcome)]).clone()
    }

    pub fn registry(&self, inventory: Arc<Inventory>) -> Registry {
        let mut registry = Registry::default();
        registry.register(
            "cluster_autoscaler_aws_request_duration_seconds",
            "Calls to AWS, by `endpoint` and `status`",
            self.aws.clone(),
        );
        registry.register("asg_provider_rpc_duration_seconds", "RPCs, by `method` and `code`", self.rpcs.clone());
        registry.register(
            "asg_provider_lookups",
            "NodeGroupForNode calls, by `outcome`: managed, unmanaged or unavailable",
            self.lookups.clone(),
        );
        registry.register("asg_provider_nodes_tracked", "Entries held for Nodes, by `structure`", self.tracked.clone());
        registry.register(
            "asg_provider_node_patches",
            "Attempts to label a Node, by `outcome`",
            self.node_patches.clone(),
        );
        registry.register_collector(Box::new(InventoryCollector(inventory)));
        registry
    }
}

/// Reads the inventory at each scrape, so that a group's series go when it does.
struct InventoryCollector(Arc<Inventory>);

type GroupGauge = (&'static str, &'static str, fn(&GroupView) -> usize);

const GROUP_GAUGES: [GroupGauge; 6] = [
    ("asg_provider_group_min_nodes", "Minimum size, by `group`", |view| view.size.min as usize),
    ("asg_provider_group_max_nodes", "Maximum size, by `group`", |view| view.size.max as usize),
    ("asg_provider_group_target_nodes", "Target size, by `group`", |view| view.size.target as usize),
    ("asg_provider_group_running_nodes", "Instances in service, by `group`", GroupView::running),
    ("asg_provider_group_pending_nodes", "Nodes that are booting or yet to launch, by `group`", GroupView::pending),
    ("asg_provider_group_failed_nodes", "Nodes that AWS failed to launch, by `group`", GroupView::failed),
];

impl Collector for InventoryCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let inventory = &self.0;
        let ready = encoder.encode_descriptor(
            "asg_provider_ready",
            "1 while the inventory is fresh.",
            None,
            MetricType::Gauge,
        )?;
        ConstGauge::new(i64::from(inventory.freshness.check().is_ok())).encode(ready)?;
        let help = "Time since the last complete read of AWS began.";
        let age = encoder.encode_descriptor("asg_provider_inventory_age_seconds", help, None, MetricType::Gauge)?;
        if let Some(known) = inventory.freshness.age() {
            ConstGauge::new(known.as_secs_f64()).encode(age)?;
        }
        let help = "How long that read took, templates included.";
        let took = encoder.encode_descriptor("asg_provider_inventory_read_seconds", help, None, MetricType::Gauge)?;
        ConstGauge::new(inventory.freshness.last_read_took().as_secs_f64()).encode(took)?;

        let groups: Vec<_> = inventory.present_groups().into_iter().filter(|view| view.is_listed()).collect();
        for (name, help, value) in GROUP_GAUGES {
            let mut family = encoder.encode_descriptor(name, &format!("{help}."), None, MetricType::Gauge)?;
            for view in &groups {
                ConstGauge::new(value(view) as i64).encode(family.encode_family(&[("group", view.name())])?)?;
            }
        }

        let help = "Failed launches, by `group` and `code`.";
        let mut family =
            encoder.encode_descriptor("asg_provider_group_launch_failures", help, None, MetricType::Counter)?;
        for view in &groups {
            for (code, count) in &view.launch_failures {
                let labels = [("group", view.name()), ("code", code.name())];
                ConstCounter::new(*count).encode(family.encode_family(&labels)?)?;
            }
        }
        self.encode_findings(&mut encoder)
    }
}

impl InventoryCollector {
    fn encode_findings(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut counts = std::collections::BTreeMap::<_, i64>::new();
        for notice in self.0.notices.current().into_iter().filter(|notice| notice.finding.severity != Severity::Note) {
            let severity = notice.finding.severity.name();
            *counts.entry((notice.group.unwrap_or_default(), notice.finding.code, severity)).or_default() += 1;
        }
        let help = "Problems that hold now, by `group`, `code` and `severity`.";
        let mut family = encoder.encode_descriptor("asg_provider_findings", help, None, MetricType::Gauge)?;
        for ((group, code, severity), count) in counts {
            let labels = [("group", group.as_str()), ("code", code), ("severity", severity)];
            ConstGauge::new(count).encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl fmt::Debug for InventoryCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("InventoryCollector")
    }
}
