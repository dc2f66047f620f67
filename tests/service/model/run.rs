//! Plays one history, and judges it by what happened inside AWS.
//!
//! AWS has no conditional write. So a write may be wrong, but only about
//! something that happened in the *window*: after the state that our last read
//! showed. With no slow or lagging call, the window has no length at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use asg_provider::testkit::{
    fleet::{
        group::{Group, Lifecycle},
        ledger::UNCONFIRMED_FOR,
    },
    scaler,
    sim::{SET_DESIRED, Sim, faults::Fault, world::Record},
};
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use super::{
    history::{Company, Event, History, PLAIN, Rpc, Step, WEIGHTED},
    wire_tap::{Defect, WireTap},
};
use crate::{
    harness::{Harness, seconds, settings},
    support::fleet::{NO_CAPACITY, fixture, group, mixed},
};

/// Fewer than a restore has tries.
const MAX_QUEUED_FAULTS: usize = 3;
const LONGER_THAN_ANY_CALL: Duration = Duration::from_secs(45);

type Verdict = Result<(), String>;

macro_rules! require {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(format!($($message)*));
        }
    };
}

struct Run {
    service: Harness,
    tap: Arc<WireTap>,
    defect: Option<Defect>,
    scaler: scaler::Settings,
    window: Duration,
    /// By group: every id that it has listed, oldest first.
    listed: BTreeMap<&'static str, Vec<String>>,
    vanished_placeholders: BTreeSet<String>,
    named: BTreeSet<String>,
    terminated: BTreeSet<String>,
    /// By group: when someone else last changed its size or took an instance.
    meddled: BTreeMap<&'static str, Instant>,
    /// AWS has a reason of its own to terminate an instance of the plain group.
    scale_in_is_excused: bool,
    a_resize_may_have_failed: bool,
}

pub async fn check(history: &History, defect: Option<Defect>) -> Verdict {
    let mut types = [("m5.large", Some(2)), ("m5.xlarge", Some(4))];
    types.rotate_left(history.launches_large_first.into());
    let nodes = (history.running + history.missing).max(history.min);
    let plain = Group { min: history.min, max: 12, ..group(PLAIN, nodes, history.running) };
    let weighted =
        mixed(Group { min: history.min, max: 24, ..group(WEIGHTED, nodes * 2, history.running) }, &types, 100);
    let sim = Sim::new(fixture([plain, weighted]), None);
    let (tap, scaler) =
        (WireTap::new(&sim, defect), scaler::Settings { protect_instances: history.protects, dry_run: false });
    let mut run = Run {
        service: Harness::through(tap.clone(), &sim, settings(), scaler).synced().await,
        tap,
        defect,
        scaler,
        window: Duration::ZERO,
        listed: BTreeMap::new(),
        vanished_placeholders: BTreeSet::new(),
        named: BTreeSet::new(),
        terminated: BTreeSet::new(),
        meddled: BTreeMap::new(),
        scale_in_is_excused: false,
        a_resize_may_have_failed: false,
    };
    run.check_answers().await?;
    for step in &history.steps {
        // Keeps one step's events out of the next step's window.
        sleep(Duration::from_millis(10)).await;
        let played = run.play(step).await;
        run.check_effects().await.and(played)?;
        run.check_answers().await?;
    }
    run.check_convergence().await
}

impl Run {
    async fn play(&mut self, step: &Step) -> Verdict {
        match step {
            Step::Call { rpc, fault, company } => {
                if let Some((operation, fault)) = fault {
                    self.inject(operation, *fault);
                }
                match company {
                    None => return self.call_alone(rpc).await,
                    Some(company) => self.call_with(rpc, company).await,
                }
            }
            Step::Outside(event) => {
                self.note(event, false);
                happen(&self.service, event);
            }
            Step::Inject(operation, fault) => self.inject(operation, *fault),
            Step::Wait(time) => sleep(*time).await,
            Step::Restart => self.restart().await,
        }
        Ok(())
    }

    fn inject(&mut self, operation: &'static str, fault: Fault) {
        let mut faults = self.service.sim.faults();
        if faults.queued() < MAX_QUEUED_FAULTS {
            faults.once(operation, fault);
            self.a_resize_may_have_failed |= operation == SET_DESIRED && matches!(fault, Fault::Fail(_));
            if let Fault::Lag(time) | Fault::Stall(time) | Fault::DelayReply(time) = fault {
                self.window += time;
            }
        }
    }

