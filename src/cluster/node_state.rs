//! Reads from a Node whether it is starting or leaving, by the autoscaler's own signs.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{closing, node::Node};
use crate::{
    fleet::node::{Drainer, NodeState, Readiness},
    template::{
        labels,
        resources::{GPUS, NVIDIA_GPU},
        taint,
    },
};

const AUTOSCALERS_DRAIN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const STARTUP_TAINT_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
const PASSING_TAINT_PREFIXES: [&str; 8] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "aws-node-termination-handler/",
    "eks.amazonaws.com/nodegroup",
    "NodeWithImpairedVolumes",
    AUTOSCALERS_DRAIN_TAINT,
    closing::TAINT,
];
/// An older Node that is not ready is broken, as the autoscaler sees it too.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(15);

pub fn of(node: &Node, startup_taints: &[String], is_uninitialized: bool, now: Timestamp) -> NodeState {
    let has = |resource: &str| node.status.allocatable.get(resource).is_some_and(|amount| amount != "0");
    let expects_a_gpu = node.labels().contains_key(labels::GPU);
    let takes_pods = node.is_ready()
        && !node.spec.taints.iter().any(|taint| is_for_start_up(&taint.key, startup_taints))
        && (!expects_a_gpu || GPUS.into_iter().any(has));
    let is_new = node.creation_timestamp().is_none_or(|created| now.duration_since(created.0) < STARTS_WITHIN);
    let drainers = [(AUTOSCALERS_DRAIN_TAINT, Drainer::Autoscaler), (closing::TAINT, Drainer::Provider)];
    let by_the_autoscaler = node.spec.taints.iter().find(|taint| taint.key == AUTOSCALERS_DRAIN_TAINT);
    NodeState {
        name: node.name_any().into(),
        readiness: match (takes_pods, is_new) {
            (true, _) => Readiness::Ready,
            (false, true) => Readiness::Starting,
            (false, false) => Readiness::Unready,
        },
        drainer: drainers.into_iter().find(|(key, _)| node.has_taint(key)).map(|(_, drainer)| drainer),
        draining_since: match by_the_autoscaler {
            Some(taint) => taint.value.as_ref().and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok()),
            None => closing::intent_of(node).map(|intent| intent.since),
        },
        lacks_its_gpu: expects_a_gpu && !has(NVIDIA_GPU),
        // An uninitialized Node takes no pods. Shielded, it would have the autoscaler buy again and again.
        is_unmatched: node.instance_id().is_none() && node.is_ready() && !is_uninitialized,
    }
}

fn is_for_start_up(key: &String, startup_taints: &[String]) -> bool {
    startup_taints.contains(key)
        || taint::is_of_a_starting_agent(key)
        || STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether a taint says what is happening to a Node, and not what it is for.
pub fn is_passing_taint(key: &String, startup_taints: &[String]) -> bool {
    is_for_start_up(key, startup_taints) || PASSING_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub fn is_not_to_be_disrupted(annotations: &BTreeMap<String, String>) -> bool {
    annotations.get(DO_NOT_DISRUPT).is_some_and(|value| value != "false")
}
