//! What the autoscaler is told of a group: one node group, or one for each zone, and the size of each.
//!
//! A target counts the nodes that the autoscaler should count on. So it leaves out those that are being
//! drained, and those on their way that the autoscaler has not asked for and may yet claim.

mod arrivals;
mod claims;
mod floors;
mod shares;
mod splitting;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

pub use self::{arrivals::Arrivals, splitting::Splitting};
use self::{claims::Claims, floors::Floors, shares::Share};
use super::{
    group::{Group, InstanceId, ZoneName},
    node::Nodes,
    sizing::Size,
    state::{GroupState, placeholders::Placeholder},
};

/// The autoscaler may ask about a node group that it cached. An error there would end its loop.
pub const REMEMBER_GONE_FOR: Duration = Duration::from_mins(10);

/// A zone of a split group, or None for the whole group.
pub type Part = Option<ZoneName>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    pub size: Size,
    /// Nodes that are on their way and not in the target. The next increase gets them first.
    pub held: u32,
    pub placeholders: Vec<Placeholder>,
}

#[derive(Debug)]
pub struct Offers {
    pub splitting: Splitting,
    claims_launches: bool,
    arrivals: Arrivals,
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
            claims_launches,
            arrivals: Arrivals::default(),
            claims: BTreeMap::new(),
            floors: Floors::new(now),
            whole: Offer::default(),
            zones: BTreeMap::new(),
            offered: BTreeMap::new(),
        }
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

    pub fn arrivals(&self) -> &Arrivals {
        &self.arrivals
    }

    /// When something that is held goes back into a target.
    pub fn next_change(&self) -> Option<Instant> {
        self.claims.values().filter_map(Claims::next_expiry).min()
    }

    pub fn see_nodes(&mut self, nodes: Option<Nodes>, group: &Group) {
        self.arrivals.see(nodes, group);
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
    pub fn follow(&mut self, state: &GroupState, now: Instant) {
        self.splitting.follow(state.group());
        let has_new_ids = self.claims.keys().any(|part| part.is_some() != self.splitting.is_split());
        let (shares, size) = (self.shares(state), state.size());
        self.follow_claims(&shares, state, now);
        if has_new_ids {
            self.start_over();
            self.follow_claims(&shares, state, now);
        }
        if self.splitting.is_split() {
            self.follow_floors(&shares, size.min, now);
        }
        let whole = shares::whole(state);
        self.whole = self.offer(&None, &whole, size, state.group());
        // Every zone is shown all the room, so that any can use the last place.
        let room =
            (size.max - size.target).saturating_sub(state.zone_placeholders().unanswered() + state.written_off());
        let offer_zone = |(part, share): (&Part, &Share<'_>)| {
            let zone = part.clone()?;
            let target = (share.members.len() + share.placeholders().count()) as u32;
            let max = if state.group().has_zone(&zone) { target.saturating_add(room) } else { target };
            let size = Size { min: self.floors.of(&zone), target, max };
            Some((zone, self.offer(part, share, size, state.group())))
        };
        self.zones = shares.iter().filter_map(offer_zone).collect();
        self.offered.extend(self.zones.keys().map(|zone| (zone.clone(), now)));
        self.offered.retain(|_, last| now < *last + REMEMBER_GONE_FOR);
    }

    fn shares<'a>(&self, state: &'a GroupState) -> BTreeMap<Part, Share<'a>> {
        if self.splitting.is_split() {
            shares::by_zone(state).into_iter().map(|(zone, share)| (Some(zone), share)).collect()
        } else {
            [(None, shares::whole(state))].into()
        }
    }

    fn follow_claims(&mut self, shares: &BTreeMap<Part, Share<'_>>, state: &GroupState, now: Instant) {
        self.claims.retain(|part, _| shares.contains_key(part));
        for (part, share) in shares.iter().filter(|_| self.claims_launches) {
            let incoming = share.instances().filter(|member| self.arrivals.is_incoming(member));
            let first_seen = |id: &InstanceId| state.arrival(id).unwrap_or(state.first_look());
            let instances: BTreeMap<_, _> = incoming.map(|member| (&member.id, first_seen(&member.id))).collect();
            // AWS's shortfall moves from zone to zone, and could be claimed in each.
            let claimable = if part.is_some() { &share.own } else { &share.shortfall };
            let mut placeholders: Vec<Instant> = claimable.iter().map(|entry| entry.created()).collect();
            placeholders.sort_unstable();
            let first_sight = || Claims::new((instances.len() + placeholders.len()) as u32);
            self.claims.entry(part.clone()).or_insert_with(first_sight).follow(&instances, &placeholders, now);
        }
    }

    fn follow_floors(&mut self, shares: &BTreeMap<Part, Share<'_>>, min: u32, now: Instant) {
        let staying = shares.iter().filter_map(|(part, share)| {
            Some((part.clone()?, (share.members.len() + share.shortfall.len()) as u32 - self.draining(share)))
        });
        self.floors.follow(staying.collect(), min, self.arrivals.nodes().is_some(), now);
    }

    fn draining(&self, share: &Share<'_>) -> u32 {
        share.members.iter().filter(|member| self.arrivals.is_in_a_drain(member)).count() as u32
    }

    /// They can be claimed like any other launch, so they count until their Nodes take pods.
    fn incoming_surplus(&self, share: &Share<'_>) -> u32 {
        let watched = share.surplus.iter().filter(|_| self.arrivals.nodes().is_some());
        watched.filter(|member| self.arrivals.is_incoming(member)).count() as u32
    }

    fn offer(&self, part: &Part, share: &Share<'_>, size: Size, group: &Group) -> Offer {
        let may_hold = self.arrivals.nodes().is_some() && group.growth_blocker().is_none();
        let held = self.claims.get(part).filter(|_| may_hold).map_or(0, |claims| claims.held(share.failed()));
        let draining = self.draining(share);
        let surplus = if self.claims.contains_key(part) { self.incoming_surplus(share) } else { 0 };
        let target = (size.target + surplus).saturating_sub(draining + held);
        // A surplus node gives no room to scale down.
        let min = size.min + surplus.saturating_sub(held);
        // A replacement is idle until we drain the node that it is for.
        let min = if share.instances().any(|member| self.arrivals.awaits_replacement(member)) { target } else { min };
        let max = size.max.saturating_add(surplus).saturating_sub(draining);
        Offer {
            size: Size { min: min.min(target), target, max: max.min(i32::MAX.unsigned_abs()) },
            held,
            placeholders: share.placeholders().cloned().collect(),
        }
    }
}
