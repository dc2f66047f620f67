//! A snapshot, arranged so that many questions can be asked of it quickly.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::{HashMap, HashSet},
    rc::Rc,
};

use super::{
    Snapshot,
    host::Host,
    misfit::Misfit,
    neighbours::Neighbours,
    node_rules::NodeRules,
    platform::Platform,
    pod::{Budget, Controller, Pod, Volume},
    resources::Resources,
    selections::address,
};
use crate::model::owner::Owner;

/// An index into the cluster's places.
pub type HostId = usize;

pub struct Cluster<'a> {
    /// The Nodes, and then the planned hosts.
    places: Vec<Place<'a>>,
    by_name: HashMap<&'a str, HostId>,
    /// One place for each set of traits.
    samples: Vec<HostId>,
    /// Of each sample.
    platforms: Vec<Platform>,
    /// The keys of the labels that hosts with the same traits can differ in.
    own_keys: HashSet<&'a str>,
    volumes: HashMap<&'a str, &'a Volume>,
    /// By the address of their selection.
    budgets: HashMap<usize, Vec<&'a Budget>>,
    /// By the address of their rules.
    filters: RefCell<HashMap<usize, Rc<Filter<'a>>>>,
    replicas: OnceCell<HashMap<&'a Owner, usize>>,
    pub(super) neighbours: Neighbours<'a>,
    pub daemon_sets: Vec<Demand<'a>>,
    /// The workloads that have no Node yet.
    pub pending: Vec<&'a Pod>,
}

pub struct Place<'a> {
    pub host: &'a Host,
    /// It is only what a group would launch.
    pub is_planned: bool,
    pub pods: Vec<&'a Pod>,
    /// After its pods, and those that daemon sets have yet to give it.
    pub free: Resources,
    pub(super) host_ports: Vec<u16>,
    /// Which of the samples has its traits.
    class: usize,
}

/// A pod, with what its volumes add.
pub struct Demand<'a> {
    pub pod: &'a Pod,
    pub requests: Cow<'a, Resources>,
    /// A claim that no volume is bound to.
    pub unbound_claim: Option<&'a str>,
    platform: Platform,
    filter: Rc<Filter<'a>>,
    volumes: Vec<(&'a str, Rc<Filter<'a>>)>,
}

/// Rules for nodes, with what they have said of each class so far.
pub(super) struct Filter<'a> {
    rules: &'a NodeRules,
    /// Whether its labels are right, and whether its taints are tolerated. Empty if each host has to be asked about.
    verdicts: Vec<Cell<Option<(bool, bool)>>>,
}

impl<'a> Cluster<'a> {
    pub fn new(snapshot: &'a Snapshot, planned: &'a [Host]) -> Self {
        let real = snapshot.hosts.iter().map(|host| (&**host, false));
        let (mut classes, mut samples, mut places) = (HashMap::new(), Vec::new(), Vec::new());
        for (host, is_planned) in real.chain(planned.iter().map(|host| (host, true))) {
            let class = *classes.entry(address(&*host.traits)).or_insert_with(|| {
                samples.push(places.len());
                samples.len() - 1
            });
            let free = host.allocatable.clone();
            places.push(Place { host, is_planned, pods: Vec::new(), free, host_ports: Vec::new(), class });
        }
        let mut budgets = HashMap::<_, Vec<_>>::new();
        for budget in &snapshot.budgets {
            budgets.entry(address(&*budget.selection)).or_default().push(&**budget);
        }
        let mut numbers = HashMap::new();
        let mut cluster = Self {
            platforms: samples.iter().map(|host| Platform::of(places[*host].host, &mut numbers)).collect(),
            by_name: snapshot.hosts.iter().enumerate().map(|(id, host)| (&*host.name, id)).collect(),
            own_keys: places.iter().flat_map(|place| place.host.own_labels.pairs()).map(|(key, _)| key).collect(),
            volumes: snapshot.volumes.iter().map(|volume| (&*volume.claim, &**volume)).collect(),
            places,
            samples,
            budgets,
            filters: RefCell::default(),
            replicas: OnceCell::new(),
            neighbours: Neighbours::default(),
            daemon_sets: Vec::new(),
            pending: Vec::new(),
        };
        cluster.add_attachments(snapshot);
        cluster.add_pods(snapshot);
        cluster.neighbours = Neighbours::new(snapshot, &cluster.places);
        cluster.add_daemons(snapshot);
        cluster
    }

