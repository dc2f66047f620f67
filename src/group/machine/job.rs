//! One request, from its arrival to its reply.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    increase::Increase,
    messages::{Purpose, Step},
    presence::SECOND_READ_AFTER,
};
use crate::{
    group::state::{GroupState, ledger::Stage},
    model::{
        cloud_error::{CloudError, ErrorKind},
        decision::{Decision, DropReason, Subject},
        group::{InstanceId, Lifecycle},
        write::{Ask, CallId, Reason, Request, Rpc, ScaleError, WriteId},
    },
    ports::cloud::MAX_LAG,
};

/// A read that was answered longer ago than this is made again.
const FRESH_FOR: Duration = Duration::from_secs(3);
/// What a request needs after any wait, and then for each instance that it names.
const TIME_TO_WRITE: Duration = Duration::from_secs(2);
const TIME_FOR_EACH_INSTANCE: Duration = Duration::from_millis(100);
/// The rate limit spaces the tries out further when AWS throttles.
const RETRY_AFTER: Duration = Duration::from_millis(250);
const BUSY_RETRY_AFTER: Duration = Duration::from_secs(1);
/// A launch can take minutes to end, and the autoscaler's loop may be waiting for us.
const BUSY_TRIES: u32 = 3;
/// An increase or a terminate goes ahead without the launches after this long. Its guard makes up for what it misses.
const WAIT_FOR_LAUNCHES: Duration = Duration::from_secs(1);

/// What a job must know of the rest of the machine.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub now: Instant,
    /// The group's minimum, in capacity units.
    pub min: u64,
    pub launches_are_denied: bool,
    pub must_protect: bool,
    /// We wait for a turn at the rate limit. To read again now would give that place up.
    pub is_in_line: bool,
    /// A launch in a zone has yet to be answered.
    pub is_launching: bool,
    pub has_launched_lately: bool,
    pub dry_run: bool,
}

#[derive(Debug)]
pub struct Job {
    pub call: CallId,
    pub rpc: Rpc,
    pub send_by: Instant,
    pub task: Task,
    pub group: ReadState,
    pub launches: ReadState,
    pub resize: Resize,
    pub has_left: bool,
    /// A read that began before this may lack the last process's writes.
    lag_ends: Instant,
    not_before: Instant,
    /// The latest failure that another try may get past.
    trouble: Option<ScaleError>,
    /// The first that none will. The rest of the request still goes ahead.
    failure: Option<ScaleError>,
}

#[derive(Debug)]
pub enum Task {
    Increase(Increase),
    Decrease(u32),
    EndWriteOff,
    Lower(u32),
    /// The placeholders are given back afterwards.
    Terminate {
        targets: Vec<Target>,
        placeholders: HashSet<Arc<str>>,
    },
    GiveBack(HashSet<Arc<str>>),
}

#[derive(Debug)]
pub struct Target {
    pub instance: InstanceId,
    pub reason: Reason,
    pub not_before: Instant,
    pub times_busy: u32,
}

/// Where a read that the job needs stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReadState {
    Needed,
    /// It is asked for as soon as the group's last such read is back.
    Wanted,
    Asked,
    Done {
        began: Instant,
        answered: Instant,
    },
    /// The job goes ahead without it.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resize {
    Unsent,
    Pending(WriteId),
    /// Its launch in a zone is out, and then the resize that covers it. Both go on without the caller.
    Launching,
    Done,
}

/// What is next for a job.
pub enum Next {
    Wait,
    /// It has its reads, and can be planned.
    Plan,
    Reply(Result<(), ScaleError>),
}

