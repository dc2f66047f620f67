//! The 15 RPCs, and the one map from our errors to status codes.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use tonic::{Request, Response, Status};
use tracing::debug;

use super::{brake::Brake, convert, deadline::timeout_of, options, pauses::Pauses, pricing, wire};
use crate::{
    controllers::scaler::{Call, NamedNode, Scaler},
    inventory::{Autoscaler, Detection, Findings, Freshness, Groups, Inventory, LiveSettings, Prices, Unavailable},
    model::{cloud_error::ErrorKind, refusal::Refusal, write::ScaleError},
    telemetry::metrics::Metrics,
    template::labels,
    view::GroupView,
};

/// Marks the Node that the autoscaler makes up for an instance that has none.
const FAKE_NODE_ANNOTATION: &str = "k8s.io/cluster-autoscaler/fake-node-reason";

type Reply<T> = Result<Response<T>, Status>;

pub struct Provider {
    groups: Arc<Groups>,
    freshness: Arc<Freshness>,
    autoscaler: Arc<Autoscaler>,
    detection: Arc<Detection>,
    prices: Arc<Prices>,
    findings: Arc<Findings>,
    scaler: Arc<Scaler>,
    settings: Arc<LiveSettings>,
    group_options: options::Policy,
    pauses: Pauses,
    brake: Brake,
    managed: Counter,
    unmanaged: Counter,
    unavailable: Counter,
}

impl Provider {
    pub fn new(inventory: &Inventory, scaler: Arc<Scaler>, group_options: options::Policy, metrics: &Metrics) -> Self {
        let [managed, unmanaged, unavailable] =
            ["managed", "unmanaged", "unavailable"].map(|outcome| metrics.lookups(outcome));
        let Inventory { settings, groups, freshness, autoscaler, detection, prices, findings, .. } = inventory.clone();
        Self {
            groups,
            freshness,
            autoscaler,
            detection,
            prices,
            findings,
            scaler,
            settings,
            group_options,
            pauses: Pauses::default(),
            brake: Brake::default(),
            managed,
            unmanaged,
            unavailable,
        }
    }

    pub(super) fn autoscaler(&self) -> Arc<Autoscaler> {
        Arc::clone(&self.autoscaler)
    }

    async fn group(&self, id: &str) -> Result<Arc<GroupView>, Status> {
        self.freshness.first_sync().await?;
        self.groups.get(id).ok_or_else(|| status(id, &Refusal::UnknownGroup.into()))
    }

    /// For the calls that begin an autoscaler's process and each of its loops.
    fn note_caller<T>(&self, request: &Request<T>) {
        let user_agent = request.metadata().get("user-agent").and_then(|value| value.to_str().ok());
        if self.detection.note_user_agent(user_agent.unwrap_or_default()) {
            self.pauses.forget_defaults();
        }
    }

    fn look_up(&self, node: &wire::NodeIdentity) -> Result<Option<Arc<GroupView>>, Unavailable> {
        if node.is_real() {
            self.groups.node_group_for_real_node(&node.provider_id, &node.name)
        } else {
            self.groups.node_group_for_node(&node.provider_id)
        }
    }
}

#[tonic::async_trait]
impl wire::cloud_provider_server::CloudProvider for Provider {
    async fn refresh(&self, request: Request<wire::RefreshRequest>) -> Reply<wire::RefreshResponse> {
        self.note_caller(&request);
        let was_standby = self.autoscaler.is_standby();
        self.autoscaler.note_refresh();
        if was_standby {
            self.freshness.catch_up().await;
        }
        self.freshness.first_sync().await?;
        self.freshness.check()?;
        if self.group_options == options::Policy::Send {
            self.pauses.begin_loop(&self.groups);
        }
        Ok(Response::new(wire::RefreshResponse {}))
    }

    /// The autoscaler sends this as it exits. We go on serving its successor.
    async fn cleanup(&self, _: Request<wire::CleanupRequest>) -> Reply<wire::CleanupResponse> {
        Ok(Response::new(wire::CleanupResponse {}))
    }

