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
    offer::Offers,
    plan::{self, Refusal},
    state::GroupState,
    write::{Reason, Rpc, Write},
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
    /// The nodes in `resize`, if more replacements can join it.
    replacements: Option<u32>,
}

/// An instance that may be terminated now.
#[derive(Debug)]
pub struct Candidate {
    pub instance: InstanceId,
    pub rpc: Rpc,
    pub weight: u32,
    pub lifecycle: Lifecycle,
    pub was_busy: bool,
    pub send_by: Instant,
    pub is_early: bool,
}

impl Wishes {
    /// Finishes a job that turns out to need no write.
    pub fn add(
        &mut self,
        job: &mut Job,
        state: &GroupState,
        offers: &mut Offers,
        context: Context,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        if let Task::Terminate { targets, .. } = &job.task {
            return self.add_terminates(job, targets, state, context, step);
        }
        if self.add_rider(job, state).is_some() {
            return Ok(());
        }
        if self.resize_waits || !state.ledger().is_quiet() || context.is_launching {
            self.resize_waits = true;
            return Ok(());
        }
        let (is_early, call) = (job.is_early(), Some(job.call));
        let write = match &mut job.task {
            Task::Increase(increase) => increase.plan(is_early, state, offers, context, step)?,
            _ => Some(lower(job, state, context)?),
        };
        match write {
            None => job.finish(None),
            Some(_) if job.may_leave_too_little_room() && context.must_protect => self.protection = true,
            Some(write) => {
                self.resize = Some(Plan { write, call, riders: Vec::new(), is_early });
                self.replacements = shareable_nodes(job, state);
                self.resize_waits = true;
            }
        }
        Ok(())
    }

    /// AWS often reclaims many nodes at once, and the last must not wait for a write for each of the others.
    fn add_rider(&mut self, job: &Job, state: &GroupState) -> Option<()> {
        let nodes = self.replacements? + shareable_nodes(job, state)?;
        let resize = self.resize.as_mut()?;
        resize.write.to = plan::increase(state, nodes).ok()?;
        resize.riders.push(job.call);
        self.replacements = Some(nodes);
        Some(())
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
            // AWS would not find one that it has yet to list, and we would take it for gone.
            if !state.is_unlisted(&member.id) && step.has_reached(target.not_before) {
                self.terminates.push(Candidate {
                    instance: member.id.clone(),
                    rpc: job.rpc,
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

fn shareable_nodes(job: &Job, state: &GroupState) -> Option<u32> {
    match &job.task {
        Task::Increase(increase) if !job.is_early() => increase.shareable_nodes(state),
        _ => None,
    }
}

fn lower(job: &Job, state: &GroupState, context: Context) -> Result<Write, Refusal> {
    let nodes = match &job.task {
        Task::Decrease(nodes) => *nodes,
        Task::GiveBack(ids) => {
            state.placeholders().listed().iter().filter(|entry| ids.contains(&entry.id)).count() as u32
        }
        Task::Increase(_) | Task::Terminate { .. } => 0,
    };
    let mut to = plan::lower(state, nodes, state.under_way_at_most())?;
    if job.launches == Look::Unreadable {
        to = plan::lower(state, nodes, state.may_be_under_way(context.now)).map_err(|_| Refusal::LaunchesUnknown)?;
    }
    Ok(Write::resize(state.ledger().desired(), to, Reason::GivenBack, job.rpc))
}
