//! Keys that Kubernetes and its tools have fixed, and that several modules need.

pub const HOSTNAME: &str = "kubernetes.io/hostname";
/// A kubelet with an external cloud provider registers with it, and the cloud controller manager removes it.
pub const CLOUD_PROVIDER_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
pub const CLUSTER_API_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";
/// The cluster's name follows.
pub const CLUSTER_API_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/";
