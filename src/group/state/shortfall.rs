//! Divides the capacity that a group lacks into placeholders and a write-off, and says what AWS is doing about it.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::SignedDuration;
use tokio::time::Instant;

use super::{
    GroupState,
    launch_log::{Logged, ONE_TRY},
    ledger::Settled,
    placeholders::{Placeholder, Trying},
    verdict::{self, TIME_TO_ACT},
    write_off::{Taking, WriteOff},
};
use crate::model::{
    clock::before,
    group::Lifecycle,
    launch::{Failure, FailureCode},
};

/// Capacity that has been missing for this long, with no member arriving, is not about to launch.
const SHORTFALL_IS_OLD_AFTER: Duration = Duration::from_mins(1);
/// The autoscaler deletes a failed placeholder in its next loop. So one that failed this long before we started had been.
const DELETED_WITHIN: Duration = Duration::from_secs(20);
/// Longer than a write-off lasts, and than AWS waits between two tries.
const REBUILD_FROM: Duration = Duration::from_hours(1);
const FIRST_BACK_OFF_WITHIN: Duration = Duration::from_mins(2);
/// A gap counts as this old at most when it is written off, which leaves some minutes to find a safe moment in.
const OLDEST_AT_FIRST: Duration = Duration::from_mins(25);

/// AWS's latest try to fill the write-off, which has failed in every zone.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub failed: Instant,
    /// How long AWS had waited since the try before.
    pub back_off: SignedDuration,
}

impl GroupState {
    pub fn written_off(&self) -> u32 {
        self.write_off.as_ref().map_or(0, |write_off| write_off.nodes)
    }

    pub fn write_off(&self) -> Option<&WriteOff> {
        self.write_off.as_ref().filter(|write_off| write_off.nodes > 0)
    }

    pub fn write_off_failure(&self) -> Option<&Failure> {
        self.write_off().and(self.last_failure.as_ref())
    }

    /// When the size that we believe last changed, or we first looked.
    pub fn resized_at(&self) -> Instant {
        self.resized.1
    }

    /// Whether the launches for the last raise may be still to show.
    pub fn has_just_been_raised(&self, now: Instant) -> bool {
        self.raised.is_some_and(|at| now < at + TIME_TO_ACT)
    }

    /// Makes the placeholders `ids` the first to go.
    pub fn give_up(&mut self, ids: &HashSet<Arc<str>>) {
        self.placeholders.give_up(ids);
    }

    /// The listed placeholders that no launch is under way for.
    pub fn idle_placeholders(&self) -> u32 {
        (self.placeholders.listed().len() as u32).saturating_sub(self.under_way())
    }

    /// Takes the placeholders `ids` out of the target, but for those that a launch is under way for. Returns how many.
    pub fn write_placeholders_off(&mut self, ids: &HashSet<Arc<str>>, now: Instant) -> u32 {
        let taken = self.placeholders.take(ids, self.idle_placeholders());
        if let Some(oldest) = taken.first() {
            self.add_to_write_off(taken.len() as u32, oldest.created(), oldest.since(), now);
            self.review_placeholders(now);
        }
        taken.len() as u32
    }

    /// For an increase that fits into the write-off whole, and so needs no write.
    pub fn reuse_write_off(&mut self, nodes: u32, now: Instant) {
        if let Some(write_off) = &mut self.write_off {
            write_off.expect(Some(Taking::Reused { nodes, adds_a_spare: false }));
            write_off.settle(true, now);
        }
        self.review_placeholders(now);
    }

    /// For when launches cannot be read: how many there may be.
    pub fn may_be_under_way(&self, now: Instant) -> u32 {
        let is_recent = |at: Instant| now < at + SHORTFALL_IS_OLD_AFTER;
        let is_filling = self.instances.arrivals().any(|(_, arrived)| is_recent(arrived));
        self.placeholders.creations().filter(|created| is_filling || is_recent(*created)).count() as u32
    }

    /// Whether AWS has refused every launch for the shortfall, for a fault in the group's own settings.
    pub fn is_incurable(&self, now: Instant) -> bool {
        let starts = || {
            self.placeholders
                .listed()
                .iter()
                .map(Placeholder::since)
                .chain(self.write_off().map(|each| each.failing_since))
        };
        let Some(since) = starts().min() else { return false };
        let tries = || self.launches.entries().filter(|entry| entry.noticed > since);
        // A launch that fails only while it boots is a member until then, and needs room.
        let is_refused = |entry: &Logged| {
            entry.launch.instance.is_none()
                && entry.launch.failure().is_some_and(|failure| failure.code == FailureCode::Configuration)
        };
        let Some(first) = tries().map(|entry| entry.noticed).min() else { return false };
        // A launch for an earlier part of the shortfall can be from before the fault, and still to show.
        let has_shown_all = starts().all(|start| start == since) || now >= first + TIME_TO_ACT;
        has_shown_all && tries().all(is_refused)
    }

