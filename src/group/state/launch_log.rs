//! A group's recent launches and terminations, put together from reads that may come out of order.
//!
//! AWS's times are only ever compared with each other. To place a launch on our own clock, we
//! use the moment at which it first showed or, failing that, its age by AWS's clock.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::instance_log::InstanceLog;
use crate::{
    model::{
        clock::before,
        group::{Group, InstanceId, Lifecycle},
        launch::{Failure, Launch, LaunchCause, Launches, Outcome, Termination},
    },
    ports::cloud::MAX_LAG,
};

/// Launches that start this close together are one try.
pub const ONE_TRY: SignedDuration = SignedDuration::from_secs(2);
/// A launch that was not in a read this recent has only just happened.
pub const FOLLOWS_WITHIN: Duration = Duration::from_secs(5);
/// Unless it is this old by AWS's clock: then that read was incomplete.
const SURELY_OLD: Duration = Duration::from_mins(2);
/// Failures can push a replacement, and the termination that it is for, off the page of activities that we read.
const OUTLASTS_ITS_PAGE: Duration = Duration::from_mins(2);
/// AWS rounds its clock and a launch's end down to whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Logged {
    pub launch: Launch,
    /// When it started, on our clock.
    pub appeared: Instant,
    /// When it took its present outcome, on our clock.
    pub noticed: Instant,
    last_listed: Instant,
    is_reported: bool,
}

#[derive(Debug)]
pub struct LoggedTermination {
    pub termination: Termination,
    /// When it started, on our clock.
    pub appeared: Instant,
    last_listed: Instant,
}

#[derive(Debug, Default)]
pub struct LaunchLog {
    entries: BTreeMap<Arc<str>, Logged>,
    terminations: BTreeMap<Arc<str>, LoggedTermination>,
    last_read: Option<Instant>,
    /// AWS's clock at the latest answer.
    pub answered: Option<Timestamp>,
}

impl LaunchLog {
    pub fn take_in(&mut self, Launches { answered, list, terminations }: Launches, began: Instant, now: Instant) {
        let follows_a_read = self.last_read.is_some_and(|last| began < last + FOLLOWS_WITHIN);
        let on_our_clock = |time| {
            let age = Duration::try_from(answered.duration_since(time)).unwrap_or_default();
            if follows_a_read && age < SURELY_OLD { now } else { before(now, age.saturating_sub(ROUNDING)) }
        };
        for launch in list {
            let noticed = on_our_clock(launch.ended.unwrap_or(launch.started));
            let Some(known) = self.entries.get_mut(&launch.id) else {
                let appeared = on_our_clock(launch.started);
                let entry = Logged { launch, appeared, noticed, last_listed: now, is_reported: false };
                self.entries.insert(entry.launch.id.clone(), entry);
                continue;
            };
            known.last_listed = now;
            // An older read takes back neither a launch's end nor its instance.
            if known.launch.outcome == Outcome::UnderWay {
                known.launch.instance = launch.instance.or(known.launch.instance.take());
                known.launch.ended = launch.ended;
                known.launch.outcome = launch.outcome;
                known.noticed = noticed;
            }
        }
        for termination in terminations {
            let (id, appeared) = (termination.id.clone(), on_our_clock(termination.decided));
            let new = LoggedTermination { termination, appeared, last_listed: now };
            self.terminations.entry(id).or_insert(new).last_listed = now;
        }
        self.entries.retain(|_, Logged { launch, last_listed, .. }| {
            let is_a_replacement = launch.cause == LaunchCause::Replacement && launch.outcome == Outcome::Succeeded;
            began < *last_listed + if is_a_replacement { OUTLASTS_ITS_PAGE } else { MAX_LAG }
        });
        self.terminations.retain(|_, entry| began < entry.last_listed + OUTLASTS_ITS_PAGE);
        self.answered = Some(answered);
        self.last_read = self.last_read.max(Some(began));
    }

    pub fn entries(&self) -> impl Iterator<Item = &Logged> + Clone {
        self.entries.values()
    }

