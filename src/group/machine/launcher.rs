//! Sees one launch in a zone through. One whose answer is lost is sent again under the same token, so it launches once.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    messages::{Effect, Order, Step},
    sender::Plan,
};
use crate::{
    group::state::GroupState,
    model::{
        cloud_error::{CloudError, ErrorKind},
        decision::Decision,
        group::ZoneName,
        launch::{Failure, FailureCode, Setback, ZoneLaunch, ZoneLaunched},
        write::{CallId, Write},
    },
    ports::cloud::CloudResult,
};

/// AWS's limit for one call.
pub const MOST_NODES: u32 = 100;
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// An unanswered launch then fails its placeholders. The guard still makes room for any instance that shows.
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
/// The autoscaler sends a balanced scale-up as one increase for each zone, all within this.
const ONE_SCALE_UP: Duration = Duration::from_mins(1);

#[derive(Debug)]
pub struct Launcher {
    next_token: u128,
    flight: Option<Flight>,
    last_launched: Option<Instant>,
}

#[derive(Debug)]
struct Flight {
    plan: Plan,
    launch: ZoneLaunch,
    nodes: u32,
    began: Instant,
    /// None while a call is out.
    resend_at: Option<Instant>,
    /// The calls that may have launched without our knowing.
    unanswered: u32,
}

/// What an answer means to the request.
pub enum Landing {
    InDoubt,
    /// Nothing was launched.
    Refused {
        call: Option<CallId>,
        nodes: u32,
        error: CloudError,
    },
    /// If it fell short, `failure` says why.
    Over {
        call: Option<CallId>,
        failure: Option<Failure>,
    },
}

impl Launcher {
    /// Tokens count up from `seed`.
    pub fn new(seed: u128) -> Self {
        Self { next_token: seed, flight: None, last_launched: None }
    }

    pub fn is_flying(&self) -> bool {
        self.flight.is_some()
    }

    pub fn is_in_doubt(&self) -> bool {
        self.flight.as_ref().is_some_and(|flight| flight.unanswered > 0)
    }

    /// Making room without the answer may undo AWS's own raise, so it waits for one more try.
    pub fn goes_before_making_room(&self) -> bool {
        self.flight.as_ref().is_some_and(|flight| flight.unanswered == 1)
    }

    pub fn has_ever_launched(&self) -> bool {
        self.last_launched.is_some()
    }

    pub fn has_launched_lately(&self, now: Instant) -> bool {
        self.last_launched.is_some_and(|at| now < at + ONE_SCALE_UP)
    }

    /// For a group that has gone.
    pub fn forget(&mut self) {
        self.flight = None;
        self.last_launched = None;
    }

    pub fn resend(&self, step: &mut Step) -> Option<Plan> {
        let flight = self.flight.as_ref()?;
        step.has_reached(flight.resend_at?).then(|| flight.plan.clone())
    }

    /// Returns the nodes that it newly asks for: none if it is a resend.
    pub fn send(&mut self, plan: &Plan, zone: &ZoneName, order: Order, state: &mut GroupState, step: &mut Step) -> u32 {
        let is_new = self.flight.is_none();
        let flight = self.flight.get_or_insert_with(|| {
            let units = plan.write.to - plan.write.from;
            let launch = ZoneLaunch { zone: zone.clone(), units, token: format!("{:032x}", self.next_token).into() };
            self.next_token = self.next_token.wrapping_add(1);
            let nodes = state.sizing().nodes_for(units);
            Flight { plan: plan.clone(), launch, nodes, began: step.now, resend_at: None, unanswered: 0 }
        });
        flight.resend_at = None;
        step.cause(Effect::Launch(order, flight.launch.clone()));
        let nodes = if is_new { flight.nodes } else { 0 };
        state.add_zone_placeholders(zone, nodes, None, step.now);
        nodes
    }

    pub fn land(
        &mut self,
        order: &Order,
        answer: CloudResult<ZoneLaunched>,
        state: &mut GroupState,
        step: &mut Step,
    ) -> Option<Landing> {
        let (flight, launched) = (self.flight.as_mut()?, answer.as_ref().map_or(&[][..], |answer| &answer.instances));
        let (call, zone) = (flight.plan.call, flight.launch.zone.clone());
        state.note_launched(order.id, &order.write, launched, step.now);
        let landing = match answer {
            Ok(answer) => {
                self.last_launched = Some(step.now);
                Landing::Over { call, failure: take_in_failures(&order.write, &zone, &answer, state, step) }
            }
            Err(error) if flight.unanswered == 0 && !may_have_launched(&error) => {
                Landing::Refused { call, nodes: flight.nodes, error }
            }
            Err(error) if error.is_passing() && step.now < flight.began + GIVE_UP_AFTER => {
                flight.unanswered += 1;
                flight.resend_at = Some(step.now + RESEND_AFTER);
                return Some(Landing::InDoubt);
            }
            Err(error) => {
                let failure = Failure { code: FailureCode::Other, message: error.to_string().into() };
                state.add_zone_placeholders(&zone, flight.nodes, Some(&failure), step.now);
                Landing::Over { call, failure: Some(failure) }
            }
        };
        self.flight = None;
        state.zone_placeholders_mut().drop_unanswered();
        Some(landing)
    }
}

/// With a token, it costs nothing to doubt that contention means that nothing happened.
fn may_have_launched(error: &CloudError) -> bool {
    matches!(error.kind, ErrorKind::Unknown | ErrorKind::Contended)
}

/// Returns why the launch fell short, if it did.
fn take_in_failures(
    write: &Write,
    zone: &ZoneName,
    answer: &ZoneLaunched,
    state: &mut GroupState,
    step: &mut Step,
) -> Option<Failure> {
    let lacking =
        answer.instances.iter().fold(write.to - write.from, |units, got| units.saturating_sub(state.weight(got)));
    // Where all was launched, only a pool that is named is known to be out.
    for (instance_type, failure) in answer.failures.iter().filter(|(named, _)| lacking > 0 || named.is_some()) {
        let (failure, zone, instance_type) = (failure.clone(), Some(zone.clone()), instance_type.clone());
        step.setbacks.push(Setback { failure, zone, instance_type, is_final: false, at: step.now });
    }
    if lacking == 0 {
        return None;
    }
    let unexplained = || Failure::from_message("AWS launched less than was asked for, and gave no reason".into());
    let failure = answer.failures.first().map_or_else(unexplained, |(_, failure)| failure.clone());
    state.add_zone_placeholders(zone, state.sizing().nodes_for(lacking), Some(&failure), step.now);
    step.decide(Decision::LaunchFailed(failure.clone()));
    Some(failure)
}
