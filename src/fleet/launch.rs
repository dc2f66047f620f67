//! A group's attempts to launch instances, and why they fail.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::group::{Instance, InstanceId, ZoneName};

/// One read of a group's launches. Every time in it is by AWS's clock.
#[derive(Clone, Debug, PartialEq)]
pub struct Launches {
    pub answered: Timestamp,
    pub list: Vec<Launch>,
}

/// A scaling activity that launches an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub id: Arc<str>,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub zone: Option<Arc<str>>,
    pub instance: Option<InstanceId>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    UnderWay,
    Succeeded,
    Failed(Failure),
}

impl Launch {
    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Failed(failure) => Some(failure),
            Outcome::UnderWay | Outcome::Succeeded => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: FailureCode,
    pub message: Arc<str>,
}

/// Asks AWS to launch now, in one zone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneLaunch {
    pub zone: ZoneName,
    pub units: u32,
    pub token: Arc<str>,
}

/// AWS's answer to a [`ZoneLaunch`]. Both lists may be filled.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneLaunched {
    pub instances: Vec<Instance>,
    /// Each with the type that it concerns, if AWS names one.
    pub failures: Vec<(Option<Arc<str>>, Failure)>,
    pub request_id: Option<String>,
}

/// A failed launch, with all that tells how far its cause reaches.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub failure: Failure,
    pub zone: Option<Arc<str>>,
    /// If AWS gave it apart from the message.
    pub instance_type: Option<Arc<str>>,
    /// AWS has given up on the whole group, and not only on this zone.
    pub is_final: bool,
    pub at: Instant,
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
            "MaxFleetCountExceeded",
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

    /// Whether another zone would fail in the same way.
    pub fn holds_in_every_zone(self) -> bool {
        matches!(self, Self::Quota | Self::Configuration)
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
