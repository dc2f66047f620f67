//! The one plan for all of a group's disruptions: what to do now, and why the others wait.
//!
//! It is asked once a second and after each outcome, so it keeps no timers.

use std::collections::{BTreeMap, HashSet};

use jiff::SignedDuration;

use super::{
    action::{Action, Completion},
    context::{Context, Setup},
    later,
    pods::{LastLook, Rules},
    reasons::{self, Demand, Fate, Replacer, Urgency},
    roll,
    stages::{self, NO_RESIZE_WITHIN, Next, Shared},
    state::{Disruption, Request},
};
use crate::{
    group::{limits::LimitReason, member::Member},
    model::{
        drain_record::{self, Cause, Record, Replacement, Stage},
        group::InstanceId,
        node::Condition,
        write::Reason,
    },
    ports::cloud::MAX_LAG,
    rolling::{due::Obstacle, policy::Policy},
};

/// This long before a deadline, the pods that are left are deleted, whatever their budgets say.
const LAST_RESORT: SignedDuration = SignedDuration::from_secs(30);
/// Pods that are pending before the replacement is in the group would buy a node of their own.
const EVICTIONS_AWAIT_THE_ANSWER_FOR: SignedDuration = SignedDuration::from_secs(15);
/// While a group is deleted or EKS updates it, a hook is held this long, and then only for pods that are exiting.
const SHORT_HOLD: SignedDuration = SignedDuration::from_mins(2);

pub type Disruptions = BTreeMap<InstanceId, Disruption>;

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<(InstanceId, Action)>,
    pub waits: Vec<(InstanceId, Wait)>,
    pub demands: BTreeMap<InstanceId, Demand>,
    /// The members for which all the facts were at hand.
    pub decided: HashSet<InstanceId>,
    pub reads_hooks: bool,
    pub reads_nodegroup: bool,
    pub reads_refreshes: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Wait {
    #[error("another node of the group is being replaced or drained")]
    AnotherNode,
    #[error("its replacement does not take pods yet")]
    Replacement,
    #[error("it or one of its pods asks not to be disturbed")]
    DoNotDisrupt,
    #[error("it is marked to be kept or has local volumes, so it is drained shortly before the event")]
    Kept,
    #[error("the autoscaler is draining it")]
    Autoscaler,
    #[error("EKS is updating or deleting the group")]
    EksUpdate,
    #[error("a replacement has failed: {0}")]
    Failed(String),
    #[error("AWS is out of all that the group can launch: {0}")]
    Shortage(String),
    #[error("the member {0} has never become a Node that takes pods")]
    NeverJoined(InstanceId),
    #[error("the group is at its maximum")]
    Maximum,
    #[error("{0}")]
    Limit(LimitReason),
    #[error("the group's Terminate process is suspended")]
    Suspended,
    #[error("{0}")]
    Roll(Obstacle),
}

impl Wait {
    /// Whether it may last until someone acts.
    pub fn is_trouble(&self) -> bool {
        if let Self::Roll(obstacle) = self {
            return obstacle.is_trouble();
        }
        !matches!(
            self,
            Self::AnotherNode
                | Self::Limit(LimitReason::Frozen)
                | Self::Replacement
                | Self::DoNotDisrupt
                | Self::Kept
                | Self::Autoscaler
                | Self::EksUpdate
        )
    }
}

pub fn plan(context: &Context<'_>, setup: &Setup, disruptions: &Disruptions) -> Plan {
    let mut plan = Plan::default();
    let mut shared = shared(context, setup, disruptions);
    let mut in_order: Vec<_> = disruptions.values().map(|each| (each, reasons::demand(context, each))).collect();
    in_order.sort_by_key(|(_, demand)| {
        demand.map(|demand| (demand.urgency != Urgency::Forced, demand.reason, demand.deadline))
    });
    for (disruption, demand) in in_order {
        let mut planner = Planner { context, disruption, actions: Vec::new() };
        let is_drained = match demand {
            Some(demand) => {
                plan.demands.insert(disruption.instance.clone(), demand);
                planner.plan_node(demand, &mut shared, &mut plan)
            }
            None => planner.let_go(),
        };
        planner.plan_hooks(is_drained, &shared);
        plan.reads_hooks |= planner.plan_launch_hooks(setup) || disruption.hooks.needs_listing();
        plan.actions.extend(planner.actions.into_iter().map(|action| (disruption.instance.clone(), action)));
    }
    plan.reads_hooks &= setup.hooks_lane.is_free(context.now);
    plan.reads_nodegroup =
        !plan.demands.is_empty() && context.view.group.has_eks_tags() && setup.eks_lane.is_free(context.now);
    plan.reads_refreshes =
        plan.demands.values().any(|demand| demand.reason.is_some()) && setup.refresh_lane.is_free(context.now);
    plan
}

