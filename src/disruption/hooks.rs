//! One instance's waits in our lifecycle hooks: how long AWS allows, when to send a heartbeat, and when to complete.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::{
    action::{Action, Completion, Lane},
    context::Policy,
    later,
};
use crate::{
    model::cloud_error::{CloudError, ErrorKind},
    ports::{cloud::CloudResult, interruptions::Hook},
};

/// The least and the most that AWS allows for a hook's timeout, in seconds.
const TIMEOUTS: (i64, i64) = (30, 7_200);
/// AWS ends a wait after this many timeouts, or after this long, whatever the heartbeats.
const MOST_TIMEOUTS: i64 = 100;
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(48);
/// So that our `CONTINUE` comes before the hook's default result, which may retain the instance.
const COMPLETES_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// A heartbeat goes every third of the hook's timeout, so that one may be lost, and at least this often.
const LONGEST_BETWEEN_HEARTBEATS_SECONDS: i64 = 60;
/// After a scale-down the hook is completed by then, with no heartbeat.
const FIRST_HEARTBEAT_AFTER_SECONDS: i64 = 2;
const RETRY_AFTER_SECONDS: i64 = 3;
/// AWS may announce a wait before all of it knows of that wait.
const TRIES_TO_FIND: u32 = 5;
/// A policy that is being applied can deny one call.
const DENIALS_THAT_COUNT: u32 = 2;
/// Reads go on showing a launch that waits, for other hooks or by their lag.
const LAUNCH_AGAIN_AFTER_SECONDS: i64 = 600;

#[derive(Debug, Default)]
pub struct Hooks {
    /// When the wait began, or else when we heard of it: that errs towards holding a budget for longer.
    pub began: Option<Timestamp>,
    /// Whether the instance is known to wait, or to have waited, for a hook of ours.
    is_ours: bool,
    announced: BTreeSet<String>,
    waits: BTreeMap<String, Wait>,
    last_active: Timestamp,
    launches: BTreeMap<String, Lane>,
}

/// A hook of ours that the instance may be waiting for.
#[derive(Debug, Default)]
struct Wait {
    /// None if the group's hooks could not be read.
    timeout_seconds: Option<i64>,
    /// If not, only a heartbeat that is accepted shows that the instance waits.
    is_sure: bool,
    /// When this process learned of it.
    found: Timestamp,
    last_heartbeat: Option<Timestamp>,
    /// Of heartbeats, in a row.
    denials: u32,
    /// How often AWS has not found the wait: for a heartbeat, and for its completion. A denied completion counts too.
    misses: (u32, u32),
    heartbeat: Lane,
    completion: Lane,
    is_over: bool,
}

impl Hooks {
    /// Returns whether that is news.
    pub fn announce(&mut self, name: &str, began: Timestamp, now: Timestamp) -> bool {
        self.resume(began, now);
        self.announced.insert(name.to_owned())
    }

    /// For a wait in a hook of ours that a message or the Node's record tells of.
    pub fn resume(&mut self, began: Timestamp, now: Timestamp) {
        self.suspect(began);
        (self.is_ours, self.last_active) = (true, now);
    }

    /// The instance waits for a hook, or may.
    pub fn suspect(&mut self, since: Timestamp) {
        self.began = Some(self.began.map_or(since, |began| began.min(since)));
    }

    /// Whether the group's hooks have to be read to tell which of `ours` it waits for.
    pub fn needs_listing(&self) -> bool {
        self.began.is_some()
            && (self.waits.is_empty() || self.announced.iter().any(|name| !self.waits.contains_key(name)))
    }

