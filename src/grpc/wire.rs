//! The messages, generated from `proto/`.

#[allow(clippy::pedantic, clippy::unwrap_used, clippy::enum_variant_names)]
mod generated {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

#[allow(clippy::pedantic)]
pub mod kubernetes {
    tonic::include_proto!("asgprovider.kubernetes");
}

pub use self::generated::*;

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// `NodeGroupForNodeRequest` without the Node's labels and annotations. They
/// are most of its bytes, and this is most of our calls.
#[derive(Clone, PartialEq, prost::Message)]
pub struct LookupRequest {
    #[prost(message, optional, tag = "1")]
    pub node: Option<NodeIdentity>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct NodeIdentity {
    #[prost(string, tag = "1")]
    pub provider_id: String,
    #[prost(string, tag = "2")]
    pub name: String,
}

/// The autoscaler names its simulated nodes so, followed by the group.
pub const SIMULATED_NODE_PREFIX: &str = "template-node-for-";

impl NodeIdentity {
    /// False for the stand-in that the autoscaler makes from an id that we listed, and for its simulated nodes.
    pub fn is_real(&self) -> bool {
        let is_stand_in = self.name == self.provider_id && self.name.contains('/');
        !is_stand_in && !self.name.starts_with(SIMULATED_NODE_PREFIX)
    }
}
