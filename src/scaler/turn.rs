//! One request's turn at a group: read, plan, write, and check.

use std::{collections::HashSet, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::OwnedMutexGuard,
    time::{sleep, sleep_until, timeout},
};
use tracing::{error, info, warn};

use super::{Caller, ScaleError, Scaler, log_refusal, request::Request};
use crate::{
    fleet::{
        cloud::{CloudError, CloudResult, ErrorKind, RequestId, Urgency},
        group::InstanceId,
        ledger::{READ_LAG, Write},
        plan::{self, BeforeLowering},
        state::{GroupState, Moment, Observed},
    },
    inventory::{Slot, notices::Happening},
};

const REREAD_AFTER: Duration = Duration::from_millis(400);
const MAX_RECOUNTS: usize = 2;
const THROTTLED_RETRIES: usize = 3;
/// A restore stands between AWS and a healthy node, so it is tried harder.
const RESTORE_RETRIES: usize = 8;

type Outcome<T = ()> = Result<T, ScaleError>;

pub struct Turn {
    scaler: Scaler,
    slot: Arc<Slot>,
    rpc: &'static str,
    _exclusive: OwnedMutexGuard<()>,
}

/// What a plan needs of the read before it.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    /// The plan depends on the exact size, so the read must show all our earlier writes.
    Exact,
    /// If the read lags, our own record of those writes will do.
    NoDoubt,
}

/// Which step of a request a write is: the reason in its log line.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Asked,
    Restore,
}

impl Turn {
    pub async fn take(scaler: Scaler, slot: Arc<Slot>, rpc: &'static str) -> Self {
        Self { _exclusive: slot.take_turn().await, scaler, slot, rpc }
    }

    pub async fn carry_out(self, request: Request, caller: Caller) -> Outcome {
        sleep_until(self.scaler.may_write_at).await;
        // A throttled write did not happen. It is planned again from a new read, never just resent.
        let mut pauses = pauses(THROTTLED_RETRIES);
        loop {
            let outcome = match &request {
                Request::Increase(nodes) => self.increase(*nodes).await,
                Request::Decrease(nodes) => self.decrease(*nodes).await,
                Request::Delete { instances, placeholders } => self.delete(instances, placeholders, &caller).await,
            };
            match (&outcome, pauses.next()) {
                (Err(ScaleError::Aws(error)), Some(pause)) if error.kind == ErrorKind::Throttled => sleep(pause).await,
                _ => return outcome,
            }
        }
    }

    async fn increase(&self, nodes: u32) -> Outcome {
        self.read(Need::Exact).await?;
        self.write(self.plan(|state| plan::increase(state, nodes))?, Step::Asked).await
    }

    async fn decrease(&self, nodes: u32) -> Outcome {
        let under_way = self.read_for_lowering().await?;
        let failed = self
            .slot
            .view()
            .placeholders
            .iter()
            .filter(|entry| entry.failure.is_some())
            .map(|entry| entry.id.clone())
            .collect();
        self.change(|state| state.give_up(&failed));
        self.lower(self.plan(|state| plan::lower(state, nodes, under_way))?).await
    }

    async fn delete(&self, instances: &[InstanceId], placeholders: &HashSet<Arc<str>>, caller: &Caller) -> Outcome {
        let outcome = async {
            self.terminate(instances.to_vec(), caller).await?;
            self.give_back(placeholders).await
        };
        match outcome.await {
            // Its nodes went with it.
            Err(ScaleError::UnknownGroup) => Ok(()),
            other => other,
        }
    }

    async fn terminate(&self, mut remaining: Vec<InstanceId>, caller: &Caller) -> Outcome {
        let mut has_begun = false;
        while !remaining.is_empty() {
            // AWS checks one terminate against the minimum itself. A batch, only we can refuse whole.
            self.read(if remaining.len() == 1 { Need::NoDoubt } else { Need::Exact }).await?;
            let mut writes = self.plan(|state| plan::terminations(state, &remaining))?.into_iter();
            let Some(next) = writes.next() else { break };
            remaining = writes.filter_map(|write| write.instance().cloned()).collect();
            if !std::mem::replace(&mut has_begun, true) && caller.has_given_up() {
                self.decline(
                    next.instance().map_or("", |id| id),
                    "the autoscaler gave up waiting, and may be using the node again",
                );
                break;
            }
            self.write(next, Step::Asked).await?;
        }
        Ok(())
    }

