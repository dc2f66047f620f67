//! The group waits for a hook of ours: to terminate the instance, to return it to the warm pool, or to replace its root volume.

use jiff::SignedDuration;

use super::{Context, Demand, Disruption, Fate, Replacer, Urgency};
use crate::{disruption::later, group::member::Member, model::drain_record::Cause};

/// For this long after its hooks are over, or after we first looked, reads may still show the instance in service.
const READS_CATCH_UP: SignedDuration = SignedDuration::from_mins(2);

pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let hooks = &disruption.hooks;
    let mut deadline = hooks.deadline(context.policy)?;
    let member = context.member(&disruption.instance);
    let replaces_root = member.is_some_and(|member| member.instance.replaces_root);
    if member.is_some_and(Member::is_live) && !replaces_root && !hooks.is_surely_waiting() {
        let has_caught_up = !hooks.may_be_waiting() && context.age_of(hooks.last_active()) > READS_CATCH_UP;
        if has_caught_up || !disruption.marks.is_cordoned {
            return None;
        }
        // It may well be back in service, so no pod is deleted meanwhile.
        deadline = deadline.max(later(hooks.last_active(), READS_CATCH_UP * 2));
    }
    Some(Demand {
        cause: Cause::Termination,
        reason: None,
        deadline,
        urgency: Urgency::Forced,
        replacer: Replacer::Nobody,
        fate: if replaces_root { Fate::Survives } else { Fate::Taken },
    })
}
