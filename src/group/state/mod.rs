//! What we believe of one group: its size, its members, its launches and its placeholders.
//! Each has a keeper of its own, and this type keeps them in step.

mod instance_log;
mod launch_log;
pub mod ledger;
pub mod placeholders;
mod replacements;
mod shortfall;
pub mod usage;
mod verdict;
pub mod write_off;
mod zone_placeholders;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use self::{
    instance_log::InstanceLog,
    launch_log::LaunchLog,
    ledger::{Answer, Change, Ledger, Settled},
    placeholders::Placeholders,
    replacements::Replacements,
    usage::Usage,
    write_off::{Taking, WriteOff},
    zone_placeholders::ZonePlaceholders,
};
use super::{
    plan::units,
    sizing::{self, KnownTypes, Sizing},
};
use crate::{
    model::{
        clock::before,
        discovery::Bounds,
        group::{Group, Instance, InstanceId, Lifecycle, ZoneName},
        launch::{Failure, LaunchCause, Launches, Setback},
        restriction::Restriction,
        write::{Action, Write, WriteId},
    },
    ports::cloud::MAX_LAG,
};

/// How far back failures count for a shortfall that was there when we first looked.
const FIRST_LOOK_BACK: Duration = Duration::from_mins(2);

#[derive(Debug)]
pub struct GroupState {
    first_look: Instant,
    /// The latest read, with the size and the instances that we believe.
    group: Arc<Group>,
    bounds: Option<Bounds>,
    pub restriction: Restriction,
    types: KnownTypes,
    ledger: Ledger,
    instances: InstanceLog,
    launches: LaunchLog,
    placeholders: Placeholders,
    write_off: Option<WriteOff>,
    /// AWS's last word on the write-off, unless a launch has succeeded since.
    last_failure: Option<Failure>,
    zone_placeholders: ZonePlaceholders,
    /// The size that we believe, and since when.
    resized: (u32, Instant),
    raised: Option<Instant>,
    read_began: Instant,
    /// A shortfall that we find next began after this.
    whole_at: Instant,
}

impl GroupState {
    pub fn new(group: Group, bounds: Option<Bounds>, seed: u128, now: Instant) -> Self {
        let mut state = Self {
            first_look: now,
            ledger: Ledger::new(group.desired, now),
            resized: (group.desired, now),
            raised: None,
            group: Arc::new(group),
            bounds,
            restriction: Restriction::default(),
            types: KnownTypes::default(),
            instances: InstanceLog::new(now),
            launches: LaunchLog::default(),
            placeholders: Placeholders::new(seed),
            write_off: None,
            last_failure: None,
            zone_placeholders: ZonePlaceholders::new(seed),
            read_began: before(now, MAX_LAG),
            whole_at: before(now, FIRST_LOOK_BACK),
        };
        state.review_placeholders(now);
        state.whole_at = state.read_began;
        state
    }

    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn placeholders(&self) -> &Placeholders {
        &self.placeholders
    }

    pub fn zone_placeholders(&self) -> &ZonePlaceholders {
        &self.zone_placeholders
    }

    pub fn zone_placeholders_mut(&mut self) -> &mut ZonePlaceholders {
        &mut self.zone_placeholders
    }

    /// Above every token that a placeholder of this group has had.
    pub fn unused_token(&self) -> u128 {
        self.placeholders.next_token().max(self.zone_placeholders.next_token())
    }

    pub fn first_look(&self) -> Instant {
        self.first_look
    }

    /// When the latest read began.
    pub fn read_began(&self) -> Instant {
        self.read_began
    }

    pub fn has_known_types(&self) -> bool {
        !self.types.candidates.is_empty()
    }

    /// When the instance joined, if we saw it join lately.
    pub fn arrival(&self, id: &str) -> Option<Instant> {
        self.instances.arrival(id)
    }

    /// Whether we launched the instance in a zone, lately.
    pub fn is_ours(&self, id: &str) -> bool {
        self.instances.is_ours(id)
    }

    /// Whether we launched the instance, and no read has had it yet.
    pub fn is_unlisted(&self, id: &str) -> bool {
        self.instances.is_unlisted(id)
    }

    /// Whether the latest read left a question that a later one will answer.
    pub fn is_unsettled(&self) -> bool {
        self.ledger.is_disputed() || self.instances.is_one_missing()
    }

    pub fn sizing(&self) -> Sizing {
        Sizing::of(&self.group, self.bounds, &self.types)
    }

    pub fn weight(&self, instance: &Instance) -> u32 {
        units(sizing::weight(&self.group, instance, &self.types))
    }

