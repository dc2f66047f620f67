//! Who has a claim on the free room before any move does.

use std::collections::HashSet;

use super::{facts::Facts, moves::Move};
use crate::scheduling::{
    cluster::{Cluster, HostId},
    pod::Pod,
    simulation::Simulation,
};

/// A larger backlog has all the room anyway, and each pod costs a look at every Node.
const MOST_CLAIMS: usize = 300;

#[derive(Default)]
pub struct Claims<'a> {
    /// The hosts that a pod is going to land on.
    pub hosts: HashSet<HostId>,
    /// The pending pods that fit nowhere.
    pub homeless: Vec<&'a Pod>,
    /// There were too many to look at, so no free room can be counted on.
    pub take_all_room: bool,
}

/// Sets room aside for the pods that are pending, and for those on Nodes that others are draining.
pub fn settle_claims<'a>(cluster: &mut Cluster<'a>, facts: &Facts, moves: &[Move]) -> Claims<'a> {
    let ours: HashSet<&str> = moves.iter().flat_map(Move::sources_left).map(|source| &*source.node).collect();
    let is_anothers = |host: &HostId| {
        let host = cluster.place(*host).host;
        host.is_draining && !ours.contains(&*host.name)
    };
    let leaving = (0..facts.snapshot.hosts.len()).filter(is_anothers);
    let leaving = leaving.flat_map(|host| cluster.place(host).workloads().map(move |pod| (pod, Some(host))));
    let mut claimants: Vec<(&Pod, Option<HostId>)> =
        cluster.pending.iter().map(|pod| (*pod, None)).chain(leaving).collect();
    claimants.sort_by_key(|(pod, _)| (std::cmp::Reverse(pod.needs.requests.cpu()), &pod.name));

    let open: Vec<HostId> = (0..facts.snapshot.hosts.len()).filter(|host| cluster.place(*host).host.is_open).collect();
    let (mut claims, mut hopeless, mut looks) = (Claims::default(), HashSet::new(), 0);
    for (pod, from) in claimants {
        let demand = cluster.demand(pod);
        let kind = (std::sync::Arc::as_ptr(&pod.needs), demand.kind());
        if hopeless.contains(&kind) {
            claims.homeless.extend(from.is_none().then_some(pod));
            continue;
        }
        looks += 1;
        if looks > MOST_CLAIMS {
            return Claims { take_all_room: true, ..claims };
        }
        if let Some(host) = Simulation::new(cluster, Vec::new()).place(&demand, from, open.iter().copied()) {
            cluster.reserve(&demand, host);
            claims.hosts.insert(host);
        } else {
            hopeless.insert(kind);
            claims.homeless.extend(from.is_none().then_some(pod));
        }
    }
    claims
}
