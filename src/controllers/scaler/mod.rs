//! Takes the autoscaler's requests to the groups' machines, and carries out what those decide.

mod executor;
mod replies;
mod request;
mod shared_reads;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};
use tracing::warn;

use self::replies::Replies;
pub use self::{executor::Executor, request::NamedNode};
use crate::{
    controllers::footprint::FootprintKeeper,
    group::machine::messages::Event,
    inventory::{Autoscaler, Freshness, Groups, Inventory, Slot},
    journal::Journal,
    model::{
        decision::{Decision, Subject},
        refusal::Refusal,
        write::{Ask, CallId, Request, Rpc, ScaleError},
    },
    ports::cloud::{AutoScaling, Writes},
    view::GroupView,
};

/// For a call with no deadline, or a longer one than this.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// Nothing is sent in the last fifth of a call's time, up to this, so that AWS's answer still reaches the caller.
const MOST_KEPT_FOR_THE_ANSWER: Duration = Duration::from_secs(3);
/// Inside the 30 s that Kubernetes allows a pod to stop.
const FINISH_WITHIN: Duration = Duration::from_secs(25);
const NODES_IN_A_LOG_LINE: usize = 20;

pub struct Scaler {
    groups: Arc<Groups>,
    freshness: Arc<Freshness>,
    autoscaler: Arc<Autoscaler>,
    journal: Arc<Journal>,
    replies: Arc<Replies>,
    is_stopping: AtomicBool,
}

/// Who asks, for which node group, and how long they will wait.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub group: &'a str,
    pub timeout: Option<Duration>,
}

impl Scaler {
    /// Nothing is written, or polled, unless the executor runs.
    pub fn new(
        inventory: &Inventory,
        reads: Arc<dyn AutoScaling>,
        writes: Arc<dyn Writes>,
        footprint: Arc<FootprintKeeper>,
    ) -> (Arc<Self>, Executor) {
        let replies = Arc::new(Replies::default());
        let executor = Executor::new(inventory, reads, writes, footprint, Arc::clone(&replies));
        let Inventory { groups, freshness, autoscaler, journal, .. } = inventory.clone();
        (
            Arc::new(Self { groups, freshness, autoscaler, journal, replies, is_stopping: AtomicBool::new(false) }),
            executor,
        )
    }

    pub async fn increase(&self, call: Call<'_>, delta: i32) -> Result<(), ScaleError> {
        self.submit(call, Rpc::IncreaseSize, &[], |view| request::increase(view, delta)).await
    }

    pub async fn decrease(&self, call: Call<'_>, delta: i32) -> Result<(), ScaleError> {
        self.submit(call, Rpc::DecreaseTargetSize, &[], |view| request::decrease(view, delta)).await
    }

    pub async fn delete(&self, call: Call<'_>, nodes: &[NamedNode]) -> Result<(), ScaleError> {
        let validate = |view: &GroupView| {
            let (ask, undrained) = request::delete(&self.groups, view.name(), nodes)?;
            for id in undrained {
                self.record_refusal(call.group, Rpc::DeleteNodes, vec![id], Refusal::Undrained);
            }
            Ok(ask)
        };
        self.submit(call, Rpc::DeleteNodes, nodes, validate).await
    }

    /// For a request of our own, in a whole group. Another process may have written until `took_over`.
    pub async fn for_a_drain(
        &self,
        group: &str,
        ask: Ask,
        took_over: Instant,
        timeout: Duration,
    ) -> Result<(), ScaleError> {
        let send_by = send_by(Some(timeout));
        let (slot, _) = self.find(group).await?;
        self.send(slot, |call| Request { call, rpc: Rpc::Drain, ask, send_by, took_over }).await
    }

    /// Lowers the group by what an earlier process has written off, as far as nothing has launched into that.
    pub async fn take_back(&self, group: &str, nodes: u32, took_over: Instant) -> Result<(), ScaleError> {
        let (slot, _) = self.find(group).await?;
        let (ask, send_by) = (Ask::Lower(nodes), send_by(None));
        self.send(slot, |call| Request { call, rpc: Rpc::WriteOff, ask, send_by, took_over }).await
    }

    /// Refuses new requests, and waits for the others and for the guards.
    pub async fn finish(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let limit = Instant::now() + FINISH_WITHIN;
        while !self.groups.busy().is_empty() && Instant::now() < limit {
            sleep(Duration::from_millis(50)).await;
        }
        for group in self.groups.busy() {
            warn!(group = &*group, "stopping before the group's last write has been checked in full");
        }
    }

    async fn submit(
        &self,
        call: Call<'_>,
        rpc: Rpc,
        nodes: &[NamedNode],
        validate: impl FnOnce(&GroupView) -> Result<Ask, Refusal>,
    ) -> Result<(), ScaleError> {
        let send_by = send_by(call.timeout);
        let took_over = self.autoscaler.note_call();
        let (slot, ask) =
            self.find(call.group).await.and_then(|(slot, view)| Ok((slot, validate(&view)?))).inspect_err(
                |refusal| {
                    let named =
                        nodes.iter().take(NODES_IN_A_LOG_LINE).map(|node| format!("{:.255}", node.provider_id).into());
                    self.record_refusal(call.group, rpc, named.collect(), refusal.clone());
                },
            )?;
        if rpc == Rpc::IncreaseSize {
            slot.note_scale_up();
        }
        self.send(slot, |call| Request { call, rpc, ask, send_by, took_over }).await
    }

    async fn send(&self, slot: Arc<Slot>, request: impl FnOnce(CallId) -> Request) -> Result<(), ScaleError> {
        let (call, reply) = self.replies.expect();
        self.groups.apply(&slot, Event::Asked(request(call)));
        let mut caller = Caller { groups: &self.groups, slot, waits_for: Some(call) };
        let result = reply.await;
        caller.waits_for = None;
        result.unwrap_or_else(|_| Err(shutting_down().into()))
    }

    async fn find(&self, group: &str) -> Result<(Arc<Slot>, Arc<GroupView>), Refusal> {
        self.freshness.first_sync().await.map_err(|cause| Refusal::NotReady(cause.to_string()))?;
        if self.is_stopping.load(Ordering::Relaxed) {
            return Err(shutting_down());
        }
        self.groups
            .get(group)
            .and_then(|view| Some((self.groups.slot(view.name())?, view)))
            .ok_or(Refusal::UnknownGroup)
    }

    fn record_refusal(&self, group: &str, rpc: Rpc, instances: Vec<Arc<str>>, reason: Refusal) {
        let about = Subject { rpc, instances, desired: self.groups.get(group).map(|view| view.group.desired) };
        self.journal.record(Some(format!("{group:.255}").into()), Decision::Refused { about, reason });
    }
}

fn send_by(timeout: Option<Duration>) -> Instant {
    let timeout = timeout.map_or(LONGEST_WAIT, |timeout| timeout.min(LONGEST_WAIT));
    Instant::now() + timeout.saturating_sub(MOST_KEPT_FOR_THE_ANSWER.min(timeout / 5))
}

fn shutting_down() -> Refusal {
    Refusal::NotReady("the service is shutting down".into())
}

/// A call's future is dropped when its caller hangs up. This tells the machine so, at once.
struct Caller<'a> {
    groups: &'a Groups,
    slot: Arc<Slot>,
    waits_for: Option<CallId>,
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.waits_for {
            self.groups.apply(&self.slot, Event::CallerLeft(call));
        }
    }
}
