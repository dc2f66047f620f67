//! Follows a disruption's own replacement, from the request to a Node that takes pods.
//!
//! AWS does not say which instance is for which raise. So one is named only once the group lacks nothing, and it is the
//! newest: whatever fails or lags meanwhile is taken to be ours.

use std::{cmp::Reverse, collections::HashSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    action::Action,
    context::Context,
    later,
    state::{Disruption, Request},
};
use crate::{
    group::member::{Member, Phase},
    model::{
        drain_record::{Record, Replacement, ReplacementFailure},
        group::InstanceId,
    },
    view::GroupView,
};

/// What the autoscaler allows by default, too.
const JOINS_WITHIN: SignedDuration = SignedDuration::from_mins(15);
/// However short a group's own limit is. Giving up on a launch that has no name yet would leave its instance running.
const NAMED_WITHIN: SignedDuration = SignedDuration::from_mins(2);
/// A kubelet that restarts, or a moment without a network, is no verdict on a replacement.
const RECOVERS_WITHIN: SignedDuration = SignedDuration::from_mins(2);
/// After a failed replacement. The pause doubles with each failure, up to the longest.
const FIRST_RETRY_AFTER: SignedDuration = SignedDuration::from_mins(5);
const LONGEST_BETWEEN_RETRIES: SignedDuration = SignedDuration::from_hours(1);
/// An annotation is no place for a page of text.
const MOST_CHARACTERS: usize = 300;

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    Unasked,
    Coming,
    TakesPods,
    Failed(String),
}

/// One member's replacement, in the node group that it launches in.
#[derive(Clone, Copy)]
pub struct Replacing<'a> {
    pub context: &'a Context<'a>,
    pub disruption: &'a Disruption,
    pub member: &'a Member,
    pub part: &'a GroupView,
}

