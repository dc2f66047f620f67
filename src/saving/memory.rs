//! What has happened lately that speaks against a move.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    back_offs::{BackOffs, FIRST_BACK_OFF, Failure, LONGEST_BACK_OFF, Subject},
    facts::{Facts, GroupFacts},
    load::{self, Load},
    moves::{Ending, Move, Stage},
    obstacle::{Obstacle, Wait},
    unrest::Unrest,
};
use crate::{
    model::{
        drain_step::Step,
        group::{GroupName, InstanceId, ZoneName},
        split,
    },
    rolling::policy::Policy,
    scheduling::cluster::Cluster,
};

/// Without `--drain-nodes` we hear no notice, so any spot member that leaves by itself counts as reclaimed.
const RECLAIM_LASTS: Duration = Duration::from_mins(30);
/// For a shortage that is not remembered, because it is the group's own or the memory is off.
const LEAST_PAUSE_AFTER_A_SHORTAGE: Duration = Duration::from_mins(3);
/// In times to settle, for a node that is half drained.
const REFILLED_AFTER: u32 = 4;
const MOVING_LASTS: Duration = Duration::from_mins(2);

/// An instance type in a zone.
type Pool = (Arc<str>, ZoneName);

#[derive(Default)]
pub struct Memory {
    scale_ups: HashMap<GroupName, Unrest>,
    loads: HashMap<InstanceId, Load>,
    whole_load: Option<Load>,
    /// Of the members that may be spot instances, at the last round.
    pools: HashMap<InstanceId, Pool>,
    reclaims: HashMap<Pool, Instant>,
    pub back_offs: BackOffs,
    last_moving: Option<Instant>,
}

impl Memory {
    pub fn observe(&mut self, facts: &Facts, cluster: &Cluster<'_>, moves: &[Move]) {
        let now = facts.instant;
        self.reclaims.extend(facts.taken.iter().filter_map(|id| self.pools.remove(id)).map(|pool| (pool, now)));
        self.reclaims.retain(|_, at| now - *at < RECLAIM_LASTS);
        self.back_offs.forget_old(facts.now);
        self.scale_ups.retain(|name, _| facts.group(name).is_some());
        self.pools.clear();
        let with_a_policy = facts.groups.iter().filter(|group| group.policy().is_some());
        let settle = with_a_policy.map(GroupFacts::settle).max().unwrap_or(Policy::default().settle().unsigned_abs());
        let level = load::level_of(cluster);
        let whole = self.whole_load.get_or_insert_with(|| Load::new(level));
        if moves.iter().any(|each| each.stage == Stage::Draining && each.evictions > 0) {
            whole.note_a_rise(level, now, settle);
        } else {
            whole.note(level, now, settle);
        }
        let mut earlier_loads = std::mem::take(&mut self.loads);
        for group in &facts.groups {
            let (view, settle) = (&group.view, group.settle());
            let unrest = |at| Unrest::with(self.scale_ups.get(view.name()).copied(), at, settle);
            self.scale_ups.extend(group.scaled_up.map(unrest).map(|unrest| (view.group.name.clone(), unrest)));
            for member in view.members.iter().filter(|member| member.is_live()) {
                let (id, instance) = (member.id(), &member.instance);
                if view.buys_spot() {
                    self.pools.insert(id.clone(), (instance.instance_type.clone(), instance.zone.clone()));
                }
                let Some(host) = member.node.as_ref().and_then(|node| cluster.host_named(&node.name)) else { continue };
                let share = cluster.place(host).requested_share();
                let mut load = earlier_loads.remove(id).unwrap_or_else(|| Load::new(share));
                load.note(share, now, settle);
                self.loads.insert(id.clone(), load);
            }
        }
    }

