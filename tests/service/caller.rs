//! Makes the autoscaler's three writes as its client does: it sends its deadline, and hangs up when that passes.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::grpc::{
    service::Provider,
    wire::{self, cloud_provider_server::CloudProvider},
};
use tokio::time::timeout;
use tonic::{Code, Request, Response, Status};

#[derive(Clone)]
pub struct Caller {
    pub provider: Arc<Provider>,
    pub deadline: Duration,
}

impl Caller {
    pub async fn increase(&self, group: &str, delta: i32) -> Result<(), Code> {
        let request = self.request(wire::NodeGroupIncreaseSizeRequest { id: group.into(), delta });
        self.wait_for(self.provider.node_group_increase_size(request)).await.map_err(|status| status.code())
    }

    pub async fn decrease(&self, group: &str, delta: i32) -> Result<(), Code> {
        let request = self.request(wire::NodeGroupDecreaseTargetSizeRequest { id: group.into(), delta });
        self.wait_for(self.provider.node_group_decrease_target_size(request)).await.map_err(|status| status.code())
    }

    pub async fn delete(&self, group: &str, provider_ids: &[String]) -> Result<(), Code> {
        self.delete_nodes(group, nodes(provider_ids)).await.map_err(|status| status.code())
    }

    pub async fn delete_nodes(&self, group: &str, nodes: Vec<wire::ExternalGrpcNode>) -> Result<(), Status> {
        let request = self.request(wire::NodeGroupDeleteNodesRequest { id: group.into(), nodes });
        self.wait_for(self.provider.node_group_delete_nodes(request)).await
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.set_timeout(self.deadline);
        request
    }

    /// `Cancelled` is a call that got no answer at all.
    async fn wait_for<T>(&self, call: impl Future<Output = Result<Response<T>, Status>>) -> Result<(), Status> {
        timeout(self.deadline, call).await.unwrap_or(Err(Status::cancelled("no answer in time"))).map(drop)
    }
}

pub fn nodes(provider_ids: &[String]) -> Vec<wire::ExternalGrpcNode> {
    provider_ids.iter().map(|id| wire::ExternalGrpcNode { provider_id: id.clone(), ..Default::default() }).collect()
}
