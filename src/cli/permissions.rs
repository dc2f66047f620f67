//! Finds out the capabilities, for `doctor`. It tries each read of AWS, and asks the API server. Nothing is written.

use std::collections::HashSet;

use futures::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use super::drain_args::DrainArgs;
use crate::{
    capabilities::{Access, Capabilities, Feature, Need, iam, rbac},
    cluster::{Kubernetes, review},
    inventory::Inventory,
    model::{
        cloud_error::CloudError,
        group::LaunchSource,
        hardware::{Arch, Product, Range, Requirements},
        operation::Operation,
    },
    ports::cloud::{Cloud, CloudResult, Urgency},
    template::declared,
};

/// Asking for something that does not exist shows the permission just as well.
const PROBE: &str = "asg-provider-doctor";

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: &'static str,
    pub detail: String,
}

type Probe<'a> = LocalBoxFuture<'a, (Operation, Option<CloudError>)>;

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: "ok", detail: detail.into() }
    }
}

/// One for each permission that something is known of.
pub fn checks(capabilities: &Capabilities) -> impl Iterator<Item = Check> {
    let mut seen = HashSet::new();
    iam::all().into_iter().chain(rbac::ALL).filter(move |need| seen.insert(need.name)).filter_map(|need| {
        let (status, detail) = match capabilities.access(need) {
            Access::Unknown => return None,
            Access::Allowed => ("ok", format!("for {}", need.feature.name())),
            Access::Denied { cause, .. } => ("denied", cause),
            Access::Failing(cause) => ("failed", cause),
        };
        Some(Check { name: need.name, status, detail })
    })
}

/// The queue is not tried, as that would hide its messages from the service.
pub async fn probe_aws(cloud: &Cloud, inventory: &Inventory, drains: bool) {
    let (Cloud { autoscaling, describe, forecasts, .. }, groups) = (cloud, inventory.groups.present());
    let group = groups.first().map_or(PROBE, |view| view.name());
    let template = LaunchSource::Template { template: PROBE.into(), version: "$Default".into() };
    let (configuration, types) = (LaunchSource::Configuration(PROBE.into()), ["m5.large".to_owned()]);
    let no_instance = ["i-00000000000000000".into()];
    let product = Product { instance_type: "m5.large".into(), windows: false };
    let exactly = |field: &str, amount| (field.to_owned(), Range { min: Some(amount), max: Some(amount) });
    let ranges = [exactly(Requirements::VCPUS, 2.0), exactly(Requirements::MEMORY_MIB, 8192.0)].into();
    let requirements = Requirements { ranges, ..Requirements::default() };
    let nodegroup = groups.iter().find_map(|view| declared::nodegroup_of(&view.group.tags));

    let mut probes = vec![
        probe(Operation::DescribeActivities, autoscaling.launches(group, Urgency::Load)),
        probe(Operation::DescribeLaunchConfigurations, describe.launch_spec(&configuration)),
        probe(Operation::DescribeLaunchTemplates, describe.launch_spec(&template)),
        probe(Operation::DescribeImages, describe.image("ami-00000000000000000")),
        probe(Operation::MatchRequirements, describe.types_matching(&requirements, Arch::Amd64)),
        probe(Operation::DescribeZones, describe.zones()),
        probe(Operation::DescribeSpotPrices, describe.spot_prices(&product)),
        probe(Operation::DescribeInstances, describe.markets(&no_instance)),
        probe(Operation::GetProducts, describe.on_demand_price(&product)),
    ];
    if !inventory.settings.now().static_instance_list {
        probes.push(probe(Operation::DescribeInstanceTypes, describe.instance_types(Some(&types))));
    }
    if groups.iter().any(|view| view.is_split()) {
        probes.push(probe(Operation::ListZonalShifts, describe.zonal_shifts()));
    }
    // Policies often allow this one only for the cluster's own node groups.
    if let Some((cluster, name)) = &nodegroup {
        probes.push(probe(Operation::DescribeNodegroup, describe.nodegroup(cluster, name)));
    }
    if drains {
        probes.extend([
            probe(Operation::DescribeSpotRequests, forecasts.reclaims()),
            probe(Operation::DescribeInstanceStatus, forecasts.scheduled_events()),
            probe(Operation::DescribeHooks, forecasts.hooks(group)),
        ]);
    }
    if inventory.settings.now().templates.config.has_a_replace_policy() {
        probes.push(probe(Operation::DescribeRefreshes, forecasts.is_refreshing(group)));
    }
    for (operation, failure) in futures::future::join_all(probes).await {
        let need = iam::need(operation);
        // If this fleet's templates need the call, reading them has reported it already.
        if !inventory.capabilities.access(need).has_failed() {
            let need =
                if matches!(need.feature, Feature::Scaling | Feature::Replacing) { need } else { need.optional() };
            inventory.capabilities.note_aws_for(need, failure.as_ref());
        }
    }
}

/// With the rights of whoever runs the command.
pub async fn review_rbac(api: &dyn Kubernetes, inventory: &Inventory, drain: &DrainArgs) {
    let (capabilities, settings) = (&inventory.capabilities, inventory.settings.now());
    for need in rbac::to_observe().chain(rbac::to_disrupt(drain.drains(), &settings.templates.config)) {
        let answer = review::check(api, need, &drain.drain_lease).await;
        let is_in_use = |need: Need| matches!(need.feature, Feature::Watching | Feature::Draining | Feature::Replacing);
        capabilities.note_api(if is_in_use(need) { need } else { need.optional() }, answer.as_ref().err());
        // An API server that cannot answer would fail each of them.
        if matches!(capabilities.access(need), Access::Failing(_)) {
            return;
        }
    }
}

fn probe<'a, T>(operation: Operation, call: impl Future<Output = CloudResult<T>> + 'a) -> Probe<'a> {
    async move {
        let failure = call.await.err().filter(|error| !error.is_about_the_request());
        (operation, failure.map(|error| CloudError { operation, ..error }))
    }
    .boxed_local()
}
