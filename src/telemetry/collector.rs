//! The metrics that are read from the inventory and the journal at each scrape, so that a group's series go when it does.

use std::{collections::BTreeMap, fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::ConstCounter, gauge::ConstGauge},
};

use crate::{
    inventory::{Findings, Freshness, Groups, Inventory, Prices, Rolls, Savings},
    journal::Journal,
    model::{clock::Clock, finding::Severity, group::GroupName, launch::FailureCode},
    view::GroupView,
};

/// When each drain began whose instance its group no longer lists, as on its way back to a warm pool.
pub type UnlistedDrains = Arc<Mutex<Vec<(GroupName, Timestamp)>>>;

pub struct FleetCollector {
    freshness: Arc<Freshness>,
    groups: Arc<Groups>,
    findings: Arc<Findings>,
    journal: Arc<Journal>,
    prices: Arc<Prices>,
    rolls: Arc<Rolls>,
    savings: Arc<Savings>,
    clock: Clock,
    unlisted_drains: UnlistedDrains,
}

type GroupGauge = (&'static str, &'static str, fn(&GroupView) -> usize);

const GROUP_GAUGES: [GroupGauge; 12] = [
    ("asg_provider_group_min_nodes", "Minimum size, by `group`", |view| view.limits.min as usize),
    ("asg_provider_group_max_nodes", "Maximum size, by `group`", |view| view.limits.max as usize),
    ("asg_provider_group_target_nodes", "Target size, by `group`", |view| view.limits.target as usize),
    ("asg_provider_group_running_nodes", "Instances in service, by `group`", GroupView::running),
    ("asg_provider_group_pending_nodes", "Nodes that are booting or yet to launch, by `group`", GroupView::pending),
    ("asg_provider_group_failed_nodes", "Nodes that AWS failed to launch, by `group`", GroupView::failed),
    (
        "asg_provider_group_held_nodes",
        "Launches that the autoscaler did not ask for, which count towards its next scale-up, by `group`",
        |view| view.held as usize,
    ),
    (
        "asg_provider_group_written_off_nodes",
        "Nodes that were given back and are still in the desired capacity, by `group`",
        |view| view.written_off as usize,
    ),
    (
        "asg_provider_group_outdated_nodes",
        "Instances that differ from what their group launches now, by `group`",
        GroupView::outdated,
    ),
    (
        "asg_provider_group_replacing_nodes",
        "Instances whose replacement a policy has begun, by `group`",
        GroupView::replacing,
    ),
    ("asg_provider_group_roll_halted", "1 while a canary has halted its roll, by `group`", |view| {
        view.halt.iter().len()
    }),
    ("asg_provider_group_shortage", "1 while it is out of capacity, by `group`", |view| view.shortage.iter().len()),
];

impl Collector for FleetCollector {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let ready = encoder.encode_descriptor(
            "asg_provider_ready",
            "1 while the inventory is fresh.",
            None,
            MetricType::Gauge,
        )?;
        ConstGauge::new(i64::from(self.freshness.check().is_ok())).encode(ready)?;
        let help = "Time since the last complete read of AWS began.";
        let age = encoder.encode_descriptor("asg_provider_inventory_age_seconds", help, None, MetricType::Gauge)?;
        if let Some(known) = self.freshness.age() {
            ConstGauge::new(known.as_secs_f64()).encode(age)?;
        }
        let help = "How long that read took, templates included.";
        let took = encoder.encode_descriptor("asg_provider_inventory_read_seconds", help, None, MetricType::Gauge)?;
        ConstGauge::new(self.freshness.last_read_took().as_secs_f64()).encode(took)?;

        let groups: Vec<_> = self.groups.node_groups().into_iter().filter(|view| view.is_listed()).collect();
        for (name, help, value) in GROUP_GAUGES {
            let mut family = encoder.encode_descriptor(name, &format!("{help}."), None, MetricType::Gauge)?;
            for view in &groups {
                ConstGauge::new(value(view) as i64).encode(family.encode_family(&[("group", &*view.id)])?)?;
            }
        }
        self.encode_fleet(&mut encoder, &groups)?;
        self.encode_savings(&mut encoder)?;
        self.encode_journal(&mut encoder)?;
        self.encode_findings(&mut encoder)
    }
}

impl FleetCollector {
    pub fn of(inventory: &Inventory, unlisted_drains: UnlistedDrains) -> Self {
        let Inventory { freshness, groups, findings, journal, prices, rolls, savings, .. } = inventory.clone();
        Self {
            freshness,
            groups,
            findings,
            journal,
            prices,
            rolls,
            savings,
            clock: inventory.settings.now().clock,
            unlisted_drains,
        }
    }

