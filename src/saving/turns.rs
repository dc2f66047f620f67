//! Which of the moves that are ready may begin, beside those under way.

use std::{
    collections::{HashMap, HashSet},
    num::NonZeroUsize,
};

use super::{
    facts::GroupFacts,
    fleet::Fleet,
    moves::Move,
    obstacle::Obstacle,
    search::{NewNode, Proposal},
    staying::{Staying, is_another_disruption},
    totals::Totals,
};
use crate::{group::member::Member, model::group::GroupName, rolling::due};

pub struct Turns<'t, 'f, 'a> {
    fleet: &'t Fleet<'f, 'a>,
    /// How many more moves each group's budget allows. A move drains one source at a time, so it counts once.
    left: HashMap<&'f str, usize>,
    left_in_all: usize,
    /// AWS does not say which instance is for which raise. And an image that is new to us is tried on one move.
    launching: HashSet<GroupName>,
    staying: HashMap<&'f str, Staying<'f>>,
    totals: Totals,
}

impl<'t, 'f, 'a> Turns<'t, 'f, 'a> {
    pub fn new(fleet: &'t Fleet<'f, 'a>, moves: &[Move]) -> Self {
        let others = fleet.nodes.iter().filter(|node| node.member.record().is_some_and(is_another_disruption));
        let most = fleet.facts.settings.templates.config.max_replacing.map_or(usize::MAX, NonZeroUsize::get);
        let mut turns = Self {
            fleet,
            left: fleet.facts.groups.iter().map(|group| (group.view.name(), left_by_others(group))).collect(),
            left_in_all: most.saturating_sub(others.count()),
            launching: HashSet::new(),
            staying: fleet.staying.clone(),
            totals: fleet.totals.clone(),
        };
        for each in moves {
            turns.count(each);
        }
        turns
    }

    pub fn against(&self, proposal: &Proposal) -> Option<Obstacle> {
        let mut groups = proposal.sources.iter().map(|source| &self.fleet.nodes[*source].group.view.group.name);
        let fleet_wide = groups.clone().next().filter(|_| self.left_in_all == 0);
        let used_up = groups.find(|name| self.left.get(&***name).is_none_or(|left| *left == 0));
        let has_a_rival = |new: &NewNode| matches!(new, NewNode::Launched(supply) if self.launching.contains(&self.fleet.supplies[*supply].part.group.name));
        let is_blocked =
            || proposal.new.iter().any(has_a_rival) || !may_leave(self.fleet, &self.staying, &proposal.sources);
        (used_up.map(|name| Obstacle::Roll(name.clone(), due::Obstacle::Budget)))
            .or(fleet_wide.map(|name| Obstacle::Roll(name.clone(), due::Obstacle::FleetBudget)))
            .or_else(|| self.fleet.against_the_totals(&self.totals, proposal))
            .or_else(|| is_blocked().then_some(Obstacle::Turn))
    }

    pub fn begin(&mut self, begun: &Move) {
        self.count(begun);
        for node in begun.sources.iter().filter_map(|source| self.fleet.node(&source.instance)) {
            self.staying.entry(node.group.view.name()).and_modify(|staying| staying.remove(node.member));
        }
    }

    fn count(&mut self, each: &Move) {
        for group in each.sources_left().map(|source| &*source.group).collect::<HashSet<&str>>() {
            if let Some(left) = self.left.get_mut(group) {
                *left = left.saturating_sub(1);
            }
        }
        self.left_in_all = self.left_in_all.saturating_sub(1);
        let fleet = self.fleet;
        let old = each.sources_left().filter_map(|source| Some(fleet.size_of(fleet.node(&source.instance)?.host)));
        let supply_of = |id: &str| fleet.supplies.iter().find(|supply| *supply.part.id == *id);
        let new = each.destinations.iter().filter_map(|id| Some(fleet.size_of(supply_of(id)?.host(0, 0))));
        self.totals.count(&old.collect::<Vec<_>>(), &new.collect::<Vec<_>>());
        self.launching
            .extend(each.launches.groups().filter(|_| each.is_a_canary || !each.launches.have_come()).cloned());
    }
}

/// Whether these nodes can leave their groups in this order.
pub fn may_leave<'f>(fleet: &Fleet<'f, '_>, staying: &HashMap<&'f str, Staying<'f>>, nodes: &[usize]) -> bool {
    let mut after = HashMap::new();
    nodes.iter().map(|node| &fleet.nodes[*node]).all(|node| {
        let name = node.group.view.name();
        let Some(staying) = after.entry(name).or_insert_with(|| staying.get(name).cloned()) else { return false };
        let obstacle = staying.against(node.member);
        staying.remove(node.member);
        obstacle.is_none()
    })
}

/// What rolls, drains and broken nodes leave of its budget.
fn left_by_others(group: &GroupFacts) -> usize {
    let members = &group.view.members;
    let live = || members.iter().filter(|member| member.is_live());
    let is_down =
        |member: &&Member| member.record().is_some_and(is_another_disruption) || member.broken_since().is_some();
    let size = live().filter(|member| !members.replacements.contains(member.id())).count();
    group.policy().map_or(0, |policy| policy.budget_for(size).saturating_sub(live().filter(is_down).count()))
}
