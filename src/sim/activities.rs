//! A simulated group's scaling activities, with causes in AWS's manner.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::group::SimGroup;
use crate::model::{
    activity::Activity,
    group::{Group, InstanceId},
    launch::{Launch, LaunchCause, Termination, TerminationCause},
};

const KEPT: usize = 200;

/// Why a member goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Request { decrements: bool },
    ScaleIn,
    Refresh,
    HealthCheck,
}

#[derive(Default)]
pub struct Endings {
    /// For the members that go in the edit under way. Any other has failed a health check.
    explained: Vec<(InstanceId, Cause)>,
    /// The members that have failed one and have no successor yet. AWS says that its next launches replace them.
    pub(super) gaps: usize,
    list: VecDeque<(Instant, InstanceId, Cause)>,
}

impl Endings {
    pub(super) fn explain(&mut self, id: &str, cause: Cause) {
        self.explained.push((id.into(), cause));
    }

    pub(super) fn follow(&mut self, at: Instant, before: &Group, after: &Group) {
        let explained = std::mem::take(&mut self.explained);
        if before.instances != after.instances {
            let staying: HashSet<&InstanceId> = after.live().map(|member| &member.id).collect();
            let is_explained = |id| explained.iter().any(|(explained, _)| explained == id);
            for member in before.live().filter(|member| !staying.contains(&member.id) && !is_explained(&member.id)) {
                self.list.push_front((at, member.id.clone(), Cause::HealthCheck));
                self.gaps += 1;
            }
        }
        // A request is an activity even if the instance is terminating already.
        for (id, cause) in explained {
            self.list.push_front((at, id, cause));
        }
        self.list.truncate(KEPT);
    }

    /// Those that a read of the moment `shown` has, the newest first.
    pub(super) fn as_of(&self, shown: Instant, clock_at: impl Fn(Instant) -> Timestamp) -> Vec<Termination> {
        let termination = |(at, id, cause): &(Instant, InstanceId, Cause)| Termination {
            id: activity_id(id, clock_at(*at)),
            decided: clock_at(*at),
            instance: id.clone(),
            cause: match cause {
                Cause::Request { decrements: true } => TerminationCause::Decrement,
                Cause::ScaleIn => TerminationCause::ScaleIn,
                Cause::Request { .. } | Cause::Refresh | Cause::HealthCheck => TerminationCause::Other,
            },
        };
        self.list.iter().filter(|(at, ..)| *at <= shown).map(termination).collect()
    }
}

impl Cause {
    fn text(self) -> &'static str {
        match self {
            Self::Request { decrements: true } => "a user request, shrinking the capacity",
            Self::Request { .. } => "a user request",
            Self::ScaleIn => "a difference between desired and actual capacity",
            Self::Refresh => "an instance refresh",
            Self::HealthCheck => "an EC2 health check indicating it has been terminated or stopped",
        }
    }
}

fn activity_id(instance: &str, at: Timestamp) -> Arc<str> {
    format!("ending-{instance}-{}", at.as_millisecond()).into()
}

pub fn cause_of(launch: &Launch) -> String {
    let what = match launch.cause {
        LaunchCause::ScaleOut => "started to close the gap to the desired capacity",
        LaunchCause::Repair => "launched for an unhealthy instance",
        LaunchCause::Replacement => "launched for an instance refresh",
    };
    format!("At {:.0} an instance was {what}.", launch.decided)
}

impl SimGroup {
    /// The newest first.
    pub(super) fn activities(&self, clock_at: impl Fn(Instant) -> Timestamp) -> Vec<Activity> {
        let launches = self.now.launches.iter().map(|launch| Activity {
            id: Arc::clone(&launch.id),
            started: launch.started,
            description: format!("Launching a new EC2 instance: {}", launch.instance.as_deref().unwrap_or_default())
                .into(),
            cause: cause_of(launch).into(),
            instance: launch.instance.clone(),
            failure: launch.failure().map(|failure| Arc::clone(&failure.message)),
        });
        let endings = self.endings.list.iter().map(|(at, id, cause)| Activity {
            id: activity_id(id, clock_at(*at)),
            started: clock_at(*at),
            description: format!("Terminating EC2 instance: {id}").into(),
            cause: format!(
                "At {:.0} an instance was taken out of service in response to {}.",
                clock_at(*at),
                cause.text()
            )
            .into(),
            instance: Some(id.clone()),
            failure: None,
        });
        let mut all: Vec<Activity> = launches.chain(endings).collect();
        all.sort_by_key(|activity| std::cmp::Reverse(activity.started));
        all
    }
}
