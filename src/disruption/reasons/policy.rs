//! The group's `replace` policy wants the node gone.

use jiff::Timestamp;

use super::{Context, Demand, Disruption, Fate, Replacer, Urgency};
use crate::{
    group::member::{Member, Phase},
    model::drain_record::{Cause, Record, Replacement, Stage},
    rolling::due::{Due, Obstacle},
};

pub fn demand(context: &Context<'_>, disruption: &Disruption) -> Option<Demand> {
    let (roll, record) = (context.roll, disruption.record().filter(|record| record.roll.is_some()));
    let has_gone = !context.member(&disruption.instance).is_some_and(Member::is_live);
    let reason = match (roll.policy.as_ref().and(roll.due.get(&disruption.instance)), record) {
        (Some(due), None) => due.is_pressing().then_some(due.reason)?,
        (Some(due), Some(record)) => (!is_given_up(context, disruption, due, record)).then_some(due.reason)?,
        (None, Some(record)) if has_gone && record.stage == Stage::Drained => record.reason()?,
        (None, Some(record)) if roll.policy.is_some() && !roll.is_known => record.reason()?,
        (None, _) => return None,
    };
    Some(Demand {
        cause: Cause::Rebalance,
        reason: Some(reason),
        deadline: Timestamp::UNIX_EPOCH,
        urgency: Urgency::Voluntary,
        replacer: Replacer::We,
        fate: Fate::Survives,
    })
}

/// A replacement that is left behind is a node like any other.
fn is_given_up(context: &Context<'_>, disruption: &Disruption, due: &Due, record: &Record) -> bool {
    let drift = &context.view.drift;
    match &due.obstacle {
        Some(Obstacle::NoPolicy) => true,
        // One that has yet to join is seen through, so that it is given back.
        Some(Obstacle::Halted(_)) => {
            let has_joined = |member: &Member| member.phase() == Phase::Ready || member.broken_since().is_some();
            let is_coming = !record.replaced_by.iter().filter_map(|id| context.member(id)).any(has_joined);
            !(is_coming && matches!(record.replacement, Replacement::Asked | Replacement::Bought))
        }
        // The target has moved on since its replacement was launched.
        _ => {
            let asked_for = record.roll.as_ref().and_then(|roll| roll.target.as_ref());
            let has_moved = if drift.is_outdated(&disruption.instance) == Some(false) {
                asked_for.is_some()
            } else {
                asked_for != drift.target.as_ref().map(|target| &target.fingerprint)
            };
            let is_behind = record.replaced_by.iter().any(|id| drift.is_outdated(id) == Some(true));
            due.stand_in.is_none() && has_moved && is_behind
        }
    }
}
