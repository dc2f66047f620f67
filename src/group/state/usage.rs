//! How much of a group's desired capacity its members and launches take, and how much of any surplus is AWS's own.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{
    GroupState,
    launch_log::{FOLLOWS_WITHIN, Logged},
    replacements::Replacements,
};
use crate::{
    group::plan::units,
    model::{
        group::{Instance, InstanceId, Lifecycle},
        launch::Outcome,
    },
    ports::cloud::MAX_LAG,
};

/// A write can only have raced with a launch or a termination that is this recent.
pub const LATELY: Duration = Duration::from_mins(2);

/// All in capacity units.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The members that nobody is terminating.
    pub members: u32,
    /// Launches under way, as if of the smallest type. Room for more would make AWS launch yet another instance.
    pub launching: u32,
    /// Of those two, what AWS has launched before it terminates. That surplus it ends by itself.
    pub replacements: u32,
    /// Members so new that no read of the launches has told why they came.
    pub unexplained: u32,
    /// Members that we know only from the answer to our launch.
    pub unlisted: u32,
    /// Other members that the latest read lacked.
    pub perhaps_gone: u32,
    /// Launches that name no instance, and may be those of members that our first read had already.
    pub perhaps_members: u32,
    /// Members that were not launched lately, nor ahead of a termination. No write of ours leaves too little room for these.
    pub established: u32,
    /// The lightest member or launch.
    lightest: u32,
}

impl Usage {
    pub(super) fn of(state: &GroupState, now: Instant) -> Self {
        let (log, sizing) = (&state.launches, state.sizing());
        let (terminating, step) = (log.terminating(), units(sizing.step));
        let is_staying =
            |member: &&Instance| !terminating.contains(&member.id) && state.ledger.stage_of(&member.id).is_none();
        let members: Vec<&Instance> = state.group.live().filter(is_staying).collect();
        let launches: HashMap<&InstanceId, &Logged> =
            log.entries().filter_map(|entry| Some((entry.launch.instance.as_ref()?, entry))).collect();
        let weight_of = |counts: &dyn Fn(&InstanceId) -> bool| {
            total(members.iter().filter(|member| counts(&member.id)).map(|member| state.weight(member)))
        };
        let booting_at_first = |id: &InstanceId| {
            let is_booting = || state.group.instance(id).is_some_and(|member| member.state == Lifecycle::Pending);
            (now < state.first_look + MAX_LAG && is_booting()).then_some(state.first_look)
        };
        let has_just_come =
            |id: &InstanceId| state.arrival(id).or_else(|| booting_at_first(id)).is_some_and(|at| now < at + MAX_LAG);
        let came_lately = |id: &InstanceId| {
            launches.get(id).map(|entry| entry.appeared).or(state.arrival(id)).is_some_and(|at| now < at + LATELY)
        };

        let ahead = Replacements::in_log(log, now).ahead;
        // The group's reads can show a member's end before the activities do.
        let unlogged = departures(state, now).filter(|id| !terminating.contains(id)).count();
        let replacements = ahead.iter().skip(unlogged).map(|entry| {
            let member = entry.launch.instance.as_ref().and_then(|id| state.group.live_instance(id));
            member.map_or(step, |member| state.weight(member))
        });
        let is_ahead = |id: &InstanceId| ahead.iter().any(|entry| entry.launch.instance.as_ref() == Some(id));
        let under_way = state.under_way();
        let is_nameless =
            |entry: &&Logged| entry.launch.instance.is_none() && entry.launch.outcome == Outcome::UnderWay;
        let perhaps_members = log
            .entries()
            .filter(is_nameless)
            .filter(|entry| entry.appeared < state.first_look + MAX_LAG + FOLLOWS_WITHIN);
        let weights = members.iter().map(|member| state.weight(member));
        Self {
            members: weight_of(&|_| true),
            launching: under_way.saturating_mul(step),
            replacements: total(replacements),
            unexplained: weight_of(&|id| {
                has_just_come(id)
                    && !launches.contains_key(id)
                    && !state.is_ours(id)
                    && !state.instances.may_have_left(id)
            }),
            unlisted: weight_of(&|id| state.is_unlisted(id)),
            perhaps_gone: weight_of(&|id| state.instances.may_have_left(id)),
            perhaps_members: under_way.min(perhaps_members.count() as u32).saturating_mul(step),
            established: weight_of(&|id| !came_lately(id) && !is_ahead(id)),
            lightest: weights.chain((under_way > 0).then_some(step)).min().unwrap_or(step),
        }
    }

    pub fn all(self) -> u32 {
        self.members.saturating_add(self.launching)
    }

    /// The size that has room for all that AWS means to keep.
    pub fn needed(self) -> u32 {
        self.all().saturating_sub(self.replacements)
    }

    /// Whether AWS could end an instance for that much surplus. It never scales in to below the size.
    pub fn has_a_victim(self, surplus: u32) -> bool {
        surplus >= self.lightest.max(1)
    }
}

fn departures(state: &GroupState, now: Instant) -> impl Iterator<Item = &InstanceId> {
    let listed = state.group.instances.iter().filter(|each| each.state == Lifecycle::Terminating && !each.retained);
    let gone = state.instances.departures().filter(move |(_, at)| now < *at + MAX_LAG);
    listed.map(|instance| &instance.id).chain(gone.map(|(id, _)| id))
}

fn total(weights: impl Iterator<Item = u32>) -> u32 {
    weights.fold(0, u32::saturating_add)
}