impl Job {
    /// Waits for reads to show the last process's writes, if that leaves it time and it is going to write.
    pub fn new(Request { call, rpc, ask, send_by, took_over }: Request, dry_run: bool, now: Instant) -> Self {
        let target = |instance, reason| Target { instance, reason, not_before: now, times_busy: 0 };
        let (task, instances) = match ask {
            Ask::Increase { nodes, part } => (Task::Increase(Increase::new(nodes, part)), 0),
            Ask::Replace { instance, part } => (Task::Increase(Increase::replacing(instance, part)), 0),
            Ask::MoveLaunch { nodes, part } => (Task::Increase(Increase::for_a_move(nodes, part)), 0),
            Ask::Decrease(nodes) => (Task::Decrease(nodes), 0),
            Ask::EndWriteOff => (Task::EndWriteOff, 0),
            Ask::Lower(nodes) => (Task::Lower(nodes), 0),
            Ask::Delete { mut instances, placeholders } => {
                let mut seen = HashSet::new();
                instances.retain(|id| seen.insert(id.clone()));
                let targets = instances.into_iter().map(|instance| target(instance, Reason::NodeDeleted)).collect();
                (Task::Terminate { targets, placeholders }, seen.len() as u32)
            }
            Ask::Terminate { instance, reason } => {
                (Task::Terminate { targets: vec![target(instance, reason)], placeholders: HashSet::new() }, 1)
            }
        };
        let time_needed = TIME_TO_WRITE + TIME_FOR_EACH_INSTANCE * instances;
        let lag_ends = took_over + MAX_LAG;
        let waits = !dry_run && lag_ends + time_needed <= send_by;
        Self {
            call,
            rpc,
            send_by,
            task,
            group: ReadState::Needed,
            launches: ReadState::Needed,
            resize: Resize::Unsent,
            has_left: false,
            lag_ends,
            not_before: if waits { lag_ends } else { now },
            trouble: None,
            failure: None,
        }
    }

    pub fn advance(&mut self, state: &GroupState, context: Context, step: &mut Step) -> Next {
        self.cross_off_what_is_done(state);
        if self.resize == Resize::Launching {
            self.follow_the_launch(state, context, step);
        }
        if self.resize == Resize::Done {
            return Next::Reply(self.failure.take().map_or(Ok(()), Err));
        }
        if self.has_left || step.has_reached(self.send_by) {
            return self.give_up(state, step);
        }
        if self.resize != Resize::Unsent || !step.has_reached(self.not_before) {
            return Next::Wait;
        }
        if self.has_its_reads(context, step) { Next::Plan } else { Next::Wait }
    }

    fn cross_off_what_is_done(&mut self, state: &GroupState) {
        if let Task::Terminate { targets, placeholders } = &mut self.task {
            let is_read = matches!(self.group, ReadState::Done { .. });
            let terminating = state.terminating();
            targets.retain(|Target { instance, .. }| {
                state.ledger().stage_of(instance).is_some()
                    || match state.group().instance(instance).map(|member| member.state) {
                        Some(Lifecycle::Pending | Lifecycle::Running) => !terminating.contains(instance),
                        Some(Lifecycle::Terminating) => false,
                        Some(Lifecycle::Outside) | None => !is_read,
                    }
            });
            if targets.is_empty() {
                self.task = Task::GiveBack(std::mem::take(placeholders));
                self.read_again();
            }
        }
        if let Task::GiveBack(ids) = &self.task
            && self.resize == Resize::Unsent
            && !state.placeholders().listed().iter().any(|entry| ids.contains(&entry.id))
        {
            self.resize = Resize::Done;
        }
    }

    /// Any error backs the zone off, so a launch that outlasts its caller's deadline is a success so far.
    fn follow_the_launch(&mut self, state: &GroupState, context: Context, step: &mut Step) {
        let is_covered = !context.is_launching && state.ledger().is_quiet() && !state.ledger().may_be_lower();
        if is_covered || self.has_left || step.has_reached(self.send_by) {
            let has_more = matches!(&self.task, Task::Increase(increase) if increase.nodes > 0);
            self.resize = if has_more { Resize::Unsent } else { Resize::Done };
        }
    }

    /// Drops what has not been sent, and replies once AWS has answered what has.
    fn give_up(&mut self, state: &GroupState, step: &mut Step) -> Next {
        let ledger = state.ledger();
        let (unsent, awaits_an_answer) = match (&mut self.task, self.resize) {
            (Task::Terminate { targets, placeholders }, _) => {
                let unsent = targets.extract_if(.., |target| ledger.stage_of(&target.instance).is_none());
                let unsent: Vec<InstanceId> = unsent.map(|target| target.instance).collect();
                let has_unsent = !unsent.is_empty() || !placeholders.is_empty();
                placeholders.clear();
                let is_sent = |target: &Target| ledger.stage_of(&target.instance) == Some(Stage::Sent);
                (has_unsent.then_some(unsent), targets.iter().any(is_sent))
            }
            (_, Resize::Pending(write)) => (None, ledger.is_sent(write)),
            _ => (Some(Vec::new()), false),
        };
        let cause = self.trouble.clone().unwrap_or(ScaleError::OutOfTime);
        if let Some(instances) = unsent {
            let reason = if self.has_left { DropReason::CallerLeft } else { DropReason::OutOfTime };
            step.decide(Decision::Dropped { about: self.subject(instances, state), reason });
            self.failure.get_or_insert(cause.clone());
        }
        if awaits_an_answer { Next::Wait } else { Next::Reply(Err(self.failure.take().unwrap_or(cause))) }
    }

