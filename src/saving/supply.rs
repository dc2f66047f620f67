//! The nodes that each node group would launch, and what stands in the way of that.

use std::{collections::HashSet, ops::Range, sync::Arc};

use jiff::SignedDuration;

use super::{
    back_offs::Subject,
    facts::{Facts, GroupFacts},
    memory::Memory,
    obstacle::{Obstacle, Wait},
    price::Price,
    room::Claims,
};
use crate::{
    disruption::{lack_of_room, plan},
    model::{hardware::Market, well_known::HOSTNAME},
    scheduling::{
        cluster::{Cluster, HostId},
        host::{Host, Taint, Traits},
        labels::Labels,
        pod::Pod,
        resources::Resources,
        simulation::Simulation,
    },
    template::{build, taint},
    view::GroupView,
};

/// For one move.
pub const MOST_NEW_NODES: usize = 3;
/// The autoscaler has had its chance to help a pod that has waited for longer.
const PENDING_COMES_FIRST_FOR: SignedDuration = SignedDuration::from_mins(15);

/// The hosts that a cluster is built with, beside its Nodes.
pub struct Planned {
    pub hosts: Vec<Host>,
    /// Each node group with its group's place in the facts, and the ids of its hosts.
    parts: Vec<(usize, Arc<GroupView>, Range<HostId>)>,
}

/// One node group, as a place to launch into.
pub struct Supply<'f> {
    pub group: &'f GroupFacts,
    pub part: &'f Arc<GroupView>,
    pub price: Price,
    pub priority: i64,
    /// How many nodes it may add.
    pub room: usize,
    /// How many of its zones are the smallest. AWS launches into one of those.
    pub likely_zones: usize,
    pub wait: Option<Wait>,
    /// [`MOST_NEW_NODES`] for each zone, the smallest zone first.
    hosts: Range<HostId>,
}

/// `copies` for each of its zones, the smallest zone first. None if it has no template.
pub fn planned_hosts(part: &GroupView, startup_taints: &[String], copies: usize) -> Option<Vec<Host>> {
    let (whole, mut hosts) = (part.template()?, Vec::new());
    let allocatable = Resources::of(whole.allocatable.iter().map(|(name, amount)| (name.as_str(), &amount.value)));
    let lasting = whole
        .taints
        .iter()
        .map(|taint| &taint.value)
        .filter(|taint| taint.effect != "PreferNoSchedule" && !taint::is_passing(&taint.key, startup_taints));
    let taints: Vec<Taint> = lasting
        .map(|taint| Taint { key: taint.key.clone(), value: taint.value.clone(), effect: taint.effect.to_owned() })
        .collect();
    for (_, zone) in zones_by_size(part) {
        let template = build::in_zone(whole, &part.id, &zone, part.description.zone_ids.get(&zone).map(String::as_str));
        let labels = template.labels.iter().filter(|(key, _)| *key != HOSTNAME).map(|(key, label)| (key, &label.value));
        let traits = Arc::new(Traits { labels: Labels::of(labels), taints: taints.clone() });
        hosts.extend((0..copies).map(|copy| {
            let name = format!("{}-{zone}-{copy}", template.name);
            Host {
                own_labels: Labels::of([(&HOSTNAME.to_owned(), &name)]),
                name: name.into(),
                traits: Arc::clone(&traits),
                allocatable: allocatable.clone(),
                is_open: true,
                is_draining: false,
            }
        }));
    }
    Some(hosts)
}

fn zones_by_size(part: &GroupView) -> Vec<(usize, String)> {
    let size_of = |zone: &str| part.group.live().filter(|member| *member.zone == *zone).count();
    let mut zones: Vec<_> = part.zone_names().into_iter().map(|zone| (size_of(&zone), zone)).collect();
    zones.sort();
    zones
}

impl Planned {
    pub fn of(facts: &Facts) -> Self {
        let (mut hosts, mut parts, first) = (Vec::new(), Vec::new(), facts.snapshot.hosts.len());
        for (place, group) in facts.groups.iter().enumerate() {
            for part in group.view.parts().filter(|part| part.is_listed() && !part.description.is_partial) {
                let start = first + hosts.len();
                hosts.extend(
                    planned_hosts(part, &facts.settings.templates.startup_taints, MOST_NEW_NODES).into_iter().flatten(),
                );
                parts.push((place, Arc::clone(part), start..first + hosts.len()));
            }
        }
        parts.retain(|(_, _, hosts)| !hosts.is_empty());
        Self { hosts, parts }
    }

