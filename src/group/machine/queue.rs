//! The requests that wait for one group. They share its reads, and are planned in the order in which they came.

use tokio::time::Instant;

use super::{
    increase::Increase,
    job::{Context, Job, Next, ReadState, Resize, Task},
    messages::{Effect, Order, Purpose, Step},
    pending_work::PendingWork,
    sender::Plan,
};
use crate::{
    group::{
        offer::Offers,
        state::{GroupState, ledger::Settled},
    },
    model::{
        cloud_error::{CloudError, ErrorKind},
        decision::Decision,
        refusal::Refusal,
        write::{CallId, Request, Rpc, WriteId},
    },
};

#[derive(Debug, Default)]
pub struct Queue {
    jobs: Vec<Job>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn add(&mut self, request: Request, dry_run: bool, now: Instant) {
        self.jobs.push(Job::new(request, dry_run, now));
    }

    /// Moves each request on as far as it can go without a write, and replies to those that are over.
    pub fn review(
        &mut self,
        state: &mut GroupState,
        offers: &mut Offers,
        context: Context,
        step: &mut Step,
    ) -> PendingWork {
        let mut work = PendingWork::default();
        self.jobs.retain_mut(|job| {
            loop {
                match job.advance(state, context, step) {
                    Next::Reply(result) => {
                        if let (Task::GiveBack(ids), Ok(()), false) = (&job.task, &result, context.dry_run) {
                            let nodes = state.write_placeholders_off(ids, step.now);
                            step.decisions.extend((nodes > 0).then_some(Decision::WrittenOff { rpc: job.rpc, nodes }));
                        }
                        step.cause(Effect::Reply(job.call, result));
                        return false;
                    }
                    Next::Wait => break,
                    Next::Plan => match work.add(job, state, offers, context, step) {
                        Ok(()) if job.resize == Resize::Done => {}
                        Ok(()) => break,
                        Err(refusal) => refuse(job, refusal, state, step),
                    },
                }
            }
            work.group |= job.group == ReadState::Wanted;
            work.launches.extend((job.launches == ReadState::Wanted).then(|| job.launches_purpose()));
            true
        });
        work
    }

    /// For a group that has gone. Its nodes went with it.
    pub fn dismiss_all(&mut self, state: &GroupState, step: &mut Step) {
        for job in self.jobs.drain(..) {
            let result = if job.rpc == Rpc::DeleteNodes { Ok(()) } else { Err(Refusal::UnknownGroup.into()) };
            if result.is_err() {
                step.decide(Decision::Refused { about: job.subject(Vec::new(), state), reason: Refusal::UnknownGroup });
            }
            step.cause(Effect::Reply(job.call, result));
        }
    }

    pub fn note_left(&mut self, call: CallId) {
        self.jobs.iter_mut().filter(|job| job.call == call).for_each(|job| job.has_left = true);
    }

    pub fn note_group_asked(&mut self) {
        self.jobs.iter_mut().filter(|job| job.group == ReadState::Wanted).for_each(|job| job.group = ReadState::Asked);
    }

    pub fn note_launches_asked(&mut self, purpose: Purpose) {
        let wants_it = |job: &&mut Job| job.launches == ReadState::Wanted && job.launches_purpose() == purpose;
        self.jobs.iter_mut().filter(wants_it).for_each(|job| job.launches = ReadState::Asked);
    }

    pub fn group_read(&mut self, outcome: &Result<(), CloudError>, is_missed: bool, began: Instant, step: &mut Step) {
        for job in self.jobs.iter_mut().filter(|job| job.group == ReadState::Asked) {
            match outcome {
                Ok(()) if is_missed => job.read_again_later(step.now),
                Ok(()) => job.group = ReadState::Done { began, answered: step.now },
                Err(error) => stumble(job, error, error.is_passing(), step),
            }
        }
    }

    pub fn launches_read(&mut self, purpose: Purpose, error: Option<&CloudError>, step: &mut Step) {
        for job in
            self.jobs.iter_mut().filter(|job| job.launches == ReadState::Asked && job.launches_purpose() == purpose)
        {
            match error {
                None => job.launches = ReadState::Done { began: step.now, answered: step.now },
                Some(error) if job.lowers() && !matches!(error.kind, ErrorKind::Denied | ErrorKind::NotFound) => {
                    stumble(job, error, error.is_passing(), step);
                }
                Some(_) => job.launches = ReadState::Unreadable,
            }
        }
    }

