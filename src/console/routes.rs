//! `/status`, and the routes behind `--server`. They only read.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    str::FromStr,
    time::Duration,
};

use axum::{
    Extension, Router,
    extract::{RawQuery, Request, State},
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Serialize;

use super::{Console, history::Filter, page};

/// Well within a connection's lifetime. A client that wants the rest asks again.
const WAIT_FOR_ACTIVITIES: Duration = Duration::from_secs(4);
const PAGE_WAITS: Duration = Duration::from_secs(2);
const PAGE_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'";
/// Istio's proxy hands on traffic from outside the pod under this address.
const MESH_PROXY: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6));
const A_TIME: &str = "a time such as 2030-01-31T12:00:00Z";

type Reply = Result<Response, (StatusCode, String)>;

struct Query(HashMap<String, String>);

/// Each request must carry its peer's [`SocketAddr`] as an extension.
pub fn router(console: Console, is_open: bool) -> Router {
    let routes = Router::new()
        .route("/status", get(status))
        .route("/api/groups", get(groups))
        .route("/api/plan", get(plan))
        .route("/api/template", get(template))
        .route("/api/explain", get(explain))
        .route("/api/history", get(history))
        .with_state(console);
    if is_open { routes } else { routes.route_layer(middleware::from_fn(only_loopback)) }
}

async fn only_loopback(Extension(peer): Extension<SocketAddr>, request: Request, next: Next) -> Response {
    let peer = peer.ip().to_canonical();
    // A web page can point a name of its own at a forwarded port.
    let host =
        request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<http::uri::Authority>().ok());
    let is_direct = |name: &str| name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if peer.is_loopback() && peer != MESH_PROXY && host.is_none_or(|host| is_direct(host.host())) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "only for clients on loopback, by address or as localhost; see --open-status\n")
        .into_response()
}

async fn status(State(console): State<Console>, RawQuery(query): RawQuery) -> Response {
    let page = page::render(&console, Query::of(query).get("group"), PAGE_WAITS).await;
    let headers = [(header::CONTENT_TYPE, "text/html; charset=utf-8"), (header::CONTENT_SECURITY_POLICY, PAGE_POLICY)];
    (headers, page).into_response()
}

async fn groups(State(console): State<Console>) -> Reply {
    check_synced(&console)?;
    Ok(json(&console.groups()))
}

async fn plan(State(console): State<Console>) -> Reply {
    check_synced(&console)?;
    Ok(json(&console.plan()))
}

async fn template(State(console): State<Console>, RawQuery(query): RawQuery) -> Reply {
    check_synced(&console)?;
    let answer = console.template(Query::of(query).get("group").unwrap_or_default());
    answer.map(|answer| json(&answer)).map_err(|cause| (StatusCode::NOT_FOUND, cause))
}

async fn explain(State(console): State<Console>, RawQuery(query): RawQuery) -> Reply {
    let query = Query::of(query);
    if let Some(pod) = query.get("pod") {
        check_synced(&console)?;
        return console.explain_pod(pod).await.map(|answer| json(&answer)).map_err(unavailable);
    }
    let answer = console.explain(query.get("node").unwrap_or_default(), Some(WAIT_FOR_ACTIVITIES)).await;
    answer.map(|answer| json(&answer)).map_err(unavailable)
}

async fn history(State(console): State<Console>, RawQuery(query): RawQuery) -> Reply {
    check_synced(&console)?;
    let query = Query::of(query);
    let group = query.get("group").map(str::to_owned);
    if let Some(name) = group.as_deref().filter(|name| !console.has_heard_of(name)) {
        return Err((StatusCode::NOT_FOUND, format!("no managed group has the name {name:?}")));
    }
    let (since, until) = (query.parsed("since", A_TIME)?, query.parsed("until", A_TIME)?);
    let mut filter = Filter { group, since, until, most: query.parsed("limit", "a count")?, ..Filter::default() };
    if let Some(node) = query.get("node") {
        let unknown = || (StatusCode::NOT_FOUND, format!("no instance is known as {node:?}; give its instance id"));
        filter.instance = Some(console.instance_of(node).await.map_err(unavailable)?.ok_or_else(unknown)?);
    }
    Ok(json(&console.history(&filter, WAIT_FOR_ACTIVITIES).await))
}

/// Before the first read, an empty answer would be a wrong one.
fn check_synced(console: &Console) -> Result<(), (StatusCode, String)> {
    let freshness = &console.inventory.freshness;
    freshness.check().or_else(|cause| freshness.age().map(drop).ok_or_else(|| unavailable(cause.to_string())))
}

fn unavailable(cause: String) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, cause)
}

fn json(answer: &impl Serialize) -> Response {
    match serde_json::to_vec(answer) {
        Ok(body) => ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

impl Query {
    fn of(raw: Option<String>) -> Self {
        Self(form_urlencoded::parse(raw.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn parsed<T: FromStr>(&self, name: &str, form: &str) -> Result<Option<T>, (StatusCode, String)> {
        let blame = |_| (StatusCode::BAD_REQUEST, format!("{name} is not {form}"));
        self.get(name).map(str::parse).transpose().map_err(blame)
    }
}