    /// `is_shown` if the group's read has the instance waiting. `listed` is None if the hooks cannot be read.
    pub fn resolve<'a>(
        &mut self,
        ours: impl Iterator<Item = &'a String>,
        listed: Option<&[Hook]>,
        is_shown: bool,
        now: Timestamp,
    ) {
        for name in ours {
            let found = listed.into_iter().flatten().find(|hook| hook.name == *name && !hook.launches);
            let is_sure = self.announced.contains(name) || (found.is_some() && is_shown);
            if is_sure || found.is_some() || listed.is_none() {
                let heartbeat = Lane::resting(if is_sure { FIRST_HEARTBEAT_AFTER_SECONDS } else { 0 }, now);
                let timeout_seconds = found.map(|hook| hook.timeout_seconds.into());
                self.waits.entry(name.clone()).or_insert(Wait {
                    timeout_seconds,
                    is_sure,
                    found: now,
                    heartbeat,
                    ..Wait::default()
                });
                self.is_ours |= is_sure;
            }
        }
    }

    pub fn may_be_waiting(&self) -> bool {
        self.waits.values().any(|wait| !wait.is_over)
            || self.announced.iter().any(|name| !self.waits.contains_key(name))
    }

    /// Whether AWS has told this process so. A Node's record may be left from a wait that ended long ago.
    pub fn is_surely_waiting(&self) -> bool {
        self.waits.values().any(|wait| wait.is_sure && !wait.is_over)
            || self.announced.iter().any(|name| !self.waits.contains_key(name))
    }

    pub fn last_active(&self) -> Timestamp {
        self.last_active
    }

    /// When the hold ends. None unless the instance has waited for a hook of ours.
    pub fn deadline(&self, policy: &Policy) -> Option<Timestamp> {
        let began = self.began.filter(|_| self.is_ours)?;
        let ours = later(began, policy.max_drain_time.unwrap_or(LONGEST_WAIT));
        Some(self.waits.values().filter(|wait| wait.is_sure).map(|wait| wait.ends(began)).fold(ours, Timestamp::min))
    }

    /// `due` is why the hooks are to be completed now, whatever their deadline.
    pub fn actions(&self, due: Option<Completion>, policy: &Policy, now: Timestamp) -> Vec<Action> {
        let mut actions = Vec::new();
        for (name, wait) in self.waits.iter().filter(|(_, wait)| !wait.is_over) {
            let last_moment = self.began.map(|began| later(wait.ends(began), -COMPLETES_WITHIN));
            let is_late = [self.deadline(policy), last_moment].into_iter().flatten().any(|end| end <= now);
            let due = due.or(is_late.then_some(Completion::GivenUp));
            if let Some(completion) = due
                && wait.completion.is_free(now)
            {
                actions.push(Action::CompleteHook(name.clone(), completion));
            } else if wait.heartbeat.is_free(now) {
                actions.push(Action::Heartbeat(name.clone()));
            }
        }
        actions
    }

    pub fn launch_actions<'a>(
        &self,
        ours: impl Iterator<Item = &'a String>,
        listed: Option<&[Hook]>,
        now: Timestamp,
    ) -> Vec<Action> {
        let is_due = |name: &&String| {
            listed.is_none_or(|hooks| hooks.iter().any(|hook| hook.name == **name && hook.launches))
                && self.launches.get(*name).is_none_or(|lane| lane.is_free(now))
        };
        ours.filter(is_due).map(|name| Action::CompleteHook(name.clone(), Completion::Launched)).collect()
    }

    pub fn begin_heartbeat(&mut self, name: &str) {
        self.waits.get_mut(name).into_iter().for_each(|wait| wait.heartbeat.is_busy = true);
    }

    pub fn begin_completion(&mut self, name: &str, completion: Completion) {
        if completion == Completion::Launched {
            self.launches.entry(name.to_owned()).or_default().is_busy = true;
        } else if let Some(wait) = self.waits.get_mut(name) {
            wait.completion.is_busy = true;
        }
    }

    pub fn take_heartbeat(&mut self, name: &str, answer: &CloudResult<()>, now: Timestamp) {
        let Some(wait) = self.waits.get_mut(name) else { return };
        wait.heartbeat = Lane::resting(RETRY_AFTER_SECONDS, now);
        let pause = wait.pause_seconds();
        match answer {
            Ok(()) => {
                (wait.heartbeat, wait.denials) = (Lane::resting(pause, now), 0);
                (wait.is_sure, wait.last_heartbeat, self.is_ours) = (true, Some(now), true);
                self.last_active = now;
            }
            Err(error) if error.is_about_the_request() => {
                wait.misses.0 += 1;
                wait.is_over |= wait.last_heartbeat.is_some() || wait.misses.0 >= TRIES_TO_FIND;
            }
            Err(error) if error.kind == ErrorKind::Denied => {
                wait.denials = wait.denials.saturating_add(1);
                if wait.denials >= DENIALS_THAT_COUNT {
                    wait.heartbeat = Lane::resting(pause, now);
                }
                wait.is_over |= !wait.is_sure && !self.is_ours;
            }
            Err(_) => {}
        }
    }

    pub fn take_completion(&mut self, name: &str, completion: Completion, answer: &CloudResult<()>, now: Timestamp) {
        if completion == Completion::Launched {
            let may_pass =
                answer.as_ref().is_err_and(|error| !error.is_about_the_request() && error.kind != ErrorKind::Denied);
            let pause = if may_pass { RETRY_AFTER_SECONDS } else { LAUNCH_AGAIN_AFTER_SECONDS };
            self.launches.insert(name.to_owned(), Lane::resting(pause, now));
        } else if let Some(wait) = self.waits.get_mut(name) {
            wait.completion = Lane::resting(RETRY_AFTER_SECONDS, now);
            let is_refused = |error: &CloudError| error.is_about_the_request() || error.kind == ErrorKind::Denied;
            wait.misses.1 += u32::from(answer.as_ref().is_err_and(is_refused));
            wait.is_over |= answer.is_ok() || wait.misses.1 >= TRIES_TO_FIND;
            self.last_active = now;
        }
    }

    /// For an instance that is back in service, and may wait again some day.
    pub fn forget_waits(&mut self) {
        *self = Self { launches: std::mem::take(&mut self.launches), ..Self::default() };
    }
}

impl Wait {
    /// Between heartbeats.
    fn pause_seconds(&self) -> i64 {
        (self.timeout_seconds.unwrap_or(0).max(TIMEOUTS.0) / 3).min(LONGEST_BETWEEN_HEARTBEATS_SECONDS)
    }

    /// A timeout that we do not know is taken for the longest, so that no pod is deleted too soon.
    fn ends(&self, began: Timestamp) -> Timestamp {
        let timeout = self.timeout_seconds.unwrap_or(TIMEOUTS.1);
        let at_most = later(began, SignedDuration::from_secs(timeout * MOST_TIMEOUTS).min(LONGEST_WAIT));
        // If it has outlasted its timeout, an earlier process was sending heartbeats until about when we found it.
        let was_kept_alive = self.found.duration_since(began).as_secs() >= timeout;
        let earlier =
            if was_kept_alive { later(self.found, SignedDuration::from_secs(-self.pause_seconds())) } else { began };
        let unextended = later(self.last_heartbeat.unwrap_or(earlier), SignedDuration::from_secs(timeout));
        if self.denials >= DENIALS_THAT_COUNT { unextended.min(at_most) } else { at_most }
    }
}
