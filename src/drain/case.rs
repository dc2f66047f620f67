//! What we know of one instance that is leaving. The desk, the work on its Node and its hooks all read it here.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::Room;
use crate::{
    fleet::{
        decision::Decision,
        drain::{
            self,
            cluster::NodeFacts,
            intent::Intent,
            step::{Progress, Step},
            threat::{Cause, Threat},
        },
        group::{GroupName, Instance, InstanceId, Lifecycle},
    },
    inventory::view::GroupView,
};

/// For this long after a case is opened, or its hooks are over, reads may not show that the instance is terminating.
const READS_CATCH_UP: Duration = Duration::from_mins(2);
/// A Node that outlives its place in the group by this long has been detached, or its group is no longer ours.
const LET_GO_AFTER: Duration = Duration::from_mins(10);

pub struct Case {
    pub room: Arc<Room>,
    pub group: GroupName,
    pub instance: InstanceId,
    opened: Instant,
    known: Mutex<Known>,
    news: Notify,
}

#[derive(Default)]
struct Known {
    /// From the notices that this process has had.
    threat: Option<Threat>,
    /// What the Node had when we last read or wrote it.
    intent: Option<Intent>,
    /// The time of a scheduled event that is not going to happen.
    called_off: Option<Timestamp>,
    announced_hooks: BTreeSet<String>,
    hooks_ended: Option<Instant>,
    /// Since when the instance has been in no group of ours.
    unlisted: Option<Instant>,
    is_empty: bool,
}

impl Case {
    pub fn new(room: Arc<Room>, group: GroupName, instance: InstanceId) -> Self {
        Self { room, group, instance, opened: Instant::now(), known: Mutex::default(), news: Notify::new() }
    }

    /// None once the instance has gone, or is no longer ours to drain.
    pub fn member(&self) -> Option<(Arc<GroupView>, Instance)> {
        let view = self.room.groups.slot(&self.group)?.view();
        let instance = view.group.instance(&self.instance)?.clone();
        (!view.gone && drain::left_to(&view.group).is_none()).then_some((view, instance))
    }

    pub fn is_in_service(&self) -> bool {
        self.member().is_some_and(|(_, instance)| instance.state.is_live())
    }

    pub fn node(&self) -> Option<NodeFacts> {
        self.room.hands.cluster.census()?.nodes.get(&self.instance).cloned()
    }

    pub fn now(&self) -> Timestamp {
        self.room.hands.cluster.now()
    }

    /// From our own notices and from the Node, less what is over.
    pub fn threat(&self) -> Option<Threat> {
        let (member, now, mut known) = (self.member(), self.now(), self.known.lock());
        known.unlisted = member.is_none().then(|| known.unlisted.unwrap_or_else(Instant::now));
        let is_recent = |time: Instant| time.elapsed() < READS_CATCH_UP;
        let may_be_in_a_hook =
            is_recent(self.opened) || (!known.announced_hooks.is_empty() && known.hooks_ended.is_none_or(is_recent));
        let Known { called_off, unlisted, .. } = *known;
        let holds = |threat: &Threat| match &member {
            None => unlisted.is_some_and(|since| since.elapsed() < LET_GO_AFTER),
            Some((_, instance)) if is_terminating(instance) => true,
            Some(_) if threat.cause == Cause::Termination => may_be_in_a_hook,
            Some(_) => !threat.has_lapsed(now) && !called_off.is_some_and(|time| threat.is_maintenance_at(time)),
        };
        known.threat = known.threat.filter(holds);
        let stored = known.intent.map(|intent| intent.threat).filter(holds);
        [stored, known.threat].into_iter().flatten().reduce(|older, newer| older.and(newer, now))
    }

    /// With no threat, a case is open only for an instance that waits for a hook.
    pub fn cause(&self) -> Cause {
        self.threat().map_or(Cause::Termination, |threat| threat.cause)
    }

    /// Returns whether that changes anything.
    pub fn add(&self, threat: Threat) -> bool {
        let before = self.threat();
        {
            let mut known = self.known.lock();
            known.threat = Some(known.threat.map_or(threat, |earlier| earlier.and(threat, self.now())));
        }
        self.news.notify_waiters();
        self.threat() != before
    }

    pub fn call_off(&self, time: Timestamp) {
        self.known.lock().called_off = Some(time);
    }

    pub fn announce_hook(&self, name: &str) {
        self.known.lock().announced_hooks.insert(name.to_owned());
    }

    pub fn announced_hooks(&self) -> BTreeSet<String> {
        self.known.lock().announced_hooks.clone()
    }

    pub fn note_hooks_over(&self) {
        self.known.lock().hooks_ended = Some(Instant::now());
    }

    pub fn intent(&self) -> Option<Intent> {
        self.known.lock().intent
    }

    pub fn set_intent(&self, intent: Option<Intent>) {
        self.known.lock().intent = intent;
    }

    /// Whether no pod is left to wait for.
    pub fn is_empty(&self) -> bool {
        self.known.lock().is_empty
    }

    pub fn set_empty(&self, is_empty: bool) {
        let was_empty = std::mem::replace(&mut self.known.lock().is_empty, is_empty);
        if is_empty && !was_empty {
            self.news.notify_waiters();
        }
    }

    /// Whether a crash would lose nothing that the Node could have kept.
    pub fn is_stored(&self) -> bool {
        let is_kept = |threat: Threat| self.intent().is_some_and(|intent| intent.threat.cause >= threat.cause);
        let has_no_node = self.room.hands.cluster.census().is_some() && self.node().is_none();
        self.threat().is_none_or(is_kept) || self.is_empty() || has_no_node
    }

    pub fn is_over(&self) -> bool {
        let is_marked = self.node().is_some_and(|node| self.intent().or(node.intent).is_some());
        !is_marked && self.member().is_none_or(|(_, instance)| !is_terminating(&instance) && self.threat().is_none())
    }

    /// Returns early if there is news.
    pub async fn rest(&self, time: Duration) {
        let _ = timeout(time, self.news.notified()).await;
    }

    pub fn record(&self, cause: Cause, step: Step) {
        let progress =
            Progress { instance: self.instance.clone(), node: self.node().map(|node| node.name), cause, step };
        self.room.journal.record(Some(self.group.clone()), Decision::Drain(progress));
    }
}

fn is_terminating(instance: &Instance) -> bool {
    instance.state == Lifecycle::Terminating || instance.waits_for_hook
}
