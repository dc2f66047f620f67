//! Our taint, cordons, labels and annotations.

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Cleanup, Plan, Step};
use crate::{
    cluster::{CONFLICTS_PER_TRY, Kubernetes, Node, marks, patch},
    model::{
        drain_record::{Cause, Replacement},
        well_known::DRAIN_TAINT,
    },
    ports::api::{KubeError, KubeResult},
    template::balancing,
};

pub async fn plan(cleanup: &Cleanup, api: &dyn Kubernetes, plan: &mut Plan) -> KubeResult<()> {
    let plan = Mutex::new(plan);
    api.list_nodes(None, &|node| look_at(cleanup, node, &mut plan.lock())).await
}

fn look_at(cleanup: &Cleanup, node: &Node, plan: &mut Plan) {
    let (groups, name, record) = (&cleanup.inventory.groups, node.name_any(), marks::of(node).record);
    let (object, (_, marks)) = (format!("Node {name}"), removal(node));
    let by_instance = node.instance_id().or(node.hinted_instance_id()).and_then(|id| groups.group_of_instance(id));
    let by_record = || Some(groups.slot(record.as_ref()?.group.as_ref()?)?.view());
    let Some(view) = by_instance.or_else(by_record) else {
        if !marks.is_empty() {
            let what = format!("it has {}, but is in none of these groups", marks.join(", "));
            plan.leave(object, what, "unless it is another install's, run cleanup for its group too");
        }
        return;
    };
    if node.has_taint(&cleanup.startup_taint) && !view.group.owned_by_cluster_api() {
        let fix = format!("kubectl taint node {name} {}-", cleanup.startup_taint);
        plan.leave(&object, "it has the start-up taint, which nothing removes now", fix);
    }
    if let Some(record) = record {
        plan.draining = Some(name.clone());
        if record.cause != Cause::Rebalance {
            let what = format!("AWS is still going to take it ({}), by {:.0}", record.cause.name(), record.deadline);
            plan.leave(&object, what, format!("kubectl drain {name} --ignore-daemonsets"));
        }
        if matches!(record.replacement, Replacement::Asked | Replacement::Bought) {
            let what = format!("it has grown by a replacement for Node {name}");
            plan.leave(format!("group {}", view.name()), what, "none is needed; the autoscaler removes an idle node");
        }
    }
    plan.steps.extend((!marks.is_empty()).then_some(Step::CleanNode { name, marks }));
}

pub async fn clean(api: &dyn Kubernetes, name: &str) -> KubeResult<()> {
    let mut conflicts = 0;
    loop {
        let read_and_patch = async { api.patch_node(name, &removal(&api.get_node(name).await?).0).await };
        match read_and_patch.await {
            Err(KubeError::NotFound(_)) => return Ok(()),
            Err(KubeError::Conflict(_)) if conflicts < CONFLICTS_PER_TRY => conflicts += 1,
            answer => return answer,
        }
    }
}

/// A merge patch that takes off all that is ours, and what that is in words.
fn removal(node: &Node) -> (Value, Vec<String>) {
    let (mut change, mut marks) = (json!({"metadata": {"resourceVersion": node.resource_version()}}), Vec::new());
    if marks::are_on(node) {
        change = marks::patch(node, None);
        let is_opened = node.spec.unschedulable && change["spec"]["unschedulable"] == false;
        marks.extend(is_opened.then(|| "our cordon".to_owned()));
        marks.push("the marks of a drain".to_owned());
    }
    if node.has_taint(marks::AVOID_TAINT) {
        let mut taints = marks::taints_to_avoid(&node.spec.taints, None);
        taints.retain(|taint| taint.key != DRAIN_TAINT);
        change["spec"]["taints"] = json!(taints);
        marks.push("the taint of a roll".to_owned());
    }
    let annotation = node.annotations().get(patch::ANNOTATION);
    let given = annotation.into_iter().flat_map(|text| patch::still_ours(node.labels(), text));
    for key in given.chain(node.labels().contains_key(balancing::LABEL).then(|| balancing::LABEL.to_owned())) {
        change["metadata"]["labels"][&key] = Value::Null;
        marks.push(format!("the label {key}"));
    }
    if annotation.is_some() {
        change["metadata"]["annotations"][patch::ANNOTATION] = Value::Null;
        marks.push(format!("the annotation {}", patch::ANNOTATION));
    }
    (change, marks)
}
