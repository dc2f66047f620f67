//! Follows the pods that have left a source, until each has a successor on another Node.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{draining::Parties, fleet::Fleet, moves::Ending};
use crate::{
    model::owner::{Owner, OwnerKind},
    scheduling::{
        cluster::{Cluster, HostId},
        pod::Pod,
    },
};

/// From when the old pod has gone. An owner that makes none by then has been scaled down, or has finished.
const MADE_WITHIN: Duration = Duration::from_mins(1);
/// It makes a pod only once those before it are ready.
const STATEFUL_MADE_WITHIN: Duration = Duration::from_mins(10);
const SCHEDULED_WITHIN: Duration = Duration::from_mins(1);

pub struct Successors {
    /// Those whose pods on the sources were ready.
    healthy_owners: BTreeSet<Owner>,
    pending_before: HashSet<Arc<str>>,
    /// The owners of the last wave, each with its replicas before that.
    replicas: BTreeMap<Owner, usize>,
    /// The pods that the source had then. A StatefulSet uses a name again.
    residents: HashSet<(Arc<str>, Timestamp)>,
    /// When a pod of the wave was last on its source.
    last_seen: Instant,
    pending_since: Option<Instant>,
}

impl Successors {
    pub fn new(fleet: &Fleet<'_, '_>) -> Self {
        Self {
            healthy_owners: BTreeSet::new(),
            pending_before: fleet.cluster.pending.iter().map(|pod| pod.name.clone()).collect(),
            replicas: BTreeMap::new(),
            residents: HashSet::new(),
            last_seen: fleet.facts.instant,
            pending_since: None,
        }
    }

    pub fn expect<'a>(&mut self, cluster: &Cluster<'a>, from: HostId, wave: impl Iterator<Item = &'a Pod>) {
        let owners = wave.filter_map(|pod| pod.identity.owner.as_ref());
        self.replicas = owners.map(|owner| (owner.clone(), cluster.replicas_of(owner))).collect();
        self.residents = cluster.place(from).pods.iter().map(|pod| key_of(pod)).collect();
    }

    /// Whether all are on Nodes. `current` is the source of the last wave, and `has_progressed` if a pod has just left it.
    pub fn are_placed(
        &mut self,
        fleet: &Fleet<'_, '_>,
        parties: &Parties<'_, '_>,
        current: Option<HostId>,
        has_progressed: bool,
    ) -> Result<bool, Ending> {
        let (now, cluster) = (fleet.facts.instant, fleet.cluster);
        for pod in parties.sources.iter().flat_map(|node| cluster.place(node.host).workloads()) {
            self.healthy_owners.extend(pod.identity.owner.clone().filter(|_| pod.is_ready));
        }
        current.map_or(Ok(()), |host| self.check_arrivals(cluster, host))?;
        let exiting: Vec<&Pod> = (current.iter().flat_map(|host| &cluster.place(*host).pods).copied())
            .filter(|pod| pod.is_exiting && self.is_of_the_wave(pod))
            .collect();
        if has_progressed || !exiting.is_empty() {
            self.last_seen = now;
        }
        let short = self.replicas.iter().filter(|(owner, before)| cluster.replicas_of(owner) < **before);
        let short: BTreeSet<Owner> = short.map(|(owner, _)| owner.clone()).collect();
        let patience =
            |owner: &Owner| if owner.kind == OwnerKind::StatefulSet { STATEFUL_MADE_WITHIN } else { MADE_WITHIN };
        let is_one_unmade = short.iter().any(|owner| now - self.last_seen < patience(owner));

        // Any further pod of an owner is for its own growth.
        let is_a_successor = |pod: &&&Pod| is_of(pod, &short) && !self.pending_before.contains(&pod.name);
        // An anti-affinity may keep it from its place until the old pod has gone.
        let is_due = |pod: &&&Pod| exiting.is_empty() || !cluster.has_neighbours(pod);
        let is_one_pending = cluster.pending.iter().any(|pod| is_a_successor(&pod));
        let due = cluster.pending.iter().filter(is_a_successor).find(is_due);
        let stranded =
            fleet.claims.homeless.iter().filter(is_a_successor).filter(is_due).find(|pod| pod.is_unschedulable);
        self.pending_since = due.map(|_| self.pending_since.filter(|_| !has_progressed).unwrap_or(now));
        let overdue = due.filter(|_| self.pending_since.is_some_and(|since| now - since >= SCHEDULED_WITHIN));
        let Some(pod) = stranded.or(overdue) else { return Ok(!(is_one_unmade || is_one_pending)) };
        let mut receivers = parties.counted_on(fleet);
        let lacks_only_room =
            stranded.is_some() && receivers.any(|node| cluster.suits(&cluster.demand(pod), node.host));
        let why = format!("the scheduler has found no node for pod {}", pod.name);
        Err(if lacks_only_room { Ending::RoomLost(why) } else { Ending::DrainFailed(why) })
    }

    /// One whose predecessor was ready, and that is not ready on a canary.
    pub fn unready<'a>(&self, cluster: &Cluster<'a>, parties: &Parties<'_, '_>) -> Option<&'a Pod> {
        let on_probation = parties.new.iter().filter(|_| parties.is_a_canary);
        let mut pods = on_probation.flat_map(|node| cluster.place(node.host).workloads());
        pods.find(|pod| !pod.is_ready && is_of(pod, &self.healthy_owners))
    }

    /// With `singleReplica: restart` the successor comes first, and has its room already.
    pub fn has_come_first(&self, pod: &Pod, cluster: &Cluster<'_>) -> bool {
        let deployment = pod.identity.owner.as_ref().filter(|owner| owner.kind == OwnerKind::Deployment);
        deployment.is_some_and(|owner| self.replicas.get(owner) == Some(&1) && cluster.replicas_of(owner) > 1)
    }

    fn is_of_the_wave(&self, pod: &Pod) -> bool {
        pod.identity.owner.as_ref().is_some_and(|owner| self.replicas.contains_key(owner))
    }

    /// A template that names its Node passes the scheduler by, and so the cordon. Its pods would be evicted without end.
    fn check_arrivals(&mut self, cluster: &Cluster<'_>, source: HostId) -> Result<(), Ending> {
        let place = cluster.place(source);
        let has_one_left = place.pods.iter().any(|pod| pod.is_exiting) || {
            let present: HashSet<_> = place.pods.iter().map(|pod| key_of(pod)).collect();
            !self.residents.is_subset(&present)
        };
        let mut arrivals =
            place.workloads().filter(|pod| self.is_of_the_wave(pod) && !self.residents.contains(&key_of(pod)));
        if let Some(pod) = arrivals.next().filter(|_| has_one_left && !place.host.is_open) {
            return Err(Ending::DrainFailed(format!("pod {} has come to the node in spite of its cordon", pod.name)));
        }
        self.residents.extend(place.workloads().map(key_of));
        Ok(())
    }
}

fn key_of(pod: &Pod) -> (Arc<str>, Timestamp) {
    (pod.name.clone(), pod.created)
}

fn is_of(pod: &Pod, owners: &BTreeSet<Owner>) -> bool {
    pod.identity.owner.as_ref().is_some_and(|owner| owners.contains(owner))
}
