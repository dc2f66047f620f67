//! Mutual TLS, the Unix socket, and the limits on connections.

use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use asg_provider::testkit::grpc::{
    router::{MAX_MESSAGE_BYTES, Router},
    server::{Handler, IDLE_LIMIT, MAX_CONNECTIONS, Server},
    wire::{self, cloud_provider_client::CloudProviderClient},
};
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use tokio_util::io::InspectWriter;
use tonic::{
    Code, Status,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};

use crate::{
    harness::Harness,
    support::{
        fleet::{group, provider_id},
        go_probes::GoProbes,
        process::{NO_AWS, Served, finish, serve_command},
        raw_client::{RawClient, RawRequest},
    },
};

const FLEET: &str = concat!("--simulate=", env!("CARGO_MANIFEST_DIR"), "/fixtures/demo.json");

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn issue(&self, expires: i32) -> (String, String) {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.not_after = date_time_ymd(expires, 1, 1);
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    fn install(&self, directory: &Path) {
        let (cert, key) = self.issue(2999);
        for (name, pem) in [("cert", cert), ("key", key), ("client-ca", self.0.pem())] {
            std::fs::write(directory.join(name), pem).unwrap();
        }
    }

    /// Whether a client that trusts this authority is served.
    async fn is_served(&self, service: &Served, identity: Option<(String, String)>) -> bool {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.0.pem()));
        if let Some((cert, key)) = identity {
            tls = tls.identity(Identity::from_pem(cert, key));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", service.address)).unwrap().tls_config(tls).unwrap();
        CloudProviderClient::new(endpoint.connect_lazy()).cleanup(wire::CleanupRequest {}).await.is_ok()
    }
}

#[tokio::test]
async fn only_a_valid_client_of_the_current_authority_is_served() {
    let (directory, old, new) = (tempfile::tempdir().unwrap(), Authority::new(), Authority::new());
    old.install(directory.path());
    let [cert, key, ca] =
        ["cert", "key", "client-ca"].map(|name| format!("--tls-{name}={}/{name}", directory.path().display()));
    let service = Served::start(NO_AWS, &[FLEET, &cert, &key, &ca]).await;

    assert!(old.is_served(&service, Some(old.issue(2999))).await);
    for refused in [None, Some(old.issue(2001)), Some(new.issue(2999))] {
        assert!(!old.is_served(&service, refused).await);
    }
    let plaintext = Endpoint::from_shared(format!("http://{}", service.address)).unwrap().connect_lazy();
    assert!(CloudProviderClient::new(plaintext).cleanup(wire::CleanupRequest {}).await.is_err());

    std::fs::write(directory.path().join("cert"), "half written").unwrap();
    assert!(old.is_served(&service, Some(old.issue(2999))).await, "the last good files stay in force");
    new.install(directory.path());
    assert!(new.is_served(&service, Some(new.issue(2999))).await);
    assert!(!new.is_served(&service, Some(old.issue(2999))).await);
}

#[tokio::test]
async fn the_socket_is_private_and_only_a_dead_one_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("provider.sock");
    let args = [FLEET, &format!("--listen=unix://{}", path.display())];
    let mut first = Served::start(NO_AWS, &args).await;
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    assert_eq!(finish(&mut serve_command(NO_AWS, &args)).await.code, 1);

    first.child.kill().await.unwrap();
    let second = Served::start(NO_AWS, &args).await;
    second.client().await.refresh(wire::RefreshRequest {}).await.unwrap();

    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "precious").unwrap();
    assert_eq!(finish(&mut serve_command(NO_AWS, &args)).await.code, 1);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}

#[tokio::test]
async fn oversized_malformed_and_unknown_requests_are_refused_and_the_service_lives_on() {
    let service = Served::start(NO_AWS, &[FLEET]).await.ready().await;
    let mut client = RawClient::connect(&service.address).await.unwrap();
    for (method, message, code) in [
        ("NodeGroupForNode", vec![0; MAX_MESSAGE_BYTES + 1], Code::OutOfRange),
        ("NodeGroupDeleteNodes", vec![0xff; 9], Code::Internal),
        ("NodeGroupCreate", vec![], Code::Unimplemented),
    ] {
        assert_eq!(client.call(&RawRequest::new(method, &message)).await.unwrap_err().code(), code, "{method}");
    }
    client.call(&RawRequest::new("Refresh", &[])).await.unwrap();
}

