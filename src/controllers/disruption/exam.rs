//! One look at a canary, and at the owners of the pods that it is to take.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};

use super::Clients;
use crate::{
    capabilities::rbac,
    cluster::Read,
    disruption::pods::Pod,
    model::owner::{Baseline, Owner, OwnerKind, OwnerState},
    ports::api::{KubeError, KubeResult},
    rolling::{canary::Exam, stranded},
};

const CALLS_AT_ONCE: usize = 8;

pub async fn take(
    clients: &Clients,
    old_node: &str,
    canaries: &[Arc<str>],
    baseline: Option<Baseline>,
) -> KubeResult<Exam> {
    let (old, mut new) = (clients.pods_on(old_node, Read::Cached).await?, Vec::new());
    for name in canaries {
        new.extend(clients.pods_on(name, Read::Cached).await?);
    }
    let is_workload = |pod: &&Pod| !pod.is_daemon && !pod.is_ours;
    let ready_on_old: BTreeSet<&Owner> =
        old.iter().filter(|pod| pod.is_ready && !pod.is_ours).filter_map(|pod| pod.owner.as_ref()).collect();
    let owners: Vec<Owner> = match &baseline {
        Some(baseline) => baseline.iter().map(|(owner, _)| owner.clone()).collect(),
        None => ready_on_old.iter().copied().filter(|owner| owner.kind != OwnerKind::DaemonSet).cloned().collect(),
    };
    let calls: Vec<_> = owners.iter().map(|owner| state_of(clients, owner)).collect();
    let states: Vec<OwnerState> = stream::iter(calls).buffered(CALLS_AT_ONCE).try_collect().await?;
    let stranded = if baseline.is_none() { stranded_pod(clients, old_node, canaries)? } else { None };
    let baseline =
        baseline.unwrap_or_else(|| owners.iter().cloned().zip(states.iter().map(|state| state.ready)).collect());

    // An owner may have been scaled down since.
    let short = baseline.iter().zip(&states).find(|((_, had), state)| state.ready < state.replicas.min(*had));
    let short = short.map(|((owner, had), state)| format!("{owner} has {} ready pods, and had {had}", state.ready));
    // What does not work on the old node says nothing of the new one.
    let worked = |owner: &Owner| owners.contains(owner) || ready_on_old.contains(owner);
    let unready = new.iter().find(|pod| is_unwell(pod, &new) && pod.owner.as_ref().is_some_and(worked));
    Ok(Exam {
        strands_a_pod: stranded.is_some(),
        trouble: short.or(unready.map(|pod| format!("the pod {} is not ready there", pod.name))).or(stranded),
        pods_left: old.iter().filter(is_workload).count(),
        has_work: new.iter().filter(is_workload).any(|pod| pod.is_ready),
        baseline,
    })
}

/// The right to watch pods is optional. Any other gap in that watch is waited out.
fn stranded_pod(clients: &Clients, old_node: &str, canaries: &[Arc<str>]) -> KubeResult<Option<String>> {
    if clients.workloads.is_denied() {
        return Ok(None);
    }
    let (snapshot, groups) =
        (clients.workloads.snapshot().map_err(KubeError::Rejected)?, clients.inventory.groups.present());
    let outdated = groups
        .iter()
        .flat_map(|view| view.members.iter().filter(|member| view.drift.is_outdated(member.id()) == Some(true)));
    let going = outdated.filter_map(|member| Some(&*member.node.as_ref()?.name)).collect();
    Ok(stranded::pod_on(old_node, canaries, &going, &snapshot))
}

/// A busy Job always has a pod that is starting, so for such owners one ready pod is enough.
fn is_unwell(pod: &Pod, on_the_canary: &[Pod]) -> bool {
    let is_others = pod.owner.as_ref().is_some_and(|owner| owner.kind == OwnerKind::Other);
    let has_a_ready_sibling = || on_the_canary.iter().any(|other| other.is_ready && other.owner == pod.owner);
    !pod.is_ready && pod.exits_by.is_none() && !(is_others && has_a_ready_sibling())
}

/// One that has been deleted wants no pod. One that we cannot read is judged by its pods on the canary alone.
pub async fn state_of(clients: &Clients, owner: &Owner) -> KubeResult<OwnerState> {
    if owner.kind == OwnerKind::Other {
        return Ok(OwnerState::default());
    }
    let answer = clients.kubernetes.get_owner(owner).await;
    clients.health.note_api(rbac::READ_OWNERS, &answer);
    match answer {
        Err(KubeError::NotFound(_)) => Ok(OwnerState::default()),
        answer => answer,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_starting_pod_of_a_job_that_has_a_ready_one_is_well() {
        let pod = |kind, is_ready| Pod { owner: Some(Owner { kind, name: "a/b".into() }), is_ready, ..Pod::default() };
        let beside = |kind, is_ready| is_unwell(&pod(kind, false), &[pod(kind, is_ready)]);
        assert!(!beside(OwnerKind::Other, true));
        assert!(beside(OwnerKind::Other, false) && beside(OwnerKind::Deployment, true));
    }
}
