//! Finds a pod that the new nodes would not take. It could go from one old node to the next, and fail only with the last.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::well_known::HOSTNAME,
    scheduling::{Snapshot, host::Host, misfit::Misfit, pod::Pod},
    template::{
        declared::CAPACITY_TYPE_LABEL,
        labels::{INSTANCE_TYPE, ZONE},
    },
};

const CHOSEN_BY_AWS: [&str; 4] = [INSTANCE_TYPE, ZONE, CAPACITY_TYPE_LABEL, "node.kubernetes.io/lifecycle"];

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
        let is_large_enough = |host: &Host| host.allocatable.holds(&pod.needs.requests);
        let takes_it = |host: &Arc<Host>| {
            pod.needs.node_rules.misfit(host).is_none() && (is_large_enough(host) || !is_large_enough(old))
        };
        let is_stranded = !staying().any(takes_it);
        is_stranded.then(|| format!("the pod {} could not run there: {why}", pod.name))
    })
}

/// What the old node lacks too was lost after the pod had landed. And AWS chooses a node's type, zone and market, so
/// what follows from those says nothing of the target either.
fn new_misfit<'a>(pod: &'a Pod, old: &Host, host: &'a Host) -> Option<Misfit<'a>> {
    let (rules, requests) = (&pod.needs.node_rules, &pod.needs.requests);
    let is_alike = CHOSEN_BY_AWS.iter().all(|key| host.label(key) == old.label(key));
    let is_missing = |misfit: &Misfit<'_>| matches!(misfit, Misfit::Selector(wanted) | Misfit::NodeAffinity(wanted) if host.label(&wanted.key).is_none());
    let of_labels = rules.misfit_by_labels(host).filter(|_| rules.misfit_by_labels(old).is_none());
    let mut new_taints = host.traits.taints.iter().filter(|taint| !old.traits.taints.contains(taint));
    let of_size = host.allocatable.lack(requests).filter(|_| is_alike && old.allocatable.holds(requests));
    (of_labels.filter(|misfit| is_alike || is_missing(misfit)))
        .or(new_taints.find(|taint| !rules.tolerates(taint)).map(Misfit::Taint))
        .or(of_size.map(Misfit::Resource))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;
    use crate::scheduling::{host::Traits, labels::Labels, node_rules::NodeRules, pod::Needs, resources::Resources};

    /// Such as `8 team=a`: its cores, and then its labels.
    fn host(name: &str, text: &str) -> Arc<Host> {
        let (mut words, mut allocatable) = (text.split(' '), Resources::default());
        allocatable.set("cpu", words.next().unwrap().parse().unwrap());
        let pairs = words.map(|word| word.replace("type", CHOSEN_BY_AWS[0]));
        let labels: BTreeMap<String, String> =
            pairs.map(|pair| pair.split_once('=').map(|(key, value)| (key.into(), value.into())).unwrap()).collect();
        let traits = Arc::new(Traits { labels: Labels::of(&labels), taints: Vec::new() });
        Arc::new(Host { name: name.into(), traits, allocatable, ..Host::default() })
    }

    #[test]
    fn only_what_the_target_has_changed_strands_a_pod() {
        let selector = serde_json::from_value(json!([{"key": "team", "operator": "In", "values": ["a"]}])).unwrap();
        let mut needs =
            Needs { node_rules: Arc::new(NodeRules { selector, ..NodeRules::default() }), ..Needs::default() };
        needs.requests.set("cpu", 6);
        let pod = Arc::new(Pod { node: Some("old".into()), needs: Arc::new(needs), ..Pod::default() });
        for (canary, is_stranded) in [
            ("8 type=big team=a", false),
            ("8 type=big team=b", true),
            ("4 type=big team=a", true),
            ("4 type=small team=a", false),
            ("8 type=other team=b", false),
            ("8 type=other", true),
        ] {
            let hosts = vec![host("old", "8 type=big team=a"), host("new", canary)];
            let snapshot = Snapshot { hosts, pods: vec![Arc::clone(&pod)], ..Snapshot::default() };
            assert_eq!(pod_on("old", &["new".into()], &BTreeSet::new(), &snapshot).is_some(), is_stranded, "{canary}");
        }
    }
}
