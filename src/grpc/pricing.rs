//! Answers the price expander.

use std::sync::Arc;

use prost::Message;
use prost_types::Timestamp;
use tonic::Status;

use super::wire::{self, kubernetes};
use crate::{
    inventory::{Groups, Prices},
    model::{group::Instance, hardware::Product, provider_id::ProviderId},
    template::{labels, price},
    view::GroupView,
};

/// A group's name, and the suffixes that the autoscaler adds.
const MAX_SIMULATED_NAME: usize = 512;

pub fn node_price(groups: &Groups, prices: &Prices, request: wire::PricingNodePriceRequest) -> Result<f64, Status> {
    let hours = hours(request.start_timestamp.or(request.start_time), request.end_timestamp.or(request.end_time))?;
    let node = request.node.unwrap_or_default();
    let hourly = match (group_of(groups, &node), node.labels.get(labels::INSTANCE_TYPE)) {
        (Some(view), _) => match real_member(&view, &node) {
            Some(member) => prices.price_of_member(&view, member),
            None => prices.hourly_price(&view),
        },
        (None, Some(instance_type)) => {
            let windows = node.labels.get(labels::OS).is_some_and(|os| os == "windows");
            prices.on_demand_price(&Product { instance_type: instance_type.clone(), windows })
        }
        (None, None) => None,
    };
    hourly
        .map(|hourly| hourly * hours)
        .ok_or_else(|| Status::not_found(format!("no price is known for node {:.255}", node.name)))
}

pub fn pod_price(request: wire::PricingPodPriceRequest) -> Result<f64, Status> {
    let hours = hours(request.start_timestamp.or(request.start_time), request.end_timestamp.or(request.end_time))?;
    let bytes = if request.pod_bytes.is_empty() { request.pod } else { request.pod_bytes };
    let pod = kubernetes::Pod::decode(bytes)
        .map_err(|error| Status::invalid_argument(format!("the pod is not valid: {error}")))?;
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let requests =
        containers.filter_map(|container| container.resources.as_ref()).flat_map(|resources| &resources.requests);
    Ok(hours
        * price::pod_hourly(requests.filter_map(|(name, amount)| Some((name.as_str(), amount.text.parse().ok()?)))))
}

/// A copy that the autoscaler makes keeps its source's providerID, and stands for the group's next node.
fn real_member<'a>(view: &'a GroupView, node: &wire::ExternalGrpcNode) -> Option<&'a Instance> {
    let ProviderId::Instance(id) = ProviderId::parse(&node.provider_id) else { return None };
    view.group.instance(id).filter(|_| !node.name.starts_with(wire::SIMULATED_NODE_PREFIX))
}

/// The node is our template, a renamed copy of it or of a real Node, or a real Node.
fn group_of(groups: &Groups, node: &wire::ExternalGrpcNode) -> Option<Arc<GroupView>> {
    let by_simulated_name = || {
        let rest =
            node.name.strip_prefix(wire::SIMULATED_NODE_PREFIX).filter(|rest| rest.len() <= MAX_SIMULATED_NAME)?;
        rest.rmatch_indices('-').find_map(|(end, _)| groups.get(rest.get(..end)?))
    };
    let by_template_name = || {
        groups
            .node_groups()
            .into_iter()
            .find(|view| view.offered_template().is_some_and(|template| template.name == node.name))
    };
    by_simulated_name()
        .or_else(|| groups.node_group_for_node(&node.provider_id).ok().flatten())
        .or_else(by_template_name)
}

/// One hour if the client gives no window.
fn hours(start: Option<Timestamp>, end: Option<Timestamp>) -> Result<f64, Status> {
    let (Some(start), Some(end)) = (start, end) else { return Ok(1.0) };
    let seconds = (end.seconds as f64 - start.seconds as f64) + (f64::from(end.nanos) - f64::from(start.nanos)) / 1e9;
    if seconds > 0.0 {
        Ok(seconds / 3600.0)
    } else {
        Err(Status::invalid_argument("the end time must be after the start time"))
    }
}