    fn has_its_reads(&mut self, context: Context, step: &mut Step) -> bool {
        if matches!(self.group, ReadState::Done { answered, .. } if context.now > answered + FRESH_FOR)
            && !context.is_in_line
        {
            self.read_again();
        }
        if self.launches == ReadState::Needed {
            self.launches = if context.launches_are_denied { ReadState::Unreadable } else { ReadState::Wanted };
        }
        let awaits_launches = matches!(self.launches, ReadState::Wanted | ReadState::Asked);
        // Launches first: one that lands between the two reads is then in at least one of them.
        if self.group == ReadState::Needed && !(awaits_launches && self.lowers()) {
            self.group = ReadState::Wanted;
        }
        let ReadState::Done { answered, .. } = self.group else { return false };
        !awaits_launches || step.has_reached(answered + WAIT_FOR_LAUNCHES)
    }

    pub fn launches_purpose(&self) -> Purpose {
        if matches!(self.task, Task::Terminate { .. }) { Purpose::Precaution } else { Purpose::Request }
    }

    pub fn lowers(&self) -> bool {
        matches!(self.task, Task::Decrease(_) | Task::GiveBack(_) | Task::EndWriteOff | Task::Lower(_))
    }

    /// AWS may not raise the size for a launch, and is then short of room until we do.
    pub fn may_leave_too_little_room(&self) -> bool {
        self.lowers() || matches!(&self.task, Task::Increase(increase) if increase.part.is_some())
    }

    /// Whether its read may lack the last process's writes.
    pub fn is_early(&self) -> bool {
        matches!(self.group, ReadState::Done { began, .. } if began < self.lag_ends)
    }

    pub fn subject(&self, instances: Vec<InstanceId>, state: &GroupState) -> Subject {
        Subject { rpc: self.rpc, instances, desired: Some(state.ledger().desired()) }
    }

    pub fn read_again(&mut self) {
        self.group = ReadState::Needed;
        if self.lowers() {
            self.launches = ReadState::Needed;
        }
    }

    /// The read lacked the group. Only a second one can tell that it has gone.
    pub fn read_again_later(&mut self, now: Instant) {
        self.read_again();
        self.not_before = now + SECOND_READ_AFTER;
    }

    /// For a call that failed before the write. Returns whether that is news.
    pub fn stumble(&mut self, error: &CloudError, may_pass: bool, now: Instant) -> bool {
        let is_news = self.trouble.is_none() || !may_pass;
        if may_pass {
            self.trouble = Some(error.clone().into());
            self.not_before = now + RETRY_AFTER;
            self.read_again();
        } else {
            self.finish(Some(error.clone().into()));
        }
        is_news
    }

    pub fn resize_failed(&mut self, error: &CloudError, now: Instant) {
        if !error.is_passing() {
            return self.finish(Some(error.clone().into()));
        }
        self.trouble = Some(error.clone().into());
        self.not_before = now + RETRY_AFTER;
        if error.kind != ErrorKind::Throttled {
            self.read_again();
        }
    }

    pub fn terminate_failed(&mut self, instance: &InstanceId, error: &CloudError, now: Instant) {
        let Task::Terminate { targets, .. } = &mut self.task else { return };
        let Some(target) = targets.iter_mut().find(|target| target.instance == *instance) else { return };
        let is_busy = error.kind == ErrorKind::Busy;
        target.times_busy += u32::from(is_busy);
        target.not_before = now + if is_busy { BUSY_RETRY_AFTER } else { RETRY_AFTER };

        let failure = ScaleError::NotTerminated { instance: instance.clone(), error: error.clone() };
        if error.is_passing() && target.times_busy < BUSY_TRIES {
            self.trouble = Some(failure);
        } else {
            targets.retain(|target| target.instance != *instance);
            // One that is not found went by itself since our read.
            if error.kind != ErrorKind::NotFound {
                self.failure.get_or_insert(failure);
            }
        }
        if error.kind == ErrorKind::Contended {
            self.read_again();
        }
    }

    pub fn finish(&mut self, failure: Option<ScaleError>) {
        self.failure = self.failure.take().or(failure);
        self.resize = Resize::Done;
    }
}
