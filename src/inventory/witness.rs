//! Tells, from two reads of a group, what AWS or another writer has done to it. It costs no call.

use std::collections::{HashMap, HashSet};

use tokio::time::Instant;

use crate::{
    group::machine::messages::Effect,
    model::{
        decision::Decision,
        group::{Group, Instance, InstanceId},
    },
    ports::cloud::MAX_LAG,
};

#[derive(Default)]
pub struct Witness {
    /// Members that we have asked AWS to terminate.
    sent_away: HashSet<InstanceId>,
    was_writing: bool,
    /// For a while after this, a change of size may be our own.
    last_wrote: Option<Instant>,
}

impl Witness {
    /// After each step of the group's machine.
    pub fn follow(&mut self, before: &Group, after: &Group, effects: &[Effect], is_writing: bool) -> Vec<Decision> {
        if std::mem::replace(&mut self.was_writing, is_writing) || is_writing {
            self.last_wrote = Some(Instant::now());
        }
        let mut seen = Vec::new();
        if !std::ptr::eq(before, after) {
            if before.desired != after.desired && self.last_wrote.is_none_or(|at| at.elapsed() > MAX_LAG) {
                seen.push(Decision::ResizedByOthers { from: before.desired, to: after.desired });
            }
            seen.extend(self.comings_and_goings(before, after));
        }
        for effect in effects {
            if let Effect::Send(order) = effect {
                self.sent_away.extend(order.write.instance().cloned());
            }
        }
        seen
    }

    /// A terminate that AWS refused leaves the instance for others to take.
    pub fn note_kept(&mut self, instance: Option<&InstanceId>) {
        self.sent_away.retain(|id| Some(id) != instance);
    }

    fn comings_and_goings(&mut self, before: &Group, after: &Group) -> Vec<Decision> {
        let by_id = |group| -> HashMap<&InstanceId, &Instance> {
            Group::live(group).map(|member| (&member.id, member)).collect()
        };
        let (earlier, later) = (by_id(before), by_id(after));
        let joined = after.live().filter(|member| !earlier.contains_key(&member.id));
        let mut seen: Vec<Decision> = joined
            .map(|member| Decision::Joined {
                instance: member.id.clone(),
                instance_type: member.instance_type.clone(),
                zone: member.zone.clone(),
            })
            .collect();
        for member in before.live().filter(|member| !later.contains_key(&member.id)) {
            if !self.sent_away.remove(&member.id) {
                seen.push(Decision::TakenByOthers(member.id.clone()));
            }
        }
        seen
    }
}
