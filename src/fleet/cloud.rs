//! The narrow traits that AWS is reached through, and how a call can fail.

use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    discovery::TagRule,
    group::{Group, GroupName, InstanceId, LaunchSource},
    hardware::{Arch, Image, InstanceType, LaunchSpec, Nodegroup, Product, Requirements, SpotPrices, Zone},
    launch::Launch,
};

pub type CloudResult<T> = Result<T, CloudError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{operation}: {message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub operation: &'static str,
    pub message: String,
    pub request_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Throttled or busy. Nothing happened, and trying again may work.
    Throttled,
    /// The IAM role lacks the action, or the endpoint does not offer it.
    Denied,
    /// Credentials are missing, expired or wrong.
    Credentials,
    NotFound,
    /// AWS understood the request and refused it.
    Rejected,
    /// No answer, or a server error: a write may or may not have happened.
    Unknown,
}

impl CloudError {
    pub fn new(kind: ErrorKind, operation: &'static str, message: impl Into<String>) -> Self {
        Self { kind, operation, message: message.into(), request_id: None }
    }

    /// Whether the fault lies with the thing asked about, and not with the service or our access to it.
    pub fn is_about_the_request(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::Rejected)
    }
}

/// Calls made for a write go ahead of background reads at the rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Write,
    Background,
}

/// AWS's request id for a write.
pub type RequestId = Option<String>;

/// Reads return all pages or an error, never a part. Writes are sent exactly once.
#[async_trait]
pub trait AutoScaling: Send + Sync {
    /// The clock that launch times are compared with.
    fn now(&self) -> Timestamp;
    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>>;
    /// Unknown names are left out. No names gives no groups.
    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>>;
    /// Every launch under way, and the latest ones that have ended.
    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Vec<Launch>>;
    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<RequestId>;
    /// Terminates the instance and lowers its group's desired capacity. Not idempotent.
    async fn terminate(&self, instance: &str) -> CloudResult<RequestId>;
    /// Turns scale-in protection on.
    async fn protect(&self, group: &str, instances: &[InstanceId]) -> CloudResult<RequestId>;
}

/// What templates and prices are made from.
#[async_trait]
pub trait Describe: Send + Sync {
    fn region(&self) -> &str;
    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec>;
    /// Unknown names are left out. `None` lists every type in the region.
    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>>;
    async fn types_matching(&self, requirements: &Requirements, arch: Arch) -> CloudResult<Vec<String>>;
    async fn image(&self, id: &str) -> CloudResult<Image>;
    async fn zones(&self) -> CloudResult<Vec<Zone>>;
    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup>;
    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64>;
    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices>;
}
