//! Checks a request as far as that needs no call to AWS.

use std::collections::HashSet;

use crate::{
    fleet::{group::InstanceId, plan::Refusal, provider_id::ProviderId, write::Ask},
    inventory::Groups,
};

/// A node as DeleteNodes names it.
#[derive(Clone, Debug)]
pub struct NamedNode {
    pub provider_id: String,
    /// The autoscaler found no Node for the instance, so it has drained nothing.
    pub unregistered: bool,
}

pub fn increase(groups: &Groups, group: &str, delta: i32) -> Result<Ask, Refusal> {
    if delta <= 0 {
        return Err(Refusal::BadDelta(format!("delta must be positive, not {delta}")));
    }
    let view = groups.get(group).ok_or(Refusal::UnknownGroup)?;
    if delta.checked_add_unsigned(view.size.target).is_none() {
        return Err(Refusal::BadDelta(format!("delta {delta} overflows the target size")));
    }
    Ok(Ask::Increase(delta.unsigned_abs()))
}

pub fn decrease(delta: i32) -> Result<Ask, Refusal> {
    match delta.checked_neg() {
        Some(nodes @ 1..) => Ok(Ask::Decrease(nodes.unsigned_abs())),
        Some(_) => Err(Refusal::BadDelta(format!("delta must be negative, not {delta}"))),
        None => Err(Refusal::BadDelta(format!("delta {delta} overflows"))),
    }
}

/// Also returns the instances that are left out because their Node has not been drained.
pub fn delete(groups: &Groups, group: &str, nodes: &[NamedNode]) -> Result<(Ask, Vec<InstanceId>), Refusal> {
    let (mut instances, mut placeholders, mut undrained) = (Vec::new(), HashSet::new(), Vec::new());
    for node in nodes {
        match ProviderId::parse(&node.provider_id) {
            ProviderId::Foreign => {}
            ProviderId::Placeholder { .. } => {
                placeholders.insert(node.provider_id.as_str().into());
            }
            ProviderId::Instance(id) => {
                if let Some(owner) = groups.group_of_instance(id).filter(|owner| owner.name() != group) {
                    return Err(Refusal::OtherGroup { node: node.provider_id.clone(), owner: owner.name().to_owned() });
                }
                let list = if has_an_undrained_node(groups, id, node) { &mut undrained } else { &mut instances };
                list.push(id.into());
            }
        }
    }
    Ok((Ask::Delete { instances, placeholders }, undrained))
}

/// The autoscaler's list of instances can be two minutes older than our knowledge of their Nodes.
fn has_an_undrained_node(groups: &Groups, id: &str, node: &NamedNode) -> bool {
    let is_misspelt = || groups.seen_spelling(id).is_some_and(|spelling| spelling != node.provider_id);
    groups.is_shielded(id) || (node.unregistered && is_misspelt())
}
