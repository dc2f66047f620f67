//! What a launch in one zone means to the rest of the machine.
//!
//! ```text
//! time   event                           effects          the size that we hold
//! 0.0 s  Asked(3 more in zone b)         both reads       5
//! 0.3 s  GroupRead, Turn                 Launch(3 units)  5; the zone has three placeholders
//! 0.9 s  LaunchAnswered(2, one failure)  AskForTurn       7, though AWS may have 5, 7 or 8; the guard begins
//! 0.9 s  Turn                            Send(7)          the zone has two members and a failed placeholder
//! 1.2 s  Answered(accepted)              Reply            7
//! ```

use super::{
    Machine,
    launcher::Landing,
    messages::{Order, Step},
    sender::Plan,
};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::ZoneName,
        launch::{Failure, FailureCode, ZoneLaunched},
        operation::Operation,
        write::Rpc,
    },
    ports::cloud::CloudResult,
};

impl Machine {
    pub(super) fn send_launch(&mut self, plan: &Plan, zone: &ZoneName, order: Order, step: &mut Step) {
        let nodes = self.launcher.send(plan, zone, order, &mut self.state, step);
        self.queue.note_launching(plan.call, nodes);
        if plan.write.rpc == Rpc::IncreaseSize {
            self.offers.expect(&Some(zone.clone()), nodes);
        }
    }

    pub(super) fn take_in_launch(&mut self, order: &Order, answer: CloudResult<ZoneLaunched>, step: &mut Step) {
        let answer = answer.and_then(outcome_of);
        if answer.is_ok() || !self.launcher.is_in_doubt() {
            self.sender.launch_answered(order, &answer, step);
        }
        // Otherwise it went to an earlier group of this name.
        let Some(zone) = order.write.zone().filter(|_| self.state.ledger().is_sent(order.id)) else { return };
        // A denial after a launch that worked may pass, and is not worth new ids for every zone.
        if let Err(error) = &answer
            && error.kind == ErrorKind::Denied
            && !self.launcher.has_ever_launched()
        {
            self.offers.splitting.note_denied(error.clone(), step.now);
        }
        let has_launched_nothing = answer.as_ref().is_ok_and(|answer| answer.instances.is_empty());
        match self.launcher.land(order, answer, &mut self.state, step) {
            None | Some(Landing::InDoubt | Landing::Over { failure: None, .. }) => {}
            Some(Landing::Over { call, failure: Some(failure) }) => {
                let rest = self.queue.launch_fell_short(call);
                self.state.add_zone_placeholders(zone, rest, Some(&failure), step.now);
                self.offers.expect(&Some(zone.clone()), rest);
            }
            Some(Landing::Refused { call, nodes, error }) => {
                // A caller that has been told yes can only be told no through its placeholders.
                if !self.queue.launch_refused(call, nodes, &error, step.now) {
                    let failure = Failure { code: FailureCode::Other, message: error.to_string().into() };
                    self.state.add_zone_placeholders(zone, nodes, Some(&failure), step.now);
                }
                return;
            }
        }
        if !has_launched_nothing {
            self.guard_after(order, step.now);
        }
    }
}

fn outcome_of(answer: ZoneLaunched) -> CloudResult<ZoneLaunched> {
    if !answer.is_undecided() {
        return Ok(answer);
    }
    let error =
        CloudError::new(ErrorKind::Unknown, Operation::LaunchInstances, "the answer has neither instances nor errors");
    Err(CloudError { request_id: answer.request_id, ..error })
}
