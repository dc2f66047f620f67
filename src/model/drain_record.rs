//! What we mean to do about a node, and how far we are. It is stored on the Node, so that any process can carry on.
//!
//! Release 0.2.0 reads the first five fields, and takes a value that it does not know for no record at all. It would
//! then leave the Node cordoned. So add no value to them: whatever is new goes into a new field, with a default.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    group::{GroupName, InstanceId},
    is_default,
    owner::Baseline,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub cause: Cause,
    pub deadline: Timestamp,
    pub stage: Stage,
    /// When that stage began.
    pub since: Timestamp,
    pub replacement: Replacement,
    /// For when the instance is no longer in the group's list. None in a record of 0.2.0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<GroupName>,
    /// The fingerprint of the install that keeps it. For when that no longer manages the group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub install: Option<Arc<str>>,
    /// When its group began to wait for our hook.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook_began: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub asked: Option<Timestamp>,
    /// The group's desired capacity then, which tells whether a request that got no answer was sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub desired_before: Option<u32>,
    /// Its own replacement. In a group with weights, that can be several smaller instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaced_by: Vec<InstanceId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<ReplacementFailure>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cordoned: Option<Timestamp>,
    /// Its pods still get traffic through it, although it is cordoned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_load_balancers: bool,
    /// Its scheduled event is known to end the instance. Any other is taken for a reboot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retires: bool,
    /// It is marked to be kept, or has local volumes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
    /// If a policy replaces it. Its cause is then `Rebalance` with a deadline in the past, which 0.2.0 lets go of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roll: Option<RollRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RollRecord {
    pub reason: Reason,
    /// The fingerprint of the target that the node differs from, if it does.
    #[serde(skip_serializing_if = "is_default")]
    pub target: Option<Arc<str>>,
    /// If its replacement is the first of that target.
    #[serde(skip_serializing_if = "is_default")]
    pub canary: Option<Canary>,
    /// What AWS has launched for it in other zones. The group has grown by each.
    #[serde(skip_serializing_if = "is_default")]
    pub strays: Vec<InstanceId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Canary {
    /// The target's, if they are new.
    pub images: Option<Arc<str>>,
    /// None until the first eviction is near.
    pub baseline: Option<Baseline>,
    /// The old node's pods have gone, and only the verdict is awaited.
    pub has_all_pods: bool,
}

/// Why a policy replaces a node, the most urgent first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    /// We launched it, and do not want it: a canary that has failed, or a node in the wrong zone.
    Surplus,
    Broken,
    Requested,
    #[default]
    Outdated,
    Old,
    /// Its pods are moving to nodes that cost less.
    Cheaper,
}

/// The mildest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    #[default]
    Rebalance,
    Maintenance,
    /// By its group, which waits for a hook of ours.
    Termination,
    Reclaim,
    Stopping,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    #[default]
    Waiting,
    /// It waits for a mark that asks not to disturb it.
    Postponed,
    /// It waits for its replacement to take pods.
    Replacing,
    /// From here on the Node is cordoned and tainted.
    Draining,
    Drained,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    #[default]
    Unasked,
    /// Stored before we ask, so that nobody asks again until reads show that nothing came of it.
    Asked,
    /// The group has grown by it.
    Bought,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacementFailure {
    pub message: String,
    pub count: u32,
    /// When the replacement that failed had been asked for.
    pub asked: Option<Timestamp>,
    pub retry_at: Timestamp,
    /// It was a canary that was launched, and failed before a pod was evicted for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub never_joined: bool,
}

/// What a Node has of ours.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Boxed, as few Nodes have one.
    pub record: Option<Box<Record>>,
    /// It is cordoned and has our taint, whatever the record says.
    pub is_cordoned: bool,
}