    fn note(&mut self, event: &Event, during_a_call: bool) {
        if let Event::OtherWriter(group, _) | Event::SpotReclaim(group, _) = event {
            self.meddled.insert(group, Instant::now());
            let unseen = during_a_call || !self.window.is_zero() || self.service.sim.faults().queued() > 0;
            self.scale_in_is_excused |= *group == PLAIN && (unseen || matches!(event, Event::OtherWriter(..)));
        }
    }

    async fn restart(&mut self) {
        self.tap.crash();
        let sim = Arc::clone(&self.service.sim);
        self.tap = WireTap::new(&sim, self.defect);
        self.service = Harness::through(self.tap.clone(), &sim, settings(), self.scaler);
        while self.service.refresh().await.is_err() {}
    }

    fn ids_for(&mut self, rpc: &Rpc) -> Vec<String> {
        let Rpc::Delete { group, picks, stray } = rpc else { return Vec::new() };
        let known = &self.listed[group];
        let mut ids: Vec<String> =
            picks.iter().filter_map(|pick| known.iter().rev().cycle().nth(*pick).cloned()).collect();
        self.named.extend(ids.iter().map(|id| instance_in(id).to_owned()));
        let other = if *group == PLAIN { WEIGHTED } else { PLAIN };
        ids.extend(self.listed[other].first().filter(|_| *stray).cloned());
        ids
    }

    async fn call_with(&mut self, rpc: &Rpc, company: &Company) {
        let second = if let Company::Another(other) = company { other } else { rpc };
        let (ids, second_ids) = (self.ids_for(rpc), self.ids_for(second));
        let call = send(&self.service, rpc, &ids);
        match company {
            Company::Repeat | Company::Another(_) => drop(tokio::join!(call, send(&self.service, second, &second_ids))),
            Company::Event(after, event) => {
                let _ = tokio::join!(call, async {
                    sleep(*after).await;
                    happen(&self.service, event);
                });
                self.note(event, true);
            }
            Company::HangUp(after) => {
                if timeout(*after, call).await.is_err() {
                    sleep(LONGER_THAN_ANY_CALL).await;
                }
            }
        }
    }

    /// With nothing else going on, a call must do exactly what it says.
    async fn call_alone(&mut self, rpc: &Rpc) -> Verdict {
        let (Rpc::Increase(group, _) | Rpc::Decrease(group, _) | Rpc::Delete { group, .. }) = *rpc;
        let (ids, before, began) = (self.ids_for(rpc), self.service.in_aws(group), Instant::now());
        let result = send(&self.service, rpc, &ids).await;
        let after = self.service.in_aws(group);
        let quiet_for = self.service.sim.world().current(group).unwrap().quiet_for();
        // Another writer who sets the very size that we failed to set cannot be told from us, and may get a restore.
        let may_be_mistaken_for_us = self.a_resize_may_have_failed
            && self.meddled.get(group).is_some_and(|at| began.saturating_duration_since(*at) < UNCONFIRMED_FOR);
        if group != PLAIN || may_be_mistaken_for_us || quiet_for <= began.elapsed() + self.window {
            return Ok(());
        }
        match (rpc, result) {
            (_, Err(Code::FailedPrecondition)) => {
                require!(after.desired == before.desired, "refused, yet changed: {rpc:?}");
            }
            (Rpc::Increase(_, delta), Ok(())) => {
                require!(
                    after.desired == before.desired + *delta as u32,
                    "a write was undone: {} + {delta} gave {}",
                    before.desired,
                    after.desired
                );
                require!(self.service.target(group).await == Ok(after.desired as i32), "the increase does not show");
            }
            (Rpc::Decrease(_, delta), Ok(())) => {
                require!(
                    after.desired < before.desired && before.desired - after.desired <= delta.unsigned_abs(),
                    "wrong decrease"
                );
            }
            (Rpc::Delete { .. }, Ok(())) => {
                let distinct: BTreeSet<&str> = ids.iter().map(|id| instance_in(id)).collect();
                require!(distinct.iter().all(|id| after.live_instance(id).is_none()), "a deleted node lives on");
                require!(before.desired <= after.desired + distinct.len() as u32, "lowered by more than was named");
            }
            _ => {}
        }
        Ok(())
    }

