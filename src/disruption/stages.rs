//! Moves one disruption's record on: from waiting, through its replacement, to a drained Node, or back.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    action::Action,
    context::Context,
    later,
    plan::Wait,
    pods::Left,
    reasons::{Demand, Replacer, Urgency},
    replacement::{self, Progress, Replacing},
    roll::{self, Rolling},
    state::{Disruption, Request},
};
use crate::{
    group::{
        limits::{Bound, LimitReason},
        member::{Member, Phase},
    },
    model::{
        drain_record::{Cause, Record, Replacement, ReplacementFailure, RollRecord, Stage},
        group::InstanceId,
    },
    rolling::due::{Cue, Obstacle},
    view::GroupView,
};

/// This long before its deadline, a forced disruption no longer waits for the others of its group.
const LAST_CALL: SignedDuration = SignedDuration::from_mins(15);
/// This long before its deadline, we drain even if the replacement does not take pods.
const TIME_TO_DRAIN: SignedDuration = SignedDuration::from_mins(5);
/// This long before its deadline, a Node leaves its load balancers even if it still has pods.
const TIME_TO_DEREGISTER: SignedDuration = SignedDuration::from_mins(2);
/// Nearer to the deadline, a resize of ours could cross AWS's own replacement.
pub const NO_RESIZE_WITHIN: SignedDuration = SignedDuration::from_secs(20);
/// The longest that release 0.2.0 waited for a replacement before it cordoned a Node.
const RELEASED_WAIT: SignedDuration = SignedDuration::from_mins(10);

/// What the disruptions of a group share.
pub struct Shared {
    /// Those that are being replaced or drained. One that can wait does so while there is another.
    pub active: HashSet<InstanceId>,
    /// The instances that stand in for a member.
    pub replacements: HashSet<InstanceId>,
    /// How many members that are in service have asked for a replacement.
    pub requests: usize,
    /// The failure that the group backs off from.
    pub failure: Option<ReplacementFailure>,
    /// None until EKS has been asked.
    pub is_eks_busy: Option<bool>,
    pub roll: roll::Shared,
}

/// Where a disruption stands next.
#[derive(Default)]
pub struct Next {
    pub record: Record,
    /// Whether all the facts were at hand.
    pub is_decided: bool,
    pub wait: Option<Wait>,
    /// To be done before the record moves on.
    pub give_back: Option<Action>,
    /// Whether its pods may be evicted now, if its Node is cordoned.
    pub may_evict: bool,
    /// Whether its replacement is known to take pods.
    pub is_replaced: bool,
    /// The next exam, or the verdict.
    pub for_the_canary: Option<Action>,
    /// The node must be able to take its pods back, so it keeps its daemon sets and its load balancers.
    pub is_on_probation: bool,
    /// In a move: the only pods that may be evicted, daemon sets aside.
    pub only_pods: Option<Vec<Arc<str>>>,
}

pub fn next(context: &Context<'_>, disruption: &Disruption, demand: Demand, shared: &mut Shared) -> Next {
    let record = updated(context, disruption, demand);
    let is_forced = demand.urgency == Urgency::Forced;
    let mut next = Next { record, may_evict: is_forced, ..Next::default() };
    let member = context.member(&disruption.instance).filter(|member| member.is_live());
    // Only the holder of the Lease, with all the facts at hand, makes a choice.
    let can_choose =
        context.took_over.is_some() && shared.is_eks_busy.is_some() && (is_forced || !context.is_handing_over());
    let can_wait = !demand.strikes_within(TIME_TO_DRAIN, context.now) && demand.replacer == Replacer::We;
    match member.filter(|_| can_choose) {
        Some(member) => {
            let part = context.part_of(member);
            let replacing = Replacing { context, disruption, member, part: &part };
            let rolling = demand.reason.and_then(|_| Rolling::of(replacing, &shared.roll));
            next.is_decided = rolling.is_some() || demand.reason.is_none();
            if next.is_decided {
                Stages { replacing, rolling, demand }.move_on(&mut next, shared);
            }
        }
        None if is_forced && !(can_wait && member.is_some()) => cordon(&mut next.record, context.now),
        // On standby it counts for nothing, and must not hold up the others.
        None if can_choose
            && context.member(&disruption.instance).is_some_and(|member| member.phase() == Phase::Outside) =>
        {
            next.record.forget_the_replacement();
            next.record.move_to(Stage::Waiting, context.now);
        }
        None => {}
    }
    if next.record.needs_a_cordon() && next.may_evict {
        follow_the_drain(&mut next, disruption, demand, context.now);
    }
    if next.record.is_under_way() && member.is_some() {
        shared.active.insert(disruption.instance.clone());
        shared.roll.under_way.insert(disruption.instance.clone(), next.record.clone());
    }
    shared.roll.has_a_queue |= demand.reason.is_none() && next.wait == Some(Wait::AnotherNode);
    next
}

