//! A drain's marks on a Node: its record, the taint, the cordon and the label for load balancers.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node::Node;
use crate::model::{
    drain_record::{Marks, Record},
    well_known::DRAIN_TAINT,
};

/// Makes the scheduler prefer other Nodes to those that are going to be replaced, so that a pod moves once.
pub const AVOID_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/asg-provider-avoid";
pub const ANNOTATION: &str = "asg-provider/drain";
pub const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The label's value does not matter to its readers, so it can say who set it.
const OURS: &str = "asg-provider";

/// The annotation. Later releases must go on reading it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    #[serde(flatten)]
    record: Record,
    /// A cordon that someone else set outlasts ours.
    cordoned_by_us: bool,
}

fn stored(node: &Node) -> Option<Stored> {
    serde_json::from_str(node.annotations().get(ANNOTATION)?).ok()
}

pub fn of(node: &Node) -> Marks {
    Marks {
        record: stored(node).map(|stored| Box::new(stored.record)),
        is_cordoned: node.spec.unschedulable && node.has_taint(DRAIN_TAINT),
    }
}

/// Also if its record cannot be read.
pub fn are_on(node: &Node) -> bool {
    node.has_taint(DRAIN_TAINT)
        || node.annotations().contains_key(ANNOTATION)
        || node.labels().get(EXCLUSION).is_some_and(|value| value == OURS)
}

/// The value of its [`AVOID_TAINT`].
pub fn avoided_by(node: &Node) -> Option<&str> {
    let taint = node.spec.taints.iter().find(|taint| taint.key == AVOID_TAINT)?;
    Some(taint.value.as_deref().unwrap_or_default())
}

/// The Node's taints, with an [`AVOID_TAINT`] of that value or with none.
pub fn taints_to_avoid(taints: &[Taint], by: Option<&str>) -> Vec<Taint> {
    let ours = by.map(|value| Taint {
        key: AVOID_TAINT.into(),
        value: Some(value.into()),
        effect: "PreferNoSchedule".into(),
        ..Taint::default()
    });
    taints.iter().filter(|taint| taint.key != AVOID_TAINT).cloned().chain(ours).collect()
}

/// A merge patch, which the API server refuses if anyone has written since `node` was read.
pub fn patch(node: &Node, record: Option<&Record>) -> Value {
    let cordons = record.is_some_and(Record::needs_a_cordon);
    let excludes = cordons && record.is_some_and(|record| !record.in_load_balancers);
    let is_anothers = node.spec.unschedulable && !stored(node).is_some_and(|stored| stored.cordoned_by_us);

    let mut taints: Vec<Taint> = node.spec.taints.iter().filter(|taint| taint.key != DRAIN_TAINT).cloned().collect();
    taints.extend(cordons.then(|| Taint { key: DRAIN_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() }));
    let exclusion = node.labels().get(EXCLUSION).map(String::as_str).filter(|value| *value != OURS);
    let annotation = record
        .map(|record| json!(Stored { record: record.clone(), cordoned_by_us: cordons && !is_anothers }).to_string());
    json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "annotations": {ANNOTATION: annotation},
            "labels": {EXCLUSION: exclusion.or(excludes.then_some(OURS))},
        },
        "spec": {"taints": taints, "unschedulable": cordons || is_anothers},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::drain_record::Stage, sim::kubernetes::merge};

    const RELEASED: &str = include_str!("../../fixtures/released/2fce1ee/drain-annotation.json");

    fn after(node: &Value, record: Option<&Record>) -> Value {
        let mut patched = node.clone();
        merge(&mut patched, &patch(&Node::deserialize(node).unwrap(), record));
        patched
    }

    fn open_node(labels: &Value, unschedulable: bool) -> Value {
        let spec = json!({"unschedulable": unschedulable, "taints": [{"key": "team", "effect": "NoExecute"}]});
        json!({"metadata": {"labels": labels, "annotations": {}}, "spec": spec})
    }

    #[test]
    fn a_released_record_opens_whole_and_gives_its_node_every_mark() {
        let marked = after(&open_node(&json!({}), false), Some(&serde_json::from_str(RELEASED).unwrap()));
        let annotation: Value =
            serde_json::from_str(marked["metadata"]["annotations"][ANNOTATION].as_str().unwrap()).unwrap();
        assert_eq!(annotation, serde_json::from_str::<Value>(RELEASED).unwrap());
        assert_eq!(
            (&marked["spec"]["unschedulable"], &marked["spec"]["taints"][1]["key"]),
            (&json!(true), &json!(DRAIN_TAINT))
        );
        assert_eq!(marked["metadata"]["labels"][EXCLUSION], OURS);
    }

    #[test]
    fn opening_a_node_takes_away_only_what_we_added() {
        let record: Record = serde_json::from_str(RELEASED).unwrap();
        for open in [open_node(&json!({}), false), open_node(&json!({EXCLUSION: ""}), true)] {
            let stages = [Stage::Waiting, Stage::Postponed, Stage::Replacing, Stage::Draining, Stage::Drained];
            let step = |node: Value, stage: &Stage| after(&node, Some(&Record { stage: *stage, ..record.clone() }));
            assert_eq!(after(&stages.iter().fold(open.clone(), step), None), open);
        }
    }
}
