//! All that the plan knows of a group, but for its disruptions.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{action::Lane, install::Install, later};
use crate::{
    capabilities::RETRY_DENIED_AFTER,
    group::member::Member,
    model::{cloud_error::ErrorKind, group::Group, hardware::Nodegroup},
    ports::{cloud::CloudResult, interruptions::Hook},
    rolling::due::Roll,
    view::GroupView,
};

pub const DEFAULT_NAME: &str = "asg-provider-drain";
/// EKS completes these itself, in the groups that it manages.
pub const EKS_HOOKS: [&str; 2] = ["Launch-LC-Hook", "Terminate-LC-Hook"];
const HOOKS_LAST_SECONDS: i64 = 30;
const EKS_STATUS_LASTS_SECONDS: i64 = 30;
const REFRESHES_LAST_SECONDS: i64 = 30;
/// A write shows in a guard's reads within this: the lag, and two polls.
const WRITES_SHOW_WITHIN: SignedDuration = SignedDuration::from_secs(15);

#[derive(Clone, Debug)]
pub struct Policy {
    /// The lifecycle hooks that are ours.
    pub hooks: Vec<String>,
    /// With none, a hook is held for as long as AWS allows.
    pub max_drain_time: Option<SignedDuration>,
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    /// The same moment, by the clock that the members' arrivals are on.
    pub instant: Instant,
    pub view: &'a Arc<GroupView>,
    pub policy: &'a Policy,
    pub install: &'a Install,
    /// Whether `--drain-nodes` is given.
    pub drains: bool,
    pub roll: &'a Roll,
    pub elsewhere: &'a Elsewhere,
    pub drains_on_rebalance: bool,
    /// If so, scale-in protection is no sign that someone wants an instance kept.
    pub protects_instances: bool,
    /// Until when another process may have written. None unless we are sure to hold the Lease.
    pub took_over: Option<Timestamp>,
    /// Whether the Node watch shows a Node that does not say which machine it is.
    pub has_unidentified_nodes: bool,
}

/// What the fleet's other groups are doing.
#[derive(Debug, Default)]
pub struct Elsewhere {
    /// What they leave of `maxReplacing`, if that is set.
    pub room: Option<usize>,
    pub images_on_probation: HashSet<Arc<str>>,
}

/// What is read of a group only while it has a disruption.
#[derive(Debug, Default)]
pub struct Setup {
    /// None if they cannot be read. The lane tells whether they have been.
    pub hooks: Option<Vec<Hook>>,
    pub hooks_lane: Lane,
    pub eks: Option<Eks>,
    pub eks_lane: Lane,
    /// With the time until which it counts.
    refresh: Option<(Refresh, Timestamp)>,
    pub refresh_lane: Lane,
}

/// Whether the group has an instance refresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refresh {
    Idle,
    Running,
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eks {
    /// It has no EKS node group, whatever its tags say.
    SelfManaged,
    Active,
    /// EKS is updating or deleting it.
    Busy,
    Unreadable,
}

impl Default for Policy {
    fn default() -> Self {
        Self { hooks: vec![DEFAULT_NAME.into()], max_drain_time: None }
    }
}

impl Policy {
    pub fn hooks_in<'a>(&'a self, group: &Group) -> impl Iterator<Item = &'a String> + use<'a> {
        let is_eks = group.has_eks_tags();
        self.hooks.iter().filter(move |name| !(is_eks && EKS_HOOKS.contains(&name.as_str())))
    }
}

impl Context<'_> {
    pub fn member(&self, id: &str) -> Option<&Member> {
        self.view.members.get(id).filter(|_| self.view.group.operator.is_none())
    }

    /// The node group that a replacement for the member launches in.
    pub fn part_of(&self, member: &Member) -> Arc<GroupView> {
        Arc::clone(self.view).part_with(|part| part.zone.as_ref() == Some(&member.instance.zone))
    }

    pub fn age_of(&self, time: Timestamp) -> SignedDuration {
        self.now.duration_since(time)
    }

    /// Whether the last holder of the Lease may not know yet that we have taken it.
    pub fn is_handing_over(&self) -> bool {
        self.took_over > Some(self.now)
    }

    /// Whether the group's reads show what was written until `time`, by us or by the last holder of the Lease.
    pub fn shows_writes_until(&self, time: Timestamp) -> bool {
        self.took_over.is_some_and(|took_over| later(took_over.max(time), WRITES_SHOW_WITHIN) <= self.now)
    }
}

impl Setup {
    /// If not, they have to be read first.
    pub fn has_fresh_hooks(&self, now: Timestamp) -> bool {
        !self.hooks_lane.is_free(now) && !self.hooks_lane.is_busy
    }

    pub fn take_hooks(&mut self, hooks: Option<Vec<Hook>>, now: Timestamp) {
        (self.hooks, self.hooks_lane) = (hooks, Lane::resting(HOOKS_LAST_SECONDS, now));
    }

    pub fn take_nodegroup(&mut self, answer: &CloudResult<Nodegroup>, now: Timestamp) {
        self.eks_lane = Lane::resting(EKS_STATUS_LASTS_SECONDS, now);
        self.eks = Some(match answer {
            Ok(nodegroup) if nodegroup.is_busy => Eks::Busy,
            Ok(_) => Eks::Active,
            Err(error) if error.kind == ErrorKind::NotFound => Eks::SelfManaged,
            Err(error) => self.eks.filter(|_| error.is_passing()).unwrap_or(Eks::Unreadable),
        });
    }

    pub fn take_refresh(&mut self, answer: &CloudResult<bool>, now: Timestamp) {
        let is_denied = answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied);
        let seconds = if is_denied { RETRY_DENIED_AFTER.as_secs() as i64 } else { REFRESHES_LAST_SECONDS };
        let refresh = match answer {
            Ok(true) => Refresh::Running,
            Ok(false) => Refresh::Idle,
            Err(_) => {
                self.refresh(now).filter(|last| *last == Refresh::Running && !is_denied).unwrap_or(Refresh::Unreadable)
            }
        };
        self.refresh = Some((refresh, later(now, SignedDuration::from_secs(seconds + REFRESHES_LAST_SECONDS))));
        self.refresh_lane = Lane::resting(seconds, now);
    }

    /// None until it has been read.
    pub fn refresh(&self, now: Timestamp) -> Option<Refresh> {
        self.refresh.filter(|(_, until)| now < *until).map(|(refresh, _)| refresh)
    }

    /// Whether EKS is updating or deleting the group. None until EKS has been asked.
    pub fn is_eks_busy(&self, view: &GroupView) -> Option<bool> {
        if !view.group.has_eks_tags() {
            return Some(false);
        }
        // EKS taints the Nodes that it is going to replace, and deletes a group by first setting its sizes to zero.
        let is_tainted = |member: &Member| member.node.as_ref().is_some_and(|node| node.is_in_eks_update);
        Some(match self.eks? {
            Eks::SelfManaged => false,
            Eks::Busy => true,
            Eks::Active | Eks::Unreadable => view.group.max == 0 || view.members.iter().any(is_tainted),
        })
    }
}