/// The stored record or a new one, with what the demand says now.
fn updated(context: &Context<'_>, disruption: &Disruption, demand: Demand) -> Record {
    let mut record = disruption.record().cloned().unwrap_or(Record { since: context.now, ..Record::default() });
    if record.group.replace(context.view.group.name.clone()).is_none() && record.replacement != Replacement::Unasked {
        let waited = if record.needs_a_cordon() { RELEASED_WAIT } else { SignedDuration::ZERO };
        record.asked = Some(later(record.since, -waited));
    }
    // Replicas that started with different discovery rules must not overwrite each other's.
    if !context.view.gone && (context.took_over.is_some() || record.install.is_none()) {
        record.install = Some(context.install.current().into());
    }
    // Each repeat of a notice, and each replica, gives a time that is a little different.
    if record.cause != demand.cause || !demand.cause.is_same_time(record.deadline, demand.deadline) {
        (record.cause, record.deadline) = (demand.cause, demand.deadline);
    }
    record.hook_began = record.hook_began.or(disruption.hooks.began).filter(|_| demand.cause == Cause::Termination);
    if demand.cause == Cause::Maintenance {
        (record.retires, record.keep) = (disruption.retires, disruption.is_kept(context));
    }
    record.roll = demand.reason.map(|reason| RollRecord { reason, ..record.roll.take().unwrap_or_default() });
    record.move_to(record.stage, context.now);
    record
}

fn cordon(record: &mut Record, now: Timestamp) {
    if !record.needs_a_cordon() {
        record.move_to(Stage::Draining, now);
        record.in_load_balancers = true;
    }
}

fn follow_the_drain(next: &mut Next, disruption: &Disruption, demand: Demand, now: Timestamp) {
    let (record, left) = (&mut next.record, disruption.eviction.left());
    if disruption.record().is_some_and(Record::needs_a_cordon) && !disruption.marks.is_cordoned {
        // Someone has opened the Node, so anything may have landed on it.
        record.move_to(Stage::Replacing, now);
        cordon(record, now);
    } else if let Some(left) = left {
        record.move_to(if left == Left::Nothing { Stage::Drained } else { Stage::Draining }, now);
    }
    let has_workloads = next.is_on_probation || left.is_none_or(|left| left == Left::Workloads);
    record.in_load_balancers &= has_workloads && !demand.strikes_within(TIME_TO_DEREGISTER, now);
}

/// For a member that is in service.
struct Stages<'a> {
    replacing: Replacing<'a>,
    /// If it is a policy that asks.
    rolling: Option<Rolling<'a>>,
    demand: Demand,
}

