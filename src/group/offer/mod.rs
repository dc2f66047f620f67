//! What a group is offered as: one node group, or one for each zone, and what each has that bears on its limits.
//!
//! A target counts the nodes that the autoscaler should count on. So it leaves out those that are being
//! drained, and those on their way that the autoscaler has not asked for and may yet claim.
//!
//! The autoscaler takes its own drains off the target once more. So near the minimum, it starts on the last idle
//! nodes only when those drains have ended.

mod claims;
mod floors;
mod move_launches;
mod shares;
mod splitting;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

pub use self::splitting::Splitting;
use self::{claims::Claims, floors::Floors, move_launches::MoveLaunches, shares::Share};
use super::{
    limits,
    member::Members,
    state::{GroupState, placeholders::Placeholder},
};
use crate::model::group::{Group, Part, ZoneName};

/// The autoscaler may ask about a node group that it cached. An error there would end its loop.
pub const REMEMBER_GONE_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    /// None for a whole group.
    pub zone: Option<ZoneShare>,
    /// Nodes that are on their way and not in the target. The next increase gets them first.
    pub held: u32,
    /// Members beyond the desired capacity that are on their way. They can be claimed like any other launch.
    pub surplus: u32,
    pub draining: u32,
    /// Members whose replacement has been bought, and that are not yet draining.
    pub replacing: u32,
    pub shielded: u32,
    pub placeholders: Vec<Placeholder>,
    /// Those of a move's launch, which are kept from the autoscaler.
    pub move_launches: Vec<Placeholder>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ZoneShare {
    /// Its share of the group's minimum.
    pub floor: u32,
    pub nodes: u32,
    /// Not if the group has left the zone.
    pub can_grow: bool,
}

#[derive(Debug)]
pub struct Offers {
    pub splitting: Splitting,
    pub move_launches: MoveLaunches,
    claims_launches: bool,
    claims: BTreeMap<Part, Claims>,
    floors: Floors,
    whole: Offer,
    /// Empty unless the group is split.
    zones: BTreeMap<ZoneName, Offer>,
    /// When each zone was last offered.
    offered: BTreeMap<ZoneName, Instant>,
}

impl Offers {
    pub fn new(splits_by_config: bool, claims_launches: bool, now: Instant) -> Self {
        Self {
            splitting: Splitting::new(splits_by_config),
            move_launches: MoveLaunches::default(),
            claims_launches,
            claims: BTreeMap::new(),
            floors: Floors::new(now),
            whole: Offer::default(),
            zones: BTreeMap::new(),
            offered: BTreeMap::new(),
        }
    }

    /// What is on its way when claims begin counts as asked for.
    pub fn configure(&mut self, splits_by_config: bool, claims_launches: bool) {
        self.splitting.configure(splits_by_config);
        self.claims_launches = claims_launches;
        self.claims.retain(|_, _| claims_launches);
    }

    pub fn whole(&self) -> &Offer {
        &self.whole
    }

    /// With None for a zone that was offered until lately.
    pub fn zones(&self) -> impl Iterator<Item = (&ZoneName, Option<&Offer>)> {
        self.offered.keys().map(|zone| (zone, self.zones.get(zone)))
    }

    pub fn is_offered(&self, zone: &str) -> bool {
        self.zones.contains_key(zone)
    }

    /// When something that is held goes back into a target.
    pub fn next_change(&self) -> Option<Instant> {
        self.claims.values().filter_map(Claims::next_expiry).min()
    }

    pub fn held(&self, part: &Part) -> u32 {
        part.as_ref().map_or(Some(&self.whole), |zone| self.zones.get(zone)).map_or(0, |offer| offer.held)
    }

    /// Gives up to `wanted` held nodes to an increase. Returns how many.
    pub fn claim(&mut self, part: &Part, wanted: u32) -> u32 {
        let claimed = self.held(part).min(wanted);
        let offer = part.as_ref().map_or(Some(&mut self.whole), |zone| self.zones.get_mut(zone));
        if let Some((offer, claims)) = offer.zip(self.claims.get_mut(part)) {
            offer.held -= claimed;
            claims.take(claimed);
        }
        claimed
    }

    /// The state is about to grow, or just has, by nodes that the autoscaler asked for.
    pub fn expect(&mut self, part: &Part, nodes: u32) {
        if let Some(claims) = self.claims.get_mut(part) {
            claims.expect(nodes);
        }
    }

