//! Finds the cheapest way to run the pods of some nodes elsewhere: in free room, and on up to three new nodes.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
};

use super::{
    back_offs::Subject,
    fleet::{Fleet, Node},
    obstacle::{Obstacle, Wait},
    offers::{Basket, Offer, Wanted},
    order::{is_picky, pods_to_move},
    patience,
    price::{self, Price},
    supply::Supply,
};
use crate::scheduling::{
    cluster::{Demand, HostId},
    resources::Resources,
    simulation::Simulation,
};

/// Of the nodes that suit a kind of pod, the emptiest so many are kept in mind, and a pod is tried on so many with room.
const NODES_FOR_A_KIND: usize = 400;
const NODES_FOR_A_POD: usize = 10;
const MOST_BASKETS_TRIED: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// Only what may take pods, now or soon.
    Allowed,
    /// To show what a policy, or the end of a shortage, would bring.
    Any,
}

/// Each has its place in the fleet's nodes or supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewNode {
    /// It would be removed otherwise, so it costs its price too.
    Idle(usize),
    Launched(usize),
}

/// Nodes are named by their places in the fleet's.
pub struct Proposal {
    pub sources: Vec<usize>,
    pub new: Vec<NewNode>,
    /// The busy nodes whose free room it uses.
    pub receivers: Vec<usize>,
    pub gain: f64,
    pub evictions: usize,
    /// If AWS chooses the zone of its one new node, and only these of the likely zones would do.
    pub lucky_zones: Option<BTreeSet<usize>>,
    /// A better move counts on the same room.
    pub wants_taken_room: bool,
    pub wait: Option<Wait>,
}

pub struct Search<'s, 'f, 'a> {
    fleet: &'s Fleet<'f, 'a>,
    pub scope: Scope,
    /// The nodes whose free room counts, the emptiest first.
    room: Vec<usize>,
    /// The cheapest first.
    new_nodes: Vec<NewNode>,
    /// The priorities that those have.
    tiers: BTreeSet<i64>,
    by_host: HashMap<HostId, usize>,
    /// By a kind of pod.
    suited: RefCell<HashMap<Vec<usize>, Rc<Suited>>>,
}

struct Suited {
    /// Each with its free CPU and memory, which rule most out at a glance.
    room: Vec<(i64, i64, usize)>,
    /// For each of the search's new nodes.
    new_nodes: Vec<bool>,
}

struct Mover<'a> {
    demand: Demand<'a>,
    from: HostId,
    suited: Rc<Suited>,
    /// Busy nodes that have room for it.
    hosts: Vec<HostId>,
}

impl<'s, 'f, 'a> Search<'s, 'f, 'a> {
    pub fn new(fleet: &'s Fleet<'f, 'a>, scope: Scope, has_room: impl Fn(usize) -> bool) -> Self {
        let is_in_scope = |wait: Option<&Wait>| scope == Scope::Any || !Wait::lasts(wait);
        let receives = |(_, node): &(usize, &Node<'_>)| {
            node.is_available && !node.is_engaged && is_in_scope(node.as_a_receiver.as_ref())
        };
        let (idle, mut room): (Vec<_>, Vec<_>) =
            fleet.nodes.iter().enumerate().filter(receives).partition(|(_, node)| node.is_spare());
        room.retain(|(place, node)| has_room(*place) && !node.is_avoided() && !fleet.claims.take_all_room);
        room.sort_by_cached_key(|(_, node)| fleet.cluster.place(node.host).requested_share().to_bits());
        let supplies = fleet.supplies.iter().enumerate().filter(|(_, supply)| is_in_scope(supply.wait.as_ref()));
        let idle = idle.into_iter().map(|(place, _)| NewNode::Idle(place));
        let mut new_nodes: Vec<NewNode> = idle.chain(supplies.map(|(place, _)| NewNode::Launched(place))).collect();
        new_nodes.sort_by(|a, b| fleet.price_of(*a).hourly().total_cmp(&fleet.price_of(*b).hourly()));
        Self {
            tiers: new_nodes.iter().map(|new| fleet.priority_of(*new)).collect(),
            by_host: room.iter().map(|(place, node)| (node.host, *place)).collect(),
            room: room.into_iter().map(|(place, _)| place).collect(),
            fleet,
            scope,
            new_nodes,
            suited: RefCell::default(),
        }
    }

    pub fn can_reach_spot(&self) -> bool {
        self.new_nodes.iter().any(|new| self.fleet.price_of(*new).is_spot)
    }