    pub fn last_retry(&self) -> Option<Retry> {
        let mut failures = verdict::standing(&self.launches, self.write_off()?.failing_since);
        failures.sort_by_key(|entry| entry.launch.decided);
        let wait = |earlier: &Logged, later: &Logged| later.launch.decided.duration_since(earlier.launch.decided);
        // AWS goes through the zones one after the other, and only then waits.
        let has_zones = self.group.zones.len() > 1;
        let within_a_round = if has_zones { SignedDuration::try_from(TIME_TO_ACT).ok()? } else { ONE_TRY };
        let mut rounds = failures.chunk_by(|earlier, later| wait(earlier, later) <= within_a_round).rev();
        let (round, round_before) = (rounds.next()?, rounds.next()?);
        let retry = Retry { failed: round.last()?.noticed, back_off: wait(round_before.last()?, round.first()?) };
        Some(retry).filter(|_| !has_zones || verdict::has_nowhere_left(round, None, &self.group))
    }

    pub(super) fn settle_write_off(&mut self, settled: &[Settled], now: Instant) {
        let resize = settled.iter().find(|each| each.change.instance().is_none());
        if let Some((write_off, resize)) = self.write_off.as_mut().zip(resize) {
            write_off.settle(resize.happened, now);
        }
    }

    pub(super) fn review_placeholders(&mut self, now: Instant) {
        let (sizing, desired) = (self.sizing(), self.group.desired);
        let (missing, is_raised) = (sizing.missing_nodes(), desired > self.resized.0);
        if desired != self.resized.0 {
            self.resized = (desired, now);
        }
        if is_raised {
            self.raised = Some(now);
        }
        let is_full = missing == 0 && self.group.live().all(|member| member.state == Lifecycle::Running);
        if let Some(write_off) = &mut self.write_off {
            write_off.fit(missing, now);
            if sizing.desired <= sizing.min {
                write_off.start_over(now);
            }
        }
        self.write_off.take_if(|write_off| write_off.is_over(is_full, now));
        let trying = match (&self.write_off, is_raised) {
            (None, _) => Trying::Afresh,
            (Some(_), true) => Trying::PerhapsAgain,
            (Some(_), false) => Trying::WhenItsBackOffEnds,
        };
        self.placeholders.fit(&self.group.name, missing - self.written_off(), self.whole_at, trying, now);
        self.rebuild_write_off(now);
        self.judge_placeholders(now);
    }

    fn judge_placeholders(&mut self, now: Instant) {
        if let Some(reason) = self.group.growth_blocker() {
            // AWS will not even try to launch.
            let failure = Failure { code: FailureCode::Configuration, message: reason.into() };
            self.placeholders.judge(0, |_| Some(failure.clone()), None, now);
            self.last_failure = Some(failure);
        } else {
            let under_way = self.under_way();
            let verdict =
                |since| verdict::failure_since(&self.launches, &self.group, since, self.first_look, now).cloned();
            self.last_failure = self.write_off.as_ref().and_then(|write_off| verdict(write_off.failing_since));
            self.placeholders.judge(under_way, verdict, self.last_failure.as_ref(), now);
        }
    }

    /// A shortfall that AWS had been failing to fill before we started is one that the last process had written off.
    fn rebuild_write_off(&mut self, now: Instant) {
        let inherited = self.placeholders.listed().iter().filter(|entry| entry.created() == self.first_look);
        let ids: HashSet<Arc<str>> = inherited.map(|entry| entry.id.clone()).collect();
        if ids.is_empty() {
            return;
        }
        let since = before(self.first_look, REBUILD_FROM);
        let mut failures: Vec<Instant> =
            verdict::standing(&self.launches, since).iter().map(|each| each.noticed).collect();
        failures.sort_unstable();
        let Some((first, last)) = latest_run(&failures) else { return };
        // If AWS would have tried again by now, the shortfall may be a new one, and AWS just starting on it.
        let is_the_same = follows(first, last, self.first_look) || now >= self.first_look + TIME_TO_ACT;
        let is_final = verdict::failure_since(&self.launches, &self.group, since, self.first_look, now).is_some();
        if is_the_same && is_final && first + DELETED_WITHIN <= self.first_look {
            let nodes = self.placeholders.take(&ids, self.idle_placeholders()).len() as u32;
            self.add_to_write_off(nodes, first, before(first, DELETED_WITHIN), now);
        }
    }

    fn add_to_write_off(&mut self, nodes: u32, began: Instant, failing_since: Instant, now: Instant) {
        let since = began.max(before(now, OLDEST_AT_FIRST));
        self.write_off.get_or_insert_with(|| WriteOff::new(since, failing_since, now)).nodes += nodes;
    }
}

/// The first and the last of the failures at the end of `sorted` that can all be tries for one shortfall.
fn latest_run(sorted: &[Instant]) -> Option<(Instant, Instant)> {
    let extend = |(first, last), next: &Instant| (if follows(first, last, *next) { first } else { *next }, *next);
    sorted.first().map(|first| sorted.iter().fold((*first, *first), extend))
}

/// Whether AWS, having tried from `first` to `last`, can still be backing off at `time`. Its waits double.
fn follows(first: Instant, last: Instant, time: Instant) -> bool {
    time <= last + (last - first) * 2 + FIRST_BACK_OFF_WITHIN
}
