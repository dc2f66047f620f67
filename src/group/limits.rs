//! The minimum, target and maximum that the autoscaler is told, and why they differ from AWS's own.
//!
//! Nothing else changes them. The wire, the metrics, `groups` and the page all show what comes of [`offered`].

use super::{offer::Offer, sizing::Size, state::GroupState};

/// In nodes. Always `min <= target <= max`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub min: u32,
    pub target: u32,
    pub max: u32,
    /// Only those that have moved a figure, in the order in which they did.
    pub reasons: Vec<(Bound, LimitReason)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Min,
    Target,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitReason {
    #[error("--nodes gives its limits")]
    NodesFlag,
    #[error("capacity that was given back is still in the desired capacity")]
    WrittenOff,
    #[error("{0}")]
    Blocked(&'static str),
    #[error("the config file caps the group")]
    Capped,
    #[error("the config file pauses the group")]
    Paused,
    #[error("the config file freezes the fleet")]
    Frozen,
    #[error("its new nodes never join, as a canary has shown")]
    Halted,
    #[error("it is one zone's share of the group")]
    Zone,
    #[error("a member beyond the desired capacity is starting")]
    Surplus,
    #[error("nodes are being drained")]
    Draining,
    #[error("nodes that the autoscaler has not asked for are on their way")]
    Unclaimed,
    #[error("a node's replacement is in the group already")]
    Replacing,
    #[error("a cheaper node is being tried for")]
    Saving,
    #[error("AWS is out of all that it can launch")]
    Shortage,
    #[error("the zone is under a zonal shift")]
    ZonalShift,
    #[error("its template is not whole yet")]
    PartialTemplate,
    #[error("Nodes with no providerID are shielded")]
    Shielded,
    #[error("its options are held back while nodes start")]
    OptionsHeld,
    #[error("this is a dry run")]
    DryRun,
}

/// What bears on a node group's limits, and is not the machine's to know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Circumstances {
    pub has_shortage: bool,
    pub is_shifted: bool,
    /// The autoscaler would grow it by half a template, since it has no Node to copy.
    pub lacks_a_template: bool,
    pub never_joins: bool,
    pub holds_options: bool,
    pub dry_run: bool,
}

/// What the whole group may be resized within.
pub fn allowed(state: &GroupState) -> Limits {
    let (group, sizing) = (state.group(), state.sizing());
    let Size { min, target, max } = sizing.size();
    let mut limits = Limits { min, target, max, reasons: Vec::new() };
    limits.note(Bound::Min, LimitReason::NodesFlag, sizing.min != u64::from(group.min));
    limits.note(Bound::Max, LimitReason::NodesFlag, sizing.max < u64::from(group.max));
    limits.lower_target(state.written_off(), LimitReason::WrittenOff);
    if let Some(blocker) = group.growth_blocker() {
        limits.cap_max(0, LimitReason::Blocked(blocker));
        // The autoscaler would drain a node that we may not terminate.
        limits.raise_min(if group.operator.is_some() { u32::MAX } else { 0 }, LimitReason::Blocked(blocker));
    }
    limits.cap_max(state.restriction.most_nodes.unwrap_or(u32::MAX), LimitReason::Capped);
    limits.cap_max(if state.restriction.is_paused { 0 } else { u32::MAX }, LimitReason::Paused);
    limits
}

