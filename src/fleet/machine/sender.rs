//! Chooses the group's next write, and holds its place at the rate limit.
//!
//! The choice is made anew when the turn comes, so it covers whoever is still waiting then.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    batching::{Batching, LANES},
    messages::{Effect, Order, Step},
    wishes::Wishes,
};
use crate::fleet::{
    cloud::{CloudResult, ErrorKind, Receipt},
    decision::Decision,
    state::GroupState,
    write::{CallId, Reason, Rpc, Write, WriteId},
};

const PROBE_AGAIN_AFTER: Duration = Duration::from_secs(2);

/// A write that could be sent now.
#[derive(Clone, Debug)]
pub struct Plan {
    pub write: Write,
    /// The request that a resize is for.
    pub call: Option<CallId>,
    pub is_early: bool,
}

#[derive(Debug, Default)]
pub struct Sender {
    turn: Turn,
    sent: u64,
    batching: Batching,
    /// The failure that was reported last, while it may be passing.
    trouble: Option<ErrorKind>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Turn {
    #[default]
    NotAsked,
    Asked,
    Granted,
}

impl Sender {
    /// Making room goes first, then resizes, then terminates.
    pub fn choose(
        &mut self,
        restore: Option<Plan>,
        wishes: &Wishes,
        state: &GroupState,
        step: &mut Step,
    ) -> Option<Plan> {
        let ledger = state.ledger();
        let resize_waits = restore.is_some() || wishes.resize_waits;
        if ledger.is_quiet() && resize_waits {
            return restore.or_else(|| wishes.resize.clone());
        }
        // A resize waits for the terminates that are out, and no more join them. A doubt is too long to hold them up for.
        let yields = resize_waits && !ledger.has_doubt();
        let is_resizing = ledger.pending().any(|(change, _)| change.instance().is_none());
        if yields || is_resizing || ledger.calls_in_flight() >= LANES {
            return None;
        }
        let chosen =
            self.batching.gather(&wishes.terminates, state, step).or_else(|| Some(vec![wishes.terminates.first()?]))?;
        let from = ledger.after_pending();
        let write = Write {
            from,
            to: chosen.iter().fold(from, |size, candidate| size.saturating_sub(candidate.weight)),
            instances: chosen.iter().map(|candidate| candidate.instance.clone()).collect(),
            reason: Reason::NodeDeleted,
            rpc: Rpc::DeleteNodes,
        };
        Some(Plan { write, call: None, is_early: chosen.iter().any(|candidate| candidate.is_early) })
    }

    /// The order for `plan` if it is our turn. Otherwise we get in line.
    pub fn take_turn(&mut self, plan: &Plan, step: &mut Step) -> Option<Order> {
        match self.turn {
            Turn::NotAsked => {
                self.turn = Turn::Asked;
                step.cause(Effect::AskForTurn);
                None
            }
            Turn::Asked => None,
            Turn::Granted => {
                self.turn = Turn::NotAsked;
                self.sent += 1;
                Some(Order { id: WriteId(self.sent), write: plan.write.clone(), is_early: plan.is_early })
            }
        }
    }

    pub fn grant_turn(&mut self) {
        self.turn = Turn::Granted;
    }

    /// A turn is never saved up.
    pub fn pass_turn(&mut self) {
        if self.turn == Turn::Granted {
            self.turn = Turn::NotAsked;
        }
    }

    pub fn is_in_line(&self) -> bool {
        self.turn != Turn::NotAsked
    }

    pub fn answered(&mut self, order: &Order, answer: &CloudResult<Receipt>, step: &mut Step) {
        let mut write = order.write.clone();
        let has_failed = match answer {
            Ok(Receipt { request_id, unconfirmed }) => {
                self.trouble = None;
                write.instances.retain(|id| !unconfirmed.contains(id));
                if order.write.is_resize() || !write.instances.is_empty() {
                    step.decide(Decision::Wrote { write, request_id: request_id.clone() });
                }
                !unconfirmed.is_empty()
            }
            Err(error) => {
                // A write that is tried again and again is one line, not one for each try.
                let is_retried = matches!(error.kind, ErrorKind::Throttled | ErrorKind::Busy | ErrorKind::Contended)
                    || write.reason == Reason::MakeRoom;
                if !is_retried || self.trouble != Some(error.kind) {
                    step.decide(Decision::NotConfirmed { write, error: error.clone() });
                }
                self.trouble = Some(error.kind);
                error.kind != ErrorKind::Throttled
            }
        };
        if has_failed && order.write.instances.len() > 1 {
            self.batching = Batching::off(step.now);
        }
    }

    pub fn probed(&mut self, answer: &CloudResult<bool>, now: Instant) {
        self.batching = match answer {
            Ok(true) => Batching::Served,
            // Batches help most when AWS throttles.
            Err(error) if error.kind == ErrorKind::Throttled => Batching::OffUntil(now + PROBE_AGAIN_AFTER),
            _ => Batching::off(now),
        };
    }

    pub fn forget(&mut self) {
        self.trouble = None;
    }
}
