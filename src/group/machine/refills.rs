//! Keeps a guard from ratcheting the size.
//!
//! Room that is made for AWS's own surplus is room that AWS fills, which leaves the same surplus. So if AWS launches
//! after we have made room, and again after we have made room for that launch, the surplus is its own. Once is not
//! enough to tell: that launch may be for a raise which our write replaced.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::group::state::GroupState;

/// A launch that AWS had decided on before a raise has shown by then.
const HIDDEN_FOR: Duration = Duration::from_secs(35);

/// Of the room that has been made since the last write for a request.
#[derive(Debug, Default)]
pub struct Refills {
    units: u32,
    began: Option<Instant>,
    /// AWS's clock at the last read of the launches: at the first raise, and at the first for a launch that came after it.
    first: Option<Timestamp>,
    second: Option<Timestamp>,
}

impl Refills {
    pub fn note_room_made(&mut self, units: u32, state: &GroupState, now: Instant) {
        self.began = self.began.or(Some(now));
        self.units = self.units.saturating_add(units);
        if self.first.is_some_and(|first| state.has_launched_after(first)) {
            self.second = self.second.or(state.launches_read_at());
        }
        self.first = self.first.or(state.launches_read_at());
    }

    /// How much of a surplus is given no more room. Without the activities, only time can tell.
    pub fn excused(&self, state: &GroupState, now: Instant) -> u32 {
        let is_refilled = match self.first {
            Some(_) => self.second.is_some_and(|second| state.has_launched_after(second)),
            None => self.began.is_some_and(|began| now >= began + HIDDEN_FOR),
        };
        if is_refilled { self.units } else { 0 }
    }
}
