//! What to do about a node that AWS is going to take. All of it is pure; `crate::drain` carries it out.
//!
//! ```text
//! message, poll ──> Notice ──> Threat ──> Intent, kept on the Node ──> pods to evict
//! ```

pub mod cloud;
pub mod cluster;
pub mod intent;
pub mod message;
pub mod notice;
pub mod plan;
pub mod pods;
pub mod step;
pub mod threat;

use super::group::Group;

/// Who drains the group's nodes, if that is not for us to do.
pub fn left_to(group: &Group) -> Option<&str> {
    let eks = group.tags.contains_key("eks:nodegroup-name").then_some("EKS");
    eks.or(group.operator.as_deref())
}
