//! Checks a request as far as that needs no call to AWS.

use std::collections::HashSet;

use crate::{
    inventory::Groups,
    model::{group::InstanceId, provider_id::ProviderId, refusal::Refusal, write::Ask},
    view::GroupView,
};

/// A node as DeleteNodes names it.
#[derive(Clone, Debug)]
pub struct NamedNode {
    pub provider_id: String,
    /// The autoscaler found no Node for the instance, so it has drained nothing.
    pub unregistered: bool,
}

pub fn increase(view: &GroupView, delta: i32) -> Result<Ask, Refusal> {
    if delta <= 0 {
        return Err(Refusal::BadDelta(format!("delta must be positive, not {delta}")));
    }
    if delta.checked_add_unsigned(view.limits.target).is_none() {
        return Err(Refusal::BadDelta(format!("delta {delta} overflows the target size")));
    }
    let nodes = delta.unsigned_abs();
    if view.is_shifted() && nodes > view.held {
        return Err(Refusal::CannotGrow("the zone is under a zonal shift"));
    }
    Ok(Ask::Increase { nodes, part: view.zone.clone() })
}

pub fn decrease(view: &GroupView, delta: i32) -> Result<Ask, Refusal> {
    match delta.checked_neg() {
        Some(nodes @ 1..) if view.zone.is_some() => give_back_in_zone(view, nodes.unsigned_abs()),
        Some(nodes @ 1..) => Ok(Ask::Decrease(nodes.unsigned_abs())),
        Some(_) => Err(Refusal::BadDelta(format!("delta must be negative, not {delta}"))),
        None => Err(Refusal::BadDelta(format!("delta {delta} overflows"))),
    }
}

/// A lower desired capacity names no zone, so a zone gives back placeholders of its own.
fn give_back_in_zone(view: &GroupView, nodes: u32) -> Result<Ask, Refusal> {
    let placeholders = view.placeholders_to_give_back(nodes);
    if placeholders.is_empty() {
        return Err(Refusal::NothingMissing);
    }
    Ok(Ask::Delete { instances: Vec::new(), placeholders })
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
