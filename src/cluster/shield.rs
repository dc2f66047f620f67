//! Shields the instances whose Node works but has no providerID.
//!
//! The autoscaler cannot match such a Node to its instance, and would terminate the instance as unregistered.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::store::KnownNode;
use crate::{
    fleet::finding::{Code, Finding},
    inventory::{Findings, Groups},
};

pub struct Shield {
    pub groups: Arc<Groups>,
    pub findings: Arc<Findings>,
}

impl Shield {
    pub fn update(&self, nodes: &[Arc<KnownNode>]) {
        let identified: HashSet<&str> = nodes.iter().filter_map(|node| node.facts.instance.as_deref()).collect();
        let mut shielded = HashSet::new();
        let mut findings = BTreeMap::<String, Vec<Finding>>::new();
        // An uninitialized Node takes no pods. Shielded, it would have the autoscaler buy again and again.
        for node in nodes.iter().filter(|node| node.facts.ready && !node.facts.uninitialized) {
            let Some(id) = &node.facts.hinted_instance else { continue };
            if identified.contains(&**id) {
                continue;
            }
            let Some(view) = self.groups.group_of_instance(id) else { continue };
            findings.entry(view.name().to_owned()).or_default().push(finding(&node.name, id));
            shielded.insert(Arc::clone(id));
        }
        self.groups.set_shielded(shielded);
        self.findings.set_for_all("nodes", findings);
    }

    pub fn count(&self) -> usize {
        self.groups.shielded_count()
    }
}

fn finding(node: &str, instance: &str) -> Finding {
    let cause = format!(
        "Node {node} is instance {instance}, but has no providerID; it is shielded from the autoscaler, which would terminate it"
    );
    let fix = "run the AWS cloud controller manager, or give the kubelet --provider-id";
    Finding::warning(Code::NodeWithoutProviderID, cause, fix).about(node)
}
