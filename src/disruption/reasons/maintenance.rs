//! A scheduled event: a reboot, which keeps the instance and its disks, or a retirement.

use jiff::SignedDuration;

use super::{Context, Demand, Disruption, Fate, Replacer, Urgency};
use crate::{
    disruption::notice::MAINTENANCE_LASTS,
    model::{drain_record::Cause, node::Condition},
};

/// This long before a retirement, its drain is forced.
const RETIREMENT_IS_NEAR: SignedDuration = SignedDuration::from_mins(30);
/// This long before a reboot, its drain is forced. The node may come back, so it serves for longer.
const REBOOT_IS_NEAR: SignedDuration = SignedDuration::from_mins(15);

pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let deadline = disruption.deadline_of(Cause::Maintenance)?;
    let (retires, is_kept) = (disruption.retires, disruption.is_kept(context));
    // AWS can take an hour to say that an event is over.
    let has_rebooted = disruption
        .node
        .as_ref()
        .is_some_and(|node| node.condition == Condition::Ready && node.condition_since > deadline);
    let is_over = context.age_of(deadline) > MAINTENANCE_LASTS || (has_rebooted && !retires);
    if is_over && !disruption.is_terminating(context) {
        return None;
    }
    let is_near = context.now.duration_until(deadline) <= if retires { RETIREMENT_IS_NEAR } else { REBOOT_IS_NEAR };
    Some(Demand {
        cause: Cause::Maintenance,
        reason: None,
        deadline,
        urgency: match (is_near, is_kept) {
            (true, _) => Urgency::Forced,
            (false, true) => Urgency::NotYet,
            (false, false) => Urgency::Voluntary,
        },
        replacer: if is_kept && !retires { Replacer::Nobody } else { Replacer::We },
        fate: if retires { Fate::Retired } else { Fate::Survives },
    })
}
