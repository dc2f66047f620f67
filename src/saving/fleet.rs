//! Our nodes with their prices, and what stands against each as a source and as a place for pods.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    back_offs::Subject,
    blockers::{Blocker, Blockers},
    facts::{Facts, GroupFacts},
    memory::Memory,
    moves::Move,
    obstacle::{Obstacle, Wait},
    price::Price,
    room::Claims,
    search::{NewNode, Proposal},
    staying::Staying,
    supply::{Planned, Supply, price_in},
    totals::Totals,
};
use crate::{
    group::{
        limits::LimitReason,
        member::{Member, Phase},
    },
    model::{drain_record::Reason, hardware::Market},
    rolling::due,
    scheduling::{
        cluster::{Cluster, HostId},
        pod::Pod,
        resources::Resources,
    },
};

pub struct Fleet<'f, 'a> {
    pub facts: &'f Facts,
    pub cluster: &'f Cluster<'a>,
    pub claims: &'f Claims<'a>,
    pub memory: &'f Memory,
    blockers: Blockers,
    /// The members in service that have a Node.
    pub nodes: Vec<Node<'f>>,
    pub supplies: Vec<Supply<'f>>,
    /// Whether a move is under way or has just been, so that a budget which is used up will soon have room.
    pub is_moving: bool,
    /// By group, once the moves under way are done.
    pub staying: HashMap<&'f str, Staying<'f>>,
    pub totals: Totals,
    /// Of the nodes' price.
    pub unrequested_share: f64,
    by_instance: HashMap<&'f str, usize>,
}

pub struct Node<'f> {
    pub group: &'f GroupFacts,
    pub member: &'f Member,
    pub node_group: Arc<str>,
    pub host: HostId,
    pub price: Price,
    pub priority: i64,
    /// It takes pods, and nothing else has a use for it or wants it gone.
    pub is_available: bool,
    /// By a mark of its own, or because it is paid for anyway.
    pub is_kept: bool,
    /// A move under way counts on it.
    pub is_engaged: bool,
    /// It has no workload, and none is about to land on it.
    pub is_idle: bool,
    pub as_a_source: Option<Wait>,
    pub as_a_receiver: Option<Wait>,
}

impl<'f, 'a> Fleet<'f, 'a> {
    pub fn new(
        facts: &'f Facts,
        cluster: &'f Cluster<'a>,
        planned: &'f Planned,
        claims: &'f Claims<'a>,
        memory: &'f Memory,
        moves: &[Move],
    ) -> Self {
        let waits: Vec<Option<Wait>> = facts.groups.iter().map(|group| wait_of(group, facts, claims, memory)).collect();
        let receivers: HashSet<&str> = moves.iter().flat_map(Move::receivers).map(|id| &**id).collect();
        let mut fleet = Self {
            facts,
            cluster,
            claims,
            memory,
            blockers: Blockers::new(&facts.settings.autoscaler_flags, facts.now),
            nodes: Vec::new(),
            supplies: planned.supplies(facts, cluster, |group| waits[group].clone()),
            is_moving: !moves.is_empty() || memory.has_moved_lately(facts.instant),
            staying: HashMap::new(),
            totals: Totals::of(&facts.settings.autoscaler_flags, &facts.snapshot.hosts.iter().map(|host| &**host)),
            unrequested_share: 0.0,
            by_instance: HashMap::new(),
        };
        fleet.supplies.iter_mut().for_each(|supply| supply.add_obstacles(facts, cluster, claims, memory, &receivers));
        let sources: HashSet<&str> = moves.iter().flat_map(|each| &each.sources).map(|each| &*each.instance).collect();
        for (group, wait) in facts.groups.iter().zip(&waits) {
            let staying = Staying::of(group, &sources);
            for member in group.view.members.iter().filter(|member| member.is_live()) {
                let Some(node) = fleet.node_of(group, member, wait.as_ref(), &staying) else { continue };
                let (is_a_source, is_a_receiver) =
                    (sources.contains(&**member.id()), receivers.contains(&**member.id()));
                let is_available = node.is_available && !is_a_source;
                fleet.by_instance.insert(member.id(), fleet.nodes.len());
                fleet.nodes.push(Node { is_available, is_engaged: is_a_source || is_a_receiver, ..node });
            }
            fleet.staying.insert(group.view.name(), staying);
        }
        let price: f64 = fleet.nodes.iter().map(|node| node.price.hourly()).sum();
        fleet.unrequested_share = fleet.nodes.iter().map(|node| fleet.unrequested(node)).sum::<f64>() / price;
        fleet
    }