    async fn check_effects(&mut self) -> Verdict {
        let mut to_restore = Vec::new();
        let records = std::mem::take(&mut self.service.sim.world().log);
        for record in records {
            match record {
                Record::Terminated(id) => {
                    require!(self.named.contains(&*id), "terminated {id}, which nobody named");
                    require!(self.terminated.insert(id.to_string()), "counted down twice: {id}");
                    to_restore.clear();
                }
                Record::Resized { group, from, to, committed, quiet_for } if to < from && u64::from(to) < committed => {
                    require!(
                        quiet_for <= self.window,
                        "cut below its members and launches: {group} {from} -> {to} < {committed}"
                    );
                    self.scale_in_is_excused |= &*group == PLAIN;
                    to_restore.push((group, committed.min(from.into())));
                }
                Record::Resized { .. } => {}
                Record::ScaledIn(group, victim) => {
                    // In a weighted group, AWS also replaces small instances with large ones by itself.
                    require!(
                        &*group == WEIGHTED || self.scale_in_is_excused,
                        "AWS had to pick a victim: {}",
                        victim.id
                    );
                    to_restore.clear();
                }
            }
        }
        // What we cut in the window, we must put back, unless someone else's write was what we missed.
        for (group, needed) in to_restore.into_iter().filter(|(group, _)| !self.meddled.contains_key(&**group)) {
            sleep(LONGER_THAN_ANY_CALL).await;
            let desired = self.service.in_aws(&group).desired;
            require!(u64::from(desired) >= needed, "a launch slipped in and {group} stayed at {desired}, not {needed}");
        }
        Ok(())
    }

    async fn check_answers(&mut self) -> Verdict {
        let _ = self.service.refresh().await;
        for group in [PLAIN, WEIGHTED] {
            let ((min, target, max), ids) = (self.service.size(group).await, self.service.ids(group).await);
            require!(0 <= min && min <= target && target <= max, "{group} reports {min} <= {target} <= {max}");
            let known = self.listed.entry(group).or_default();
            for id in &ids {
                require!(
                    self.service.look_up(id).await.as_deref() == Ok(group),
                    "{id} is listed, and does not resolve"
                );
                require!(!self.vanished_placeholders.contains(id), "{id} was used again");
                if !known.contains(id) {
                    known.push(id.clone());
                }
            }
            self.vanished_placeholders
                .extend(known.iter().filter(|id| id.contains("placeholder") && !ids.contains(id)).cloned());
        }
        Ok(())
    }

    async fn check_convergence(&mut self) -> Verdict {
        self.service.sim.faults().clear();
        sleep(seconds(40)).await;
        self.check_effects().await?;
        let (view, truth) = (self.service.inventory.group(PLAIN).unwrap(), self.service.in_aws(PLAIN));
        require!(
            view.size.target + view.hidden == truth.desired,
            "the target is {} and AWS has {}",
            view.size.target,
            truth.desired
        );
        require!(view.group.live().count() == truth.live().count(), "the members differ from AWS's");
        Ok(())
    }
}

fn instance_in(provider_id: &str) -> &str {
    if provider_id.contains("placeholder") { provider_id } else { provider_id.rsplit('/').next().unwrap() }
}

async fn send(service: &Harness, rpc: &Rpc, ids: &[String]) -> Result<(), Code> {
    match rpc {
        Rpc::Increase(group, delta) => service.increase(group, *delta).await,
        Rpc::Decrease(group, delta) => service.decrease(group, *delta).await,
        Rpc::Delete { group, .. } => service.delete(group, ids).await,
    }
}

fn happen(service: &Harness, event: &Event) {
    match *event {
        Event::AwsSteps(group) => service.aws_steps(group, 1),
        Event::LaunchesFail(group, fail) => {
            service.sim.world().disturb(group, |found| found.failure = fail.then(|| NO_CAPACITY.into()));
        }
        Event::SpotReclaim(group, pick) => service.change_in_aws(group, |group| {
            if let Some(instance) = group.instances.get_mut(pick) {
                instance.state = Lifecycle::Terminating;
            }
        }),
        Event::OtherWriter(group, desired) => {
            service.change_in_aws(group, |group| group.desired = desired.max(group.min));
        }
        Event::SuspendLaunch(group, suspend) => {
            service.change_in_aws(group, |group| {
                group.suspended = suspend.then(|| "Launch".to_owned()).into_iter().collect();
            });
        }
    }
}
