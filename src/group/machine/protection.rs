//! `--protect-instances`: with scale-in protection on every running member,
//! a desired capacity that is too low can cost only an instance that has just launched.

use std::time::Duration;

use tokio::time::Instant;

use super::messages::{Effect, Purpose, Step};
use crate::{
    capabilities::RETRY_DENIED_AFTER,
    group::state::GroupState,
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{InstanceId, Lifecycle},
    },
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub struct Protection {
    out: Vec<Purpose>,
    /// Why the last call failed, and when to try again.
    failure: Option<(CloudError, Instant)>,
}

impl Protection {
    pub fn error(&self) -> Option<&CloudError> {
        self.failure.as_ref().map(|(error, _)| error)
    }

    /// A denial turns protection off, and not lowering.
    pub fn is_due_before_lowering(&self, state: &GroupState, now: Instant) -> bool {
        let is_denied =
            self.failure.as_ref().is_some_and(|(error, until)| error.kind == ErrorKind::Denied && now < *until);
        !is_denied && exposed(state).next().is_some()
    }

    pub fn ask(&mut self, state: &GroupState, is_awaited: bool, step: &mut Step) {
        let instances: Vec<InstanceId> = exposed(state).cloned().collect();
        if instances.is_empty() {
            self.failure = None;
        } else if is_awaited && !self.out.contains(&Purpose::Request) {
            self.send(Purpose::Request, instances, step);
        } else if self.out.is_empty() && self.failure.as_ref().is_none_or(|(_, until)| step.has_reached(*until)) {
            self.send(Purpose::Poll, instances, step);
        }
    }

    fn send(&mut self, purpose: Purpose, instances: Vec<InstanceId>, step: &mut Step) {
        self.out.push(purpose);
        step.cause(Effect::Protect(purpose, instances));
    }

    pub fn answered(&mut self, purpose: Purpose, error: Option<&CloudError>, now: Instant) {
        self.out.retain(|out| *out != purpose);
        self.failure = error.map(|error| {
            let pause = if error.kind == ErrorKind::Denied { RETRY_DENIED_AFTER } else { PAUSE_AFTER_FAILURE };
            (error.clone(), now + pause)
        });
    }

    pub fn forget(&mut self) {
        self.failure = None;
    }
}

/// A group whose types are not known is left out, and so never lowered.
fn exposed(state: &GroupState) -> impl Iterator<Item = &InstanceId> {
    let group = state.group();
    let applies = state.has_known_types() && group.protection_blocker().is_none();
    let running = group.instances.iter().filter(move |instance| applies && instance.state == Lifecycle::Running);
    running.filter(|instance| !instance.protected).map(|instance| &instance.id)
}
