//! An Auto Scaling group, as one read of AWS describes it.
//!
//! These types are also the format of recordings: add fields with a default,
//! and never rename one.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{hardware::Requirements, is_default, well_known::CLUSTER_API_TAG};

pub type GroupName = Arc<str>;
pub type InstanceId = Arc<str>;
pub type ZoneName = Arc<str>;
/// A zone of a split group, or None for the whole group.
pub type Part = Option<ZoneName>;
pub type Tags = BTreeMap<String, String>;

/// `min`, `max` and `desired` are in capacity units, which need not be nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Group {
    pub name: GroupName,
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unit: CapacityUnit,
    pub zones: Vec<String>,
    /// By zone name, as far as the group's description gives them away.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone_ids: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subnets: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement_group: Option<String>,
    /// These two by the group's own settings. Its launch template has the same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uses_reservations: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub caps_spot_price: bool,
    #[serde(default)]
    pub tags: Tags,
    #[serde(default)]
    pub launch: Option<LaunchSource>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mix: Option<MixedPolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleting: bool,
    /// Tells a group from an earlier one of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created: Option<Timestamp>,
    /// The AWS service that alone may change the group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capacity_rebalance: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_lifetime_seconds: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_warm_pool: bool,
    #[serde(default)]
    pub instances: Vec<Instance>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityUnit {
    #[default]
    Units,
    Vcpu,
    MemoryMib,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum LaunchSource {
    /// `template` is an id (`lt-...`) or a name; `version` a number, `$Latest` or `$Default`.
    Template {
        template: String,
        version: String,
    },
    Configuration(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct MixedPolicy {
    pub overrides: Vec<Override>,
    pub on_demand_base: u32,
    pub on_demand_percent: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Override {
    #[serde(skip_serializing_if = "is_default")]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: Option<Requirements>,
    #[serde(skip_serializing_if = "is_default")]
    pub launch: Option<LaunchSource>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Instance {
    pub id: InstanceId,
    pub zone: ZoneName,
    pub instance_type: Arc<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Lifecycle,
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protected: bool,
    /// In `Terminating:Retained`: out of the group's capacity, and billed until someone terminates it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retained: bool,
    /// Its group waits for a lifecycle hook: a launch hook if it is pending, and otherwise a termination hook.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waits_for_hook: bool,
    /// Its root volume is being replaced, which restarts it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replaces_root: bool,
    /// The launch template version number or launch configuration that it started from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub image: Option<Arc<str>>,
    /// With the version as a number. None if AWS does not say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launched_from: Option<Arc<LaunchSource>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lifecycle {
    Pending,
    #[default]
    Running,
    Terminating,
    /// On standby, detaching or in the warm pool: not part of the group's capacity.
    Outside,
}

impl Lifecycle {
    /// AWS keeps adding states. An unknown one counts as running, which kills nothing.
    pub fn from_aws(state: &str) -> Self {
        match state.split(':').next().unwrap_or(state) {
            "Pending" => Self::Pending,
            "Terminating" | "Terminated" => Self::Terminating,
            "Standby" | "EnteringStandby" | "Detaching" | "Detached" | "Warmed" => Self::Outside,
            _ => Self::Running,
        }
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }
}

/// No requirement is NaN. With this, two snapshots that share a group compare by its address alone.
impl Eq for Group {}

impl Default for MixedPolicy {
    fn default() -> Self {
        Self { overrides: Vec::new(), on_demand_base: 0, on_demand_percent: 100 }
    }
}

impl Group {
    pub fn live(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.state.is_live())
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.iter().find(|instance| &*instance.id == id)
    }

    pub fn live_instance(&self, id: &str) -> Option<&Instance> {
        self.instance(id).filter(|instance| instance.state.is_live())
    }

    pub fn overrides(&self) -> &[Override] {
        self.mix.as_ref().map_or(&[], |mix| &mix.overrides)
    }

    pub fn has_zone(&self, zone: &str) -> bool {
        self.zones.iter().any(|name| name == zone)
    }

    pub fn has_suspended(&self, process: &str) -> bool {
        self.suspended.iter().any(|name| name == process)
    }

    /// Why AWS would launch nothing here, whatever the desired capacity.
    pub fn growth_blocker(&self) -> Option<&'static str> {
        if self.deleting {
            Some("the group is being deleted")
        } else if self.operator.is_some() {
            Some("only the AWS service that operates the group may change it")
        } else if self.has_suspended("Launch") {
            Some("the group's Launch process is suspended")
        } else {
            None
        }
    }

    /// EKS deletes a node group by first setting all its sizes to zero.
    pub fn is_being_deleted(&self) -> bool {
        self.deleting || (self.max == 0 && self.live().next().is_some())
    }

    /// What scale-in protection would hold up here.
    pub fn protection_blocker(&self) -> Option<&'static str> {
        if self.is_being_deleted() {
            Some("the group's deletion")
        } else if self.operator.is_some() {
            Some("the AWS service that operates the group")
        } else if self.capacity_rebalance {
            Some("capacity rebalancing")
        } else if self.max_lifetime_seconds > 0 {
            Some("the maximum instance lifetime")
        } else {
            None
        }
    }

    /// A self-managed group can carry them too.
    pub fn has_eks_tags(&self) -> bool {
        self.tags.contains_key("eks:nodegroup-name")
    }

    /// Cluster API gates its own nodes with the same start-up taint as we do.
    pub fn owned_by_cluster_api(&self) -> bool {
        self.tags.iter().any(|(key, value)| key.starts_with(CLUSTER_API_TAG) && value != "shared")
    }
}

impl std::fmt::Display for LaunchSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Template { template, version } => write!(f, "launch template {template} version {version}"),
            Self::Configuration(name) => write!(f, "launch configuration {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Lifecycle::{self, *};

    #[test]
    fn lifecycle_states_fall_into_four_kinds() {
        for (expected, states) in [
            (Pending, "Pending Pending:Wait Pending:Proceed"),
            (Running, "InService Quarantined ReplacingRootVolume:Wait RootVolumeReplaced SomethingNew"),
            (Terminating, "Terminating Terminating:Wait Terminating:Retained Terminated"),
            (Outside, "Standby EnteringStandby Detaching Detached Warmed:Pending Warmed:Terminating Warmed:Running"),
        ] {
            for state in states.split(' ') {
                assert_eq!(Lifecycle::from_aws(state), expected, "{state}");
            }
        }
    }
}
