//! AWS recommends moving off a spot instance, and the config file asks us to.

use super::{Context, Demand, Disruption, Fate, Replacer, Urgency};
use crate::model::drain_record::Cause;

pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let deadline = disruption.deadline_of(Cause::Rebalance).filter(|deadline| context.now <= *deadline)?;
    context.drains_on_rebalance.then_some(Demand {
        cause: Cause::Rebalance,
        reason: None,
        deadline,
        urgency: Urgency::Voluntary,
        replacer: if context.view.group.capacity_rebalance { Replacer::Aws } else { Replacer::We },
        fate: Fate::Survives,
    })
}