fn shared(context: &Context<'_>, setup: &Setup, disruptions: &Disruptions) -> Shared {
    let records = || disruptions.iter().filter_map(|(id, each)| Some((id, each.latest_record()?)));
    let is_active = |(id, record): &(&InstanceId, &Record)| {
        let is_done = record.stage == Stage::Drained && !context.member(id).is_some_and(Member::is_live);
        record.is_under_way() && !is_done && context.member(id).is_some()
    };
    let failures = records().filter_map(|(_, record)| record.failure.as_ref());
    let has_asked = |(id, record): &(&InstanceId, &Record)| {
        matches!(record.replacement, Replacement::Asked | Replacement::Bought)
            // A roll asks only once its earlier requests have shown.
            && (record.roll.is_none() || record.replaced_by.is_empty())
            && context.member(id).is_some_and(Member::is_live)
    };
    Shared {
        requests: records().filter(has_asked).count(),
        active: records().filter(is_active).map(|(id, _)| id.clone()).collect(),
        replacements: records().flat_map(|(_, record)| record.launched().cloned()).collect(),
        failure: failures.max_by_key(|failure| failure.retry_at).cloned(),
        is_eks_busy: setup.is_eks_busy(context.view),
        roll: roll::Shared::of(context, setup, disruptions),
    }
}

/// Gathers the actions for one instance.
struct Planner<'a> {
    context: &'a Context<'a>,
    disruption: &'a Disruption,
    actions: Vec<Action>,
}

