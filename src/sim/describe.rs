//! Answers EC2's, EKS's and Pricing's questions from the fixture.

use std::collections::HashSet;

use async_trait::async_trait;

use super::{Sim, fixture::Fixture};
use crate::{
    model::{
        cloud_error::ErrorKind,
        group::{InstanceId, LaunchSource},
        hardware::{
            Arch, Image, InstanceType, LaunchSpec, Market, Nodegroup, Placement, Product, Requirements, SpotPrices,
            Zone,
        },
        operation::Operation,
        split::ZonalShift,
    },
    ports::cloud::{CloudResult, Describe},
};

impl Sim {
    async fn find<T>(
        &self,
        operation: Operation,
        what: &str,
        search: impl FnOnce(&Fixture) -> Option<T>,
    ) -> CloudResult<T> {
        self.call(operation, |_| {
            search(&self.catalog()).ok_or_else(|| (ErrorKind::NotFound, format!("{what} does not exist")))
        })
        .await
    }
}

#[async_trait]
impl Describe for Sim {
    fn region(&self) -> &str {
        &self.region
    }

    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec> {
        let operation = match source {
            LaunchSource::Template { .. } => Operation::DescribeLaunchTemplates,
            LaunchSource::Configuration(_) => Operation::DescribeLaunchConfigurations,
        };
        let search = |all: &Fixture| Some(all.launch_specs.iter().find(|entry| entry.source == *source)?.spec.clone());
        self.find(operation, &source.to_string(), search).await
    }

    /// No numbered version is its template's latest or default one.
    async fn launch_specs(&self, sources: &[LaunchSource]) -> CloudResult<Vec<(LaunchSource, LaunchSpec)>> {
        let is_numbered = |source: &LaunchSource| matches!(source, LaunchSource::Template { version, .. } if !version.starts_with('$'));
        let wanted: HashSet<&LaunchSource> = sources.iter().filter(|source| !is_numbered(source)).collect();
        let search = |all: &Fixture| {
            let entries = all.launch_specs.iter().filter(|entry| wanted.contains(&entry.source));
            Some(entries.map(|entry| (entry.source.clone(), entry.spec.clone())).collect())
        };
        self.find(Operation::DescribeLaunchTemplates, "the templates", search).await
    }

    /// An alias that the fixture does not resolve stands for itself.
    async fn resolve_image(&self, spec: &LaunchSpec) -> CloudResult<String> {
        let alias = spec.image.clone().unwrap_or_default();
        self.find(Operation::ResolveImage, &alias, |all| all.image_aliases.get(&alias).or(Some(&alias)).cloned()).await
    }

    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>> {
        let is_wanted = |known: &&InstanceType| names.is_none_or(|names| names.contains(&known.name));
        self.call(Operation::DescribeInstanceTypes, |_| {
            Ok(self.catalog().instance_types.iter().filter(is_wanted).cloned().collect())
        })
        .await
    }

    async fn types_matching(&self, requirements: &Requirements, arch: Arch) -> CloudResult<Vec<String>> {
        self.call(Operation::MatchRequirements, |_| {
            let catalog = self.catalog();
            let entry = catalog.matches.iter().find(|entry| entry.requirements == *requirements && entry.arch == arch);
            Ok(entry.map(|entry| entry.types.clone()).unwrap_or_default())
        })
        .await
    }

    async fn image(&self, id: &str) -> CloudResult<Image> {
        self.find(Operation::DescribeImages, id, |all| all.images.get(id).cloned()).await
    }

    async fn zones(&self) -> CloudResult<Vec<Zone>> {
        self.call(Operation::DescribeZones, |_| Ok(self.catalog().zones.clone())).await
    }

    async fn zonal_shifts(&self) -> CloudResult<Vec<ZonalShift>> {
        self.call(Operation::ListZonalShifts, |_| Ok(self.catalog().zonal_shifts.clone())).await
    }

    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup> {
        let search =
            |all: &Fixture| all.nodegroups.iter().find(|entry| entry.cluster == cluster && entry.name == name).cloned();
        self.find(Operation::DescribeNodegroup, name, search).await
    }

    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64> {
        let search = |all: &Fixture| all.prices.iter().find(|entry| entry.product == *product)?.on_demand;
        self.find(Operation::GetProducts, "the price", search).await
    }

    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices> {
        let search = |all: &Fixture| Some(all.prices.iter().find(|entry| entry.product == *product)?.spot.clone());
        self.find(Operation::DescribeSpotPrices, "the price", search).await
    }

    async fn markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>> {
        let market = |all: &Fixture, id| if all.spot_instances.contains(id) { Market::Spot } else { Market::OnDemand };
        let search = |all: &Fixture| Some(instances.iter().map(|id| (id.clone(), market(all, id))).collect());
        self.find(Operation::DescribeInstances, "the instance", search).await
    }

    async fn placements(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Placement)>> {
        let of = |all: &Fixture, id: &InstanceId| (id.clone(), all.placements.get(id).cloned().unwrap_or_default());
        self.find(Operation::DescribeInstances, "an instance", |all| {
            Some(instances.iter().map(|id| of(all, id)).collect())
        })
        .await
    }
}
