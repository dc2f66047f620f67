//! How closely a group is watched between two listings.

use std::time::Duration;

use tokio::time::Instant;

use super::messages::Purpose;
use crate::fleet::{group::Lifecycle, state::GroupState};

const GUARD_EVERY: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub purpose: Purpose,
    pub group_every: Duration,
    pub launches_every: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Watch {
    /// When the group last asked for more, while it is waiting.
    waiting_since: Option<Instant>,
}

impl Watch {
    /// None if the listing is enough.
    pub fn schedule(
        &mut self,
        state: &GroupState,
        is_guarded: bool,
        is_missed: bool,
        now: Instant,
    ) -> Option<Schedule> {
        let (group, newest_placeholder) = (state.group(), state.placeholders().creations().max());
        let is_short = newest_placeholder.is_some() && group.growth_blocker().is_none();
        // A booting instance can fail too, and leave its group short.
        let is_waiting = is_short || group.instances.iter().any(|instance| instance.state == Lifecycle::Pending);
        self.waiting_since = is_waiting.then(|| self.waiting_since.max(newest_placeholder).unwrap_or(now));

        if is_guarded || state.ledger().has_doubt() {
            let launches_every = (is_guarded || is_short).then_some(POLL_EVERY);
            return Some(Schedule { purpose: Purpose::Guard, group_every: GUARD_EVERY, launches_every });
        }
        let every = match self.waiting_since.map(|since| (now - since).as_secs()) {
            _ if is_missed || state.is_unsettled() => POLL_EVERY,
            None => return None,
            Some(0..120) => POLL_EVERY,
            Some(120..600) => Duration::from_secs(4),
            Some(_) => Duration::from_secs(30),
        };
        let launches_every = (is_short || state.is_unsettled()).then_some(every);
        Some(Schedule { purpose: Purpose::Poll, group_every: every, launches_every })
    }
}
