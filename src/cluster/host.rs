//! Reads from a Node what the scheduler goes by.

use kube::ResourceExt;

use super::{interner::Interner, node::Node};
use crate::{
    model::{
        node::{NodeState, Readiness},
        well_known::HOSTNAME,
    },
    scheduling::{
        host::{Host, Taint, Traits},
        labels::Labels,
        resources::Resources,
    },
    template::{portrait, quantity::Quantity},
};

pub fn of(node: &Node, state: &NodeState, shared: &Interner<Traits>) -> Host {
    let names = [state.name.split('.').next().unwrap_or_default(), node.instance_id().unwrap_or_default()];
    let is_own = |key: &str, value: &str| key == HOSTNAME || portrait::names_its_node(key, value, &names);
    let (own, common): (Vec<_>, Vec<_>) = node.labels().iter().partition(|(key, value)| is_own(key, value));
    let taints = node.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule").map(|taint| Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: taint.effect.clone(),
    });
    let amounts = node.status.allocatable.iter().filter_map(|(name, amount)| Some((name, amount.parse().ok()?)));
    let amounts: Vec<(&String, Quantity)> = amounts.collect();
    Host {
        name: state.name.clone(),
        own_labels: Labels::of(own),
        traits: shared.share(Traits { labels: Labels::of(common), taints: taints.collect() }),
        allocatable: Resources::of(amounts.iter().map(|(name, amount)| (name.as_str(), amount))),
        is_open: state.readiness == Readiness::Ready && !state.is_unschedulable && state.drainer.is_none(),
        is_draining: state.drainer.is_some(),
    }
}