    pub fn usage(&self, now: Instant) -> Usage {
        Usage::of(self, now)
    }

    /// The terminates after `since` that may have lowered the size for an instance that was going anyway: the activity
    /// that each crossed, and its own instance.
    pub fn counted_twice(&self, since: Instant, now: Instant) -> Vec<(Arc<str>, InstanceId)> {
        let terminates = Replacements::in_log(&self.launches, now).counted_twice;
        let recent = terminates.into_iter().filter(|(_, entry)| entry.appeared >= since);
        recent.map(|(crossed, entry)| (crossed.clone(), entry.termination.instance.clone())).collect()
    }

    /// By AWS's clock.
    pub fn launches_read_at(&self) -> Option<Timestamp> {
        self.launches.answered
    }

    /// Whether AWS has found the group short of its size after that time on its clock, and launched for that.
    pub fn has_launched_after(&self, time: Timestamp) -> bool {
        let mut launches = self.launches.entries().map(|entry| &entry.launch);
        launches.any(|each| each.decided > time && each.cause != LaunchCause::Replacement && each.failure().is_none())
    }

    /// Whether the launches are being read now.
    pub fn knows_its_launches(&self, now: Instant) -> bool {
        self.launches.is_current(now)
    }

    /// The instances that the activities say are terminating, which the group's reads may not show yet.
    pub fn terminating(&self) -> HashSet<&InstanceId> {
        self.launches.terminating()
    }

    /// The launches that we know of and that will add a member.
    pub fn under_way(&self) -> u32 {
        self.launches.under_way(&self.group, &self.instances, self.read_began)
    }

    /// A launch that names no instance yet is taken for a new member's, but an unlisted member's own may be still to show.
    pub fn under_way_at_most(&self) -> u32 {
        self.under_way() + self.group.live().filter(|member| self.is_unlisted(&member.id)).count() as u32
    }

    /// Takes in a read that began at `began`. Returns the doubts that it ends.
    pub fn observe(&mut self, mut read: Group, began: Instant, now: Instant) -> Vec<Settled> {
        if began < self.read_began {
            return Vec::new();
        }
        let failed_to_boot = |id: &InstanceId| self.launches.has_failed(id);
        let instances = self.instances.merge(&self.group.instances, &read.instances, failed_to_boot, began, now);
        let has_left = |id: &InstanceId| !instances.iter().any(|member| member.id == *id && member.state.is_live());
        let settled = self.ledger.observe(&read, has_left, began, now);
        self.settle_write_off(&settled, now);

        read.instances = instances;
        read.desired = self.ledger.desired();
        if *self.group != read {
            self.group = Arc::new(read);
        }
        self.read_began = began;
        self.zone_placeholders.drop_old(now);
        self.review_placeholders(now);
        if self.ledger.is_quiet() {
            self.whole_at = self.whole_at.max(before(began, MAX_LAG));
        }
        settled
    }

    /// Returns the failures that are news, and that bear on the present shortfall.
    pub fn observe_launches(&mut self, launches: Launches, began: Instant, now: Instant) -> Vec<Failure> {
        self.launches.take_in(launches, began, now);
        self.review_placeholders(now);
        self.placeholders.since().map(|since| self.launches.new_failures(since)).unwrap_or_default()
    }

    /// What the launches that we have read say of AWS's capacity.
    pub fn setbacks(&self) -> Vec<Setback> {
        let given_up = self.write_off.as_ref().filter(|write_off| write_off.nodes > 0 && self.last_failure.is_some());
        let condemned_since =
            self.placeholders.condemned_since().into_iter().chain(given_up.map(|each| each.failing_since)).min();
        let setbacks = self.launches.standing_failures().map(|(entry, failure)| Setback {
            failure: failure.clone(),
            zone: entry.launch.zone.clone(),
            instance_type: None,
            is_final: condemned_since.is_some_and(|since| entry.noticed > since),
            at: entry.noticed,
        });
        setbacks.collect()
    }

    pub fn forget_launches(&mut self) {
        self.launches = LaunchLog::default();
    }

    /// Returns whether they are new.
    pub fn set_types(&mut self, types: KnownTypes, now: Instant) -> bool {
        let are_new = self.types != types;
        if are_new {
            self.types = types;
            self.review_placeholders(now);
        }
        are_new
    }

    pub fn send(&mut self, id: WriteId, write: &Write, taking: Option<Taking>, now: Instant) {
        let Some(instance) = write.instance() else {
            self.write_off.iter_mut().for_each(|write_off| write_off.expect(taking));
            self.whole_at = now;
            return self.ledger.send(id, Change::Resize { from: write.from, to: write.to });
        };
        let member = self.group.instance(instance).filter(|_| matches!(write.action, Action::Terminate(_)));
        let weight = member.map_or(0, |member| self.weight(member));
        let is_newcomer = self.arrival(instance).is_some_and(|arrived| now < arrived + MAX_LAG);
        self.ledger.send(id, Change::Terminate { instance: instance.clone(), weight, is_newcomer });
    }