    /// `wait_of` gives what stands against a group as a destination of any kind.
    pub fn supplies<'f>(
        &'f self,
        facts: &'f Facts,
        cluster: &Cluster<'_>,
        wait_of: impl Fn(usize) -> Option<Wait>,
    ) -> Vec<Supply<'f>> {
        let supply = |(place, part, hosts): &'f (usize, Arc<GroupView>, Range<HostId>)| {
            let (group, zones) = (&facts.groups[*place], zones_by_size(part));
            let first_type = part.description.variants.first().map(|variant| variant.instance_type.name.as_str());
            let listed = group.launch_prices.get(&part.id).copied();
            Supply {
                group,
                part,
                price: price_in(group, facts, listed, first_type, &cluster.place(hosts.start).host.allocatable),
                priority: facts.priorities.as_ref().map_or(0, |all| all.of(&part.id)),
                room: part.limits.max.saturating_sub(part.limits.target + part.held) as usize,
                likely_zones: zones
                    .iter()
                    .take_while(|(size, _)| Some(size) == zones.first().map(|first| &first.0))
                    .count(),
                wait: wait_of(*place),
                hosts: hosts.clone(),
            }
        };
        self.parts.iter().map(supply).collect()
    }
}

/// A price that the config file gives must not give way to an estimate.
pub fn price_in(
    group: &GroupFacts,
    facts: &Facts,
    listed: Option<f64>,
    instance_type: Option<&str>,
    allocatable: &Resources,
) -> Price {
    let (market, is_given) = (group.view.only_market(), facts.settings.templates.config.price_of(group.view.name()));
    let may_estimate = is_given.is_none() && matches!(market, Some(Market::OnDemand | Market::Spot));
    Price::new(listed, instance_type.filter(|_| may_estimate), allocatable, market != Some(Market::OnDemand))
}

impl Supply<'_> {
    pub fn zones(&self) -> usize {
        self.hosts.len() / MOST_NEW_NODES
    }

    /// `zone` may be any number, and `copy` is below [`MOST_NEW_NODES`].
    pub fn host(&self, zone: usize, copy: usize) -> HostId {
        self.hosts.start + zone % self.zones() * MOST_NEW_NODES + copy
    }

    /// `expected` are the members that moves are waiting for.
    pub fn add_obstacles<'a>(
        &mut self,
        facts: &Facts,
        cluster: &Cluster<'a>,
        claims: &Claims<'a>,
        memory: &Memory,
        expected: &HashSet<&str>,
    ) {
        let (part, id, name) = (self.part, &self.part.id, &self.part.group.name);
        let lack = lack_of_room(part).map(|wait| match wait {
            plan::Wait::Shortage(_) => Obstacle::Shortage(id.clone()),
            plan::Wait::Limit(reason) => Obstacle::Limit(id.clone(), reason),
            _ => Obstacle::Maximum(id.clone()),
        });
        let mut zones = zones_by_size(part).into_iter().take(self.likely_zones);
        let types = &part.description.supply.types;
        let is_reclaimed = self.price.is_spot
            && zones.any(|(_, zone)| types.iter().all(|each| memory.is_reclaimed(&each.name, &zone)));
        let mut incoming = self.group.view.members.iter().filter(|member| member.phase().is_incoming());
        let is_coming =
            self.group.view.parts().any(|each| !each.placeholders.is_empty() || !each.move_launches.is_empty())
                || incoming.any(|member| !expected.contains(&**member.id()));
        let waiting_pod =
            || self.pod_that_waits(facts, cluster, claims).map(|pod| Obstacle::PodWaits(pod.name.clone()));
        self.wait = Wait::worst([
            self.wait.clone(),
            lack.map(Obstacle::lasting),
            is_reclaimed.then(|| Obstacle::Reclaimed(id.clone()).lasting()),
            memory.back_off(&Subject::Destination(id.clone()), facts.now),
            is_coming.then(|| Obstacle::NodeComing(name.clone()).passing()),
            waiting_pod().map(Obstacle::passing),
        ]);
    }

    /// It would take the new node, or lose its turn to our launch.
    fn pod_that_waits<'a>(&self, facts: &Facts, cluster: &Cluster<'a>, claims: &Claims<'a>) -> Option<&'a Pod> {
        let mut kinds = HashSet::new();
        let recent =
            claims.homeless.iter().filter(|pod| facts.now.duration_since(pod.created) < PENDING_COMES_FIRST_FOR);
        recent.copied().filter(|pod| kinds.insert(Arc::as_ptr(&pod.needs))).find(|pod| {
            let hosts = (0..self.zones()).map(|zone| self.host(zone, 0));
            Simulation::new(cluster, Vec::new()).place(&cluster.demand(pod), None, hosts).is_some()
        })
    }
}
