//! The calls that we make of AWS.

use std::fmt;

/// AWS throttles each service on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    AutoScaling,
    Ec2,
    Eks,
    Pricing,
    Sqs,
    ZonalShift,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    DescribeGroups,
    DescribeActivities,
    DescribeLaunchConfigurations,
    SetDesiredCapacity,
    Terminate,
    Protect,
    LaunchInstances,
    DescribeLaunchTemplates,
    /// The same call of EC2, which reads the parameter in our name.
    ResolveImage,
    DescribeInstanceTypes,
    MatchRequirements,
    DescribeImages,
    DescribeZones,
    DescribeSpotPrices,
    DescribeInstances,
    DescribeNodegroup,
    GetProducts,
    ListZonalShifts,
    DescribeRefreshes,
    DescribeHooks,
    Heartbeat,
    CompleteHook,
    DescribeSpotRequests,
    DescribeInstanceStatus,
    ReceiveMessages,
    DeleteMessages,
}

impl Service {
    /// As IAM spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::AutoScaling => "autoscaling",
            Self::Ec2 => "ec2",
            Self::Eks => "eks",
            Self::Pricing => "pricing",
            Self::Sqs => "sqs",
            Self::ZonalShift => "arc-zonal-shift",
        }
    }
}

impl Operation {
    /// The IAM action.
    pub const fn action(self) -> &'static str {
        match self {
            Self::DescribeGroups => "autoscaling:DescribeAutoScalingGroups",
            Self::DescribeActivities => "autoscaling:DescribeScalingActivities",
            Self::DescribeLaunchConfigurations => "autoscaling:DescribeLaunchConfigurations",
            Self::SetDesiredCapacity => "autoscaling:SetDesiredCapacity",
            Self::Terminate => "autoscaling:TerminateInstanceInAutoScalingGroup",
            Self::Protect => "autoscaling:SetInstanceProtection",
            Self::LaunchInstances => "autoscaling:LaunchInstances",
            Self::DescribeLaunchTemplates => "ec2:DescribeLaunchTemplateVersions",
            Self::ResolveImage => "ssm:GetParameters",
            Self::DescribeInstanceTypes => "ec2:DescribeInstanceTypes",
            Self::MatchRequirements => "ec2:GetInstanceTypesFromInstanceRequirements",
            Self::DescribeImages => "ec2:DescribeImages",
            Self::DescribeZones => "ec2:DescribeAvailabilityZones",
            Self::DescribeSpotPrices => "ec2:DescribeSpotPriceHistory",
            Self::DescribeInstances => "ec2:DescribeInstances",
            Self::DescribeNodegroup => "eks:DescribeNodegroup",
            Self::GetProducts => "pricing:GetProducts",
            Self::ListZonalShifts => "arc-zonal-shift:ListManagedResources",
            Self::DescribeRefreshes => "autoscaling:DescribeInstanceRefreshes",
            Self::DescribeHooks => "autoscaling:DescribeLifecycleHooks",
            Self::Heartbeat => "autoscaling:RecordLifecycleActionHeartbeat",
            Self::CompleteHook => "autoscaling:CompleteLifecycleAction",
            Self::DescribeSpotRequests => "ec2:DescribeSpotInstanceRequests",
            Self::DescribeInstanceStatus => "ec2:DescribeInstanceStatus",
            Self::ReceiveMessages => "sqs:ReceiveMessage",
            Self::DeleteMessages => "sqs:DeleteMessage",
        }
    }

    pub fn service(self) -> Service {
        match self {
            Self::DescribeGroups
            | Self::DescribeActivities
            | Self::DescribeLaunchConfigurations
            | Self::SetDesiredCapacity
            | Self::Terminate
            | Self::Protect
            | Self::LaunchInstances
            | Self::DescribeRefreshes
            | Self::DescribeHooks
            | Self::Heartbeat
            | Self::CompleteHook => Service::AutoScaling,
            Self::DescribeLaunchTemplates
            | Self::ResolveImage
            | Self::DescribeInstanceTypes
            | Self::MatchRequirements
            | Self::DescribeImages
            | Self::DescribeZones
            | Self::DescribeSpotPrices
            | Self::DescribeInstances
            | Self::DescribeSpotRequests
            | Self::DescribeInstanceStatus => Service::Ec2,
            Self::ReceiveMessages | Self::DeleteMessages => Service::Sqs,
            Self::DescribeNodegroup => Service::Eks,
            Self::GetProducts => Service::Pricing,
            Self::ListZonalShifts => Service::ZonalShift,
        }
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.action())
    }
}
