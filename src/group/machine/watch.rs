//! How closely a group is watched between two listings.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    guard::{self, Guard},
    messages::Purpose,
    write_off,
};
use crate::{group::state::GroupState, model::group::Lifecycle};

/// While a group is guarded, so that room is made before AWS picks an instance to terminate.
pub const GUARD_EVERY: Duration = Duration::from_secs(1);
/// While a group has begun to wait for capacity, so that the autoscaler soon hears of a failed launch.
const POLL_EVERY: Duration = Duration::from_secs(2);
/// After ten minutes of waiting, and for a write-off, when little is likely to change.
const SLOW_POLL_EVERY: Duration = Duration::from_secs(30);
/// While we wait for one of AWS's retries to fail, to end a write-off just after it.
const RETRY_POLL_EVERY: Duration = Duration::from_secs(10);

/// What one kind of read is for, and how often it is made.
pub type Pace = (Purpose, Duration);

/// With neither, the listing is enough.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub group: Option<Pace>,
    pub launches: Option<Pace>,
}

#[derive(Debug, Default)]
pub struct Watch {
    /// When the group last asked for more, while it is waiting.
    waiting_since: Option<Instant>,
}

impl Watch {
    pub fn schedule(&mut self, state: &GroupState, guard: Option<&Guard>, is_missed: bool, now: Instant) -> Schedule {
        let polls = self.polls(state, is_missed, now);
        let group = match guard {
            _ if state.ledger().has_doubt() => Some(GUARD_EVERY),
            // Every group is guarded after a take-over, and few of them will have been written to.
            Some(guard) => Some(if guard.has_written { GUARD_EVERY } else { POLL_EVERY }),
            None => None,
        };
        // The launches take a call for each group, so most guards read them only when there is a surplus to explain.
        let launches = match guard {
            Some(_) if guard::has_surplus(state) => Some(GUARD_EVERY),
            Some(guard) if guard.expects_launches => Some(POLL_EVERY),
            _ => None,
        };
        let guarding = |every| (Purpose::Guard, every);
        Schedule { group: group.map(guarding).or(polls.group), launches: launches.map(guarding).or(polls.launches) }
    }

    fn polls(&mut self, state: &GroupState, is_missed: bool, now: Instant) -> Schedule {
        let (group, newest_placeholder) = (state.group(), state.placeholders().creations().max());
        let can_launch = group.growth_blocker().is_none();
        let is_short = newest_placeholder.is_some() && can_launch;
        // A booting instance can fail too, and leave its group short.
        let is_waiting = is_short || group.instances.iter().any(|instance| instance.state == Lifecycle::Pending);
        self.waiting_since = is_waiting.then(|| self.waiting_since.max(newest_placeholder).unwrap_or(now));

        let every = match self.waiting_since.map(|since| (now - since).as_secs()) {
            _ if is_missed || state.is_unsettled() => Some(POLL_EVERY),
            None => None,
            Some(0..120) => Some(POLL_EVERY),
            Some(120..600) => Some(Duration::from_secs(4)),
            Some(_) => Some(SLOW_POLL_EVERY),
        };
        let for_the_write_off = (state.written_off() > 0 && can_launch)
            .then(|| if write_off::is_due(state, now) { RETRY_POLL_EVERY } else { SLOW_POLL_EVERY });
        let launches = every.filter(|_| is_short || state.is_unsettled()).into_iter().chain(for_the_write_off).min();
        let polling = |every| (Purpose::Poll, every);
        Schedule { group: every.map(polling), launches: launches.map(polling) }
    }
}
