//! Capacity that a group was asked for and has not launched.

use std::{cmp::Reverse, collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    launch::{Failure, FailureCode, Launch, Outcome},
    provider_id,
};

/// Allows for AWS's clock and for its rounding of times.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(1);
/// A mistyped desired capacity must not exhaust our memory or the client's 4 MiB.
const MAX_LISTED: usize = 5_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    /// Random, so that it is never used again, across restarts too.
    pub id: Arc<str>,
    /// Only failures from this time on count against it.
    since: Timestamp,
    pub failure: Option<Failure>,
    /// The autoscaler has asked for this one to go.
    unwanted: bool,
}

#[derive(Debug, Default)]
pub struct Placeholders {
    /// Oldest first.
    listed: Vec<Placeholder>,
    /// Nodes that the autoscaler has deleted, but that the minimum keeps in the desired capacity.
    hidden: u32,
    newest_failure: Option<Timestamp>,
}

impl Placeholders {
    pub fn listed(&self) -> &[Placeholder] {
        &self.listed
    }

    pub fn hidden(&self) -> u32 {
        self.hidden
    }

    /// Makes listed and hidden add up to `missing`. New ones began at `since`.
    pub fn fit(&mut self, group: &str, missing: u32, below_min: u32, since: Timestamp) {
        self.hidden = self.hidden.min(below_min);
        let wanted = (missing.saturating_sub(self.hidden) as usize).min(MAX_LISTED);
        if self.listed.len() > wanted {
            // The unwanted go first. What has launched is more likely one that had not failed.
            self.listed.sort_by_key(|entry| (entry.unwanted, entry.failure.is_none(), Reverse(entry.since)));
            self.listed.truncate(wanted);
            self.listed.sort_by_key(|entry| entry.since);
        }
        let after_known = self.newest_failure.and_then(|at| at.checked_add(SignedDuration::from_nanos(1)).ok());
        let since = since.checked_sub(CLOCK_SLACK).unwrap_or(since).max(after_known.unwrap_or(Timestamp::MIN));
        self.listed.resize_with(wanted, || Placeholder {
            id: provider_id::placeholder(fastrand::u128(..), group).into(),
            since,
            failure: None,
            unwanted: false,
        });
    }

    /// Condemns those that a launch has failed for, except `under_way` of them.
    /// Returns the failures that are new to us and that bear on this shortfall.
    pub fn judge(&mut self, launches: &[Launch], under_way: u32) -> Vec<Failure> {
        let mut failures: Vec<(Timestamp, &Arc<str>)> = launches
            .iter()
            .filter_map(|launch| match &launch.outcome {
                Outcome::Failed(message) => Some((launch.at, message)),
                _ => None,
            })
            .collect();
        failures.sort();
        let newest = failures.last().map(|(at, message)| (*at, Failure::from_message(Arc::clone(message))));

        let condemnable = self.listed.len().saturating_sub(under_way as usize);
        for (position, entry) in self.listed.iter_mut().enumerate() {
            let failure = newest.as_ref().filter(|(at, _)| position < condemnable && *at >= entry.since);
            entry.failure = failure.map(|(_, failure)| failure.clone());
        }

        let began = self.listed.first().map_or(Timestamp::MAX, |entry| entry.since);
        let known = self.newest_failure;
        self.newest_failure = known.max(newest.map(|(at, _)| at));
        failures
            .into_iter()
            .filter(|(at, _)| Some(*at) > known && *at >= began)
            .map(|(_, message)| Failure::from_message(Arc::clone(message)))
            .collect()
    }

    /// For a group in which AWS will not even try to launch.
    pub fn condemn_all(&mut self, reason: &str) {
        for entry in &mut self.listed {
            entry.failure = Some(Failure { code: FailureCode::Configuration, message: reason.into() });
        }
    }

    /// Makes `ids` the first to go when the shortfall shrinks. Returns how many of them are listed.
    pub fn give_up(&mut self, ids: &HashSet<Arc<str>>) -> u32 {
        for entry in &mut self.listed {
            entry.unwanted = ids.contains(&entry.id);
        }
        self.listed.iter().filter(|entry| entry.unwanted).count() as u32
    }

    /// Hides as many of the unwanted as the minimum accounts for.
    pub fn hide_unwanted(&mut self, below_min: u32) {
        self.listed.retain(|entry| {
            let hides = entry.unwanted && self.hidden < below_min;
            self.hidden += u32::from(hides);
            !hides
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn failed(second: i64) -> Launch {
        Launch { at: at(second), instance: None, outcome: Outcome::Failed("InsufficientInstanceCapacity".into()) }
    }

    fn condemned(placeholders: &Placeholders) -> usize {
        placeholders.listed().iter().filter(|entry| entry.failure.is_some()).count()
    }

    #[test]
    fn only_failures_since_the_shortfall_began_condemn() {
        let mut placeholders = Placeholders::default();
        placeholders.fit("g", 2, 0, at(100));
        assert!(placeholders.judge(&[failed(90)], 0).is_empty());
        assert_eq!(condemned(&placeholders), 0);

        placeholders.fit("g", 3, 0, at(120));
        assert_eq!(placeholders.judge(&[failed(90), failed(110)], 0).len(), 1);
        assert_eq!(condemned(&placeholders), 2);
        assert!(placeholders.judge(&[failed(110)], 0).is_empty(), "a failure is reported once");
    }

    #[test]
    fn launches_under_way_are_spared() {
        let mut placeholders = Placeholders::default();
        placeholders.fit("g", 32, 0, at(100));
        placeholders.judge(&[failed(101)], 31);
        assert_eq!(condemned(&placeholders), 1);
    }

    #[test]
    fn a_failure_already_acted_on_does_not_condemn_the_next_try() {
        let mut placeholders = Placeholders::default();
        placeholders.fit("g", 1, 0, at(100));
        placeholders.judge(&[failed(101)], 0);
        let first = placeholders.listed()[0].id.clone();
        placeholders.fit("g", 0, 0, at(101));
        placeholders.fit("g", 1, 0, at(101));
        placeholders.judge(&[failed(101)], 0);
        assert_eq!(condemned(&placeholders), 0);
        assert_ne!(placeholders.listed()[0].id, first);
    }
}
