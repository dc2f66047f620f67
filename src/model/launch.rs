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
    /// From the same read. They tell which members a launch has replaced.
    pub terminations: Vec<Termination>,
}

/// A scaling activity that launches an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub id: Arc<str>,
    /// When AWS made up its mind, which is some seconds before the activity starts.
    pub decided: Timestamp,
    pub cause: LaunchCause,
    pub started: Timestamp,
    pub ended: Option<Timestamp>,
    pub zone: Option<Arc<str>>,
    pub instance: Option<InstanceId>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchCause {
    /// The group lacked capacity. So it is for any cause that we do not know, since such a launch is given room.
    ScaleOut,
    /// For an unhealthy member, which AWS has most often terminated first.
    Repair,
    /// For a refresh or a rebalance. Like a repair, it need not fit the desired capacity.
    Replacement,
}

/// A scaling activity that terminates an instance.
#[derive(Clone, Debug, PartialEq)]
pub struct Termination {
    pub id: Arc<str>,
    pub decided: Timestamp,
    pub instance: InstanceId,
    pub cause: TerminationCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminationCause {
    /// A call, such as ours, named the instance and lowered the desired capacity by it.
    Decrement,
    /// The group had more than its desired capacity.
    ScaleIn,
    /// Such as a health check, a reclaim or a refresh. AWS launches another instance for it, before or after.
    Other,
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

impl ZoneLaunched {
    /// AWS answers with the token alone when the launch outlasts the call. It may still go ahead.
    pub fn is_undecided(&self) -> bool {
        self.instances.is_empty() && self.failures.is_empty()
    }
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

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Fleets,
    Vcpus,
    Instances,
    /// Volumes or interfaces.
    Other,
}

/// These come before [`FRAGMENTS`]. The spot quota is on vCPUs too, whatever its name says.
const QUOTAS: [(Quota, &[&str]); 4] = [
    (Quota::Fleets, &["MaxFleetCountExceeded", "MaxSpotFleetRequestCountExceeded", "maximum Fleet Requests"]),
    (
        Quota::Vcpus,
        &[
            "VcpuLimitExceeded",
            "more vCPU capacity than",
            "MaxSpotInstanceCountExceeded",
            "Max spot instance count exceeded",
        ],
    ),
    (
        Quota::Instances,
        &[
            "InstanceLimitExceeded",
            "current instance limit",
            "instance(s) are already running",
            "Your quota allows for",
        ],
    ),
    (
        Quota::Other,
        &["VolumeLimitExceeded", "Volume limit exceeded", "MaxIOPSLimitExceeded", "NetworkInterfaceLimitExceeded"],
    ),
];

/// AWS gives no error code, only a message. The first match wins, in any case of letters.
///
/// From the Auto Scaling guide's pages on troubleshooting and EC2's list of error codes.
const FRAGMENTS: [(FailureCode, &[&str]); 5] = [
    (
        FailureCode::Spot,
        &["no Spot capacity available", "minimum required Spot request fulfillment price", "SpotMaxPriceTooLow"],
    ),
    (
        FailureCode::Capacity,
        &[
            "InsufficientCapacity",
            "InsufficientInstanceCapacity",
            "InsufficientHostCapacity",
            "InsufficientReservedInstanceCapacity",
            "InsufficientVolumeCapacity",
            "UnfulfillableCapacity",
            "ReservationCapacityExceeded",
            "not have sufficient compatible",
            "do not have sufficient",
            "Insufficient capacity",
            "Unable to fulfill capacity",
        ],
    ),
    (
        FailureCode::Addresses,
        &[
            "InsufficientFreeAddressesInSubnet",
            "InsufficientCidrBlocks",
            "InsufficientAddressCapacity",
            "not enough free addresses in subnet",
            "not have enough free addresses",
            "not have enough free cidr blocks",
        ],
    ),
    (
        FailureCode::Zone,
        &[
            "is not supported in your requested Availability Zone",
            "Availability Zone is no longer supported",
            "Availability Zone is currently constrained",
            "InvalidFleetConfiguration",
            "InvalidAvailabilityZone",
            "InvalidZone.NotFound",
            // A subnet is in one zone.
            "InvalidSubnetID.NotFound",
            "The subnet ID",
        ],
    ),
    (
        FailureCode::Configuration,
        &[
            "does not exist",
            "is pending, and cannot be run",
            "is disabled, and cannot be run",
            "does not match the architecture",
            "valid fully-formed launch template",
            "not authorized to",
            "Not authorized for images",
            "configuration is currently not supported",
            "Invalid device name",
            "for parameter",
            "not supported for instance-store AMIs",
            "Placement groups may not be used",
            "load balancer configuration failed",
            "accept terms and subscribe",
            "is not active yet",
            "belong to different networks",
            "Client.InternalError",
            "InvalidKMSKey",
            "InvalidAMIID",
            "InvalidBlockDeviceMapping",
            "InvalidCapacityReservationId",
            "InvalidGroup.NotFound",
            "InvalidKeyPair",
            "InvalidLaunchTemplate",
            "InvalidParameter",
            "InvalidPlacementGroup",
            "InvalidSnapshot",
            "InvalidUserData",
            "OptInRequired",
            "UnauthorizedOperation",
        ],
    ),
];

impl Failure {
    pub fn from_message(message: Arc<str>) -> Self {
        let code =
            first_said(&QUOTAS, &message).map(|_| FailureCode::Quota).or_else(|| first_said(&FRAGMENTS, &message));
        Self { code: code.unwrap_or(FailureCode::Other), message }
    }

    pub fn quota(&self) -> Option<Quota> {
        first_said(&QUOTAS, &self.message)
    }
}

fn first_said<T: Copy>(table: &[(T, &[&str])], message: &str) -> Option<T> {
    let lower_case = message.to_ascii_lowercase();
    let is_said = |fragment: &&str| lower_case.contains(&fragment.to_ascii_lowercase());
    table.iter().find(|(_, fragments)| fragments.iter().any(is_said)).map(|(meaning, _)| *meaning)
}

impl FailureCode {
    pub const ALL: [Self; 7] =
        [Self::Capacity, Self::Spot, Self::Quota, Self::Addresses, Self::Zone, Self::Configuration, Self::Other];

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
            ("The reservation does not have sufficient compatible and available capacity", "capacity", true),
            ("Insufficient capacity. Launching EC2 instance failed.", "capacity", true),
            ("InsufficientHostCapacity - no host is free", "capacity", true),
            ("20 instance(s) are already running. Launching EC2 instance failed.", "quota", true),
            ("Client.VolumeLimitExceeded: Volume limit exceeded", "quota", true),
            ("The requested Availability Zone is no longer supported. Please retry", "zone", false),
            ("The subnet ID 'subnet-1' does not exist", "zone", false),
            (
                "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state",
                "configuration",
                false,
            ),
            ("The requested configuration is currently not supported.", "configuration", false),
            ("Invalid device name upload. Launching EC2 instance failed.", "configuration", false),
            ("Value (x) for parameter virtualName is invalid.", "configuration", false),
            (
                "One or more target groups not found. Validating load balancer configuration failed.",
                "configuration",
                false,
            ),
            ("Your Capacity Block reservation cr-1 is not active yet.", "configuration", false),
            ("Something new", "other", false),
        ] {
            let failure = Failure::from_message(message.into());
            assert_eq!((failure.code.name(), failure.code.is_shortage()), (code, shortage), "{message}");
        }
    }
}
