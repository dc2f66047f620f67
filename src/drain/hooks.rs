//! Keeps our lifecycle hooks alive for one instance, and completes them.

use std::time::Duration;

use jiff::SignedDuration;
use tokio::time::sleep;

use super::case::Case;
use crate::fleet::{
    cloud::{CloudError, CloudResult, ErrorKind},
    drain::{
        cloud::{Action, Hook},
        step::Step,
        threat::{Cause, Threat},
    },
    operation::Operation,
};

/// The least that AWS allows.
const SHORTEST_TIMEOUT_SECONDS: u32 = 30;
/// AWS ends a wait after this many timeouts, whatever the heartbeats.
const MOST_TIMEOUTS: i32 = 100;
/// How long a wait may have gone on when we hear of it: a listing's interval, and its lag.
const HEARD_WITHIN: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_BETWEEN_HEARTBEATS: Duration = Duration::from_mins(1);
const FIRST_HEARTBEAT_AFTER: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(3);
const LIST_AGAIN_AFTER: Duration = Duration::from_secs(10);
/// AWS may announce a wait before all of it knows of that wait.
const TRIES_TO_FIND: u32 = 5;

/// A hook of ours that the instance may be waiting for.
pub struct Wait {
    name: String,
    /// None if the group's hooks could not be read.
    timeout_seconds: Option<u32>,
    /// If not, only a heartbeat that is accepted shows that the group has it.
    is_sure: bool,
}

pub async fn keep(case: &Case) {
    let waits = await_ours(case).await;
    let kept = waits.iter().map(|wait| async {
        let action = Action { group: &case.group, hook: &wait.name, instance: &case.instance };
        if wait.is_sure {
            case.add(wait.threat(case, MOST_TIMEOUTS));
        }
        tokio::select! {
            biased;
            () = complete_when_due(case, action) => {}
            () = send_heartbeats(case, wait, action) => {}
        }
    });
    futures::future::join_all(kept).await;
    case.note_hooks_over();
}

/// Never returns for an instance that waits for others' hooks alone.
pub async fn await_ours(case: &Case) -> Vec<Wait> {
    loop {
        let announced = case.announced_hooks();
        if announced.is_empty() && !case.member().is_some_and(|(_, instance)| instance.waits_for_hook) {
            case.rest(LOOK_EVERY).await;
            continue;
        }
        let listed = case.room.reads.hooks(&case.group).await;
        let wait_in = |name: &String| {
            let found: Option<&Hook> = listed.iter().flatten().find(|hook| hook.name == *name);
            let is_sure = found.is_some() || announced.contains(name);
            let wait = Wait { name: name.clone(), timeout_seconds: found.map(|hook| hook.timeout_seconds), is_sure };
            (is_sure || listed.is_none()).then_some(wait)
        };
        let waits: Vec<Wait> = case.room.settings.hooks.iter().filter_map(wait_in).collect();
        if !waits.is_empty() {
            return waits;
        }
        case.rest(LONGEST_BETWEEN_HEARTBEATS).await;
    }
}

impl Wait {
    fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(0).max(SHORTEST_TIMEOUT_SECONDS).into())
    }

    /// If AWS waits for that many timeouts.
    fn threat(&self, case: &Case, timeouts: i32) -> Threat {
        let by_aws = self.timeout_seconds.map_or(SignedDuration::MAX, |seconds| {
            SignedDuration::from_secs(i64::from(seconds) * i64::from(timeouts)) - HEARD_WITHIN
        });
        Threat::within(Cause::Termination, case.room.settings.longest_hold.min(by_aws), case.now())
    }
}

/// Returns when AWS says that the wait is over.
async fn send_heartbeats(case: &Case, wait: &Wait, action: Action<'_>) {
    let mut tries_left = TRIES_TO_FIND;
    let mut is_confirmed = false;
    // After a scale-down the hook is completed by then.
    if wait.is_sure {
        sleep(FIRST_HEARTBEAT_AFTER).await;
    }
    loop {
        let answer = case.room.hands.departures.heartbeat(action).await;
        note(case, Operation::Heartbeat, &answer);
        match answer {
            Ok(()) => {
                if !is_confirmed {
                    case.add(wait.threat(case, MOST_TIMEOUTS));
                }
                is_confirmed = true;
                sleep((wait.timeout() / 3).min(LONGEST_BETWEEN_HEARTBEATS)).await;
                continue;
            }
            Err(error) if error.is_about_the_request() => {
                tries_left -= 1;
                if is_confirmed || tries_left == 0 {
                    return;
                }
            }
            Err(error) if error.kind == ErrorKind::Denied => {
                if wait.is_sure {
                    case.add(wait.threat(case, 1));
                }
                return std::future::pending().await;
            }
            Err(_) => {}
        }
        sleep(RETRY_AFTER).await;
    }
}

async fn complete_when_due(case: &Case, action: Action<'_>) {
    let is_safe = tokio::select! {
        biased;
        () = until_no_pod_can_be_there(case) => true,
        () = until_the_deadline(case) => false,
    };
    let mut tries_left = TRIES_TO_FIND;
    while tries_left > 0 {
        let answer = case.room.hands.departures.complete(action).await;
        note(case, Operation::CompleteHook, &answer);
        match answer {
            Ok(()) => {
                let step = if is_safe { Step::HookCompleted } else { Step::HookGivenUp };
                return case.record(case.cause(), step(action.hook.to_owned()));
            }
            Err(error) if error.kind == ErrorKind::Denied => return,
            Err(error) => tries_left -= u32::from(error.is_about_the_request()),
        }
        sleep(RETRY_AFTER).await;
    }
}

async fn until_no_pod_can_be_there(case: &Case) {
    while !case.is_empty() {
        // The watch may be behind, so it only tells whether a list is worth making.
        let seems_to_have_none = case.room.hands.cluster.census().is_none_or(|census| census.rules_out(&case.instance));
        if !seems_to_have_none {
            case.rest(LOOK_EVERY).await;
        } else if case.room.reads.fresh_census().await.is_ok_and(|census| census.rules_out(&case.instance)) {
            return;
        } else {
            case.rest(LIST_AGAIN_AFTER).await;
        }
    }
}

async fn until_the_deadline(case: &Case) {
    while case.threat().is_none_or(|threat| threat.time_left(case.now()).is_positive()) {
        sleep(LOOK_EVERY).await;
    }
}

/// A wait that is over is an ordinary answer.
fn note(case: &Case, operation: Operation, answer: &CloudResult<()>) {
    if !answer.as_ref().is_err_and(CloudError::is_about_the_request) {
        case.room.health.note_aws(operation, answer);
    }
}
