//! Reads from a Node whether it is starting or leaving, by the autoscaler's own signs.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;

use super::{marks, node::Node};
use crate::{
    model::{
        duration,
        node::{Drainer, NodeState, Readiness},
        well_known::{AUTOSCALERS_DRAIN_TAINT, DRAIN_TAINT, EKS_UPDATE_TAINT},
    },
    template::{
        labels,
        resources::{GPUS, NVIDIA_GPU},
        taint,
    },
};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const REPLACE: &str = "asg-provider/replace";
/// Of kOps, cyclops and aws-eks-asg-rolling-update-handler.
const OTHER_ROLLS_TAINT: &str = "kops.k8s.io/scheduled-for-update";
const OTHER_ROLLS_LABEL: &str = "cyclops.atlassian.com/terminate";
const OTHER_ROLLS_ANNOTATIONS: &str = "aws-eks-asg-rolling-update-handler.twin.sh/";
/// An older Node that is not ready is broken, as the autoscaler sees it too.
const STARTS_WITHIN: SignedDuration = SignedDuration::from_mins(15);

pub fn of(node: &Node, startup_taints: &[String], is_uninitialized: bool, now: Timestamp) -> NodeState {
    let has = |resource: &str| node.status.allocatable.get(resource).is_some_and(|amount| amount != "0");
    let expects_a_gpu = node.labels().contains_key(labels::GPU);
    let takes_pods = node.is_ready()
        && !node.spec.taints.iter().any(|taint| taint::is_for_start_up(&taint.key, startup_taints))
        && (!expects_a_gpu || GPUS.into_iter().any(has));
    let is_new = node.creation_timestamp().is_none_or(|created| now.duration_since(created.0) < STARTS_WITHIN);
    let drainers = [(AUTOSCALERS_DRAIN_TAINT, Drainer::Autoscaler), (DRAIN_TAINT, Drainer::Provider)];
    let by_the_autoscaler = node.spec.taints.iter().find(|taint| taint.key == AUTOSCALERS_DRAIN_TAINT);
    let (marks, (condition, condition_since)) = (marks::of(node), node.condition());
    let created = node.creation_timestamp().map(|time| time.0).unwrap_or_default();
    let is_unschedulable =
        |taint: &Taint| taint.key == EKS_UPDATE_TAINT && taint.value.as_deref() == Some("unschedulable");
    NodeState {
        name: node.name_any().into(),
        uid: node.uid().unwrap_or_default().into(),
        created,
        condition,
        condition_since: condition_since.unwrap_or(created),
        is_unschedulable: node.spec.unschedulable,
        is_kept: node.annotations().get(SCALE_DOWN_DISABLED).is_some_and(|value| value == "true"),
        undisturbed_until: undisturbed_until(node.annotations(), created),
        is_in_eks_update: node.spec.taints.iter().any(is_unschedulable),
        is_in_anothers_roll: node.has_taint(OTHER_ROLLS_TAINT)
            || node.labels().contains_key(OTHER_ROLLS_LABEL)
            || node.annotations().keys().any(|key| key.starts_with(OTHER_ROLLS_ANNOTATIONS)),
        is_asked_to_go: node.annotations().get(REPLACE).is_some_and(|value| value.eq_ignore_ascii_case("true")),
        avoided_by: marks::avoided_by(node).map(Into::into),
        readiness: match (takes_pods, is_new) {
            (true, _) => Readiness::Ready,
            (false, true) => Readiness::Starting,
            (false, false) => Readiness::Unready,
        },
        drainer: drainers.into_iter().find(|(key, _)| node.has_taint(key)).map(|(_, drainer)| drainer),
        draining_since: match by_the_autoscaler {
            Some(taint) => taint.value.as_ref().and_then(|seconds| Timestamp::from_second(seconds.parse().ok()?).ok()),
            None => marks.record.as_ref().and_then(|record| record.draining_since()),
        },
        lacks_its_gpu: expects_a_gpu && !has(NVIDIA_GPU),
        // An uninitialized Node takes no pods. Shielded, it would have the autoscaler buy again and again.
        is_unmatched: node.instance_id().is_none() && node.is_ready() && !is_uninitialized,
        marks,
    }
}

/// Karpenter's annotation is `true`, or a time from the start. Any other value but `false` is taken for `true`.
pub fn undisturbed_until(annotations: &BTreeMap<String, String>, started: Timestamp) -> Option<Timestamp> {
    let value = annotations.get(DO_NOT_DISRUPT).filter(|value| *value != "false")?;
    Some(duration::parse(value).ok().and_then(|span| started.checked_add(span).ok()).unwrap_or(Timestamp::MAX))
}
