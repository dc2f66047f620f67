//! An in-memory AWS behind the same traits as the real one, for `demo`,
//! `--simulate` and the tests. Where AWS's behaviour is unknown, it assumes the worst.

// Only the tests inject faults and read the logs.
#![cfg_attr(not(feature = "unstable-testkit"), allow(dead_code))]

mod describe;
pub mod faults;
pub mod fixture;
pub mod recorder;
pub mod world;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use self::{
    faults::{Fault, Faults},
    fixture::Fixture,
    world::{SimGroup, World},
};
use crate::fleet::{
    cloud::{AutoScaling, CloudError, CloudResult, ErrorKind, RequestId, Urgency},
    discovery::TagRule,
    group::{Group, GroupName, InstanceId},
    launch::Launch,
};

pub const DESCRIBE_GROUPS: &str = "autoscaling:DescribeAutoScalingGroups";
pub const DESCRIBE_ACTIVITIES: &str = "autoscaling:DescribeScalingActivities";
pub const SET_DESIRED: &str = "autoscaling:SetDesiredCapacity";
pub const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";
pub const PROTECT: &str = "autoscaling:SetInstanceProtection";

pub struct Sim {
    region: String,
    /// All of the fixture but its groups, which have moved into the world.
    catalog: Mutex<Fixture>,
    world: Mutex<World>,
    faults: Mutex<Faults>,
    calls: Mutex<BTreeMap<&'static str, u64>>,
}

impl Sim {
    /// AWS takes one step in each group every `pace`. With none, it moves only when told to.
    pub fn new(mut fixture: Fixture, pace: Option<Duration>) -> Arc<Self> {
        let world = World::new(std::mem::take(&mut fixture.groups), &fixture.launch_failures, pace);
        let mut faults = Faults::default();
        for operation in &fixture.denied {
            faults.always(operation, Fault::Fail(ErrorKind::Denied));
        }
        Arc::new(Self {
            region: fixture.region.clone(),
            catalog: Mutex::new(fixture),
            world: Mutex::new(world),
            faults: Mutex::new(faults),
            calls: Mutex::default(),
        })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn catalog(&self) -> MutexGuard<'_, Fixture> {
        self.catalog.lock()
    }

    pub fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock()
    }

    /// How often each operation has been called.
    pub fn calls(&self) -> BTreeMap<&'static str, u64> {
        self.calls.lock().clone()
    }

    /// Runs `act` as the next fault for `operation` allows. It gets the moment that a read shows.
    async fn call<T>(
        &self,
        operation: &'static str,
        act: impl FnOnce(Instant) -> Result<T, (ErrorKind, String)>,
    ) -> CloudResult<T> {
        *self.calls.lock().entry(operation).or_default() += 1;
        let fault = self.faults().take(operation);
        let injected = |kind| CloudError::new(kind, operation, format!("simulated failure ({kind:?})"));
        let mut lag = Duration::ZERO;
        match fault {
            Some(Fault::Fail(kind)) => return Err(injected(kind)),
            Some(Fault::Stall(time)) => sleep(time).await,
            Some(Fault::Lag(time)) => lag = time,
            Some(Fault::LaunchSlipsIn) => self.world().launch_at_once(),
            _ => {}
        }
        let now = Instant::now();
        let answer = act(now.checked_sub(lag).unwrap_or(now))
            .map_err(|(kind, message)| CloudError::new(kind, operation, message));
        match fault {
            Some(Fault::LoseReply) => return Err(injected(ErrorKind::Unknown)),
            Some(Fault::DelayReply(time)) => sleep(time).await,
            _ => {}
        }
        answer
    }

    async fn write(
        &self,
        operation: &'static str,
        act: impl FnOnce(&mut World) -> Result<(), (ErrorKind, String)>,
    ) -> CloudResult<RequestId> {
        self.call(operation, |_| act(&mut self.world())).await?;
        Ok(Some(format!("simulated-{:08x}", fastrand::u32(..))))
    }
}

#[async_trait]
impl AutoScaling for Sim {
    fn now(&self) -> Timestamp {
        self.world().now()
    }

    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        self.call(DESCRIBE_GROUPS, |at| {
            let mut world = self.world();
            let groups =
                world.names().into_iter().filter_map(|name| Some(world.current(&name)?.as_of(at).group.clone()));
            Ok(groups.filter(|group| rule.matches(&group.tags)).collect())
        })
        .await
    }

    async fn groups_named(&self, names: &[GroupName], _: Urgency) -> CloudResult<Vec<Group>> {
        self.call(DESCRIBE_GROUPS, |at| {
            let mut world = self.world();
            Ok(names.iter().filter_map(|name| Some(world.current(name)?.as_of(at).group.clone())).collect())
        })
        .await
    }

    async fn launches(&self, group: &str, _: Urgency) -> CloudResult<Vec<Launch>> {
        let launches = |found: &SimGroup, at| found.as_of(at).launches.clone();
        self.call(DESCRIBE_ACTIVITIES, |at| {
            Ok(self.world().current(group).map(|found| launches(found, at)).unwrap_or_default())
        })
        .await
    }

    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<RequestId> {
        self.write(SET_DESIRED, |world| world.set_desired(group, desired)).await
    }

    async fn terminate(&self, instance: &str) -> CloudResult<RequestId> {
        self.write(TERMINATE, |world| world.terminate(instance)).await
    }

    async fn protect(&self, group: &str, instances: &[InstanceId]) -> CloudResult<RequestId> {
        self.write(PROTECT, |world| world.protect(group, instances)).await
    }
}
