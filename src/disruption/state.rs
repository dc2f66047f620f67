//! What we know of one instance that may have to go: from notices, from its Node, and from what came of our actions.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    action::{Action, Completion, Lane, Outcome},
    context::{Context, Setup},
    hooks::Hooks,
    later,
    notice::{Heard, Kind, Notice},
    pods::{Eviction, LastLook, Left, Workload},
    reasons::{self, Demand},
};
use crate::{
    group::member::Member,
    model::{
        cloud_error::{CloudError, ErrorKind},
        drain_record::{Cause, Marks, Record, Replacement, Stage},
        drain_step::Step,
        group::{InstanceId, Lifecycle},
        node::{Drainer, NodeState},
        refusal::Refusal,
        write::{Reason, ScaleError},
    },
    rolling::canary::Probation,
};

/// Longer than a queue keeps a message that would bring a cancelled event back, and than a recommendation lasts.
const REMEMBER_NOTICES: SignedDuration = SignedDuration::from_hours(1);
/// An instance that has left a group with a warm pool is kept in mind this long, until the group's hooks are read.
const LIST_HOOKS_WITHIN: SignedDuration = SignedDuration::from_mins(1);
const INSPECT_EVERY_SECONDS: i64 = 60;
const EXAMINE_EVERY_SECONDS: i64 = 2;
/// An exam reads each owner, so one with many is followed by a longer pause, up to 20 s more.
const OWNERS_READ_A_SECOND: usize = 4;
const FIND_NODE_EVERY_SECONDS: i64 = 10;
const RESIZE_AGAIN_AFTER_SECONDS: i64 = 10;
const RETRY_AFTER_SECONDS: i64 = 1;

#[derive(Debug, Default)]
pub struct Disruption {
    pub instance: InstanceId,
    /// By our clock.
    deadlines: BTreeMap<Cause, Timestamp>,
    pub retires: bool,
    /// The time of a scheduled event that is not going to happen.
    called_off: Option<Timestamp>,
    last_notice: Option<Timestamp>,
    pub unlisted_since: Option<Timestamp>,
    /// As the watch shows it.
    pub node: Option<Arc<NodeState>>,
    /// As we last read or wrote them. The watch may be behind that.
    pub marks: Marks,
    /// When that was. None while they are only the watch's, or a write of ours has had no answer.
    pub marks_read: Option<Timestamp>,
    /// The marks of a write that is out, or has had no answer.
    pub sent: Option<Marks>,
    /// Whether a look at its pods has ended, well or not.
    pub is_inspected: bool,
    /// As of the last look that worked.
    pub workload: Option<Workload>,
    pub has_no_node: bool,
    pub request: Request,
    pub eviction: Eviction,
    pub probation: Probation,
    pub hooks: Hooks,
    pub has_ended: bool,
    /// For calls about the Node, for looks at its pods, for writes to its group, and for its canary.
    pub node_lane: Lane,
    pub inspection_lane: Lane,
    pub size_lane: Lane,
    pub probation_lane: Lane,
}

/// Our request for the replacement that the record says was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Request {
    /// This process has not asked.
    #[default]
    None,
    Due,
    Sent(Timestamp),
    Bought,
    Refused(String),
    /// We have had no sure answer, since then.
    Unknown(Timestamp),
    /// What came of it has been given back.
    GivenBack,
}

impl Disruption {
    pub fn new(instance: InstanceId) -> Self {
        Self { instance, ..Self::default() }
    }

    pub fn record(&self) -> Option<&Record> {
        self.marks.record.as_deref()
    }

    /// The record that the Node has, or is about to have.
    pub fn latest_record(&self) -> Option<&Record> {
        self.sent
            .iter()
            .filter_map(|sent| sent.record.as_deref())
            .chain(self.record())
            .max_by_key(|record| record.stage)
    }

    pub fn deadline_of(&self, cause: Cause) -> Option<Timestamp> {
        self.deadlines.get(&cause).copied()
    }

