//! The least that a server can do and be right: answers that were fetched beforehand, through our transport and codec.

use std::collections::HashMap;

use asg_provider::testkit::grpc::{
    server::{Handler, Server},
    wire::{
        self,
        cloud_provider_client::CloudProviderClient,
        cloud_provider_server::{CloudProvider, CloudProviderServer},
    },
};
use tonic::{Request, Response, Status};
use tower::Service;

#[derive(Default)]
struct Answers {
    groups: wire::NodeGroupsResponse,
    /// By providerID.
    owners: HashMap<String, wire::NodeGroup>,
    /// By group.
    members: HashMap<String, wire::NodeGroupNodesResponse>,
    templates: HashMap<String, wire::NodeGroupTemplateNodeInfoResponse>,
    gpu_label: wire::GpuLabelResponse,
}

impl Answers {
    async fn fetch(original: String) -> Result<Self, Status> {
        let url = if original.starts_with("unix:") { original } else { format!("http://{original}") };
        let mut client = CloudProviderClient::connect(url).await.unwrap();
        let mut all = Self {
            groups: client.node_groups(wire::NodeGroupsRequest {}).await?.into_inner(),
            gpu_label: client.gpu_label(wire::GpuLabelRequest {}).await?.into_inner(),
            ..Self::default()
        };
        for group in &all.groups.node_groups {
            let id = || group.id.clone();
            let members = client.node_group_nodes(wire::NodeGroupNodesRequest { id: id() }).await?.into_inner();
            all.owners.extend(members.instances.iter().map(|instance| (instance.id.clone(), group.clone())));
            all.members.insert(id(), members);
            let template = client.node_group_template_node_info(wire::NodeGroupTemplateNodeInfoRequest { id: id() });
            all.templates.insert(id(), template.await?.into_inner());
        }
        Ok(all)
    }

    fn owner(&self, request: wire::LookupRequest) -> wire::NodeGroupForNodeResponse {
        let group = request.node.and_then(|node| self.owners.get(&node.provider_id)).cloned();
        wire::NodeGroupForNodeResponse { node_group: Some(group.unwrap_or_default()) }
    }

    fn size(&self, group: &str) -> wire::NodeGroupTargetSizeResponse {
        wire::NodeGroupTargetSizeResponse { target_size: self.members[group].instances.len() as i32 }
    }
}

macro_rules! answer {
    ($($method:ident($request:ident) -> $response:ident $(= $answer:expr)?;)*) => {
        #[tonic::async_trait]
        impl CloudProvider for Answers {$(
            #[allow(unused_variables)]
            async fn $method(&self, request: Request<wire::$request>) -> Result<Response<wire::$response>, Status> {
                let answer: fn(&Self, wire::$request) -> wire::$response = |_, _| Default::default();
                $(let answer: fn(&Self, wire::$request) -> wire::$response = $answer;)?
                Ok(Response::new(answer(self, request.into_inner())))
            }
        )*}
    };
}

answer! {
    node_groups(NodeGroupsRequest) -> NodeGroupsResponse = |all, _| all.groups.clone();
    node_group_for_node(LookupRequest) -> NodeGroupForNodeResponse = Self::owner;
    node_group_target_size(NodeGroupTargetSizeRequest) -> NodeGroupTargetSizeResponse = |all, of| all.size(&of.id);
    node_group_nodes(NodeGroupNodesRequest) -> NodeGroupNodesResponse = |all, of| all.members[&of.id].clone();
    node_group_template_node_info(NodeGroupTemplateNodeInfoRequest) -> NodeGroupTemplateNodeInfoResponse
        = |all, of| all.templates[&of.id].clone();
    gpu_label(GpuLabelRequest) -> GpuLabelResponse = |all, _| all.gpu_label.clone();
    refresh(RefreshRequest) -> RefreshResponse;
    cleanup(CleanupRequest) -> CleanupResponse;
    node_group_get_options(NodeGroupAutoscalingOptionsRequest) -> NodeGroupAutoscalingOptionsResponse;
    node_group_increase_size(NodeGroupIncreaseSizeRequest) -> NodeGroupIncreaseSizeResponse;
    node_group_decrease_target_size(NodeGroupDecreaseTargetSizeRequest) -> NodeGroupDecreaseTargetSizeResponse;
    node_group_delete_nodes(NodeGroupDeleteNodesRequest) -> NodeGroupDeleteNodesResponse;
    get_available_gpu_types(GetAvailableGpuTypesRequest) -> GetAvailableGpuTypesResponse;
    pricing_node_price(PricingNodePriceRequest) -> PricingNodePriceResponse;
    pricing_pod_price(PricingPodPriceRequest) -> PricingPodPriceResponse;
}

struct Floor(CloudProviderServer<Answers>);

impl Handler for Floor {
    async fn handle(&self, request: http::Request<hyper::body::Incoming>) -> http::Response<tonic::body::Body> {
        let Ok(response) = self.0.clone().call(request).await;
        response
    }
}

/// Prints its address, and serves until it is killed.
pub async fn serve(original: String, listen: &str) {
    let server = Server::new(Floor(CloudProviderServer::new(Answers::fetch(original).await.unwrap())), None);
    let (address, closed) = server.run_on_own_thread(listen.parse().unwrap()).await.unwrap();
    println!("{address}");
    closed.await.unwrap();
}
