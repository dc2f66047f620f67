//! What goes into a group's machine, and what comes out.

use tokio::time::Instant;

use crate::{
    group::{sizing::KnownTypes, state::ledger::Answer},
    model::{
        cloud_error::ErrorKind,
        decision::Decision,
        group::{Group, InstanceId},
        launch::{Launches, Setback, ZoneLaunch, ZoneLaunched},
        node::Nodes,
        restriction::Restriction,
        write::{CallId, Request, ScaleError, Write, WriteId},
    },
    ports::cloud::{CloudResult, Receipt},
};

/// A read gives `None` if AWS does not have the group, or it is no longer ours. `began` is when it was asked for.
#[derive(Debug)]
pub enum Event {
    Asked(Request),
    CallerLeft(CallId),
    /// From the periodic read of all groups.
    Listed {
        group: Option<Group>,
        began: Instant,
    },
    GroupRead {
        purpose: Purpose,
        answer: CloudResult<Option<Group>>,
        began: Instant,
    },
    LaunchesRead {
        purpose: Purpose,
        answer: CloudResult<Launches>,
        began: Instant,
    },
    /// The rate limit allows one write, now.
    Turn,
    Answered {
        order: Order,
        answer: CloudResult<Receipt>,
    },
    LaunchAnswered {
        order: Order,
        answer: CloudResult<ZoneLaunched>,
    },
    Protected {
        purpose: Purpose,
        instances: Vec<InstanceId>,
        answer: CloudResult<Receipt>,
    },
    /// We were a standby, so what was to be protected has to be decided anew.
    ProtectionPutOff,
    TypesKnown(KnownTypes),
    /// What the config file now says of the group, and what the autoscaler's version calls for.
    Configured {
        split_zones: bool,
        claim_launches: bool,
        restriction: Restriction,
    },
    NodesSeen {
        nodes: Nodes,
        is_in_sync: bool,
    },
    /// The autoscaler is a new process, or has not been told of this group before.
    AutoscalerStarted,
    /// This process has just started, or come into use. Another may have written until now.
    TookOver,
    Woke,
}

/// Each but `Reply` is answered by exactly one event.
#[derive(Debug, PartialEq)]
pub enum Effect {
    ReadGroup(Purpose),
    ReadLaunches(Purpose),
    AskForTurn,
    Send(Order),
    Launch(Order, ZoneLaunch),
    Protect(Purpose, Vec<InstanceId>),
    /// It comes back as a request, once this process is the one that an autoscaler uses.
    EndWriteOff,
    WakeAt(Instant),
    Reply(CallId, Result<(), ScaleError>),
}

/// What a call is for, which decides how long it may wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A caller is waiting.
    Request,
    /// A terminate is waiting, but would rather go without it than be throttled for it.
    Precaution,
    /// It checks a write of ours.
    Guard,
    /// It keeps up with a group that AWS is changing.
    Poll,
}

/// A write on its way to AWS. It comes back with the answer.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub id: WriteId,
    pub write: Write,
    /// It was planned from a read that may lack the last process's writes.
    pub is_early: bool,
}

/// All that one event leads to.
#[derive(Debug)]
pub struct Step {
    pub now: Instant,
    pub effects: Vec<Effect>,
    pub decisions: Vec<Decision>,
    /// For other groups to learn from. The same one may come again.
    pub setbacks: Vec<Setback>,
    next_wake: Option<Instant>,
}

impl Order {
    pub(super) fn meaning_of(&self, answer: &CloudResult<Receipt>) -> Answer {
        let Err(error) = answer else { return Answer::Accepted };
        match error.kind {
            // Making room twice does no harm, and cannot wait for a doubt to end.
            ErrorKind::Unknown if self.write.reason.makes_room() => Answer::Repeatable,
            ErrorKind::Unknown => Answer::Lost,
            _ => Answer::Refused,
        }
    }
}

impl Step {
    pub(super) fn at(now: Instant) -> Self {
        Self { now, effects: Vec::new(), decisions: Vec::new(), setbacks: Vec::new(), next_wake: None }
    }

    pub(super) fn cause(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub(super) fn decide(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    /// Whether `time` has come. If not, the machine is woken when it does.
    pub(super) fn has_reached(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.next_wake = Some(self.next_wake.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }

    pub(super) fn next_wake(&self) -> Option<Instant> {
        self.next_wake
    }
}
