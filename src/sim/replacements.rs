//! How the simulated AWS launches before it terminates, as in a rebalance or an instance refresh.

use std::time::Duration;

use tokio::time::Instant;

use super::group::{Attempt, Fact, SimGroup, Tick};
use crate::model::{
    group::{Instance, InstanceId, Lifecycle},
    launch::LaunchCause,
};

/// A member that AWS means to terminate once its successor is in service.
pub(super) struct Replacement {
    old: InstanceId,
    warm_up: Duration,
    /// None until AWS's next step.
    new: Option<InstanceId>,
    ends_at: Option<Instant>,
}

impl SimGroup {
    /// The desired capacity stays. `old` goes when its successor has been in service for `warm_up`.
    pub fn launch_before_terminating(&mut self, old: &InstanceId, warm_up: Duration) {
        if self.replacements.iter().all(|each| each.old != *old && each.new.as_ref() != Some(old)) {
            self.replacements.push(Replacement { old: old.clone(), warm_up, new: None, ends_at: None });
        }
    }

    /// Whether the member has a successor, and so no longer counts towards the desired capacity.
    pub(super) fn is_replaced(&self, id: &InstanceId) -> bool {
        self.replacements.iter().any(|each| each.old == *id && each.new.is_some())
    }

    /// AWS forgets a replacement if either instance goes. What is left then counts like any other member.
    pub(super) fn follow_replacements(&mut self, tick: &mut Tick<'_>) {
        for mut replacement in std::mem::take(&mut self.replacements) {
            let Some(old) = self.now.group.live_instance(&replacement.old).cloned() else { continue };
            replacement.new = replacement.new.or_else(|| self.launch_successor(&old, tick));
            let Some(state) = replacement.new.as_ref().and_then(|new| self.state_of(new)) else { continue };
            if state == Lifecycle::Running
                && tick.at >= *replacement.ends_at.get_or_insert(tick.at + replacement.warm_up)
            {
                self.replace(&old.id);
                self.note(tick.at, Fact::Replaced(old.id));
            } else {
                self.replacements.push(replacement);
            }
        }
    }

    fn launch_successor(&mut self, old: &Instance, tick: &mut Tick<'_>) -> Option<InstanceId> {
        let new = Instance { instance_type: old.instance_type.clone(), weight: old.weight, ..self.next_instance(tick) };
        if self.failure_in(&new.zone).is_some() || self.now.group.has_suspended("Launch") {
            return None;
        }
        self.note(tick.at, Fact::SuccessorDecided { old: old.id.clone(), new: new.clone() });
        let id = new.id.clone();
        self.attempts.push(Attempt { cause: LaunchCause::Replacement, ..Attempt::new(new, None, tick) });
        Some(id)
    }

    /// None once it has left. One that is not listed yet is pending.
    fn state_of(&self, id: &InstanceId) -> Option<Lifecycle> {
        let is_unlisted = self.attempts.iter().any(|attempt| attempt.instance.id == *id);
        self.now.group.live_instance(id).map(|member| member.state).or(is_unlisted.then_some(Lifecycle::Pending))
    }
}