impl Stages<'_> {
    fn move_on(&self, next: &mut Next, shared: &mut Shared) {
        if let Some(cue) = self.rolling.and_then(Rolling::cue) {
            return self.follow_the_cue(next, cue, shared);
        }
        let (Replacing { context, .. }, demand) = (self.replacing, self.demand);
        self.replacing.follow_the_request(&mut next.record, demand.urgency != Urgency::Forced, shared.requests <= 1);
        if next.record.has_failed() {
            next.give_back = self.replacing.give_back(&next.record);
            if next.give_back.is_none() {
                next.record.forget_the_replacement();
            }
        }
        // Nothing waits for the replacement of an instance that AWS takes in two minutes.
        let has_a_say = demand.cause <= Cause::Maintenance && context.view.members.is_watched;
        let is_expected = next.record.replacement == Replacement::Bought || demand.replacer == Replacer::Aws;
        let was_named = !next.record.replaced_by.is_empty();
        if has_a_say && is_expected && !next.record.has_failed() {
            self.replacing.name_it(&mut next.record, &mut shared.replacements);
        }
        if let Some(rolling) = self.rolling {
            rolling.follow(&mut next.record, was_named, self.hold(shared).is_none(), &shared.roll);
        }
        let progress = if has_a_say { self.replacing.progress(&next.record) } else { Progress::Coming };
        let progress = match self.rolling {
            Some(rolling) => rolling.refuse_a_step_back(&next.record, progress),
            None => progress,
        };
        next.is_replaced = progress == Progress::TakesPods;
        // A Node that release 0.2.0 cordoned is not opened before reads can show its replacement.
        let is_too_soon = next.record.needs_a_cordon()
            && next.record.replaced_by.is_empty()
            && !context.shows_writes_until(next.record.asked.unwrap_or_default());
        match demand.urgency {
            Urgency::Forced => self.force(next, &progress, shared),
            _ if !has_a_say || is_too_soon => {}
            Urgency::Voluntary => self.volunteer(next, progress, shared),
            Urgency::NotYet => {
                if next.record.asked.is_some() && !next.record.has_failed() {
                    replacement::note_failure(&mut next.record, "the node is to be kept after all", context.now);
                }
                next.record.move_to(Stage::Postponed, context.now);
                next.wait = Some(Wait::Kept);
            }
        }
    }

    fn force(&self, next: &mut Next, progress: &Progress, shared: &Shared) {
        let (Replacing { context, disruption, part, .. }, demand) = (self.replacing, self.demand);
        let (record, now) = (&mut next.record, context.now);
        let buys = demand.replacer == Replacer::We
            && !demand.strikes_within(NO_RESIZE_WITHIN, now)
            && !disruption.is_the_autoscalers()
            && !disruption.hooks.may_be_waiting()
            && shared.is_eks_busy == Some(false);
        // A node that was not replaced first leaves its group short for a while, and the next waits for that too.
        let is_short = || part.pending() > 0 || part.own_members().any(|member| member.phase().is_incoming());
        let may_queue = buys && record.stage < Stage::Replacing && !demand.strikes_within(LAST_CALL, now);
        if may_queue && (self.waits_for_another(shared) || is_short()) {
            next.wait = Some(Wait::AnotherNode);
            return;
        }
        let asks = buys && record.replacement == Replacement::Unasked;
        if asks {
            (record.replacement, record.asked) = (Replacement::Asked, Some(now));
            record.desired_before = Some(context.view.group.desired);
        }
        let is_coming = asks || (buys && (*progress == Progress::Coming || record.has_failed()));
        if is_coming && !record.needs_a_cordon() && !demand.strikes_within(TIME_TO_DRAIN, now) {
            record.move_to(Stage::Replacing, now);
            next.wait = Some(Wait::Replacement);
        } else {
            cordon(record, now);
        }
    }

    fn volunteer(&self, next: &mut Next, progress: Progress, shared: &mut Shared) {
        let mut hold = self.hold(shared);
        if let Some(rolling) = self.rolling {
            hold = hold.or_else(|| rolling.judge(next, &progress, &shared.roll).map(Wait::Roll));
        }
        let (record, now) = (&mut next.record, self.replacing.context.now);
        next.wait = match progress {
            Progress::Unasked => {
                let wait = hold.or_else(|| self.reason_not_to_start(record, shared));
                match wait {
                    Some(Wait::DoNotDisrupt) => record.move_to(Stage::Postponed, now),
                    Some(_) => record.move_to(Stage::Waiting, now),
                    None => self.ask(record),
                }
                wait
            }
            Progress::TakesPods if hold.is_none() => {
                (record.failure, next.may_evict) = (None, true);
                cordon(record, now);
                next.is_on_probation.then_some(Wait::Roll(Obstacle::OnProbation))
            }
            Progress::TakesPods | Progress::Coming => {
                record.move_to(Stage::Replacing, now);
                let earlier = record.failure.as_ref().map(|failure| Wait::Failed(failure.message.clone()));
                hold.or(earlier).or(Some(Wait::Replacement))
            }
            // The verdict is stored before anything is given back.
            Progress::Failed(_) if next.for_the_canary.is_some() => {
                record.move_to(Stage::Replacing, now);
                hold
            }
            Progress::Failed(why) => {
                // The failure is stored before the give-back takes its cause out of sight.
                if !record.has_failed() {
                    replacement::note_failure(record, &why, now);
                }
                record.move_to(Stage::Replacing, now);
                shared.failure.clone_from(&record.failure);
                record.failure.as_ref().map(|failure| Wait::Failed(failure.message.clone()))
            }
        };
    }

    /// A move has its new nodes in other groups, or needs none. So nothing is asked for here.
    fn follow_the_cue(&self, next: &mut Next, cue: &Cue, shared: &Shared) {
        let (Replacing { context, disruption, .. }, record) = (self.replacing, &mut next.record);
        let refusal = match &disruption.request {
            Request::Refused(why) => Some(Wait::Roll(Obstacle::CannotLower(why.clone()))),
            _ => None,
        };
        let is_kept = disruption.node.as_ref().is_some_and(|node| node.is_kept);
        next.wait = self.hold(shared).or(refusal).or(is_kept.then_some(Wait::Roll(Obstacle::Kept)));
        if record.stage < Stage::Replacing {
            let is_unseen = disruption.workload.is_none_or(|workload| workload.is_undisturbed);
            let turn = || self.rolling?.reason_not_to_start(record, &shared.roll);
            next.wait = next.wait.take().or(is_unseen.then_some(Wait::DoNotDisrupt)).or_else(turn);
            record.move_to(if next.wait.is_none() { Stage::Replacing } else { Stage::Waiting }, context.now);
        } else if cue.drains && next.wait.is_none() {
            let is_current = context.now < cue.until;
            next.only_pods = Some(if is_current { cue.pods.clone() } else { Vec::new() });
            next.is_replaced = cue.is_settled && is_current;
            (next.may_evict, next.is_on_probation) = (true, !next.is_replaced);
            cordon(record, context.now);
        } else {
            record.move_to(Stage::Replacing, context.now);
            next.wait.get_or_insert(Wait::Replacement);
        }
    }

    fn ask(&self, record: &mut Record) {
        let now = self.replacing.context.now;
        record.move_to(Stage::Replacing, now);
        record.asked = Some(now);
        if self.demand.replacer == Replacer::We {
            record.replacement = Replacement::Asked;
            record.desired_before = Some(self.replacing.context.view.group.desired);
        }
    }

    fn waits_for_another(&self, shared: &Shared) -> bool {
        shared.active.iter().any(|other| *other != self.replacing.disruption.instance)
    }

    /// What stops a voluntary disruption at any stage.
    fn hold(&self, shared: &Shared) -> Option<Wait> {
        let Replacing { context, disruption, .. } = self.replacing;
        let group = &context.view.group;
        let is_marked = disruption.node.as_ref().is_some_and(|node| node.undisturbed_until > Some(context.now));
        [
            context.view.restriction.is_paused.then_some(Wait::Limit(LimitReason::Paused)),
            context.view.restriction.is_frozen.then_some(Wait::Limit(LimitReason::Frozen)),
            group.growth_blocker().map(|blocker| Wait::Limit(LimitReason::Blocked(blocker))),
            group.has_suspended("Terminate").then_some(Wait::Suspended),
            (shared.is_eks_busy == Some(true)).then_some(Wait::EksUpdate),
            disruption.is_the_autoscalers().then_some(Wait::Autoscaler),
            is_marked.then_some(Wait::DoNotDisrupt),
            self.rolling.and_then(Rolling::hold).map(Wait::Roll),
        ]
        .into_iter()
        .flatten()
        .next()
    }

    fn reason_not_to_start(&self, record: &Record, shared: &Shared) -> Option<Wait> {
        let Replacing { context, disruption, part, .. } = self.replacing;
        if self.rolling.is_some_and(|rolling| rolling.tries_another_zone(record, &shared.roll)) {
            return None;
        }
        if disruption.workload.is_none_or(|workload| workload.is_undisturbed) {
            return Some(Wait::DoNotDisrupt);
        }
        let turn = match self.rolling {
            Some(rolling) => rolling.reason_not_to_start(record, &shared.roll),
            None => self.waits_for_another(shared).then_some(Wait::AnotherNode),
        };
        if turn.is_some() {
            return turn;
        }
        if self.demand.replacer != Replacer::We {
            return None;
        }
        // What is still coming after a failure may be AWS's own next try, which must not be bought again.
        let backs_off = shared
            .failure
            .as_ref()
            .filter(|failure| context.now < failure.retry_at || self.replacing.has_something_coming());
        let failure = backs_off.map(|failure| failure.message.clone());
        let failure = failure.or_else(|| part.failures().next().map(|failure| failure.message.to_string()));
        failure.map(Wait::Failed).or_else(|| lack_of_room(part)).or_else(|| never_joined(context, part))
    }
}

pub fn lack_of_room(part: &GroupView) -> Option<Wait> {
    if let Some(shortage) = &part.shortage {
        return Some(Wait::Shortage(shortage.failure.message.to_string()));
    }
    let is_only_a_count = |reason: &LimitReason| {
        matches!(reason, LimitReason::Zone | LimitReason::Draining | LimitReason::Saving | LimitReason::Shielded)
    };
    let reasons = part.limits.reasons.iter().filter(|(bound, reason)| *bound == Bound::Max && !is_only_a_count(reason));
    let wait = reasons.map(|(_, reason)| Wait::Limit(*reason)).next_back().unwrap_or(Wait::Maximum);
    (part.limits.max <= part.limits.target + part.held).then_some(wait)
}

/// While one launch has not become a Node, the next would fare no better.
fn never_joined(context: &Context<'_>, part: &GroupView) -> Option<Wait> {
    let is_overdue = |member: &&Member| {
        let age = member.arrived.or(part.members.first_look).map(|since| context.instant - since);
        member.phase().is_incoming() && age >= Some(replacement::joins_within(part).unsigned_abs())
    };
    part.own_members().find(is_overdue).map(|member| Wait::NeverJoined(member.id().clone()))
}
