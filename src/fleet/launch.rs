//! A group's attempts to launch instances, and why they fail.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    group::{Group, InstanceId, Lifecycle},
    ledger::UNCONFIRMED_FOR,
};

/// A scaling activity that launches an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Launch {
    /// When it ended, or when it started if it is still under way.
    pub at: Timestamp,
    #[serde(default)]
    pub instance: Option<InstanceId>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    UnderWay,
    Succeeded,
    /// With AWS's message.
    Failed(Arc<str>),
}

impl Launch {
    /// Whether it brings an instance that `group` does not count yet.
    pub fn is_unlisted(&self, group: &Group, now: Timestamp) -> bool {
        // One that is leaving the warm pool is listed, but not yet counted.
        let instance = self.instance.as_deref().and_then(|id| group.instance(id));
        let is_counted = instance.is_some_and(|instance| instance.state != Lifecycle::Outside);
        // The two reads may lag differently, so the group can lack one that has only just succeeded.
        let is_recent = now.duration_since(self.at).as_secs_f64() < UNCONFIRMED_FOR.as_secs_f64();
        match self.outcome {
            Outcome::UnderWay => !is_counted,
            Outcome::Succeeded => !is_counted && is_recent && self.instance.is_some(),
            Outcome::Failed(_) => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: FailureCode,
    pub message: Arc<str>,
}

/// The autoscaler makes a metric label of this, so the set is small and fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureCode {
    Capacity,
    Spot,
    Quota,
    Addresses,
    Zone,
    Configuration,
    Other,
}

/// AWS gives no error code, only a message. The first match wins.
const FRAGMENTS: [(FailureCode, &[&str]); 6] = [
    (
        FailureCode::Quota,
        &[
            "VcpuLimitExceeded",
            "more vCPU capacity than",
            "MaxSpotInstanceCountExceeded",
            "Max spot instance count exceeded",
            "current instance limit",
            "maximum Fleet Requests",
        ],
    ),
    (FailureCode::Spot, &["no Spot capacity available", "minimum required Spot request fulfillment price"]),
    (
        FailureCode::Capacity,
        &[
            "InsufficientInstanceCapacity",
            "do not have sufficient",
            "UnfulfillableCapacity",
            "ReservationCapacityExceeded",
        ],
    ),
    (FailureCode::Addresses, &["InsufficientFreeAddressesInSubnet", "not enough free addresses in subnet"]),
    (FailureCode::Zone, &["is not supported in your requested Availability Zone", "InvalidFleetConfiguration"]),
    (
        FailureCode::Configuration,
        &[
            "does not exist",
            "is pending, and cannot be run",
            "does not match the architecture",
            "valid fully-formed launch template",
            "not authorized to use launch template",
            "Client.InternalError",
        ],
    ),
];

impl Failure {
    pub fn from_message(message: Arc<str>) -> Self {
        let known = FRAGMENTS.iter().find(|(_, fragments)| fragments.iter().any(|part| message.contains(part)));
        Self { code: known.map_or(FailureCode::Other, |(code, _)| *code), message }
    }
}

impl FailureCode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Capacity => "capacity",
            Self::Spot => "spot",
            Self::Quota => "quota",
            Self::Addresses => "addresses",
            Self::Zone => "zone",
            Self::Configuration => "configuration",
            Self::Other => "other",
        }
    }

    pub fn is_shortage(self) -> bool {
        matches!(self, Self::Capacity | Self::Spot | Self::Quota | Self::Addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_map_to_a_code_and_a_class() {
        for (message, code, shortage) in [
            ("We currently do not have sufficient m5.large capacity", "capacity", true),
            (
                "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity available",
                "spot",
                true,
            ),
            ("Could not launch On-Demand Instances. VcpuLimitExceeded - ...", "quota", true),
            ("There are not enough free addresses in subnet 'subnet-1'", "addresses", true),
            ("Your type is not supported in your requested Availability Zone", "zone", false),
            ("The image id '[ami-1]' does not exist", "configuration", false),
            ("Something new", "other", false),
        ] {
            let failure = Failure::from_message(message.into());
            assert_eq!((failure.code.name(), failure.code.is_shortage()), (code, shortage), "{message}");
        }
    }
}
