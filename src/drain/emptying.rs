//! Gets the pods off one closed Node, a pass at a time.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::SignedDuration;
use tokio::time::Instant;

use super::case::Case;
use crate::fleet::{
    api::{ApiResult, CONFLICT, FORBIDDEN, NOT_FOUND},
    drain::{
        cluster::Read,
        intent::Intent,
        plan::{self, Ending, Situation},
        pods::{self, Moment, Pod},
        step::Step,
        threat::Cause,
    },
};

const CALLS_AT_ONCE: usize = 8;
/// The scheduler may have chosen the Node for a pod just before it was closed.
const LATE_BINDINGS: SignedDuration = SignedDuration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
const LONGEST_WAIT_FOR_VOLUMES: Duration = Duration::from_mins(2);

#[derive(Default)]
pub struct Emptying {
    /// We have seen all its pods since it was closed, and none had a volume.
    has_no_volumes: bool,
    has_reported_a_block: bool,
    /// After refused evictions: the pause, and when it began.
    pause: Option<(Duration, Instant)>,
    /// When the last pod had gone.
    emptied: Option<Instant>,
}

pub async fn pods_on(case: &Case, node: &str, read: Read) -> ApiResult<Vec<Pod>> {
    let answer = case.room.hands.cluster.pods_on(node, read).await;
    case.room.health.note_api("list a Node's pods", &answer);
    answer
}

impl Emptying {
    /// For a Node that we have just closed.
    pub fn from_the_start() -> Self {
        Self { has_no_volumes: true, ..Self::default() }
    }

    /// Returns whether the Node is drained.
    pub async fn pass(&mut self, case: &Case, node: &str, intent: Intent, situation: &Situation) -> ApiResult<bool> {
        let moment = Moment {
            now: situation.now,
            closed: intent.since,
            own_pod: case.room.settings.own_pod.as_deref(),
            spares_protected: situation.spares_protected_pods(),
            is_last_resort: intent.needs_the_last_resort(situation.now),
        };
        if !moment.is_last_resort && self.pause.is_some_and(|(pause, began)| began.elapsed() < pause) {
            return Ok(false);
        }
        // With no replacement our pod may have nowhere to go, and then nobody would terminate the instance.
        let keeps_our_pod = situation.is_in_service && plan::ending(intent.replacement, situation) == Ending::Retire;
        let kept = moment.own_pod.filter(|_| keeps_our_pod);
        let mut pods = self.list(case, node, kept, Read::Cached).await?;
        let may_be_empty = situation.now.duration_since(intent.since) >= LATE_BINDINGS;
        if may_be_empty && pods::next(&pods, &moment).is_none() {
            pods = self.list(case, node, kept, Read::Fresh).await?;
        }
        match pods::next(&pods, &moment) {
            Some(due) if moment.is_last_resort => delete(case, &due, intent).await,
            Some(due) => self.evict(case, &due, intent).await,
            None => return Ok(may_be_empty && self.have_volumes_detached(case, node, &pods).await),
        }
        Ok(false)
    }

    async fn list(&mut self, case: &Case, node: &str, kept: Option<&str>, read: Read) -> ApiResult<Vec<Pod>> {
        let mut pods = pods_on(case, node, read).await?;
        pods.retain(|pod| Some(&*pod.name) != kept);
        self.has_no_volumes &= pods.iter().all(|pod| pod.volume_claims == 0);
        Ok(pods)
    }

    async fn evict(&mut self, case: &Case, due: &[&Pod], intent: Intent) {
        let calls: Vec<_> = due.iter().map(|pod| case.room.hands.cluster.evict(pod)).collect();
        let answers: Vec<ApiResult<()>> = stream::iter(calls).buffered(CALLS_AT_ONCE).map(unless_gone).collect().await;
        let longer = self.pause.map_or(SHORTEST_PAUSE, |(pause, _)| LONGEST_PAUSE.min(pause * 2));
        let is_stuck = !answers.is_empty() && answers.iter().all(Result::is_err);
        self.pause = is_stuck.then(|| (longer, Instant::now()));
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

    /// The volumes of the pods that stay do not detach. Attachments that we may not read are not waited for.
    async fn have_volumes_detached(&mut self, case: &Case, node: &str, staying: &[Pod]) -> bool {
        let emptied = *self.emptied.get_or_insert_with(Instant::now);
        if self.has_no_volumes || emptied.elapsed() >= LONGEST_WAIT_FOR_VOLUMES {
            return true;
        }
        match case.room.reads.attached_volumes(node).await {
            Ok(attached) => attached <= staying.iter().map(|pod| pod.volume_claims).sum(),
            Err(failure) => failure.code == FORBIDDEN,
        }
    }
}

async fn delete(case: &Case, due: &[&Pod], intent: Intent) {
    let time_left = intent.threat.time_left(case.now());
    let seconds_left = match intent.threat.cause {
        // There is no telling when these end, and the kubelet may be shutting the pods down already.
        Cause::Stopping | Cause::Maintenance if !time_left.is_positive() => u32::MAX,
        _ => u32::try_from(time_left.as_secs()).unwrap_or(0),
    };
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
