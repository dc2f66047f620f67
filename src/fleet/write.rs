//! What the autoscaler asks of a group, and the writes that come of it.

use std::{collections::HashSet, sync::Arc};

use tokio::time::Instant;

use super::{
    cloud::CloudError,
    group::{InstanceId, ZoneName},
    offer::Part,
    plan::Refusal,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rpc {
    IncreaseSize,
    DecreaseTargetSize,
    DeleteNodes,
    /// No call of the autoscaler's: we ask this ourselves, for a node that AWS is going to take.
    Drain,
    /// Nor is this, which lowers a group by what was written off.
    WriteOff,
    /// Nor this, which makes room that an earlier process's write took.
    TakeOver,
}

#[derive(Debug)]
pub struct Request {
    pub call: CallId,
    pub rpc: Rpc,
    pub ask: Ask,
    /// Shortly before the caller's deadline. Nothing is sent for it from then on.
    pub send_by: Instant,
    /// When the autoscaler began to use this process. Another may have written until then.
    pub took_over: Instant,
}

/// Counts are in nodes.
#[derive(Debug)]
pub enum Ask {
    Increase {
        nodes: u32,
        part: Part,
    },
    /// Grows the group by as much as this member counts for.
    Replace {
        instance: InstanceId,
        part: Part,
    },
    Decrease(u32),
    /// Lowers the group by its write-off, if this is still the moment for that.
    EndWriteOff,
    Delete {
        instances: Vec<InstanceId>,
        placeholders: HashSet<Arc<str>>,
    },
}

/// Why a request was not carried out, or not all of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unmet {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Aws(#[from] CloudError),
    #[error("{instance} was not terminated: {error}")]
    NotTerminated { instance: InstanceId, error: CloudError },
    #[error("too little of the call's deadline was left to send the write")]
    OutOfTime,
}

/// One call that changes a group. Its desired capacity goes one size `to` another, in capacity units.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub from: u32,
    pub to: u32,
    /// The instances to terminate. With none, it is a resize.
    pub instances: Vec<InstanceId>,
    /// Where to launch the difference, for a resize that is a launch.
    pub zone: Option<ZoneName>,
    pub reason: Reason,
    /// The call that led to it.
    pub rpc: Rpc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    MoreNodes,
    GivenBack,
    NodeDeleted,
    MakeRoom,
    CoverLaunch,
    Replacement,
    Replaced,
}

impl Rpc {
    pub fn name(self) -> &'static str {
        match self {
            Self::IncreaseSize => "IncreaseSize",
            Self::DecreaseTargetSize => "DecreaseTargetSize",
            Self::DeleteNodes => "DeleteNodes",
            Self::Drain => "Drain",
            Self::WriteOff => "WriteOff",
            Self::TakeOver => "TakeOver",
        }
    }
}

impl Write {
    pub fn resize(from: u32, to: u32, reason: Reason, rpc: Rpc) -> Self {
        Self { from, to, instances: Vec::new(), zone: None, reason, rpc }
    }

    pub fn is_resize(&self) -> bool {
        self.instances.is_empty()
    }

    /// A terminate does not if the group has a surplus.
    pub fn decrements(&self) -> bool {
        self.to < self.from
    }
}

impl Reason {
    /// Such a write is a guard's, and does no harm if it is sent twice.
    pub fn makes_room(self) -> bool {
        matches!(self, Self::MakeRoom | Self::CoverLaunch)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::MoreNodes => "the autoscaler asked for more nodes",
            Self::GivenBack => "the autoscaler gave back nodes that had not launched",
            Self::NodeDeleted => "the autoscaler deleted the node",
            Self::MakeRoom => "a write of ours left too little room for the group's members and launches",
            Self::CoverLaunch => "the desired capacity must cover what we launched",
            Self::Replacement => "AWS is going to take a node",
            Self::Replaced => "the node was replaced and drained",
        }
    }
}