    /// A placeholder that cannot be given back is no reason to fail: the autoscaler would only ask again.
    async fn give_back(&self, placeholders: &HashSet<Arc<str>>) -> Outcome {
        if placeholders.is_empty() || self.change(|state| state.give_up(placeholders)) == 0 {
            return Ok(());
        }
        let under_way = self.read_for_lowering().await?;
        let listed = self.change(|state| state.give_up(placeholders));
        match self.plan(|state| plan::lower(state, listed, under_way)) {
            _ if listed == 0 => {}
            Ok(write) => self.lower(write).await?,
            Err(refusal) => self.decline("", &format!("placeholders cannot be given back: {refusal}")),
        }
        if !self.scaler.settings.dry_run {
            self.change(GroupState::hide_unwanted);
        }
        Ok(())
    }

    /// AWS has no conditional write, so a launch can begin between our read and this write.
    async fn lower(&self, write: Write) -> Outcome {
        let before = self.plan(BeforeLowering::of);
        let outcome = self.write(write, Step::Asked).await;
        let may_have_happened = match &outcome {
            Ok(()) => !self.scaler.settings.dry_run,
            Err(error) => matches!(error, ScaleError::Aws(error) if error.kind == ErrorKind::Unknown),
        };
        if may_have_happened {
            self.undo_any_harm(before).await;
            let (scaler, slot, rpc) = (self.scaler.clone(), Arc::clone(&self.slot), self.rpc);
            // The list of launches can lag too, so look once more when it must have caught up.
            self.scaler.writes.spawn(async move {
                sleep(READ_LAG).await;
                Self::take(scaler, slot, rpc).await.undo_any_harm(before).await;
            });
        }
        outcome
    }

    async fn undo_any_harm(&self, before: BeforeLowering) {
        let mut pauses = pauses(RESTORE_RETRIES);
        while let Err(ScaleError::Aws(failure)) = self.restore(before).await {
            let Some(pause) = pauses.next() else {
                let reason = failure.to_string();
                error!(
                    group = &*self.slot.name,
                    reason, "could not check that lowering the group left room for every launch"
                );
                return;
            };
            sleep(pause).await;
        }
    }

    async fn restore(&self, before: BeforeLowering) -> Outcome {
        // Members alone may already call for a restore, so unreadable launches do not hold it up.
        let under_way = self.read_with_launches().await?;
        if let Some(write) = self.plan(|state| plan::restore(state, *under_way.as_ref().unwrap_or(&0), before)) {
            self.write(write, Step::Restore).await?;
        }
        under_way.map(drop)
    }

    /// Returns how many launches are under way that the group does not list yet.
    async fn read_for_lowering(&self) -> Outcome<u32> {
        if self.scaler.settings.protect_instances {
            self.read(Need::NoDoubt).await?;
            self.scaler.protect_members(&self.slot.view()).await;
        }
        self.read_with_launches().await?
    }

    /// The inner result is the count of launches under way, if they could be read.
    async fn read_with_launches(&self) -> Outcome<Outcome<u32>> {
        let cloud = &self.scaler.inventory.cloud;
        let mut recounts = 0;
        loop {
            let earlier = self.plan(|state| Arc::clone(state.group()));
            // Launches first: one that lands between the two reads is then in at least one of them.
            let launches = match cloud.launches(&self.slot.name, Urgency::Write).await {
                Err(error) if matches!(error.kind, ErrorKind::Denied | ErrorKind::NotFound) => Ok(Vec::new()),
                answer => answer.map_err(|error| self.read_failed(error)),
            };
            if self.read_once().await? == Observed::Lagging {
                sleep(REREAD_AFTER).await;
                continue;
            }
            let under_way = launches.map(|launches| self.plan(|state| state.under_way(&launches, cloud.now())));
            // It may be in both. Counting it twice is safe, but would keep a node that nobody wants.
            let one_landed =
                self.plan(|state| state.group().live().any(|member| earlier.instance(&member.id).is_none()));
            if !(one_landed && matches!(under_way, Ok(1..))) || recounts == MAX_RECOUNTS {
                return Ok(under_way);
            }
            recounts += 1;
        }
    }

    /// Ends within the ledger's time for an unconfirmed write, after which any read is believed.
    async fn read(&self, need: Need) -> Outcome {
        while self.read_once().await? == Observed::Lagging && (need == Need::Exact || self.plan(GroupState::has_doubt))
        {
            sleep(REREAD_AFTER).await;
        }
        Ok(())
    }

