//! Pairs AWS's replacement launches with the terminations that they are for.
//!
//! AWS does not say which member a launch replaces, so any termination counts against any replacement. Where that is
//! wrong, a member is given room that it did not need. The opposite mistake could cost one.

use std::{
    collections::{HashSet, VecDeque},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::launch_log::{LaunchLog, Logged, LoggedTermination};
use crate::fleet::launch::{LaunchCause, TerminationCause};

/// Both times are rounded down to seconds, and AWS may have looked at the group just before it decided.
const CROSSES_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// A replacement that follows a termination this closely fills its place.
const REFILLS_WITHIN: SignedDuration = SignedDuration::from_mins(2);
/// A refresh can wait long for a new instance to warm up, but an unpaired launch must not count for good.
const AWAITED_FOR: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub struct Replacements<'a> {
    /// AWS has launched these before it terminates, and has yet to terminate. The oldest first.
    pub ahead: VecDeque<&'a Logged>,
    /// Terminates that lowered the group for an instance which AWS was terminating or replacing already.
    pub counted_twice: Vec<&'a LoggedTermination>,
}

enum Activity<'a> {
    Launch(&'a Logged),
    Termination(&'a LoggedTermination),
}

impl<'a> Replacements<'a> {
    pub fn in_log(log: &'a LaunchLog, now: Instant) -> Self {
        let (mut found, mut terminated) = (Self::default(), HashSet::new());
        // When each began, and whether a launch that was ahead has been taken to fill it.
        let mut gaps: Vec<(Timestamp, bool)> = Vec::new();
        for (at, activity) in in_order(log, now) {
            gaps.retain(|(since, _)| at.duration_since(*since) <= REFILLS_WITHIN);
            match activity {
                Activity::Launch(entry) => {
                    // A repair shows that the launch which was ahead is not for that gap.
                    let fills =
                        |(_, is_filled): &mut (_, bool)| !*is_filled || entry.launch.cause == LaunchCause::Repair;
                    if gaps.extract_if(.., fills).next().is_none() && entry.launch.cause != LaunchCause::ScaleOut {
                        found.ahead.push_back(entry);
                    }
                }
                Activity::Termination(entry) => {
                    let is_repeated = !terminated.insert(&entry.termination.instance);
                    let was_replaced = !is_repeated && found.ahead.pop_front().is_some();
                    match entry.termination.cause {
                        TerminationCause::Decrement if is_repeated || was_replaced => found.counted_twice.push(entry),
                        TerminationCause::Other if !is_repeated => gaps.push((at, was_replaced)),
                        _ => {}
                    }
                }
            }
        }
        found
    }
}

fn in_order(log: &LaunchLog, now: Instant) -> Vec<(Timestamp, Activity<'_>)> {
    let launches = log.entries().filter(|entry| entry.launch.failure().is_none() && now < entry.appeared + AWAITED_FOR);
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
