//! What the autoscaler asks of a group, and the writes that come of it.

use std::{collections::HashSet, sync::Arc};

use tokio::time::Instant;

use super::{
    cloud_error::CloudError,
    group::{InstanceId, Part, ZoneName},
    refusal::Refusal,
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
    /// No call of the autoscaler's: we ask this ourselves, for a node that has to go.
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
    /// Grows the group for a move. The autoscaler is told of each node only once it has launched.
    MoveLaunch {
        nodes: u32,
        part: Part,
    },
    Decrease(u32),
    /// Lowers the group by its write-off, if this is still the moment for that.
    EndWriteOff,
    /// Lowers the group by up to this many missing nodes now, since no process will be there to choose a moment.
    Lower(u32),
    Delete {
        instances: Vec<InstanceId>,
        placeholders: HashSet<Arc<str>>,
    },
    /// Ends one member for a disruption. Only for [`Reason::Retired`] does the group keep its size.
    Terminate {
        instance: InstanceId,
        reason: Reason,
    },
}

/// Why a request was not carried out, or not all of it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScaleError {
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
    pub action: Action,
    pub reason: Reason,
    /// The call that led to it.
    pub rpc: Rpc,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Resize,
    /// Launches the difference in that zone.
    Launch(ZoneName),
    /// Terminates the instance, and lowers the group by it.
    Terminate(InstanceId),
    /// Terminates the instance, and leaves the size alone. The group replaces it, unless it had a surplus.
    Retire(InstanceId),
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
    Retired,
    NeverJoined,
    Cheaper,
    Moved,
}

impl Rpc {
    pub const ALL: [Self; 6] =
        [Self::IncreaseSize, Self::DecreaseTargetSize, Self::DeleteNodes, Self::Drain, Self::WriteOff, Self::TakeOver];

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
        Self { from, to, action: Action::Resize, reason, rpc }
    }

    /// The one that it terminates.
    pub fn instance(&self) -> Option<&InstanceId> {
        match &self.action {
            Action::Terminate(instance) | Action::Retire(instance) => Some(instance),
            Action::Resize | Action::Launch(_) => None,
        }
    }

    /// The one that it launches in.
    pub fn zone(&self) -> Option<&ZoneName> {
        if let Action::Launch(zone) = &self.action { Some(zone) } else { None }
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
            Self::GivenBack => "nodes that had not launched were given back",
            Self::NodeDeleted => "the autoscaler deleted the node",
            Self::MakeRoom => "a write of ours left too little room for the group's members and launches",
            Self::CoverLaunch => "the desired capacity must cover what we launched",
            Self::Replacement => "a node is to be replaced",
            Self::Replaced => "the node was replaced and drained",
            Self::Retired => "the node was drained, and its group is to replace it",
            Self::NeverJoined => "the replacement never took pods",
            Self::Cheaper => "pods are to move here from a node that costs more",
            Self::Moved => "the node's pods have moved to nodes that cost less",
        }
    }
}
