//! Judges each instance that AWS picks, and the time that we take to make room.

use std::time::Duration;

use asg_provider::testkit::model::group::Instance;

use super::Oracle;
use crate::{
    harness::seconds,
    model::truth::{Cause, weight_of},
};

/// From a read that shows a launch to the write that makes room for it.
const REACTION: Duration = Duration::from_secs(4);
/// AWS must leave a surplus alone for this long.
const GRACE: Duration = Duration::from_secs(15);

impl Oracle<'_> {
    pub(super) fn judge_kill(&mut self, victim: &Instance) {
        let in_service = self.truth.machines[&victim.id].in_service;
        // The newer instance that takes its place is on its way unasked.
        self.purchases.note_unasked(1);
        if let Some(debt) = self.truth.blame_for(weight_of(victim)) {
            let was_busy = in_service.is_some_and(|at| at + seconds(60) < self.now);
            self.count_kill(debt.cause, was_busy);
            let was_seen_before_the_cut =
                matches!((debt.cause, in_service), (Cause::LateLaunch(began), Some(at)) if at + self.lag() < began);
            self.require(
                !(self.history.protects && (was_busy || was_seen_before_the_cut)),
                "a member died that should have been protected",
            );
            self.require(!(was_busy && matches!(debt.cause, Cause::LateLaunch(_))), "a busy node died of a lowering");
        }
        self.truth.remove(&victim.id, self.now);
        self.truth.balance(None);
    }

    fn count_kill(&mut self, cause: Cause, was_busy: bool) {
        let arose = self.truth.exposed.front().copied().unwrap_or(self.now);
        let circumstance = if self.now < arose + GRACE {
            "scaled in within 15 s"
        } else if self.truth.desired >= self.max {
            "at the maximum"
        } else if self.within(Some(arose), GRACE) {
            "calls failed or no process ran"
        } else {
            self.require(false, "a node died of a surplus that there was time to make room for");
            "with time to make room"
        };
        let window = match cause {
            Cause::LateLaunch(_) => "late launch",
            Cause::LastLowering => "last lowering",
            Cause::Overwrite => "overwrite",
            Cause::CountedTwice => "double count",
            Cause::UncoveredLaunch => "uncovered launch",
        };
        self.count(format!("killed, {}: {window}, {circumstance}", if was_busy { "busy" } else { "new" }), 1);
    }

    pub(super) fn check_that_room_is_made(&mut self) {
        let Some(oldest) = self.truth.exposed.front().copied().filter(|_| self.truth.desired < self.max) else {
            return;
        };
        // With no other writer to tell our writes from, a read that shows the surplus is enough.
        let is_plain = self.other_writer.is_none() && self.restart.is_none();
        let limit = if is_plain { self.lag() + REACTION } else { GRACE };
        self.require(self.within(Some(oldest), limit), "no room was made in time");
    }
}
