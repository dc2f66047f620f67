//! Which groups are offered as one node group for each zone, and what those are called.

use serde::{Deserialize, Serialize};

use super::{
    cloud_error::CloudError,
    discovery::owner_named_by,
    group::{Group, LaunchSource},
};

pub const TAG: &str = "asg-provider/split-zones";
/// AWS allows none in a group's name.
const SEPARATOR: char = ':';
/// LaunchInstances makes an instant fleet in our name, and EC2 checks the last three on a fleet's caller.
pub const LAUNCH_ACTIONS: [&str; 5] =
    ["autoscaling:LaunchInstances", "ec2:CreateFleet", "ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"];

/// Why a group that should be split stays whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("AZRebalance is on, and would undo the choice of zone")]
    Rebalances,
    #[error("it has a warm pool")]
    WarmPool,
    #[error("it has a launch configuration")]
    LaunchConfiguration,
    #[error("it mixes spot and on-demand instances")]
    PartSpot,
    #[error("a launch was denied ({0})")]
    Denied(CloudError),
}

/// Traffic has been moved away from a zone, which is probably impaired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ZonalShift {
    /// An ARN.
    pub resource: String,
    pub zone_id: String,
}

pub fn zone_id(group: &str, zone: &str) -> String {
    format!("{group}{SEPARATOR}{zone}")
}

/// The group and the zone, if `id` has the form that [`zone_id`] gives.
pub fn parse_id(id: &str) -> Option<(&str, &str)> {
    id.rsplit_once(SEPARATOR)
}

/// The tag beats the config file.
pub fn is_wished(group: &Group, by_config: bool) -> bool {
    by_tag(group).and_then(Result::ok).unwrap_or(by_config)
}

/// None without the tag. The error is a value that means neither.
pub fn by_tag(group: &Group) -> Option<Result<bool, &str>> {
    let value = group.tags.get(TAG)?;
    Some(value.trim().to_ascii_lowercase().parse().map_err(|_| value.as_str()))
}

/// Those that the group's description shows.
pub fn obstacles(group: &Group) -> Vec<Obstacle> {
    let is_part_spot =
        group.mix.as_ref().is_some_and(|mix| !matches!((mix.on_demand_base, mix.on_demand_percent), (0, 0) | (_, 100)));
    let all = [
        (Obstacle::Rebalances, group.zones.len() > 1 && !group.has_suspended("AZRebalance")),
        (Obstacle::WarmPool, group.has_warm_pool),
        (Obstacle::LaunchConfiguration, matches!(group.launch, Some(LaunchSource::Configuration(_)))),
        (Obstacle::PartSpot, is_part_spot),
    ];
    all.into_iter().filter_map(|(obstacle, holds)| holds.then_some(obstacle)).collect()
}

impl Obstacle {
    pub fn fix(&self, group: &Group) -> String {
        match self {
            Self::Rebalances if group.has_eks_tags() => {
                "use one EKS node group for each zone instead, since EKS's updates rely on AZRebalance".into()
            }
            Self::Rebalances => format!(
                "aws autoscaling suspend-processes --auto-scaling-group-name '{}' --scaling-processes AZRebalance",
                group.name
            ),
            Self::WarmPool => "delete the warm pool".into(),
            Self::LaunchConfiguration => "move the group to a launch template".into(),
            Self::PartSpot => "make it all spot or all on-demand".into(),
            Self::Denied(error) => format!("allow {}; no restart is needed", denied_actions(error).join(", ")),
        }
    }
}

/// Those that AWS names, or else all that it may have meant.
fn denied_actions(error: &CloudError) -> Vec<&'static str> {
    let named: Vec<&str> = LAUNCH_ACTIONS.into_iter().filter(|action| error.message.contains(action)).collect();
    if named.is_empty() { LAUNCH_ACTIONS.to_vec() } else { named }
}

impl ZonalShift {
    /// Whether it is of the group itself, or of the EKS cluster that the group belongs to.
    pub fn concerns(&self, group: &Group, cluster_name: Option<&str>) -> bool {
        if let Some((_, name)) = self.resource.split_once(":autoScalingGroupName/") {
            return name == &*group.name;
        }
        let Some((_, cluster)) = self.resource.split_once(":cluster/") else { return false };
        cluster_name == Some(cluster)
            || group.tags.iter().any(|(key, value)| owner_named_by(key, value) == Some(cluster))
    }
}
