//! Judges each resize: who it was for, how low it went, and whether a guard had a reason to raise the group.

use std::time::Duration;

use tokio::time::Instant;

use super::{ALLOWED_LAG, Circumstances, GUARD, Oracle, READ_TO_WRITE};
use crate::{
    harness::seconds,
    model::{
        history::{Event, Kind, Step},
        truth::{Cause, Machine},
    },
};

/// How far back the service looks for a launch or a termination that a write may have crossed.
const LATELY: Duration = Duration::from_secs(150);

impl Oracle<'_> {
    pub(super) fn judge_resize(&mut self, to: u32) {
        let (from, sent) = (self.truth.desired, self.resize_sent.clone().unwrap());
        self.resizes.push((self.now, from, to));
        // A launch that outlives a lowering has been given back, and comes all the same.
        let outliving = self.truth.units(|_| true).min(from).saturating_sub(to);
        self.purchases.note_unasked(outliving.div_ceil(self.smallest_weight()));
        let increase = sent.open.iter().filter(|(_, call)| call.adds > 0).map(|(began, _)| *began).min();
        // An increase can get more than it asked for, to leave room for every launch.
        let asked = sent.open.iter().map(|(_, call)| call.adds).filter(|adds| *adds > 0).min().unwrap_or(0);
        self.purchases.note_unasked(to.saturating_sub(from).div_ceil(self.smallest_weight()).saturating_sub(asked));
        // A lowering of ours that overwrites a deeper one of someone else's raises the group.
        let is_a_lowering =
            self.given_back > 0 && self.may_miss_the_other_writer() && to < self.highest_size_still_held();
        if to > from && increase.is_none() && !is_a_lowering {
            self.judge_room(to, &sent);
        } else if increase.is_some() || to < from {
            self.needless_room.clear();
        }
        let cause = (to < from).then(|| self.cause_of_lowering(from, to, &sent));
        self.truth.desired = to;
        self.truth.balance(cause);
        self.last_write = Some(self.now);
        (self.last_resize, self.raised_by_another) = (Some(self.now), None);
        if increase.is_some() || to < from || self.may_miss_the_other_writer() {
            self.lowered_by_another = None;
        }
    }

    fn judge_room(&mut self, to: u32, sent: &Circumstances) {
        self.require(sent.is_guarded, "sent for nobody: a resize");
        let aws = &self.history.aws;
        let has_lately_left = self.truth.gone.values().any(|(_, at)| {
            self.within(Some(*at), LATELY + GUARD)
                || self.successors.first().is_some_and(|first| *at + LATELY >= *first)
        });
        // AWS does not say which member a launch replaces, and without the activities not even that it does.
        let is_blind = aws.denies_launches || self.troubles.time_lost(self.now - ALLOWED_LAG, self.now) > seconds(3);
        let mut highest = self.highest_size_still_held().max(self.most_lately(|load| load.counted));
        // A new process cannot know which of the running members are newer than its read of the activities.
        let is_new = self.is_starting || self.within(self.restart, self.lag());
        if is_blind || has_lately_left || is_new {
            highest = highest.max(self.most_lately(|load| load.all));
        }
        self.require(to <= highest, "raised above any earlier size and all that needs room");

        // Room for a member that AWS no longer counts makes it launch another, which must not go on.
        if self.truth.units(|_| true) < to && to > self.highest_size_still_held() {
            self.needless_room.push(self.now);
        }
        let cannot_tell = is_blind && self.within(self.needless_room.first().copied(), seconds(40));
        self.require(
            self.needless_room.len() <= 3 * self.successors.len() + 2 || cannot_tell,
            "a guard ratcheted the size",
        );

        let Some(lowered) = self.lowered_by_another.filter(|_| !self.may_miss_the_other_writer()) else { return };
        // A successor goes by the members alone: no write of ours leaves too little room for old ones.
        let is_old = |machine: &Machine| machine.shown.is_some_and(|at| at + LATELY < self.now);
        let cuts_old_members = self.truth.units(is_old) >= self.truth.desired + self.truth.lightest();
        let is_inherited =
            self.is_starting || lowered < self.restart.unwrap_or(self.began) + ALLOWED_LAG + READ_TO_WRITE;
        let can_tell = !is_inherited || (cuts_old_members && !aws.denies_launches);
        let suspects = self.may_have_counted_twice.iter().filter(|at| self.within(Some(**at), LATELY + GUARD)).count();
        self.repaid += if can_tell { to - self.truth.desired } else { 0 };
        let repays = self.repaid <= suspects as u32 * if self.history.kind == Kind::Weighted { 4 } else { 1 };
        self.require(!can_tell || repays, "a guard undid someone else's lowering");
    }

    fn cause_of_lowering(&mut self, from: u32, to: u32, sent: &Circumstances) -> Cause {
        let lowerings = || sent.open.iter().filter(|(_, call)| call.gives_back > 0);
        let may_miss_the_last_process =
            self.is_hurried(&sent.open) || self.within(self.restart, self.lag() + READ_TO_WRITE);
        if self.may_miss_the_other_writer() || may_miss_the_last_process {
            return Cause::Overwrite;
        }
        let takes_a_raise_back =
            self.overraised.take().is_some_and(|(at, size)| size == from && self.within(Some(at), READ_TO_WRITE));
        // Room is made for what has shown of a launch whose answer was lost twice.
        let is_for_a_lost_launch =
            self.launch_sends > 1 && self.within(self.launches.last().map(|(at, _)| *at), READ_TO_WRITE);
        let began = lowerings().map(|(began, _)| *began).min();
        if takes_a_raise_back || (began.is_none() && is_for_a_lost_launch) {
            return Cause::UncoveredLaunch;
        }
        let asked = lowerings().map(|(_, call)| call.gives_back).max().unwrap_or(0);
        let is_as_asked = from - to <= asked * self.smallest_weight();
        if let Some(began) = began.filter(|_| is_as_asked) {
            self.judge_lowering(from, to, began);
            return Cause::LateLaunch(began);
        }
        let nodes = (from - to).div_ceil(self.smallest_weight());
        let what = if began.is_some() { "lowered by more than was asked" } else { "an increase lowered the group" };
        self.require(nodes <= self.given_back, what);
        self.given_back = self.given_back.saturating_sub(nodes);
        self.judge_lowering(from, to, sent.at - READ_TO_WRITE);
        self.cause_of_ending_a_write_off(sent.at - READ_TO_WRITE)
    }

    /// No write-off is older than the history, unless a new process has misdated it.
    fn cause_of_ending_a_write_off(&mut self, read: Instant) -> Cause {
        let minutes = if self.restart.is_some() { u64::MAX } else { (self.now - self.began).as_secs() / 60 };
        let has_just_failed = self.within(self.last_failure, seconds(30) + self.lag());
        let is_safest = has_just_failed && (minutes >= 10 || self.has_increased_since_a_give_back);
        let is_quiet = self.last_resize.is_none_or(|at| at + GUARD < self.now);
        if (is_quiet && (is_safest || minutes >= 28)) || minutes >= 29 {
            self.count("last lowerings", 1);
            return Cause::LastLowering;
        }
        let has_no_image = self.history.steps.iter().any(|step| matches!(step, Step::Outside(Event::ImageIsDeleted)));
        let has_no_member = self.truth.units(|machine| machine.listed.is_some_and(|at| at + self.lag() < read)) == 0;
        self.require(has_no_member || self.history.protects || has_no_image, "a write-off ended at an unsafe moment");
        Cause::LateLaunch(read)
    }

    fn judge_lowering(&mut self, from: u32, to: u32, call_began: Instant) {
        self.count("lowerings", 1);
        self.require(to >= self.visible_units(call_began).min(from), "cut below its members and launches");
    }

    /// The members and launches that any read begun at `began` shows.
    pub(super) fn visible_units(&self, began: Instant) -> u32 {
        let reads_launches = !self.history.aws.denies_launches;
        let was_readable = |at: Option<Instant>| at.is_some_and(|at| at + self.lag() < began);
        self.truth.units(|machine| was_readable(machine.listed) || (reads_launches && was_readable(machine.shown)))
    }
}
