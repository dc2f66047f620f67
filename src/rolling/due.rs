//! The nodes of a group that should go, and what each waits for before its own replacement.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    policy::Policy,
    verdict::{Halt, Verdicts},
};
use crate::{
    group::member::{Member, Members, Phase},
    model::{
        drain_record::{Reason, Record},
        group::InstanceId,
    },
    view::GroupView,
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("the group has no policy that replaces it")]
    NoPolicy,
    #[error("the Nodes are not watched")]
    Unwatched,
    #[error("the verdicts on canaries have not been read")]
    VerdictsUnread,
    #[error("what the group launches is not known")]
    TargetUnknown,
    #[error("the roll is halted: {0}")]
    Halted(String),
    #[error("the new target has yet to stand for the time to settle")]
    Settling,
    #[error("no window is open")]
    Window,
    #[error("more than a fifth of the Nodes are unready, which new nodes will not cure")]
    Outage,
    #[error("a zone of the group is under a zonal shift")]
    ZonalShift,
    #[error("another tool is rolling the group")]
    OtherTool,
    #[error("someone else has cordoned it")]
    Cordoned,
    #[error("an instance refresh is running")]
    Refresh,
    #[error("the group's instance refreshes cannot be read")]
    RefreshesUnread,
    #[error("it is marked to be kept, or has a local volume")]
    Kept,
    #[error("the group's budget is used up by nodes that are being replaced or are unready")]
    Budget,
    #[error("the fleet has as many nodes being replaced as maxReplacing allows")]
    FleetBudget,
    #[error("another node goes first, as the canary")]
    AnotherCanary,
    #[error("its replacement is the canary, and has yet to hold")]
    OnProbation,
    #[error("its replacement has yet to be compared with the target")]
    Uncompared,
    #[error("a node in another zone is being drained")]
    AnotherZone,
    #[error("AWS has launched in another zone, which is being put right")]
    WrongZone,
    #[error("the group no longer has its zone, where its pods' volumes may be")]
    ZoneGone,
    #[error("the group cannot be lowered: {0}")]
    CannotLower(String),
}

/// One group's part in rolling, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Roll {
    pub policy: Option<Policy>,
    pub due: BTreeMap<InstanceId, Due>,
    /// Also if it is another group's canary that has failed.
    pub halt: Option<Halt>,
    /// Whether the Nodes and the verdicts are at hand. If not, a node that is not due may be so all the same.
    pub is_known: bool,
    /// Of the group or of the fleet.
    pub is_in_an_outage: bool,
    /// What holds all of its nodes.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Due {
    pub reason: Reason,
    pub obstacle: Option<Obstacle>,
    /// Its replacement would be the first to show whether the target works.
    pub needs_a_canary: bool,
    /// For a surplus node: the member that stands in for it.
    pub stand_in: Option<InstanceId>,
    /// For the source of a move.
    pub cue: Option<Cue>,
}

/// How far [`crate::saving`] lets a node go. It sees to the new nodes itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cue {
    /// Until then it only has its place in the budget.
    pub drains: bool,
    /// Those that may be evicted, as `NAMESPACE/NAME`.
    pub pods: Vec<Arc<str>>,
    /// No pod is going to need it back.
    pub is_settled: bool,
    /// The last two hold only until then.
    pub until: Timestamp,
}

/// What a [`Roll`] is worked out from.
pub struct Facts<'a> {
    pub view: &'a GroupView,
    pub policy: Option<Policy>,
    /// None until they have been read.
    pub verdicts: Option<&'a Verdicts>,
    pub cues: &'a HashMap<InstanceId, Cue>,
    pub is_fleet_in_an_outage: bool,
    /// If so, scale-in protection is no sign that someone wants an instance kept.
    pub protects_instances: bool,
    pub now: Timestamp,
}

impl Obstacle {
    /// One that does not lets a replacement that has begun go on.
    pub fn stops_any_stage(&self) -> bool {
        !matches!(self, Self::Settling | Self::Window | Self::Cordoned)
    }

    /// Whether it may last until someone acts. A halt has a finding of its own.
    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Outage | Self::RefreshesUnread | Self::ZoneGone)
    }
}

impl Due {
    /// Whether it is worth looking at the node.
    pub fn is_pressing(&self) -> bool {
        self.obstacle.as_ref().is_none_or(Obstacle::is_trouble)
    }
}

