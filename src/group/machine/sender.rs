//! Chooses the group's next write, and holds its place at the rate limit.
//!
//! The choice is made anew when the turn comes, so it covers whoever is still waiting then.

use std::collections::HashSet;

use tokio::time::Instant;

use super::{
    messages::{Effect, Order, Step},
    pending_work::PendingWork,
};
use crate::{
    group::state::{GroupState, ledger::LOST_WRITE_LANDS_WITHIN, write_off::Taking},
    model::{
        cloud_error::ErrorKind,
        decision::Decision,
        group::InstanceId,
        launch::ZoneLaunched,
        write::{Action, CallId, Write, WriteId},
    },
    ports::cloud::{CloudResult, Receipt},
};

/// This many of a group's terminates may be out at once.
const LANES: usize = 5;

/// A write that could be sent now.
#[derive(Clone, Debug)]
pub struct Plan {
    pub write: Write,
    /// The request that a resize is for.
    pub call: Option<CallId>,
    /// More replacements that it serves.
    pub riders: Vec<CallId>,
    pub is_early: bool,
    pub taking: Option<Taking>,
}

#[derive(Debug, Default)]
pub struct Sender {
    turn: Turn,
    sent: u64,
    /// The failure that was reported last, while it may be passing.
    trouble: Option<ErrorKind>,
    reported_busy: HashSet<InstanceId>,
    /// A lost write that made room is sent again at once, so it could still undo a resize that follows.
    may_land_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Turn {
    #[default]
    NotAsked,
    Asked,
    Granted,
}

impl Plan {
    /// For no request in particular.
    pub fn of(write: Write) -> Self {
        Self { write, call: None, riders: Vec::new(), is_early: false, taking: None }
    }

    pub fn is_for(&self, call: CallId) -> bool {
        self.call == Some(call) || self.riders.contains(&call)
    }
}

impl Sender {
    /// Making room goes first, then resizes, then terminates.
    pub fn choose(
        &mut self,
        restore: Option<Plan>,
        work: &PendingWork,
        state: &GroupState,
        step: &mut Step,
    ) -> Option<Plan> {
        let ledger = state.ledger();
        let resize_waits = restore.is_some() || work.resize_waits;
        if ledger.is_quiet() && resize_waits {
            let is_clear = self.may_land_until.is_none_or(|until| step.has_reached(until));
            return restore.or_else(|| work.resize.clone().filter(|_| is_clear));
        }
        // A resize waits for the terminates that are out, and no more join them. A doubt is too long to hold them up for.
        let yields = resize_waits && !ledger.has_doubt();
        let is_resizing = ledger.pending().any(|(change, _)| change.instance().is_none());
        if yields || is_resizing || ledger.calls_in_flight() >= LANES {
            return None;
        }
        // A surplus is used up first, so that the size is never lowered while there is one.
        let surplus = work.terminates.iter().find(|candidate| candidate.weight == 0);
        let chosen = surplus.or(work.terminates.first())?;
        let (from, instance) = (ledger.after_pending(), chosen.instance.clone());
        let to = from.saturating_sub(chosen.weight);
        let action = if to < from { Action::Terminate(instance) } else { Action::Retire(instance) };
        let write = Write { from, to, action, reason: chosen.reason, rpc: chosen.rpc };
        Some(Plan { is_early: chosen.is_early, ..Plan::of(write) })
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
        let write = order.write.clone();
        match answer {
            Ok(Receipt { request_id }) => {
                self.trouble = None;
                step.decide(Decision::Wrote { write, request_id: request_id.clone() });
            }
            Err(error) => {
                if error.kind == ErrorKind::Unknown && write.reason.makes_room() {
                    self.may_land_until = Some(step.now + LOST_WRITE_LANDS_WITHIN);
                }
                if self.is_news(&write, error.kind) {
                    step.decide(Decision::NotConfirmed { write, error: error.clone() });
                }
            }
        }
    }

    pub fn launch_answered(&mut self, order: &Order, answer: &CloudResult<ZoneLaunched>, step: &mut Step) {
        let write = order.write.clone();
        match answer {
            Ok(ZoneLaunched { instances, request_id, .. }) => {
                self.trouble = None;
                let instances = instances.iter().map(|instance| instance.id.clone()).collect();
                step.decide(Decision::Launched { write, instances, request_id: request_id.clone() });
            }
            Err(error) if self.is_news(&write, error.kind) => {
                step.decide(Decision::NotConfirmed { write, error: error.clone() });
            }
            Err(_) => {}
        }
    }

    /// A write that is tried again and again is one line, not one for each try.
    fn is_news(&mut self, write: &Write, failure: ErrorKind) -> bool {
        let is_new_kind = self.trouble.replace(failure) != Some(failure);
        match (failure, write.instance()) {
            (ErrorKind::Busy, Some(instance)) => self.reported_busy.insert(instance.clone()),
            (ErrorKind::Throttled | ErrorKind::Contended, _) | (ErrorKind::Busy, None) => is_new_kind,
            _ => is_new_kind || !write.reason.makes_room(),
        }
    }

    /// Whatever fails next is reported.
    pub fn forget_failures(&mut self) {
        self.trouble = None;
        self.reported_busy.clear();
    }
}
