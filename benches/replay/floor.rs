//! The least that a server can do: constants, through the same transport and codec as ours.

use asg_provider::testkit::grpc::{
    server::{Handler, Server},
    wire::{
        self,
        cloud_provider_server::{CloudProvider, CloudProviderServer},
    },
};
use tonic::{Request, Response, Status};
use tower::Service;

struct Constants;

macro_rules! answer_with_defaults {
    ($($method:ident($request:ident) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl CloudProvider for Constants {$(
            async fn $method(&self, _: Request<wire::$request>) -> Result<Response<wire::$response>, Status> {
                Ok(Response::new(wire::$response::default()))
            }
        )*}
    };
}

answer_with_defaults! {
    refresh(RefreshRequest) -> RefreshResponse;
    cleanup(CleanupRequest) -> CleanupResponse;
    node_groups(NodeGroupsRequest) -> NodeGroupsResponse;
    node_group_for_node(LookupRequest) -> NodeGroupForNodeResponse;
    node_group_target_size(NodeGroupTargetSizeRequest) -> NodeGroupTargetSizeResponse;
    node_group_nodes(NodeGroupNodesRequest) -> NodeGroupNodesResponse;
    node_group_template_node_info(NodeGroupTemplateNodeInfoRequest) -> NodeGroupTemplateNodeInfoResponse;
    node_group_get_options(NodeGroupAutoscalingOptionsRequest) -> NodeGroupAutoscalingOptionsResponse;
    node_group_increase_size(NodeGroupIncreaseSizeRequest) -> NodeGroupIncreaseSizeResponse;
    node_group_decrease_target_size(NodeGroupDecreaseTargetSizeRequest) -> NodeGroupDecreaseTargetSizeResponse;
    node_group_delete_nodes(NodeGroupDeleteNodesRequest) -> NodeGroupDeleteNodesResponse;
    gpu_label(GpuLabelRequest) -> GpuLabelResponse;
    get_available_gpu_types(GetAvailableGpuTypesRequest) -> GetAvailableGpuTypesResponse;
    pricing_node_price(PricingNodePriceRequest) -> PricingNodePriceResponse;
    pricing_pod_price(PricingPodPriceRequest) -> PricingPodPriceResponse;
}

struct Floor(CloudProviderServer<Constants>);

impl Handler for Floor {
    async fn handle(&self, request: http::Request<hyper::body::Incoming>) -> http::Response<tonic::body::Body> {
        let Ok(response) = self.0.clone().call(request).await;
        response
    }
}

/// Prints its address, and serves until it is killed.
pub async fn serve() {
    let server = Server::new(Floor(CloudProviderServer::new(Constants)), None);
    let (address, closed) = server.run_on_own_thread("127.0.0.1:0".parse().unwrap()).await.unwrap();
    println!("{address}");
    closed.await.unwrap();
}
