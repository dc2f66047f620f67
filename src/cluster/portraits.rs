//! Takes each Node's portrait.

use kube::ResourceExt;

use super::{node::Node, patch};
use crate::{
    model::well_known::HOSTNAME,
    template::{
        portrait::{self, Portrait},
        quantity::Quantity,
        resources::is_extended,
        taint::{self, Taint},
    },
};

/// An empty one for a Node that names no instance.
pub fn of(node: &Node, startup_taints: &[String]) -> Portrait {
    node.instance_id().map(|id| take(node, id, startup_taints)).unwrap_or_default()
}

fn take(node: &Node, instance: &str, startup_taints: &[String]) -> Portrait {
    let (name, uid) = (node.name_any(), node.uid().unwrap_or_default());
    let names = [name.split('.').next().unwrap_or(&name), instance, &uid];
    let is_shareable =
        |(key, value): &(&String, &String)| *key != HOSTNAME && !portrait::is_personal(key, value, &names);
    let lasting = node
        .spec
        .taints
        .iter()
        .filter(|taint| taint.effect != "PreferNoSchedule" && !taint::is_passing(&taint.key, startup_taints));
    let spell = |taint: &k8s_openapi::api::core::v1::Taint| {
        Taint::with_key(&taint.key, &format!("{}:{}", taint.value.as_deref().unwrap_or_default(), taint.effect)).ok()
    };
    let extended = node.status.allocatable.iter().filter(|(name, _)| is_extended(name));
    Portrait {
        labels: node.labels().iter().filter(is_shareable).map(|(key, value)| (key.clone(), value.clone())).collect(),
        given_labels: node
            .annotations()
            .get(patch::ANNOTATION)
            .into_iter()
            .flat_map(|text| patch::given_keys(text))
            .collect(),
        taints: lasting.filter_map(spell).map(|taint| taint.to_string()).collect(),
        extended: extended
            .filter_map(|(name, count)| Some((name.clone(), count.parse::<Quantity>().ok()?.as_whole())))
            .collect(),
        features: node.status.declared_features.iter().cloned().collect(),
    }
}