    async fn node_groups(&self, _: Request<wire::NodeGroupsRequest>) -> Reply<wire::NodeGroupsResponse> {
        self.freshness.first_sync().await?;
        let groups = self.groups.node_groups();
        let node_groups = groups.iter().filter(|view| view.is_listed()).map(|view| convert::node_group(view)).collect();
        Ok(Response::new(wire::NodeGroupsResponse { node_groups }))
    }

    async fn node_group_for_node(
        &self,
        request: Request<wire::LookupRequest>,
    ) -> Reply<wire::NodeGroupForNodeResponse> {
        let node = request.into_inner().node.unwrap_or_default();
        let mut found = self.look_up(&node);
        if matches!(found, Err(Unavailable::NotSynced)) {
            found = Box::pin(self.freshness.first_sync()).await.and_then(|()| self.look_up(&node));
        }
        let node_group = match found {
            Ok(Some(view)) => {
                self.managed.inc();
                convert::node_group_of(&view, &node.provider_id, || self.settings.now().clock.now())
            }
            Ok(None) => {
                self.unmanaged.inc();
                debug!(node = node.name, provider_id = node.provider_id, "not ours");
                wire::NodeGroup::default()
            }
            Err(cause) => {
                self.unavailable.inc();
                return Err(cause.into());
            }
        };
        Ok(Response::new(wire::NodeGroupForNodeResponse { node_group: Some(node_group) }))
    }