    fn encode_fleet(&self, encoder: &mut DescriptorEncoder<'_>, listed: &[Arc<GroupView>]) -> fmt::Result {
        let help = "What its instances cost an hour, by `group`. Absent if a price is unknown.";
        let mut family =
            encoder.encode_descriptor("asg_provider_group_hourly_cost_dollars", help, None, MetricType::Gauge)?;
        for (view, cost) in
            self.groups.node_groups().iter().filter_map(|view| Some((view, self.prices.hourly_cost(view)?)))
        {
            ConstGauge::new(cost).encode(family.encode_family(&[("group", &*view.id)])?)?;
        }
        let help = "Instances that `plan` lists as due to be replaced, by `group`.";
        let mut family = encoder.encode_descriptor("asg_provider_group_due_nodes", help, None, MetricType::Gauge)?;
        for view in listed {
            ConstGauge::new(self.rolls.count_due(view) as i64)
                .encode(family.encode_family(&[("group", &*view.id)])?)?;
        }
        let help = "Node groups that the autoscaler is offered. Absent until AWS has been read.";
        let count = encoder.encode_descriptor("asg_provider_groups", help, None, MetricType::Gauge)?;
        if self.freshness.age().is_some() {
            ConstGauge::new(listed.len() as i64).encode(count)?;
        }
        let help = "How long our oldest drain under way has lasted, by `group`.";
        let mut family =
            encoder.encode_descriptor("asg_provider_group_longest_drain_seconds", help, None, MetricType::Gauge)?;
        let unlisted = self.unlisted_drains.lock().clone();
        for view in self.groups.present() {
            let of_members =
                view.members.iter().filter_map(|member| member.node.as_ref()?.marks.record.as_ref()?.draining_since());
            let unlisted = unlisted.iter().filter(|(group, _)| *group == view.group.name).map(|(_, since)| *since);
            if let Some(since) = of_members.chain(unlisted).min() {
                let age = self.clock.now().duration_since(since).as_secs().max(0);
                ConstGauge::new(age).encode(family.encode_family(&[("group", view.name())])?)?;
            }
        }
        let help = "Time until the next scheduled event whose node has yet to be replaced, by `group`.";
        let mut family =
            encoder.encode_descriptor("asg_provider_group_next_event_seconds", help, None, MetricType::Gauge)?;
        for view in self.groups.present() {
            if let Some(next) = view.members.iter().filter_map(|member| member.record()?.unmet_deadline()).min() {
                let left = self.clock.now().duration_until(next).as_secs().max(0);
                ConstGauge::new(left).encode(family.encode_family(&[("group", view.name())])?)?;
            }
        }
        let help = "1 for each `reason` why a `bound` of a `group` differs from AWS's own.";
        let mut family = encoder.encode_descriptor("asg_provider_group_limited", help, None, MetricType::Gauge)?;
        for view in listed {
            for (bound, reason) in &view.limits.reasons {
                let labels = [("group", &*view.id), ("bound", bound.name()), ("reason", reason.name())];
                ConstGauge::new(1).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }

    fn encode_savings(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let report = self.savings.report();
        for (name, help, value) in [
            ("asg_provider_spot_ratio", "The share of all groups' vCPUs that is spot.", self.prices.spot_share()),
            (
                "asg_provider_possible_hourly_saving_dollars",
                "What the moves that `plan` lists would save an hour. Absent unless the pods are watched.",
                report.as_ref().map(|report| report.possible),
            ),
            (
                "asg_provider_survey_seconds",
                "How long the last search for savings took.",
                report.as_ref().map(|report| report.took.as_secs_f64()),
            ),
            (
                "asg_provider_saved_dollars",
                "What this process's moves have saved, net of overlaps and wasted launches.",
                Some(self.savings.saved()),
            ),
        ] {
            let series = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            value.map_or(Ok(()), |value| ConstGauge::new(value).encode(series))?;
        }
        let help = "What the share of its nodes that no pod requests costs an hour, by `group`.";
        let name = "asg_provider_group_unrequested_hourly_cost_dollars";
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for (group, cost) in report.iter().flat_map(|report| &report.unrequested) {
            ConstGauge::new(*cost).encode(family.encode_family(&[("group", &**group)])?)?;
        }
        Ok(())
    }

    fn encode_journal(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let tally = self.journal.tally();
        let help = "Failed launches, by `group` and `code`.";
        let mut family =
            encoder.encode_descriptor("asg_provider_group_launch_failures", help, None, MetricType::Counter)?;
        for view in self.groups.present() {
            for code in FailureCode::ALL {
                let count = tally.launch_failures.get(&(view.group.name.clone(), code)).copied().unwrap_or(0);
                ConstCounter::new(count)
                    .encode(family.encode_family(&[("group", view.name()), ("code", code.name())])?)?;
            }
        }
        let help =
            "1 while its last launch has failed for another cause than a shortage, for up to 35 minutes, by `group`.";
        let mut family = encoder.encode_descriptor("asg_provider_group_failing", help, None, MetricType::Gauge)?;
        for view in self.groups.present() {
            let is_failing = self.journal.standing_failure_of(view.name()).is_some();
            ConstGauge::new(i64::from(is_failing)).encode(family.encode_family(&[("group", view.name())])?)?;
        }
        let help = "Writes and requests for them, by `rpc` and `outcome`: wrote, made_room, claimed, written_off, reused, dry_run, not_confirmed, refused or dropped.";
        let mut family = encoder.encode_descriptor("asg_provider_writes", help, None, MetricType::Counter)?;
        for ((outcome, rpc), count) in tally.writes {
            ConstCounter::new(count).encode(family.encode_family(&[("rpc", rpc), ("outcome", outcome)])?)?;
        }
        let help = "Steps of drains and replacements, by `cause` and `step`.";
        let mut family = encoder.encode_descriptor("asg_provider_drain_steps", help, None, MetricType::Counter)?;
        for ((cause, step), count) in tally.drain_steps {
            ConstCounter::new(count).encode(family.encode_family(&[("cause", cause), ("step", step)])?)?;
        }
        Ok(())
    }

    fn encode_findings(&self, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut counts = BTreeMap::<_, i64>::new();
        for notice in self.findings.current().into_iter().filter(|notice| notice.finding.severity != Severity::Note) {
            let severity = notice.finding.severity.name();
            *counts.entry((notice.group.unwrap_or_default(), notice.finding.code.name(), severity)).or_default() += 1;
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

impl fmt::Debug for FleetCollector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FleetCollector")
    }
}