    async fn read_once(&self) -> Outcome<Observed> {
        if self.slot.view().gone {
            return Err(ScaleError::UnknownGroup);
        }
        let inventory = &self.scaler.inventory;
        let began = Moment::at(inventory.cloud.now());
        let groups = inventory.cloud.groups_named(std::slice::from_ref(&self.slot.name), Urgency::Write).await;
        let group =
            groups.map_err(|error| self.read_failed(error))?.into_iter().find(|group| group.name == self.slot.name);
        let group = group.ok_or(ScaleError::UnknownGroup)?;
        Ok(inventory.update(&self.slot, |contents| contents.observe(group, began)))
    }

    fn read_failed(&self, error: CloudError) -> ScaleError {
        let (reason, request_id) = (error.to_string(), error.request_id.as_deref());
        warn!(group = &*self.slot.name, rpc = self.rpc, reason, request_id, "could not read the group for a write");
        error.into()
    }

    async fn write(&self, write: Write, step: Step) -> Outcome {
        let cloud = &self.scaler.inventory.cloud;
        if self.scaler.settings.dry_run {
            self.log(&write, step, &Ok(None));
            return Ok(());
        }
        self.change(|state| state.will_write(&write));
        let began = cloud.now();
        let answer = match &write {
            Write::Resize { to, .. } => cloud.set_desired(&self.slot.name, *to).await,
            Write::Terminate { instance, .. } => cloud.terminate(instance).await,
        };
        self.log(&write, step, &answer);
        match answer {
            Ok(_) => self.change(|state| state.wrote(write.clone(), began)),
            Err(error) if error.kind == ErrorKind::Unknown => self.find_out(&write, error).await?,
            // The instance went by itself since our read.
            Err(error) if error.kind == ErrorKind::NotFound && write.instance().is_some() => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if let Some(instance) = write.instance() {
            let happening = Happening::Terminated { group: self.slot.name.to_string(), instance: instance.to_string() };
            self.scaler.inventory.notices.publish(happening);
        }
        Ok(())
    }

    /// After a lost answer only a read can tell what happened. Sending the write again could count a node down twice.
    async fn find_out(&self, write: &Write, lost: CloudError) -> Outcome {
        self.change(|state| state.may_have_written(write.clone()));
        let _ = timeout(READ_LAG + REREAD_AFTER, self.read(Need::Exact)).await;
        if self.plan(|state| !state.has_doubt() && write.shows_in(state.group())) { Ok(()) } else { Err(lost.into()) }
    }

    fn log(&self, write: &Write, step: Step, answer: &CloudResult<RequestId>) {
        let (group, rpc, (desired_before, desired_after)) = (&*self.slot.name, self.rpc, write.desired());
        let instances = write.instance().map_or("", |id| &**id);
        match answer {
            Ok(request_id) => {
                let reason = match (step, write) {
                    (Step::Restore, _) => "a launch began while the group was lowered",
                    (Step::Asked, Write::Terminate { .. }) => "the autoscaler deleted the node",
                    (Step::Asked, _) if desired_after > desired_before => "the autoscaler asked for more nodes",
                    (Step::Asked, _) => "the autoscaler gave back nodes that had not launched",
                };
                let message = if self.scaler.settings.dry_run { "dry run: would write" } else { "wrote" };
                info!(
                    group,
                    rpc,
                    instances,
                    desired_before,
                    desired_after,
                    reason,
                    request_id = request_id.as_deref(),
                    "{message}"
                );
            }
            Err(error) => {
                let (reason, request_id) = (error.to_string(), error.request_id.as_deref());
                warn!(group, rpc, instances, desired_before, desired_after, reason, request_id, "write not confirmed");
            }
        }
    }

    fn decline(&self, instances: &str, reason: &str) {
        log_refusal(&self.scaler.inventory, &self.slot.name, self.rpc, instances, reason);
    }

    fn plan<T>(&self, planner: impl FnOnce(&GroupState) -> T) -> T {
        self.slot.inspect(|contents| planner(&contents.state))
    }

    fn change<T>(&self, change: impl FnOnce(&mut GroupState) -> T) -> T {
        self.scaler.inventory.update(&self.slot, |contents| change(&mut contents.state))
    }
}

fn pauses(count: usize) -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(2))
        .with_max_times(count)
        .with_jitter()
        .build()
}
