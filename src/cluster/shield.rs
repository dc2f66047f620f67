//! Reports the members that are shielded, since their Node works but has no providerID.

use super::roster::Roster;
use crate::{
    inventory::{Findings, Groups},
    model::finding::{Code, Finding},
};

pub fn report(roster: &Roster, groups: &Groups, findings: &Findings) {
    let unmatched = roster.members(groups).filter(|(_, node)| node.facts.state.is_unmatched);
    findings.set(
        Some(roster.view.name()),
        "nodes",
        unmatched.map(|(instance, node)| finding(&node.name, &instance.id)),
    );
}

fn finding(node: &str, instance: &str) -> Finding {
    let cause = format!(
        "Node {node} is instance {instance}, but has no providerID; it is shielded from the autoscaler, which would terminate it"
    );
    let fix = "run the AWS cloud controller manager, or give the kubelet --provider-id";
    Finding::warning(Code::NodeWithoutProviderID, cause, fix).about(node)
}