    pub fn note_ending(&mut self, ended: &Move, ending: &Ending, facts: &Facts) {
        let (now, destinations) = (facts.now, || ended.launches.node_groups().cloned());
        let pairs =
            ended.sources.iter().flat_map(|source| destinations().map(|to| Subject::Pair(source.group.clone(), to)));
        let sources = ended.sources_left().map(|source| Subject::Source(source.instance.clone()));
        let groups = ended.sources.iter().filter_map(|source| facts.group(&source.group));
        let settle = groups.map(GroupFacts::settle).max().unwrap_or_default();
        if let (Stage::Draining, Some(Step::MoveUndone(why))) = (ended.stage, ending.step()) {
            // They may look empty, while the successors of the last wave are still on their way there.
            for node in ended.new_nodes() {
                self.back_offs.pause(Subject::Source(node.clone()), &why, settle, now);
            }
        }
        if let (Stage::Draining, Ending::RoomLost(why)) = (ended.stage, ending) {
            // Its last pods are fewer than those that would flow back, so its own second try comes first.
            for source in ended.sources_left() {
                self.back_offs.pause(Subject::Receiver(source.instance.clone()), why, settle * REFILLED_AFTER, now);
            }
        }
        let (subjects, why): (Vec<Subject>, _) = match ending {
            Ending::Done => {
                // A node that came in the wrong zone for one source has served another.
                return self.back_offs.forget_pairs_to(|to| ended.destinations.contains(to));
            }
            Ending::Overtaken(_) | Ending::Shortage { is_remembered: true, .. } => return,
            Ending::Shortage { node_group, why, .. } => {
                let pause = facts.settings.shortage_memory.clamp(LEAST_PAUSE_AFTER_A_SHORTAGE, LONGEST_BACK_OFF);
                return self.back_offs.pause(Subject::Destination(node_group.clone()), why, pause, now);
            }
            Ending::Held(group, why) => {
                // The cause may be this one node's, so the others have their turn first.
                self.back_offs.pause(Subject::Sources(group.clone()), why, FIRST_BACK_OFF / 2, now);
                (sources.take(1).collect(), why)
            }
            Ending::LaunchFailed(why) => (pairs.collect(), why),
            Ending::RoomLost(why) => (sources.collect(), why),
            Ending::DrainFailed(why) => (pairs.chain(sources).collect(), why),
            Ending::NeverJoined(why) | Ending::PodsUnready(why) => {
                (ended.destinations.iter().cloned().map(Subject::Destination).collect(), why)
            }
        };
        let to_settle = settle.saturating_mul(2).min(FIRST_BACK_OFF);
        let least = if matches!(ending, Ending::RoomLost(_)) { to_settle } else { FIRST_BACK_OFF };
        let groups = ended.sources.iter().map(|source| &source.group).chain(ended.launches.groups()).cloned();
        let receiving =
            ended.destinations.iter().map(|id| split::parse_id(id).map_or(&**id, |(group, _)| group).into());
        let failure = Failure { why, groups: groups.chain(receiving).collect(), least };
        for subject in subjects {
            self.back_offs.lengthen(subject, &failure, now);
        }
    }

    pub fn note_moving(&mut self, now: Instant) {
        self.last_moving = Some(now);
    }

    pub fn has_moved_lately(&self, now: Instant) -> bool {
        self.last_moving.is_some_and(|at| now - at < MOVING_LASTS)
    }

    pub fn back_off(&self, subject: &Subject, now: Timestamp) -> Option<Wait> {
        Some(Obstacle::BackingOff(self.back_offs.why(subject, now)?.to_owned()).lasting())
    }

    pub fn is_reclaimed(&self, instance_type: &str, zone: &str) -> bool {
        self.reclaims.keys().any(|pool| (&*pool.0, &*pool.1) == (instance_type, zone))
    }

    pub fn after_a_scale_up(&self, group: &GroupFacts, now: Instant) -> Option<Wait> {
        let name = &group.view.group.name;
        self.scale_ups.get(name)?.wait(Obstacle::ScaledUp(name.clone()), group.settle(), now)
    }

    /// The load may come back in a moment, as in a rollout or between two jobs.
    pub fn after_a_fall(&self, instance: &str, node: &Arc<str>, settle: Duration, now: Instant) -> Option<Wait> {
        self.loads.get(instance)?.falls(settle)?.wait(Obstacle::Emptied(node.clone()), settle, now)
    }

    /// Room that is free just after a rise is either about to be used, or about to be joined by much more.
    pub fn is_the_load_unsettled(&self, settle: Duration, now: Instant) -> bool {
        self.whole_load.as_ref().is_some_and(|load| load.is_rising(now, settle) || load.is_swinging(now, settle))
    }

    pub fn is_swinging(&self, instance: &str, settle: Duration, now: Instant) -> bool {
        self.loads.get(instance).is_some_and(|load| load.is_swinging(now, settle))
    }
}
