//! Plans the requests that have their reads: what each would write now, or why it is refused.

use std::collections::HashSet;

use tokio::time::Instant;

use super::{
    job::{Context, Job, Target, Task},
    lowering,
    messages::{Purpose, Step},
    sender::Plan,
};
use crate::{
    group::{limits, offer::Offers, plan, state::GroupState},
    model::{
        group::{Instance, InstanceId},
        refusal::Refusal,
        write::{Reason, Rpc},
    },
};

/// What the requests wait for.
#[derive(Debug, Default)]
pub struct PendingWork {
    pub group: bool,
    pub launches: Vec<Purpose>,
    pub protection: bool,
    /// A resize has its reads. It is planned, as `resize`, once no other write is pending.
    pub resize_waits: bool,
    pub resize: Option<Plan>,
    pub terminates: Vec<Candidate>,
    /// The instances that earlier requests are going to terminate, and their weight.
    promised: HashSet<InstanceId>,
    promised_weight: u64,
    /// What is left of the group's surplus after those.
    surplus: Option<u32>,
    /// The nodes in `resize`, if more replacements can join it.
    replacements: Option<u32>,
}

/// An instance that may be terminated now.
#[derive(Debug)]
pub struct Candidate {
    pub instance: InstanceId,
    pub rpc: Rpc,
    /// What its terminate takes off the desired capacity.
    pub weight: u32,
    pub reason: Reason,
    pub is_early: bool,
}

impl PendingWork {
    /// Finishes a job that turns out to need no write.
    pub fn add(
        &mut self,
        job: &mut Job,
        state: &mut GroupState,
        offers: &mut Offers,
        context: Context,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        if let Task::Terminate { targets, .. } = &job.task {
            return self.add_terminates(job, targets, state, context, step);
        }
        if self.add_rider(job, state, step.now).is_some() {
            return Ok(());
        }
        if self.resize_waits || !state.ledger().is_quiet() || context.is_launching {
            self.resize_waits = true;
            return Ok(());
        }
        let plan = match &mut job.task {
            Task::Increase(increase) => increase.plan(state, offers, context, step)?,
            _ => lowering::plan(job, state, step.now)?,
        };
        match plan {
            None => job.finish(None),
            Some(_) if job.may_leave_too_little_room() && context.must_protect => self.protection = true,
            Some(plan) => {
                self.resize = Some(Plan { call: Some(job.call), is_early: job.is_early(), ..plan });
                self.replacements = shareable_nodes(job, state);
                self.resize_waits = true;
            }
        }
        Ok(())
    }

    /// AWS often reclaims many nodes at once, and the last must not wait for a write for each of the others.
    fn add_rider(&mut self, job: &Job, state: &GroupState, now: Instant) -> Option<()> {
        let nodes = self.replacements? + shareable_nodes(job, state)?;
        let resize = self.resize.as_mut()?;
        let raise = plan::increase(state, nodes, now).ok()?;
        (resize.write.to, resize.taking) = (raise.to?, raise.taking);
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
        let (ledger, usage) = (state.ledger(), state.usage(step.now));
        let lowest_size = ledger.after_pending().saturating_sub(ledger.desired() - ledger.at_least());
        let mut surplus = self.surplus.unwrap_or(usage.all().saturating_sub(lowest_size));
        // To lower a group that has a surplus would keep that surplus, for AWS to pick another victim from.
        let mut decrement = |target: &Target, member: &Instance| {
            if usage.has_a_victim(surplus) || target.reason == Reason::Retired {
                surplus = surplus.saturating_sub(state.weight(member));
                return 0;
            }
            state.weight(member)
        };
        let weights: Vec<u32> = members.iter().map(|(target, member)| decrement(target, member)).collect();
        let weight: u64 = weights.iter().copied().map(u64::from).sum();
        let left = u64::from(ledger.after_pending()).saturating_sub(self.promised_weight + weight);
        if weight > 0 && left < context.min {
            return Err(Refusal::BelowMin { count: members.len(), min: limits::allowed(state).min });
        }
        self.promised_weight += weight;
        self.surplus = Some(surplus);
        for ((target, member), weight) in members.into_iter().zip(weights) {
            self.promised.insert(member.id.clone());
            // AWS would not find one that it has yet to list, and we would take it for gone.
            if !state.is_unlisted(&member.id) && step.has_reached(target.not_before) {
                self.terminates.push(Candidate {
                    instance: member.id.clone(),
                    rpc: job.rpc,
                    weight,
                    reason: target.reason,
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
