//! What we mean to do about a node. It is stored on the Node, so that any process can carry on.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::threat::{Cause, Threat};

/// This long before a deadline, the pods that are left are deleted, whatever their budgets say.
const LAST_RESORT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    #[serde(flatten)]
    pub threat: Threat,
    pub stage: Stage,
    /// When that stage began.
    pub since: Timestamp,
    pub replacement: Replacement,
}

/// A threat that leaves us no choice of moment goes straight to `Draining`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// For its turn in the group. The Node is open.
    Waiting,
    /// For pods that must not be disturbed. The Node is cordoned, so that no more come.
    Postponed,
    /// For its replacement to be ready.
    Replacing,
    /// The Node is closed, and its pods are being evicted.
    Draining,
    Drained,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    Unasked,
    /// Stored before we ask, so that nobody asks twice. It stays if we never learn the answer.
    Asked,
    /// The group has grown by it.
    Bought,
    Refused,
}

impl Intent {
    pub fn is_closed(self) -> bool {
        self.stage >= Stage::Draining
    }

    /// An event that had begun when we heard of it gives no moment to beat, so its pods are only evicted.
    pub fn needs_the_last_resort(self, now: Timestamp) -> bool {
        let was_late = self.threat.cause == Cause::Maintenance && self.since > self.threat.deadline;
        self.threat.strikes_within(LAST_RESORT, now) && !was_late
    }
}
