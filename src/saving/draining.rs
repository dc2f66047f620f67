//! Lets a move's pods go in waves, each only while all that are left are shown to fit.
//!
//! The scheduler chooses where a pod lands. So the next wave waits until the last has Nodes, and is then proved anew.

use std::{cell::LazyCell, collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    blockers::Blocker,
    fleet::{Fleet, Node},
    moves::Ending,
    obstacle::Wait,
    order::pods_to_move,
    successors::Successors,
};
use crate::{
    model::group::InstanceId,
    rolling::policy::Policy,
    scheduling::{
        cluster::{Demand, HostId},
        pod::Pod,
        simulation::Simulation,
    },
};

/// Room can be taken for a moment, as by a pod that is exiting.
const FITS_AGAIN_WITHIN: Duration = Duration::from_secs(30);
/// For the next pod to leave, and for those on a canary to be ready.
const PROGRESS_WITHIN: Duration = Duration::from_mins(10);
/// From the last eviction, so this is for long grace periods.
const TERMINATED_WITHIN: Duration = Duration::from_hours(1);

/// The nodes of one move.
pub struct Parties<'p, 'f> {
    /// Those that have yet to go, in order.
    pub sources: Vec<&'p Node<'f>>,
    pub new: Vec<&'p Node<'f>>,
    /// The busy nodes that it has counted on so far.
    pub receivers: &'p BTreeSet<InstanceId>,
    /// The scheduler may have put another move's pod on its new node. Then that move's new node has room.
    pub may_borrow: bool,
    /// Its new nodes are not known to work, so its pods must be ready on them.
    pub is_a_canary: bool,
}

pub struct Drain {
    successors: Successors,
    /// The source whose pods are leaving, or have yet to settle.
    current: Option<InstanceId>,
    wave: Vec<Arc<str>>,
    pods_left: usize,
    progressed: Instant,
    misfit_since: Option<Instant>,
}

/// What may be done about one source now.
pub struct Leave {
    pub instance: InstanceId,
    pub pods: Vec<Arc<str>>,
    pub is_settled: bool,
}

impl<'f> Parties<'_, 'f> {
    /// The new nodes, and then the busy ones.
    pub fn counted_on<'s>(&'s self, fleet: &'s Fleet<'f, '_>) -> impl Iterator<Item = &'s Node<'f>> {
        self.new.iter().copied().chain(self.receivers.iter().filter_map(|id| fleet.node(id)))
    }
}

/// Places all that are left on paper, and returns the nodes that get one. An error names the pod that does not fit.
pub fn prove<'a>(
    fleet: &Fleet<'_, 'a>,
    parties: &Parties<'_, '_>,
    simulation: &mut Simulation<'_, 'a>,
    has_a_successor: impl Fn(&Pod) -> bool,
) -> Result<Vec<InstanceId>, String> {
    let priority = parties.sources.iter().map(|node| node.priority).max().unwrap_or(i64::MIN);
    let is_new = |node: &Node<'_>| parties.new.iter().any(|new| new.host == node.host);
    let may_receive = |node: &&Node<'_>| {
        let is_free = if node.is_engaged { parties.may_borrow } else { !(node.is_spare() || node.is_avoided()) };
        let is_free = is_free || parties.receivers.contains(node.member.id());
        let is_allowed = !Wait::lasts(node.as_a_receiver.as_ref()) && node.priority >= priority;
        node.is_available && (is_new(node) || (is_free && is_allowed))
    };
    let (own, mut used) = (parties.counted_on(fleet).filter(may_receive).collect::<Vec<_>>(), BTreeSet::new());
    let all = LazyCell::new(|| fleet.nodes.iter().filter(may_receive).collect::<Vec<_>>());
    for source in &parties.sources {
        for demand in pods_to_move(fleet, source.host).iter().filter(|demand| !has_a_successor(demand.pod)) {
            let mut place_among = |nodes: &[&Node<'_>]| {
                let host = simulation.place(demand, Some(source.host), nodes.iter().map(|node| node.host))?;
                nodes.iter().find(|node| node.host == host).map(|node| node.member.id().clone())
            };
            let Some(receiver) = place_among(&own).or_else(|| place_among(&all)) else {
                let on_the_new =
                    parties.new.first().and_then(|new| simulation.misfit(demand, Some(source.host), new.host));
                let why = on_the_new.map(|misfit| format!(": {misfit}")).unwrap_or_default();
                return Err(format!("pod {} fits on no other node{why}", demand.pod.name));
            };
            used.insert(receiver);
        }
    }
    Ok(used.into_iter().collect())
}

/// A disruption budget is left to the eviction itself.
pub fn check_blockers(fleet: &Fleet<'_, '_>, parties: &Parties<'_, '_>) -> Result<(), Ending> {
    let mut blockers = parties.sources.iter().filter_map(|source| fleet.blocker_on(source.host));
    let lasting = blockers.find(|(_, blocker)| !matches!(blocker, Blocker::Budget(_)));
    lasting.map_or(Ok(()), |(pod, blocker)| Err(Ending::Overtaken(format!("pod {} has to stay: {blocker}", pod.name))))
}

impl Drain {
    pub fn new(fleet: &Fleet<'_, '_>) -> Self {
        Self {
            successors: Successors::new(fleet),
            current: None,
            wave: Vec::new(),
            pods_left: 0,
            progressed: fleet.facts.instant,
            misfit_since: None,
        }
    }

