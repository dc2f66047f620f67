//! Asks a running service, for `--server`.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, bail};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use super::output::{Progress, warn};
use crate::{console::history::History, grpc::address};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// For the first reading of a large fleet's activities.
const COMPLETE_WITHIN: Duration = Duration::from_mins(3);

#[derive(clap::Args)]
pub struct ServerArgs {
    /// Ask the service that runs at this --http-listen address, in place of AWS
    #[arg(long, value_name = "HOST:PORT", value_parser = parse)]
    pub server: Option<Server>,
}

#[derive(Clone, Copy)]
pub struct Server(SocketAddr);

/// People paste the page's address too.
pub fn parse(text: &str) -> Result<Server, String> {
    let text = text.trim_start_matches("http://").trim_end_matches("/status").trim_end_matches('/');
    address::parse_host_port(&if text.starts_with(':') { format!("127.0.0.1{text}") } else { text.to_owned() })
        .map(Server)
}

impl Server {
    pub async fn get<T: DeserializeOwned>(self, route: &str, query: &[(&str, &str)]) -> anyhow::Result<T> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
        let exchange = timeout(ANSWER_WITHIN, self.exchange(format!("/api/{route}?{query}"))).await;
        let (status, body) = exchange.map_err(anyhow::Error::from).flatten().with_context(|| {
            format!("--server: no answer from {}; it must be the service's --http-listen address", self.0)
        })?;
        if !status.is_success() {
            match String::from_utf8_lossy(&body).trim() {
                "" => bail!("--server: {} answered {status}; it may be an older release, or another program", self.0),
                cause => bail!("{cause}"),
            }
        }
        serde_json::from_slice(&body)
            .with_context(|| format!("--server: {} does not answer as asg-provider does", self.0))
    }

    /// Asks again while AWS's activities are being read, and says if some are missing all the same.
    pub async fn get_with_history<T: DeserializeOwned>(
        self,
        route: &str,
        query: &[(&str, &str)],
        history: fn(&T) -> &History,
    ) -> anyhow::Result<T> {
        let (progress, began) = (Progress::start("reading AWS's activities"), Instant::now());
        let mut answer = self.get(route, query).await?;
        while history(&answer).pending_groups > 0 && began.elapsed() < COMPLETE_WITHIN {
            answer = self.get(route, query).await?;
        }
        drop(progress);
        match history(&answer) {
            History { gap: Some(cause), .. } => warn(&format!("some of AWS's activities are missing: {cause}")),
            History { pending_groups: count @ 1.., .. } => {
                warn(&format!("AWS's activities of {count} groups are still being read"));
            }
            _ => {}
        }
        Ok(answer)
    }

    async fn exchange(self, target: String) -> anyhow::Result<(http::StatusCode, bytes::Bytes)> {
        let stream = TokioIo::new(TcpStream::connect(self.0).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = http::Request::get(target).header(http::header::HOST, self.0.to_string()).body(String::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, axum::body::to_bytes(axum::body::Body::new(body), MAX_ANSWER_BYTES).await?))
    }
}
