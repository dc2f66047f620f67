//! What we did about a group or found out about it, and why. Logs, Events and metrics are all made from these.

use std::sync::Arc;

use super::{
    cloud_error::CloudError,
    drain_step::Progress,
    finding::Finding,
    group::{InstanceId, Part, ZoneName},
    launch::Failure,
    refusal::Refusal,
    restriction::Restriction,
    write::{Rpc, Write},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// AWS accepted the write.
    Wrote {
        write: Write,
        request_id: Option<String>,
    },
    /// AWS has answered a launch in one zone, with these instances.
    Launched {
        write: Write,
        instances: Vec<InstanceId>,
        request_id: Option<String>,
    },
    /// An increase got this many nodes that were on their way already.
    Claimed {
        part: Part,
        nodes: u32,
    },
    /// The autoscaler gave this many nodes back, and the desired capacity stays for now.
    WrittenOff {
        rpc: Rpc,
        nodes: u32,
    },
    /// An increase of this many fitted into the write-off.
    Reused(u32),
    /// With `--dry-run`.
    WouldWrite(Write),
    /// AWS refused the write, or its answer was lost.
    NotConfirmed {
        write: Write,
        error: CloudError,
    },
    /// A read has shown what became of a write whose answer was lost.
    Settled {
        instance: Option<InstanceId>,
        happened: bool,
    },
    Refused {
        about: Subject,
        reason: Refusal,
    },
    /// A request, or the rest of one, was never sent.
    Dropped {
        about: Subject,
        reason: DropReason,
    },
    ReadFailed {
        rpc: Rpc,
        error: CloudError,
    },
    /// A guard ended without having seen that the group has room.
    GuardFailed {
        reason: GuardFailure,
    },
    Protected {
        instances: Vec<InstanceId>,
        request_id: Option<String>,
    },
    /// We took off the protection that we had put on.
    Unprotected {
        instances: Vec<InstanceId>,
        reason: String,
        request_id: Option<String>,
    },
    LaunchFailed(Failure),
    Drain(Progress),
    /// This replica has begun to drain, or has stopped.
    DrainLease {
        is_held: bool,
    },
    /// A new member shows in a read.
    Joined {
        instance: InstanceId,
        instance_type: Arc<str>,
        zone: ZoneName,
    },
    /// A member is leaving, and we did not terminate it for a scale-down.
    TakenByOthers(InstanceId),
    ResizedByOthers {
        from: u32,
        to: u32,
    },
    ConfigReloaded,
    /// The config file pauses or caps the group otherwise than before.
    Limited(Restriction),
    GroupGone,
    GroupMadeAnew,
    Began(Finding),
    Ended(Finding),
}

/// The request that a refusal or a drop concerns.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject {
    pub rpc: Rpc,
    pub instances: Vec<InstanceId>,
    /// None if there is no such group.
    pub desired: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DropReason {
    #[error("the caller hung up")]
    CallerLeft,
    #[error("the caller's deadline was too near")]
    OutOfTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GuardFailure {
    #[error("the group could not be read")]
    Unread,
    #[error("AWS did not take the write that makes room")]
    NoRoomMade,
}
