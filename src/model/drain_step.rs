//! What the journal is told of a drain.

use std::sync::Arc;

use jiff::Timestamp;

use super::group::InstanceId;

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub instance: InstanceId,
    pub node: Option<Arc<str>>,
    /// The name of a cause or of a policy's reason, or `launch` for a launch hook.
    pub cause: &'static str,
    pub step: Step,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Step {
    #[error("AWS is going to take the instance, by {0:.0}")]
    Noticed(Timestamp),
    #[error("AWS recommends moving off the instance")]
    Recommended,
    #[error("dry run: would drain the node")]
    WouldDrain,
    #[error("put the drain off, as the node or one of its pods is not to be disturbed")]
    Postponed,
    #[error("asked the group for a replacement")]
    Replaced,
    #[error("no replacement: {0}")]
    NotReplaced(String),
    #[error("cordoned the Node")]
    Cordoned,
    #[error("an eviction was refused, and is tried again: {0}")]
    Blocked(String),
    #[error("deleted pods, as time has run out: {0}")]
    PodsDeleted(String),
    #[error("the Node is drained")]
    Drained,
    #[error("opened the Node again")]
    Reopened,
    #[error("terminated the instance, for its group to replace")]
    Retired,
    #[error("left the instance for AWS to take, so the group will have a spare node")]
    SpareLeft,
    #[error("restarted {0}, so that its only pod has a successor before it goes")]
    Restarted(String),
    #[error("its replacement has held as the canary")]
    CanaryPassed,
    #[error("its replacement has failed as the canary, so the roll is halted: {0}")]
    CanaryFailed(String),
    #[error("began a move that saves money: {0}")]
    MoveBegan(String),
    #[error("undid the move: {0}")]
    MoveUndone(String),
    #[error("the pods are moved back: {0}")]
    MoveReversed(String),
    #[error("completed the hook {0}")]
    HookCompleted(String),
    #[error("completed the hook {0}, with the Node not known to be drained")]
    HookGivenUp(String),
}

/// Every value of [`Progress::cause`].
pub const CAUSES: [&str; 12] = [
    "rebalance",
    "maintenance",
    "termination",
    "reclaim",
    "stopping",
    "launch",
    "outdated",
    "old",
    "broken",
    "requested",
    "surplus",
    "cheaper",
];

impl Step {
    /// One of each, so that its counter can begin at zero.
    pub fn all() -> [Self; 21] {
        let text = String::new;
        [
            Self::Noticed(Timestamp::UNIX_EPOCH),
            Self::Recommended,
            Self::WouldDrain,
            Self::Postponed,
            Self::Replaced,
            Self::NotReplaced(text()),
            Self::Cordoned,
            Self::Blocked(text()),
            Self::PodsDeleted(text()),
            Self::Drained,
            Self::Reopened,
            Self::Retired,
            Self::SpareLeft,
            Self::Restarted(text()),
            Self::CanaryPassed,
            Self::CanaryFailed(text()),
            Self::MoveBegan(text()),
            Self::MoveUndone(text()),
            Self::MoveReversed(text()),
            Self::HookCompleted(text()),
            Self::HookGivenUp(text()),
        ]
    }

    /// The reason of its Event, and its label in the metric. These are a public interface.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Noticed(_) => "InterruptionNoticed",
            Self::Recommended => "RebalanceRecommended",
            Self::WouldDrain => "WouldDrain",
            Self::Postponed => "DrainPostponed",
            Self::Replaced => "ReplacementRequested",
            Self::NotReplaced(_) => "NotReplaced",
            Self::Cordoned => "NodeClosed",
            Self::Blocked(_) => "EvictionBlocked",
            Self::PodsDeleted(_) => "PodsDeleted",
            Self::Drained => "NodeDrained",
            Self::Reopened => "NodeReopened",
            Self::Retired => "InstanceRetired",
            Self::SpareLeft => "SpareLeft",
            Self::Restarted(_) => "RolloutRestarted",
            Self::CanaryPassed => "CanaryPassed",
            Self::CanaryFailed(_) => "CanaryFailed",
            Self::MoveBegan(_) => "MoveBegan",
            Self::MoveUndone(_) => "MoveUndone",
            Self::MoveReversed(_) => "MoveReversed",
            Self::HookCompleted(_) => "HookCompleted",
            Self::HookGivenUp(_) => "HookGivenUp",
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(
            self,
            Self::NotReplaced(_)
                | Self::PodsDeleted(_)
                | Self::HookGivenUp(_)
                | Self::CanaryFailed(_)
                | Self::MoveReversed(_)
        )
    }
}
