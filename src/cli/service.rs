//! Wires the rooms into a running gRPC service.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{sync::oneshot, time::timeout};

use crate::{
    fleet::cloud::{AutoScaling, Writes},
    grpc::{
        address::Address,
        options::Policy,
        router::{self, Router},
        server::Server,
        service::Provider,
        tls::Tls,
    },
    inventory::Inventory,
    scaler::Scaler,
    telemetry::metrics::Metrics,
};

/// Once the writes are done, their answers need only a moment. An open health watch would stay for ever.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct Settings {
    pub listen: Address,
    pub tls: Option<Tls>,
    pub group_options: Policy,
}

pub struct Service {
    pub address: Address,
    server: Arc<Server<Router>>,
    scaler: Arc<Scaler>,
    closed: oneshot::Receiver<()>,
}

impl Service {
    /// Listens at once. Background work and writes run on the caller's runtime.
    pub async fn start(
        inventory: Inventory,
        reads: Arc<dyn AutoScaling>,
        writes: Arc<dyn Writes>,
        metrics: Arc<Metrics>,
        settings: Settings,
    ) -> anyhow::Result<Self> {
        let (scaler, executor) = Scaler::new(&inventory, reads, writes);
        let health = tonic_health::server::HealthReporter::new();
        let provider = Provider::new(&inventory, scaler.clone(), settings.group_options, &metrics);
        let server = Server::new(Router::new(provider, health.clone(), metrics)?, settings.tls);

        tokio::spawn(async move {
            tokio::join!(router::report_health(&inventory.freshness, health), inventory.run(), executor.run())
        });
        let listening = Arc::clone(&server).run_on_own_thread(settings.listen.clone()).await;
        let (address, closed) = listening.with_context(|| format!("--listen: cannot listen on {}", settings.listen))?;
        Ok(Self { address, server, scaler, closed })
    }

    pub fn scaler(&self) -> Arc<Scaler> {
        Arc::clone(&self.scaler)
    }

    /// Finishes the requests and guards that are under way, and answers the former.
    pub async fn stop(self) {
        self.server.stop();
        self.scaler.finish().await;
        let _ = timeout(LAST_ANSWERS, self.closed).await;
    }
}