/// More than a fifth, and more than one.
pub fn is_an_outage<'a>(members: impl Iterator<Item = &'a Member>) -> bool {
    let (mut nodes, mut unready) = (0, 0);
    for member in members.filter(|member| member.is_live() && member.node.is_some()) {
        nodes += 1;
        unready += usize::from(member.broken_since().is_some());
    }
    unready > 1 && unready * 5 > nodes
}

impl Roll {
    pub fn of(facts: Facts<'_>) -> Self {
        let (view, group) = (facts.view, GroupObstacles::of(&facts));
        let members = view.members.iter().filter(|member| member.is_live() && !member.instance.replaces_root);
        let mut due: BTreeMap<InstanceId, Due> =
            members.filter_map(|member| Some((member.id().clone(), facts.due(member, &group)?))).collect();
        let halt = facts.halt();
        for (instance, stand_in) in facts.surplus(halt.as_ref()) {
            due.insert(instance, Due { reason: Reason::Surplus, stand_in: Some(stand_in), ..Due::default() });
        }
        let is_known = view.members.is_watched && facts.verdicts.is_some();
        let GroupObstacles { for_all: obstacle, is_in_an_outage, .. } = group;
        Self { due, halt, is_known, is_in_an_outage, obstacle, policy: facts.policy }
    }

    /// While it is under way: those that are going to go, so that a pod which landed there would move twice.
    pub fn nodes_to_avoid(&self, members: &Members) -> HashSet<InstanceId> {
        let is_going =
            |due: &Due| due.reason.is_routine() && !due.obstacle.as_ref().is_some_and(Obstacle::stops_any_stage);
        let going = self.due.iter().filter(|(_, due)| is_going(due)).map(|(instance, _)| instance);
        going.chain(members.iter().filter_map(Member::record).flat_map(Record::strays)).cloned().collect()
    }
}

/// What is worked out once for all of a group's members.
struct GroupObstacles {
    for_all: Option<Obstacle>,
    is_closed: bool,
    is_in_an_outage: bool,
}

impl GroupObstacles {
    fn of(facts: &Facts<'_>) -> Self {
        let view = facts.view;
        let is_anothers = |member: &Member| {
            member.node.as_ref().is_some_and(|node| {
                node.is_in_anothers_roll || (node.is_unschedulable && member.phase() == Phase::Outside)
            })
        };
        let all = [
            (!view.members.is_watched).then_some(Obstacle::Unwatched),
            facts.verdicts.is_none().then_some(Obstacle::VerdictsUnread),
            (!view.description.shifted_zones.is_empty()).then_some(Obstacle::ZonalShift),
            view.members.iter().any(is_anothers).then_some(Obstacle::OtherTool),
        ];
        Self {
            for_all: all.into_iter().flatten().next(),
            is_closed: facts.policy.as_ref().is_some_and(|policy| !policy.is_open(facts.now)),
            is_in_an_outage: facts.is_fleet_in_an_outage || is_an_outage(view.members.iter()),
        }
    }
}

