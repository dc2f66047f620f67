//! One move, from its first record to the end of its last source.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

use super::{
    Round,
    draining::{self, Drain, Leave, Parties},
    fleet::{Fleet, Node, halt_of},
    launching::Launches,
    obstacle::Obstacle,
    price::{self, Price},
    search::{NewNode, Proposal},
    together::Together,
};
use crate::{
    disruption::joins_within,
    group::member::Member,
    model::{
        drain_record::Reason,
        drain_step::{Progress, Step},
        group::{GroupName, InstanceId},
        node::Drainer,
    },
    rolling::due::Cue,
    scheduling::simulation::Simulation,
};

const BEGINS_WITHIN: Duration = Duration::from_mins(1);
/// No pod is evicted meanwhile.
const BACKLOG_MAY_LAST: Duration = Duration::from_mins(2);
/// A proof that is older lets no pod go.
const CUE_LASTS: SignedDuration = SignedDuration::from_secs(10);

pub struct Move {
    pub sources: Vec<Source>,
    pub launches: Launches,
    /// The nodes that were idle, and that it uses as it would new ones.
    idle: Vec<InstanceId>,
    /// The busy nodes whose free room it has counted on.
    busy: BTreeSet<InstanceId>,
    /// The node group of each new or idle node.
    pub destinations: Vec<Arc<str>>,
    pub stage: Stage,
    since: Instant,
    backlog_since: Option<Instant>,
    drain: Option<Drain>,
    /// What it launches is not known to run pods.
    pub is_a_canary: bool,
    /// It takes pods back from a canary, whatever that costs.
    is_a_reversal: bool,
    pub evictions: usize,
    /// Dollars an hour as planned, if the prices are known.
    pub gain: Option<f64>,
    /// Dollars an hour now: its sources that have gone, less its new nodes.
    pub balance: f64,
}

pub struct Source {
    pub instance: InstanceId,
    pub node: Arc<str>,
    pub group: GroupName,
    pub price: Price,
    pub has_gone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Its first source has no record yet.
    Starting,
    Launching,
    Joining,
    Draining,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Done,
    /// Things have changed, and the next survey will see that.
    Overtaken(String),
    /// The source's group is not to be disrupted now.
    Held(GroupName, String),
    Shortage {
        node_group: Arc<str>,
        why: String,
        is_remembered: bool,
    },
    /// Also if what came will not do.
    LaunchFailed(String),
    NeverJoined(String),
    /// Other pods have taken it, which says nothing against the move.
    RoomLost(String),
    DrainFailed(String),
    PodsUnready(String),
}

impl Source {
    fn of(node: &Node<'_>) -> Self {
        Self {
            instance: node.member.id().clone(),
            node: node.member.node.as_ref().map(|node| node.name.clone()).unwrap_or_default(),
            group: node.group.view.group.name.clone(),
            price: node.price.clone(),
            has_gone: false,
        }
    }
}

impl Ending {
    /// The steps of its sources' drains tell of one that is done.
    pub fn step(&self) -> Option<Step> {
        match self {
            Self::Done => None,
            Self::PodsUnready(why) => Some(Step::MoveReversed(why.clone())),
            Self::Overtaken(why)
            | Self::Held(_, why)
            | Self::Shortage { why, .. }
            | Self::LaunchFailed(why)
            | Self::NeverJoined(why)
            | Self::RoomLost(why)
            | Self::DrainFailed(why) => Some(Step::MoveUndone(why.clone())),
        }
    }
}

impl Move {
    pub fn of(proposal: &Proposal, fleet: &Fleet<'_, '_>) -> Self {
        let id_of = |node: usize| fleet.nodes[node].member.id().clone();
        let group_of = |new: &NewNode| match *new {
            NewNode::Idle(node) => fleet.nodes[node].group,
            NewNode::Launched(supply) => fleet.supplies[supply].group,
        };
        Self {
            sources: proposal.sources.iter().map(|node| Source::of(&fleet.nodes[*node])).collect(),
            launches: Launches::of(&proposal.new, fleet),
            idle: proposal.nodes_used().filter(|node| !proposal.receivers.contains(node)).map(id_of).collect(),
            busy: proposal.receivers.iter().copied().map(id_of).collect(),
            destinations: proposal.new.iter().map(|new| fleet.node_group_of(*new).clone()).collect(),
            stage: Stage::Starting,
            since: fleet.facts.instant,
            backlog_since: None,
            drain: None,
            is_a_canary: proposal.new.iter().any(|new| !fleet.is_proven(group_of(new))),
            is_a_reversal: false,
            evictions: proposal.evictions,
            gain: fleet.listed_gain(&proposal.sources, &proposal.new),
            balance: 0.0,
        }
    }

