//! Checks a request as far as that needs no call to AWS.

use std::{collections::HashSet, sync::Arc};

use super::{ScaleError, log_refusal};
use crate::{
    fleet::{group::InstanceId, plan::Refusal, provider_id::ProviderId},
    inventory::Inventory,
};

/// A node as DeleteNodes names it.
#[derive(Clone, Debug)]
pub struct NamedNode {
    pub provider_id: String,
    /// The autoscaler found no Node for the instance, so it has drained nothing.
    pub unregistered: bool,
}

pub enum Request {
    Increase(u32),
    Decrease(u32),
    Delete { instances: Vec<InstanceId>, placeholders: HashSet<Arc<str>> },
}

pub fn increase(inventory: &Inventory, group: &str, delta: i32) -> Result<Request, ScaleError> {
    if delta <= 0 {
        return Err(ScaleError::BadDelta(format!("delta must be positive, not {delta}")));
    }
    let view = inventory.group(group).ok_or(ScaleError::UnknownGroup)?;
    if delta.checked_add_unsigned(view.size.target).is_none() {
        return Err(ScaleError::BadDelta(format!("delta {delta} overflows the target size")));
    }
    Ok(Request::Increase(delta.unsigned_abs()))
}

pub fn decrease(delta: i32) -> Result<Request, ScaleError> {
    match delta.checked_neg() {
        Some(nodes @ 1..) => Ok(Request::Decrease(nodes.unsigned_abs())),
        Some(_) => Err(ScaleError::BadDelta(format!("delta must be negative, not {delta}"))),
        None => Err(ScaleError::BadDelta(format!("delta {delta} overflows"))),
    }
}

pub fn delete(inventory: &Inventory, group: &str, nodes: &[NamedNode]) -> Result<Request, ScaleError> {
    let (mut instances, mut placeholders) = (Vec::new(), HashSet::new());
    for node in nodes {
        let owner = match ProviderId::parse(&node.provider_id) {
            ProviderId::Foreign => None,
            ProviderId::Placeholder { .. } => {
                placeholders.insert(node.provider_id.as_str().into());
                None
            }
            ProviderId::Instance(id) => {
                if has_an_undrained_node(inventory, id, node) {
                    let reason = "it has a Node that the autoscaler has not matched to it, and so has not drained";
                    log_refusal(inventory, group, "DeleteNodes", id, reason);
                } else {
                    instances.push(id.into());
                }
                inventory.group_of_instance(id)
            }
        };
        if let Some(owner) = owner.filter(|owner| owner.name() != group) {
            return Err(Refusal::OtherGroup { node: node.provider_id.clone(), owner: owner.name().to_owned() }.into());
        }
    }
    Ok(Request::Delete { instances, placeholders })
}

/// The autoscaler's list of instances can be two minutes older than our knowledge of their Nodes.
fn has_an_undrained_node(inventory: &Inventory, id: &str, node: &NamedNode) -> bool {
    let is_misspelt = || inventory.seen_spelling(id).is_some_and(|spelling| spelling != node.provider_id);
    inventory.is_unidentified(id) || (node.unregistered && is_misspelt())
}