    pub fn place(&self, host: HostId) -> &Place<'a> {
        &self.places[host]
    }

    pub fn places(&self) -> &[Place<'a>] {
        &self.places
    }

    pub fn host_named(&self, name: &str) -> Option<HostId> {
        self.by_name.get(name).copied()
    }

    pub fn budgets_of(&self, pod: &Pod) -> impl Iterator<Item = &'a Budget> {
        let selections = self.neighbours.selections.of(pod).iter();
        selections.filter_map(|selection| self.budgets.get(&address(*selection))).flatten().copied()
    }

    /// Those of its pods that have a Node, and are not exiting.
    pub fn replicas_of(&self, owner: &Owner) -> usize {
        let count = || {
            let (mut all, pods) = (HashMap::new(), self.places.iter().flat_map(Place::workloads));
            pods.filter_map(|pod| pod.identity.owner.as_ref()).for_each(|owner| *all.entry(owner).or_default() += 1);
            all
        };
        self.replicas.get_or_init(count).get(owner).copied().unwrap_or(0)
    }

    pub fn demand(&self, pod: &'a Pod) -> Demand<'a> {
        let own = pod.node.as_deref().and_then(|name| self.host_named(name)).map(|host| self.platform(host));
        let volumes = self.volumes_of(pod).map(|volume| (&*volume.claim, self.filter(&volume.node_rules)));
        Demand {
            pod,
            requests: self.requests_of(pod),
            unbound_claim: pod.claims.iter().map(|claim| &**claim).find(|claim| !self.volumes.contains_key(claim)),
            platform: own.unwrap_or_default().kept_under(&pod.needs.node_rules),
            filter: self.filter(&pod.needs.node_rules),
            volumes: volumes.collect(),
        }
    }

    /// By its labels and taints alone.
    pub fn suits(&self, demand: &Demand<'a>, host: HostId) -> bool {
        demand.platform.misfit(self.platform(host)).is_none() && self.admits(demand, host)
    }

    /// The scheduler could put it there, where its image may not run.
    pub fn is_a_trap(&self, demand: &Demand<'a>, host: HostId) -> bool {
        demand.platform.misfit(self.platform(host)).is_some() && self.admits(demand, host)
    }

    fn admits(&self, demand: &Demand<'a>, host: HostId) -> bool {
        self.verdict(&demand.filter, host) == (true, true)
            && demand.volumes.iter().all(|(_, filter)| self.verdict(filter, host).0)
    }

    /// Whether it matters to the pod where any other is, room aside.
    pub fn has_neighbours(&self, pod: &Pod) -> bool {
        self.neighbours.bear_on(pod) || !pod.needs.host_ports.is_empty()
    }

    /// Why it does not suit.
    pub(super) fn misfit(&self, demand: &Demand<'a>, host: HostId) -> Option<Misfit<'a>> {
        let (host, of_platform) = (self.place(host).host, demand.platform.misfit(self.platform(host)));
        let of_volume = |(claim, filter): &(&'a str, Rc<Filter<'a>>)| match filter.rules.misfit_by_labels(host)? {
            Misfit::Selector(requirement) | Misfit::NodeAffinity(requirement) => {
                Some(Misfit::Volume { claim, requirement })
            }
            other => Some(other),
        };
        demand.filter.rules.misfit(host).or(of_platform).or_else(|| demand.volumes.iter().find_map(of_volume))
    }

    /// Sets room aside for a pod that is going to land there.
    pub fn reserve(&mut self, demand: &Demand<'a>, host: HostId) {
        self.places[host].take(demand.pod, &demand.requests);
    }

    pub(super) fn verdict(&self, filter: &Filter<'a>, host: HostId) -> (bool, bool) {
        let Place { host, class, .. } = self.place(host);
        let judge = || (filter.rules.misfit_by_labels(host).is_none(), filter.rules.untolerated(host).is_none());
        let Some(known) = filter.verdicts.get(*class) else { return judge() };
        let verdict = known.get().unwrap_or_else(judge);
        known.set(Some(verdict));
        verdict
    }

    /// One Node for each kind that the pod's rules and this label can tell apart. None if every Node is its own kind.
    pub(super) fn samples_for(&self, demand: &Demand<'a>, key: &str) -> Option<impl Iterator<Item = HostId>> {
        let real = self.samples.iter().copied().filter(|host| !self.place(*host).is_planned);
        (!self.own_keys.contains(key) && !demand.filter.verdicts.is_empty()).then_some(real)
    }

    fn platform(&self, host: HostId) -> Platform {
        self.platforms[self.place(host).class]
    }

    fn filter(&self, rules: &'a NodeRules) -> Rc<Filter<'a>> {
        let new = || {
            let classes =
                if rules.tells_nodes_apart(|key| self.own_keys.contains(key)) { 0 } else { self.samples.len() };
            Rc::new(Filter { rules, verdicts: vec![Cell::new(None); classes] })
        };
        Rc::clone(self.filters.borrow_mut().entry(address(rules)).or_insert_with(new))
    }

    fn volumes_of(&self, pod: &'a Pod) -> impl Iterator<Item = &'a Volume> {
        pod.claims.iter().filter_map(|claim| self.volumes.get(&**claim)).copied()
    }

    fn requests_of(&self, pod: &'a Pod) -> Cow<'a, Resources> {
        let mut requests = Cow::Borrowed(&pod.needs.requests);
        self.volumes_of(pod).for_each(|volume| requests.to_mut().add(&volume.requests));
        requests
    }

    /// A template does not tell, so a planned host is taken to be as good as the best Node.
    fn add_attachments(&mut self, snapshot: &'a Snapshot) {
        let mut best = Resources::default();
        for attachments in &snapshot.attachments {
            best.raise_to(&attachments.limits);
            if let Some(host) = self.host_named(&attachments.node) {
                self.places[host].free.raise_to(&attachments.limits);
            }
        }
        self.places.iter_mut().filter(|place| place.is_planned).for_each(|place| place.free.raise_to(&best));
    }

    fn add_pods(&mut self, snapshot: &'a Snapshot) {
        for pod in &snapshot.pods {
            match pod.node.as_deref().map(|name| self.host_named(name)) {
                Some(Some(host)) => {
                    let requests = self.requests_of(pod);
                    self.places[host].take(pod, &requests);
                    self.places[host].pods.push(pod);
                }
                None if pod.is_a_workload() && !pod.is_exiting => self.pending.push(pod),
                Some(None) | None => {}
            }
        }
    }

    fn add_daemons(&mut self, snapshot: &'a Snapshot) {
        let daemon_sets: Vec<Demand<'a>> = snapshot.daemon_sets.iter().map(|pod| self.demand(pod)).collect();
        for host in 0..self.places.len() {
            for daemon in &daemon_sets {
                if self.suits(daemon, host) && self.place(host).pod_of(daemon.pod).is_none() {
                    self.reserve(daemon, host);
                }
            }
        }
        self.daemon_sets = daemon_sets;
    }
}

impl<'a> Place<'a> {
    /// Those that would have to move, and have not been told to exit.
    pub fn workloads(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().copied().filter(|pod| pod.is_a_workload() && !pod.is_exiting)
    }

    /// The pod that a daemon set has here.
    pub fn pod_of(&self, daemon_set: &Pod) -> Option<&'a Pod> {
        let is_its_own = |pod: &&'a Pod| {
            pod.identity.controller == Controller::DaemonSet && pod.identity.owner == daemon_set.identity.owner
        };
        self.pods.iter().copied().find(is_its_own)
    }

    /// Of its CPU or of its memory, whichever is higher.
    pub fn requested_share(&self) -> f64 {
        let [cpu, memory] = self.free.shares_of(&self.host.allocatable);
        (1.0 - cpu.min(memory)).clamp(0.0, 1.0)
    }

    fn take(&mut self, pod: &Pod, requests: &Resources) {
        self.free.subtract(requests);
        self.host_ports.extend(&pod.needs.host_ports);
    }
}

impl<'a> Demand<'a> {
    pub(super) fn filter(&self) -> &Filter<'a> {
        &self.filter
    }

    /// Two with the same kind are suited by the same hosts.
    pub fn kind(&self) -> Vec<usize> {
        self.filters().map(|each| address(each.rules)).chain(self.platform.numbers()).collect()
    }

    /// Such as for a local volume. Each Node then has to be asked about.
    pub fn names_its_nodes(&self) -> bool {
        self.filters().any(|each| each.verdicts.is_empty())
    }

    fn filters(&self) -> impl Iterator<Item = &Rc<Filter<'a>>> {
        self.volumes.iter().map(|(_, filter)| filter).chain([&self.filter])
    }
}
