//! Stands where the SDK does: between the service and the simulated AWS, with the product's own pacing.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    disruption::notice::Notice,
    model::{
        activity::Activity,
        cloud_error::ErrorKind,
        discovery::TagRule,
        group::{Group, GroupName, InstanceId, LaunchSource},
        hardware::{
            Arch, Image, InstanceType, LaunchSpec, Market, Nodegroup, Placement, Product, Requirements, SpotPrices,
            Zone,
        },
        launch::{Launches, ZoneLaunch, ZoneLaunched},
        operation::Operation,
        split::ZonalShift,
    },
    pacing::{Pacer, metrics::CallMetrics},
    ports::{
        cloud::{AutoScaling, CloudResult, Describe, Receipt, Urgency, Writes},
        interruptions::{Dated, Departures, Forecasts, Hook, HookAction, Message},
    },
    sim::Sim,
};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::Instant;

pub struct Link {
    pub sim: Arc<Sim>,
    pub observer: Box<dyn Fn(Traffic) + Send + Sync>,
    /// A defect: sends a failed terminate again, as the SDK does by default.
    pub retries_terminates: bool,
    /// A defect: gives each launch a new token, as the SDK does by default.
    pub invents_tokens: bool,
    pacer: Pacer,
}

#[derive(Clone, Debug)]
pub enum Traffic {
    ResizeSent,
    LaunchSent(ZoneLaunch),
    TerminateSent(InstanceId),
    CallEnded { operation: Operation, took: Duration, failure: Option<ErrorKind> },
}

impl Link {
    pub fn new(sim: &Arc<Sim>) -> Self {
        let pacer = Pacer::new(3, CallMetrics::default());
        Self { sim: Arc::clone(sim), observer: Box::new(drop), retries_terminates: false, invents_tokens: false, pacer }
    }

    async fn observed<T>(&self, operation: Operation, call: impl Future<Output = CloudResult<T>>) -> CloudResult<T> {
        let began = Instant::now();
        let answer = call.await;
        let failure = answer.as_ref().err().map(|error| error.kind);
        (self.observer)(Traffic::CallEnded { operation, took: began.elapsed(), failure });
        answer
    }

    async fn read<T, F: Future<Output = CloudResult<T>>>(
        &self,
        operation: Operation,
        urgency: Urgency,
        call: impl Fn() -> F,
    ) -> CloudResult<T> {
        self.pacer.read(operation, urgency, || self.observed(operation, call())).await
    }

    async fn write<T>(&self, operation: Operation, call: impl Future<Output = CloudResult<T>>) -> CloudResult<T> {
        self.pacer.write(operation, self.observed(operation, call)).await
    }
}

#[async_trait]
impl AutoScaling for Link {
    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        self.read(Operation::DescribeGroups, Urgency::Listing, || self.sim.groups_tagged(rule)).await
    }

    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>> {
        self.read(Operation::DescribeGroups, urgency, || self.sim.groups_named(names, urgency)).await
    }

    async fn activities(&self, group: &str, since: Timestamp, most: usize) -> CloudResult<Vec<Activity>> {
        self.read(Operation::DescribeActivities, Urgency::Load, || self.sim.activities(group, since, most)).await
    }

    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Launches> {
        self.read(Operation::DescribeActivities, urgency, || self.sim.launches(group, urgency)).await
    }
}

#[async_trait]
impl Writes for Link {
    async fn turn(&self) {
        self.pacer.turn().await;
    }

    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<Receipt> {
        (self.observer)(Traffic::ResizeSent);
        self.write(Operation::SetDesiredCapacity, self.sim.set_desired(group, desired)).await
    }

    async fn launch(&self, group: &str, launch: &ZoneLaunch) -> CloudResult<ZoneLaunched> {
        let mut launch = launch.clone();
        if self.invents_tokens {
            launch.token = fastrand::u128(..).to_string().into();
        }
        (self.observer)(Traffic::LaunchSent(launch.clone()));
        let answer = self.write(Operation::LaunchInstances, self.sim.launch(group, &launch)).await;
        if answer.as_ref().is_ok_and(|answer| answer.instances.is_empty() && answer.failures.is_empty()) {
            let (operation, failure) = (Operation::LaunchInstances, Some(ErrorKind::Unknown));
            (self.observer)(Traffic::CallEnded { operation, took: Duration::ZERO, failure });
        }
        answer
    }

    async fn terminate(&self, instance: &str, decrements: bool) -> CloudResult<Receipt> {
        (self.observer)(Traffic::TerminateSent(instance.into()));
        match self.write(Operation::Terminate, self.sim.terminate(instance, decrements)).await {
            Err(_) if self.retries_terminates => self.sim.terminate(instance, decrements).await,
            answer => answer,
        }
    }

