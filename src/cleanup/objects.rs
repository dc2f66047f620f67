//! Our Leases and ConfigMaps.

use std::time::Duration;

use anyhow::bail;
use tokio::time::sleep;

use super::{Cleanup, Plan, Step};
use crate::{
    capabilities::rbac::{FOOTPRINT_CONFIG_MAP, LEARNED_CONFIG_MAP, ROLLS_CONFIG_MAP},
    cluster::{Kubernetes, stored::Stored},
    controllers::disruption::Sightings,
    model::{footprint::Footprint, group::GroupName},
    ports::api::{KubeError, KubeResult},
    rolling::verdict::Verdicts,
};

/// A trial's autoscaler makes it, and Helm does not know of it.
const TRIALS_LEASE: &str = "cluster-autoscaler-trial";
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub async fn plan(
    cleanup: &Cleanup,
    api: &dyn Kubernetes,
    stored: &Stored<Footprint>,
    plan: &mut Plan,
) -> KubeResult<()> {
    let names = match &cleanup.lease {
        Some(name) => vec![name.clone()],
        None => api.lease_names().await?.into_iter().chain([TRIALS_LEASE.to_owned()]).collect(),
    };
    for name in names {
        plan.steps.extend(api.read_lease(&name).await?.version.map(|_| Step::DeleteLease(name)));
    }
    plan.steps.extend(api.get_config_map(LEARNED_CONFIG_MAP).await?.map(|_| Step::DeleteLearned));
    let verdicts = Stored::<Verdicts>::read(api).await?;
    let has_ours = verdicts.contents.0.keys().any(|name| cleanup.inventory.groups.slot(name).is_some());
    // With no verdict, it may hold failed moves.
    if has_ours || (verdicts.exists() && verdicts.contents.0.is_empty()) {
        plan.steps.push(Step::DeleteVerdicts);
    }
    let (ours, others): (Vec<&str>, _) =
        stored.contents.0.keys().map(|name| &**name).partition(|name| cleanup.inventory.groups.slot(name).is_some());
    if stored.exists() && (!ours.is_empty() || others.is_empty()) {
        plan.steps.push(Step::DeleteFootprint);
    }
    if !others.is_empty() {
        let what = format!("it records changes to other groups: {}", others.join(", "));
        let fix = "run cleanup for those too, or delete it if they have gone";
        plan.leave(format!("ConfigMap {FOOTPRINT_CONFIG_MAP}"), what, fix);
    }
    Ok(())
}

/// Nodes are in no namespace, so from the wrong one we would undo the drains of a process that we cannot see.
pub fn check_the_namespace(cleanup: &Cleanup, api: &dyn Kubernetes, plan: &Plan) -> anyhow::Result<()> {
    let shows_our_place = |step: &Step| match step {
        Step::DeleteLease(name) => name != TRIALS_LEASE,
        Step::DeleteLearned | Step::DeleteFootprint => cleanup.lease.is_none(),
        _ => false,
    };
    match plan.draining.as_ref().filter(|_| !plan.steps.iter().any(shows_our_place)) {
        None => Ok(()),
        Some(node) => bail!(
            "Node {node} has the marks of a drain, but its Lease is not in the namespace {}, so nothing was changed. \
            Check --namespace and --drain-lease",
            api.namespace()
        ),
    }
}

/// A process that runs would put everything back. One that was killed has left its name in the Lease.
pub async fn check_that_nobody_drains(api: &dyn Kubernetes, steps: &[Step]) -> anyhow::Result<()> {
    for step in steps {
        let Step::DeleteLease(name) = step else { continue };
        let (first, mut seen) = (api.read_lease(name).await?, Sightings::default());
        let mut lease = first.clone();
        while !seen.is_free(lease) {
            sleep(LOOK_EVERY).await;
            lease = api.read_lease(name).await?;
            if let Some(holder) = lease.holder.as_ref().filter(|_| lease != first) {
                bail!(
                    "{holder} is running and holds the Lease {name}, so nothing was changed. Stop it first; \
                    if it is another install's, name your own Lease with --drain-lease"
                );
            }
        }
    }
    Ok(())
}

pub async fn delete_lease(api: &dyn Kubernetes, name: &str) -> Result<(), String> {
    unless_gone(api.delete_lease(name).await)
}

/// Another install that shares it stores its own part again.
pub async fn delete_learned(api: &dyn Kubernetes) -> Result<(), String> {
    unless_gone(api.delete_config_map(LEARNED_CONFIG_MAP).await)
}

/// Keeps the record of other groups, and of those whose steps have failed.
pub async fn forget_groups(cleanup: &Cleanup, api: &dyn Kubernetes, unfinished: &[GroupName]) -> Result<(), String> {
    let stored = Stored::<Footprint>::read(api).await.map_err(|error| error.to_string())?;
    let mut rest = stored.contents.clone();
    rest.0.retain(|name, _| unfinished.contains(name) || cleanup.inventory.groups.slot(name).is_none());
    unless_gone(if rest.0.is_empty() {
        api.delete_config_map(FOOTPRINT_CONFIG_MAP).await
    } else {
        stored.write(api, &rest).await
    })
}

/// Keeps those of other groups.
pub async fn forget_verdicts(cleanup: &Cleanup, api: &dyn Kubernetes) -> Result<(), String> {
    let stored = Stored::<Verdicts>::read(api).await.map_err(|error| error.to_string())?;
    let mut rest = stored.contents.clone();
    rest.0.retain(|name, _| cleanup.inventory.groups.slot(name).is_none());
    unless_gone(if rest.0.is_empty() {
        api.delete_config_map(ROLLS_CONFIG_MAP).await
    } else {
        stored.write(api, &rest).await
    })
}

fn unless_gone(answer: KubeResult<()>) -> Result<(), String> {
    match answer {
        Ok(()) | Err(KubeError::NotFound(_)) => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}
