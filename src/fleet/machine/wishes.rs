//! Plans the requests that have their reads: what each would write now, or why it is refused.

use std::collections::HashSet;

use tokio::time::Instant;

use super::{
    job::{Context, Job, Look, Target, Task},
    messages::Step,
    sender::Plan,
};
use crate::fleet::{
    group::{Instance, InstanceId, Lifecycle},
    plan::{self, Refusal},
    state::GroupState,
    write::{Reason, Write},
};

/// What the requests wait for.
#[derive(Debug, Default)]
pub struct Wishes {
    pub group: bool,
    pub launches: bool,
    pub protection: bool,
    /// A resize has its reads. It is planned, as `resize`, once no other write is pending.
    pub resize_waits: bool,
    pub resize: Option<Plan>,
    pub terminates: Vec<Candidate>,
    /// The instances that earlier requests are going to terminate, and their weight.
    promised: HashSet<InstanceId>,
    promised_weight: u64,
}

/// An instance that may be terminated now.
#[derive(Debug)]
pub struct Candidate {
    pub instance: InstanceId,
    pub weight: u32,
    pub lifecycle: Lifecycle,
    pub was_busy: bool,
    pub send_by: Instant,
    pub is_early: bool,
}

impl Wishes {
    pub fn add(&mut self, job: &Job, state: &GroupState, context: Context, step: &mut Step) -> Result<(), Refusal> {
        let (to, reason) = match &job.task {
            Task::Terminate { targets, .. } => return self.add_terminates(job, targets, state, context, step),
            _ if self.resize_waits || !state.ledger().is_quiet() => {
                self.resize_waits = true;
                return Ok(());
            }
            Task::Increase(nodes) => (increase(job, state, *nodes)?, Reason::MoreNodes),
            Task::Decrease(nodes) => (lower(job, state, *nodes, context)?, Reason::GivenBack),
            Task::GiveBack(ids) => {
                let listed = state.placeholders().listed().iter().filter(|entry| ids.contains(&entry.id)).count();
                (lower(job, state, listed as u32, context)?, Reason::GivenBack)
            }
        };
        if reason == Reason::GivenBack && context.must_protect {
            self.protection = true;
            return Ok(());
        }
        let write = Write { from: state.ledger().desired(), to, instances: Vec::new(), reason, rpc: job.rpc };
        self.resize = Some(Plan { write, call: Some(job.call), is_early: job.is_early() });
        self.resize_waits = true;
        Ok(())
    }

    /// AWS checks each call against the minimum. A request, only we can refuse whole.
    fn add_terminates(
        &mut self,
        job: &Job,
        targets: &[Target],
        state: &GroupState,
        context: Context,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        let is_new = |target: &&Target| {
            !self.promised.contains(&target.instance) && state.ledger().stage_of(&target.instance).is_none()
        };
        let members: Vec<(&Target, &Instance)> = targets
            .iter()
            .filter(is_new)
            .filter_map(|target| Some((target, state.group().live_instance(&target.instance)?)))
            .collect();
        let weight: u64 = members.iter().map(|(_, member)| u64::from(state.weight(member))).sum();
        let left = u64::from(state.ledger().after_pending()).saturating_sub(self.promised_weight + weight);
        if !members.is_empty() && left < context.min {
            return Err(Refusal::BelowMin { count: members.len(), min: state.size().min });
        }
        self.promised_weight += weight;
        for (target, member) in members {
            self.promised.insert(member.id.clone());
            if step.has_reached(target.not_before) {
                self.terminates.push(Candidate {
                    instance: member.id.clone(),
                    weight: state.weight(member),
                    lifecycle: member.state,
                    was_busy: target.times_busy > 0,
                    send_by: job.send_by,
                    is_early: job.is_early(),
                });
            }
        }
        Ok(())
    }
}

fn increase(job: &Job, state: &GroupState, nodes: u32) -> Result<u32, Refusal> {
    let to = plan::increase(state, nodes)?;
    if !job.is_early() {
        return Ok(to);
    }
    // Launches beyond the size that we read betray a raise by the last process.
    let sizing = state.sizing();
    let unexplained =
        sizing.committed_at_least(state.under_way()).saturating_sub(sizing.committed_at_least(0).max(sizing.desired));
    Ok(plan::units((u64::from(to) + unexplained).min(sizing.max)))
}

fn lower(job: &Job, state: &GroupState, nodes: u32, context: Context) -> Result<u32, Refusal> {
    let known = plan::lower(state, nodes, state.under_way())?;
    if job.launches != Look::Unreadable {
        return Ok(known);
    }
    plan::lower(state, nodes, state.may_be_under_way(context.now)).map_err(|_| Refusal::LaunchesUnknown)
}
