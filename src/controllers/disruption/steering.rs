//! During a roll or a move, makes the scheduler prefer other Nodes to those that are going to go, so that a pod moves once.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::sleep;

use super::Clients;
use crate::{
    capabilities::rbac,
    cluster::marks,
    group::member::{Member, Phase},
    model::{group::InstanceId, node::NodeState},
    ports::api::{KubeError, KubeResult},
    view::GroupView,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(15);
const PATCHES_AT_ONCE: usize = 4;
const MOST_PATCHES_A_LOOK: usize = 50;

/// A Node, and whether it is to be avoided.
pub type Change = (Arc<NodeState>, bool);

/// Never returns.
pub async fn run(clients: &Clients) {
    loop {
        sleep(LOOK_EVERY).await;
        if !apply(clients, changes(clients)).await {
            sleep(RETRY_AFTER).await;
        }
    }
}

pub fn changes(clients: &Clients) -> Vec<Change> {
    let groups = clients.inventory.groups.present();
    let in_our_groups = groups.iter().flat_map(|view| changes_in(clients, view));
    in_our_groups.chain(left_behind(clients)).take(MOST_PATCHES_A_LOOK).collect()
}

/// Nodes that we have tainted, and whose instance or group is no longer ours.
fn left_behind(clients: &Clients) -> Vec<Change> {
    let (groups, install) = (&clients.inventory.groups, clients.install());
    let is_left = |(instance, node): &(InstanceId, Arc<NodeState>)| {
        node.avoided_by.as_deref().is_some_and(|by| install.has(by))
            && groups.group_of_instance(instance).is_none_or(|view| view.gone)
    };
    clients.nodes.marked().into_iter().filter(is_left).map(|(_, node)| (node, false)).collect()
}

fn changes_in(clients: &Clients, view: &GroupView) -> Vec<Change> {
    let rolls = &clients.inventory.rolls;
    let Some(is_under_way) = rolls.standing_of(view.name()).map_or(Some(false), |standing| standing.is_under_way)
    else {
        return Vec::new();
    };
    let by_the_roll = if is_under_way { rolls.of(view).nodes_to_avoid(&view.members) } else { HashSet::new() };
    let (moves, install) = (clients.inventory.savings.guidance(), clients.install());
    let change = |member: &Member| {
        let is_avoided = by_the_roll.contains(member.id()) || moves.avoided.contains(member.id());
        let wanted = is_avoided.then_some(install.current());
        member.node.clone().filter(|node| node.avoided_by.as_deref() != wanted).map(|node| (node, is_avoided))
    };
    view.members.iter().filter(|member| member.phase() != Phase::Terminating).filter_map(change).collect()
}

/// Returns false if one has failed.
pub async fn apply(clients: &Clients, changes: Vec<Change>) -> bool {
    let patches: Vec<_> = changes.iter().map(|(node, is_avoided)| patch(clients, node, *is_avoided)).collect();
    let answers: Vec<KubeResult<()>> = stream::iter(patches).buffer_unordered(PATCHES_AT_ONCE).collect().await;
    answers.iter().all(|answer| matches!(answer, Ok(()) | Err(KubeError::Conflict(_) | KubeError::NotFound(_))))
}

async fn patch(clients: &Clients, known: &NodeState, is_avoided: bool) -> KubeResult<()> {
    let node = clients.read_node(known).await?;
    let install = clients.install();
    let wanted = is_avoided.then_some(install.current());
    if marks::avoided_by(&node) == wanted {
        return Ok(());
    }
    let taints = marks::taints_to_avoid(&node.spec.taints, wanted);
    let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": taints}});
    let answer = clients.kubernetes.patch_node(&known.name, &patch).await;
    if !matches!(answer, Err(KubeError::Conflict(_))) {
        clients.health.note_api(rbac::MARK_NODE, &answer);
    }
    answer
}
