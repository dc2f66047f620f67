//! Capacity that a group was asked for and has not launched.

use std::{cmp::Reverse, collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::verdict::TIME_TO_ACT;
use crate::model::{launch::Failure, provider_id};

/// A mistyped desired capacity must not exhaust our memory or the client's 4 MiB.
pub(super) const MAX_LISTED: usize = 5_000;
/// AWS has most often launched a node, or failed to, by then.
const NEW_FOR: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Placeholder {
    /// Never used again, across restarts too.
    pub id: Arc<str>,
    pub failure: Option<Failure>,
    /// Only failures after this count against it.
    since: Instant,
    created: Instant,
    /// From this time on, so do the failures that a write-off has met. AWS backs off, and may not try for this one.
    inherits_from: Option<Instant>,
    /// The autoscaler has asked for this one to go.
    unwanted: bool,
}

impl Placeholder {
    /// `owner` is the id of a node group.
    pub(super) fn new(token: u128, owner: &str, since: Instant, now: Instant) -> Self {
        let id = provider_id::placeholder(token, owner).into();
        Self { id, failure: None, since, created: now, inherits_from: None, unwanted: false }
    }

    pub(super) fn since(&self) -> Instant {
        self.since
    }

    pub fn created(&self) -> Instant {
        self.created
    }

    pub fn is_new_and_undecided(&self, now: Instant) -> bool {
        self.failure.is_none() && now < self.created + NEW_FOR
    }
}

/// Up to that many, the failed ones first.
pub fn to_give_back(listed: &[Placeholder], nodes: u32) -> HashSet<Arc<str>> {
    let (failed, others): (Vec<_>, Vec<_>) = listed.iter().partition(|entry| entry.failure.is_some());
    failed.iter().chain(&others).take(nodes as usize).map(|entry| entry.id.clone()).collect()
}

/// When AWS tries to launch for a new placeholder.
#[derive(Clone, Copy, Debug)]
pub enum Trying {
    Afresh,
    /// It has been failing to fill a write-off, and the group has just been raised.
    PerhapsAgain,
    WhenItsBackOffEnds,
}

#[derive(Debug)]
pub struct Placeholders {
    /// Oldest first.
    listed: Vec<Placeholder>,
    next_token: u128,
}

impl Placeholders {
    /// Ids count up from `seed`, which should be random.
    pub fn new(seed: u128) -> Self {
        Self { listed: Vec::new(), next_token: seed }
    }

    pub fn listed(&self) -> &[Placeholder] {
        &self.listed
    }

    pub fn next_token(&self) -> u128 {
        self.next_token
    }

    /// When the shortfall began.
    pub fn since(&self) -> Option<Instant> {
        self.listed.iter().map(|entry| entry.since).min()
    }

    /// When the shortfall began that AWS has given up on, if it has.
    pub fn condemned_since(&self) -> Option<Instant> {
        self.listed.iter().filter(|entry| entry.failure.is_some()).map(|entry| entry.since).min()
    }

    pub fn creations(&self) -> impl Iterator<Item = Instant> {
        self.listed.iter().map(|entry| entry.created)
    }

    /// Lists `nodes` of them. New ones stand for a shortfall that began after `since`.
    pub fn fit(&mut self, group: &str, nodes: u32, since: Instant, aws: Trying, now: Instant) {
        let wanted = (nodes as usize).min(MAX_LISTED);
        if self.listed.len() > wanted {
            // The unwanted go first. What has launched is more likely one that had not failed.
            self.listed.sort_by_key(|entry| (entry.unwanted, entry.failure.is_none(), Reverse(entry.created)));
            self.listed.truncate(wanted);
            self.listed.sort_by_key(|entry| entry.created);
        }
        let inherits_from = match aws {
            Trying::Afresh => None,
            Trying::PerhapsAgain => Some(now + TIME_TO_ACT),
            Trying::WhenItsBackOffEnds => Some(now),
        };
        while self.listed.len() < wanted {
            self.listed.push(Placeholder { inherits_from, ..Placeholder::new(self.next_token, group, since, now) });
            self.next_token = self.next_token.wrapping_add(1);
        }
    }

    /// Gives each the `verdict` on a shortfall as old as it is, except the newest `under_way` of them.
    pub fn judge(
        &mut self,
        under_way: u32,
        verdict: impl Fn(Instant) -> Option<Failure>,
        inherited: Option<&Failure>,
        now: Instant,
    ) {
        let condemnable = self.listed.len().saturating_sub(under_way as usize);
        let (judged, spared) = self.listed.split_at_mut(condemnable);
        for alike in judged.chunk_by_mut(|a, b| a.since == b.since) {
            let failure = alike.first().and_then(|entry| verdict(entry.since));
            for entry in alike {
                let inherited = inherited.filter(|_| entry.inherits_from.is_some_and(|from| from <= now));
                entry.failure = failure.as_ref().or(inherited).cloned();
            }
        }
        for entry in spared {
            entry.failure = None;
        }
    }

    /// Makes `ids` the first to go when the shortfall shrinks.
    pub fn give_up(&mut self, ids: &HashSet<Arc<str>>) {
        for entry in &mut self.listed {
            entry.unwanted = ids.contains(&entry.id);
        }
    }

    /// Takes up to `most` of `ids` off the list, the oldest first.
    pub(super) fn take(&mut self, ids: &HashSet<Arc<str>>, most: u32) -> Vec<Placeholder> {
        self.listed.extract_if(.., |entry| ids.contains(&entry.id)).take(most as usize).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn condemned(placeholders: &mut Placeholders, failed_at: Instant, under_way: u32) -> usize {
        placeholders.judge(
            under_way,
            |since| (failed_at > since).then(|| Failure::from_message("no".into())),
            None,
            failed_at,
        );
        placeholders.listed().iter().filter(|entry| entry.failure.is_some()).count()
    }

    #[test]
    fn only_failures_since_its_own_shortfall_began_condemn_a_placeholder() {
        let (mut placeholders, start) = (Placeholders::new(0), Instant::now());
        let at = |second| start + Duration::from_secs(second);
        placeholders.fit("g", 2, at(100), Trying::Afresh, at(100));
        placeholders.fit("g", 3, at(120), Trying::Afresh, at(120));
        assert_eq!([90, 110, 130].map(|second| condemned(&mut placeholders, at(second), 0)), [0, 2, 3]);
    }

    #[test]
    fn launches_under_way_are_spared() {
        let (mut placeholders, now) = (Placeholders::new(0), Instant::now());
        placeholders.fit("g", 32, now, Trying::Afresh, now);
        assert_eq!(condemned(&mut placeholders, now + Duration::from_secs(1), 31), 1);
    }

    #[test]
    fn an_id_is_never_used_again() {
        let (mut placeholders, now) = (Placeholders::new(u128::MAX), Instant::now());
        placeholders.fit("g", 1, now, Trying::Afresh, now);
        let first = placeholders.listed()[0].id.clone();
        placeholders.fit("g", 0, now, Trying::Afresh, now);
        placeholders.fit("g", 1, now, Trying::Afresh, now);
        assert_ne!(placeholders.listed()[0].id, first);
    }
}
