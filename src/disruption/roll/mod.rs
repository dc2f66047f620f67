//! What a `replace` policy adds to a voluntary disruption: whose turn it is, the zone of its replacement, and the canary.

mod canary;
mod turns;
mod zones;

use std::collections::{BTreeMap, HashSet};

pub use self::turns::next_in_line;
use self::zones::Handover;
use super::{
    context::{Context, Refresh, Setup},
    plan::Disruptions,
    replacement::{Progress, Replacing},
    stages::Next,
};
use crate::{
    group::member::Member,
    model::{
        drain_record::{Reason, Record, Replacement, Stage},
        group::InstanceId,
    },
    rolling::{
        due::{Cue, Due, Obstacle},
        policy::Policy,
    },
};

/// What the replacements of a group's policy share.
#[derive(Default)]
pub struct Shared {
    /// Of the members in service, whatever the cause.
    pub(super) under_way: BTreeMap<InstanceId, Record>,
    /// Whether a node that AWS is going to take waits for its turn.
    pub(super) has_a_queue: bool,
    /// The replacements that a Node is known to have in its record.
    named: HashSet<InstanceId>,
    handover: Option<Handover>,
    first_outdated: Option<InstanceId>,
    refresh: Option<Refresh>,
}

/// One member that is due.
#[derive(Clone, Copy)]
pub(super) struct Rolling<'a> {
    replacing: Replacing<'a>,
    due: &'a Due,
    policy: &'a Policy,
    refresh: Refresh,
}

impl Shared {
    pub(super) fn of(context: &Context<'_>, setup: &Setup, disruptions: &Disruptions) -> Self {
        let live = || disruptions.iter().filter(|(id, _)| context.member(id).is_some_and(Member::is_live));
        let records = live().filter_map(|(id, each)| Some((id.clone(), each.latest_record()?.clone())));
        let stored = live().filter_map(|(_, each)| each.record()).filter(|record| record.is_under_way());
        Self {
            under_way: records.filter(|(_, record)| record.is_under_way()).collect(),
            has_a_queue: false,
            named: stored.flat_map(|record| record.replaced_by.iter().cloned()).collect(),
            handover: zones::handover(context, disruptions),
            first_outdated: turns::first_outdated(context, disruptions),
            refresh: setup.refresh(context.now),
        }
    }
}

impl<'a> Rolling<'a> {
    /// None until all the facts are at hand.
    pub fn of(replacing: Replacing<'a>, shared: &Shared) -> Option<Self> {
        let roll = Some(replacing.context.roll).filter(|roll| roll.is_known)?;
        Some(Self {
            replacing,
            due: roll.due.get(replacing.member.id())?,
            policy: roll.policy.as_ref()?,
            refresh: shared.refresh?,
        })
    }

    pub fn cue(self) -> Option<&'a Cue> {
        self.due.cue.as_ref()
    }

    /// What stops it at any stage.
    pub fn hold(self) -> Option<Obstacle> {
        let is_kept = self.replacing.disruption.workload.is_some_and(|workload| workload.has_local_claims);
        let all = [
            self.due.obstacle.clone().filter(Obstacle::stops_any_stage),
            (self.refresh == Refresh::Running).then_some(Obstacle::Refresh),
            (is_kept && self.due.reason != Reason::Requested).then_some(Obstacle::Kept),
        ];
        all.into_iter().flatten().next()
    }

    /// Brings the record up to date. `was_named` if it had a replacement's name before this plan.
    pub fn follow(self, record: &mut Record, was_named: bool, may_go_on: bool, shared: &Shared) {
        if let Some(stand_in) = &self.due.stand_in {
            if may_go_on && record.asked.is_none() && !record.is_backing_off(self.replacing.context.now) {
                self.take_as_the_replacement(record, stand_in.clone());
            }
            return;
        }
        self.follow_the_zones(record, was_named, may_go_on, shared);
        self.follow_the_target(record, shared);
    }

    /// Why its pods may not be evicted yet, although its replacement is there. Also asks for an exam or a verdict.
    pub fn judge(self, next: &mut Next, progress: &Progress, shared: &Shared) -> Option<Obstacle> {
        match progress {
            _ if self.due.stand_in.is_some() => None,
            Progress::Unasked | Progress::Coming => None,
            Progress::Failed(_) => self.judge_a_failure(next),
            Progress::TakesPods if !next.record.strays().is_empty() => Some(Obstacle::WrongZone),
            Progress::TakesPods if self.due.reason == Reason::Broken => None,
            Progress::TakesPods => self
                .judge_the_launch(next)
                .or_else(|| self.waits_for_another_zone(&next.record, shared).then_some(Obstacle::AnotherZone))
                .or_else(|| self.judge_the_canary(next)),
        }
    }

    /// A member that the group has grown by already.
    fn take_as_the_replacement(self, record: &mut Record, instance: InstanceId) {
        let now = self.replacing.context.now;
        (record.replacement, record.asked, record.replaced_by) = (Replacement::Bought, Some(now), vec![instance]);
        record.move_to(Stage::Replacing, now);
    }

    fn others(self, shared: &Shared) -> impl Iterator<Item = (&InstanceId, &Record)> + Clone {
        let own = self.replacing.member.id().clone();
        shared.under_way.iter().filter(move |(id, _)| **id != own)
    }
}
