//! What we mean to do about a node. It is stored on the Node, so that any process can carry on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::threat::Threat;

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

    pub fn awaits_replacement(self) -> bool {
        self.stage == Stage::Replacing
    }
}
