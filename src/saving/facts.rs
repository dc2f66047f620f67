//! All that a round goes by.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::priorities::Priorities;
use crate::{
    inventory::Settings,
    model::group::InstanceId,
    rolling::{due::Roll, policy::Policy},
    scheduling::Snapshot,
    view::GroupView,
};

pub struct Facts {
    pub now: Timestamp,
    /// The same moment.
    pub instant: Instant,
    pub settings: Arc<Settings>,
    pub groups: Vec<GroupFacts>,
    pub snapshot: Snapshot,
    /// An error says why they are not known.
    pub priorities: Result<Priorities, String>,
    /// Whether this process holds the Lease, and is no dry run.
    pub may_act: bool,
    /// Since when it has. What happened before is not known.
    pub took_over: Option<Instant>,
    /// The members that AWS has taken, or has said that it will, since the last round.
    pub taken: Vec<InstanceId>,
    /// As `NAMESPACE/NAME`.
    pub own_pod: Option<String>,
}

pub struct GroupFacts {
    /// Of the whole group.
    pub view: Arc<GroupView>,
    pub roll: Roll,
    /// What its disruptions wait for, in words.
    pub waits: BTreeMap<InstanceId, String>,
    /// When the autoscaler last raised it.
    pub scaled_up: Option<Instant>,
    /// An hour of a member, as far as that is known.
    pub member_prices: HashMap<InstanceId, f64>,
    /// An hour of one more node, by node group.
    pub launch_prices: HashMap<Arc<str>, f64>,
}

impl Facts {
    pub fn group(&self, name: &str) -> Option<&GroupFacts> {
        let place = self.groups.binary_search_by_key(&name, |group| group.view.name()).ok()?;
        self.groups.get(place)
    }
}

impl GroupFacts {
    /// None unless it has `cheaper` on.
    pub fn policy(&self) -> Option<&Policy> {
        self.roll.policy.as_ref().filter(|policy| policy.wants_cheaper_nodes())
    }

    pub fn settle(&self) -> Duration {
        self.roll.policy.as_ref().map_or_else(|| Policy::default().settle(), Policy::settle).unsigned_abs()
    }

    pub fn min_saving(&self) -> f64 {
        self.roll.policy.as_ref().map_or_else(|| Policy::default().min_saving(), Policy::min_saving)
    }
}
