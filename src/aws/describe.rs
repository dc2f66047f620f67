//! The EC2 and EKS calls that templates are made from.

use async_trait::async_trait;
use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus, ManagedResourceSummary};
use aws_sdk_ec2::types as ec2;

use super::{Aws, call::Page, ec2_types, requirements};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{InstanceId, LaunchSource},
        hardware::{
            Arch, Image, InstanceType, LaunchSpec, Market, Nodegroup, Placement, Product, Requirements, SpotPrices,
            Zone, is_image_alias,
        },
        operation::Operation,
        split::ZonalShift,
    },
    ports::cloud::{CloudResult, Describe, Urgency::Load},
};

const TYPES_PER_CALL: usize = 100;
const VALUES_PER_FILTER: usize = 100;

pub(super) fn found<T>(value: Option<T>, operation: Operation, what: impl std::fmt::Display) -> CloudResult<T> {
    value.ok_or_else(|| CloudError::new(ErrorKind::NotFound, operation, format!("{what} does not exist")))
}

impl Aws {
    /// With a filter, since one id that EC2 does not know yet would fail a call that names them.
    pub(super) async fn describe_each<T>(
        &self,
        instances: &[InstanceId],
        read: fn(&ec2::Instance) -> Option<T>,
    ) -> CloudResult<Vec<T>> {
        let mut all = Vec::new();
        for batch in instances.chunks(VALUES_PER_FILTER) {
            let ids = batch.iter().map(ToString::to_string).collect();
            let filter = ec2::Filter::builder().name("instance-id").set_values(Some(ids)).build();
            let request = self.ec2.describe_instances().filters(filter);
            let send = |token| request.clone().set_next_token(token).send();
            let listing = self.caller.list(Operation::DescribeInstances, Load, send, |page| Page {
                items: page.reservations().iter().flat_map(ec2::Reservation::instances).filter_map(read).collect(),
                next: page.next_token,
            });
            all.extend(listing.await?);
        }
        Ok(all)
    }

    async fn list_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>> {
        let request = match names {
            Some(names) => self
                .ec2
                .describe_instance_types()
                .set_instance_types(Some(names.iter().map(|name| name.as_str().into()).collect())),
            None => self.ec2.describe_instance_types().max_results(TYPES_PER_CALL as i32),
        };
        let send = |token| request.clone().set_next_token(token).send();
        self.caller
            .list(Operation::DescribeInstanceTypes, Load, send, |page| Page {
                items: page.instance_types().iter().filter_map(ec2_types::instance_type).collect(),
                next: page.next_token,
            })
            .await
    }
}

#[async_trait]
impl Describe for Aws {
    fn region(&self) -> &str {
        &self.region
    }

    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec> {
        match source {
            LaunchSource::Configuration(name) => self.launch_configuration(name).await,
            LaunchSource::Template { template, version } => {
                const OPERATION: Operation = Operation::DescribeLaunchTemplates;
                let answer = self.launch_template(template, version, OPERATION).await?;
                found(
                    self.spec_of_template(source, &answer),
                    OPERATION,
                    format_args!("version {version} of {template}"),
                )
            }
        }
    }

    async fn launch_specs(&self, sources: &[LaunchSource]) -> CloudResult<Vec<(LaunchSource, LaunchSpec)>> {
        Ok(self.launch_specs_in_bulk(sources).await)
    }