    /// The autoscaler knows of no scale-up: its process is new, or the node groups' ids are.
    pub fn start_over(&mut self) {
        self.claims.values_mut().for_each(Claims::start_over);
    }

    /// For a group that has gone, or been made anew. Its zones still answer for a while.
    pub fn forget(&mut self, now: Instant) {
        let offered = std::mem::take(&mut self.offered);
        *self = Self { offered, ..Self::new(self.splitting.by_config(), self.claims_launches, now) };
    }

    /// To be called after each change of the state.
    pub fn follow(&mut self, state: &GroupState, members: &Members, now: Instant) {
        self.splitting.follow(state.group(), now);
        self.move_launches.follow(state, now);
        let has_new_ids = self.claims.keys().any(|part| part.is_some() != self.splitting.is_split());
        let shares = self.shares(state, members);
        self.follow_claims(&shares, state, now);
        if has_new_ids {
            self.start_over();
            self.follow_claims(&shares, state, now);
        }
        if self.splitting.is_split() {
            let staying = shares.iter().filter_map(|(part, share)| {
                Some((part.clone()?, (share.members.len() + share.shortfall.len()) as u32 - share.draining()))
            });
            self.floors.follow(staying.collect(), limits::allowed(state).min, members.is_watched, now);
        }
        let offer = |part: &Part, share: &Share<'_>| self.offer(part, share, state.group(), members.is_watched);
        let whole =
            shares.get(&None).map_or_else(|| offer(&None, &shares::whole(state, members)), |all| offer(&None, all));
        self.zones = shares.iter().filter_map(|(part, share)| Some((part.clone()?, offer(part, share)))).collect();
        self.whole = whole;
        self.offered.extend(self.zones.keys().map(|zone| (zone.clone(), now)));
        self.offered.retain(|_, last| now < *last + REMEMBER_GONE_FOR);
    }

    fn shares<'a>(&self, state: &'a GroupState, members: &'a Members) -> BTreeMap<Part, Share<'a>> {
        let mut all: BTreeMap<Part, Share<'a>> = if self.splitting.is_split() {
            shares::by_zone(state, members).into_iter().map(|(zone, share)| (Some(zone), share)).collect()
        } else {
            [(None, shares::whole(state, members))].into()
        };
        for share in all.values_mut() {
            share.set_aside(|entry| self.move_launches.hides(entry));
        }
        all
    }

    fn follow_claims(&mut self, shares: &BTreeMap<Part, Share<'_>>, state: &GroupState, now: Instant) {
        self.claims.retain(|part, _| shares.contains_key(part));
        for (part, share) in shares.iter().filter(|_| self.claims_launches) {
            let incoming = share.instances().filter(|member| member.phase().is_incoming());
            let instances: BTreeMap<_, _> =
                incoming.map(|member| (member.id(), member.arrived.unwrap_or(state.first_look()))).collect();
            // AWS's shortfall moves from zone to zone, and could be claimed in each.
            let claimable = if part.is_some() { &share.own } else { &share.shortfall };
            let mut placeholders: Vec<Instant> = claimable.iter().map(|entry| entry.created()).collect();
            placeholders.sort_unstable();
            let first_sight = || Claims::new((instances.len() + placeholders.len()) as u32);
            self.claims.entry(part.clone()).or_insert_with(first_sight).follow(&instances, &placeholders, now);
        }
    }

    fn offer(&self, part: &Part, share: &Share<'_>, group: &Group, is_watched: bool) -> Offer {
        let claims = self.claims.get(part).filter(|_| is_watched);
        let incoming_surplus = share.surplus.iter().filter(|member| member.phase().is_incoming());
        let nodes = (share.members.len() + share.placeholders().count()) as u32;
        let of_zone = |zone| ZoneShare { floor: self.floors.of(zone), nodes, can_grow: group.has_zone(zone) };
        Offer {
            zone: part.as_deref().map(of_zone),
            held: claims.filter(|_| group.growth_blocker().is_none()).map_or(0, |claims| claims.held(share.failed())),
            surplus: claims.map_or(0, |_| incoming_surplus.count() as u32),
            draining: share.draining(),
            replacing: share.instances().filter(|member| member.is_being_replaced()).count() as u32,
            shielded: share.instances().filter(|member| member.is_shielded()).count() as u32,
            placeholders: share.placeholders().cloned().collect(),
            move_launches: share.move_launches.iter().copied().cloned().collect(),
        }
    }
}
