//! A pod's owner, as far as a roll reads it.

use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use serde_json::Value;

use crate::model::owner::{Owner, OwnerKind, OwnerState};

/// On a pod template, and so on its pods.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub fn of(pod: &ObjectMeta) -> Option<Owner> {
    let reference = pod.owner_references.iter().flatten().find(|owner| owner.controller != Some(false))?;
    // A Deployment names each ReplicaSet after itself and this hash.
    let hash = pod.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
    let deployment = hash.and_then(|hash| reference.name.strip_suffix(hash)?.strip_suffix('-'));
    let (kind, name) = match (reference.api_version.as_str(), reference.kind.as_str(), deployment) {
        ("apps/v1", "ReplicaSet", Some(name)) => (OwnerKind::Deployment, name),
        ("apps/v1", "ReplicaSet", None) => (OwnerKind::ReplicaSet, reference.name.as_str()),
        ("apps/v1", "StatefulSet", _) => (OwnerKind::StatefulSet, reference.name.as_str()),
        (_, "DaemonSet", _) => (OwnerKind::DaemonSet, reference.name.as_str()),
        _ => (OwnerKind::Other, reference.name.as_str()),
    };
    Some(Owner { kind, name: format!("{}/{name}", pod.namespace.as_ref()?).into() })
}

pub fn resource(kind: OwnerKind) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("apps", "v1", &format!("{kind:?}")))
}

pub fn state_of(object: &Value) -> OwnerState {
    let (spec, count) = (&object["spec"], |value: &Value| value.as_u64().and_then(|count| count.try_into().ok()));
    // Of one replica, a share below all rounds down to none.
    let unavailable = &spec["strategy"]["rollingUpdate"]["maxUnavailable"];
    let keeps_its_pod = *unavailable == 0 || unavailable.as_str().is_some_and(|share| share != "100%");
    let surge = &spec["strategy"]["rollingUpdate"]["maxSurge"];
    OwnerState {
        replicas: count(&spec["replicas"]).unwrap_or(1),
        ready: count(&object["status"]["readyReplicas"]).unwrap_or(0),
        surges: keeps_its_pod && *surge != 0 && *surge != "0%" && spec["paused"] != true,
        restarted_at: spec["template"]["metadata"]["annotations"][RESTARTED_AT].as_str().map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_rollout_that_keeps_its_one_pod_surges() {
        let rolling = |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
        for (strategy, paused, surges) in [
            (rolling(json!("25%"), json!("25%")), false, true),
            (rolling(json!(1), json!(0)), false, true),
            (rolling(json!(1), json!(0)), true, false),
            (rolling(json!(1), json!(1)), false, false),
            (rolling(json!(0), json!("50%")), false, false),
            (json!({"type": "Recreate"}), false, false),
        ] {
            assert_eq!(
                state_of(&json!({"spec": {"strategy": strategy, "paused": paused}})).surges,
                surges,
                "{strategy}"
            );
        }
    }
}
