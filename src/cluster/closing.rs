//! A drain's marks on a Node: its intent, the taint, the cordon and the label for load balancers.

use k8s_openapi::api::core::v1::Taint;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node::Node;
use crate::fleet::drain::intent::{Intent, Stage};

/// The autoscaler keeps taints with this prefix out of its templates.
pub const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/asg-provider-draining";
const ANNOTATION: &str = "asg-provider/drain";
const EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The label's value does not matter to its readers, so it can say who set it.
const OURS: &str = "asg-provider";

/// The annotation. Later releases must go on reading it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    #[serde(flatten)]
    intent: Intent,
    /// A cordon that someone else set outlasts ours.
    cordoned_by_us: bool,
}

fn stored(node: &Node) -> Option<Stored> {
    serde_json::from_str(node.annotations().get(ANNOTATION)?).ok()
}

pub fn intent_of(node: &Node) -> Option<Intent> {
    stored(node).map(|stored| stored.intent)
}

/// A merge patch, which the API server refuses if anyone has written since `node` was read.
pub fn patch(node: &Node, intent: Option<Intent>) -> Value {
    let is_closed = intent.is_some_and(Intent::is_closed);
    let was_ours = stored(node).is_some_and(|stored| stored.cordoned_by_us);
    let needs_a_cordon = is_closed || intent.is_some_and(|intent| was_ours || intent.stage == Stage::Postponed);
    let is_anothers = node.spec.unschedulable && !was_ours;

    let mut taints: Vec<Taint> = node.spec.taints.iter().filter(|taint| taint.key != TAINT).cloned().collect();
    taints.extend(is_closed.then(|| Taint { key: TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() }));
    let exclusion = node.labels().get(EXCLUSION).map(String::as_str).filter(|value| *value != OURS);
    let annotation =
        intent.map(|intent| json!(Stored { intent, cordoned_by_us: needs_a_cordon && !is_anothers }).to_string());
    json!({
        "metadata": {
            "resourceVersion": node.resource_version(),
            "annotations": {ANNOTATION: annotation},
            "labels": {EXCLUSION: exclusion.or(is_closed.then_some(OURS))},
        },
        "spec": {"taints": taints, "unschedulable": needs_a_cordon || is_anothers},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::tests::fake::merge;

    const STORED: &str = r#"{"cause":"reclaim","cordonedByUs":true,"deadline":"2026-03-02T10:02:00Z","replacement":"bought","since":"2026-03-02T10:00:00Z","stage":"draining"}"#;

    fn after(node: &Value, intent: Option<Intent>) -> Value {
        let mut patched = node.clone();
        merge(&mut patched, &patch(&Node::deserialize(node).unwrap(), intent));
        patched
    }

    fn open_node(labels: &Value, unschedulable: bool) -> Value {
        let spec = json!({"unschedulable": unschedulable, "taints": [{"key": "team", "effect": "NoExecute"}]});
        json!({"metadata": {"labels": labels, "annotations": {}}, "spec": spec})
    }

    #[test]
    fn a_closed_node_has_every_mark_and_its_intent_in_the_stored_form() {
        let closed = after(&open_node(&json!({}), false), serde_json::from_str(STORED).unwrap());
        let annotation: Value =
            serde_json::from_str(closed["metadata"]["annotations"][ANNOTATION].as_str().unwrap()).unwrap();
        assert_eq!(annotation, serde_json::from_str::<Value>(STORED).unwrap());
        assert_eq!(
            (&closed["spec"]["unschedulable"], &closed["spec"]["taints"][1]["key"]),
            (&json!(true), &json!(TAINT))
        );
        assert_eq!(closed["metadata"]["labels"][EXCLUSION], OURS);
    }

    #[test]
    fn opening_a_node_takes_away_only_what_we_added() {
        let intent: Intent = serde_json::from_str(STORED).unwrap();
        for open in [open_node(&json!({}), false), open_node(&json!({EXCLUSION: ""}), true)] {
            let stages = [Stage::Waiting, Stage::Postponed, Stage::Replacing, Stage::Draining, Stage::Drained];
            let closed =
                stages.iter().fold(open.clone(), |node, stage| after(&node, Some(Intent { stage: *stage, ..intent })));
            assert_eq!(after(&closed, None), open);
        }
    }
}