    async fn protect(
        &self,
        group: &str,
        instances: &[InstanceId],
        is_on: bool,
        urgency: Urgency,
    ) -> CloudResult<Receipt> {
        self.read(Operation::Protect, urgency, || self.sim.protect(group, instances, is_on, urgency)).await
    }
}

#[async_trait]
impl Describe for Link {
    fn region(&self) -> &str {
        self.sim.region()
    }

    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec> {
        self.read(Operation::DescribeLaunchTemplates, Urgency::Load, || self.sim.launch_spec(source)).await
    }

    async fn launch_specs(&self, sources: &[LaunchSource]) -> CloudResult<Vec<(LaunchSource, LaunchSpec)>> {
        self.read(Operation::DescribeLaunchTemplates, Urgency::Load, || self.sim.launch_specs(sources)).await
    }

    async fn resolve_image(&self, spec: &LaunchSpec) -> CloudResult<String> {
        self.read(Operation::ResolveImage, Urgency::Load, || self.sim.resolve_image(spec)).await
    }

    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>> {
        self.read(Operation::DescribeInstanceTypes, Urgency::Load, || self.sim.instance_types(names)).await
    }

    async fn types_matching(&self, requirements: &Requirements, arch: Arch) -> CloudResult<Vec<String>> {
        self.read(Operation::MatchRequirements, Urgency::Load, || self.sim.types_matching(requirements, arch)).await
    }

    async fn image(&self, id: &str) -> CloudResult<Image> {
        self.read(Operation::DescribeImages, Urgency::Load, || self.sim.image(id)).await
    }

    async fn zones(&self) -> CloudResult<Vec<Zone>> {
        self.read(Operation::DescribeZones, Urgency::Load, || self.sim.zones()).await
    }

    async fn zonal_shifts(&self) -> CloudResult<Vec<ZonalShift>> {
        self.read(Operation::ListZonalShifts, Urgency::Load, || self.sim.zonal_shifts()).await
    }

    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup> {
        self.read(Operation::DescribeNodegroup, Urgency::Load, || self.sim.nodegroup(cluster, name)).await
    }

    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64> {
        self.read(Operation::GetProducts, Urgency::Load, || self.sim.on_demand_price(product)).await
    }

    async fn markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>> {
        self.read(Operation::DescribeInstances, Urgency::Load, || self.sim.markets(instances)).await
    }

    async fn placements(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Placement)>> {
        self.read(Operation::DescribeInstances, Urgency::Load, || self.sim.placements(instances)).await
    }

    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices> {
        self.read(Operation::DescribeSpotPrices, Urgency::Load, || self.sim.spot_prices(product)).await
    }
}

#[async_trait]
impl Forecasts for Link {
    async fn reclaims(&self) -> CloudResult<Dated<Notice>> {
        self.read(Operation::DescribeSpotRequests, Urgency::Listing, || self.sim.reclaims()).await
    }

    async fn spot_instances(&self) -> CloudResult<Vec<InstanceId>> {
        self.read(Operation::DescribeSpotRequests, Urgency::Load, || self.sim.spot_instances()).await
    }

    async fn scheduled_events(&self) -> CloudResult<Dated<Notice>> {
        self.read(Operation::DescribeInstanceStatus, Urgency::Load, || self.sim.scheduled_events()).await
    }

    async fn is_refreshing(&self, group: &str) -> CloudResult<bool> {
        self.read(Operation::DescribeRefreshes, Urgency::Load, || self.sim.is_refreshing(group)).await
    }

    async fn hooks(&self, group: &str) -> CloudResult<Vec<Hook>> {
        self.read(Operation::DescribeHooks, Urgency::Listing, || self.sim.hooks(group)).await
    }
}

#[async_trait]
impl Departures for Link {
    async fn receive(&self, queue: &str) -> CloudResult<Dated<Message>> {
        self.write(Operation::ReceiveMessages, self.sim.receive(queue)).await
    }

    async fn delete_messages(&self, queue: &str, receipts: &[String]) -> CloudResult<()> {
        self.write(Operation::DeleteMessages, self.sim.delete_messages(queue, receipts)).await
    }

    async fn heartbeat(&self, action: HookAction<'_>) -> CloudResult<()> {
        self.read(Operation::Heartbeat, Urgency::Listing, || self.sim.heartbeat(action)).await
    }

    async fn complete(&self, action: HookAction<'_>) -> CloudResult<()> {
        self.read(Operation::CompleteHook, Urgency::Poll, || self.sim.complete(action)).await
    }
}
