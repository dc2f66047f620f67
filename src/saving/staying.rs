//! How many more nodes a group can lose, and in which zones.

use std::collections::{BTreeMap, HashSet};

use super::{facts::GroupFacts, obstacle::Obstacle};
use crate::{
    group::member::{Member, Phase},
    model::drain_record::{Reason, Record},
};

/// The members of a group that are not on their way out.
#[derive(Clone)]
pub struct Staying<'f> {
    group: &'f GroupFacts,
    /// In capacity units, above the minimum.
    spare: i64,
    /// Empty unless AWS keeps the zones even.
    zones: BTreeMap<&'f str, usize>,
}

impl<'f> Staying<'f> {
    pub fn of(group: &'f GroupFacts, sources: &HashSet<&str>) -> Self {
        let view = &group.view;
        let least = view.group.min.max(view.own_size.min.saturating_mul(view.members.step));
        let zones = view.group.zones.iter().filter(|_| !view.group.has_suspended("AZRebalance"));
        let mut staying =
            Self { group, spare: -i64::from(least), zones: zones.map(|zone| (zone.as_str(), 0)).collect() };
        let is_going = |member: &Member| {
            member.phase() == Phase::Draining
                || member.record().is_some_and(is_another_disruption)
                || sources.contains(&**member.id())
        };
        for member in view.members.iter().filter(|member| member.is_live() && !is_going(member)) {
            staying.spare += i64::from(member.weight);
            staying.zones.entry(&member.instance.zone).and_modify(|size| *size += 1);
        }
        staying
    }

    pub fn against(&self, member: &Member) -> Option<Obstacle> {
        let name = || self.group.view.group.name.clone();
        let largest = self.zones.values().max();
        let unbalances = self.zones.get(&*member.instance.zone).is_some_and(|size| Some(size) < largest);
        (self.spare < i64::from(member.weight))
            .then(|| Obstacle::AtMinimum(name()))
            .or_else(|| unbalances.then(|| Obstacle::Unbalancing(name())))
    }

    pub fn remove(&mut self, member: &Member) {
        self.spare -= i64::from(member.weight);
        if let Some(size) = self.zones.get_mut(&*member.instance.zone) {
            *size = size.saturating_sub(1);
        }
    }
}

pub fn is_another_disruption(record: &Record) -> bool {
    record.is_under_way() && record.reason() != Some(Reason::Cheaper)
}
