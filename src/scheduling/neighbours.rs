//! What other pods mean for a pod's place: affinity, anti-affinity and spread.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use super::{
    Snapshot,
    cluster::{Cluster, Demand, HostId, Place},
    misfit::Misfit,
    pod::{Pod, Spread, Term},
    selections::{Selections, address},
    simulation::{Placement, Simulation},
};

/// A number for each value of a topology key.
type Domain = usize;
type Counts = HashMap<Domain, i32>;

/// Pods that are exiting count only for anti-affinity.
#[derive(Default)]
pub struct Neighbours<'a> {
    pub selections: Selections<'a>,
    /// By the address of a selection: the host of each pod that it selects.
    selected: HashMap<usize, Vec<HostId>>,
    /// The same, for those that are exiting.
    exiting: HashMap<usize, Vec<HostId>>,
    /// By the same: each anti-affinity term that has it, and the host of each pod that has that term.
    repelling: HashMap<usize, HashMap<&'a str, (&'a Term, Vec<HostId>)>>,
    /// By topology key, and then by host.
    domains: RefCell<HashMap<&'a str, Rc<[Option<Domain>]>>>,
    /// By the address of a term, and whether they are of the pods that have it.
    counts: RefCell<HashMap<(usize, bool), Rc<Counts>>>,
    /// By the address of a spread: the domains that count. None if an empty one has to be assumed.
    eligible: RefCell<HashMap<usize, Option<Rc<BTreeSet<Domain>>>>>,
}

/// One thing that must hold of the pods in a host's domain.
pub struct Constraint<'a> {
    key: &'a str,
    rule: Rule,
    domains: Rc<[Option<Domain>]>,
    counts: Rc<Counts>,
    /// By the pods that have moved in the simulation.
    changes: Vec<(Domain, i32)>,
}

#[derive(Clone, Copy)]
enum Rule {
    /// `is_first` if it selects itself, and no other pod.
    Affinity {
        is_first: bool,
    },
    AntiAffinity,
    Spread {
        most: i32,
    },
}

impl<'a> Neighbours<'a> {
    pub fn new(snapshot: &'a Snapshot, places: &[Place<'a>]) -> Self {
        let pods = || snapshot.pods.iter().map(|pod| &**pod);
        let of_terms = pods().flat_map(|pod| pod.needs.terms()).map(|term| &*term.selection);
        let of_budgets = snapshot.budgets.iter().map(|budget| &*budget.selection);
        let mut all = Self { selections: Selections::new(of_terms.chain(of_budgets), pods()), ..Self::default() };
        for (host, place) in places.iter().enumerate() {
            for pod in place.pods.iter().copied() {
                let hosts = if pod.is_exiting { &mut all.exiting } else { &mut all.selected };
                for selection in all.selections.of(pod) {
                    hosts.entry(address(*selection)).or_default().push(host);
                }
                for term in &pod.needs.anti_affinity {
                    let by_key = all.repelling.entry(address(&*term.selection)).or_default();
                    by_key.entry(&term.topology_key).or_insert((term, Vec::new())).1.push(host);
                }
            }
        }
        all
    }

    /// Whether it matters to the pod where any other is.
    pub fn bear_on(&self, pod: &Pod) -> bool {
        pod.needs.terms().next().is_some() || self.terms_against(pod).next().is_some()
    }

    fn terms_against(&self, pod: &Pod) -> impl Iterator<Item = &(&'a Term, Vec<HostId>)> {
        let selections = self.selections.of(pod).iter();
        selections.filter_map(|selection| self.repelling.get(&address(*selection))).flat_map(HashMap::values)
    }

    fn domains(&self, key: &'a str, places: &[Place<'a>]) -> Rc<[Option<Domain>]> {
        let number_them = || {
            let mut numbers = HashMap::new();
            let mut number_of = |host: HostId, value: &'a str| *numbers.entry(value).or_insert(host);
            places.iter().enumerate().map(|(host, place)| Some(number_of(host, place.host.label(key)?))).collect()
        };
        Rc::clone(self.domains.borrow_mut().entry(key).or_insert_with(number_them))
    }
}

