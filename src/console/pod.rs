//! Why a pod waits: for each node group, what rules it out or holds it back.

use serde::{Deserialize, Serialize};

use super::Console;
use crate::{
    disruption::lack_of_room,
    saving::planned_hosts,
    scheduling::{
        Snapshot,
        cluster::{Cluster, Demand, HostId},
        simulation::Simulation,
    },
    template::labels::ZONE,
    view::GroupView,
};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub pod: String,
    /// `pending`, `scheduled`, or `unknown` for one that has finished or does not exist.
    pub verdict: String,
    pub reason: String,
    /// Only for one that is pending. Those that could take it come first.
    pub groups: Vec<Line>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub group: String,
    /// `fits`, `limited` or `ruled-out`.
    pub verdict: String,
    pub reason: String,
}

/// As `NAMESPACE/POD`, if that is what was typed. `node/NAME` is a Node, so `pod/` may come first.
pub fn name_in(text: &str) -> Option<&str> {
    let is_a_name =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    let has_two_names =
        |text: &&str| text.split_once('/').is_some_and(|(first, second)| is_a_name(first) && is_a_name(second));
    text.strip_prefix("pod/")
        .filter(has_two_names)
        .or(Some(text).filter(|text| has_two_names(text) && !text.starts_with("node/")))
}

impl Console {
    pub async fn explain_pod(&self, name: &str) -> Result<Answer, String> {
        let snapshot = self.workloads.as_ref().ok_or("no cluster is watched, so no pod is known")?.snapshot()?;
        let (groups, settings, name) =
            (self.inventory.groups.node_groups(), self.inventory.settings.now(), name.to_owned());
        let work =
            move || answer(&name, &snapshot, groups.iter().map(|view| &**view), &settings.templates.startup_taints);
        tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())
    }
}

fn answer<'v>(
    name: &str,
    snapshot: &Snapshot,
    groups: impl Iterator<Item = &'v GroupView>,
    startup_taints: &[String],
) -> Answer {
    let plain = |verdict: &str, reason| Answer {
        pod: name.to_owned(),
        verdict: verdict.to_owned(),
        reason,
        groups: Vec::new(),
    };
    let Some(pod) = snapshot.pods.iter().find(|pod| *pod.name == *name) else {
        return plain("unknown", "no such pod is pending or running; give it as NAMESPACE/POD".to_owned());
    };
    if let Some(node) = &pod.node {
        return plain("scheduled", format!("it is on Node {node}, and waits for no other"));
    }
    if !pod.is_a_workload() {
        return plain("pending", "it is a daemon set's, and waits for room on its own Node".to_owned());
    }
    let (mut hosts, mut zones_of) = (Vec::new(), Vec::new());
    for view in groups {
        let first = snapshot.hosts.len() + hosts.len();
        hosts.extend(planned_hosts(view, startup_taints, 1).into_iter().flatten());
        zones_of.push((view, first..snapshot.hosts.len() + hosts.len()));
    }
    let cluster = Cluster::new(snapshot, &hosts);
    let demand = cluster.demand(pod);
    let mut lines: Vec<Line> = zones_of.into_iter().map(|(view, zones)| line(view, zones, &demand, &cluster)).collect();
    lines.sort_by(|a, b| a.verdict.cmp(&b.verdict));

    let open = (0..snapshot.hosts.len()).filter(|host| cluster.place(*host).host.is_open);
    let room =
        Simulation::new(&cluster, Vec::new()).place(&demand, None, open).map(|host| &cluster.place(host).host.name);
    let mut reason = match (room, lines.first().map(|line| line.verdict.as_str())) {
        (Some(node), _) => format!("Node {node} seems to have room for it"),
        (None, Some("fits")) => "no Node has room for it, and a group can add one".to_owned(),
        (None, Some("limited")) => "no Node has room for it, and the groups that would suit it cannot grow".to_owned(),
        (None, _) => "no Node has room for it, and no group's next node would suit it".to_owned(),
    };
    reason.extend(pod.needs.unknown.map(|what| format!("; it has {what}, which we cannot check")));
    reason.extend(demand.unbound_claim.map(|claim| format!("; no volume is bound to its claim {claim} yet")));
    Answer { groups: lines, ..plain("pending", reason) }
}

fn line<'a>(view: &GroupView, zones: impl Iterator<Item = HostId>, demand: &Demand<'a>, cluster: &Cluster<'a>) -> Line {
    let (mut suitable, mut misfit) = (Vec::new(), None);
    for host in zones {
        match Simulation::new(cluster, vec![host]).misfit(demand, None, host) {
            Some(why) => drop(misfit.get_or_insert(why)),
            None => suitable.push(cluster.place(host).host.label(ZONE).unwrap_or_default()),
        }
    }
    let limit = lack_of_room(view).map(|wait| wait.to_string());
    let limit =
        limit.or_else(|| view.failures().next().map(|failure| format!("its launches fail: {}", failure.message)));
    let (verdict, reason) = match (misfit, limit) {
        (Some(misfit), _) if suitable.is_empty() => ("ruled-out", misfit.to_string()),
        _ if suitable.is_empty() || !view.is_listed() => {
            ("ruled-out", "the group has no template, and is left out".to_owned())
        }
        (_, Some(limit)) => ("limited", limit),
        (Some(misfit), None) => (
            "limited",
            format!(
                "only {} would do, as {misfit}; AWS chooses the zone unless the group is split",
                suitable.join(" or ")
            ),
        ),
        (None, None) if view.pending() > 0 => ("fits", format!("nodes on their way: {}", view.pending())),
        (None, None) => ("fits", "its next node would take the pod".to_owned()),
    };
    Line { group: view.id.to_string(), verdict: verdict.to_owned(), reason }
}
