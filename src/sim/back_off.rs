//! When the simulated AWS tries again to fill a group that cannot launch anywhere.

use std::time::Duration;

use tokio::time::Instant;

use super::conditions::Conditions;

const LONGEST_WAIT: Duration = Duration::from_mins(16);

#[derive(Default)]
pub struct BackOff {
    wait: Duration,
    until: Option<Instant>,
    /// The desired capacity at the last step.
    desired: u32,
}

impl BackOff {
    pub(super) fn note_failed(&mut self, at: Instant, conditions: &Conditions) {
        if self.until.is_none_or(|until| until <= at) {
            self.wait = (self.wait * 2).max(conditions.back_off).min(LONGEST_WAIT);
            self.until = Some(at + self.wait);
        }
    }

    /// Starts over once the group is full, and perhaps when it is raised.
    pub(super) fn follow(&mut self, desired: u32, is_full: bool, conditions: &Conditions) {
        if is_full || (desired > self.desired && conditions.raise_ends_back_off) {
            *self = Self::default();
        }
        self.desired = desired;
    }

    pub(super) fn is_waiting(&self, at: Instant) -> bool {
        self.until.is_some_and(|until| at < until)
    }

    pub(super) fn is_at_rest(&self) -> bool {
        self.until.is_none()
    }
}