    async fn resolve_image(&self, spec: &LaunchSpec) -> CloudResult<String> {
        let resolved = self.launch_template(&spec.id, &spec.revision, Operation::ResolveImage).await?;
        Ok(ec2_types::launch_spec(&resolved)
            .and_then(|resolved| resolved.image)
            .or_else(|| spec.image.clone())
            .unwrap_or_default())
    }

    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>> {
        let Some(names) = names else { return self.list_types(None).await };
        let mut batches: Vec<&[String]> = names.chunks(TYPES_PER_CALL).collect();
        let mut types = Vec::new();
        while let Some(batch) = batches.pop() {
            match self.list_types(Some(batch)).await {
                Ok(described) => types.extend(described),
                // One unknown name fails the whole call, so halve the batch until it stands alone.
                Err(error) if error.is_about_the_request() => {
                    batches.extend(batch.chunks(batch.len().div_ceil(2)).filter(|half| half.len() < batch.len()));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(types)
    }

    async fn types_matching(&self, wanted: &Requirements, arch: Arch) -> CloudResult<Vec<String>> {
        let request = self
            .ec2
            .get_instance_types_from_instance_requirements()
            .architecture_types(if arch == Arch::Arm64 {
                ec2::ArchitectureType::Arm64
            } else {
                ec2::ArchitectureType::X8664
            })
            .virtualization_types(ec2::VirtualizationType::Hvm)
            .instance_requirements(requirements::to_request(wanted));
        let send = |token| request.clone().set_next_token(token).send();
        self.caller
            .list(Operation::MatchRequirements, Load, send, |page| Page {
                items: page.instance_types.into_iter().flatten().filter_map(|entry| entry.instance_type).collect(),
                next: page.next_token,
            })
            .await
    }

    async fn image(&self, id: &str) -> CloudResult<Image> {
        const OPERATION: Operation = Operation::DescribeImages;
        if is_image_alias(id) {
            return found(ec2_types::image_from_alias(id), OPERATION, id);
        }
        let request = self.ec2.describe_images().image_ids(id);
        let answer = self.caller.read(OPERATION, Load, || request.clone().send()).await?;
        found(answer.images().first().map(ec2_types::image), OPERATION, id)
    }

    async fn zones(&self) -> CloudResult<Vec<Zone>> {
        let send = || self.ec2.describe_availability_zones().send();
        let answer = self.caller.read(Operation::DescribeZones, Load, send).await?;
        let zones = answer.availability_zones.into_iter().flatten();
        Ok(zones.filter_map(|zone| Some(Zone { name: zone.zone_name?, id: zone.zone_id? })).collect())
    }

    async fn zonal_shifts(&self) -> CloudResult<Vec<ZonalShift>> {
        let send = |token| self.shifts.list_managed_resources().set_next_token(token).send();
        self.caller
            .list(Operation::ListZonalShifts, Load, send, |page| Page {
                items: page.items.iter().flat_map(applied_shifts).collect(),
                next: page.next_token,
            })
            .await
    }

    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup> {
        const OPERATION: Operation = Operation::DescribeNodegroup;
        let request = self.eks.describe_nodegroup().cluster_name(cluster).nodegroup_name(name);
        let answer = self.caller.read(OPERATION, Load, || request.clone().send()).await?;
        found(answer.nodegroup.map(|from| ec2_types::nodegroup(from, cluster, name)), OPERATION, name)
    }

    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64> {
        self.load_on_demand_price(product).await
    }

    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices> {
        self.load_spot_prices(product).await
    }

    async fn markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>> {
        self.load_markets(instances).await
    }

    async fn placements(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Placement)>> {
        let read = |from: &ec2::Instance| {
            let placement = Placement {
                image: from.image_id().map(Into::into),
                subnet: from.subnet_id().map(Into::into),
                address: from.private_ip_address().and_then(|text| text.parse().ok()),
            };
            Some((from.instance_id()?.into(), placement))
        };
        self.describe_each(instances, read).await
    }
}

fn applied_shifts(resource: &ManagedResourceSummary) -> impl Iterator<Item = ZonalShift> {
    let manual = resource.zonal_shifts().iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
    let automatic =
        resource.autoshifts().iter().filter(|shift| shift.applied_status == AutoshiftAppliedStatus::Applied);
    let zone_ids = manual.map(|shift| shift.away_from.clone()).chain(automatic.map(|shift| shift.away_from.clone()));
    zone_ids.map(|zone_id| ZonalShift { resource: resource.arn.clone().unwrap_or_default(), zone_id })
}
