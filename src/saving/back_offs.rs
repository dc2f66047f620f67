//! What a move has failed with, and until when that is left alone.
//!
//! This is stored in users' clusters: add fields with a default, and never rename one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::group::{GroupName, InstanceId};

pub const FIRST_BACK_OFF: Duration = Duration::from_mins(10);
/// Each failure in a row multiplies it by this, so that a move which can never work all but stops.
const BACK_OFF_FACTOR: u32 = 4;
pub const LONGEST_BACK_OFF: Duration = Duration::from_hours(24);

/// Whatever may have caused a failure.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Source(InstanceId),
    Sources(GroupName),
    Receiver(InstanceId),
    /// A source's group, and the node group that was launched into.
    Pair(GroupName, Arc<str>),
    Destination(Arc<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct BackOff {
    subject: Subject,
    why: String,
    /// Of the move that failed. `retry` goes by these.
    #[serde(default)]
    groups: BTreeSet<GroupName>,
    /// How long it is, if the next one is to be longer.
    seconds: u64,
    until: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<BackOff>", into = "Vec<BackOff>")]
pub struct BackOffs(BTreeMap<Subject, BackOff>);

pub struct Failure<'a> {
    pub why: &'a str,
    /// Those that the move was from and to.
    pub groups: BTreeSet<GroupName>,
    /// The length of a first back-off.
    pub least: Duration,
}

impl BackOffs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// None unless it is being left alone.
    pub fn why(&self, subject: &Subject, now: Timestamp) -> Option<&str> {
        Some(&self.0.get(subject).filter(|back_off| now < back_off.until)?.why)
    }

    /// It is no longer the next time, and leaves an earlier failure's count as it is.
    pub fn pause(&mut self, subject: Subject, why: &str, length: Duration, now: Timestamp) {
        let (seconds, until, groups) = match self.0.remove(&subject) {
            Some(earlier) => (earlier.seconds, earlier.until, earlier.groups),
            None => (0, now, BTreeSet::new()),
        };
        self.set(BackOff { subject, why: why.to_owned(), groups, seconds, until: until.max(after(now, length)) });
    }

    pub fn lengthen(&mut self, subject: Subject, failure: &Failure<'_>, now: Timestamp) {
        // Several sources of one move may be of one group.
        if self.why(&subject, now).is_none() {
            let earlier = Duration::from_secs(self.0.get(&subject).map_or(0, |earlier| earlier.seconds));
            let length = earlier.saturating_mul(BACK_OFF_FACTOR).clamp(failure.least, LONGEST_BACK_OFF);
            let (why, groups) = (failure.why.to_owned(), failure.groups.clone());
            self.set(BackOff { subject, why, groups, seconds: length.as_secs(), until: after(now, length) });
        }
    }

    /// Takes out those of moves from or to that group, and returns why they had failed.
    pub fn lift(&mut self, group: &str) -> BTreeSet<String> {
        self.0.extract_if(.., |_, back_off| back_off.groups.contains(group)).map(|(_, back_off)| back_off.why).collect()
    }

    pub fn forget_pairs_to(&mut self, has_worked: impl Fn(&Arc<str>) -> bool) {
        self.0.retain(|subject, _| !matches!(subject, Subject::Pair(_, to) if has_worked(to)));
    }

    /// The next failure of those counts as the first.
    pub fn forget_old(&mut self, now: Timestamp) {
        self.0.retain(|_, back_off| now < after(back_off.until, LONGEST_BACK_OFF));
    }

    /// Without the subjects that have only been paused. That is short, and in a shortage comes every few minutes.
    pub fn failures(&self) -> Self {
        self.0.values().filter(|back_off| back_off.seconds > 0).cloned().collect::<Vec<_>>().into()
    }

    /// Makes the same edits as led from `before` to `after`, and keeps the rest.
    pub fn follow(&mut self, before: &Self, after: &Self) {
        self.0.retain(|subject, _| after.0.contains_key(subject) || !before.0.contains_key(subject));
        for back_off in after.0.values().filter(|new| before.0.get(&new.subject) != Some(new)) {
            self.set(back_off.clone());
        }
    }

    fn set(&mut self, back_off: BackOff) {
        self.0.insert(back_off.subject.clone(), back_off);
    }
}

fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

impl From<Vec<BackOff>> for BackOffs {
    fn from(all: Vec<BackOff>) -> Self {
        Self(all.into_iter().map(|back_off| (back_off.subject.clone(), back_off)).collect())
    }
}

impl From<BackOffs> for Vec<BackOff> {
    fn from(all: BackOffs) -> Self {
        all.0.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

    fn to(name: &str) -> Subject {
        Subject::Destination(name.into())
    }

    fn breaking(group: &str) -> Failure<'static> {
        Failure { why: "it broke", groups: [group.into()].into(), least: FIRST_BACK_OFF }
    }

    fn failed(names: &[&str]) -> BackOffs {
        let mut all = BackOffs::default();
        for name in names {
            all.lengthen(to(name), &breaking(name), NOW);
        }
        all
    }

    #[test]
    fn our_edits_are_laid_over_another_installs() {
        let mut theirs = failed(&["ended", "theirs"]);
        theirs.follow(&failed(&["ended", "dropped by them"]), &failed(&["dropped by them", "new"]));
        assert_eq!(theirs, failed(&["new", "theirs"]));
    }

    #[test]
    fn a_shortage_between_two_failures_does_not_shorten_the_second() {
        let (mut all, minutes) = (failed(&["spot"]), |count| after(NOW, Duration::from_mins(count)));
        all.pause(to("spot"), "no capacity", Duration::from_mins(3), minutes(10));
        all.lengthen(to("spot"), &breaking("spot"), minutes(20));
        assert_eq!([59, 60].map(|count| all.why(&to("spot"), minutes(count))), [Some("it broke"), None]);
    }
}