    pub fn terminations(&self) -> impl Iterator<Item = &LoggedTermination> {
        self.terminations.values()
    }

    /// The instances that AWS has begun to terminate. One that came back from a warm pool has been launched since.
    pub fn terminating(&self) -> HashSet<&InstanceId> {
        let is_back = |ended: &Termination| {
            let mut launches = self.entries().map(|entry| &entry.launch);
            launches.any(|launch| launch.decided > ended.decided && launch.instance.as_ref() == Some(&ended.instance))
        };
        let ended = self.terminations().map(|entry| &entry.termination);
        ended.filter(|ended| !is_back(ended)).map(|ended| &ended.instance).collect()
    }

    /// Whether the launches are being read now, so that one which is under way here still is.
    pub fn is_current(&self, now: Instant) -> bool {
        self.last_read.is_some_and(|last| now < last + FOLLOWS_WITHIN)
    }

    pub fn has_failed(&self, instance: &str) -> bool {
        self.entries()
            .any(|entry| entry.launch.failure().is_some() && entry.launch.instance.as_deref() == Some(instance))
    }

    /// The failures after `since` that no earlier call has returned.
    pub fn new_failures(&mut self, since: Instant) -> Vec<Failure> {
        let mut failures = Vec::new();
        for entry in self.entries.values_mut().filter(|entry| !entry.is_reported && entry.noticed > since) {
            if let Some(failure) = entry.launch.failure() {
                failures.push(failure.clone());
                entry.is_reported = true;
            }
        }
        failures
    }

    /// The failures that no later launch in the same zone has shown to be over.
    pub fn standing_failures(&self) -> impl Iterator<Item = (&Logged, &Failure)> {
        let is_over = |failed: &Launch| {
            self.entries().map(|entry| &entry.launch).any(|later| {
                later.outcome == Outcome::Succeeded
                    && later.started.duration_since(failed.started) > ONE_TRY
                    && (failed.zone.is_none() || failed.zone == later.zone)
            })
        };
        let failures = self.entries().filter_map(|entry| Some((entry, entry.launch.failure()?)));
        failures.filter(move |(entry, _)| !is_over(&entry.launch))
    }

    /// Counts the launches that will add a member to `group`, which is as of a read that began at `read_began`.
    pub fn under_way(&self, group: &Group, members: &InstanceLog, read_began: Instant) -> u32 {
        let (mut named, mut nameless, terminating) = (0, Vec::new(), self.terminating());
        for Logged { launch, appeared, noticed, .. } in self.entries() {
            let may_yet_show = match launch.outcome {
                Outcome::UnderWay => true,
                // The two reads lag differently, so the group can lack one that has only just succeeded.
                Outcome::Succeeded => launch.instance.is_some() && read_began < *noticed + MAX_LAG,
                Outcome::Failed(_) => false,
            };
            // One that is leaving the warm pool is listed, but not yet counted.
            let is_counted = |id: &str| group.instance(id).is_some_and(|member| member.state != Lifecycle::Outside);
            match &launch.instance {
                _ if !may_yet_show => {}
                Some(id) => named += usize::from(!is_counted(id) && !members.has_left(id) && !terminating.contains(id)),
                None => nameless.push(*appeared),
            }
        }
        (named + nameless.len().saturating_sub(self.newcomers_with_no_launch(members, &nameless))) as u32
    }

    /// A new member that no launch names came from one that had no instance yet when we read it.
    fn newcomers_with_no_launch(&self, members: &InstanceLog, nameless: &[Instant]) -> usize {
        let Some(first) = nameless.iter().min() else { return 0 };
        let has_a_launch = |id| self.entries().any(|entry| entry.launch.instance.as_ref() == Some(id));
        let is_new = |id: &str, arrived: Instant| arrived + MAX_LAG >= *first || members.is_unlisted(id);
        members.arrivals().filter(|(id, arrived)| is_new(id, *arrived) && !has_a_launch(*id)).count()
    }
}
