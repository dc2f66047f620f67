//! What a move that would pay waits for.

use std::sync::Arc;

use crate::{group::limits::LimitReason, rolling::due};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("group {0} does not have cheaper on")]
    NoPolicy(Arc<str>),
    #[error("{1} ({0})")]
    Limit(Arc<str>, LimitReason),
    #[error("{1} ({0})")]
    Roll(Arc<str>, due::Obstacle),
    #[error("group {0} is being rolled or updated")]
    Rolling(Arc<str>),
    #[error("the priority expander's order is not known: {0}")]
    PrioritiesUnread(String),
    #[error("too many pods are pending or being drained to tell what room is free")]
    Backlog,
    #[error("the autoscaler's --{0} forbids it")]
    AutoscalerFlag(&'static str),
    #[error("it is marked to be kept")]
    Kept,
    #[error("group {0} is at its minimum")]
    AtMinimum(Arc<str>),
    #[error("the zones of group {0} would be so uneven that AZRebalance terminates another node")]
    Unbalancing(Arc<str>),
    #[error("an earlier move has failed: {0}")]
    BackingOff(String),
    #[error("AWS is out of all that {0} can launch")]
    Shortage(Arc<str>),
    #[error("{0} is at its maximum")]
    Maximum(Arc<str>),
    #[error("AWS has just reclaimed a node like those of {0}")]
    Reclaimed(Arc<str>),
    #[error("AWS chooses the zone in group {0}, and not each would do; split the group")]
    AnyZone(Arc<str>),
    #[error("it is younger than the time to settle")]
    Young,
    #[error("it is too young for so small a saving")]
    YoungForTheSaving,
    #[error("it saves little, and nine tenths of the fleet are requested")]
    FleetIsFull,
    #[error("the requests on Node {0} rise and fall, and may come back")]
    Swinging(Arc<str>),
    #[error("the cluster's load has only just risen, and may not stay where it is")]
    Unsettled,
    #[error("the autoscaler has just scaled group {0} up")]
    ScaledUp(Arc<str>),
    #[error("the requests on Node {0} have only just fallen")]
    Emptied(Arc<str>),
    #[error("this process has yet to watch the fleet for the time to settle")]
    TookOver,
    #[error("a node is on its way in group {0}")]
    NodeComing(Arc<str>),
    #[error("the pending pod {0} comes first")]
    PodWaits(Arc<str>),
    #[error("the disruption budget {0} allows no eviction now")]
    DisruptionBudget(Arc<str>),
    #[error("other moves go first")]
    Turn,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub obstacle: Obstacle,
    /// It ends soon by itself. No worse move is made meanwhile, since the pods would then move twice.
    pub is_passing: bool,
}

impl Obstacle {
    pub fn lasting(self) -> Wait {
        Wait { obstacle: self, is_passing: false }
    }

    pub fn passing(self) -> Wait {
        Wait { obstacle: self, is_passing: true }
    }
}

impl Wait {
    /// The first that lasts, or else the first.
    pub fn worst(all: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        all.into_iter().flatten().min_by_key(|wait| wait.is_passing)
    }

    pub fn lasts(wait: Option<&Self>) -> bool {
        wait.is_some_and(|wait| !wait.is_passing)
    }
}