    /// One instance that has left since our read fails the whole call, so any failure but a denial is tried again.
    pub fn protection_failed(&mut self, error: &CloudError, step: &mut Step) {
        let waits = |job: &&mut Job| {
            job.may_leave_too_little_room() && job.resize == Resize::Unsent && error.kind != ErrorKind::Denied
        };
        for job in self.jobs.iter_mut().filter(waits) {
            stumble(job, error, true, step);
        }
    }

    pub fn note_sent(&mut self, plan: &Plan, write: WriteId, state: &mut GroupState) {
        for job in self.jobs.iter_mut().filter(|job| plan.is_for(job.call)) {
            job.resize = Resize::Pending(write);
            if let Task::GiveBack(ids) = &job.task {
                state.give_up(ids);
            }
        }
    }

    pub fn note_launching(&mut self, call: Option<CallId>, nodes: u32) {
        if let Some((increase, resize)) = self.increase_of(call) {
            increase.nodes = increase.nodes.saturating_sub(nodes);
            *resize = Resize::Launching;
        }
    }

    /// Returns whether the request was still waiting.
    pub fn launch_refused(&mut self, call: Option<CallId>, nodes: u32, error: &CloudError, now: Instant) -> bool {
        let Some((increase, resize)) = self.increase_of(call) else { return false };
        increase.nodes += nodes;
        *resize = Resize::Unsent;
        self.jobs.iter_mut().filter(|job| Some(job.call) == call).for_each(|job| job.resize_failed(error, now));
        true
    }

    /// Returns the nodes that were still to be launched, which would fail too.
    pub fn launch_fell_short(&mut self, call: Option<CallId>) -> u32 {
        self.increase_of(call).map_or(0, |(increase, _)| std::mem::take(&mut increase.nodes))
    }

    fn increase_of(&mut self, call: Option<CallId>) -> Option<(&mut Increase, &mut Resize)> {
        match self.jobs.iter_mut().find(|job| Some(job.call) == call)? {
            Job { task: Task::Increase(increase), resize, .. } => Some((increase, resize)),
            _ => None,
        }
    }

    /// Goes on as if `plan` had been carried out.
    pub fn pretend(&mut self, plan: &Plan) {
        for job in &mut self.jobs {
            if let Task::Terminate { targets, .. } = &mut job.task {
                targets.retain(|target| plan.write.instance() != Some(&target.instance));
            } else if plan.is_for(job.call) {
                job.finish(None);
            }
        }
    }

    pub fn write_failed(&mut self, order: &Order, error: &CloudError, now: Instant) {
        for job in &mut self.jobs {
            if job.resize == Resize::Pending(order.id) {
                job.resize_failed(error, now);
            }
            if let Some(instance) = order.write.instance() {
                job.terminate_failed(instance, error, now);
            }
        }
    }

    pub fn note_settled(&mut self, settled: &Settled, offers: &mut Offers) {
        for job in self.jobs.iter_mut().filter(|job| job.resize == Resize::Pending(settled.write)) {
            job.resize = if settled.happened { Resize::Done } else { Resize::Unsent };
            // A caller that has left takes its increase to have failed, and may ask again.
            let is_expected = settled.happened && !job.has_left && job.rpc == Rpc::IncreaseSize;
            if let (Task::Increase(increase), true) = (&job.task, is_expected) {
                offers.expect(&increase.part, increase.nodes);
            }
        }
    }
}

fn stumble(job: &mut Job, error: &CloudError, may_pass: bool, step: &mut Step) {
    if job.stumble(error, may_pass, step.now) {
        step.decide(Decision::ReadFailed { rpc: job.rpc, error: error.clone() });
    }
}

fn refuse(job: &mut Job, reason: Refusal, state: &GroupState, step: &mut Step) {
    let instances = match &job.task {
        Task::Terminate { targets, .. } => targets.iter().map(|target| target.instance.clone()).collect(),
        _ => Vec::new(),
    };
    step.decide(Decision::Refused { about: job.subject(instances, state), reason: reason.clone() });
    // A placeholder that cannot be given back is no reason to fail: the autoscaler would only ask again.
    let is_a_failure = !matches!(job.task, Task::GiveBack(_));
    job.finish(is_a_failure.then(|| reason.into()));
}