    /// The best move for these nodes that leaves those in `taken` alone.
    pub fn find(&self, sources: &[usize], taken: &HashSet<usize>) -> Option<Proposal> {
        let nodes = || sources.iter().map(|source| &self.fleet.nodes[*source]);
        let (priority, old) =
            (nodes().map(|node| node.priority).max()?, nodes().map(|node| &node.price).collect::<Vec<_>>());
        let is_free = |node: usize| {
            !sources.contains(&node) && !taken.contains(&node) && self.fleet.nodes[node].priority >= priority
        };
        let movers: Vec<Mover<'a>> = nodes().flat_map(|node| self.movers_of(node.host, is_free)).collect();
        let mut simulation = Simulation::new(self.fleet.cluster, Vec::new());
        let is_left = |mover: &&Mover<'a>| {
            simulation.place(&mover.demand, Some(mover.from), mover.hosts.iter().copied()).is_none()
        };
        let left: Vec<&Mover<'a>> = movers.iter().filter(is_left).collect();
        if left.is_empty() {
            let basket = Basket { nodes: Vec::new(), gain: price::gain(&old, &[], 0.0)? };
            return Some(self.proposal(sources, basket, &[simulation], None));
        }
        let min_saving = nodes().map(|node| node.group.min_saving()).fold(0.0, f64::max);
        let (kinds, wanted) = wanted_by(&left, &old, min_saving)?;
        self.tiers.range(priority..).rev().find_map(|&tier| {
            let is_usable = |offer: &Offer<'_>| {
                self.fleet.priority_of(offer.node) >= tier
                    && match offer.node {
                        NewNode::Idle(node) => is_free(node),
                        NewNode::Launched(supply) => self.may_launch_for(sources, &self.fleet.supplies[supply]),
                    }
                    && left.iter().any(|mover| offer.free.holds(&mover.demand.requests))
            };
            self.first_that_fits(sources, &movers, wanted.baskets(self.offers(&kinds, &old).filter(is_usable)))
        })
    }

    /// For a node with no move: the pod that keeps it from a cheaper one which is large enough, why, and that node.
    pub fn misfit_of(&self, source: usize) -> Option<(&'a str, String, NewNode)> {
        let node = &self.fleet.nodes[source];
        let (movers, old) = (self.movers_of(node.host, |_| false), [&node.price]);
        let (kinds, wanted) = wanted_by(&movers.iter().collect::<Vec<_>>(), &old, node.group.min_saving())?;
        let would_pay = |offer: &Offer<'_>| {
            offer.free.holds(&wanted.requests)
                && self.fleet.priority_of(offer.node) >= node.priority
                && matches!(offer.node, NewNode::Launched(supply) if self.may_launch_for(&[source], &self.fleet.supplies[supply]))
                && price::gain(&old, &[offer.price], wanted.min_saving).is_some()
        };
        let nearest = self.offers(&kinds, &old).filter(would_pay).min_by_key(|offer| offer.kinds.count_zeros())?;
        let hosts = self.hosts_of(&[nearest.node], 0);
        let (mut simulation, host) = (Simulation::new(self.fleet.cluster, hosts.clone()), *hosts.first()?);
        let stuck = movers
            .iter()
            .find(|mover| simulation.place(&mover.demand, Some(mover.from), [host].into_iter()).is_none())?;
        Some((
            &stuck.demand.pod.name,
            simulation.misfit(&stuck.demand, Some(stuck.from), host)?.to_string(),
            nearest.node,
        ))
    }

    /// Nodes with the same answer are likely to have pods that can share a node.
    pub fn cheapest_that_suits(&self, source: usize) -> Option<usize> {
        let kinds = distinct(self.movers_of(self.fleet.nodes[source].host, |_| false).iter());
        let is_a_launch = |place: &usize| matches!(self.new_nodes[*place], NewNode::Launched(_));
        (0..self.new_nodes.len()).filter(is_a_launch).find(|place| kinds.iter().all(|kind| kind.new_nodes[*place]))
    }

    fn movers_of(&self, from: HostId, is_free: impl Fn(usize) -> bool) -> Vec<Mover<'a>> {
        let mover = |demand: Demand<'a>| {
            let (suited, cpu, memory) = (self.suited(&demand), demand.requests.cpu(), demand.requests.memory());
            let large_enough = suited.room.iter().filter(|room| room.0 >= cpu && room.1 >= memory).map(|room| room.2);
            let nodes = large_enough.take(NODES_FOR_A_POD * 4).filter(|node| is_free(*node)).take(NODES_FOR_A_POD);
            Mover { hosts: nodes.map(|node| self.fleet.nodes[node].host).collect(), demand, from, suited }
        };
        pods_to_move(self.fleet, from).into_iter().map(mover).collect()
    }

    fn suited(&self, demand: &Demand<'a>) -> Rc<Suited> {
        let (fleet, cluster) = (self.fleet, self.fleet.cluster);
        let look = || {
            let most = if demand.names_its_nodes() { NODES_FOR_A_POD * 4 } else { usize::MAX };
            let room = self.room.iter().take(most).map(|node| (*node, fleet.nodes[*node].host));
            let room = room.filter(|(_, host)| cluster.suits(demand, *host)).take(NODES_FOR_A_KIND);
            let suits = |new: &NewNode| match *new {
                NewNode::Idle(node) => cluster.suits(demand, fleet.nodes[node].host),
                NewNode::Launched(supply) => {
                    let supply = &fleet.supplies[supply];
                    (0..supply.likely_zones).any(|zone| cluster.suits(demand, supply.host(zone, 0)))
                }
            };
            let with_its_room =
                |(node, host)| (cluster.place(host).free.cpu(), cluster.place(host).free.memory(), node);
            Rc::new(Suited {
                room: room.map(with_its_room).collect(),
                new_nodes: self.new_nodes.iter().map(suits).collect(),
            })
        };
        Rc::clone(self.suited.borrow_mut().entry(demand.kind()).or_insert_with(look))
    }

    /// In order of price, as far as they are cheaper than the `old` nodes.
    fn offers(&self, kinds: &[Rc<Suited>], old: &[&Price]) -> impl Iterator<Item = Offer<'s>> {
        let (fleet, limit) = (self.fleet, old.iter().map(|price| price.hourly()).sum::<f64>());
        let offer = move |(place, node): (usize, &NewNode)| {
            let (host, count) = match *node {
                NewNode::Idle(node) => (fleet.nodes[node].host, 1),
                NewNode::Launched(supply) if self.scope == Scope::Any => {
                    (fleet.supplies[supply].host(0, 0), usize::MAX)
                }
                NewNode::Launched(supply) => (fleet.supplies[supply].host(0, 0), fleet.supplies[supply].room),
            };
            let kinds =
                kinds.iter().enumerate().fold(0, |bits, (bit, kind)| bits | u64::from(kind.new_nodes[place]) << bit);
            Offer { node: *node, price: fleet.price_of(*node), free: &fleet.cluster.place(host).free, kinds, count }
        };
        self.new_nodes.iter().enumerate().map(offer).take_while(move |offer| offer.price.hourly() < limit)
    }

    /// There is no telling which type a source's own group would launch.
    fn may_launch_for(&self, sources: &[usize], supply: &Supply<'_>) -> bool {
        sources.iter().all(|source| !std::ptr::eq(self.fleet.nodes[*source].group, supply.group))
            && (self.scope == Scope::Any || self.back_off(sources, supply).is_none())
    }

    fn back_off(&self, sources: &[usize], supply: &Supply<'_>) -> Option<Wait> {
        let memory = Some(self.fleet.memory).filter(|memory| !memory.back_offs.is_empty())?;
        sources.iter().find_map(|source| {
            let pair = Subject::Pair(self.fleet.nodes[*source].group.view.group.name.clone(), supply.part.id.clone());
            memory.back_off(&pair, self.fleet.facts.now)
        })
    }

    /// One that fits in whichever zones AWS launches, or else one that needs luck.
    fn first_that_fits(&self, sources: &[usize], movers: &[Mover<'a>], baskets: Vec<Basket>) -> Option<Proposal> {
        let minds_zones =
            movers.iter().any(|each| is_picky(each.demand.pod) || self.fleet.cluster.has_neighbours(each.demand.pod));
        let mut lucky = None;
        for basket in baskets.into_iter().take(MOST_BASKETS_TRIED) {
            let draws = if minds_zones { self.draws_for(&basket.nodes) } else { 1 };
            let is_one = basket.nodes.len() == 1;
            let outcomes = (0..draws).map(|draw| Some((draw, self.try_out(movers, &basket.nodes, draw)?)));
            let (zones, simulations): (BTreeSet<usize>, Vec<_>) =
                outcomes.take_while(|fit| is_one || fit.is_some()).flatten().unzip();
            if zones.len() == draws {
                return Some(self.proposal(sources, basket, &simulations, None));
            }
            if is_one && !zones.is_empty() && lucky.is_none() {
                lucky = Some(self.proposal(sources, basket, &simulations, Some(zones)));
            }
        }
        lucky
    }

    fn try_out(&self, movers: &[Mover<'a>], new: &[NewNode], draw: usize) -> Option<Simulation<'f, 'a>> {
        let hosts = self.hosts_of(new, draw);
        let mut simulation = Simulation::new(self.fleet.cluster, hosts.clone());
        for mover in movers {
            if hosts.iter().any(|host| self.fleet.cluster.is_a_trap(&mover.demand, *host)) {
                return None;
            }
            simulation.place(&mover.demand, Some(mover.from), hosts.iter().chain(&mover.hosts).copied())?;
        }
        hosts.iter().all(|host| simulation.placements.iter().any(|each| each.to == *host)).then_some(simulation)
    }

    /// How many ways AWS has to choose the zones, as far as we tell them apart.
    fn draws_for(&self, new: &[NewNode]) -> usize {
        new.iter().map(|node| self.zones_for(*node, new)).max().unwrap_or(1)
    }

    fn zones_for(&self, node: NewNode, all: &[NewNode]) -> usize {
        let NewNode::Launched(supply) = node else { return 1 };
        let (supply, count) = (&self.fleet.supplies[supply], all.iter().filter(|each| **each == node).count());
        if count <= supply.likely_zones { supply.likely_zones } else { supply.zones() }
    }

    fn hosts_of(&self, new: &[NewNode], draw: usize) -> Vec<HostId> {
        let host = |(place, node): (usize, &NewNode)| match *node {
            NewNode::Idle(node) => self.fleet.nodes[node].host,
            NewNode::Launched(supply) => {
                let copy = new.iter().take(place).filter(|each| *each == node).count();
                self.fleet.supplies[supply].host((draw + copy) % self.zones_for(*node, new), copy)
            }
        };
        new.iter().enumerate().map(host).collect()
    }

    fn proposal(
        &self,
        sources: &[usize],
        Basket { nodes: new, gain }: Basket,
        simulations: &[Simulation<'_, 'a>],
        lucky_zones: Option<BTreeSet<usize>>,
    ) -> Proposal {
        let (fleet, placements) = (self.fleet, simulations.iter().flat_map(|simulation| &simulation.placements));
        let receivers: BTreeSet<usize> = placements.filter_map(|each| self.by_host.get(&each.to)).copied().collect();
        let of_sources = sources.iter().map(|source| fleet.nodes[*source].as_a_source.clone());
        let of_receivers = receivers.iter().map(|node| fleet.nodes[*node].as_a_receiver.clone());
        let of_new = new.iter().flat_map(|new| match *new {
            NewNode::Idle(node) => [fleet.nodes[node].as_a_receiver.clone(), None],
            NewNode::Launched(supply) => {
                [fleet.supplies[supply].wait.clone(), self.back_off(sources, &fleet.supplies[supply])]
            }
        });
        let mut proposal = Proposal {
            wait: Wait::worst(of_sources.chain(of_new).chain(of_receivers)),
            sources: sources.to_vec(),
            evictions: simulations.first().map_or(0, |simulation| simulation.placements.len()),
            receivers: receivers.into_iter().collect(),
            new,
            gain,
            lucky_zones,
            wants_taken_room: false,
        };
        proposal.add_wait(fleet.against_the_totals(&fleet.totals, &proposal).map(Obstacle::lasting));
        proposal.add_wait(patience::wait_for(fleet, &proposal));
        proposal
    }
}

impl Proposal {
    /// The nodes that are there already, and that pods would go to.
    pub fn nodes_used(&self) -> impl Iterator<Item = usize> {
        let idle = self.new.iter().filter_map(|new| if let NewNode::Idle(node) = new { Some(*node) } else { None });
        idle.chain(self.receivers.iter().copied())
    }

    pub fn add_wait(&mut self, wait: Option<Wait>) {
        self.wait = Wait::worst([self.wait.take(), wait]);
    }
}

/// None if they are of more kinds than an offer has bits.
fn wanted_by<'w>(
    movers: &[&Mover<'_>],
    old: &'w [&'w Price],
    min_saving: f64,
) -> Option<(Vec<Rc<Suited>>, Wanted<'w>)> {
    let (kinds, mut requests) = (distinct(movers.iter().copied()), Resources::default());
    for mover in movers {
        requests.add(&mover.demand.requests);
    }
    let all = 1_u64.checked_shl(u32::try_from(kinds.len()).ok()?)? - 1;
    Some((kinds, Wanted { requests, kinds: all, old, min_saving }))
}

fn distinct<'m, 'a: 'm>(movers: impl Iterator<Item = &'m Mover<'a>>) -> Vec<Rc<Suited>> {
    let mut kinds: Vec<Rc<Suited>> = Vec::new();
    for mover in movers {
        if !kinds.iter().any(|known| Rc::ptr_eq(known, &mover.suited)) {
            kinds.push(Rc::clone(&mover.suited));
        }
    }
    kinds
}
