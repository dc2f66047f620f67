//! Finds the Nodes that an earlier process of this install has marked. One that does not drain lets go of them.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{Clients, lease::Sightings, steering};
use crate::{
    capabilities::rbac,
    group::member::Phase,
    model::{
        decision::Decision,
        drain_record::Cause,
        drain_step::{Progress, Step},
        group::{GroupName, InstanceId},
        node::NodeState,
    },
    view::GroupView,
};

const LOOK_EVERY: Duration = Duration::from_secs(5);

/// A Node with a record that is ours to see through.
pub struct Marked {
    pub group: GroupName,
    /// None if the group is no longer ours.
    pub view: Option<Arc<GroupView>>,
    pub instance: InstanceId,
    pub node: Arc<NodeState>,
}

/// Those of our groups, also if they have left the group's list, and those that we marked in a group that was ours.
pub fn marked(clients: &Clients) -> Vec<Marked> {
    let (groups, install) = (&clients.inventory.groups, clients.install());
    let with_its_group = |(instance, node): (InstanceId, Arc<NodeState>)| {
        let record = node.marks.record.as_ref()?;
        let by_its_record = || Some(groups.slot(record.group.as_ref()?)?.view());
        let view = groups.group_of_instance(&instance).or_else(by_its_record).filter(|view| !view.gone);
        let group = match &view {
            Some(view) => view.group.name.clone(),
            None => record.group.clone().filter(|_| record.install.as_deref().is_some_and(|by| install.has(by)))?,
        };
        Some(Marked { group, view, instance, node })
    };
    clients.nodes.marked().into_iter().filter_map(with_its_group).collect()
}

/// Never returns.
pub async fn let_go(clients: &Clients) {
    let mut seen = Sightings::default();
    loop {
        sleep(LOOK_EVERY).await;
        let mut nodes = marked(clients);
        nodes.retain(|each| !is_going(clients, each));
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
        for Marked { group, instance, node, .. } in nodes {
            let marks = clients.mark(&node, &node.marks, None).await;
            if marks.is_ok_and(|marks| marks.record.is_none())
                && let Some(record) = &node.marks.record
            {
                let progress =
                    Progress { instance, node: Some(node.name.clone()), cause: record.name(), step: Step::Reopened };
                clients.inventory.journal.record(Some(group), Decision::Drain(progress));
            }
        }
    }
}

/// Pods that landed on it would die with it.
fn is_going(clients: &Clients, Marked { view, instance, node, .. }: &Marked) -> bool {
    let is_reclaimed = node
        .marks
        .record
        .as_ref()
        .is_some_and(|record| record.cause == Cause::Reclaim && clients.now() < record.deadline);
    let member = view.as_ref().and_then(|view| view.members.get(instance));
    let is_leaving = member.is_some_and(|member| member.phase() == Phase::Terminating);
    is_reclaimed || is_leaving
}
