//! Shares a split group's minimum out among its zones.
//!
//! The autoscaler may take every zone down to its own minimum at once, and it drains a node before it asks. So the
//! floors add up to the group's minimum, and one is never lowered while a drain that it allowed elsewhere may go on.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::model::group::ZoneName;

/// A floor that never moved could keep an idle node for good.
const MOVE_EVERY: Duration = Duration::from_mins(30);
/// Longer than the autoscaler's default limit on a drain.
const LONGEST_DRAIN: Duration = Duration::from_mins(15);
/// A drain shows on its Node within a loop.
const UNTIL_A_DRAIN_SHOWS: Duration = Duration::from_mins(1);

pub type ByZone = BTreeMap<ZoneName, u32>;

#[derive(Debug)]
pub struct Floors {
    firm: ByZone,
    /// During a move, each zone has the higher of its two floors.
    next: Option<ByZone>,
    /// When the last move began or ended.
    since: Instant,
    moves: usize,
    staying: ByZone,
}

impl Floors {
    pub fn new(now: Instant) -> Self {
        Self { firm: ByZone::new(), next: None, since: now, moves: 0, staying: ByZone::new() }
    }

    pub fn of(&self, zone: &str) -> u32 {
        [Some(&self.firm), self.next.as_ref()]
            .into_iter()
            .flatten()
            .map(|floors| count(floors, zone))
            .max()
            .unwrap_or(0)
    }

    /// `staying` has each zone's nodes, less those that are known to be in a drain.
    pub fn follow(&mut self, staying: ByZone, min: u32, sees_drains: bool, now: Instant) {
        let drain = if sees_drains { UNTIL_A_DRAIN_SHOWS } else { LONGEST_DRAIN };
        let moves_after = if self.next.is_some() { drain } else { MOVE_EVERY };
        if now >= self.since + moves_after {
            self.begin_or_end_a_move();
            self.since = now;
        }
        for floors in [Some(&mut self.firm), self.next.as_mut()].into_iter().flatten() {
            lower_to_fit(floors, &staying, min);
            raise_to_fit(floors, &staying, &self.staying, min, self.moves);
        }
        self.staying = staying;
    }

    fn begin_or_end_a_move(&mut self) {
        if let Some(next) = self.next.take() {
            self.firm = next;
        } else {
            self.next = Some(ByZone::new());
            self.moves += 1;
        }
    }
}

/// Until no floor is above its zone's nodes, and together they are not above `min`.
fn lower_to_fit(floors: &mut ByZone, staying: &ByZone, min: u32) {
    *floors = staying.iter().map(|(zone, nodes)| (zone.clone(), count(floors, zone).min(*nodes))).collect();
    let sum: u32 = floors.values().sum();
    for _ in min..sum {
        if let Some(highest) = floors.values_mut().max() {
            *highest -= 1;
        }
    }
}

/// Until they add up to `min`. Zones that tie alternate, from one move to the next.
fn raise_to_fit(floors: &mut ByZone, staying: &ByZone, before: &ByZone, min: u32, round: usize) {
    let sum: u32 = floors.values().sum();
    // A node that has just come cannot be in a drain.
    let mut gained: ByZone =
        before.iter().map(|(zone, nodes)| (zone.clone(), count(staying, zone).saturating_sub(*nodes))).collect();
    for _ in sum..min {
        let in_order = staying.iter().cycle().skip(round % staying.len().max(1)).take(staying.len());
        let spare = in_order.map(|(zone, nodes)| (zone, nodes - count(floors, zone))).filter(|(_, spare)| *spare > 0);
        let Some((zone, _)) = spare.max_by_key(|(zone, spare)| (count(&gained, zone) > 0, *spare)) else { return };
        *floors.entry(zone.clone()).or_default() += 1;
        gained.entry(zone.clone()).and_modify(|nodes| *nodes = nodes.saturating_sub(1));
    }
}

fn count(counts: &ByZone, zone: &str) -> u32 {
    counts.get(zone).copied().unwrap_or(0)
}