    /// Also returns the nodes that the rest of the pods are to go to.
    pub fn advance<'a>(
        &mut self,
        fleet: &Fleet<'_, 'a>,
        parties: &Parties<'_, '_>,
        simulation: &mut Simulation<'_, 'a>,
    ) -> Result<(Vec<Leave>, Vec<InstanceId>), Ending> {
        check_blockers(fleet, parties)?;
        let (now, is_settled) = (fleet.facts.instant, self.follow_the_pods(fleet, parties)?);
        let restarts =
            parties.sources.iter().any(|node| node.group.policy().is_some_and(Policy::restarts_single_replicas));
        let proof =
            prove(fleet, parties, simulation, |pod| restarts && self.successors.has_come_first(pod, fleet.cluster));
        self.misfit_since = proof.is_err().then(|| self.misfit_since.unwrap_or(now));
        if let Err(why) = &proof
            && self.misfit_since.is_some_and(|since| now - since >= FITS_AGAIN_WITHIN)
        {
            return Err(Ending::RoomLost(why.clone()));
        }

        let has_pods = |node: &Node<'_>| fleet.cluster.place(node.host).workloads().any(|pod| !fleet.is_our_own(pod));
        let is_current = |node: &Node<'_>| self.current.as_ref() == Some(node.member.id());
        let current = parties.sources.iter().find(|node| is_current(node) && (has_pods(node) || !is_settled));
        let current = current.or_else(|| parties.sources.iter().find(|node| has_pods(node)));
        self.current = current.map(|node| node.member.id().clone());
        if let Some(source) = current {
            let mut pods = pods_to_move(fleet, source.host);
            self.wave.retain(|name| pods.iter().any(|demand| demand.pod.name == *name));
            pods.retain(|demand| !fleet.is_our_own(demand.pod));
            if self.wave.is_empty() && is_settled {
                let wave = next_wave(fleet, parties, source.host, &pods).iter().map(|demand| demand.pod);
                self.wave = wave.clone().map(|pod| pod.name.clone()).collect();
                self.successors.expect(fleet.cluster, source.host, wave);
            }
        }
        let leave = |node: &&Node<'_>| {
            let (instance, workloads) = (node.member.id().clone(), fleet.cluster.place(node.host).workloads());
            let is_current = self.current.as_ref() == Some(&instance);
            let mut pods = if is_current { self.wave.clone() } else { workloads.map(|pod| pod.name.clone()).collect() };
            pods.retain(|_| proof.is_ok() && !fleet.claims.take_all_room);
            (is_current || !has_pods(node)).then_some(Leave { instance, pods, is_settled: !is_current })
        };
        Ok((parties.sources.iter().filter_map(leave).collect(), proof.unwrap_or_default()))
    }

    /// Returns whether all that have left so far have their successors in place.
    fn follow_the_pods(&mut self, fleet: &Fleet<'_, '_>, parties: &Parties<'_, '_>) -> Result<bool, Ending> {
        let (now, cluster) = (fleet.facts.instant, fleet.cluster);
        let left: Vec<&Pod> = parties.sources.iter().flat_map(|node| cluster.place(node.host).workloads()).collect();
        let has_progressed = std::mem::replace(&mut self.pods_left, left.len()) > left.len();
        if has_progressed {
            self.progressed = now;
        }
        let current = self.current.as_ref().and_then(|id| fleet.node(id)).map(|node| node.host);
        let are_placed = self.successors.are_placed(fleet, parties, current, has_progressed)?;
        let unready = self.successors.unready(cluster, parties);
        let is_overdue = |limit| now - self.progressed >= limit;
        match (unready, left.first()) {
            (Some(pod), _) if is_overdue(PROGRESS_WITHIN) => {
                Err(Ending::PodsUnready(format!("pod {} has not become ready on the new node", pod.name)))
            }
            (_, Some(pod)) if is_overdue(PROGRESS_WITHIN) => {
                Err(Ending::DrainFailed(format!("pod {} could not be evicted", pod.name)))
            }
            _ if is_overdue(TERMINATED_WITHIN) => {
                Err(Ending::DrainFailed("the node could not be terminated".to_owned()))
            }
            _ => Ok(are_placed && unready.is_none()),
        }
    }
}

/// The pods that fit in whichever order the scheduler takes them.
fn next_wave<'p, 'a>(
    fleet: &Fleet<'_, 'a>,
    parties: &Parties<'_, '_>,
    from: HostId,
    pods: &'p [Demand<'a>],
) -> &'p [Demand<'a>] {
    let Some(first) = pods.first() else { return pods };
    let holds_them_all = |node: &&Node<'_>| {
        let mut simulation = Simulation::new(fleet.cluster, Vec::new());
        pods.iter().all(|demand| simulation.place(demand, Some(from), [node.host].into_iter()).is_some())
    };
    let is_all_one = parties.sources.len() == 1 && !parties.is_a_canary && parties.new.iter().any(holds_them_all);
    let is_alike = |demand: &Demand<'a>| demand.requests == first.requests && demand.kind() == first.kind();
    let together =
        pods.iter().take_while(|demand| !fleet.cluster.has_neighbours(demand.pod) && (is_all_one || is_alike(demand)));
    &pods[..together.count().max(1)]
}
