//! Stands between the service and AWS: to cut off a process that has "crashed",
//! and to plant the defects that the model must catch.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use asg_provider::testkit::{
    fleet::{
        cloud::{AutoScaling, CloudResult, RequestId, Urgency},
        discovery::TagRule,
        group::{Group, GroupName, InstanceId},
        launch::Launch,
    },
    sim::Sim,
};
use async_trait::async_trait;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// Lowers a group to the number of instances that it lists, as the built-in provider does.
    BlindCut,
    /// Sends a failed terminate again, as the SDK does by default.
    RetriedTerminate,
}

pub struct WireTap {
    sim: Arc<Sim>,
    defect: Option<Defect>,
    crashed: AtomicBool,
}

impl WireTap {
    pub fn new(sim: &Arc<Sim>, defect: Option<Defect>) -> Arc<Self> {
        Arc::new(Self { sim: Arc::clone(sim), defect, crashed: AtomicBool::new(false) })
    }

    pub fn crash(&self) {
        self.crashed.store(true, Ordering::Relaxed);
    }

    async fn aws(&self) -> &Sim {
        if self.crashed.load(Ordering::Relaxed) {
            std::future::pending::<()>().await;
        }
        &self.sim
    }
}

#[async_trait]
impl AutoScaling for WireTap {
    fn now(&self) -> jiff::Timestamp {
        self.sim.now()
    }

    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        self.aws().await.groups_tagged(rule).await
    }

    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>> {
        self.aws().await.groups_named(names, urgency).await
    }

    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Vec<Launch>> {
        self.aws().await.launches(group, urgency).await
    }

    async fn set_desired(&self, group: &str, mut desired: u32) -> CloudResult<RequestId> {
        if self.defect == Some(Defect::BlindCut) {
            let now = self.sim.world().current(group).unwrap().now.group.clone();
            if desired < now.desired {
                desired = (now.instances.len() as u32).max(now.min).min(desired);
            }
        }
        self.aws().await.set_desired(group, desired).await
    }

    async fn terminate(&self, instance: &str) -> CloudResult<RequestId> {
        match self.aws().await.terminate(instance).await {
            Err(_) if self.defect == Some(Defect::RetriedTerminate) => self.sim.terminate(instance).await,
            answer => answer,
        }
    }

    async fn protect(&self, group: &str, instances: &[InstanceId]) -> CloudResult<RequestId> {
        self.aws().await.protect(group, instances).await
    }
}