    pub fn is_terminating(&self, context: &Context<'_>) -> bool {
        context.member(&self.instance).is_some_and(|member| member.instance.state == Lifecycle::Terminating)
    }

    pub fn is_the_autoscalers(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.drainer == Some(Drainer::Autoscaler))
    }

    /// Whether someone has marked it to be kept, or it has data that only it has. In doubt, it is.
    pub fn is_kept(&self, context: &Context<'_>) -> bool {
        let is_protected = context.member(&self.instance).is_some_and(|member| member.instance.protected);
        let has_local_volumes = match (self.settled_record(), self.workload) {
            (Some(record), workload) => record.keep || workload.is_some_and(|workload| workload.has_local_volumes),
            (None, workload) => workload.is_none_or(|workload| workload.has_local_volumes),
        };
        has_local_volumes
            || (is_protected && !context.protects_instances)
            || self.node.as_ref().is_some_and(|node| node.is_kept || node.undisturbed_until > Some(context.now))
    }

    /// The record, if it says what the Node's pods were before their eviction began.
    pub fn settled_record(&self) -> Option<&Record> {
        self.record().filter(|record| record.needs_a_cordon() && record.group.is_some())
    }

    /// Whether it can be forgotten.
    pub fn is_over(&self, context: &Context<'_>) -> bool {
        let is_busy = self.node_lane.is_busy || self.size_lane.is_busy || self.hooks.may_be_waiting();
        let is_marked = self.node.is_some() && self.latest_record().is_some();
        let has_a_use = context.member(&self.instance).is_some_and(|member| {
            member.instance.waits_for_hook
                || self.last_notice.is_some_and(|heard| context.age_of(heard) < REMEMBER_NOTICES)
                || reasons::demand(context, self).is_some()
        });
        let may_be_parking = self.hooks.needs_listing()
            && self.unlisted_since.is_some_and(|since| context.age_of(since) < LIST_HOOKS_WITHIN);
        (!is_busy && !is_marked && !has_a_use && !may_be_parking) || self.is_taken_over(context)
    }

    /// Its group has gone to another install, which carries on.
    fn is_taken_over(&self, context: &Context<'_>) -> bool {
        let watched = self.node.as_ref().and_then(|node| node.marks.record.as_deref());
        let mut installs = watched.into_iter().chain(self.record()).filter_map(|record| record.install.as_deref());
        context.view.gone && installs.any(|install| !context.install.has(install))
    }

    /// `at` is the notice's time on our clock.
    pub fn hear(&mut self, notice: &Notice, at: Timestamp, now: Timestamp) -> (Heard, Option<(Cause, Step)>) {
        self.last_notice = Some(now);
        let taken = |is_news| if is_news { Heard::Taken } else { Heard::Repeated };
        let Some((cause, deadline)) = notice.kind.threat(at, now) else {
            if notice.kind != Kind::MaintenanceOver {
                return (Heard::Stale, None);
            }
            self.deadlines.retain(|cause, time| *cause != Cause::Maintenance || !cause.is_same_time(*time, at));
            return (taken(self.called_off.replace(at).is_none()), None);
        };
        match &notice.kind {
            Kind::Hook { name, .. } => return (taken(self.hooks.announce(name, at.min(now), now)), None),
            // Every scale-down ends with this notice.
            Kind::Stopping if self.eviction.has_finished() || self.node.is_none() || self.is_the_autoscalers() => {
                return (Heard::Stale, None);
            }
            Kind::Maintenance { .. } if self.is_called_off(deadline) => return (Heard::Repeated, None),
            Kind::Maintenance { retires } => self.retires = *retires,
            _ => {}
        }
        // Only a scheduled event can be put off.
        let is_news = self.deadline_of(cause).is_none_or(|known| {
            !cause.is_same_time(known, deadline) && (cause == Cause::Maintenance || deadline < known)
        });
        if is_news {
            self.deadlines.insert(cause, deadline);
        }
        let step = if cause == Cause::Rebalance { Step::Recommended } else { Step::Noticed(deadline) };
        (taken(is_news), is_news.then_some((cause, step)))
    }

    fn is_called_off(&self, time: Timestamp) -> bool {
        self.called_off.is_some_and(|off| Cause::Maintenance.is_same_time(off, time))
    }

    pub fn see_node(&mut self, node: Option<Arc<NodeState>>, now: Timestamp) {
        let is_another = node.as_ref().map(|node| &node.uid) != self.node.as_ref().map(|node| &node.uid);
        if is_another {
            self.adopt(node.as_ref().map(|node| node.marks.clone()).unwrap_or_default(), now);
            (self.marks_read, self.sent, self.workload, self.is_inspected) = (None, None, None, false);
        }
        self.has_no_node &= node.is_none();
        self.node = node;
    }

    /// Takes in the group as it is now.
    pub fn follow(&mut self, context: &Context<'_>, setup: &Setup) {
        let member = context.member(&self.instance);
        self.unlisted_since = member.is_none().then(|| self.unlisted_since.unwrap_or(context.now));
        let is_shown = member.is_some_and(Member::waits_to_leave);
        if is_shown {
            self.hooks.suspect(context.now);
        }
        if self.hooks.needs_listing() && setup.has_fresh_hooks(context.now) {
            self.hooks.resolve(
                context.policy.hooks_in(&context.view.group),
                setup.hooks.as_deref(),
                is_shown,
                context.now,
            );
        }
        let is_back = member.is_some_and(Member::is_live) && !is_shown && !self.hooks.may_be_waiting();
        if is_back && reasons::demand(context, self).is_none_or(|demand| demand.cause < Cause::Termination) {
            self.hooks.forget_waits();
        }
    }

    /// Takes in marks that another process may have written.
    fn adopt(&mut self, marks: Marks, now: Timestamp) {
        if let Some(record) = marks.record.as_deref().filter(|record| self.record() != Some(record)) {
            if record.cause == Cause::Termination {
                self.hooks.resume(record.hook_began.unwrap_or(record.since), now);
            } else if record.roll.is_none()
                && (record.cause != Cause::Maintenance || !self.is_called_off(record.deadline))
            {
                self.retires |= record.retires && !self.deadlines.contains_key(&Cause::Maintenance);
                self.deadlines.entry(record.cause).or_insert(record.deadline);
            }
        }
        self.set_marks(marks);
    }

    fn set_marks(&mut self, marks: Marks) {
        let before = std::mem::replace(&mut self.marks, marks);
        let stamps =
            |marks: &Marks| marks.record.as_ref().map(|record| (record.cordoned, record.asked)).unwrap_or_default();
        let ((was_cordoned, was_asked), (cordoned, asked)) = (stamps(&before), stamps(&self.marks));
        if cordoned != was_cordoned || !self.marks.is_cordoned {
            (self.eviction, self.has_ended) = (Eviction::default(), false);
        }
        if asked != was_asked || self.marks.record.is_none() {
            self.request = Request::None;
        }
        if asked != was_asked || self.record().is_none_or(|record| record.canary().is_none()) {
            self.probation = Probation::default();
        }
    }

    /// We have gained or lost the Lease. Writes to the group that were out have been dropped.
    pub fn change_hands(&mut self, now: Timestamp) {
        (self.marks_read, self.size_lane) = (None, Lane::default());
        if matches!(self.request, Request::Due | Request::Sent(_)) {
            self.request = Request::Unknown(now);
        }
    }

    pub fn begin(&mut self, action: &Action, now: Timestamp) {
        match action {
            Action::Mark { to, .. } => (self.sent, self.node_lane.is_busy) = (Some(Marks::fitting(to.clone())), true),
            Action::ReadMarks | Action::Evict(_) | Action::FindNode => self.node_lane.is_busy = true,
            Action::Inspect { is_fresh } => {
                self.inspection_lane.is_busy = true;
                if *is_fresh {
                    self.eviction.last_look = LastLook::Asked;
                }
            }
            Action::Replace { .. } => (self.request, self.size_lane.is_busy) = (Request::Sent(now), true),
            Action::GiveBack { .. } | Action::Terminate { .. } | Action::LeaveSpare => self.size_lane.is_busy = true,
            Action::Examine { .. } | Action::Judge(_) => self.probation_lane.is_busy = true,
            Action::Heartbeat(name) => self.hooks.begin_heartbeat(name),
            Action::CompleteHook(name, completion) => self.hooks.begin_completion(name, *completion),
        }
    }

    /// Whether a crash would lose nothing that its Node could have kept.
    pub fn is_stored(&self, demand: &Demand, are_nodes_in_sync: bool) -> bool {
        self.record().is_some_and(|record| record.cause >= demand.cause)
            || demand.reason.is_some()
            || (self.node.is_none() && are_nodes_in_sync)
            || self.is_the_autoscalers()
    }

    /// Returns what the journal is to be told.
    pub fn take(&mut self, outcome: Outcome, now: Timestamp) -> Vec<Step> {
        match outcome {
            Outcome::Marks(None) => (self.marks_read, self.node_lane) = (None, Lane::resting(RETRY_AFTER_SECONDS, now)),
            Outcome::Marks(Some(marks)) => return self.take_marks(marks, now),
            Outcome::Inspected(workload) => {
                let pause = if workload.is_some() { INSPECT_EVERY_SECONDS } else { RESIZE_AGAIN_AFTER_SECONDS };
                if workload.is_some() && self.eviction.last_look == LastLook::Asked {
                    self.eviction.last_look = LastLook::Done;
                }
                (self.workload, self.is_inspected) = (workload.or(self.workload), true);
                self.inspection_lane = Lane::resting(pause, now);
            }
            Outcome::Evicted(pass) => {
                self.node_lane = Lane::default();
                if let Some(marks) =
                    pass.as_ref().and_then(|pass| pass.marks.clone()).filter(|marks| *marks != self.marks)
                {
                    return self.take_marks(marks, now);
                }
                let is_news = self.record().is_some_and(|record| record.stage == Stage::Draining);
                return self.eviction.take(pass, is_news, now);
            }
            Outcome::NodeSought { is_absent } => {
                (self.has_no_node, self.node_lane) = (is_absent, Lane::default());
                self.inspection_lane = Lane::resting(FIND_NODE_EVERY_SECONDS, now);
            }
            Outcome::Replaced(answer) => return vec![self.take_replacement(answer, now)],
            Outcome::GivenBack(answer) => {
                self.size_lane = Lane::resting(if is_final(&answer) { 0 } else { RESIZE_AGAIN_AFTER_SECONDS }, now);
                if is_final(&answer) {
                    self.request = Request::GivenBack;
                }
            }
            Outcome::Terminated(reason, answer) => return self.take_termination(reason, &answer, now),
            Outcome::SpareLeft => {
                (self.has_ended, self.size_lane) = (true, Lane::default());
                return vec![Step::SpareLeft];
            }
            Outcome::Examined(exam) => {
                let more = exam.as_ref().map_or(0, |exam| (exam.baseline.len() / OWNERS_READ_A_SECOND).min(20) as u8);
                self.probation_lane = Lane::resting(EXAMINE_EVERY_SECONDS + i64::from(more), now);
                if let Some(exam) = exam {
                    self.probation.take(exam, self.eviction.left().is_some_and(|left| left != Left::Workloads), now);
                }
            }
            Outcome::Judged(verdict) => {
                self.probation_lane = Lane::resting(EXAMINE_EVERY_SECONDS, now);
                let step = verdict
                    .map(|verdict| verdict.halt.map_or(Step::CanaryPassed, |halt| Step::CanaryFailed(halt.cause)));
                return Vec::from_iter(step);
            }
            Outcome::Heartbeat(name, answer) => self.hooks.take_heartbeat(&name, &answer, now),
            Outcome::HookCompleted(name, completion, answer) => {
                self.hooks.take_completion(&name, completion, &answer, now);
                let step = if completion == Completion::GivenUp { Step::HookGivenUp } else { Step::HookCompleted };
                return answer.iter().map(|()| step(name.clone())).collect();
            }
        }
        Vec::new()
    }

    fn take_marks(&mut self, marks: Marks, now: Timestamp) -> Vec<Step> {
        (self.marks_read, self.node_lane) = (Some(now), Lane::default());
        if self.sent.take().is_none_or(|sent| sent.record != marks.record) {
            self.adopt(marks, now);
            return Vec::new();
        }
        let (before, was_cordoned) = (self.record().cloned().unwrap_or_default(), self.marks.is_cordoned);
        self.set_marks(marks);
        let after = self.record().cloned().unwrap_or_default();
        let asks_again = before.asked.is_some() && before.asked != after.asked;
        if after.replacement == Replacement::Asked && (before.replacement != Replacement::Asked || asks_again) {
            self.request = Request::Due;
        }
        let mut steps = Vec::new();
        if self.marks.is_cordoned && !was_cordoned {
            self.eviction = Eviction::from_the_start();
            steps.push(Step::Cordoned);
        } else if (was_cordoned && !self.marks.is_cordoned) || (self.record().is_none() && before.roll.is_none()) {
            steps.push(Step::Reopened);
        } else if before.in_load_balancers && !after.in_load_balancers {
            self.eviction.wait_for_load_balancers(now);
        }
        steps.extend((after.stage == Stage::Postponed && before.stage != Stage::Postponed).then_some(Step::Postponed));
        // A refusal has been told already.
        let has_failed = after.failure != before.failure && after.replacement != Replacement::Refused;
        steps.extend(after.failure.filter(|_| has_failed).map(|failure| Step::NotReplaced(failure.message)));
        steps
    }

    fn take_replacement(&mut self, answer: Result<(), ScaleError>, now: Timestamp) -> Step {
        self.size_lane = Lane::default();
        self.request = match &answer {
            Ok(()) => Request::Bought,
            Err(ScaleError::Aws(CloudError { kind: ErrorKind::Unknown, .. }) | ScaleError::OutOfTime) => {
                Request::Unknown(now)
            }
            Err(error) => Request::Refused(error.to_string()),
        };
        answer.map_or_else(|error| Step::NotReplaced(error.to_string()), |()| Step::Replaced)
    }

    fn take_termination(&mut self, reason: Reason, answer: &Result<(), ScaleError>, now: Timestamp) -> Vec<Step> {
        self.size_lane = Lane::default();
        match answer {
            // Someone has given the replacement back, or raised the minimum.
            Err(ScaleError::Refused(refusal @ Refusal::BelowMin { .. })) => {
                self.request = Request::Refused(refusal.to_string());
            }
            Err(ScaleError::Refused(_)) => self.size_lane = Lane::resting(RESIZE_AGAIN_AFTER_SECONDS, now),
            // A policy can be put right, and a drained node costs money.
            Err(_) if is_final(answer) => self.size_lane = Lane::resting(RESIZE_AGAIN_AFTER_SECONDS * 60, now),
            Err(_) => self.size_lane = Lane::resting(RESIZE_AGAIN_AFTER_SECONDS, now),
            Ok(()) => self.has_ended = true,
        }
        Vec::from_iter((answer.is_ok() && reason == Reason::Retired).then_some(Step::Retired))
    }

    /// Whether the watch has disagreed with our last read for longer than it is usually behind.
    pub fn may_have_other_marks(&self, now: Timestamp) -> bool {
        let differs = self.node.as_ref().is_some_and(|node| node.marks != self.marks);
        differs && self.marks_read.is_none_or(|read| later(read, SignedDuration::from_secs(2)) <= now)
    }
}

/// Whether the same request would fare no better in a moment.
fn is_final(answer: &Result<(), ScaleError>) -> bool {
    match answer {
        Err(ScaleError::NotTerminated { error, .. } | ScaleError::Aws(error)) => {
            error.kind == ErrorKind::Denied || error.is_about_the_request()
        }
        Err(ScaleError::OutOfTime | ScaleError::Refused(Refusal::NotReady(_))) => false,
        Ok(()) | Err(ScaleError::Refused(_)) => true,
    }
}