impl Marks {
    /// Cordoned if the record asks for that.
    pub fn fitting(record: Option<Box<Record>>) -> Self {
        Self { is_cordoned: record.as_deref().is_some_and(Record::needs_a_cordon), record }
    }
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rebalance => "rebalance",
            Self::Maintenance => "maintenance",
            Self::Termination => "termination",
            Self::Reclaim => "reclaim",
            Self::Stopping => "stopping",
        }
    }
}

impl Reason {
    /// A label of metrics, and a value in JSON. These are a public interface.
    pub fn name(self) -> &'static str {
        match self {
            Self::Surplus => "surplus",
            Self::Broken => "broken",
            Self::Requested => "requested",
            Self::Outdated => "outdated",
            Self::Old => "old",
            Self::Cheaper => "cheaper",
        }
    }

    /// Many such nodes come due together, and any of them may go first.
    pub fn is_routine(self) -> bool {
        matches!(self, Self::Outdated | Self::Old)
    }
}

impl Record {
    /// Of its reason, or else of its cause.
    pub fn name(&self) -> &'static str {
        self.reason().map_or(self.cause.name(), Reason::name)
    }

    pub fn reason(&self) -> Option<Reason> {
        self.roll.as_ref().map(|roll| roll.reason)
    }

    pub fn canary(&self) -> Option<&Canary> {
        self.roll.as_ref()?.canary.as_ref()
    }

    pub fn strays(&self) -> &[InstanceId] {
        self.roll.as_ref().map_or(&[], |roll| &roll.strays)
    }

    /// The instances that the group has grown by for it.
    pub fn launched(&self) -> impl Iterator<Item = &InstanceId> {
        self.replaced_by.iter().chain(self.strays())
    }

    /// Whether it is being replaced or drained. A surplus node takes no capacity with it, and does not count.
    pub fn is_under_way(&self) -> bool {
        (self.stage >= Stage::Replacing || !self.strays().is_empty()) && self.reason() != Some(Reason::Surplus)
    }

    pub fn is_rolling(&self) -> bool {
        self.roll.is_some() && self.is_under_way()
    }

    /// Any process can tell that a node is due for a policy, so one that only waits has no record on its Node.
    pub fn is_worth_storing(&self) -> bool {
        self.roll.is_none() || self.stage >= Stage::Replacing || self.is_under_way() || self.failure.is_some()
    }

    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        self.failure.as_ref().is_some_and(|failure| now < failure.retry_at)
    }

    pub fn needs_a_cordon(&self) -> bool {
        self.stage >= Stage::Draining
    }

    /// None also while a drained node only waits for its reboot, or for the verdict on its canary.
    pub fn draining_since(&self) -> Option<Timestamp> {
        let awaits_its_reboot = self.cause == Cause::Maintenance && !self.retires && self.stage == Stage::Drained;
        let awaits_a_verdict = self.canary().is_some_and(|canary| canary.has_all_pods);
        (self.needs_a_cordon() && !awaits_its_reboot && !awaits_a_verdict).then(|| self.cordoned.unwrap_or(self.since))
    }

    /// The time of the scheduled event that it has yet to be replaced for.
    pub fn unmet_deadline(&self) -> Option<Timestamp> {
        let has_to_go = self.cause == Cause::Maintenance && (self.retires || !self.keep);
        (has_to_go && self.stage < Stage::Drained).then_some(self.deadline)
    }

    /// Whether the replacement that it has now has failed, and has yet to be given back.
    pub fn has_failed(&self) -> bool {
        self.asked.is_some() && self.failure.as_ref().is_some_and(|failure| failure.asked == self.asked)
    }

    pub fn move_to(&mut self, stage: Stage, now: Timestamp) {
        if self.stage != stage {
            (self.stage, self.since) = (stage, now);
        }
        self.cordoned = self.needs_a_cordon().then(|| self.cordoned.unwrap_or(self.since));
        self.in_load_balancers &= self.needs_a_cordon();
    }

    pub fn forget_the_replacement(&mut self) {
        (self.replacement, self.asked, self.replaced_by) = (Replacement::Unasked, None, Vec::new());
        self.desired_before = None;
    }
}
