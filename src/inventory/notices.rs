//! The conditions that hold now. Each is logged when it starts and when it
//! ends, and never in between.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::broadcast;
use tracing::{debug, info, warn};

use crate::fleet::finding::{Finding, Severity};

/// Nobody may be listening, and a slow listener must not hold us up.
const FEED_CAPACITY: usize = 256;

#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    /// None if it concerns the whole service.
    pub group: Option<String>,
    #[serde(flatten)]
    pub finding: Finding,
}

#[derive(Clone, Debug)]
pub enum Happening {
    Began(Notice),
    Terminated { group: String, instance: String },
}

/// By group (empty for none), then by the topic of whoever reports them.
type Board = BTreeMap<String, BTreeMap<&'static str, Vec<Finding>>>;

pub struct Notices {
    board: Mutex<Board>,
    feed: broadcast::Sender<Happening>,
}

impl Default for Notices {
    fn default() -> Self {
        Self { board: Mutex::default(), feed: broadcast::Sender::new(FEED_CAPACITY) }
    }
}

impl Notices {
    /// States all that now holds for this group under this topic.
    pub fn set(&self, group: Option<&str>, topic: &'static str, findings: impl IntoIterator<Item = Finding>) {
        let mut now: Vec<Finding> = Vec::new();
        for finding in findings {
            if !now.iter().any(|other| other.is_same_condition(&finding)) {
                now.push(finding);
            }
        }
        let key = group.unwrap_or_default();
        let mut board = self.board.lock();
        let before = board.get_mut(key).and_then(|topics| topics.remove(topic)).unwrap_or_default();
        let lacks = |list: &[Finding], finding: &Finding| !list.iter().any(|other| other.is_same_condition(finding));
        for finding in now.iter().filter(|finding| lacks(&before, finding)) {
            self.announce_start(group, finding);
        }
        for ended in before.iter().filter(|old| old.severity != Severity::Note && lacks(&now, old)) {
            info!(
                group,
                code = ended.code,
                subject = Some(ended.subject.as_str()).filter(|text| !text.is_empty()),
                "condition ended"
            );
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

    pub fn subscribe(&self) -> broadcast::Receiver<Happening> {
        self.feed.subscribe()
    }

    pub fn publish(&self, happening: Happening) {
        let _ = self.feed.send(happening);
    }

    fn announce_start(&self, group: Option<&str>, finding: &Finding) {
        let Finding { code, cause, fix, .. } = finding;
        if finding.severity == Severity::Note {
            debug!(group, code, fix, "{cause}");
        } else {
            warn!(group, code, fix, "{cause}");
            self.publish(Happening::Began(Notice { group: group.map(str::to_owned), finding: finding.clone() }));
        }
    }
}

/// How a failed call is put to the operator. `loss` says what we do without it.
pub fn call_failed(error: &crate::fleet::cloud::CloudError, loss: &str) -> Finding {
    use crate::fleet::cloud::ErrorKind;
    let (code, fix) = match error.kind {
        ErrorKind::Denied => ("AwsDenied", format!("allow {} in the IAM policy", error.operation)),
        ErrorKind::Credentials => {
            ("AwsCredentials", "check the credentials: IRSA, EKS Pod Identity, keys or an instance role".into())
        }
        _ => ("AwsFailing", "check the network, the endpoint and AWS's health; no restart is needed".into()),
    };
    Finding::warning(code, format!("{error}; {loss}"), fix).about(error.operation)
}