impl Replacing<'_> {
    /// Brings the record up to date with the answer to our request or, if that is lost, with what reads show.
    /// `is_alone` unless another member of the group has asked for a replacement too.
    pub fn follow_the_request(&self, record: &mut Record, is_voluntary: bool, is_alone: bool) {
        let unanswered_since = match (&self.disruption.request, record.replacement) {
            (Request::Bought, Replacement::Asked) => return record.replacement = Replacement::Bought,
            (Request::Refused(_), _) => return record.replacement = Replacement::Refused,
            (Request::None, Replacement::Asked) => record.asked.unwrap_or(record.since),
            (Request::Unknown(since), Replacement::Asked) => *since,
            _ => return,
        };
        if !self.context.shows_writes_until(unanswered_since) {
            return;
        }
        // A forced one shares its moment with others, so it cannot tell that a raise is its own. Nor can one beside it.
        let has_grown = record.desired_before.is_some_and(|before| self.context.view.group.desired > before);
        // In a roll, another node's end may have lowered the group again.
        let has_launched = record.roll.is_some() && self.has_an_untaken_launch(record);
        if is_voluntary && is_alone && (has_grown || has_launched) {
            record.replacement = Replacement::Bought;
        } else if is_voluntary || (!self.has_something_coming() && self.newcomers(record).is_empty()) {
            record.forget_the_replacement();
        }
    }

    /// `taken` are the instances that stand in for other members.
    pub fn name_it(&self, record: &mut Record, taken: &mut HashSet<InstanceId>) {
        let is_known = self.disruption.request == Request::Bought
            || record.asked.is_some_and(|asked| self.context.shows_writes_until(asked));
        if !record.replaced_by.is_empty() || !self.part.placeholders.is_empty() || !is_known {
            return;
        }
        let (mut chosen, mut lacking) = (Vec::new(), self.member.weight);
        for newcomer in self.newcomers(record).into_iter().filter(|each| !taken.contains(each.id())) {
            if lacking > 0 {
                lacking = lacking.saturating_sub(newcomer.weight);
                chosen.push(newcomer.id().clone());
            }
        }
        if lacking == 0 {
            taken.extend(chosen.iter().cloned());
            record.replaced_by = chosen;
        }
    }

    pub fn progress(&self, record: &Record) -> Progress {
        let Some(asked) = record.asked else { return Progress::Unasked };
        let phases: Vec<Option<Phase>> = record.replaced_by.iter().map(|id| self.phase_of(id)).collect();
        let has_left =
            |phase: &Option<Phase>| matches!(phase, None | Some(Phase::Draining | Phase::Terminating | Phase::Outside));
        let least = if record.replaced_by.is_empty() { NAMED_WITHIN } else { SignedDuration::ZERO };
        let failure = match (record.replacement, &self.disruption.request) {
            _ if record.has_failed()
                && let Some(failure) = &record.failure =>
            {
                failure.message.clone()
            }
            (Replacement::Refused, Request::Refused(why)) => why.clone(),
            (Replacement::Refused, _) => "the request for it was refused".to_owned(),
            _ if !phases.is_empty() && phases.iter().all(|phase| *phase == Some(Phase::Ready)) => {
                return Progress::TakesPods;
            }
            _ if phases.iter().any(has_left) => "it has left the group".to_owned(),
            (Replacement::Bought, _)
                if phases.is_empty()
                    && let Some(failure) = self.part.failures().next() =>
            {
                failure.message.to_string()
            }
            (Replacement::Bought, _)
                if phases.is_empty() && !self.has_something_coming() && self.context.shows_writes_until(asked) =>
            {
                self.part
                    .launch_failure()
                    .map_or("it was given back before it had launched", |failure| &failure.message)
                    .to_owned()
            }
            _ if self.context.age_of(asked) >= joins_within(self.part).max(least) && !self.has_just_broken(record) => {
                "it did not take pods in time".to_owned()
            }
            _ => return Progress::Coming,
        };
        Progress::Failed(failure)
    }

    /// None if there is nothing of ours to give back. A replacement that has taken pods is left to the autoscaler.
    pub fn give_back(&self, record: &Record) -> Option<Action> {
        let named = || record.replaced_by.iter().map(|id| (id, self.phase_of(id)));
        let is_useless = |phase: Phase| phase.is_incoming() || phase == Phase::Unready;
        let mut instances: Vec<InstanceId> =
            named().filter(|(_, phase)| phase.is_some_and(is_useless)).map(|(id, _)| id.clone()).collect();
        // AWS launches again for one that fails its health checks, and that launch is ours too.
        let mut missing = named().filter(|(_, phase)| matches!(phase, None | Some(Phase::Terminating))).count() as u32;
        for successor in self.newcomers(record) {
            if missing > 0 && successor.phase().is_incoming() && record.launched().all(|id| id != successor.id()) {
                instances.push(successor.id().clone());
                missing -= 1;
            }
        }
        instances
            .extend(record.strays().iter().filter(|id| self.phase_of(id).is_some_and(Phase::is_incoming)).cloned());
        if record.replaced_by.is_empty() {
            missing = self.member.weight.div_ceil(self.part.members.step);
        }
        let placeholders = self.part.placeholders_to_give_back(missing);
        let is_ours = record.replacement == Replacement::Bought && self.disruption.request != Request::GivenBack;
        (is_ours && !(instances.is_empty() && placeholders.is_empty()))
            .then_some(Action::GiveBack { instances, placeholders })
    }

    fn has_just_broken(&self, record: &Record) -> bool {
        let mut times = record.replaced_by.iter().filter_map(|id| self.context.member(id)?.broken_since());
        record.roll.is_some() && times.any(|since| self.context.age_of(since) < RECOVERS_WITHIN)
    }

    /// Whether something has come, or is coming, that stands in for no other member.
    fn has_an_untaken_launch(&self, record: &Record) -> bool {
        let incoming = self.part.own_members().filter(|member| member.phase().is_incoming());
        let is_untaken = |member: &Member| !self.context.view.members.replacements.contains(member.id());
        !self.part.placeholders.is_empty() || incoming.chain(self.newcomers(record)).any(is_untaken)
    }

    /// A cordoned Node takes no pods, however ready it is. And a launch hook may yet abandon its instance.
    fn phase_of(&self, id: &str) -> Option<Phase> {
        let member = self.context.member(id)?;
        let is_cordoned = member.node.as_ref().is_some_and(|node| node.is_unschedulable);
        Some(match member.phase() {
            Phase::Ready if is_cordoned => Phase::Unready,
            Phase::Ready if member.waits_to_join() => Phase::Starting,
            phase => phase,
        })
    }

    pub fn has_something_coming(&self) -> bool {
        !self.part.placeholders.is_empty() || self.part.own_members().any(|member| member.phase().is_incoming())
    }

    /// The members that have come since the request: as this process saw, or else by the age of their Nodes.
    /// The newest first.
    fn newcomers(&self, record: &Record) -> Vec<&Member> {
        let age = record.asked.map(|asked| self.context.age_of(asked));
        let is_new = move |member: &&Member| {
            let seen = member.arrived.and_then(|at| SignedDuration::try_from(self.context.instant - at).ok());
            let own_age = seen.or_else(|| Some(self.context.age_of(member.node.as_ref()?.created)));
            own_age.is_some() && own_age <= age
        };
        let may_serve =
            |member: &&Member| member.is_live() && member.drainer().is_none() && member.id() != self.member.id();
        let mut newcomers: Vec<&Member> = self.part.own_members().filter(may_serve).filter(is_new).collect();
        newcomers.sort_by_key(|each| Reverse((each.arrived, each.node.as_ref().map(|node| node.created))));
        newcomers
    }
}

pub fn joins_within(part: &GroupView) -> SignedDuration {
    let by_its_tag = part.template().and_then(|template| template.options.provision_time?.try_into().ok());
    by_its_tag.unwrap_or(JOINS_WITHIN)
}

/// Each failure doubles the wait for the next try.
pub fn note_failure(record: &mut Record, why: &str, now: Timestamp) {
    let count = record.failure.as_ref().map_or(0, |failure| failure.count).saturating_add(1);
    let pause = (FIRST_RETRY_AFTER * (1 << (count - 1).min(8))).min(LONGEST_BETWEEN_RETRIES);
    let message = why.chars().take(MOST_CHARACTERS).collect();
    let never_joined =
        !record.replaced_by.is_empty() && record.canary().is_some_and(|canary| canary.baseline.is_none());
    record.failure =
        Some(ReplacementFailure { message, count, asked: record.asked, retry_at: later(now, pause), never_joined });
}
