//! Where each of a group's instances is in its life. Whatever needs to know asks its [`Phase`].

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{plan::units, state::GroupState};
use crate::model::{
    drain_record::{Reason, Record, Replacement, Stage},
    group::{Group, Instance, InstanceId, Lifecycle},
    node::{Condition, Drainer, NodeState, Nodes, Readiness},
};

/// A Node that has never been Ready has had its condition since about when it registered.
const REGISTERS_WITHIN: SignedDuration = SignedDuration::from_secs(10);

/// An instance that has gone has no phase: it is no longer among the [`Members`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// We have seen no Node for it.
    Launching,
    /// Its Node is new, and does not take pods yet.
    Starting,
    Ready,
    /// Its Node has stopped taking pods, has taken too long to start, or has been deleted.
    Unready,
    Draining,
    Terminating,
    /// On standby, detaching or in the warm pool.
    Outside,
}

/// What AWS, its Node and our own writes say of one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub instance: Instance,
    /// In capacity units.
    pub weight: u32,
    /// None if it was there when this process first looked.
    pub arrived: Option<Instant>,
    /// As the watch last showed it, also while that is out of sync.
    pub node: Option<Arc<NodeState>>,
    /// Whether the Node watch is in sync.
    is_watched: bool,
    /// One that turns unready later, or loses its Node, is not on its way for that.
    has_started: bool,
    /// As this process has seen, or else as the time of its Node's condition suggests.
    was_ready: bool,
    /// Its Node had no group when it was deleted. An autoscaler's loop may still have that Node.
    was_disowned: bool,
    /// Whether this release sees disruptions through. If not, their records are only left over.
    drains: bool,
}

/// Whether the autoscaler is told which group a Node is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Belonging {
    Belongs,
    /// It would mask its replacement, and an autoscaler that starts would open it to pods again.
    Disowned,
    /// The autoscaler that drains it looks it up once more. One that starts must not open it to pods again.
    DisownedAtStartUp,
}

/// In the order of the group's instances.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Members {
    list: Vec<Member>,
    places: HashMap<InstanceId, usize>,
    /// Whether the Node watch is in sync. If not, a phase tells only what AWS says.
    pub is_watched: bool,
    pub first_look: Option<Instant>,
    /// The weight of the smallest node that the group can launch.
    pub step: u32,
    /// Those that stand in for a member which has yet to go. They are idle until it does, and must not be scaled down.
    pub replacements: HashSet<InstanceId>,
    /// Whether a policy has asked for any of those.
    pub is_rolling: bool,
    /// When the canary was asked for, while one is there and has no verdict.
    pub canary_since: Option<Timestamp>,
}

/// Puts the members together anew whenever the group or its Nodes have changed.
#[derive(Debug, Default)]
pub struct Membership {
    drains: bool,
    nodes: Nodes,
    is_watched: bool,
    /// None while the members are out of date.
    made_from: Option<Arc<Group>>,
    members: Arc<Members>,
}

impl Phase {
    /// Whether it is on its way to taking pods.
    pub fn is_incoming(self) -> bool {
        matches!(self, Self::Launching | Self::Starting)
    }
}

impl Member {
    pub fn id(&self) -> &InstanceId {
        &self.instance.id
    }

    pub fn phase(&self) -> Phase {
        let node = self.watched_node();
        match (self.instance.state, node.map(|node| node.readiness)) {
            (Lifecycle::Terminating, _) => Phase::Terminating,
            (Lifecycle::Outside, _) => Phase::Outside,
            _ if self.drainer().is_some() => Phase::Draining,
            (_, Some(Readiness::Ready)) => Phase::Ready,
            _ if self.has_started => Phase::Unready,
            (_, Some(_)) => Phase::Starting,
            (_, None) => Phase::Launching,
        }
    }

    /// Whether it counts towards the desired capacity.
    pub fn is_live(&self) -> bool {
        self.instance.state.is_live()
    }

    pub fn drainer(&self) -> Option<Drainer> {
        self.watched_node()?.drainer
    }

    /// It is kept out of the autoscaler's sight. A watch that fails must not lift that.
    pub fn is_shielded(&self) -> bool {
        self.is_live() && self.node.as_ref().is_some_and(|node| node.is_unmatched)
    }

    pub fn belonging(&self) -> Belonging {
        match (self.drainer(), self.phase()) {
            (_, Phase::Terminating) if self.was_disowned => Belonging::Disowned,
            // A Node with the accelerator label, no GPU and no group makes the autoscaler cancel all scaling.
            _ if self.watched_node().is_none_or(|node| node.lacks_its_gpu) => Belonging::Belongs,
            (Some(Drainer::Autoscaler), Phase::Terminating) => Belonging::DisownedAtStartUp,
            (Some(Drainer::Provider), _) | (None, Phase::Terminating) => Belonging::Disowned,
            (Some(Drainer::Autoscaler) | None, _) => Belonging::Belongs,
        }
    }

    /// Whether its group waits for a termination hook.
    pub fn waits_to_leave(&self) -> bool {
        self.instance.waits_for_hook && !self.waits_to_join()
    }

    pub fn waits_to_join(&self) -> bool {
        self.instance.waits_for_hook && self.instance.state == Lifecycle::Pending
    }

    /// Whether the group is going to be lowered by it, and it is not draining yet.
    pub fn is_being_replaced(&self) -> bool {
        let lowers =
            |record: &Record| record.replacement == Replacement::Bought || record.reason() == Some(Reason::Cheaper);
        self.record().is_some_and(|record| record.stage == Stage::Replacing && lowers(record))
    }

