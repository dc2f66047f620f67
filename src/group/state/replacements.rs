//! Pairs AWS's replacement launches with the terminations that they are for.
//!
//! AWS does not say which member a launch replaces, so any termination counts against any replacement. Where that is
//! wrong, a member is given room that it did not need. The opposite mistake could cost one.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::launch_log::{LaunchLog, Logged, LoggedTermination};
use crate::model::launch::{LaunchCause, TerminationCause};

/// Both times are rounded down to seconds, and AWS may have looked at the group just before it decided.
const CROSSES_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// A replacement that follows a termination this closely fills its place.
const REFILLS_WITHIN: SignedDuration = SignedDuration::from_mins(2);
const RETRIES_WITHIN: SignedDuration = SignedDuration::from_mins(30);
/// A refresh can wait long for a new instance to warm up, but an unpaired launch must not count for good.
const AWAITED_FOR: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub struct Replacements<'a> {
    /// AWS has launched these before it terminates, and has yet to terminate. The oldest first.
    pub ahead: VecDeque<&'a Logged>,
    /// Terminates that lowered the group for an instance which AWS was terminating or replacing already, each
    /// after the id of that replacement's launch or, with none, its own.
    pub counted_twice: Vec<(&'a Arc<str>, &'a LoggedTermination)>,
}

enum Activity<'a> {
    Launch(&'a Logged),
    Termination(&'a LoggedTermination),
}

/// The places that AWS has terminated first, and may yet launch for.
#[derive(Default)]
struct Gaps {
    open: Vec<Gap>,
    /// Failed launches. Enough of them push their termination off the page of activities that we read.
    failed: Vec<(Timestamp, LaunchCause)>,
}

struct Gap {
    since: Timestamp,
    /// A launch that is no repair has been taken to fill it.
    seems_filled: bool,
}

impl<'a> Replacements<'a> {
    pub fn in_log(log: &'a LaunchLog, now: Instant) -> Self {
        let (mut found, mut terminated, mut gaps) = (Self::default(), HashSet::new(), Gaps::default());
        // These seem to fill a gap. But that gap may come from a wrong pairing, so a decrement can still cross them.
        let mut perhaps_ahead: Vec<&Logged> = Vec::new();
        for (at, activity) in in_order(log, now) {
            match activity {
                Activity::Launch(entry) if entry.launch.failure().is_some() => {
                    gaps.failed.push((at, entry.launch.cause));
                }
                Activity::Launch(entry) => match (gaps.fill(at, entry.launch.cause), entry.launch.cause) {
                    (_, LaunchCause::ScaleOut) | (true, LaunchCause::Repair) => {}
                    (true, _) => perhaps_ahead.push(entry),
                    (false, _) => found.ahead.push_back(entry),
                },
                Activity::Termination(entry) => {
                    let is_repeated = !terminated.insert(&entry.termination.instance);
                    let replacement = if is_repeated { None } else { found.ahead.pop_front() };
                    let was_replaced = replacement.is_some();
                    match entry.termination.cause {
                        TerminationCause::Decrement if is_repeated || was_replaced => {
                            let crossed = replacement.map_or(&entry.termination.id, |launch| &launch.launch.id);
                            found.counted_twice.push((crossed, entry));
                        }
                        TerminationCause::Decrement => {
                            let crossed =
                                perhaps_ahead.pop_if(|last| at.duration_since(last.launch.decided) <= REFILLS_WITHIN);
                            found.counted_twice.extend(crossed.map(|launch| (&launch.launch.id, entry)));
                        }
                        TerminationCause::Other if !is_repeated => {
                            gaps.open.push(Gap { since: at, seems_filled: was_replaced });
                        }
                        _ => {}
                    }
                }
            }
        }
        found
    }
}

impl Gaps {
    /// Returns whether a launch at that time may fill one.
    fn fill(&mut self, at: Timestamp, cause: LaunchCause) -> bool {
        let age = |gap: &Gap| at.duration_since(gap.since);
        let fills_one = if cause == LaunchCause::Repair {
            // It can come long after its termination, and shows that no other launch was for that gap.
            self.open.extract_if(.., |gap| age(gap) <= RETRIES_WITHIN).next().is_some()
        } else {
            let gap = self.open.iter_mut().find(|gap| !gap.seems_filled && age(gap) <= REFILLS_WITHIN);
            gap.map(|gap| gap.seems_filled = true).is_some()
        };
        let is_a_retry = |(failed, its_cause): &(Timestamp, LaunchCause)| {
            *its_cause == cause && at.duration_since(*failed) <= RETRIES_WITHIN
        };
        fills_one || self.failed.iter().any(is_a_retry)
    }
}

fn in_order(log: &LaunchLog, now: Instant) -> Vec<(Timestamp, Activity<'_>)> {
    let launches = log.entries().filter(|entry| now < entry.appeared + AWAITED_FOR);
    let terminations = log.terminations().map(|entry| {
        let (decided, cause) = (entry.termination.decided, entry.termination.cause);
        let at = if cause == TerminationCause::Decrement {
            decided.checked_add(CROSSES_WITHIN).unwrap_or(decided)
        } else {
            decided
        };
        (at, Activity::Termination(entry))
    });
    let mut all: Vec<_> =
        launches.map(|entry| (entry.launch.decided, Activity::Launch(entry))).chain(terminations).collect();
    all.sort_by_key(|(at, _)| *at);
    all
}
