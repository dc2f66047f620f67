//! Serves the simulated AWS over HTTP on loopback, so that the real SDK pages, parses and retries.

mod autoscaling;
mod credentials;
mod ec2;
mod json;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use asg_provider::testkit::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        operation::Operation,
    },
    sim::{Sim, fixture::Fixture},
};
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::{Mutex, MutexGuard};
use tokio_util::task::AbortOnDropHandle;

pub const REQUEST_ID: &str = "mock-request-id";
pub const USER_DATA_SECRET: &str = "secret-in-user-data";

#[derive(Default)]
pub struct Knobs {
    pub delay: Duration,
    pub throttle_every: Option<u64>,
    pub fail_later_pages: bool,
    /// A lost reply is a cut connection, not a 500.
    pub cut_connections: bool,
    /// Every call is denied, with this message.
    pub denial: Option<String>,
    /// In base64 and by launch template id, in place of a script that states the spec's labels.
    pub user_data: Arc<BTreeMap<String, String>>,
    /// Requests by action, the refused ones too.
    pub requests: BTreeMap<String, u64>,
    /// The access key that signed the latest request.
    pub last_access_key: String,
}

struct Shared {
    sim: Arc<Sim>,
    knobs: Mutex<Knobs>,
}

pub struct AwsMock {
    pub url: String,
    pub sim: Arc<Sim>,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl AwsMock {
    pub async fn start(fixture: Fixture, pace: Option<Duration>) -> Self {
        let sim = Sim::new(fixture, pace);
        let shared = Arc::new(Shared { sim: Arc::clone(&sim), knobs: Mutex::default() });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(answer).with_state(Arc::clone(&shared));
        let server = tokio::spawn(async move { axum::serve(listener, routes).await.unwrap() });
        Self { url, sim, shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn knobs(&self) -> MutexGuard<'_, Knobs> {
        self.shared.knobs.lock()
    }

    pub fn requests(&self, action: &str) -> u64 {
        self.knobs().requests.get(action).copied().unwrap_or(0)
    }
}

/// A request in AWS's query protocol.
pub struct Form(BTreeMap<String, String>);

impl Form {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn list(&self, prefix: &str) -> Vec<String> {
        (1..=self.0.len()).map_while(|number| self.0.get(&format!("{prefix}.{number}")).cloned()).collect()
    }
}

#[derive(Clone, Copy)]
enum Protocol {
    Query,
    Ec2,
    Json,
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let form = Form(form_urlencoded::parse(&body).into_owned().collect());
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    if let Some(issued) = credentials::issue(uri.path(), header("authorization"), &form) {
        return issued.into_response();
    }
    let (protocol, action) = match (form.get("Action"), form.get("Version")) {
        (Some(action), Some("2011-01-01")) => (Protocol::Query, action),
        (Some(action), _) => (Protocol::Ec2, action),
        (None, _) if uri.path().starts_with("/clusters/") => (Protocol::Json, "DescribeNodegroup"),
        (None, _) if uri.path() == "/managedresources" => (Protocol::Json, "ListManagedResources"),
        (None, _) => (Protocol::Json, "GetProducts"),
    };

    let (delay, refusal, cuts) = {
        let mut knobs = shared.knobs.lock();
        *knobs.requests.entry(action.to_owned()).or_default() += 1;
        header("authorization").split(['=', '/']).nth(1).unwrap_or_default().clone_into(&mut knobs.last_access_key);
        let throttled =
            knobs.throttle_every.is_some_and(|every| knobs.requests.values().sum::<u64>().is_multiple_of(every));
        let failed_page = knobs.fail_later_pages && form.get("NextToken").is_some();
        (
            knobs.delay,
            throttled.then_some(ErrorKind::Throttled).or(failed_page.then_some(ErrorKind::Unknown)),
            knobs.cut_connections,
        )
    };
    tokio::time::sleep(delay).await;
    let (sim, scripts) = (&shared.sim, Arc::clone(&shared.knobs.lock().user_data));
    if let Some(message) = shared.knobs.lock().denial.clone() {
        return refuse(protocol, &CloudError::new(ErrorKind::Denied, Operation::DescribeGroups, message));
    }
    let result = match (refusal, protocol) {
        (Some(kind), _) => Err(CloudError::new(kind, Operation::DescribeGroups, "refused by the mock")),
        (None, Protocol::Query) => autoscaling::answer(sim, action, &form).await,
        (None, Protocol::Ec2) => ec2::answer(sim, action, &form, &scripts).await,
        (None, Protocol::Json) if action == "GetProducts" => json::products(sim, &body).await,
        (None, Protocol::Json) if action == "ListManagedResources" => json::managed_resources(sim).await,
        (None, Protocol::Json) => json::nodegroup(sim, uri.path()).await,
    };
    let clock = sim.world().clock_at(tokio::time::Instant::now());
    let date = clock.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    match result {
        Ok(body) => ([("x-amzn-requestid", REQUEST_ID), ("date", &date)], body).into_response(),
        Err(error) if cuts && error.kind == ErrorKind::Unknown => {
            Body::from_stream(futures::stream::once(async { Err::<Bytes, _>("cut") })).into_response()
        }
        Err(error) => refuse(protocol, &error),
    }
}

fn refuse(protocol: Protocol, error: &CloudError) -> Response {
    let (status, code) = match (error.kind, protocol) {
        (ErrorKind::Throttled, Protocol::Ec2) => (503, "RequestLimitExceeded"),
        (ErrorKind::Throttled, _) => (400, "Throttling"),
        (ErrorKind::Denied, Protocol::Ec2) => (403, "UnauthorizedOperation"),
        (ErrorKind::Denied, _) => (403, "AccessDenied"),
        (ErrorKind::Busy, _) => (400, "ScalingActivityInProgress"),
        (ErrorKind::Contended, _) => (500, "ResourceContention"),
        (ErrorKind::Credentials, _) => (403, "InvalidClientTokenId"),
        (ErrorKind::NotFound, Protocol::Ec2) => (400, "InvalidLaunchTemplateId.NotFound"),
        (ErrorKind::NotFound, Protocol::Json) => (404, "ResourceNotFoundException"),
        (ErrorKind::NotFound | ErrorKind::Rejected, _) => (400, "ValidationError"),
        (ErrorKind::Unknown, _) => (500, "InternalFailure"),
    };
    let details = element("Error", text("Code", code) + &text("Message", &error.message));
    let body = match protocol {
        Protocol::Query => element("ErrorResponse", details),
        Protocol::Ec2 => element("Response", element("Errors", details)),
        Protocol::Json => serde_json::json!({"__type": code, "message": error.message}).to_string(),
    };
    (StatusCode::from_u16(status).unwrap(), [("x-amzn-requestid", REQUEST_ID)], body).into_response()
}

fn element(name: &str, xml: impl std::fmt::Display) -> String {
    format!("<{name}>{xml}</{name}>")
}

fn text(name: &str, value: impl std::fmt::Display) -> String {
    element(name, value.to_string().replace('&', "&amp;").replace('<', "&lt;"))
}

fn optional(name: &str, value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| text(name, value)).unwrap_or_default()
}

/// `item` is `member` for Auto Scaling and `item` for EC2.
fn list<T>(name: &str, item: &str, items: impl IntoIterator<Item = T>, render: impl Fn(T) -> String) -> String {
    element(name, items.into_iter().map(|entry| element(item, render(entry))).collect::<String>())
}

fn user_data(spec: &asg_provider::testkit::model::hardware::LaunchSpec) -> String {
    let labels: Vec<String> = spec.bootstrap.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let script = format!("#!/bin/sh\nTOKEN={USER_DATA_SECRET}\nkubelet --node-labels={}\n", labels.join(","));
    super::user_data::encoded(&script)
}
