//! `/healthz`, `/readyz` and `/metrics`.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::metrics::Metrics;
use crate::inventory::Inventory;

const MAX_CONNECTIONS: usize = 64;
/// A connection carries one request, and has this long for it.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Never returns. It shares a thread with the background work, so `/healthz` stops answering if that hangs.
pub async fn serve(listener: TcpListener, inventory: &Inventory, metrics: &Metrics) {
    let service = TowerToHyperService::new(routes(inventory, metrics));
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        if let Ok(place) = Arc::clone(&places).try_acquire_owned() {
            let connection = hyper::server::conn::http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service.clone());
            tokio::spawn(async move {
                let _ = timeout(CONNECTION_LIFETIME, connection).await;
                drop(place);
            });
        }
    }
}

fn routes(inventory: &Inventory, metrics: &Metrics) -> Router {
    let registry = Arc::new(metrics.registry(inventory));
    let freshness = Arc::clone(&inventory.freshness);
    let ready = async move || match freshness.check_ready() {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    };
    let scrape = async move || {
        let mut text = String::new();
        let encoded = prometheus_client::encoding::text::encode(&mut text, &registry);
        encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready)).route("/metrics", get(scrape))
}
