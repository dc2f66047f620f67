//! Carries out resizes: one at a time per group, groups side by side.

mod protection;
mod request;
mod turn;

use std::{sync::Arc, time::Duration};

use tokio::{runtime::Handle, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::warn;

pub use self::request::NamedNode;
use self::{request::Request, turn::Turn};
use crate::{
    fleet::{cloud::CloudError, ledger::READ_LAG, plan::Refusal},
    inventory::{Inventory, Unavailable},
};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ScaleError {
    #[error("{0}")]
    BadDelta(String),
    #[error("no managed group has this name")]
    UnknownGroup,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error(transparent)]
    Aws(#[from] CloudError),
    #[error("the service is shutting down")]
    ShuttingDown,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub dry_run: bool,
    pub protect_instances: bool,
}

#[derive(Clone)]
pub struct Scaler {
    inventory: Arc<Inventory>,
    settings: Settings,
    /// Writes run here, apart from whoever asked for them.
    runtime: Handle,
    writes: TaskTracker,
    /// Until then, a read may lack a write by the process before us.
    may_write_at: Instant,
}

impl Scaler {
    /// Call this on the runtime that is to do the writing.
    pub fn new(inventory: Arc<Inventory>, settings: Settings) -> Self {
        Self {
            inventory,
            settings,
            runtime: Handle::current(),
            writes: TaskTracker::new(),
            may_write_at: Instant::now() + READ_LAG,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        self.settings.dry_run
    }

    pub async fn increase(&self, group: &str, delta: i32) -> Result<(), ScaleError> {
        self.submit(group, "IncreaseSize", &[], || request::increase(&self.inventory, group, delta)).await
    }

    pub async fn decrease(&self, group: &str, delta: i32) -> Result<(), ScaleError> {
        self.submit(group, "DecreaseTargetSize", &[], || request::decrease(delta)).await
    }

    pub async fn delete(&self, group: &str, nodes: &[NamedNode]) -> Result<(), ScaleError> {
        self.submit(group, "DeleteNodes", nodes, || request::delete(&self.inventory, group, nodes)).await
    }

    /// Refuses new writes, and waits for those that have begun.
    pub async fn finish(&self) {
        self.writes.close();
        self.writes.wait().await;
    }

    async fn submit(
        &self,
        group: &str,
        rpc: &'static str,
        nodes: &[NamedNode],
        validate: impl FnOnce() -> Result<Request, ScaleError>,
    ) -> Result<(), ScaleError> {
        let result = self.carry_out(group, rpc, validate).await;
        // A write that AWS failed has its own line already.
        if let Some(error) = result.as_ref().err().filter(|error| !matches!(error, ScaleError::Aws(_))) {
            let instances: Vec<&str> = nodes.iter().take(20).map(|node| node.provider_id.as_str()).collect();
            log_refusal(&self.inventory, group, rpc, &instances.join(","), &error.to_string());
        }
        result
    }

    async fn carry_out(
        &self,
        group: &str,
        rpc: &'static str,
        validate: impl FnOnce() -> Result<Request, ScaleError>,
    ) -> Result<(), ScaleError> {
        let caller = Caller { asked: Instant::now(), hung_up: CancellationToken::new() };
        let _until_it_hangs_up = caller.hung_up.clone().drop_guard();
        self.inventory.freshness.first_sync().await?;
        let slot = self.inventory.group(group).and(self.inventory.slot(group)).ok_or(ScaleError::UnknownGroup)?;
        let request = validate()?;
        // A caller that hangs up while it queues has changed nothing. It may have put a drained node back to work.
        let turn = Turn::take(self.clone(), slot, rpc).await;
        if self.writes.is_closed() {
            return Err(ScaleError::ShuttingDown);
        }
        self.writes
            .spawn_on(turn.carry_out(request, caller), &self.runtime)
            .await
            .unwrap_or(Err(ScaleError::ShuttingDown))
    }
}

/// Whoever asked for a write.
struct Caller {
    asked: Instant,
    hung_up: CancellationToken,
}

impl Caller {
    /// When its call times out, the autoscaler lets pods back onto the node that it had drained.
    fn has_given_up(&self) -> bool {
        const NEARLY_ITS_DEADLINE: Duration = Duration::from_millis(4_500);
        self.hung_up.is_cancelled() && self.asked.elapsed() >= NEARLY_ITS_DEADLINE
    }
}

fn log_refusal(inventory: &Inventory, group: &str, rpc: &str, instances: &str, reason: &str) {
    let desired = inventory.group(group).map(|view| view.group.desired);
    warn!(group, rpc, instances, desired_before = desired, desired_after = desired, reason, "refused");
}