/// What the autoscaler is told of one node group: the whole group, or one zone.
pub fn offered(state: &GroupState, offer: &Offer, circumstances: Circumstances) -> Limits {
    let mut limits = allowed(state);
    if let Some(share) = offer.zone {
        // Every zone is shown all the room, so that any can use the last place.
        let taken = state.zone_placeholders().unanswered() + state.written_off();
        let room = if share.can_grow { (limits.max - limits.target).saturating_sub(taken) } else { 0 };
        (limits.min, limits.target, limits.max) = (share.floor, share.nodes, share.nodes.saturating_add(room));
        limits.reasons.retain(|(bound, _)| *bound == Bound::Max);
        limits.reasons.extend([Bound::Min, Bound::Target, Bound::Max].map(|bound| (bound, LimitReason::Zone)));
    }
    // A zone's share leaves them out already.
    let move_launches = if offer.zone.is_some() { 0 } else { offer.move_launches.len() as u32 };
    limits.lower_target(move_launches, LimitReason::Saving);
    limits.cap_max(limits.max.saturating_sub(move_launches), LimitReason::Saving);
    // A surplus node gives no room to scale down.
    limits.min += offer.surplus.saturating_sub(offer.held);
    limits.target += offer.surplus;
    limits.max = limits.max.saturating_add(offer.surplus).min(i32::MAX.unsigned_abs());
    limits.note(Bound::Target, LimitReason::Surplus, offer.surplus > 0);
    limits.lower_target(offer.draining, LimitReason::Draining);
    limits.cap_max(limits.max.saturating_sub(offer.draining), LimitReason::Draining);
    limits.lower_target(offer.held, LimitReason::Unclaimed);
    // Otherwise a scale-down could leave no room to remove the node that has been replaced.
    limits.raise_min(limits.min + offer.replacing, LimitReason::Replacing);

    let Circumstances { has_shortage, is_shifted, lacks_a_template, never_joins, holds_options, dry_run } =
        circumstances;
    for (holds, reason) in [
        (has_shortage, LimitReason::Shortage),
        (is_shifted, LimitReason::ZonalShift),
        (lacks_a_template, LimitReason::PartialTemplate),
        (never_joins, LimitReason::Halted),
    ] {
        limits.cap_max(if holds { limits.target + offer.held } else { u32::MAX }, reason);
    }
    limits.cap_max(if state.restriction.is_paused { 0 } else { u32::MAX }, LimitReason::Paused);

    limits.min = limits.min.saturating_sub(offer.shielded);
    limits.lower_target(offer.shielded, LimitReason::Shielded);
    limits.cap_max(limits.max.saturating_sub(offer.shielded), LimitReason::Shielded);
    for (holds, reason) in [
        (state.restriction.is_paused, LimitReason::Paused),
        (state.restriction.is_frozen, LimitReason::Frozen),
        (holds_options, LimitReason::OptionsHeld),
        // The autoscaler drains a node before it asks us to delete it, so a dry run must keep it from choosing one.
        (dry_run, LimitReason::DryRun),
    ] {
        limits.raise_min(if holds { u32::MAX } else { 0 }, reason);
    }
    limits
}

impl Limits {
    fn lower_target(&mut self, nodes: u32, reason: LimitReason) {
        self.note(Bound::Target, reason, nodes.min(self.target) > 0);
        self.target = self.target.saturating_sub(nodes);
        self.note(Bound::Min, reason, nodes > 0 && self.min > self.target);
        self.min = self.min.min(self.target);
    }

    /// Never above the target.
    fn raise_min(&mut self, to: u32, reason: LimitReason) {
        self.note(Bound::Min, reason, to.min(self.target) > self.min);
        self.min = self.min.max(to.min(self.target));
    }

    /// Never below the target.
    fn cap_max(&mut self, to: u32, reason: LimitReason) {
        self.note(Bound::Max, reason, to.max(self.target) < self.max);
        self.max = self.max.min(to.max(self.target));
    }

    fn note(&mut self, bound: Bound, reason: LimitReason, has_moved: bool) {
        if has_moved && !self.reasons.contains(&(bound, reason)) {
            self.reasons.push((bound, reason));
        }
    }
}

impl Bound {
    pub fn name(self) -> &'static str {
        match self {
            Self::Min => "min",
            Self::Target => "target",
            Self::Max => "max",
        }
    }
}

impl LimitReason {
    /// In the metric and in JSON. These are a public interface.
    pub fn name(self) -> &'static str {
        match self {
            Self::NodesFlag => "nodes_flag",
            Self::WrittenOff => "written_off",
            Self::Blocked(_) => "blocked",
            Self::Capped => "capped",
            Self::Paused => "paused",
            Self::Frozen => "frozen",
            Self::Halted => "halted",
            Self::Zone => "zone",
            Self::Surplus => "surplus",
            Self::Draining => "draining",
            Self::Unclaimed => "unclaimed",
            Self::Replacing => "replacing",
            Self::Saving => "saving",
            Self::Shortage => "shortage",
            Self::ZonalShift => "zonal_shift",
            Self::PartialTemplate => "partial_template",
            Self::Shielded => "shielded",
            Self::OptionsHeld => "options_held",
            Self::DryRun => "dry_run",
        }
    }
}