/// The constraints on a pod that has left `from`, after the simulation's moves so far.
pub fn constraints<'a>(
    simulation: &Simulation<'_, 'a>,
    demand: &Demand<'a>,
    from: Option<HostId>,
) -> Vec<Constraint<'a>> {
    let (pod, neighbours) = (demand.pod, &simulation.cluster.neighbours);
    let counting = Counting { cluster: simulation.cluster, simulation, demand, from };
    let mut all = Vec::new();
    if let Some(term) = &pod.needs.affinity {
        let mut constraint = counting.selected_by(term, |_| true);
        let others = constraint.counts.values().chain(constraint.changes.iter().map(|(_, by)| by)).sum::<i32>();
        constraint.rule = Rule::Affinity { is_first: others == 0 && neighbours.selections.has(pod, &term.selection) };
        all.push(constraint);
    }
    all.extend(pod.needs.anti_affinity.iter().map(|term| counting.repelled_by(term)));
    for (term, hosts) in neighbours.terms_against(pod) {
        let has_it = |other: &Pod| other.needs.anti_affinity.contains(term);
        all.push(counting.count(term, true, hosts.iter(), has_it, |_| true));
    }
    all.extend(pod.needs.spread.iter().map(|spread| counting.spread(spread)));
    all
}

struct Counting<'t, 'c, 'a> {
    cluster: &'c Cluster<'a>,
    simulation: &'t Simulation<'c, 'a>,
    demand: &'t Demand<'a>,
    from: Option<HostId>,
}

impl<'a> Counting<'_, '_, 'a> {
    fn selected_by(&self, term: &'a Term, is_eligible: impl Fn(HostId) -> bool) -> Constraint<'a> {
        let neighbours = &self.cluster.neighbours;
        let hosts = neighbours.selected.get(&address(&*term.selection)).into_iter().flatten();
        self.count(term, false, hosts, |other| neighbours.selections.has(other, &term.selection), is_eligible)
    }

    fn repelled_by(&self, term: &'a Term) -> Constraint<'a> {
        let Neighbours { selected, exiting, selections, .. } = &self.cluster.neighbours;
        let hosts = [selected, exiting].into_iter().filter_map(|all| all.get(&address(&*term.selection))).flatten();
        self.count(term, false, hosts, |other| selections.has(other, &term.selection), |_| true)
    }

    /// `hosts` are where the pods are that `counts` is true of. With `of_holders`, those are the ones that have the term.
    fn count<'h>(
        &self,
        term: &'a Term,
        of_holders: bool,
        hosts: impl Iterator<Item = &'h HostId>,
        counts: impl Fn(&Pod) -> bool,
        is_eligible: impl Fn(HostId) -> bool,
    ) -> Constraint<'a> {
        let (neighbours, key) = (&self.cluster.neighbours, term.topology_key.as_str());
        let domains = neighbours.domains(key, self.cluster.places());
        let domain_of = |host: HostId| domains[host].filter(|_| is_eligible(host));
        let tally = || {
            let mut all = Counts::new();
            hosts.filter_map(|host| domain_of(*host)).for_each(|domain| *all.entry(domain).or_default() += 1);
            Rc::new(all)
        };
        let known = Rc::clone(neighbours.counts.borrow_mut().entry((address(term), of_holders)).or_insert_with(tally));
        let earlier = self.simulation.placements.iter().map(|Placement { pod, from, to }| (*pod, *from, Some(*to)));
        let moves = earlier.chain([(self.demand.pod, self.from, None)]).filter(|(pod, ..)| counts(pod));
        let steps = moves.flat_map(|(_, from, to)| [(from, -1), (to, 1)]);
        let changes = steps.filter_map(|(host, by)| Some((domain_of(host?)?, by))).collect();
        Constraint { key, rule: Rule::AntiAffinity, domains, counts: known, changes }
    }

