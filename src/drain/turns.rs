//! Where we choose the moment, one node of a group goes at a time.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    fleet::{
        drain::{cluster::Census, intent::Stage, plan::LONGEST_WAIT_FOR_A_REPLACEMENT},
        group::{GroupName, Instance, InstanceId},
    },
    inventory::view::GroupView,
};

/// By then the watch shows the intent, which keeps the turn from there on.
const KEPT_FOR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Turns(Mutex<HashMap<GroupName, Turn>>);

struct Turn {
    taken: Option<(InstanceId, Instant)>,
    /// When one of the group's nodes was last seen to be on its way out, or else when we first looked.
    last_busy: Instant,
}

impl Turns {
    pub fn note_busy(&self, group: &GroupName) {
        let last_busy = Instant::now();
        self.0.lock().entry(group.clone()).or_insert(Turn { taken: None, last_busy }).last_busy = last_busy;
    }

    /// A node that was not replaced first leaves its group short for a while, and the next waits for that too.
    pub fn take(&self, view: &GroupView, instance: &InstanceId, census: &Census) -> bool {
        let is_leaving = |member: &Instance| {
            let stage = census.nodes.get(&member.id).and_then(|node| Some(node.intent?.stage));
            stage >= Some(Stage::Replacing) && (member.state.is_live() || stage < Some(Stage::Drained))
        };
        let (mut turns, now) = (self.0.lock(), Instant::now());
        let turn = turns.entry(view.group.name.clone()).or_insert(Turn { taken: None, last_busy: now });
        if view.group.instances.iter().any(|member| member.id != *instance && is_leaving(member)) {
            return false;
        }
        if !is_settled(view, census) && now < turn.last_busy + LONGEST_WAIT_FOR_A_REPLACEMENT.unsigned_abs() {
            return false;
        }
        turn.taken.take_if(|(_, at)| at.elapsed() >= KEPT_FOR);
        turn.taken.get_or_insert_with(|| (instance.clone(), now)).0 == *instance
    }
}

/// Whether all that the group has asked for takes pods, or has failed.
pub fn is_settled(view: &GroupView, census: &Census) -> bool {
    let takes_pods = |member: &Instance| census.nodes.get(&member.id).is_some_and(|node| !node.is_starting);
    view.placeholders.iter().all(|placeholder| placeholder.failure.is_some()) && view.group.live().all(takes_pods)
}
