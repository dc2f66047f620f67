//! Which of the nodes that are due goes next, and how many at once.

use std::collections::HashSet;

use super::{Rolling, Shared};
use crate::{
    disruption::{
        context::{Context, Refresh},
        plan::{Disruptions, Wait},
        state::Disruption,
    },
    group::member::Member,
    model::{
        drain_record::{Reason, Record},
        group::InstanceId,
    },
    rolling::due::Obstacle,
};

/// The members to look at: in each zone, the most urgent, up to the first that is not known to be blocked.
pub fn next_in_line(context: &Context<'_>, disruptions: &Disruptions) -> Vec<InstanceId> {
    let (mut served, mut chosen) = (HashSet::new(), Vec::new());
    for (reason, member) in line(context) {
        let turn = (&member.instance.zone, reason);
        if reason <= Reason::Broken || reason == Reason::Cheaper || !served.contains(&turn) {
            chosen.push(member.id().clone());
            served.extend(disruptions.get(member.id()).is_none_or(|known| may_begin(context, known)).then_some(turn));
        }
    }
    chosen
}

/// The outdated member whose like goes first.
pub(super) fn first_outdated(context: &Context<'_>, disruptions: &Disruptions) -> Option<InstanceId> {
    let mut outdated =
        line(context).into_iter().filter(|(reason, _)| *reason == Reason::Outdated).map(|(_, member)| member.id());
    outdated.find(|id| disruptions.get(*id).is_none_or(|known| may_begin(context, known))).cloned()
}

/// Of outdated nodes, the newest go first. If those are from a bad image, their pods use up the budgets of all others.
fn line<'a>(context: &'a Context<'_>) -> Vec<(Reason, &'a Member)> {
    let pressing = context.roll.due.iter().filter(|(_, due)| due.is_pressing());
    let mut line: Vec<_> = pressing.filter_map(|(id, due)| Some((due.reason, context.member(id)?))).collect();
    line.retain(|(_, member)| member.node.is_some());
    line.sort_by_key(|(reason, member)| {
        let created = member.node.as_ref().map_or(0, |node| node.created.as_second());
        (*reason, if *reason == Reason::Outdated { -created } else { created })
    });
    line
}

/// As far as is known: one whose pods have not been looked at may.
pub(super) fn may_begin(context: &Context<'_>, disruption: &Disruption) -> bool {
    let is_blocked =
        disruption.workload.map_or(disruption.is_inspected, |pods| pods.is_undisturbed || pods.has_local_claims);
    let is_marked = disruption.node.as_ref().is_none_or(|node| node.undisturbed_until > Some(context.now));
    let is_stranded = disruption.workload.is_some_and(|pods| pods.has_claims)
        && context
            .member(&disruption.instance)
            .is_some_and(|member| !context.view.group.has_zone(&member.instance.zone));
    let is_taken = disruption.is_the_autoscalers()
        || disruption.latest_record().is_some_and(|record| record.is_under_way() || record.roll.is_none());
    !(is_blocked || is_marked || is_stranded || is_taken)
}

impl Rolling<'_> {
    pub fn reason_not_to_start(self, record: &Record, shared: &Shared) -> Option<Wait> {
        let (context, member, reason) = (self.replacing.context, self.replacing.member, self.due.reason);
        if reason == Reason::Surplus || !record.strays().is_empty() {
            let failure = record.failure.as_ref().filter(|_| record.is_backing_off(context.now));
            return Some(
                failure.map_or(Wait::Roll(Obstacle::WrongZone), |failure| Wait::Failed(failure.message.clone())),
            );
        }
        let has_claims = self.replacing.disruption.workload.is_some_and(|workload| workload.has_claims);
        let obstacles = [
            self.due.obstacle.clone(),
            (reason.is_routine() && self.refresh == Refresh::Unreadable).then_some(Obstacle::RefreshesUnread),
            (has_claims && !context.view.group.has_zone(&member.instance.zone)).then_some(Obstacle::ZoneGone),
            (self.due.needs_a_canary && self.comes_after_a_canary(shared)).then_some(Obstacle::AnotherCanary),
            self.is_over_the_budget(shared).then_some(Obstacle::Budget),
            context
                .elsewhere
                .room
                .is_some_and(|room| self.others(shared).count() >= room)
                .then_some(Obstacle::FleetBudget),
        ];
        // AWS does not say which instance is for which raise, so one is asked for at a time.
        let is_unnamed = |(_, other): (_, &Record)| {
            let asks = other.is_rolling() && other.reason() != Some(Reason::Cheaper) && reason != Reason::Cheaper;
            asks && other.replaced_by.is_empty() && !other.is_backing_off(context.now)
        };
        let is_unlike = |first: &InstanceId| !context.view.drift.are_alike(first, member.id());
        let waits = shared.has_a_queue
            || (reason == Reason::Outdated && shared.first_outdated.as_ref().is_some_and(is_unlike))
            || self.others(shared).any(is_unnamed);
        obstacles.into_iter().flatten().next().map(Wait::Roll).or(waits.then_some(Wait::AnotherNode))
    }

    /// Two broken nodes must not wait for each other, so a repair counts only the repairs that are under way.
    fn is_over_the_budget(self, shared: &Shared) -> bool {
        let (members, own) = (&self.replacing.context.view.members, self.replacing.member.id());
        let live = || members.iter().filter(|member| member.is_live());
        let counts = |member: &&Member| match (self.due.reason, shared.under_way.get(member.id())) {
            (Reason::Broken, record) => record.is_some_and(|record| record.reason() == Some(Reason::Broken)),
            (_, record) => record.is_some() || member.broken_since().is_some(),
        };
        let size = live().filter(|member| !members.replacements.contains(member.id())).count();
        live().filter(|member| member.id() != own).filter(counts).count() >= self.policy.budget_for(size)
    }

    /// Replacements boot in any zones at once. Only the drains go one zone at a time.
    pub(super) fn waits_for_another_zone(self, record: &Record, shared: &Shared) -> bool {
        let (context, zone) = (self.replacing.context, &self.replacing.member.instance.zone);
        let is_elsewhere = |id: &str| context.member(id).is_some_and(|other| other.instance.zone != *zone);
        let is_draining =
            |other: &Record| other.needs_a_cordon() && other.reason().is_some_and(|reason| reason != Reason::Broken);
        !record.needs_a_cordon() && self.others(shared).any(|(id, other)| is_draining(other) && is_elsewhere(id))
    }
}