    /// Takes the pods back to the sources that are left.
    pub fn reversed(&self, fleet: &Fleet<'_, '_>) -> Self {
        let left = || self.sources_left().filter_map(|source| fleet.node(&source.instance));
        Self {
            sources: self.new_nodes().filter_map(|id| fleet.node(id)).map(Source::of).collect(),
            launches: Launches::default(),
            idle: left().map(|node| node.member.id().clone()).collect(),
            busy: BTreeSet::new(),
            destinations: left().map(|node| node.node_group.clone()).collect(),
            stage: Stage::Starting,
            since: fleet.facts.instant,
            backlog_since: None,
            drain: None,
            is_a_canary: false,
            is_a_reversal: true,
            evictions: 0,
            gain: None,
            balance: 0.0,
        }
    }

    pub fn sources_left(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| !source.has_gone)
    }

    pub fn new_nodes(&self) -> impl Iterator<Item = &InstanceId> {
        self.idle.iter().chain(self.launches.instances().map(|(_, instance)| instance))
    }

    pub fn receivers(&self) -> impl Iterator<Item = &InstanceId> {
        self.new_nodes().chain(&self.busy)
    }

    fn in_words(&self) -> String {
        match (self.destinations.as_slice(), self.evictions) {
            _ if self.is_a_reversal => "its pods go back".to_owned(),
            ([], 0) => "it has no pod to move".to_owned(),
            ([], _) => "its pods fit on other nodes".to_owned(),
            (groups, _) => {
                let names: BTreeSet<&str> = groups.iter().map(|name| &**name).collect();
                format!("its pods go to {}", Vec::from_iter(names).join(" and "))
            }
        }
    }

    /// Until a node has come, only the first source tells of it: each try for spot would otherwise fill the log.
    pub fn steps(&self, step: &Step) -> Vec<(GroupName, Progress)> {
        let of = |Source { instance, node, group, .. }: &Source| {
            let (instance, node) = (instance.clone(), Some(node.clone()));
            (group.clone(), Progress { instance, node, cause: Reason::Cheaper.name(), step: step.clone() })
        };
        self.sources_left().take(if self.stage < Stage::Joining { 1 } else { usize::MAX }).map(of).collect()
    }

    /// Until the drain, the first source only holds its place in the budget.
    pub fn first_cue(&self) -> Option<(InstanceId, Cue)> {
        Some((self.sources_left().next()?.instance.clone(), Cue::default()))
    }

    /// None while it goes on.
    pub fn advance<'a>(
        &mut self,
        fleet: &Fleet<'_, 'a>,
        together: &mut Together<'_, 'a>,
        round: &mut Round,
    ) -> Option<Ending> {
        let ending = self.follow_the_nodes(fleet).and_then(|()| self.go_on(fleet, together, round)).err();
        if self.stage < Stage::Draining && ending.is_none() {
            round.guidance.cues.extend(self.first_cue());
        }
        ending
    }

    fn follow_the_nodes(&mut self, fleet: &Fleet<'_, '_>) -> Result<(), Ending> {
        for source in &mut self.sources {
            let node = fleet.node(&source.instance);
            source.has_gone |= node.is_none_or(|node| node.member.drainer() == Some(Drainer::Autoscaler));
        }
        self.balance = self.current_balance(fleet);
        self.backlog_since = fleet.claims.take_all_room.then(|| self.backlog_since.unwrap_or(fleet.facts.instant));
        if self.sources_left().next().is_none() {
            let is_ours = self.stage == Stage::Draining;
            return Err(if is_ours { Ending::Done } else { Ending::Overtaken("the node has gone".to_owned()) });
        }
        self.check_obstacles(fleet)
    }

    fn check_obstacles(&self, fleet: &Fleet<'_, '_>) -> Result<(), Ending> {
        let mut records = self.sources_left().filter_map(|source| fleet.node(&source.instance)?.member.record());
        if let Some(other) = records.find(|record| record.reason() != Some(Reason::Cheaper)) {
            return Err(Ending::Overtaken(format!("the node has to go for another cause: {}", other.name())));
        }
        let has_pods = |source: &Source| {
            fleet.node(&source.instance).is_some_and(|node| fleet.cluster.place(node.host).workloads().next().is_some())
        };
        if self.evictions == 0 && !self.is_a_reversal && self.sources_left().any(has_pods) {
            return Err(Ending::Overtaken("the node is no longer empty".to_owned()));
        }
        let of_new = self.new_nodes().filter_map(|id| Some(&fleet.node(id)?.group.view.group.name));
        let groups = self.sources_left().map(|source| &source.group).chain(self.launches.groups()).chain(of_new);
        let halt = groups.filter_map(|name| fleet.facts.group(name)).find_map(halt_of);
        let is_kept = self.sources_left().any(|source| fleet.node(&source.instance).is_some_and(|node| node.is_kept));
        // Pods must not be left on a node that is on probation.
        let is_crowded_out = !(self.is_a_canary || self.is_a_reversal)
            && self.backlog_since.is_some_and(|since| fleet.facts.instant - since >= BACKLOG_MAY_LAST);
        let halt = halt.or(is_kept.then_some(Obstacle::Kept)).or(is_crowded_out.then_some(Obstacle::Backlog));
        halt.map_or(Ok(()), |obstacle| Err(Ending::Overtaken(obstacle.to_string())))
    }

    /// The removal of an idle node is not counted: the autoscaler would have come to it too.
    fn current_balance(&self, fleet: &Fleet<'_, '_>) -> f64 {
        let launched = self
            .launches
            .instances()
            .filter_map(|(group, id)| fleet.facts.group(group)?.member_prices.get(id).copied());
        let idle = self.idle.iter().filter(|_| !self.is_a_reversal).filter_map(|id| fleet.node(id)?.price.listed);
        let gone = self.sources.iter().filter(|source| source.has_gone && self.evictions > 0);
        let balance = gone.filter_map(|source| source.price.listed).sum::<f64>() - launched.chain(idle).sum::<f64>();
        self.gain.map_or(0.0, |_| balance)
    }

    fn go_on<'a>(
        &mut self,
        fleet: &Fleet<'_, 'a>,
        together: &mut Together<'_, 'a>,
        round: &mut Round,
    ) -> Result<(), Ending> {
        let facts = fleet.facts;
        if self.stage == Stage::Starting && self.has_begun(fleet)? {
            self.stage = Stage::Launching;
        }
        if self.stage == Stage::Launching {
            self.launches.advance(facts, &mut round.requests)?;
            if self.launches.have_come() {
                (self.stage, self.since) = (Stage::Joining, facts.instant);
                round.steps.extend(self.steps(&Step::MoveBegan(self.in_words())));
            }
        }
        if self.stage == Stage::Joining && self.have_joined(fleet)? && !fleet.claims.take_all_room {
            self.check_what_came(fleet, &together.simulation)?;
            self.stage = Stage::Draining;
        }
        if self.stage == Stage::Draining {
            let mut drain = self.drain.take().unwrap_or_else(|| Drain::new(fleet));
            let (mut leaves, receivers) = drain.advance(fleet, &self.parties(fleet), &mut together.simulation)?;
            for leave in leaves.iter_mut().filter(|leave| leave.is_settled && !self.is_a_reversal) {
                leave.is_settled = together.releases(fleet, &leave.instance);
            }
            let until = facts.now.checked_add(CUE_LASTS).unwrap_or(facts.now);
            let cue = |Leave { instance, pods, is_settled }| (instance, Cue { drains: true, pods, is_settled, until });
            round.guidance.cues.extend(leaves.into_iter().map(cue));
            let busy: Vec<InstanceId> =
                receivers.into_iter().filter(|id| self.new_nodes().all(|new| new != id)).collect();
            self.busy.extend(busy);
            self.drain = Some(drain);
        }
        Ok(())
    }

    fn has_begun(&self, fleet: &Fleet<'_, '_>) -> Result<bool, Ending> {
        let Some(first) = self.sources_left().next() else { return Ok(false) };
        let has_its_record = fleet.node(&first.instance).is_some_and(|node| node.member.record().is_some());
        if !has_its_record && fleet.facts.instant - self.since >= BEGINS_WITHIN {
            let wait = fleet.facts.group(&first.group).and_then(|group| group.waits.get(&first.instance));
            return Err(Ending::Held(
                first.group.clone(),
                wait.cloned().unwrap_or_else(|| "the Node could not be marked".to_owned()),
            ));
        }
        Ok(has_its_record)
    }

    /// Each must take pods, and have the daemons ready that are ready on the first source.
    fn have_joined(&self, fleet: &Fleet<'_, '_>) -> Result<bool, Ending> {
        let (cluster, parties) = (fleet.cluster, self.parties(fleet));
        let is_ready_on =
            |node: &Node<'_>, daemon| cluster.place(node.host).pod_of(daemon).is_some_and(|pod| pod.is_ready);
        let takes_pods = |node: &&&Node<'_>| {
            let expected = cluster.daemon_sets.iter().filter(|daemon| cluster.suits(daemon, node.host));
            let mut expected =
                expected.filter(|daemon| parties.sources.first().is_some_and(|old| is_ready_on(old, daemon.pod)));
            node.is_available && (self.is_a_reversal || expected.all(|daemon| is_ready_on(node, daemon.pod)))
        };
        if parties.new.iter().filter(takes_pods).count() == self.new_nodes().count() {
            return Ok(true);
        }
        let is_live = |(group, id): (&GroupName, &InstanceId)| {
            fleet.facts.group(group).and_then(|group| group.view.members.get(id)).is_some_and(Member::is_live)
        };
        if !self.launches.instances().all(is_live) || self.idle.iter().any(|id| fleet.node(id).is_none()) {
            return Err(Ending::LaunchFailed("the new node has left its group".to_owned()));
        }
        let groups = self.launches.groups().filter_map(|name| fleet.facts.group(name));
        let patience = groups.map(|group| joins_within(&group.view).unsigned_abs()).max().unwrap_or(BEGINS_WITHIN);
        if fleet.facts.instant - self.since >= patience {
            return Err(Ending::NeverJoined("the new node or its daemon sets were not ready in time".to_owned()));
        }
        Ok(false)
    }

    /// AWS may have launched another type than we planned with, or in another zone.
    fn check_what_came<'a>(&self, fleet: &Fleet<'_, 'a>, others: &Simulation<'_, 'a>) -> Result<(), Ending> {
        let parties = self.parties(fleet);
        draining::check_blockers(fleet, &parties)?;
        let has_launched = self.launches.groups().next().is_some();
        let failure = |why: String| match parties.new.as_slice() {
            // Other pods have had a use for it.
            new if new.iter().any(|node| !node.is_idle) => Ending::Overtaken(why),
            _ if has_launched => Ending::LaunchFailed(why),
            _ => Ending::DrainFailed(why),
        };
        // The next launch may well bring the same, whoever has a use for this one.
        let wrong_type = |why: String| if has_launched { Ending::LaunchFailed(why) } else { failure(why) };
        if !self.is_a_reversal {
            let [old, new] =
                [&parties.sources, &parties.new].map(|nodes| nodes.iter().map(|node| &node.price).collect::<Vec<_>>());
            let min_saving = parties.sources.iter().map(|node| node.group.min_saving()).fold(0.0, f64::max);
            let types =
                parties.new.iter().map(|node| &*node.member.instance.instance_type).collect::<Vec<_>>().join(" and ");
            price::gain(&old, &new, min_saving)
                .ok_or_else(|| wrong_type(format!("it would save too little with the {types} that came")))?;
            let mut waits = parties.new.iter().filter_map(|node| node.as_a_receiver.as_ref());
            if let Some(wait) = waits.find(|wait| matches!(wait.obstacle, Obstacle::Reclaimed(_))) {
                return Err(wrong_type(wait.obstacle.to_string()));
            }
        }
        let alone = draining::prove(fleet, &parties, &mut Simulation::new(fleet.cluster, Vec::new()), |_| false);
        // The scheduler may have given its room to another move's pods. Then theirs is free.
        let may_borrow = !self.busy.is_empty() || parties.new.iter().any(|node| !node.is_idle);
        let borrowing =
            || draining::prove(fleet, &Parties { may_borrow, ..self.parties(fleet) }, &mut others.clone(), |_| false);
        alone.or_else(|why| borrowing().map_err(|_| failure(why))).map(drop)
    }

    fn parties<'p, 'f>(&'p self, fleet: &'p Fleet<'f, '_>) -> Parties<'p, 'f> {
        Parties {
            sources: self.sources_left().filter_map(|source| fleet.node(&source.instance)).collect(),
            new: self.new_nodes().filter_map(|id| fleet.node(id)).collect(),
            receivers: &self.busy,
            may_borrow: self.stage == Stage::Draining,
            is_a_canary: self.is_a_canary,
        }
    }
}
