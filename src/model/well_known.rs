//! Keys of labels, taints and tags that several modules need.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// A kubelet with an external cloud provider registers with it, and the cloud controller manager removes it.
pub const CLOUD_PROVIDER_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const CLUSTER_API_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";
pub const AUTOSCALERS_DRAIN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// Ours. The autoscaler keeps taints with this prefix out of its templates.
pub const DRAIN_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/asg-provider-draining";
pub const EKS_UPDATE_TAINT: &str = "eks.amazonaws.com/nodegroup";
/// The cluster's name follows.
pub const CLUSTER_API_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/";
