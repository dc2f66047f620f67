//! Looks for a move for every node, and puts them in order: the best saving for each eviction first.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::{
    blockers::Blocker,
    fleet::Fleet,
    obstacle::{Obstacle, Wait},
    price::{Price, SMALLER},
    search::{NewNode, Proposal, Scope, Search},
    turns::may_leave,
};
use crate::model::group::InstanceId;

/// Merges are looked for among this many of the emptiest nodes with like pods, and in this many such sets a survey.
const MERGE_CANDIDATES: usize = 6;
const MERGE_SETS: usize = 12;
/// A move whose room a better one has taken looks again, and goes on if it keeps this much of its gain.
const SECOND_LOOKS: usize = 50;
const NEARLY: f64 = 0.9;

pub struct Survey {
    /// No node is the source of two.
    pub proposals: Vec<Proposal>,
    pub pinned: Vec<Pinned>,
    pub next_to_go: Vec<InstanceId>,
}

/// A node that would move but for one pod.
pub struct Pinned {
    pub node: usize,
    pub new: Vec<NewNode>,
    pub pod: String,
    pub why: String,
}

/// The nodes that the proposals so far count on.
#[derive(Default)]
struct Taken {
    sources: HashSet<usize>,
    all: HashSet<usize>,
}

impl Survey {
    /// `number` counts the surveys, so that each looks for other merges.
    pub fn of(fleet: &Fleet<'_, '_>, number: usize) -> Self {
        let Candidates { movable, blocked, waits } = Candidates::of(fleet);
        let may_go = |node: &usize| !Wait::lasts(fleet.nodes[*node].as_a_source.as_ref());
        let allowed: Vec<usize> = movable.iter().copied().filter(may_go).collect();
        let (mut proposals, mut taken) = (Vec::new(), Taken::default());
        let mut next_to_go = Vec::new();
        let mut look = |scope: Scope, sources: &[usize], taken: &mut Taken| {
            // Pods that went to these would move twice.
            let going = bound_for_spot(fleet, scope, sources);
            let search = Search::new(fleet, scope, |node| !going.contains(&node));
            let mut found = propose(fleet, &search, sources, number);
            for proposal in &mut found {
                proposal.add_wait(proposal.sources.iter().find_map(|source| waits.get(source)).cloned());
            }
            proposals.extend(taken.choose(&search, found));
            (search, going)
        };
        let (_, going) = look(Scope::Allowed, &allowed, &mut taken);
        let spare = allowed.iter().copied().filter(|node| fleet.nodes[*node].is_spare());
        next_to_go.extend(spare.chain(going).map(|node| fleet.nodes[node].member.id().clone()));

        let is_all_allowed =
            fleet.supplies.iter().all(|supply| !Wait::lasts(supply.wait.as_ref())) && fleet.memory.back_offs.is_empty();
        let is_open = |node: &usize| !(taken.all.contains(node) || (is_all_allowed && may_go(node)));
        let others: Vec<usize> = movable.iter().copied().filter(is_open).collect();
        let (search, _) = look(Scope::Any, &others, &mut taken);

        let by_a_blocker = blocked
            .into_iter()
            .filter_map(|pinned| Some(Pinned { new: search.find(&[pinned.node], &HashSet::new())?.new, ..pinned }));
        let by_a_misfit = movable.into_iter().filter(|node| !taken.sources.contains(node)).filter_map(|node| {
            let (pod, why, new) = search.misfit_of(node)?;
            Some(Pinned { node, new: vec![new], pod: pod.to_owned(), why })
        });
        Self { pinned: by_a_blocker.chain(by_a_misfit).collect(), proposals, next_to_go }
    }
}

struct Candidates {
    movable: Vec<usize>,
    blocked: Vec<Pinned>,
    /// Of the movable ones that wait for a disruption budget.
    waits: HashMap<usize, Wait>,
}

impl Candidates {
    fn of(fleet: &Fleet<'_, '_>) -> Self {
        let mut all = Self { movable: Vec::new(), blocked: Vec::new(), waits: HashMap::new() };
        for (place, node) in fleet.nodes.iter().enumerate() {
            if !node.is_available || node.is_engaged || fleet.claims.hosts.contains(&node.host) {
                continue;
            }
            match fleet.blocker_on(node.host) {
                Some((_, Blocker::Budget(name))) if fleet.is_moving => {
                    all.waits.insert(place, Obstacle::DisruptionBudget(name.into()).passing());
                    all.movable.push(place);
                }
                Some((pod, blocker)) => {
                    all.blocked.push(Pinned {
                        node: place,
                        new: Vec::new(),
                        pod: pod.name.to_string(),
                        why: blocker.to_string(),
                    });
                }
                None => all.movable.push(place),
            }
        }
        all
    }
}