    /// Of its disruption, while it is in service. A roll needs no flag.
    pub fn record(&self) -> Option<&Record> {
        let record = self.node.as_ref().filter(|_| self.is_live())?.marks.record.as_deref();
        record.filter(|record| self.drains || record.roll.is_some())
    }

    /// None unless its Node has been Ready, and no longer is.
    pub fn broken_since(&self) -> Option<Timestamp> {
        self.watched_node()
            .filter(|node| self.was_ready && node.condition != Condition::Ready)
            .map(|node| node.condition_since)
    }

    fn watched_node(&self) -> Option<&NodeState> {
        self.node.as_deref().filter(|_| self.is_watched)
    }
}

impl Members {
    pub fn iter(&self) -> impl Iterator<Item = &Member> + Clone {
        self.list.iter()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.list.get(*self.places.get(id)?)
    }
}

impl Membership {
    pub fn new(drains: bool) -> Self {
        Self { drains, ..Self::default() }
    }

    pub fn members(&self) -> &Arc<Members> {
        &self.members
    }

    pub fn has_seen(&self, nodes: &Nodes, is_in_sync: bool) -> bool {
        (&self.nodes, self.is_watched) == (nodes, is_in_sync)
    }

    pub fn see(&mut self, nodes: Nodes, is_in_sync: bool) {
        (self.nodes, self.is_watched) = (nodes, is_in_sync);
        self.invalidate();
    }

    pub fn invalidate(&mut self) {
        self.made_from = None;
    }

    pub fn follow(&mut self, state: &GroupState) {
        if self.made_from.as_ref().is_some_and(|group| Arc::ptr_eq(group, state.group())) {
            return;
        }
        let list: Vec<Member> = state.group().instances.iter().map(|instance| self.member(instance, state)).collect();
        let places = list.iter().enumerate().map(|(place, member)| (member.id().clone(), place)).collect();
        let replacements =
            list.iter().filter_map(Member::record).flat_map(|record| record.launched().cloned()).collect();
        let (first_look, step) = (Some(state.first_look()), units(state.sizing().step));
        let rolling = || {
            list.iter()
                .filter_map(Member::record)
                .filter(|record| record.roll.is_some() && !record.replaced_by.is_empty())
        };
        let is_rolling = rolling().next().is_some();
        let canary_since = rolling().filter(|record| record.canary().is_some()).find_map(|record| record.asked);
        self.members = Arc::new(Members {
            list,
            places,
            is_watched: self.is_watched,
            first_look,
            step,
            replacements,
            is_rolling,
            canary_since,
        });
        self.made_from = Some(Arc::clone(state.group()));
    }

    fn member(&self, instance: &Instance, state: &GroupState) -> Member {
        let (earlier, node) = (self.members.get(&instance.id), self.nodes.get(&instance.id));
        let is_past_its_start = self.is_watched && node.is_some_and(|node| node.readiness != Readiness::Starting);
        let arrived = earlier.and_then(|member| member.arrived).or_else(|| state.arrival(&instance.id));
        let shows_it_was_ready = |node: &Arc<NodeState>| {
            let is_first_sight = earlier.is_none_or(|member| member.node.is_none());
            node.condition == Condition::Ready
                || (is_first_sight && node.condition_since.duration_since(node.created) > REGISTERS_WITHIN)
        };
        Member {
            was_ready: earlier.is_some_and(|member| member.was_ready) || node.is_some_and(shows_it_was_ready),
            instance: instance.clone(),
            weight: state.weight(instance),
            arrived,
            node: node.cloned(),
            is_watched: self.is_watched,
            drains: self.drains,
            was_disowned: self.is_watched
                && node.is_none()
                && earlier.is_some_and(|member| member.was_disowned || member.belonging() == Belonging::Disowned),
            has_started: is_past_its_start || earlier.is_some_and(|member| member.has_started),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Phase::*, *};
    use crate::{
        group::examples::state,
        model::examples::{group, id},
    };

    /// The one member's phase after each of these Nodes, seen by a watch that is in sync.
    fn phases(lifecycle: Lifecycle, nodes: &[Option<NodeState>]) -> Vec<Phase> {
        let (mut web, mut membership) = (group(1, 1), Membership::default());
        web.instances[0].state = lifecycle;
        let state = state(web);
        let after = |node: &Option<NodeState>| {
            membership.see(node.iter().map(|node| (id(0), Arc::new(node.clone()))).collect(), true);
            membership.follow(&state);
            membership.members().get(&id(0)).unwrap().phase()
        };
        nodes.iter().map(after).collect()
    }

    #[test]
    fn a_member_starts_only_once_and_what_aws_says_of_its_end_comes_first() {
        let [starting, ready, unready] = [Readiness::Starting, Readiness::Ready, Readiness::Unready]
            .map(|readiness| Some(NodeState { readiness, ..NodeState::default() }));
        let draining = Some(NodeState { drainer: Some(Drainer::Autoscaler), ..NodeState::default() });
        let life = [None, starting.clone(), ready, starting, draining, unready, None];
        assert_eq!(
            phases(Lifecycle::Running, &life),
            [Launching, Starting, Ready, Unready, Draining, Unready, Unready]
        );
        assert_eq!(phases(Lifecycle::Terminating, &life), [Terminating; 7]);
        assert_eq!(phases(Lifecycle::Outside, &life), [Outside; 7]);
    }
}
