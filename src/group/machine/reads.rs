//! The reads of one group that are out, and when the next are due.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    messages::{Effect, Purpose, Step},
    watch::{GUARD_EVERY, Schedule},
};
use crate::model::cloud_error::{CloudError, ErrorKind};

const PAUSE_AFTER_DENIAL: Duration = Duration::from_mins(5);
/// While a read fails, it is made this many times less often, unless it is a guard's closest.
const SLOWDOWN: u32 = 2;

#[derive(Debug)]
pub struct Reads {
    group: Line,
    launches: Line,
    launches_error: Option<(CloudError, Instant)>,
}

/// One kind of read. Each purpose has at most one out, so that a poll that waits holds up no request.
#[derive(Debug, Default)]
struct Line {
    out: Vec<Purpose>,
    last_asked: Option<Instant>,
    last_asked_by_guard: Option<Instant>,
    is_failing: bool,
}

impl Line {
    fn ask(&mut self, purpose: Purpose, now: Instant) -> bool {
        if self.out.contains(&purpose) {
            return false;
        }
        self.out.push(purpose);
        self.last_asked = Some(now);
        if purpose == Purpose::Guard {
            self.last_asked_by_guard = Some(now);
        }
        true
    }

    fn answered(&mut self, purpose: Purpose, is_ok: bool) {
        self.out.retain(|out| *out != purpose);
        self.is_failing = !is_ok;
    }

    fn is_due(&self, purpose: Purpose, every: Duration, step: &mut Step) -> bool {
        // A guard's first read follows the write at once.
        let last = if purpose == Purpose::Guard { self.last_asked_by_guard } else { self.last_asked };
        let due = last.map(|at| at + every * if self.is_failing && every > GUARD_EVERY { SLOWDOWN } else { 1 });
        !self.out.contains(&purpose) && due.is_none_or(|due| step.has_reached(due))
    }
}

impl Reads {
    /// The group has just been read.
    pub fn new(now: Instant) -> Self {
        Self {
            group: Line { last_asked: Some(now), ..Line::default() },
            launches: Line::default(),
            launches_error: None,
        }
    }

    /// False if one for that purpose is out already.
    pub fn ask_for_group(&mut self, purpose: Purpose, step: &mut Step) -> bool {
        let is_asked = self.group.ask(purpose, step.now);
        if is_asked {
            step.cause(Effect::ReadGroup(purpose));
        }
        is_asked
    }

    pub fn ask_for_launches(&mut self, purpose: Purpose, step: &mut Step) -> bool {
        let is_asked = self.launches.ask(purpose, step.now);
        if is_asked {
            step.cause(Effect::ReadLaunches(purpose));
        }
        is_asked
    }

    pub fn keep_to(&mut self, schedule: Schedule, step: &mut Step) {
        if let Some((purpose, every)) = schedule.launches
            && !self.are_launches_denied(step.now)
            && self.launches.is_due(purpose, every, step)
        {
            self.ask_for_launches(purpose, step);
        }
        if let Some((purpose, every)) = schedule.group
            && self.group.is_due(purpose, every, step)
        {
            self.ask_for_group(purpose, step);
        }
    }

    pub fn group_answered(&mut self, purpose: Purpose, is_ok: bool) {
        self.group.answered(purpose, is_ok);
    }

    pub fn launches_answered(&mut self, purpose: Purpose, error: Option<&CloudError>, now: Instant) {
        self.launches.answered(purpose, error.is_none());
        match error {
            // The group's own read tells that it has gone, and a throttle only slows us down.
            Some(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Throttled) => {}
            _ => self.launches_error = error.map(|error| (error.clone(), now)),
        }
    }

    pub fn launches_error(&self) -> Option<&CloudError> {
        self.launches_error.as_ref().map(|(error, _)| error)
    }

    pub fn are_launches_denied(&self, now: Instant) -> bool {
        let is_recent_denial =
            |(error, at): &(CloudError, Instant)| error.kind == ErrorKind::Denied && now < *at + PAUSE_AFTER_DENIAL;
        self.launches_error.as_ref().is_some_and(is_recent_denial)
    }

    /// For when nothing reads the launches any more, so that no success would clear the error.
    pub fn forget_passing_errors(&mut self) {
        self.launches_error.take_if(|(error, _)| error.kind != ErrorKind::Denied);
    }

    pub fn forget(&mut self) {
        self.launches_error = None;
    }
}
