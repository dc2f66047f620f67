//! What AWS itself says that it did to a group, and why.

use std::sync::Arc;

use jiff::Timestamp;

use super::group::InstanceId;

/// A scaling activity. Its times are by AWS's clock.
#[derive(Clone, Debug, PartialEq)]
pub struct Activity {
    pub id: Arc<str>,
    pub started: Timestamp,
    pub description: Arc<str>,
    pub cause: Arc<str>,
    pub instance: Option<InstanceId>,
    /// AWS's message, if it failed.
    pub failure: Option<Arc<str>>,
}