    /// A node that is being drained is still a domain, unless the spread honors taints.
    fn spread(&self, spread: &'a Spread) -> Constraint<'a> {
        let (cluster, pod) = (self.cluster, self.demand.pod);
        let keys =
            pod.needs.spread.iter().map(|each| cluster.neighbours.domains(&each.term.topology_key, cluster.places()));
        let keys: Vec<_> = keys.collect();
        let is_eligible = |host: HostId| {
            let (is_selected, is_tolerated) = cluster.verdict(self.demand.filter(), host);
            (is_selected || !spread.honors_affinity)
                && (is_tolerated || !spread.honors_taints)
                && keys.iter().all(|domains| domains[host].is_some())
        };
        let mut constraint = self.selected_by(&spread.term, is_eligible);
        if spread.honors_taints {
            self.leave_out_the_sources(&spread.term, &mut constraint, is_eligible);
        }
        let domain_of = |host: HostId| constraint.domains[host].filter(|_| is_eligible(host));
        let existing = || {
            let samples = cluster.samples_for(self.demand, &spread.term.topology_key)?;
            Some(Rc::new(samples.filter_map(domain_of).collect::<BTreeSet<Domain>>()))
        };
        let existing = cluster.neighbours.eligible.borrow_mut().entry(address(spread)).or_insert_with(existing).clone();
        let fewest = existing.and_then(|existing| {
            let planned = self.simulation.planned.iter().filter_map(|host| domain_of(*host));
            let all: BTreeSet<Domain> = existing.iter().copied().chain(planned).collect();
            // The last Node of a domain may be about to be cordoned, and the domain with it.
            let are_enough = spread.min_domains <= 1 || (all.len() >= spread.min_domains && !spread.honors_taints);
            all.iter().map(|domain| constraint.count_in(*domain)).min().filter(|_| are_enough)
        });
        let itself = i32::from(cluster.neighbours.selections.has(pod, &spread.term.selection));
        constraint.rule = Rule::Spread { most: fewest.unwrap_or(0).saturating_add(spread.max_skew) - itself };
        constraint
    }

    /// Once they are cordoned, the pods that are still on them no longer count.
    fn leave_out_the_sources(
        &self,
        term: &Term,
        constraint: &mut Constraint<'a>,
        is_eligible: impl Fn(HostId) -> bool,
    ) {
        let placements = &self.simulation.placements;
        let sources: BTreeSet<HostId> = placements.iter().filter_map(|each| each.from).chain(self.from).collect();
        let has_left = |pod: &Pod| {
            placements.iter().map(|each| each.pod).chain([self.demand.pod]).any(|each| each.name == pod.name)
        };
        for host in sources.into_iter().filter(|host| is_eligible(*host)) {
            let staying = self.cluster.place(host).pods.iter().filter(|pod| !pod.is_exiting && !has_left(pod));
            let count = staying.filter(|pod| self.cluster.neighbours.selections.has(pod, &term.selection)).count();
            constraint.changes.extend(constraint.domains[host].map(|domain| (domain, -(count as i32))));
        }
    }
}

impl<'a> Constraint<'a> {
    pub fn misfit(&self, host: HostId) -> Option<Misfit<'a>> {
        let count = self.domains[host].map(|domain| self.count_in(domain));
        match self.rule {
            Rule::Affinity { is_first } => {
                count.is_none_or(|count| count <= 0 && !is_first).then_some(Misfit::PodAffinity(self.key))
            }
            Rule::AntiAffinity => count.is_some_and(|count| count > 0).then_some(Misfit::AntiAffinity(self.key)),
            Rule::Spread { most } => count.is_none_or(|count| count > most).then_some(Misfit::Spread(self.key)),
        }
    }

    fn count_in(&self, domain: Domain) -> i32 {
        let changes = self.changes.iter().filter(|(own, _)| *own == domain).map(|(_, by)| by);
        changes.chain(self.counts.get(&domain)).sum()
    }
}
