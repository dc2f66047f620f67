//! What the plan wants done for one instance, and what came of it.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{
    later,
    pods::{Pass, Rules, Workload},
};
use crate::{
    model::{
        drain_record::{Marks, Record},
        group::{InstanceId, Part},
        owner::Baseline,
        write::{Reason, ScaleError},
    },
    ports::cloud::CloudResult,
    rolling::{canary::Exam, verdict::Verdict},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Reads the Node's marks.
    ReadMarks,
    /// If the Node has the marks `from`, gives it the record `to`, and cordons or opens it to fit.
    Mark {
        from: Marks,
        to: Option<Box<Record>>,
    },
    /// Looks at what runs on the Node. A cache will do unless `is_fresh`.
    Inspect {
        is_fresh: bool,
    },
    /// One pass over the Node's pods.
    Evict(Rules),
    /// Makes sure that the instance has no Node.
    FindNode,
    /// Nothing is sent after `within`.
    Replace {
        part: Part,
        within: SignedDuration,
    },
    /// Each of these instances is terminated only if it still has no pod to lose.
    GiveBack {
        instances: Vec<InstanceId>,
        placeholders: HashSet<Arc<str>>,
    },
    Terminate {
        reason: Reason,
        within: SignedDuration,
    },
    /// Leaves a drained instance for AWS to take, although it has been replaced.
    LeaveSpare,
    /// Looks at the Nodes of these names, and at the owners of the old node's pods.
    Examine {
        canaries: Vec<Arc<str>>,
        baseline: Option<Baseline>,
    },
    /// Stores it, for every process to go by.
    Judge(Verdict),
    Heartbeat(String),
    CompleteHook(String, Completion),
}

/// Why a hook is completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    Drained,
    GivenUp,
    /// A launch hook's instance has a Ready Node.
    Launched,
}

/// None stands for a call that failed, which has been reported where it did.
#[derive(Debug)]
pub enum Outcome {
    Marks(Option<Marks>),
    Inspected(Option<Workload>),
    Evicted(Option<Pass>),
    NodeSought { is_absent: bool },
    Replaced(Result<(), ScaleError>),
    GivenBack(Result<(), ScaleError>),
    Terminated(Reason, Result<(), ScaleError>),
    SpareLeft,
    Examined(Option<Exam>),
    Judged(Option<Verdict>),
    Heartbeat(String, CloudResult<()>),
    HookCompleted(String, Completion, CloudResult<()>),
}

/// One kind of call: at most one is out at a time, and the next may have to wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lane {
    pub is_busy: bool,
    rests_until: Option<Timestamp>,
}

impl Action {
    /// Whether only the holder of the Lease may go on with it.
    pub fn resizes(&self) -> bool {
        matches!(self, Self::Replace { .. } | Self::GiveBack { .. } | Self::Terminate { .. })
    }
}

impl Lane {
    pub fn is_free(self, now: Timestamp) -> bool {
        !self.is_busy && self.rests_until.is_none_or(|until| until <= now)
    }

    pub fn resting(seconds: i64, now: Timestamp) -> Self {
        Self { is_busy: false, rests_until: Some(later(now, SignedDuration::from_secs(seconds))) }
    }
}
