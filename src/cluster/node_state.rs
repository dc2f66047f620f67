//! Reads from a Node whether it is starting or leaving, by the autoscaler's own signs.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::node::Node;
use crate::{
    fleet::node::{Drainer, NodeState},
    template::{labels, resources::GPUS},
};

const AUTOSCALERS_DRAIN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The autoscaler keeps taints with this prefix out of its templates.
const OUR_DRAIN_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/asg-provider-draining";
const STARTUP_TAINT_PREFIXES: [&str; 4] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.kubernetes.io/not-ready",
    "node.cloudprovider.kubernetes.io/uninitialized",
];
/// The only one that every version of the autoscaler takes for a GPU.
const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// An older Node that is not ready is broken, as the autoscaler sees it too.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(15);

pub fn of(node: &Node, startup_taints: &[String]) -> NodeState {
    let is_for_start_up = |key: &String| {
        startup_taints.contains(key) || STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    };
    let has = |resource: &str| node.status.allocatable.get(resource).is_some_and(|amount| amount != "0");
    let expects_a_gpu = node.labels().contains_key(labels::GPU);
    let takes_pods = node.is_ready()
        && !node.spec.taints.iter().any(|taint| is_for_start_up(&taint.key))
        && (!expects_a_gpu || GPUS.into_iter().any(has));
    let is_new =
        node.creation_timestamp().is_none_or(|created| Timestamp::now().duration_since(created.0) < STARTS_WITHIN);
    let drainers = [(AUTOSCALERS_DRAIN_TAINT, Drainer::Autoscaler), (OUR_DRAIN_TAINT, Drainer::Provider)];
    NodeState {
        is_starting: is_new && !takes_pods,
        drainer: drainers.into_iter().find(|(key, _)| node.has_taint(key)).map(|(_, drainer)| drainer),
        lacks_its_gpu: expects_a_gpu && !has(NVIDIA_GPU),
    }
}
