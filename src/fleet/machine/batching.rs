//! When several instances go in one terminate.
//!
//! AWS does not say whether a batch is all or nothing, so one that fails leaves all its instances in doubt.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    messages::{Effect, Step},
    wishes::Candidate,
};
use crate::fleet::{
    group::Lifecycle,
    state::{GroupState, ledger::DOUBT_LASTS},
    write::Rpc,
};

/// Up to this many go side by side as single calls, which is as quick and leaves no doubt.
pub const LANES: usize = 5;
const MAX_BATCH: usize = 100;
/// Its callers must be able to wait out the doubt, and then go singly.
const TIME_FOR_A_BATCH: Duration = DOUBT_LASTS.saturating_add(Duration::from_secs(4));
/// AWS refuses to terminate an instance whose launch has not ended, which can be minutes after it is in service.
const MAY_BE_BUSY_FOR: Duration = Duration::from_mins(5);
const OFF_FOR: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Batching {
    #[default]
    Untried,
    Probing,
    Served,
    OffUntil(Instant),
}

impl Batching {
    /// None unless a batch is safe, served and worth it. Finds out whether it is served, the first time that matters.
    pub fn gather<'a>(
        &mut self,
        candidates: &'a [Candidate],
        state: &GroupState,
        step: &mut Step,
    ) -> Option<Vec<&'a Candidate>> {
        let now = step.now;
        let is_safe = |candidate: &&Candidate| {
            candidate.lifecycle == Lifecycle::Running
                && candidate.rpc == Rpc::DeleteNodes
                && !candidate.was_busy
                && state.arrival(&candidate.instance).is_none_or(|arrived| now >= arrived + MAY_BE_BUSY_FOR)
                && candidate.send_by >= now + TIME_FOR_A_BATCH
        };
        let batch: Vec<&Candidate> = candidates.iter().filter(is_safe).take(MAX_BATCH).collect();
        match *self {
            _ if batch.len() <= LANES => None,
            Self::Served => Some(batch),
            Self::Probing => None,
            Self::OffUntil(until) if now < until => None,
            Self::Untried | Self::OffUntil(_) => {
                *self = Self::Probing;
                step.cause(Effect::ProbeBatches);
                None
            }
        }
    }

    pub fn off(now: Instant) -> Self {
        Self::OffUntil(now + OFF_FOR)
    }
}
