//! The two things that a drain asks of a group: one more node, and then one less.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::case::Case;
use crate::fleet::{
    cloud::{CloudError, ErrorKind},
    drain::{
        intent::{Intent, Replacement},
        plan::{self, Ending, NO_RESIZE_WITHIN, Situation},
        step::Step,
        threat::{Cause, Threat},
    },
    plan::Refusal,
    write::{Ask, Reason, Unmet},
};

pub async fn replace(case: Arc<Case>, threat: Threat, took_over: Instant) -> Replacement {
    let Some((view, instance)) = case.member() else { return Replacement::Refused };
    let part = view.part_with(|part| part.zone.as_ref() == Some(&instance.zone));
    let answer = if part.is_shifted() {
        Err(Refusal::CannotGrow("the zone is under a zonal shift").into())
    } else {
        ask(&case, Ask::Replace { instance: instance.id, part: part.zone.clone() }, threat, took_over).await
    };
    let Err(unmet) = answer else {
        case.record(threat.cause, Step::Replaced);
        return Replacement::Bought;
    };
    case.record(threat.cause, Step::NotReplaced(unmet.to_string()));
    match unmet {
        Unmet::Aws(CloudError { kind: ErrorKind::Unknown, .. }) | Unmet::OutOfTime => Replacement::Asked,
        _ => Replacement::Refused,
    }
}

/// For a drained instance that is still in service. Returns false if it is worth trying again.
pub async fn see_off(case: &Case, intent: Intent, situation: &Situation, took_over: Instant) -> bool {
    let mut ending = plan::ending(intent.replacement, situation);
    if ending == Ending::Remove {
        let delete = Ask::Terminate { instance: case.instance.clone(), reason: Reason::Replaced };
        match ask(case, delete, intent.threat, took_over).await {
            // Someone has given the replacement back, or raised the minimum.
            Err(Unmet::Refused(Refusal::BelowMin { .. })) => ending = plan::ending(Replacement::Refused, situation),
            Err(Unmet::NotTerminated { error, .. } | Unmet::Aws(error)) => return is_final(&error),
            answer => return answer.is_ok(),
        }
    } else if intent.replacement == Replacement::Bought {
        case.record(intent.threat.cause, Step::SpareLeft);
    }
    ending != Ending::Retire || retire(case, took_over).await
}

async fn retire(case: &Case, took_over: Instant) -> bool {
    let ask = Ask::Terminate { instance: case.instance.clone(), reason: Reason::Retired };
    match case.room.hands.scaler.for_a_drain(&case.group, ask, took_over, Duration::MAX).await {
        Ok(()) => case.record(case.cause(), Step::Retired),
        Err(Unmet::NotTerminated { error, .. } | Unmet::Aws(error)) => return is_final(&error),
        Err(_) => return false,
    }
    true
}

fn is_final(error: &CloudError) -> bool {
    error.kind == ErrorKind::Denied || error.is_about_the_request()
}

async fn ask(case: &Case, ask: Ask, threat: Threat, took_over: Instant) -> Result<(), Unmet> {
    let time_left = if threat.cause == Cause::Rebalance {
        Duration::MAX
    } else {
        threat.time_left(case.now()).saturating_sub(NO_RESIZE_WITHIN).try_into().unwrap_or_default()
    };
    case.room.hands.scaler.for_a_drain(&case.group, ask, took_over, time_left).await
}
