//! Moves pods on paper, one after another, to where the scheduler would put them.

use std::{cell::LazyCell, collections::BTreeMap};

use super::{
    cluster::{Cluster, Demand, HostId},
    misfit::Misfit,
    neighbours,
    pod::Pod,
    resources::Resources,
};

#[derive(Clone)]
pub struct Simulation<'c, 'a> {
    pub(super) cluster: &'c Cluster<'a>,
    /// The planned hosts that are taken to have been launched.
    pub(super) planned: Vec<HostId>,
    pub placements: Vec<Placement<'a>>,
    /// What is left of the hosts that have got a pod.
    free: BTreeMap<HostId, Resources>,
}

#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub pod: &'a Pod,
    pub from: Option<HostId>,
    pub to: HostId,
}

impl<'c, 'a> Simulation<'c, 'a> {
    pub fn new(cluster: &'c Cluster<'a>, planned: Vec<HostId>) -> Self {
        Self { cluster, planned, placements: Vec::new(), free: BTreeMap::new() }
    }

    /// The scheduler prefers the emptiest host, and so does this. To pack them tighter would prove nothing.
    pub fn place(
        &mut self,
        demand: &Demand<'a>,
        from: Option<HostId>,
        hosts: impl Iterator<Item = HostId>,
    ) -> Option<HostId> {
        let constraints = LazyCell::new(|| neighbours::constraints(self, demand, from));
        let mut best: Option<(f64, HostId)> = None;
        for host in hosts.filter(|host| self.free_on(*host).holds(&demand.requests)) {
            let emptiness = self.emptiness_with(demand, host);
            if best.is_none_or(|(most, _)| emptiness > most)
                && self.cluster.suits(demand, host)
                && self.taken_port(demand.pod, host).is_none()
                && constraints.iter().all(|constraint| constraint.misfit(host).is_none())
            {
                best = Some((emptiness, host));
            }
        }
        drop(constraints);
        let (_, to) = best?;
        let mut free = self.free_on(to).clone();
        free.subtract(&demand.requests);
        self.free.insert(to, free);
        self.placements.push(Placement { pod: demand.pod, from, to });
        Some(to)
    }

    /// Why [`Self::place`] would pass this host over.
    pub fn misfit<'d>(&self, demand: &'d Demand<'a>, from: Option<HostId>, host: HostId) -> Option<Misfit<'d>> {
        (self.cluster.misfit(demand, host))
            .or_else(|| self.free_on(host).lack(&demand.requests).map(Misfit::Resource))
            .or_else(|| self.taken_port(demand.pod, host).map(Misfit::Port))
            .or_else(|| neighbours::constraints(self, demand, from).iter().find_map(|each| each.misfit(host)))
    }

    fn free_on(&self, host: HostId) -> &Resources {
        self.free.get(&host).unwrap_or(&self.cluster.place(host).free)
    }

    fn emptiness_with(&self, demand: &Demand<'a>, host: HostId) -> f64 {
        let whole = &self.cluster.place(host).host.allocatable;
        let ([cpu, memory], taken) = (self.free_on(host).shares_of(whole), demand.requests.shares_of(whole));
        cpu + memory - taken[0] - taken[1]
    }

    /// A port is taken to be the same for every protocol and address.
    fn taken_port(&self, pod: &Pod, host: HostId) -> Option<u16> {
        let arrivals = || self.placements.iter().filter(|each| each.to == host);
        let is_taken = |port: &u16| {
            self.cluster.place(host).host_ports.contains(port)
                || arrivals().any(|each| each.pod.needs.host_ports.contains(port))
        };
        pod.needs.host_ports.iter().copied().find(is_taken)
    }
}
