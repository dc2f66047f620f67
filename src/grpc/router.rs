//! Sends each request to the provider, to health or to reflection, and times the provider's.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;
use prometheus_client::metrics::histogram::Histogram;
use tonic::{Code, body::Body, service::Routes};
use tonic_health::{ServingStatus, server::HealthReporter};
use tower::{Service, ServiceExt};

use super::{
    server::{FirstCall, Handler},
    service::Provider,
    wire::{
        self,
        cloud_provider_server::{CloudProviderServer, SERVICE_NAME},
    },
};
use crate::{
    inventory::{Autoscaler, Freshness},
    telemetry::metrics::Metrics,
};

/// What the autoscaler accepts from us, too.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// The most frequent first.
const METHODS: [&str; 15] = [
    "NodeGroupForNode",
    "NodeGroupGetOptions",
    "NodeGroupTargetSize",
    "NodeGroupNodes",
    "NodeGroupTemplateNodeInfo",
    "PricingPodPrice",
    "PricingNodePrice",
    "Refresh",
    "NodeGroups",
    "NodeGroupIncreaseSize",
    "NodeGroupDeleteNodes",
    "NodeGroupDecreaseTargetSize",
    "GPULabel",
    "GetAvailableGPUTypes",
    "Cleanup",
];

pub struct Router {
    provider: CloudProviderServer<Provider>,
    others: Routes,
    autoscaler: Arc<Autoscaler>,
    metrics: Arc<Metrics>,
    /// Each method's series for OK, kept so that a call needs no search for it.
    successes: [OnceLock<Histogram>; METHODS.len()],
}

impl Router {
    pub fn new(
        provider: Arc<Provider>,
        health: HealthReporter,
        metrics: Arc<Metrics>,
    ) -> Result<Self, tonic_reflection::server::Error> {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(wire::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let health = tonic_health::server::HealthService::from_health_reporter(health);
        let others = Routes::new(tonic_health::pb::health_server::HealthServer::new(health))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        for method in METHODS {
            metrics.rpc(method, code_name(Code::Ok));
            metrics.rpc(method, code_name(Code::Unavailable));
        }
        let autoscaler = provider.autoscaler();
        let provider = CloudProviderServer::from_arc(provider).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { provider, others: others.prepare(), autoscaler, metrics, successes: Default::default() })
    }
}

impl Handler for Router {
    async fn handle(&self, request: Request<Incoming>) -> Response<Body> {
        let name =
            request.uri().path().strip_prefix('/').and_then(|path| path.strip_prefix(SERVICE_NAME)?.strip_prefix('/'));
        let Some((method, success)) =
            METHODS.into_iter().zip(&self.successes).find(|(method, _)| Some(*method) == name)
        else {
            let answer: BoxFuture<'_, Result<_, Infallible>> = Box::pin(self.others.clone().oneshot(request));
            let Ok(response) = answer.await;
            return response;
        };
        if request.extensions().get::<FirstCall>().is_some() {
            self.autoscaler.note_newcomer();
        }
        let mut call = Unanswered { metrics: &self.metrics, method: Some(method), began: Instant::now() };
        let Ok(response) = self.provider.clone().call(request).await;
        call.method = None;
        let took = call.began.elapsed().as_secs_f64();
        // A unary call that fails has its status in the headers.
        match response.headers().get("grpc-status").map(|code| Code::from_bytes(code.as_bytes())) {
            None => success.get_or_init(|| self.metrics.rpc(method, "OK")).observe(took),
            Some(code) => self.metrics.rpc(method, code_name(code)).observe(took),
        }
        response
    }
}

/// Counts a call whose caller hangs up: its future is then dropped with no response.
struct Unanswered<'a> {
    metrics: &'a Metrics,
    method: Option<&'static str>,
    began: Instant,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(method) = self.method {
            self.metrics.rpc(method, code_name(Code::Cancelled)).observe(self.began.elapsed().as_secs_f64());
        }
    }
}

/// Keeps gRPC health in step with `/readyz`. Never returns.
pub async fn report_health(freshness: &Freshness, health: HealthReporter) {
    let (mut syncs, mut reported) = (freshness.syncs(), None);
    loop {
        let status = if freshness.check_ready().is_ok() { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            for service in ["", SERVICE_NAME] {
                health.set_service_status(service, status).await;
            }
        }
        let _ = tokio::time::timeout(Duration::from_secs(1), syncs.changed()).await;
    }
}

fn code_name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::NotFound => "NOT_FOUND",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unavailable => "UNAVAILABLE",
        _ => "OTHER",
    }
}
