//! The narrow traits that AWS is reached through.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use jiff::Timestamp;

use super::interruptions::{Departures, Forecasts};
use crate::model::{
    activity::Activity,
    cloud_error::CloudError,
    discovery::TagRule,
    finding::Finding,
    group::{Group, GroupName, InstanceId, LaunchSource},
    hardware::{
        Arch, Image, InstanceType, LaunchSpec, Market, Nodegroup, Placement, Product, Requirements, SpotPrices, Zone,
    },
    launch::{Launches, ZoneLaunch, ZoneLaunched},
    split::ZonalShift,
};

/// How far behind a read of AWS may be. AWS promises no bound; this is the one that we are safe within.
pub const MAX_LAG: Duration = Duration::from_secs(10);

/// AWS takes 100 names only if asked for 100 records.
pub const GROUPS_PER_CALL: usize = 100;

pub type CloudResult<T> = Result<T, CloudError>;

/// A call's place at the rate limit, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Write,
    /// A read that checks a write.
    Guard,
    /// A call that a write waits for.
    ForWrite,
    Listing,
    Poll,
    /// As urgent as a poll.
    Load,
}

/// AWS's answer to a write that it accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub request_id: Option<String>,
}

/// Reads return all pages or an error, never a part.
#[async_trait]
pub trait AutoScaling: Send + Sync {
    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>>;
    /// Unknown names are left out. No names gives no groups.
    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>>;
    /// Every launch under way, and the latest ones that have ended.
    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Launches>;
    /// Those that began after `since`, the newest first. It may stop after `most`.
    async fn activities(&self, group: &str, since: Timestamp, most: usize) -> CloudResult<Vec<Activity>>;
}

/// The right to change a group's size. Only the executor holds it.
#[async_trait]
pub trait Writes: Departures {
    /// Waits until the rate limit allows one resize, launch or terminate. Those then go out at once, and only once.
    async fn turn(&self);
    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<Receipt>;
    /// The same token gives the same answer again, and launches nothing more. A shortage is no error.
    async fn launch(&self, group: &str, launch: &ZoneLaunch) -> CloudResult<ZoneLaunched>;
    /// If it `decrements` the desired capacity, it is not idempotent.
    async fn terminate(&self, instance: &str, decrements: bool) -> CloudResult<Receipt>;
    /// Turns scale-in protection on or off.
    async fn protect(
        &self,
        group: &str,
        instances: &[InstanceId],
        is_on: bool,
        urgency: Urgency,
    ) -> CloudResult<Receipt>;
}

/// AWS, real or simulated, as far as it is only read.
#[derive(Clone)]
pub struct Cloud {
    pub autoscaling: Arc<dyn AutoScaling>,
    pub describe: Arc<dyn Describe>,
    pub forecasts: Arc<dyn Forecasts>,
    /// On how it was set up.
    pub findings: Vec<Finding>,
}

impl Cloud {
    pub fn of(all: Arc<impl AutoScaling + Describe + Forecasts + 'static>) -> Self {
        Self { autoscaling: all.clone(), describe: all.clone(), forecasts: all, findings: Vec::new() }
    }
}

/// What templates and prices are made from.
#[async_trait]
pub trait Describe: Send + Sync {
    fn region(&self) -> &str;
    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec>;
    /// Those of `sources` that AWS gives in bulk. The others, such as old versions, must be read one by one.
    async fn launch_specs(&self, sources: &[LaunchSource]) -> CloudResult<Vec<(LaunchSource, LaunchSpec)>>;
    /// The id of the image that a launch template version names by an SSM alias.
    async fn resolve_image(&self, spec: &LaunchSpec) -> CloudResult<String>;
    /// Unknown names are left out. `None` lists every type in the region.
    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>>;
    async fn types_matching(&self, requirements: &Requirements, arch: Arch) -> CloudResult<Vec<String>>;
    async fn image(&self, id: &str) -> CloudResult<Image>;
    async fn zones(&self) -> CloudResult<Vec<Zone>>;
    /// Those that are in force.
    async fn zonal_shifts(&self) -> CloudResult<Vec<ZonalShift>>;
    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup>;
    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64>;
    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices>;
    /// Instances that EC2 does not show are left out.
    async fn markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>>;
    /// Likewise.
    async fn placements(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Placement)>>;
}
