//! Gets the pods off one closed Node, a pass at a time.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::SignedDuration;
use tokio::time::Instant;

use super::case::Case;
use crate::fleet::{
    api::{ApiResult, CONFLICT, FORBIDDEN, NOT_FOUND},
    drain::{
        intent::Intent,
        plan::Situation,
        pods::{self, LAST_RESORT, Moment, Pod},
        step::Step,
    },
};

const CALLS_AT_ONCE: usize = 8;
/// The scheduler may have chosen the Node for a pod just before it was closed.
const LATE_BINDINGS: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_WAIT_FOR_VOLUMES: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Emptying {
    has_reported_a_block: bool,
    /// When the last pod had gone.
    emptied: Option<Instant>,
}

pub async fn pods_on(case: &Case, node: &str) -> ApiResult<Vec<Pod>> {
    let answer = case.room.hands.cluster.pods_on(node).await;
    case.room.health.note_api("list a Node's pods", &answer);
    answer
}

impl Emptying {
    /// Returns whether the Node is drained.
    pub async fn pass(&mut self, case: &Case, node: &str, intent: Intent, situation: &Situation) -> ApiResult<bool> {
        let (pods, now) = (pods_on(case, node).await?, case.now());
        let moment = Moment {
            now,
            closed: intent.since,
            own_pod: case.room.settings.own_pod.as_deref(),
            spares_protected: situation.spares_protected_pods(),
            is_last_resort: intent.threat.strikes_within(LAST_RESORT, now),
        };
        match pods::next(&pods, &moment) {
            Some(due) if moment.is_last_resort => delete(case, &due, intent).await,
            Some(due) => self.evict(case, &due, intent).await,
            None if situation.now.duration_since(intent.since) < LATE_BINDINGS => {}
            None => return Ok(self.have_volumes_detached(case, node, &pods).await),
        }
        Ok(false)
    }

    async fn evict(&mut self, case: &Case, due: &[&Pod], intent: Intent) {
        let calls: Vec<_> = due.iter().map(|pod| case.room.hands.cluster.evict(pod)).collect();
        let answers: Vec<ApiResult<()>> = stream::iter(calls).buffered(CALLS_AT_ONCE).map(unless_gone).collect().await;
        for (pod, answer) in due.iter().zip(answers) {
            match answer {
                // A budget says 429, and two budgets for one pod say 500.
                Err(failure) if failure.code.is_some() && failure.code != FORBIDDEN => {
                    if !self.has_reported_a_block {
                        case.record(intent.threat.cause, Step::Blocked(format!("{}: {failure}", pod.name)));
                    }
                    self.has_reported_a_block = true;
                }
                answer => case.room.health.note_api("evict pods", &answer),
            }
        }
    }

    /// The volumes of the pods that stay do not detach. If attachments cannot be read, they are not waited for.
    async fn have_volumes_detached(&mut self, case: &Case, node: &str, staying: &[Pod]) -> bool {
        let emptied = *self.emptied.get_or_insert_with(Instant::now);
        let kept: usize = staying.iter().map(|pod| pod.volume_claims).sum();
        emptied.elapsed() >= LONGEST_WAIT_FOR_VOLUMES
            || case.room.reads.attached_volumes(node).await.is_none_or(|attached| attached <= kept)
    }
}

async fn delete(case: &Case, due: &[&Pod], intent: Intent) {
    let seconds_left = u32::try_from(intent.threat.time_left(case.now()).as_secs()).unwrap_or(0);
    // With no grace at all, a pod would be taken off the books while it still runs.
    let calls: Vec<_> =
        due.iter().map(|pod| case.room.hands.cluster.delete(pod, pod.grace_seconds.min(seconds_left).max(1))).collect();
    let answers: Vec<ApiResult<()>> = stream::iter(calls).buffered(CALLS_AT_ONCE).map(unless_gone).collect().await;
    let mut deleted = Vec::new();
    for (pod, answer) in due.iter().zip(answers) {
        case.room.health.note_api("delete pods", &answer);
        deleted.extend(answer.is_ok().then_some(&*pod.name));
    }
    if !deleted.is_empty() {
        case.record(intent.threat.cause, Step::PodsDeleted(deleted.join(", ")));
    }
}

/// A conflict is another pod of the same name.
fn unless_gone(answer: ApiResult<()>) -> ApiResult<()> {
    answer.or_else(|failure| if [NOT_FOUND, CONFLICT].contains(&failure.code) { Ok(()) } else { Err(failure) })
}
