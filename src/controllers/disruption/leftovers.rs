//! For a process that does not drain: lets go of the Nodes that an earlier one has marked.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Clients, lease::Sightings, steering};
use crate::{
    capabilities::rbac,
    disruption::{
        record::Cause,
        step::{Progress, Step},
    },
    group::member::Phase,
    model::{decision::Decision, group::InstanceId, node::NodeState},
    view::GroupView,
};

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// The Nodes that have a record and belong to a group of ours, also those that have left its list.
pub fn marked(clients: &Clients) -> Vec<(Arc<GroupView>, InstanceId, Arc<NodeState>)> {
    let groups = &clients.inventory.groups;
    let with_its_group = |(instance, node): (InstanceId, Arc<NodeState>)| {
        let by_its_record = || Some(groups.slot(node.marks.record.as_ref()?.group.as_ref()?)?.view());
        let view = groups.group_of_instance(&instance).or_else(by_its_record).filter(|view| !view.gone)?;
        Some((view, instance, node))
    };
    clients.nodes.marked().into_iter().filter_map(with_its_group).collect()
}

/// Never returns.
pub async fn let_go(clients: &Clients) {
    let mut seen = Sightings::default();
    loop {
        sleep(LOOK_EVERY).await;
        let mut nodes = marked(clients);
        nodes.retain(|(view, instance, node)| !is_going(clients, view, instance, node));
        let avoided = steering::changes(clients);
        if nodes.is_empty() && avoided.is_empty() {
            seen = Sightings::default();
            continue;
        }
        let answer = clients.kubernetes.read_lease(&clients.settings.lease).await;
        clients.health.note_api(rbac::SEE_THE_LEASE, &answer);
        if !answer.is_ok_and(|lease| seen.is_free(lease)) {
            continue;
        }
        steering::apply(clients, avoided).await;
        for (view, instance, node) in nodes {
            let marks = clients.mark(&node, &node.marks, None).await;
            if marks.is_ok_and(|marks| marks.record.is_none())
                && let Some(record) = &node.marks.record
            {
                let progress =
                    Progress { instance, node: Some(node.name.clone()), cause: record.name(), step: Step::Reopened };
                clients.inventory.journal.record(Some(view.group.name.clone()), Decision::Drain(progress));
            }
        }
    }
}

/// Pods that landed on it would die with it.
fn is_going(clients: &Clients, view: &GroupView, instance: &str, node: &NodeState) -> bool {
    let is_reclaimed = node
        .marks
        .record
        .as_ref()
        .is_some_and(|record| record.cause == Cause::Reclaim && clients.now() < record.deadline);
    let is_leaving = view.members.get(instance).is_some_and(|member| member.phase() == Phase::Terminating);
    is_reclaimed || is_leaving
}