/// The on-demand nodes whose pods could go to new spot nodes, with no help from any other.
fn bound_for_spot(fleet: &Fleet<'_, '_>, scope: Scope, sources: &[usize]) -> BTreeSet<usize> {
    let (search, nothing) = (Search::new(fleet, scope, |_| false), HashSet::new());
    let goes_to_spot =
        |found: Proposal| found.lucky_zones.is_none() && found.new.iter().any(|new| fleet.price_of(*new).is_spot);
    let on_demand = sources.iter().copied().filter(|node| !fleet.nodes[*node].price.is_spot);
    let can_reach_spot = search.can_reach_spot();
    on_demand.filter(|node| can_reach_spot && search.find(&[*node], &nothing).is_some_and(goes_to_spot)).collect()
}

/// The best first. An idle node is removed only if no other move has a use for it.
fn propose(fleet: &Fleet<'_, '_>, search: &Search<'_, '_, '_>, sources: &[usize], number: usize) -> Vec<Proposal> {
    let singles: BTreeMap<usize, Proposal> =
        sources.iter().filter_map(|node| Some((*node, search.find(&[*node], &HashSet::new())?))).collect();
    let worth =
        |proposal: &Proposal| if proposal.evictions == 0 { 0.0 } else { proposal.gain / proposal.evictions as f64 };
    let mut ranked = Vec::new();
    for nodes in merge_candidates(fleet, search, sources, number) {
        let apart = || nodes.iter().filter_map(|node| singles.get(node));
        let gain_apart = gain_together(apart().collect());
        let price: f64 = nodes.iter().map(|node| fleet.nodes[*node].price.hourly()).sum();
        let min_saving = nodes.iter().map(|node| fleet.nodes[*node].group.min_saving()).fold(0.0, f64::max);
        // It goes before the moves of its own nodes, after which it would pay still, and evict their pods again.
        let is_better = |merge: &Proposal| {
            merge.gain > gain_apart
                && merge.gain - gain_apart >= min_saving * (price - gain_apart)
                && !(gain_apart > 0.0 && some_could_stay(fleet, merge))
        };
        if let Some(merge) =
            search.find(&nodes, &HashSet::new()).filter(|merge| is_better(merge) && merge.lucky_zones.is_none())
        {
            // One that has long to wait must not keep its nodes from their own moves.
            let is_put_off = search.scope == Scope::Allowed && Wait::lasts(merge.wait.as_ref());
            let rank = if is_put_off { f64::MIN } else { apart().map(worth).fold(worth(&merge), f64::max) };
            ranked.push((rank, merge));
        }
    }
    ranked.extend(singles.into_values().map(|single| (worth(&single), single)));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.gain.total_cmp(&a.1.gain)));
    let mut proposals: Vec<Proposal> = ranked.into_iter().map(|(_, proposal)| proposal).collect();
    rule_out_gambles(fleet, &mut proposals);
    proposals
}

/// Of two nodes whose pods each fit on the other, only one can go.
fn gain_together(mut singles: Vec<&Proposal>) -> f64 {
    singles.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    let (mut gone, mut filled) = (HashSet::<usize>::new(), HashSet::<usize>::new());
    singles.retain(|single| {
        let is_possible = single.sources.iter().all(|node| !filled.contains(node))
            && single.nodes_used().all(|node| !gone.contains(&node));
        if is_possible {
            gone.extend(&single.sources);
            filled.extend(single.nodes_used());
        }
        is_possible
    });
    singles.iter().map(|single| single.gain).sum()
}

/// Whether some of its sources are as large as its new nodes, and cost no more. Their pods need not move at all.
fn some_could_stay(fleet: &Fleet<'_, '_>, merge: &Proposal) -> bool {
    let new = || merge.new.iter().map(|new| fleet.price_of(*new));
    let (size, price): (f64, f64) = (new().map(|each| each.size).sum(), new().map(Price::hourly).sum());
    let would_do = |bits: u32| {
        let staying = || subset(&merge.sources, bits).map(|node| &fleet.nodes[node].price);
        staying().map(|each| each.size).sum::<f64>() >= SMALLER * size
            && staying().map(Price::hourly).sum::<f64>() <= price + f64::EPSILON
    };
    (1..1 << merge.sources.len()).any(would_do)
}

