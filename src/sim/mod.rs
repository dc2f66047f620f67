//! An in-memory AWS behind the same traits as the real one, for `demo`,
//! `--simulate` and the tests. Where AWS's behaviour is unknown, it assumes the worst.

// Only the tests disturb the world and read its log.
#![cfg_attr(not(feature = "unstable-testkit"), allow(dead_code))]

pub mod activities;
mod back_off;
pub mod conditions;
mod describe;
mod fates;
#[cfg(feature = "unstable-testkit")]
pub mod faults;
pub mod fixture;
pub mod group;
mod interruptions;
pub mod kubernetes;
pub mod recorder;
mod replacements;
mod versions;
pub mod world;
mod zone_launch;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use self::{fixture::Fixture, interruptions::Queue, world::World};
use crate::{
    model::{
        activity::Activity,
        cloud_error::{CloudError, ErrorKind},
        discovery::TagRule,
        group::{Group, GroupName, InstanceId},
        launch::{Launches, ZoneLaunch, ZoneLaunched},
        operation::Operation,
    },
    ports::cloud::{AutoScaling, CloudResult, Receipt, Urgency, Writes},
};

pub const DESCRIBE_GROUPS: &str = Operation::DescribeGroups.action();
pub const DESCRIBE_ACTIVITIES: &str = Operation::DescribeActivities.action();
pub const SET_DESIRED: &str = Operation::SetDesiredCapacity.action();
pub const TERMINATE: &str = Operation::Terminate.action();
pub const LAUNCH: &str = Operation::LaunchInstances.action();
pub const PROTECT: &str = Operation::Protect.action();

pub struct Sim {
    region: String,
    /// All of the fixture but its groups, which have moved into the world.
    catalog: Mutex<Fixture>,
    world: Mutex<World>,
    #[cfg(feature = "unstable-testkit")]
    faults: Mutex<faults::Faults>,
    queue: Mutex<Queue>,
}

impl Sim {
    /// AWS takes one step in each group every `pace`. With none, it moves only when told to.
    pub fn new(mut fixture: Fixture, pace: Option<Duration>) -> Arc<Self> {
        let mut world = World::new(&mut fixture, pace);
        for (name, hooks) in &fixture.lifecycle_hooks {
            world.disturb(name, |group| group.fates.hooks.clone_from(hooks));
        }
        Arc::new(Self {
            region: fixture.region.clone(),
            catalog: Mutex::new(fixture),
            world: Mutex::new(world),
            #[cfg(feature = "unstable-testkit")]
            faults: Mutex::default(),
            queue: Mutex::default(),
        })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    pub fn catalog(&self) -> MutexGuard<'_, Fixture> {
        self.catalog.lock()
    }

    pub fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    /// `act` gets the moments that a read shows.
    async fn call<T>(
        &self,
        operation: Operation,
        act: impl FnOnce(Shown) -> Result<T, (ErrorKind, String)>,
    ) -> CloudResult<T> {
        let is_denied = self.catalog().denied.contains(operation.action());
        let act = |shown| if is_denied { Err((ErrorKind::Denied, "simulated denial".to_owned())) } else { act(shown) };
        #[cfg(feature = "unstable-testkit")]
        let answer = self.call_with_faults(operation, act).await;
        #[cfg(not(feature = "unstable-testkit"))]
        let answer =
            std::future::ready(act(Shown { size: Instant::now(), instances: Instant::now(), is_empty: false })).await;
        answer.map_err(|(kind, message)| CloudError::new(kind, operation, message))
    }

    async fn write(
        &self,
        operation: Operation,
        act: impl FnOnce(&mut World) -> Result<(), (ErrorKind, String)>,
    ) -> CloudResult<Receipt> {
        self.call(operation, |_| act(&mut self.world())).await?;
        Ok(Receipt { request_id: Some(format!("simulated-{:08x}", fastrand::u32(..))) })
    }

    fn read_groups(&self, names: &[GroupName], shown: Shown) -> Vec<Group> {
        let mut world = self.world();
        let read = |name: &GroupName| {
            let found = world.current(name).filter(|_| !shown.is_empty)?;
            let mut group = found.as_of(shown.instances).group.clone();
            group.desired = found.as_of(shown.size).group.desired;
            Some(group)
        };
        names.iter().filter_map(read).collect()
    }
}

/// The moments that a read shows. AWS changes an instance's state after the size, so the two can differ.
#[derive(Clone, Copy)]
struct Shown {
    size: Instant,
    instances: Instant,
    is_empty: bool,
}

/// A call that takes no time does not yield.
async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

#[async_trait]
impl AutoScaling for Sim {
    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        self.call(Operation::DescribeGroups, |shown| {
            let names = self.world().names();
            Ok(self.read_groups(&names, shown).into_iter().filter(|group| rule.matches(&group.tags)).collect())
        })
        .await
    }

    async fn groups_named(&self, names: &[GroupName], _: Urgency) -> CloudResult<Vec<Group>> {
        self.call(Operation::DescribeGroups, |shown| Ok(self.read_groups(names, shown))).await
    }

    async fn launches(&self, group: &str, _: Urgency) -> CloudResult<Launches> {
        self.call(Operation::DescribeActivities, |shown| {
            let found = self.world().launches(group, shown.instances);
            Ok(if shown.is_empty { Launches { list: Vec::new(), terminations: Vec::new(), ..found } } else { found })
        })
        .await
    }

    async fn activities(&self, group: &str, since: Timestamp, _: usize) -> CloudResult<Vec<Activity>> {
        self.call(Operation::DescribeActivities, |_| {
            let mut all = self.world().activities(group);
            all.retain(|activity| activity.started >= since);
            Ok(all)
        })
        .await
    }
}

#[async_trait]
impl Writes for Sim {
    /// The rate limit is the real client's. A recording answers as fast as it is asked.
    async fn turn(&self) {}

    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<Receipt> {
        self.write(Operation::SetDesiredCapacity, |world| world.set_desired(group, desired)).await
    }

    async fn launch(&self, group: &str, launch: &ZoneLaunch) -> CloudResult<ZoneLaunched> {
        self.call(Operation::LaunchInstances, |_| self.world().launch(group, launch)).await
    }

    async fn terminate(&self, instance: &str, decrements: bool) -> CloudResult<Receipt> {
        self.write(Operation::Terminate, |world| world.terminate(&instance.into(), decrements)).await
    }

    async fn protect(&self, group: &str, instances: &[InstanceId], is_on: bool, _: Urgency) -> CloudResult<Receipt> {
        self.write(Operation::Protect, |world| world.protect(group, instances, is_on)).await
    }
}
