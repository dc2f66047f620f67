//! The conditions that hold now. Each goes into the journal when it starts and when it
//! ends, and never in between.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    journal::Journal,
    model::{
        decision::Decision,
        finding::{Finding, Severity},
    },
};

#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    /// None if it concerns the whole service.
    pub group: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

/// By group (empty for none), then by the topic of whoever reports them.
type Board = BTreeMap<String, BTreeMap<&'static str, Vec<Finding>>>;

pub struct Findings {
    board: Mutex<Board>,
    journal: Arc<Journal>,
}

impl Findings {
    pub(super) fn new(journal: Arc<Journal>) -> Self {
        Self { board: Mutex::default(), journal }
    }

    /// States all that now holds for this group under this topic.
    pub fn set(&self, group: Option<&str>, topic: &'static str, findings: impl IntoIterator<Item = Finding>) {
        let mut now = Vec::from_iter(findings);
        let mut seen = BTreeSet::new();
        now.retain(|finding| seen.insert((finding.code, finding.subject.clone())));
        let key = group.unwrap_or_default();
        let mut board = self.board.lock();
        let before = board.get_mut(key).and_then(|topics| topics.remove(topic)).unwrap_or_default();
        let [old, new] = [&before, &now].map(|list| list.iter().map(Finding::condition).collect::<BTreeSet<_>>());
        for finding in now.iter().filter(|finding| !old.contains(&finding.condition())) {
            self.record(group, Decision::Began(finding.clone()));
        }
        for ended in before.iter().filter(|one| one.severity != Severity::Note && !new.contains(&one.condition())) {
            self.record(group, Decision::Ended(ended.clone()));
        }
        if !now.is_empty() {
            board.entry(key.to_owned()).or_default().insert(topic, now);
        } else if board.get(key).is_some_and(BTreeMap::is_empty) {
            board.remove(key);
        }
    }

    /// As [`Self::set`], for every group at once.
    pub fn set_for_all(&self, topic: &'static str, mut findings: BTreeMap<String, Vec<Finding>>) {
        for (group, _) in self.board.lock().iter().filter(|(_, topics)| topics.contains_key(topic)) {
            findings.entry(group.clone()).or_default();
        }
        for (group, findings) in findings {
            self.set(Some(group.as_str()).filter(|name| !name.is_empty()), topic, findings);
        }
    }

    /// Drops all that held for a group that is gone.
    pub fn forget(&self, group: &str) {
        self.board.lock().remove(group);
    }

    pub fn current(&self) -> Vec<Notice> {
        let mut notices = Vec::new();
        for (group, topics) in self.board.lock().iter() {
            let group = Some(group).filter(|name| !name.is_empty());
            notices.extend(
                topics.values().flatten().map(|finding| Notice { group: group.cloned(), finding: finding.clone() }),
            );
        }
        notices
    }

    fn record(&self, group: Option<&str>, decision: Decision) {
        self.journal.record(group.map(Into::into), decision);
    }
}
