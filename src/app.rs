//! The one wiring, for `serve`, `demo` and the tests. It listens on nothing.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::{self, Kubernetes, Store, workloads::Workloads},
    console::Console,
    controllers::{
        disruption::{self, AwsAccess, Clients, Disruptions},
        footprint::FootprintKeeper,
        scaler::Scaler,
    },
    grpc::{options::Policy, service::Provider},
    inventory::{self, Inventory},
    ports::cloud::{Cloud, Writes},
    telemetry::metrics::Metrics,
    user_data::UserData,
};

const RECORD_WITHIN: Duration = Duration::from_secs(2);

/// AWS, real or simulated.
#[derive(Clone)]
pub struct Aws {
    pub cloud: Cloud,
    pub writes: Arc<dyn Writes>,
    /// Where the cloud leaves the user data that it reads. A simulated one has none.
    pub user_data: Arc<UserData>,
}

/// Runs on the caller's runtime until it is dropped.
pub struct App {
    pub aws: Aws,
    pub inventory: Inventory,
    pub scaler: Arc<Scaler>,
    pub provider: Arc<Provider>,
    pub metrics: Arc<Metrics>,
    footprint: Arc<FootprintKeeper>,
    #[cfg_attr(not(feature = "unstable-testkit"), allow(dead_code, reason = "it is held to be dropped"))]
    fleet_work: AbortOnDropHandle<()>,
    cluster: Option<ClusterWork>,
}

struct ClusterWork {
    kubernetes: Arc<dyn Kubernetes>,
    workloads: Arc<Workloads>,
    disruptions: Disruptions,
    _nodes: AbortOnDropHandle<()>,
}

impl App {
    pub fn start(settings: inventory::Settings, options: Policy, aws: Aws, metrics: Arc<Metrics>) -> Self {
        let inventory = Inventory::new(settings, aws.cloud.clone(), Arc::clone(&aws.user_data));
        let footprint = Arc::new(FootprintKeeper::new(inventory.clone(), Arc::clone(&aws.writes)));
        let (scaler, executor) = Scaler::new(
            &inventory,
            Arc::clone(&aws.cloud.autoscaling),
            Arc::clone(&aws.writes),
            Arc::clone(&footprint),
        );
        let provider = Arc::new(Provider::new(&inventory, Arc::clone(&scaler), options, &metrics));
        let (running, keeper, forecasts) =
            (inventory.clone(), Arc::clone(&footprint), Arc::clone(&aws.cloud.forecasts));
        let fleet_work = AbortOnDropHandle::new(tokio::spawn(async move {
            let undrained = async {
                let settings = running.settings.now();
                if !settings.drains && !settings.declines_draining {
                    disruption::report_coverage(&running, &*forecasts, &disruption::Settings::default().policy).await;
                }
            };
            tokio::join!(biased; running.run(), executor.run(), keeper.run(), undrained);
        }));
        Self { aws, inventory, scaler, provider, metrics, footprint, fleet_work, cluster: None }
    }

    /// Watches the cluster's Nodes from now on, and acts on them as the settings say.
    pub fn join(&mut self, kubernetes: Arc<dyn Kubernetes>, nodes: cluster::Settings, drains: disruption::Settings) {
        self.footprint.store_in(Arc::clone(&kubernetes));
        let workloads = Arc::new(Workloads::new(Arc::new(Store::new(&nodes, &self.inventory))));
        let (inventory, metrics) = (self.inventory.clone(), Arc::clone(&self.metrics));
        let watching =
            tokio::spawn(cluster::run(Arc::clone(&kubernetes), Arc::clone(&workloads), nodes, inventory, metrics));
        let (inventory, metrics, scaler) =
            (self.inventory.clone(), Arc::clone(&self.metrics), Arc::clone(&self.scaler));
        let aws = AwsAccess { cloud: self.aws.cloud.clone(), departures: self.aws.writes.clone(), scaler };
        let clients = Clients::new(inventory, metrics, aws, Arc::clone(&kubernetes), Arc::clone(&workloads), drains);
        let disruptions = Disruptions::start(clients);
        self.cluster =
            Some(ClusterWork { kubernetes, workloads, disruptions, _nodes: AbortOnDropHandle::new(watching) });
    }

    pub fn console(&self) -> Console {
        Console {
            inventory: self.inventory.clone(),
            nodes: self.cluster.as_ref().map(|work| Arc::clone(&work.kubernetes)),
            workloads: self.cluster.as_ref().map(|work| Arc::clone(&work.workloads)),
        }
    }

    /// Begins nothing new, finishes the requests and guards that are under way, and then hands the Lease on.
    pub async fn finish(&self) {
        self.cluster.iter().for_each(|work| work.disruptions.pause());
        self.scaler.finish().await;
        if let Some(work) = &self.cluster {
            let _ = tokio::join!(work.disruptions.release(), timeout(RECORD_WITHIN, self.footprint.finish()));
        }
    }

    /// As a kill does: its calls end where they are, and it keeps the Lease.
    #[cfg(feature = "unstable-testkit")]
    pub async fn crash(&mut self) {
        self.cluster = None;
        self.fleet_work.abort();
        let _ = (&mut self.fleet_work).await;
    }
}
