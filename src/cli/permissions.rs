//! Tries each read that we make of AWS, for `doctor`. Writes are never tried.

use futures::FutureExt;
use serde::Serialize;

use crate::{
    inventory::Inventory,
    model::{
        group::LaunchSource,
        hardware::{Arch, Product, Range, Requirements},
    },
    ports::{
        cloud::{Cloud, CloudError, CloudResult, ErrorKind, Urgency},
        operation::Operation,
    },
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

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: "ok", detail: detail.into() }
    }

    pub fn failed(name: &'static str, error: &CloudError) -> Self {
        Self {
            name,
            status: if error.kind == ErrorKind::Denied { "denied" } else { "failed" },
            detail: error.message.clone(),
        }
    }
}

pub struct Probe {
    pub operation: Operation,
    /// What stops working without it.
    pub purpose: &'static str,
    pub failure: Option<CloudError>,
}

pub async fn probe_all(cloud: &Cloud, inventory: &Inventory) -> Vec<Probe> {
    let (describe, groups) = (&cloud.describe, inventory.groups.present());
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
        probe(
            Operation::DescribeActivities,
            "noticing failed launches",
            cloud.autoscaling.launches(group, Urgency::Load),
        ),
        probe(
            Operation::DescribeLaunchConfigurations,
            "templates from launch configurations",
            describe.launch_spec(&configuration),
        ),
        probe(Operation::DescribeLaunchTemplates, "templates from launch templates", describe.launch_spec(&template)),
        probe(Operation::DescribeImages, "image families and volumes", describe.image("ami-00000000000000000")),
        probe(
            Operation::MatchRequirements,
            "attribute-based groups",
            describe.types_matching(&requirements, Arch::Amd64),
        ),
        probe(Operation::DescribeZones, "the zone id label", describe.zones()),
        probe(Operation::DescribeSpotPrices, "spot prices", describe.spot_prices(&product)),
        probe(
            Operation::DescribeInstances,
            "the cost of groups that buy from both markets",
            describe.markets(&no_instance),
        ),
        probe(Operation::GetProducts, "on-demand prices", describe.on_demand_price(&product)),
    ];
    if !inventory.settings.now().static_instance_list {
        probes.push(probe(
            Operation::DescribeInstanceTypes,
            "types newer than the built-in table",
            describe.instance_types(Some(&types)),
        ));
    }
    if groups.iter().any(|view| view.is_split()) {
        probes.push(probe(Operation::ListZonalShifts, "keeping out of shifted zones", describe.zonal_shifts()));
    }
    // Policies often allow this one only for the cluster's own node groups.
    if let Some((cluster, name)) = &nodegroup {
        probes.push(probe(
            Operation::DescribeNodegroup,
            "labels and taints of EKS node groups",
            describe.nodegroup(cluster, name),
        ));
    }
    futures::future::join_all(probes).await
}

/// The queue is not tried, as that would hide its messages from the service.
pub async fn probe_draining(Cloud { forecasts, .. }: &Cloud, group: Option<&str>) -> [Probe; 3] {
    tokio::join!(
        probe(Operation::DescribeSpotRequests, "polling for spot reclaims", forecasts.reclaims()),
        probe(Operation::DescribeInstanceStatus, "polling for scheduled events", forecasts.scheduled_events()),
        probe(Operation::DescribeHooks, "finding our lifecycle hooks", forecasts.hooks(group.unwrap_or(PROBE))),
    )
    .into()
}

fn probe<'a, T>(
    operation: Operation,
    purpose: &'static str,
    call: impl Future<Output = CloudResult<T>> + 'a,
) -> futures::future::LocalBoxFuture<'a, Probe> {
    async move { Probe { operation, purpose, failure: call.await.err().filter(|error| !error.is_about_the_request()) } }
        .boxed_local()
}