impl Facts<'_> {
    fn due(&self, member: &Member, group: &GroupObstacles) -> Option<Due> {
        if let Some(cue) = self.cues.get(member.id()).filter(|_| self.policy.is_some()) {
            let obstacle = group.for_all.clone();
            return Some(Due { reason: Reason::Cheaper, obstacle, cue: Some(cue.clone()), ..Due::default() });
        }
        let (drift, node) = (&self.view.drift, member.node.as_deref());
        let stored = member.record().and_then(|record| record.roll.as_ref());
        // A process that cannot compare yet goes by what an earlier one found.
        let is_outdated =
            drift.is_outdated(member.id()).unwrap_or(stored.is_some_and(|roll| roll.reason == Reason::Outdated));
        let Some((policy, reason)) =
            self.policy.as_ref().and_then(|policy| Some((policy, self.reason(member, policy, is_outdated)?)))
        else {
            let reason = node.filter(|node| node.is_asked_to_go).map(|_| Reason::Requested);
            let reason = reason.or(is_outdated.then_some(Reason::Outdated))?;
            return Some(Due { reason, obstacle: Some(Obstacle::NoPolicy), ..Due::default() });
        };
        let target = drift.target.as_ref();
        let verdict = self
            .verdicts
            .zip(target)
            .and_then(|(all, target)| all.on(self.view.name(), target, drift.differences_of(member.id())));
        let is_a_repair = reason == Reason::Broken;
        let is_kept = node.is_some_and(|node| node.is_kept) || (member.instance.protected && !self.protects_instances);
        let is_new =
            !is_a_repair && drift.may_differ(member.id()).unwrap_or(stored.is_some_and(|roll| roll.target.is_some()));
        let obstacles = [
            group.for_all.clone(),
            verdict.and_then(|(name, verdict)| Some(Obstacle::Halted(self.cause_of(name, verdict.halt.as_ref()?)))),
            // A halt is found by the target. EKS's groups never have one.
            (target.is_none() && (is_new || !(is_a_repair || self.view.group.has_eks_tags())))
                .then_some(Obstacle::TargetUnknown),
            (is_a_repair && self.is_fleet_in_an_outage).then_some(Obstacle::Outage),
            (is_kept && reason != Reason::Requested).then_some(Obstacle::Kept),
            (is_new && target.is_some_and(|target| target.since.elapsed() < policy.settle().unsigned_abs()))
                .then_some(Obstacle::Settling),
            (group.is_closed && !is_a_repair).then_some(Obstacle::Window),
            (reason != Reason::Requested && node.is_some_and(|node| node.is_unschedulable && !node.marks.is_cordoned))
                .then_some(Obstacle::Cordoned),
        ];
        let obstacle = obstacles.into_iter().flatten().next();
        Some(Due { reason, obstacle, needs_a_canary: is_new && verdict.is_none(), ..Due::default() })
    }

    fn reason(&self, member: &Member, policy: &Policy, is_outdated: bool) -> Option<Reason> {
        let (node, age_of) = (member.node.as_deref(), |time| self.now.duration_since(time));
        let is_broken =
            member.broken_since().zip(policy.repairs_after()).is_some_and(|(since, limit)| age_of(since) >= limit);
        let is_old =
            node.zip(policy.lifetime_of(member.id())).is_some_and(|(node, limit)| age_of(node.created) >= limit);
        let reasons = [
            (is_broken, Reason::Broken),
            (node.is_some_and(|node| node.is_asked_to_go), Reason::Requested),
            (is_outdated && policy.replaces_outdated(), Reason::Outdated),
            (is_old, Reason::Old),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    fn halt(&self) -> Option<Halt> {
        let (view, verdicts) = (self.view, self.verdicts.filter(|_| self.policy.is_some())?);
        let target = view.drift.target.as_ref()?;
        let differences = view.drift.members.values().filter(|differences| !differences.is_empty());
        let mut found = verdicts
            .own(view.name(), target)
            .into_iter()
            .chain(differences.filter_map(|each| verdicts.on(view.name(), target, each)));
        let (name, halt) = found.find_map(|(name, verdict)| Some((name, verdict.halt.as_ref()?)))?;
        let own = if **name == *view.name() { halt.clone() } else { Halt::default() };
        Some(Halt { cause: self.cause_of(name, halt), ..own })
    }

    fn cause_of(&self, group: &Arc<str>, halt: &Halt) -> String {
        if **group == *self.view.name() {
            halt.cause.clone()
        } else {
            format!("with the same image in group {group}, {}", halt.cause)
        }
    }

    /// Each with the member that stands in for it, which must take pods.
    fn surplus(&self, halt: Option<&Halt>) -> Vec<(InstanceId, InstanceId)> {
        let members = &self.view.members;
        let canaries = halt.into_iter().flat_map(|halt| halt.canaries.iter().map(|id| (id.clone(), halt.kept.clone())));
        let mut all: Vec<_> = canaries.collect();
        for (member, record) in members.iter().filter_map(|member| Some((member, member.record()?))) {
            let Some(roll) = &record.roll else { continue };
            if roll.reason == Reason::Surplus {
                all.extend(record.replaced_by.first().map(|stand_in| (member.id().clone(), stand_in.clone())));
            } else if !record.replaced_by.is_empty() || record.is_backing_off(self.now) {
                // A broken node takes no pods, so its replacement stands in.
                let stand_in =
                    record.replaced_by.first().filter(|_| roll.reason == Reason::Broken).unwrap_or(member.id());
                all.extend(roll.strays.iter().map(|stray| (stray.clone(), stand_in.clone())));
            }
        }
        let node_of = |id: &InstanceId| members.get(id).filter(|member| member.is_live())?.node.as_ref();
        let takes_pods = |id: &InstanceId| {
            members.get(id).is_some_and(|member| member.phase() == Phase::Ready)
                && node_of(id).is_some_and(|node| !node.is_unschedulable)
        };
        all.retain(|(instance, stand_in)| self.policy.is_some() && node_of(instance).is_some() && takes_pods(stand_in));
        all
    }
}