    async fn node_group_target_size(
        &self,
        request: Request<wire::NodeGroupTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupTargetSizeResponse> {
        let view = self.group(&request.get_ref().id).await?;
        Ok(Response::new(wire::NodeGroupTargetSizeResponse { target_size: view.limits.target as i32 }))
    }

    async fn node_group_nodes(
        &self,
        request: Request<wire::NodeGroupNodesRequest>,
    ) -> Reply<wire::NodeGroupNodesResponse> {
        let view = self.group(&request.get_ref().id).await?;
        Ok(Response::new(wire::NodeGroupNodesResponse { instances: convert::instances(&self.groups, &view) }))
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<wire::NodeGroupTemplateNodeInfoRequest>,
    ) -> Reply<wire::NodeGroupTemplateNodeInfoResponse> {
        let view = self.group(&request.get_ref().id).await?;
        // An answer with no Node in it would crash the autoscaler.
        let node =
            convert::node(&*view.offered_template().ok_or_else(|| status(&view.id, &Refusal::UnknownGroup.into()))?);
        Ok(Response::new(wire::NodeGroupTemplateNodeInfoResponse { node_info: node.clone(), node_bytes: node }))
    }

    async fn node_group_get_options(
        &self,
        request: Request<wire::NodeGroupAutoscalingOptionsRequest>,
    ) -> Reply<wire::NodeGroupAutoscalingOptionsResponse> {
        let wire::NodeGroupAutoscalingOptionsRequest { id, defaults } = request.into_inner();
        let view = self.group(&id).await?;
        let overrides = view.template().filter(|_| !view.gone).map(|template| template.options).unwrap_or_default();
        let defaults = defaults.unwrap_or_default();
        if self.pauses.note_defaults(&defaults, &self.groups) {
            self.detection.note_options(options::senders_of(&defaults));
        }
        let (message, finding) = options::answer(&overrides, &defaults, self.group_options);
        let node_group_autoscaling_options = message.filter(|_| !self.pauses.withholds_options(&view, &defaults));
        self.findings.set(Some(view.name()), "options", finding);
        Ok(Response::new(wire::NodeGroupAutoscalingOptionsResponse { node_group_autoscaling_options }))
    }

    async fn node_group_increase_size(
        &self,
        request: Request<wire::NodeGroupIncreaseSizeRequest>,
    ) -> Reply<wire::NodeGroupIncreaseSizeResponse> {
        let timeout = timeout_of(request.metadata());
        let wire::NodeGroupIncreaseSizeRequest { id, delta } = request.into_inner();
        self.scaler.increase(Call { group: &id, timeout }, delta).await.map_err(|error| status(&id, &error))?;
        if self.settings.now().dry_run {
            self.brake.slow_repeats(&id, timeout).await;
        }
        Ok(Response::new(wire::NodeGroupIncreaseSizeResponse {}))
    }

    async fn node_group_decrease_target_size(
        &self,
        request: Request<wire::NodeGroupDecreaseTargetSizeRequest>,
    ) -> Reply<wire::NodeGroupDecreaseTargetSizeResponse> {
        let timeout = timeout_of(request.metadata());
        let wire::NodeGroupDecreaseTargetSizeRequest { id, delta } = request.into_inner();
        self.scaler.decrease(Call { group: &id, timeout }, delta).await.map_err(|error| status(&id, &error))?;
        Ok(Response::new(wire::NodeGroupDecreaseTargetSizeResponse {}))
    }

    async fn node_group_delete_nodes(
        &self,
        request: Request<wire::NodeGroupDeleteNodesRequest>,
    ) -> Reply<wire::NodeGroupDeleteNodesResponse> {
        let timeout = timeout_of(request.metadata());
        let wire::NodeGroupDeleteNodesRequest { id, nodes } = request.into_inner();
        let name = |node: wire::ExternalGrpcNode| NamedNode {
            unregistered: node.annotations.contains_key(FAKE_NODE_ANNOTATION),
            provider_id: node.provider_id,
        };
        let nodes: Vec<NamedNode> = nodes.into_iter().map(name).collect();
        self.scaler.delete(Call { group: &id, timeout }, &nodes).await.map_err(|error| status(&id, &error))?;
        Ok(Response::new(wire::NodeGroupDeleteNodesResponse {}))
    }

    /// Each autoscaler process asks this once, before its first scale-up. If someone else does, nothing is lost:
    /// the autoscaler asks again for what is on its way, and gets that.
    async fn gpu_label(&self, request: Request<wire::GpuLabelRequest>) -> Reply<wire::GpuLabelResponse> {
        self.note_caller(&request);
        self.groups.note_new_autoscaler();
        Ok(Response::new(wire::GpuLabelResponse { label: labels::GPU.to_owned() }))
    }

    async fn get_available_gpu_types(
        &self,
        _: Request<wire::GetAvailableGpuTypesRequest>,
    ) -> Reply<wire::GetAvailableGpuTypesResponse> {
        let gpu_types = labels::GPU_TYPES.map(|name| (name.to_owned(), prost_types::Any::default())).into();
        Ok(Response::new(wire::GetAvailableGpuTypesResponse { gpu_types }))
    }

    async fn pricing_node_price(
        &self,
        request: Request<wire::PricingNodePriceRequest>,
    ) -> Reply<wire::PricingNodePriceResponse> {
        self.freshness.first_sync().await?;
        Ok(Response::new(wire::PricingNodePriceResponse {
            price: pricing::node_price(&self.groups, &self.prices, request.into_inner())?,
        }))
    }

    async fn pricing_pod_price(
        &self,
        request: Request<wire::PricingPodPriceRequest>,
    ) -> Reply<wire::PricingPodPriceResponse> {
        Ok(Response::new(wire::PricingPodPriceResponse { price: pricing::pod_price(request.into_inner())? }))
    }
}

impl From<Unavailable> for Status {
    fn from(cause: Unavailable) -> Self {
        Self::unavailable(cause.to_string())
    }
}

fn status(group: &str, error: &ScaleError) -> Status {
    // The message travels in a header, which has a size limit of its own.
    let message: String = format!("group {group:.255}: {error}").chars().take(1024).collect();
    match error {
        ScaleError::Refused(Refusal::BadDelta(_)) => Status::invalid_argument(message),
        ScaleError::Refused(Refusal::UnknownGroup) => Status::not_found(message),
        ScaleError::Refused(Refusal::NotReady(_)) => Status::unavailable(message),
        ScaleError::Refused(_) => Status::failed_precondition(message),
        ScaleError::OutOfTime => Status::deadline_exceeded(message),
        ScaleError::Aws(error) | ScaleError::NotTerminated { error, .. } => match error.kind {
            ErrorKind::Denied => Status::permission_denied(message),
            ErrorKind::NotFound => Status::not_found(message),
            ErrorKind::Rejected => Status::failed_precondition(message),
            ErrorKind::Throttled
            | ErrorKind::Busy
            | ErrorKind::Contended
            | ErrorKind::Credentials
            | ErrorKind::Unknown => Status::unavailable(message),
        },
    }
}
