//! A Pod, as far as a drain reads it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    Volume, {self as core},
};
use kube::ResourceExt;

use super::{node_state, owner};
use crate::{
    disruption::pods::Pod,
    model::well_known::DRAIN_TAINT,
    scheduling::{host::Taint, node_rules::Toleration},
};

pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: u32 = 30;

/// None for one that a drain has nothing to do with. `ours` is `NAMESPACE/NAME`.
pub fn convert(pod: &core::Pod, ours: Option<&str>) -> Option<Pod> {
    let (spec, status) = (pod.spec.as_ref()?, pod.status.as_ref());
    let has_finished = matches!(status.and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"));
    if has_finished || pod.annotations().contains_key(MIRROR) {
        return None;
    }
    let (name, created) =
        (format!("{}/{}", pod.namespace()?, pod.name_any()), pod.creation_timestamp().map(|time| time.0));
    let started = status.and_then(|status| Some(status.start_time.as_ref()?.0)).or(created).unwrap_or_default();
    let grace = spec.termination_grace_period_seconds.and_then(|seconds| u32::try_from(seconds).ok());
    let has_a_claim = |volume: &&Volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some();
    Some(Pod {
        is_ours: Some(name.as_str()) == ours,
        name: name.into(),
        uid: pod.uid()?.into(),
        is_daemon: pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet"),
        owner: owner::of(&pod.metadata),
        is_ready: status
            .into_iter()
            .flat_map(|status| status.conditions.iter().flatten())
            .any(|each| each.type_ == "Ready" && each.status == "True"),
        restarted_at: pod.annotations().get(owner::RESTARTED_AT).cloned(),
        is_critical: spec.priority >= Some(CRITICAL_PRIORITY),
        undisturbed_until: undisturbed_until(pod.annotations(), started),
        has_host_path: spec.volumes.iter().flatten().any(|volume| volume.host_path.is_some()),
        tolerates_our_taint: spec.tolerations.iter().flatten().any(tolerates_our_taint),
        created: created.unwrap_or_default(),
        exits_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
        grace_seconds: grace.unwrap_or(DEFAULT_GRACE_SECONDS),
        volume_claims: spec.volumes.iter().flatten().filter(has_a_claim).count(),
    })
}

/// By the autoscaler's annotation, or by Karpenter's.
pub fn undisturbed_until(annotations: &BTreeMap<String, String>, started: Timestamp) -> Option<Timestamp> {
    let is_to_finish = matches!(annotations.get(SAFE_TO_EVICT).map(String::as_str), Some("false" | "on-completion"));
    if is_to_finish { Some(Timestamp::MAX) } else { node_state::undisturbed_until(annotations, started) }
}

fn tolerates_our_taint(toleration: &core::Toleration) -> bool {
    let core::Toleration { key, operator, value, effect, .. } = toleration;
    let [key, operator, value, effect] = [key, operator, value, effect].map(|field| field.clone().unwrap_or_default());
    Toleration { key, operator, value, effect }.covers(&Taint::no_schedule(DRAIN_TAINT))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        model::owner::{Owner, OwnerKind},
        sim::kubernetes::merge,
    };

    fn read(patch: &Value) -> Option<Pod> {
        let mut pod =
            json!({"metadata": {"namespace": "shop", "name": "cart", "uid": "1"}, "spec": {"containers": []}});
        merge(&mut pod, patch);
        convert(&serde_json::from_value(pod).unwrap(), None)
    }

    #[test]
    fn a_pod_is_read_for_what_decides_its_turn() {
        let plain = Pod { name: "shop/cart".into(), uid: "1".into(), grace_seconds: 30, ..Pod::default() };
        let until = |time| Some(Pod { undisturbed_until: Some(time), ..plain.clone() });
        let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        let tolerating = |toleration: Value| json!({"spec": {"tolerations": [toleration]}});
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "2"});
        let logs = Owner { kind: OwnerKind::DaemonSet, name: "shop/logs".into() };
        let volumes =
            json!([{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}, {"name": "b", "emptyDir": {}}]);
        for (patch, expected) in [
            (json!({"status": {"phase": "Succeeded"}}), None),
            (annotated(MIRROR, "1"), None),
            (annotated(SAFE_TO_EVICT, "true"), Some(plain.clone())),
            (annotated(SAFE_TO_EVICT, "false"), until(Timestamp::MAX)),
            (annotated(SAFE_TO_EVICT, "on-completion"), until(Timestamp::MAX)),
            (annotated("karpenter.sh/do-not-disrupt", "true"), until(Timestamp::MAX)),
            (annotated("karpenter.sh/do-not-disrupt", "1h30m"), until(Timestamp::constant(5_400, 0))),
            (
                json!({"metadata": {"ownerReferences": [owner]}}),
                Some(Pod { is_daemon: true, owner: Some(logs), ..plain.clone() }),
            ),
            (json!({"spec": {"priority": 2_000_001_000}}), Some(Pod { is_critical: true, ..plain.clone() })),
            (json!({"spec": {"volumes": volumes}}), Some(Pod { volume_claims: 1, ..plain.clone() })),
            (tolerating(json!({"operator": "Exists"})), Some(Pod { tolerates_our_taint: true, ..plain.clone() })),
            (tolerating(json!({"key": DRAIN_TAINT, "value": "true"})), Some(plain.clone())),
            (tolerating(json!({"operator": "Exists", "effect": "NoExecute"})), Some(plain.clone())),
        ] {
            assert_eq!(read(&patch), expected, "{patch}");
        }
    }
}
