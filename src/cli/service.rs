//! Serves an app over gRPC.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{sync::oneshot, time::timeout};

use crate::{
    app::App,
    grpc::{
        address::Address,
        router::{self, Router},
        server::Server,
        tls::Tls,
    },
};

/// Once the writes are done, their answers need only a moment. An open health watch would stay for ever.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct Service {
    pub address: Address,
    server: Arc<Server<Router>>,
    closed: oneshot::Receiver<()>,
}

impl Service {
    pub async fn start(app: &App, listen: &Address, tls: Option<Tls>) -> anyhow::Result<Self> {
        let (health, freshness) = (tonic_health::server::HealthReporter::new(), Arc::clone(&app.inventory.freshness));
        let server =
            Server::new(Router::new(Arc::clone(&app.provider), health.clone(), Arc::clone(&app.metrics))?, tls);
        tokio::spawn(async move { router::report_health(&freshness, health).await });
        let listening = Arc::clone(&server).run_on_own_thread(listen.clone()).await;
        let (address, closed) = listening.with_context(|| format!("--listen: cannot listen on {listen}"))?;
        Ok(Self { address, server, closed })
    }

    /// Finishes the requests and guards that are under way, and answers the former.
    pub async fn stop(self, app: &App) {
        self.server.stop();
        app.finish().await;
        let _ = timeout(LAST_ANSWERS, self.closed).await;
    }
}
