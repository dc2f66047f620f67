//! Divides a group's target among the node groups that it is offered as.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    group::{
        member::{Member, Members, Phase},
        state::{GroupState, placeholders::Placeholder},
    },
    model::group::ZoneName,
};

/// One node group's part of the group.
#[derive(Default)]
pub struct Share<'a> {
    pub members: Vec<&'a Member>,
    /// Members beyond the desired capacity, such as one that AWS launches before it terminates another.
    pub surplus: Vec<&'a Member>,
    /// Capacity that AWS is to fill.
    pub shortfall: Vec<&'a Placeholder>,
    /// Our own launches in the zone that have failed, or have no answer yet. They are not in the desired capacity.
    pub own: Vec<&'a Placeholder>,
    /// Of either kind, and in neither list.
    pub move_launches: Vec<&'a Placeholder>,
}

impl<'a> Share<'a> {
    pub fn instances(&self) -> impl Iterator<Item = &'a Member> {
        self.members.iter().chain(&self.surplus).copied()
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &'a Placeholder> {
        self.shortfall.iter().chain(&self.own).copied()
    }

    pub fn set_aside(&mut self, is_for_a_move: impl Fn(&Placeholder) -> bool) {
        for list in [&mut self.shortfall, &mut self.own] {
            self.move_launches.extend(list.extract_if(.., |entry| is_for_a_move(entry)));
        }
    }

    pub fn draining(&self) -> u32 {
        self.members.iter().filter(|member| member.phase() == Phase::Draining).count() as u32
    }

    pub fn failed(&self) -> u32 {
        self.placeholders().filter(|entry| entry.failure.is_some()).count() as u32
    }
}

/// The surplus is taken to be the newest of AWS's own launches.
pub fn whole<'a>(state: &'a GroupState, all: &'a Members) -> Share<'a> {
    let mut members: Vec<&Member> = all.iter().filter(|member| member.is_live()).collect();
    let needed = state.sizing().needed_members().min(members.len());
    if members.len() > needed {
        members.sort_by_key(|member| (!state.is_ours(member.id()), member.arrived));
    }
    let surplus = members.split_off(needed);
    Share { members, surplus, shortfall: state.placeholders().listed().iter().collect(), ..Share::default() }
}

/// For the group's zones, and any other that still has an instance.
pub fn by_zone<'a>(state: &'a GroupState, all: &'a Members) -> BTreeMap<ZoneName, Share<'a>> {
    let (group, Share { members, surplus, shortfall, .. }) = (state.group(), whole(state, all));
    let mut shares: BTreeMap<ZoneName, Share<'_>> =
        group.zones.iter().map(|zone| (zone.as_str().into(), Share::default())).collect();
    for instance in &group.instances {
        shares.entry(instance.zone.clone()).or_default();
    }
    for member in members {
        shares.entry(member.instance.zone.clone()).or_default().members.push(member);
    }
    for member in surplus {
        shares.entry(member.instance.zone.clone()).or_default().surplus.push(member);
    }
    // AWS launches into the zone that has the fewest.
    for placeholder in shortfall {
        let by_emptiness = |(zone, share): &(&ZoneName, &mut Share<'_>)| {
            (Reverse(group.has_zone(zone)), share.members.len() + share.shortfall.len())
        };
        if let Some((_, share)) = shares.iter_mut().min_by_key(by_emptiness) {
            share.shortfall.push(placeholder);
        }
    }
    for (zone, placeholder) in state.zone_placeholders().listed() {
        shares.entry(zone.clone()).or_default().own.push(placeholder);
    }
    shares
}
