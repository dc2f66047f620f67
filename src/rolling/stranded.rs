//! Finds a pod that the new nodes would not take. It could go from one old node to the next, and fail only with the last.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::well_known::HOSTNAME,
    scheduling::{Snapshot, host::Host, misfit::Misfit, pod::Pod},
};

/// In words. `going` names the Nodes that are outdated, in any group.
pub fn pod_on(old_node: &str, canaries: &[Arc<str>], going: &BTreeSet<&str>, snapshot: &Snapshot) -> Option<String> {
    let host_named = |name: &str| snapshot.hosts.iter().find(|host| *host.name == *name);
    let (old, canary) = (host_named(old_node)?, host_named(canaries.first()?)?);
    let staying = || snapshot.hosts.iter().filter(|host| host.name != old.name && !going.contains(&*host.name));
    let pods = snapshot.pods.iter().filter(|pod| pod.node.as_deref() == Some(old_node));
    // One that names its node says nothing of an image.
    let mut pods = pods.filter(|pod| {
        pod.is_a_workload() && !pod.is_exiting && !pod.needs.node_rules.tells_nodes_apart(|key| key == HOSTNAME)
    });
    pods.find_map(|pod| {
        let why = new_misfit(pod, old, canary)?;
        let is_stranded = staying().all(|host| new_misfit(pod, old, host).is_some());
        is_stranded.then(|| format!("the pod {} could not run there: {why}", pod.name))
    })
}

/// What the old node lacks too was lost after the pod had landed, and is not the image's doing.
fn new_misfit<'a>(pod: &'a Pod, old: &Host, host: &'a Host) -> Option<Misfit<'a>> {
    let (rules, requests) = (&pod.needs.node_rules, &pod.needs.requests);
    let of_labels = rules.misfit_by_labels(host).filter(|_| rules.misfit_by_labels(old).is_none());
    let mut new_taints = host.traits.taints.iter().filter(|taint| !old.traits.taints.contains(taint));
    let of_size = host.allocatable.lack(requests).filter(|_| old.allocatable.holds(requests));
    of_labels.or(new_taints.find(|taint| !rules.tolerates(taint)).map(Misfit::Taint)).or(of_size.map(Misfit::Resource))
}
