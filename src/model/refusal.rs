//! Why a group does not do what it is asked.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadDelta(String),
    #[error("no managed group has this name")]
    UnknownGroup,
    #[error("{0}")]
    NotReady(String),
    #[error("{0}")]
    CannotGrow(&'static str),
    #[error("adding {delta} to the target of {target} would pass the maximum of {max}")]
    AboveMax { delta: u32, target: u32, max: u32 },
    #[error("other zones have just taken the group's last places, so {0} of the nodes are not launched")]
    RoomTaken(u32),
    #[error("terminating {count} of its instances would take the group below its minimum of {min}")]
    BelowMin { count: usize, min: u32 },
    #[error("the group is terminating the instance already")]
    Terminating,
    #[error("all of the target is running or launching; only DeleteNodes removes an instance")]
    NothingMissing,
    #[error("{node} belongs to group {owner}")]
    OtherGroup { node: String, owner: String },
    #[error("it has a Node that the autoscaler has not matched to it, and so has not drained")]
    Undrained,
}
