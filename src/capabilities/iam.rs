//! The IAM actions that we use.

use super::{Feature, Need};
use crate::model::{
    finding::Severity::{self, Error, Note, Warning},
    operation::Operation,
    split::LAUNCH_ACTIONS,
};

/// Those of the built-in provider's policy that we use. All others are optional.
pub const BUILT_IN_POLICY: [Operation; 10] = [
    Operation::DescribeGroups,
    Operation::DescribeActivities,
    Operation::DescribeLaunchConfigurations,
    Operation::SetDesiredCapacity,
    Operation::Terminate,
    Operation::DescribeLaunchTemplates,
    Operation::DescribeInstanceTypes,
    Operation::MatchRequirements,
    Operation::DescribeImages,
    Operation::DescribeNodegroup,
];

const OPTIONAL: [Operation; 16] = [
    Operation::DescribeZones,
    Operation::ResolveImage,
    Operation::GetProducts,
    Operation::DescribeSpotPrices,
    Operation::DescribeInstances,
    Operation::LaunchInstances,
    Operation::ListZonalShifts,
    Operation::Protect,
    Operation::DescribeSpotRequests,
    Operation::DescribeInstanceStatus,
    Operation::DescribeHooks,
    Operation::Heartbeat,
    Operation::CompleteHook,
    Operation::ReceiveMessages,
    Operation::DeleteMessages,
    Operation::DescribeRefreshes,
];

/// By feature.
pub fn all() -> Vec<Need> {
    let mut needs: Vec<Need> = BUILT_IN_POLICY.into_iter().chain(OPTIONAL).map(need).collect();
    // AWS checks these in our name.
    let launch = need(Operation::LaunchInstances);
    needs.extend(LAUNCH_ACTIONS.into_iter().filter(|name| *name != launch.name).map(|name| Need { name, ..launch }));
    needs.push(Need { feature: Feature::Replacing, ..need(Operation::DescribeInstances) });
    needs.sort_by_key(|need| need.feature);
    needs
}

pub fn need(operation: Operation) -> Need {
    let (feature, severity, without) = purpose(operation);
    Need { name: operation.action(), feature, severity, without, rbac: None }
}

/// What is on by default and beyond the built-in provider's policy is only a note.
fn purpose(operation: Operation) -> (Feature, Severity, &'static str) {
    use Feature::{Draining, Prices, Protection, Queue, Replacing, Scaling, SplitZones, Templates};
    match operation {
        Operation::DescribeGroups => (Scaling, Error, "answers come from the last good read, if any"),
        Operation::DescribeActivities => (Scaling, Error, "failed launches go unnoticed"),
        Operation::SetDesiredCapacity => (Scaling, Error, "no group grows"),
        Operation::Terminate => (Scaling, Error, "no node is removed"),
        Operation::DescribeLaunchConfigurations
        | Operation::DescribeLaunchTemplates
        | Operation::DescribeInstanceTypes
        | Operation::MatchRequirements
        | Operation::DescribeImages
        | Operation::DescribeNodegroup => {
            (Templates, Warning, "templates are made without it, or from its last good answer")
        }
        Operation::DescribeZones => (Templates, Note, "zone ids may be unknown, to templates and for zonal shifts"),
        Operation::ResolveImage => {
            (Templates, Note, "an image that is given as an SSM alias is known by its last answer, or by its name")
        }
        Operation::GetProducts | Operation::DescribeSpotPrices => {
            (Prices, Note, "the price expander lacks prices, and costs are unknown")
        }
        Operation::DescribeInstances => (
            Prices,
            Note,
            "a group that buys from both markets is costed by its policy's shares, a removed subnet or a new image behind an SSM alias makes no node outdated, and a Node that has no providerID is not matched by its address",
        ),
        Operation::LaunchInstances => (SplitZones, Warning, "a group that should be split stays whole"),
        Operation::ListZonalShifts => (SplitZones, Note, "a zone under a zonal shift may still grow"),
        Operation::Protect => (Protection, Warning, "scale-in protection is neither put on nor taken off"),
        Operation::DescribeSpotRequests => (Draining, Warning, "spot reclaims are seen only through a queue"),
        Operation::DescribeInstanceStatus => (Draining, Warning, "scheduled events are seen only through a queue"),
        Operation::DescribeHooks => (Draining, Warning, "each of our hooks is tried by its name"),
        Operation::Heartbeat => (Draining, Warning, "a drain has only the hook's own timeout"),
        Operation::CompleteHook => (Draining, Warning, "a drained instance waits out the hook's timeout"),
        Operation::ReceiveMessages => (Queue, Warning, "notices are seen only by polling"),
        Operation::DescribeRefreshes => (Replacing, Warning, "no node is replaced for being outdated or old"),
        Operation::DeleteMessages => (Queue, Warning, "messages come again until they expire"),
    }
}
