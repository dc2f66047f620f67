//! Groups, instances and templates as the autoscaler reads them.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use prost::Message;

use super::wire::{self, instance_status::InstanceState, kubernetes};
use crate::{
    inventory::Groups,
    model::{group::Lifecycle, launch::Failure, provider_id::ProviderId},
    template::{Resources, Template},
    view::GroupView,
};

/// The autoscaler's two classes of launch error: out of resources, and any other. It backs off alike for both.
const CLASS_SHORTAGE: i32 = 1;
const CLASS_OTHER: i32 = 99;
/// A budget can hold a roll up for good, and must not stop scale-down for as long.
const ROLL_KEEPS_NODES_FOR: SignedDuration = SignedDuration::from_hours(1);

pub fn node_group(view: &GroupView) -> wire::NodeGroup {
    // The autoscaler logs this beside its decisions.
    let mut debug = (*view.id).to_owned();
    for (bound, reason) in &view.limits.reasons {
        debug.extend([" ", bound.name(), ":", reason.name()]);
    }
    let (min_size, max_size) = (view.limits.min as i32, view.limits.max as i32);
    wire::NodeGroup { id: (*view.id).to_owned(), min_size, max_size, debug }
}

/// The autoscaler takes the minimum for each Node from that Node's own answer. So one Node can be kept from being
/// scaled down while the rest of its group is not.
pub fn node_group_of(view: &GroupView, provider_id: &str, now: impl FnOnce() -> Timestamp) -> wire::NodeGroup {
    let mut group = node_group(view);
    if let Some(why) = why_kept(view, provider_id, now) {
        group.min_size = view.limits.target as i32;
        group.debug.extend([" min:", why]);
    }
    group
}

/// A replacement is idle until its node is drained. And old nodes are known to work, which their target is not.
fn why_kept(view: &GroupView, provider_id: &str, now: impl FnOnce() -> Timestamp) -> Option<&'static str> {
    let members = &view.members;
    if members.replacements.is_empty() && view.receivers.is_empty() && view.halt.is_none() {
        return None;
    }
    let ProviderId::Instance(id) = ProviderId::parse(provider_id) else { return None };
    let (is_outdated, now) = (view.drift.is_outdated(id), now());
    let is_recent = |time: Timestamp| now.duration_since(time) < ROLL_KEEPS_NODES_FOR;
    let is_old = is_outdated != Some(false);
    // A drained node's pods may land on another's replacement. Its own is then idle, and needed by the other.
    let may_be_needed = members.is_rolling
        && is_outdated != Some(true)
        && members.get(id).and_then(|member| member.node.as_ref()).is_some_and(|node| is_recent(node.created));
    let reasons = [
        (members.replacements.contains(id) || may_be_needed, "replacement"),
        (view.receivers.iter().any(|receiver| **receiver == *id), "move"),
        (is_old && view.halt.is_some(), "halted"),
        (is_old && members.canary_since.is_some_and(is_recent), "canary"),
    ];
    reasons.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

pub fn instances(groups: &Groups, view: &GroupView) -> Vec<wire::Instance> {
    let members = view.listed_instances().map(|member| {
        let state = match member.state {
            Lifecycle::Pending => InstanceState::InstanceCreating,
            Lifecycle::Terminating => InstanceState::InstanceDeleting,
            Lifecycle::Running | Lifecycle::Outside => InstanceState::InstanceRunning,
        };
        instance(groups.provider_id_of(member), state, None)
    });
    let placeholders = view
        .placeholders
        .iter()
        .map(|entry| instance(entry.id.to_string(), InstanceState::InstanceCreating, entry.failure.as_ref()));
    members.chain(placeholders).collect()
}

fn instance(id: String, state: InstanceState, failure: Option<&Failure>) -> wire::Instance {
    let error_info = failure.map(|failure| wire::InstanceErrorInfo {
        error_code: failure.code.name().to_owned(),
        error_message: failure.message.to_string(),
        instance_error_class: if failure.code.is_shortage() { CLASS_SHORTAGE } else { CLASS_OTHER },
    });
    wire::Instance { id, status: Some(wire::InstanceStatus { instance_state: state.into(), error_info }) }
}

/// A Kubernetes Node in bare protobuf.
pub fn node(template: &Template) -> Bytes {
    let taints = template.taints.iter().map(|taint| &taint.value).map(|taint| kubernetes::Taint {
        key: taint.key.clone(),
        value: taint.value.clone(),
        effect: taint.effect.to_owned(),
    });
    let labels = template.labels.iter().map(|(key, label)| (key.clone(), label.value.clone())).collect();
    let node = kubernetes::Node {
        metadata: Some(kubernetes::ObjectMeta { name: template.name.clone(), labels }),
        spec: Some(kubernetes::NodeSpec { taints: taints.collect() }),
        status: Some(kubernetes::NodeStatus {
            capacity: quantities(&template.capacity),
            allocatable: quantities(&template.allocatable),
            conditions: vec![kubernetes::NodeCondition { r#type: "Ready".into(), status: "True".into() }],
            declared_features: template.declared_features.iter().cloned().collect(),
        }),
    };
    node.encode_to_vec().into()
}

fn quantities(resources: &Resources) -> BTreeMap<String, kubernetes::Quantity> {
    resources
        .iter()
        .map(|(name, amount)| (name.clone(), kubernetes::Quantity { text: amount.value.to_string() }))
        .collect()
}