fn subset(nodes: &[usize], bits: u32) -> impl Iterator<Item = usize> {
    nodes.iter().take(MERGE_CANDIDATES).enumerate().filter(move |(bit, _)| bits >> bit & 1 == 1).map(|(_, node)| *node)
}

/// Any two or three of the most wasteful nodes of a set, and its first four, five and six.
fn merge_candidates(
    fleet: &Fleet<'_, '_>,
    search: &Search<'_, '_, '_>,
    sources: &[usize],
    number: usize,
) -> Vec<Vec<usize>> {
    let mut busy: Vec<usize> = sources.iter().copied().filter(|node| !fleet.nodes[*node].is_idle).collect();
    busy.sort_by_cached_key(|node| std::cmp::Reverse(fleet.unrequested(&fleet.nodes[*node]).to_bits()));
    let mut sets = BTreeMap::<usize, Vec<usize>>::new();
    for (node, like) in busy.into_iter().filter_map(|node| Some((node, search.cheapest_that_suits(node)?))) {
        sets.entry(like).or_default().push(node);
    }
    let first = number.wrapping_mul(MERGE_SETS).checked_rem(sets.len()).unwrap_or(0);
    let mut all = Vec::new();
    for set in sets.values().cycle().skip(first).take(sets.len().min(MERGE_SETS)) {
        let is_wanted = |bits: &u32| matches!(bits.count_ones(), 2 | 3) || (*bits > 7 && (bits + 1).is_power_of_two());
        let subsets = (0..1 << set.len().min(MERGE_CANDIDATES)).filter(is_wanted);
        all.extend(subsets.map(|bits| subset(set, bits).collect::<Vec<usize>>()));
    }
    all.retain(|nodes| may_leave(fleet, &fleet.staying, nodes));
    all
}

/// A launch that needs luck is made only if, whichever zone it comes in, some node can move to it.
fn rule_out_gambles(fleet: &Fleet<'_, '_>, proposals: &mut [Proposal]) {
    let gamble_of = |proposal: &Proposal| match (proposal.new.as_slice(), &proposal.lucky_zones) {
        ([NewNode::Launched(supply)], Some(zones)) => Some((*supply, zones.clone())),
        _ => None,
    };
    let mut covered = HashMap::<usize, BTreeSet<usize>>::new();
    for (supply, zones) in proposals.iter().filter_map(gamble_of) {
        covered.entry(supply).or_default().extend(zones);
    }
    for proposal in proposals {
        let Some((place, _)) = gamble_of(proposal) else { continue };
        let supply = &fleet.supplies[place];
        let may_be_wasted = covered.get(&place).is_none_or(|zones| zones.len() < supply.likely_zones);
        proposal.add_wait(may_be_wasted.then(|| Obstacle::AnyZone(supply.part.id.clone()).lasting()));
    }
}

impl Taken {
    /// Keeps those whose sources no better one has a use for.
    fn choose(&mut self, search: &Search<'_, '_, '_>, proposals: Vec<Proposal>) -> Vec<Proposal> {
        let (mut chosen, mut second_looks) = (Vec::new(), 0);
        for mut proposal in proposals {
            if proposal.sources.iter().any(|source| self.all.contains(source) || self.sources.contains(source)) {
                continue;
            }
            if proposal.nodes_used().any(|node| self.all.contains(&node)) {
                second_looks += 1;
                let other = (second_looks <= SECOND_LOOKS).then(|| search.find(&proposal.sources, &self.all)).flatten();
                let other = other.filter(|other| other.gain >= NEARLY * proposal.gain && other.lucky_zones.is_none());
                let earlier = proposal.wait.clone();
                proposal = other.unwrap_or(Proposal { wants_taken_room: true, ..proposal });
                proposal.add_wait(earlier);
                proposal.add_wait(proposal.wants_taken_room.then(|| Obstacle::Turn.passing()));
            }
            self.sources.extend(&proposal.sources);
            // One that is only shown must not stand in the way of one that is made.
            let is_only_shown = search.scope == Scope::Allowed && Wait::lasts(proposal.wait.as_ref());
            if !proposal.wants_taken_room && !is_only_shown {
                self.all.extend(proposal.sources.iter().copied().chain(proposal.nodes_used()));
            }
            chosen.push(proposal);
        }
        chosen
    }
}