    /// Takes in AWS's answer to a write. Returns the changes that it leaves in no doubt.
    pub fn answer(&mut self, id: WriteId, answer: Answer, now: Instant) -> Vec<Settled> {
        let settled = self.ledger.answer(id, answer, now);
        self.settle_write_off(&settled, now);
        self.take_size_from_ledger();
        let terminated = settled.iter().filter(|each| each.happened).filter_map(|each| each.change.instance());
        let terminated: Vec<InstanceId> = terminated.cloned().collect();
        for id in &terminated {
            self.instances.note_terminated(id, now);
        }
        self.edit_members(&terminated, |member| member.state = Lifecycle::Terminating);
        self.review_placeholders(now);
        settled
    }

    /// Takes in the answer to a launch. AWS may have left the size alone, or raised it by what launched or by what was
    /// asked. We hold the size that covers what launched, until a resize makes it true.
    pub fn note_launched(&mut self, id: WriteId, write: &Write, launched: &[Instance], now: Instant) {
        let weight = launched.iter().fold(0, |sum: u32, instance| sum.saturating_add(self.weight(instance)));
        let covering = (weight > 0).then(|| write.from.saturating_add(weight).min(self.group.max));
        self.ledger.answer_launch(id, write.to, covering, now);
        for instance in launched {
            if self.group.instance(&instance.id).is_none() && !self.instances.has_left(&instance.id) {
                self.instances.note_launched(&instance.id, now);
                Arc::make_mut(&mut self.group).instances.push(instance.clone());
            }
        }
        self.take_size_from_ledger();
        self.review_placeholders(now);
    }

    pub fn add_zone_placeholders(&mut self, zone: &ZoneName, nodes: u32, failure: Option<&Failure>, now: Instant) {
        self.zone_placeholders.add(&self.group.name, zone, nodes, failure, now);
    }

    pub fn note_protected(&mut self, ids: &[InstanceId], now: Instant) {
        for id in ids {
            self.instances.note_protected(id, now);
        }
        self.edit_members(ids, |member| member.protected = true);
    }

    fn take_size_from_ledger(&mut self) {
        if self.group.desired != self.ledger.desired() {
            Arc::make_mut(&mut self.group).desired = self.ledger.desired();
        }
    }

    fn edit_members(&mut self, ids: &[InstanceId], edit: impl Fn(&mut Instance)) {
        if !ids.is_empty() {
            Arc::make_mut(&mut self.group)
                .instances
                .iter_mut()
                .filter(|member| ids.contains(&member.id))
                .for_each(edit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        group::examples::state,
        model::{
            examples::{group, id},
            launch::{Launch, Outcome},
        },
    };

    fn launches(instance: Option<&InstanceId>, outcome: Outcome) -> Launches {
        let (answered, instance) = (Timestamp::UNIX_EPOCH, instance.cloned());
        let launch = Launch {
            id: "1".into(),
            decided: answered,
            cause: LaunchCause::ScaleOut,
            started: answered,
            ended: None,
            zone: None,
            instance,
            outcome,
        };
        Launches { answered, list: vec![launch], terminations: Vec::new() }
    }

    #[test]
    fn a_launch_counts_until_the_group_has_counted_its_instance() {
        let (mut state, mut later) = (state(group(4, 3)), group(4, 2));
        let now = Instant::now() + MAX_LAG;
        later.instances[1].state = Lifecycle::Outside;
        state.observe(later, now, now);
        let (member, warm, departed, unseen) = (id(0), id(1), id(2), id(3));
        for outcome in [Outcome::UnderWay, Outcome::Succeeded] {
            let counted = [&member, &warm, &departed, &unseen].map(|id| {
                state.forget_launches();
                state.observe_launches(launches(Some(id), outcome.clone()), now, now);
                state.under_way()
            });
            assert_eq!(counted, [0, 1, 0, 1]);
        }
    }

    #[test]
    fn a_launch_with_no_instance_yet_is_not_counted_beside_its_new_member() {
        let mut state = state(group(4, 2));
        let now = Instant::now();
        state.observe_launches(launches(None, Outcome::UnderWay), now, now);
        assert_eq!(state.under_way(), 1);
        state.observe(group(4, 3), now, now);
        assert_eq!(state.under_way(), 0);
    }
}