    pub fn node(&self, instance: &str) -> Option<&Node<'f>> {
        self.nodes.get(*self.by_instance.get(instance)?)
    }

    pub fn price_of(&self, new: NewNode) -> &Price {
        match new {
            NewNode::Idle(node) => &self.nodes[node].price,
            NewNode::Launched(supply) => &self.supplies[supply].price,
        }
    }

    pub fn priority_of(&self, new: NewNode) -> i64 {
        match new {
            NewNode::Idle(node) => self.nodes[node].priority,
            NewNode::Launched(supply) => self.supplies[supply].priority,
        }
    }

    pub fn node_group_of(&self, new: NewNode) -> &Arc<str> {
        match new {
            NewNode::Idle(node) => &self.nodes[node].node_group,
            NewNode::Launched(supply) => &self.supplies[supply].part.id,
        }
    }

    /// In dollars an hour. None unless every price is known.
    pub fn listed_gain(&self, sources: &[usize], new: &[NewNode]) -> Option<f64> {
        let before: Option<f64> = sources.iter().map(|node| self.nodes[*node].price.listed).sum();
        Some(before? - new.iter().map(|new| self.price_of(*new).listed).sum::<Option<f64>>()?)
    }

    pub fn size_of(&self, host: HostId) -> &'a Resources {
        &self.cluster.place(host).host.allocatable
    }

    /// What speaks against taking the sources out of these totals, and launching the new nodes.
    pub fn against_the_totals(&self, totals: &Totals, proposal: &Proposal) -> Option<Obstacle> {
        let old: Vec<_> = proposal.sources.iter().map(|node| self.size_of(self.nodes[*node].host)).collect();
        let launched = proposal.new.iter().filter_map(|new| match *new {
            NewNode::Idle(_) => None,
            NewNode::Launched(supply) => Some(self.size_of(self.supplies[supply].host(0, 0))),
        });
        totals.against(&old, &launched.collect::<Vec<_>>())
    }

    /// What an hour of the share that no pod requests costs.
    pub fn unrequested(&self, node: &Node<'_>) -> f64 {
        node.price.hourly() * (1.0 - self.cluster.place(node.host).requested_share())
    }

    pub fn is_our_own(&self, pod: &Pod) -> bool {
        self.facts.own_pod.as_deref() == Some(&*pod.name)
    }

    /// A disruption budget is named only if nothing else holds a pod.
    pub fn blocker_on(&self, host: HostId) -> Option<(&'a Pod, Blocker<'a>)> {
        let blocker_of = |pod| Some((pod, self.blockers.of(&self.cluster.demand(pod), self.cluster)?));
        let all = self.cluster.place(host).workloads().filter_map(blocker_of);
        all.min_by_key(|(pod, blocker)| (matches!(blocker, Blocker::Budget(_)), &pod.name))
    }

    /// Whether one of its nodes that is not outdated runs a ready workload, so that what it launches is known to work.
    pub fn is_proven(&self, group: &GroupFacts) -> bool {
        let current =
            group.view.members.iter().filter(|member| group.view.drift.is_outdated(member.id()) != Some(true));
        let mut nodes = current.filter_map(|member| self.node(member.id()));
        nodes.any(|node| self.cluster.place(node.host).workloads().any(|pod| pod.is_ready))
    }

    fn node_of(
        &self,
        group: &'f GroupFacts,
        member: &'f Member,
        of_the_group: Option<&Wait>,
        staying: &Staying<'_>,
    ) -> Option<Node<'f>> {
        let (facts, view, state, id) = (self.facts, &group.view, member.node.as_ref()?, member.id());
        let host = self.cluster.host_named(&state.name)?;
        let (place, name) = (self.cluster.place(host), &view.group.name);
        let part = Arc::clone(view).part_with(|part| part.zone.as_ref() == Some(&member.instance.zone));
        // What AWS launches in place of a member is as the group's share of each market has it.
        let listed =
            view.only_market().map_or(group.launch_prices.get(&part.id), |_| group.member_prices.get(id)).copied();
        let price = price_in(group, facts, listed, Some(&member.instance.instance_type), &place.host.allocatable);

        let fall = self.memory.after_a_fall(id, &state.name, group.settle(), facts.instant);
        let is_kept = state.is_kept
            || state.undisturbed_until > Some(facts.now)
            || (member.instance.protected && !facts.settings.protect_instances)
            || view.description.supply.uses_reservations
            || view.only_market() == Some(Market::CapacityBlock);
        let is_closed = group.policy().is_some_and(|policy| !policy.is_open(facts.now));
        let is_young =
            facts.now.duration_since(state.created).unsigned_abs() < group.settle() || facts.now < state.created;
        let as_a_source = Wait::worst([
            of_the_group.cloned(),
            is_kept.then(|| Obstacle::Kept.lasting()),
            is_closed.then(|| Obstacle::Roll(name.clone(), due::Obstacle::Window).lasting()),
            staying.against(member).map(Obstacle::lasting),
            self.memory.back_off(&Subject::Source(id.clone()), facts.now),
            self.memory.back_off(&Subject::Sources(name.clone()), facts.now),
            is_young.then(|| Obstacle::Young.passing()),
            fall.clone(),
        ]);
        let is_reclaimed =
            price.is_spot && self.memory.is_reclaimed(&member.instance.instance_type, &member.instance.zone);
        let as_a_receiver = Wait::worst([
            of_the_group.cloned(),
            is_reclaimed.then(|| Obstacle::Reclaimed(part.id.clone()).lasting()),
            self.memory.back_off(&Subject::Destination(part.id.clone()), facts.now),
            self.memory.back_off(&Subject::Receiver(id.clone()), facts.now),
            fall,
        ]);
        let is_due = group.roll.due.get(id).is_some_and(|due| due.obstacle.is_none() && due.reason != Reason::Cheaper);
        Some(Node {
            is_available: member.phase() == Phase::Ready
                && place.host.is_open
                && place.host.allocatable.cpu() > 0
                && !(is_due || member.instance.waits_for_hook || member.instance.replaces_root)
                && state.marks.record.as_deref().is_none_or(|record| record.reason() == Some(Reason::Cheaper))
                && !view.members.replacements.contains(id),
            is_kept,
            is_engaged: false,
            is_idle: place.workloads().next().is_none() && !self.claims.hosts.contains(&host),
            priority: facts.priorities.as_ref().map_or(0, |all| all.of(&part.id)),
            node_group: part.id.clone(),
            group,
            member,
            host,
            price,
            as_a_source,
            as_a_receiver,
        })
    }
}

