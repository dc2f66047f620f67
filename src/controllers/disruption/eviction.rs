//! One pass over a cordoned Node's pods.

use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::{Clients, exam};
use crate::{
    capabilities::rbac,
    cluster::{Read, marks},
    disruption::pods::{self, Left, Pass, Pod, Rules},
    model::{node::NodeState, owner::OwnerKind},
    ports::api::{KubeError, KubeResult},
};

const CALLS_AT_ONCE: usize = 8;
/// A Deployment's own default for its progress deadline.
const ROLLS_OUT_WITHIN: SignedDuration = SignedDuration::from_mins(10);

pub async fn pass(clients: &Clients, node: &NodeState, rules: &Rules) -> KubeResult<Pass> {
    let mut pods = clients.pods_on(&node.name, Read::Cached).await?;
    if pods::next(&pods, rules, clients.now()).0 == Left::Nothing {
        pods = clients.pods_on(&node.name, Read::Fresh).await?;
    }
    let (left, due) = pods::next(&pods, rules, clients.now());
    let mut pass = Pass {
        left,
        has_volumes: pods.iter().any(|pod| pod.volume_claims > 0),
        has_exiting_pods: left != Left::Nothing && pods.iter().any(|pod| pod.is_exiting(clients.now())),
        ..Pass::default()
    };
    match rules.deletes_by {
        Some(deadline) => delete(clients, &due, deadline, &mut pass).await,
        None if rules.restarts_single_replicas => {
            let others = restart_single_replicas(clients, due, rules, &mut pass).await;
            if !others.is_empty() {
                evict(clients, &others, &mut pass).await;
            }
        }
        None => evict(clients, &due, &mut pass).await,
    }
    if left == Left::Nothing && rules.awaits_volumes && !have_volumes_detached(clients, &node.name, &pods).await {
        pass.left = Left::Volumes;
    }
    // The watch may be behind, and the Node open or alive again.
    if pass.left == Left::Nothing || rules.seems_dead {
        let now = clients.read_node(node).await?;
        pass.marks = Some(marks::of(&now));
        if clients.nodes.read(&now).is_dead(clients.now()) {
            pass.left = Left::Nothing;
        }
    }
    Ok(pass)
}

/// Returns the pods that are to be evicted. The others are ended by their rollouts, once each has a ready successor.
async fn restart_single_replicas<'a>(
    clients: &Clients,
    due: Vec<&'a Pod>,
    rules: &Rules,
    pass: &mut Pass,
) -> Vec<&'a Pod> {
    let (mut others, stamp) = (Vec::new(), format!("{:.0}", rules.cordoned));
    let is_overdue = clients.now().duration_since(rules.cordoned) > ROLLS_OUT_WITHIN;
    for pod in due {
        // A second pod could not attach the first one's volume.
        let may_restart = pod.is_ready && !pod.is_ours && pod.volume_claims == 0;
        let Some(owner) = pod.owner.as_ref().filter(|owner| may_restart && owner.kind == OwnerKind::Deployment) else {
            others.push(pod);
            continue;
        };
        let trouble = match exam::state_of(clients, owner).await {
            Ok(state) if state.replicas != 1 || !state.surges => {
                others.push(pod);
                None
            }
            Ok(state) if state.restarted_at == pod.restarted_at && !rules.restarted.contains(owner) => {
                let answer = clients.kubernetes.restart(owner, &stamp).await;
                clients.health.note_api(rbac::RESTART_DEPLOYMENTS, &answer);
                pass.restarted.extend(answer.is_ok().then(|| owner.clone()));
                answer.err().map(|error| format!("cannot restart {owner}: {error}"))
            }
            Ok(_) => is_overdue.then(|| format!("the rollout of {owner} has not replaced it")),
            Err(error) => Some(format!("cannot read {owner}: {error}")),
        };
        if let Some(trouble) = trouble {
            pass.is_stuck = true;
            pass.refusal.get_or_insert(format!("{}: {trouble}", pod.name));
        }
    }
    others
}

async fn evict(clients: &Clients, due: &[&Pod], pass: &mut Pass) {
    let calls: Vec<_> = due.iter().map(|pod| clients.kubernetes.evict_pod(&pod.name, &pod.uid)).collect();
    let answers: Vec<KubeResult<()>> = stream::iter(calls).buffered(CALLS_AT_ONCE).map(unless_going).collect().await;
    pass.is_stuck = !answers.is_empty() && answers.iter().all(Result::is_err);
    pass.has_exiting_pods |= answers.iter().any(Result::is_ok);
    for (pod, answer) in due.iter().zip(answers) {
        match answer {
            // A budget says 429, and two budgets for one pod say 500.
            Err(error @ (KubeError::Throttled(_) | KubeError::Rejected(_) | KubeError::ServerError(_))) => {
                pass.refusal.get_or_insert(format!("{}: {error}", pod.name));
            }
            answer => clients.health.note_api(rbac::EVICT_PODS, &answer),
        }
    }
}

async fn delete(clients: &Clients, due: &[&Pod], deadline: Timestamp, pass: &mut Pass) {
    let seconds_left = clients.now().duration_until(deadline).as_secs().clamp(0, u32::MAX.into()) as u32;
    // With no grace at all, a pod would be taken off the books while it still runs.
    let grace = |pod: &Pod| pod.grace_seconds.min(seconds_left).max(1);
    let calls: Vec<_> = due.iter().map(|pod| clients.kubernetes.delete_pod(&pod.name, &pod.uid, grace(pod))).collect();
    let answers: Vec<KubeResult<()>> = stream::iter(calls).buffered(CALLS_AT_ONCE).map(unless_going).collect().await;
    for (pod, answer) in due.iter().zip(answers) {
        clients.health.note_api(rbac::DELETE_PODS, &answer);
        pass.deleted.extend(answer.is_ok().then(|| pod.name.clone()));
    }
}

/// The volumes of the pods that stay do not detach. Attachments that we may not read are not waited for.
async fn have_volumes_detached(clients: &Clients, node: &str, staying: &[Pod]) -> bool {
    match clients.reads.attached_volumes(clients, node).await {
        Ok(attached) => attached <= staying.iter().map(|pod| pod.volume_claims).sum(),
        Err(error) => matches!(error, KubeError::Forbidden(_)),
    }
}

/// A conflict is another pod of the same name. A namespace that is being deleted takes its pods with it.
fn unless_going(answer: KubeResult<()>) -> KubeResult<()> {
    match answer {
        Err(KubeError::NotFound(_) | KubeError::Conflict(_) | KubeError::NamespaceTerminating(_)) => Ok(()),
        answer => answer,
    }
}
