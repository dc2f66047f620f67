//! Decides whether a failed launch is AWS's last word on a shortfall, by what AWS did next.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::launch_log::{LaunchLog, Logged, ONE_TRY};
use crate::model::{group::Group, launch::Failure};

/// How long AWS gets to try again, or to try another zone: 20 s to act, a read's lag, and a poll.
pub const TIME_TO_ACT: Duration = Duration::from_secs(35);

/// The failure that condemns capacity which `group` has lacked since `since`, if there is one.
pub fn failure_since<'a>(
    log: &'a LaunchLog,
    group: &Group,
    since: Instant,
    first_look: Instant,
    now: Instant,
) -> Option<&'a Failure> {
    let (last_good, standing) = (last_good(log), standing(log, since));
    let newest = standing.iter().max_by_key(|entry| entry.launch.started)?;
    // A shortfall that was there at our first look may be newer than the failure, and AWS just starting on it.
    let has_been_watched = now >= first_look + TIME_TO_ACT;
    let is_final = group.zones.len() <= 1
        || has_nowhere_left(&standing, last_good, group)
        || (has_been_watched && has_stopped(&standing, last_good, now));
    newest.launch.failure().filter(|_| is_final)
}

/// The failures after `since` that no later launch has overtaken.
pub fn standing(log: &LaunchLog, since: Instant) -> Vec<&Logged> {
    let last_good = last_good(log);
    let is_overtaken = |failed: &Logged| {
        last_good.is_some_and(|good| good.launch.started.duration_since(failed.launch.started) > ONE_TRY)
    };
    log.entries()
        .filter(|entry| entry.launch.failure().is_some() && entry.noticed > since && !is_overtaken(entry))
        .collect()
}

fn last_good(log: &LaunchLog) -> Option<&Logged> {
    log.entries().filter(|entry| entry.launch.failure().is_none()).max_by_key(|entry| entry.launch.started)
}

pub fn has_nowhere_left(standing: &[&Logged], last_good: Option<&Logged>, group: &Group) -> bool {
    if standing.iter().filter_map(|entry| entry.launch.failure()).any(|failure| failure.code.holds_in_every_zone()) {
        return true;
    }
    let after_last_good =
        standing.iter().filter(|entry| last_good.is_none_or(|good| entry.launch.started > good.launch.started));
    let zones: Vec<Option<&str>> = after_last_good.map(|entry| entry.launch.zone.as_deref()).collect();
    let with_no_zone = zones.iter().filter(|zone| zone.is_none()).count();
    let untried = group.zones.iter().filter(|zone| !zones.contains(&Some(zone))).count();
    // A mixed group launches through a fleet, whose failure in no zone in particular is one in all of them.
    untried <= with_no_zone || (with_no_zone > 0 && group.mix.is_some())
}

/// Whether AWS has for long neither launched anything nor tried a new zone.
fn has_stopped(standing: &[&Logged], last_good: Option<&Logged>, now: Instant) -> bool {
    let mut first_failures: BTreeMap<Option<&str>, Instant> = BTreeMap::new();
    for entry in standing {
        let first = first_failures.entry(entry.launch.zone.as_deref()).or_insert(entry.noticed);
        *first = entry.noticed.min(*first);
    }
    let mut moves = first_failures.into_values().chain(last_good.map(|good| good.appeared));
    moves.all(|at| now >= at + TIME_TO_ACT)
}