struct Answers;

impl Handler for Answers {
    async fn handle(&self, _: http::Request<hyper::body::Incoming>) -> http::Response<tonic::body::Body> {
        Status::already_exists("served").into_http()
    }
}

async fn connect(server: &Arc<Server<impl Handler>>) -> RawClient {
    let (ours, theirs) = tokio::io::duplex(4096);
    server.admit(theirs);
    RawClient::over(ours).await
}

#[tokio::test(start_paused = true)]
async fn connections_past_the_limit_are_told_so_and_idle_ones_make_room() {
    let (server, request) = (Server::new(Answers, None), RawRequest::new("Refresh", &[]));
    let mut clients = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        clients.push(connect(&server).await);
    }
    assert_eq!(connect(&server).await.call(&request).await.unwrap_err().code(), Code::ResourceExhausted);

    sleep(IDLE_LIMIT / 2).await;
    assert_eq!(clients[0].call(&request).await.unwrap_err().code(), Code::AlreadyExists);
    sleep(IDLE_LIMIT / 2 + Duration::from_secs(1)).await;
    assert_eq!((clients[0].is_closed(), clients[1].is_closed()), (false, true));
    assert_eq!(connect(&server).await.call(&request).await.unwrap_err().code(), Code::AlreadyExists);
}

fn serving(service: &Harness) -> Arc<Server<Router>> {
    let (provider, metrics) = (service.provider.clone(), service.app.metrics.clone());
    Server::new(Router::new(provider, tonic_health::server::HealthReporter::new(), metrics).unwrap(), None)
}

#[tokio::test(start_paused = true)]
async fn each_lookup_takes_one_write_and_the_go_clients_probes_are_answered_once_a_second() {
    let service = Harness::of([group("web", 1, 1)]).await;
    let ((ours, theirs), writes) = (tokio::io::duplex(1 << 16), Arc::new(AtomicUsize::new(0)));
    let counter = Arc::clone(&writes);
    serving(&service).admit(InspectWriter::new(theirs, move |_| _ = counter.fetch_add(1, Relaxed)));
    let ours = GoProbes::new(ours);
    let (probes, mut client) = (Arc::clone(&ours.sent), RawClient::over(ours).await);
    let node = Some(wire::NodeIdentity { provider_id: provider_id("web", 0), name: "node".into() });
    let request = RawRequest::new("NodeGroupForNode", &wire::LookupRequest { node }.encode_to_vec());
    let mut call_for = async |millis: u64| {
        let before = [&writes, &probes].map(|count| count.load(Relaxed));
        for _ in 0..millis / 10 {
            client.call(&request).await.unwrap();
            sleep(Duration::from_millis(10)).await;
        }
        [writes.load(Relaxed) - before[0], probes.load(Relaxed) - before[1]]
    };
    call_for(500).await;
    assert_eq!(call_for(3_000).await, [300, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_keepalive_is_answered_at_once() {
    let (mut ours, theirs) = tokio::io::duplex(4096);
    Server::new(Answers, None).admit(theirs);
    ours.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    sleep(Duration::from_millis(1)).await;
    let mut answer = [0; 4096];
    assert!(ours.read(&mut answer).await.unwrap() > 0, "the server's settings");
    ours.write_all(b"\0\0\x08\x06\0\0\0\0\0any ping").await.unwrap();
    let length = tokio::time::timeout(Duration::from_millis(1), ours.read(&mut answer)).await.unwrap().unwrap();
    assert_eq!(&answer[..length], b"\0\0\x08\x06\x01\0\0\0\0any ping");
}

#[tokio::test(start_paused = true)]
async fn an_autoscaler_is_starting_from_a_new_connections_first_call_until_its_refresh() {
    let service = Harness::of([group("web", 1, 1)]).await;
    let server = serving(&service);
    for _ in 0..2 {
        let mut client = connect(&server).await;
        for (method, is_starting) in
            [("NodeGroups", true), ("NodeGroups", true), ("Refresh", false), ("NodeGroups", false)]
        {
            client.call(&RawRequest::new(method, &[])).await.unwrap();
            assert_eq!(service.inventory.autoscaler.is_starting_up(), is_starting, "{method}");
        }
    }
}
