//! Puts off a move that only packs pods tighter, while a change of load is likely to undo it or to make it needless.

use super::{
    fleet::{Fleet, Node},
    obstacle::{Obstacle, Wait},
    price::SMALLER,
    search::Proposal,
};

/// A node is old enough for any move at ten times the time to settle.
const LEAST_SHARE: f64 = 0.1;
/// With less than this unrequested, a node is made smaller only for more than a small share of its price.
const FULL_BELOW: f64 = 0.1;
const SMALL_SHARE: f64 = 0.2;

/// These waits are long, so other moves do not wait with them.
pub fn wait_for(fleet: &Fleet<'_, '_>, proposal: &Proposal) -> Option<Wait> {
    let (facts, sources) = (fleet.facts, || proposal.sources.iter().map(|node| &fleet.nodes[*node]));
    // That pays whatever the load does.
    let (new, busy) = (proposal.new.iter().map(|new| fleet.price_of(*new)), proposal.receivers.iter());
    let mut destinations = new.chain(busy.map(|node| &fleet.nodes[*node].price));
    let returns_to_spot = sources().any(|node| !node.price.is_spot) && destinations.any(|price| price.is_spot);
    if proposal.evictions == 0 || returns_to_spot {
        return None;
    }
    let share = proposal.gain / sources().map(|node| node.price.hourly()).sum::<f64>();
    let new_size: f64 = proposal.new.iter().map(|new| fleet.price_of(*new).size).sum();
    let shrinks = new_size < SMALLER * sources().map(|node| node.price.size).sum::<f64>();
    // Such a move evicts full nodes for the last few percent, and has no room for the scheduler to differ from our plan.
    if shrinks && share < SMALL_SHARE && fleet.unrequested_share < FULL_BELOW {
        return Some(Obstacle::FleetIsFull.lasting());
    }
    let wait = |node: &Node<'_>| {
        let (state, settle) = (node.member.node.as_ref()?, node.group.settle());
        if fleet.memory.is_swinging(node.member.id(), settle, facts.instant) {
            return Some(Obstacle::Swinging(state.name.clone()).lasting());
        }
        if fleet.memory.is_the_load_unsettled(settle, facts.instant) {
            return Some(Obstacle::Unsettled.lasting());
        }
        // The less a move saves, the longer the node must have shown that it is there to stay.
        let age = facts.now.duration_since(state.created).as_secs_f64();
        (age * share.max(LEAST_SHARE) < settle.as_secs_f64()).then(|| Obstacle::YoungForTheSaving.lasting())
    };
    sources().find_map(wait)
}
