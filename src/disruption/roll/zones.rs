//! Gets a replacement in the node's own zone from a group that chooses the zone itself.
//!
//! A launch in another zone is a *stray*. It goes to a node that is due there, which then goes first. If there is none,
//! the group is raised again: AWS fills its smallest zone, and the stray makes its own zone larger. Strays are removed
//! before any pod is evicted.

use super::{Rolling, Shared, turns::may_begin};
use crate::{
    disruption::{
        context::Context,
        plan::Disruptions,
        replacement::{Progress, joins_within, note_failure},
        stages::lack_of_room,
    },
    group::member::Member,
    model::{
        drain_record::{Record, RollRecord},
        group::{InstanceId, ZoneName},
    },
};

/// Enough for a zone that is larger than each other by one.
const STRAYS_FOR_EACH_ZONE: usize = 2;

pub(super) struct Handover {
    from: InstanceId,
    to: InstanceId,
    replacement: InstanceId,
    /// With the other strays, and the part of the canary.
    rest: RollRecord,
}

/// Whether it has only strays, and is to get a replacement yet.
fn is_placing(record: &Record, context: &Context<'_>) -> bool {
    record.asked.is_none() && !record.strays().is_empty() && !record.is_backing_off(context.now)
}

pub(super) fn handover(context: &Context<'_>, disruptions: &Disruptions) -> Option<Handover> {
    let is_routine =
        |id: &InstanceId| context.roll.due.get(id).is_some_and(|due| due.reason.is_routine() && due.obstacle.is_none());
    let mut records = disruptions.iter().filter_map(|(id, each)| Some((id, each.record()?)));
    let (from, record) = records.find(|(id, record)| is_placing(record, context) && is_routine(id))?;
    let is_taken =
        |stray| disruptions.values().filter_map(|each| each.record()).any(|other| other.replaced_by.contains(stray));
    if record.strays().iter().any(is_taken) {
        return None;
    }
    record.strays().iter().filter_map(|id| context.member(id)).find_map(|stray| {
        let fits = |heir: &Member| {
            heir.instance.zone == stray.instance.zone
                && heir.weight <= stray.weight
                && context.view.drift.are_alike(from, heir.id())
        };
        let mut heirs = disruptions.iter().filter(|(id, _)| is_routine(id) && context.member(id).is_some_and(fits));
        // Its record may be on its way to its Node.
        let has_it = |record: &Record| record.replaced_by.contains(stray.id());
        let (to, _) = heirs
            .clone()
            .find(|(_, each)| each.latest_record().is_some_and(has_it))
            .or_else(|| heirs.find(|(_, each)| may_begin(context, each)))?;
        let mut rest = record.roll.clone()?;
        rest.strays.retain(|id| id != stray.id());
        Some(Handover { from: from.clone(), to: to.clone(), replacement: stray.id().clone(), rest })
    })
}

impl Rolling<'_> {
    pub(super) fn follow_the_zones(self, record: &mut Record, was_named: bool, may_go_on: bool, shared: &Shared) {
        let (context, member) = (self.replacing.context, self.replacing.member);
        let mut strays = record.strays().to_vec();
        strays.retain(|id| context.member(id).is_some_and(Member::is_live));
        // One that never becomes a Node, or that a pod holds, is left to the autoscaler.
        let is_overdue = record.asked.is_some_and(|asked| context.age_of(asked) >= joins_within(self.replacing.part));
        if strays.iter().any(|id| shared.named.contains(id)) || (is_overdue && self.takes_pods(record)) {
            strays.clear();
        }
        if !was_named && record.replaced_by.iter().any(|id| self.is_a_stray(id)) {
            strays.append(&mut record.replaced_by);
            record.forget_the_replacement();
        } else if let Some(handover) = shared
            .handover
            .as_ref()
            .filter(|handover| handover.to == *member.id() && may_go_on && record.asked.is_none())
        {
            self.take_as_the_replacement(record, handover.replacement.clone());
            record.roll = Some(RollRecord { reason: self.due.reason, ..handover.rest.clone() });
            strays.clone_from(&handover.rest.strays);
        } else if may_go_on && strays == record.strays() && self.has_to_place_it(record, shared) {
            match strays.pop_if(|last| self.can_do_with(last, record, shared)) {
                Some(stray) => self.take_as_the_replacement(record, stray),
                None if self.can_raise_again(record) => {}
                None => note_failure(
                    record,
                    "AWS launches in other zones than the node's, where its pods' volumes may be",
                    context.now,
                ),
            }
        }
        if let Some(roll) = &mut record.roll {
            roll.strays = strays;
        }
    }

    /// Whether it is to ask again, with its strays still in the group.
    pub fn tries_another_zone(self, record: &Record, shared: &Shared) -> bool {
        self.has_to_place_it(record, shared) && self.can_raise_again(record)
    }

    /// Only once its Node has its strays, since only then can another node take one.
    fn has_to_place_it(self, record: &Record, shared: &Shared) -> bool {
        let (context, disruption) = (self.replacing.context, self.replacing.disruption);
        let is_handed_over = shared.handover.as_ref().is_some_and(|handover| handover.from == disruption.instance);
        let is_stored =
            disruption.record().is_some_and(|stored| is_placing(stored, context) && stored.strays() == record.strays());
        is_placing(record, context) && is_stored && !is_handed_over
    }

    fn can_raise_again(self, record: &Record) -> bool {
        let part = self.replacing.part;
        record.strays().len() < STRAYS_FOR_EACH_ZONE * part.group.zones.len() && lack_of_room(part).is_none()
    }

    fn takes_pods(self, record: &Record) -> bool {
        self.replacing.progress(record) == Progress::TakesPods
    }

    fn is_a_stray(self, id: &str) -> bool {
        let (context, zone) = (self.replacing.context, &self.replacing.member.instance.zone);
        context.view.group.has_zone(zone) && context.member(id).is_some_and(|new| new.instance.zone != *zone)
    }

    /// Zones that differ by two would have AZRebalance terminate a node.
    fn can_do_with(self, stray: &str, record: &Record, shared: &Shared) -> bool {
        let (context, member) = (self.replacing.context, self.replacing.member);
        // A node that has its replacement is as good as gone, and so is another's stray.
        let is_leaving = |id: &InstanceId| {
            self.others(shared)
                .any(|(old, other)| (old == id && !other.replaced_by.is_empty()) || other.strays().contains(id))
        };
        let size_of = |zone: &ZoneName| {
            context.view.group.live().filter(|each| each.zone == *zone && !is_leaving(&each.id)).count()
        };
        let Some(stray) = context.member(stray).filter(|stray| stray.weight >= member.weight) else { return false };
        let keeps_the_balance = size_of(&member.instance.zone) >= size_of(&stray.instance.zone);
        let is_free = self.replacing.disruption.workload.is_some_and(|workload| !workload.has_claims);
        is_free && (keeps_the_balance || !self.can_raise_again(record))
    }
}
