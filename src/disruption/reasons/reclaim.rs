//! AWS takes the instance back in two minutes, or is stopping it now.

use jiff::SignedDuration;

use super::{Context, Demand, Disruption, Fate, Replacer, Urgency};
use crate::model::drain_record::Cause;

/// An instance that is in service this long after its deadline has been spared.
const SPARED_AFTER: SignedDuration = SignedDuration::from_mins(10);

pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    // Capacity rebalancing launches on a recommendation, and at the latest on the notice.
    let replacer = if context.view.group.capacity_rebalance { Replacer::Aws } else { Replacer::We };
    forced(Cause::Reclaim, replacer, context, disruption)
}

pub fn stopping(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    forced(Cause::Stopping, Replacer::Nobody, context, disruption)
}

fn forced(cause: Cause, replacer: Replacer, context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let deadline = disruption.deadline_of(cause)?;
    let is_spared = context.age_of(deadline) > SPARED_AFTER && !disruption.is_terminating(context);
    (!is_spared).then_some(Demand {
        cause,
        reason: None,
        deadline,
        urgency: Urgency::Forced,
        replacer,
        fate: Fate::Taken,
    })
}