impl Planner<'_> {
    /// Nothing asks for it to go. Returns that it is not known to be drained.
    fn let_go(&mut self) -> bool {
        let disruption = self.disruption;
        let Some(node) = &disruption.node else { return false };
        // Pods that landed on a terminating instance would die with it.
        let must_stay_cordoned = disruption.marks.is_cordoned && disruption.is_terminating(self.context);
        let is_marked = disruption.latest_record().is_some() || node.marks.record.is_some();
        if is_marked && !must_stay_cordoned && !self.context.is_handing_over() {
            self.store(None);
        }
        false
    }

    /// Returns whether its Node is known to be drained.
    fn plan_node(&mut self, demand: Demand, shared: &mut Shared, plan: &mut Plan) -> bool {
        let disruption = self.disruption;
        if disruption.node.is_none() {
            return false;
        }
        // The autoscaler drains a Node before it deletes it, and leaves the pods of daemon sets behind.
        let is_scaled_down =
            demand.cause == Cause::Termination && disruption.is_the_autoscalers() && disruption.record().is_none();
        let needs_a_look =
            is_scaled_down || (demand.cause <= Cause::Maintenance && disruption.settled_record().is_none());
        if needs_a_look && disruption.inspection_lane.is_free(self.context.now) {
            self.actions.push(Action::Inspect { is_fresh: is_scaled_down });
        }
        if needs_a_look && !disruption.is_inspected {
            return false;
        }
        if is_scaled_down && disruption.workload.is_some_and(|workload| workload.is_empty) {
            return true;
        }
        let mut next = stages::next(self.context, disruption, demand, shared);
        self.actions.extend(next.for_the_canary.take().filter(|_| disruption.probation_lane.is_free(self.context.now)));
        plan.decided.extend(next.is_decided.then(|| disruption.instance.clone()));
        plan.waits.extend(next.wait.clone().map(|wait| (disruption.instance.clone(), wait)));
        let is_drained = disruption.marks.is_cordoned && disruption.eviction.has_just_finished(self.context.now);
        self.request_the_replacement(demand);
        if !next.record.is_worth_storing() {
            // Nothing is read of the Node of one that only waits.
            if disruption.latest_record().is_some() {
                self.store(None);
            }
        } else if self.store(Some(&next.record)) {
            self.carry_on(next, demand, is_drained, shared);
        }
        is_drained
    }

    /// Returns whether the Node is known to have that record already.
    fn store(&mut self, record: Option<&Record>) -> bool {
        let (disruption, now) = (self.disruption, self.context.now);
        let is_drained = disruption.record().is_some_and(|stored| stored.stage == Stage::Drained);
        if is_drained && disruption.size_lane.is_busy && !record.is_some_and(Record::needs_a_cordon) {
            // Its terminate is out, so it must not be opened to pods.
            return false;
        }
        let is_in_doubt = disruption.marks_read.is_none() && disruption.sent.is_some();
        let action = if disruption.record() != record && !is_in_doubt {
            Action::Mark { from: disruption.marks.clone(), to: record.cloned().map(Box::new) }
        } else if disruption.marks_read.is_none() || disruption.may_have_other_marks(now) {
            Action::ReadMarks
        } else {
            return disruption.sent.is_none();
        };
        self.actions.extend(disruption.node_lane.is_free(now).then_some(action));
        false
    }

    fn request_the_replacement(&mut self, demand: Demand) {
        let member = self.context.member(&self.disruption.instance);
        if let Some(member) = member
            && self.disruption.request == Request::Due
            && self.may_resize()
        {
            let part = self.context.part_of(member).zone.clone();
            self.actions.push(Action::Replace { part, within: self.time_to_resize(demand) });
        }
    }

    /// With its record stored.
    fn carry_on(&mut self, next: Next, demand: Demand, is_drained: bool, shared: &Shared) {
        let (disruption, now) = (self.disruption, self.context.now);
        let ending = self.ending(&next, demand, shared);
        self.actions.extend(next.give_back.filter(|_| self.may_resize()));
        if !next.record.needs_a_cordon() || !next.may_evict {
            return;
        }
        // A pod may have got a local volume since the last look, and its node is then to be kept.
        let is_forced = demand.urgency == Urgency::Forced;
        let may_be_kept = demand.cause == Cause::Maintenance
            && (!is_forced || (demand.fate == Fate::Survives && demand.replacer == Replacer::We));
        let needs_a_look = (may_be_kept || demand.reason.is_some()) && disruption.eviction.last_look != LastLook::Done;
        if needs_a_look {
            let lane = disruption.inspection_lane;
            let is_due = lane.is_free(now) || (!lane.is_busy && disruption.eviction.last_look == LastLook::Due);
            self.actions.extend(is_due.then_some(Action::Inspect { is_fresh: true }));
            if !is_forced {
                return;
            }
        }
        let is_asking = match disruption.request {
            Request::Due => self.may_resize() && self.context.member(&disruption.instance).is_some(),
            Request::Sent(since) => self.context.age_of(since) < EVICTIONS_AWAIT_THE_ANSWER_FOR,
            _ => false,
        };
        // The machine would wait for the last holder's writes to show, and the Node could change meanwhile.
        let is_clear =
            self.context.took_over.is_some_and(|at| self.context.age_of(at).unsigned_abs() >= MAX_LAG && at <= now);
        let ends = ending.is_some() && !needs_a_look && is_clear && self.may_resize() && !disruption.has_ended;
        let is_stored = next.record.stage == Stage::Drained;
        if is_drained && is_stored && ends {
            self.actions.extend(ending);
        } else if !is_drained && !is_asking && (!is_stored || ends || disruption.hooks.may_be_waiting()) {
            let is_removed = matches!(ending, Some(Action::Terminate { reason: Reason::Replaced | Reason::Moved, .. }));
            let rules = Rules { only_pods: next.only_pods, ..self.rules(&next.record, demand, is_removed) };
            let is_due =
                disruption.eviction.is_due(rules.deletes_by.is_some(), now) && disruption.node_lane.is_free(now);
            self.actions.extend(is_due.then_some(Action::Evict(rules)));
        }
    }

    /// What is to become of the instance once it is drained. None leaves it alone.
    fn ending(&self, next: &Next, demand: Demand, shared: &Shared) -> Option<Action> {
        let is_in_service = self.context.member(&self.disruption.instance).is_some_and(Member::is_live);
        if !is_in_service || self.disruption.hooks.may_be_waiting() || demand.replacer == Replacer::Nobody {
            return None;
        }
        let is_bought = next.record.replacement == Replacement::Bought && !next.record.has_failed();
        let is_replaced =
            is_bought && (next.is_replaced || (demand.urgency == Urgency::Forced && demand.fate != Fate::Survives));
        let terminate =
            |reason, within| (shared.is_eks_busy == Some(false)).then_some(Action::Terminate { reason, within });
        match demand.fate {
            _ if demand.reason == Some(drain_record::Reason::Cheaper) => {
                terminate(Reason::Moved, SignedDuration::MAX).filter(|_| next.is_replaced)
            }
            _ if is_replaced && !demand.strikes_within(NO_RESIZE_WITHIN, self.context.now) => {
                terminate(Reason::Replaced, self.time_to_resize(demand))
            }
            Fate::Retired if demand.urgency == Urgency::Forced => terminate(Reason::Retired, SignedDuration::MAX),
            _ => is_replaced.then_some(Action::LeaveSpare),
        }
    }

    fn rules(&self, record: &Record, demand: Demand, is_removed: bool) -> Rules {
        let (now, cordoned) = (self.context.now, record.cordoned.unwrap_or(record.since));
        // An event that had begun when we heard of it gives no moment to beat, so its pods are only evicted.
        let was_late = demand.cause == Cause::Maintenance && cordoned > demand.deadline;
        // There is no telling when these end, and the kubelet may be shutting the pods down already.
        let is_open_ended =
            demand.cause != Cause::Reclaim && demand.cause != Cause::Termination && demand.deadline <= now;
        let deadline = if is_open_ended { later(now, SignedDuration::MAX) } else { demand.deadline };
        Rules {
            cordoned,
            spares_undisturbed: demand.urgency != Urgency::Forced,
            spares_daemons: record.in_load_balancers,
            // With no replacement our pod may have nowhere to go, and then nobody would end what we began.
            spares_own_pod: demand.fate != Fate::Taken && !is_removed,
            awaits_volumes: self.disruption.eviction.awaits_volumes(now),
            restarts_single_replicas: demand.reason.is_some_and(|reason| reason != drain_record::Reason::Broken)
                && self.context.roll.policy.as_ref().is_some_and(Policy::restarts_single_replicas),
            only_pods: None,
            restarted: self.disruption.eviction.restarted.clone(),
            // The kubelet may be cut off and not dead, and a policy overrides no budget.
            seems_dead: demand.reason.is_none() && self.disruption.node.as_ref().is_some_and(|node| node.is_dead(now)),
            deletes_by: (demand.strikes_within(LAST_RESORT, now) && !was_late).then_some(deadline),
        }
    }

    fn may_resize(&self) -> bool {
        self.context.took_over.is_some() && self.disruption.size_lane.is_free(self.context.now)
    }

    fn time_to_resize(&self, demand: Demand) -> SignedDuration {
        let is_forced = demand.urgency == Urgency::Forced;
        if is_forced {
            demand.time_left(self.context.now).saturating_sub(NO_RESIZE_WITHIN)
        } else {
            SignedDuration::MAX
        }
    }

    fn plan_hooks(&mut self, is_drained: bool, shared: &Shared) {
        let (context, disruption) = (self.context, self.disruption);
        if !disruption.hooks.may_be_waiting() {
            return;
        }
        // The watch may be behind, so it only tells whether a list is worth making.
        let may_have_none = disruption.node.is_none() && !disruption.has_no_node && !context.has_unidentified_nodes;
        if may_have_none && disruption.node_lane.is_free(context.now) && disruption.inspection_lane.is_free(context.now)
        {
            self.actions.push(Action::FindNode);
        }
        let is_in_the_way = (context.view.group.deleting || shared.is_eks_busy == Some(true))
            && disruption.hooks.began.is_some_and(|began| context.age_of(began) >= SHORT_HOLD)
            && !disruption.eviction.has_exiting_pods();
        let is_safe = is_drained || disruption.has_no_node;
        let due = is_safe.then_some(Completion::Drained).or(is_in_the_way.then_some(Completion::GivenUp));
        self.actions.extend(disruption.hooks.actions(due, context.policy, context.now));
    }

    /// Returns whether the group's hooks have to be read for that.
    fn plan_launch_hooks(&mut self, setup: &Setup) -> bool {
        let (context, disruption) = (self.context, self.disruption);
        let is_due = context.member(&disruption.instance).is_some_and(Member::waits_to_join)
            && disruption.node.as_ref().is_some_and(|node| node.condition == Condition::Ready);
        if is_due && setup.has_fresh_hooks(context.now) {
            let ours = context.policy.hooks_in(&context.view.group);
            self.actions.extend(disruption.hooks.launch_actions(ours, setup.hooks.as_deref(), context.now));
        }
        is_due
    }
}
