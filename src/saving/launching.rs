//! Buys a move's new nodes, one node group after another.
//!
//! The autoscaler is not told of such a launch until it is an instance, so one that fails costs no pending pod its turn.

use std::{cmp::Reverse, collections::HashSet, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    facts::Facts,
    fleet::Fleet,
    moves::{Ending, Move},
    search::NewNode,
};
use crate::{
    group::member::Member,
    model::group::{GroupName, InstanceId, Part},
    view::GroupView,
};

/// Less than the time for which it is kept from the autoscaler.
const LAUNCHES_WITHIN: Duration = Duration::from_mins(4);
/// Longer than a read lags.
const SHOWS_WITHIN: Duration = Duration::from_secs(30);

/// For a group's machine. Each is answered before the next round.
#[derive(Debug)]
pub enum Request {
    Launch {
        group: GroupName,
        node_group: Arc<str>,
        zone: Part,
        nodes: u32,
    },
    /// Each of the instances is terminated only if it has no pod to lose.
    GiveBack {
        group: GroupName,
        instances: Vec<InstanceId>,
        placeholders: HashSet<Arc<str>>,
    },
}

#[derive(Default)]
pub struct Launches(Vec<Launch>);

struct Launch {
    group: GroupName,
    node_group: Arc<str>,
    nodes: u32,
    asked: Option<Instant>,
    refusal: Option<String>,
    came: Vec<InstanceId>,
}

impl Launches {
    /// Spot comes first, since it is the likeliest to fail, and the others are then not wasted.
    pub fn of(new: &[NewNode], fleet: &Fleet<'_, '_>) -> Self {
        let supply_of = |new: &NewNode| if let NewNode::Launched(supply) = new { Some(*supply) } else { None };
        let mut supplies: Vec<usize> = new.iter().filter_map(supply_of).collect();
        supplies.sort_by_key(|supply| (!fleet.supplies[*supply].price.is_spot, *supply));
        let launch = |alike: &[usize]| {
            let part = fleet.supplies[*alike.first()?].part;
            let (group, node_group) = (part.group.name.clone(), part.id.clone());
            Some(Launch { group, node_group, nodes: alike.len() as u32, asked: None, refusal: None, came: Vec::new() })
        };
        Self(supplies.chunk_by(|a, b| a == b).filter_map(launch).collect())
    }

    pub fn node_groups(&self) -> impl Iterator<Item = &Arc<str>> {
        self.0.iter().map(|launch| &launch.node_group)
    }

    pub fn groups(&self) -> impl Iterator<Item = &GroupName> {
        self.0.iter().map(|launch| &launch.group)
    }

    /// Each with its group.
    pub fn instances(&self) -> impl Iterator<Item = (&GroupName, &InstanceId)> {
        self.0.iter().flat_map(|launch| launch.came.iter().map(|instance| (&launch.group, instance)))
    }

    pub fn are_into(&self, group: &str) -> bool {
        self.groups().any(|own| **own == *group)
    }

    pub fn have_come(&self) -> bool {
        self.0.iter().all(|launch| !launch.came.is_empty())
    }

    pub fn note_refusal(&mut self, node_group: &str, why: &str) {
        let is_meant = |launch: &&mut Launch| {
            *launch.node_group == *node_group && launch.asked.is_some() && launch.came.is_empty()
        };
        self.0.iter_mut().filter(is_meant).for_each(|launch| launch.refusal = Some(why.to_owned()));
    }

    pub fn advance(&mut self, facts: &Facts, requests: &mut Vec<Request>) -> Result<(), Ending> {
        let Some(launch) = self.0.iter_mut().find(|launch| launch.came.is_empty()) else { return Ok(()) };
        let whole = facts.group(&launch.group).map(|group| &group.view);
        let Some((whole, part)) =
            whole.and_then(|whole| Some((whole, whole.parts().find(|part| part.id == launch.node_group)?)))
        else {
            return Err(Ending::Overtaken(format!("{} is no longer a node group", launch.node_group)));
        };
        if let Some(asked) = launch.asked {
            return launch.follow(whole, part, asked, facts.instant);
        }
        launch.asked = Some(facts.instant);
        let Launch { group, node_group, nodes, .. } = launch;
        requests.push(Request::Launch {
            group: group.clone(),
            node_group: node_group.clone(),
            zone: part.zone.clone(),
            nodes: *nodes,
        });
        Ok(())
    }

    /// For a move that has waited for them in vain.
    pub fn never_joined(&self, facts: &Facts) -> impl Iterator<Item = Request> {
        self.instances().filter_map(|(group, instance)| {
            facts.group(group)?.view.members.get(instance).filter(|member| member.phase().is_incoming())?;
            Some(Request::GiveBack {
                group: group.clone(),
                instances: vec![instance.clone()],
                placeholders: HashSet::new(),
            })
        })
    }
}

impl Launch {
    fn follow(&mut self, whole: &Arc<GroupView>, part: &GroupView, asked: Instant, now: Instant) -> Result<(), Ending> {
        let failed = |why: &str| format!("a launch in {} failed: {why}", self.node_group);
        let move_launches = || whole.parts().flat_map(|part| &part.move_launches);
        match (move_launches().find_map(|launch| launch.failure.as_ref()), &self.refusal) {
            (Some(failure), _) if failure.code.is_shortage() => {
                let (node_group, is_remembered) = (self.node_group.clone(), part.shortage.is_some());
                return Err(Ending::Shortage { node_group, why: failed(&failure.message), is_remembered });
            }
            (Some(failure), _) => return Err(Ending::LaunchFailed(failed(&failure.message))),
            (None, Some(refusal)) => return Err(Ending::LaunchFailed(failed(refusal))),
            (None, None) => {}
        }
        let is_complete = move_launches().next().is_none();
        if is_complete {
            // AWS does not say which instance is for which raise, so the newest are taken to be ours.
            let is_new = |member: &&Member| {
                member.is_live() && member.arrived >= Some(asked) && !whole.members.replacements.contains(member.id())
            };
            let mut newcomers: Vec<&Member> = part.own_members().filter(is_new).collect();
            newcomers.sort_by_key(|member| Reverse(member.arrived));
            self.came = newcomers.into_iter().take(self.nodes as usize).map(|member| member.id().clone()).collect();
        }
        if self.came.is_empty() && now - asked > if is_complete { SHOWS_WITHIN } else { LAUNCHES_WITHIN } {
            return Err(Ending::LaunchFailed(failed("no instance came of it")));
        }
        Ok(())
    }
}

/// Gives back what was asked for by a move that has ended.
pub fn unwanted_launches<'f>(facts: &'f Facts, moves: &'f [Move]) -> impl Iterator<Item = Request> {
    facts.groups.iter().filter_map(|group| {
        let name = &group.view.group.name;
        let placeholders: HashSet<_> =
            group.view.parts().flat_map(|part| &part.move_launches).map(|launch| launch.id.clone()).collect();
        let is_awaited = moves.iter().any(|each| each.launches.are_into(name) && !each.launches.have_come());
        (!placeholders.is_empty() && !is_awaited).then(|| Request::GiveBack {
            group: name.clone(),
            instances: Vec::new(),
            placeholders,
        })
    })
}