impl Node<'_> {
    /// It is idle, and would not be kept if no move used it.
    pub fn is_spare(&self) -> bool {
        let is_at_the_minimum = |wait: &Wait| matches!(wait.obstacle, Obstacle::AtMinimum(_));
        self.is_idle && !self.is_kept && !self.as_a_source.as_ref().is_some_and(is_at_the_minimum)
    }

    pub fn is_avoided(&self) -> bool {
        self.member.node.as_ref().is_some_and(|node| node.is_avoided())
    }
}

/// What stops a move that has begun too.
pub fn halt_of(group: &GroupFacts) -> Option<Obstacle> {
    let (view, name) = (&group.view, || group.view.group.name.clone());
    let limit = |holds: bool, reason| holds.then(|| Obstacle::Limit(name(), reason));
    let of_the_roll = group.roll.halt.as_ref().map(|halt| due::Obstacle::Halted(halt.cause.clone()));
    let blocker = view.group.growth_blocker();
    let blocker =
        blocker.or(view.group.has_suspended("Terminate").then_some("the group's Terminate process is suspended"));
    let is_updating = view.members.iter().any(|member| member.node.as_ref().is_some_and(|node| node.is_in_eks_update));
    [
        group.policy().is_none().then(|| Obstacle::NoPolicy(name())),
        limit(view.restriction.is_frozen, LimitReason::Frozen),
        limit(view.restriction.is_paused, LimitReason::Paused),
        blocker.map(|blocker| Obstacle::Limit(name(), LimitReason::Blocked(blocker))),
        group.roll.obstacle.clone().or(of_the_roll).map(|obstacle| Obstacle::Roll(name(), obstacle)),
        is_updating.then(|| Obstacle::Rolling(name())),
    ]
    .into_iter()
    .flatten()
    .next()
}

/// What stands against a group's part in a new move, on either side.
fn wait_of(group: &GroupFacts, facts: &Facts, claims: &Claims<'_>, memory: &Memory) -> Option<Wait> {
    let name = &group.view.group.name;
    let is_new_to_us = facts.took_over.is_some_and(|at| facts.instant - at < group.settle());
    Wait::worst([
        halt_of(group).map(Obstacle::lasting),
        (!facts.settings.autoscaler_flags.is_on("scale-down-enabled").unwrap_or(true))
            .then(|| Obstacle::AutoscalerFlag("scale-down-enabled=false").lasting()),
        group.view.members.is_rolling.then(|| Obstacle::Rolling(name.clone()).lasting()),
        group.roll.is_in_an_outage.then(|| Obstacle::Roll(name.clone(), due::Obstacle::Outage).lasting()),
        facts.priorities.as_ref().err().map(|why| Obstacle::PrioritiesUnread(why.clone()).lasting()),
        claims.take_all_room.then(|| Obstacle::Backlog.lasting()),
        memory.after_a_scale_up(group, facts.instant),
        is_new_to_us.then(|| Obstacle::TookOver.passing()),
    ])
}
