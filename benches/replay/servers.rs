//! Starts the servers to be measured, each with a mock AWS of its own.

use std::{process::Stdio, sync::LazyLock, time::Duration};

use asg_provider::testkit::sim::fixture::Fixture;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    runtime::{Builder, Runtime},
};

use crate::support::{
    aws_mock::AwsMock,
    eventually,
    fleet::DISCOVER,
    process::{NO_AWS, Served, isolated},
    raw_client::RawClient,
};

/// The mocks run apart from the client, so that their work is not counted as a call's time.
pub static BACKGROUND: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

pub struct Subject {
    pub name: &'static str,
    pub client: RawClient,
    pub pid: Option<u32>,
    /// Without one, the server does not know the fleet, and its answers cannot be checked.
    pub aws: Option<AwsMock>,
    pub served: Option<Served>,
    _child: Option<Child>,
}

impl Subject {
    /// User and system time so far, from Linux's ticks of 10 ms.
    pub fn cpu(&self) -> Option<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid?)).ok()?;
        let ticks = stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|field| field.parse::<u64>().unwrap());
        Some(Duration::from_millis(10 * ticks.sum::<u64>()))
    }

    /// `VmHWM` is the peak, and `VmRSS` the present.
    pub fn memory_mib(&self, field: &str) -> Option<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid?)).ok()?;
        Some(status.split_once(field)?.1.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
    }

    pub fn aws_calls(&self) -> Option<u64> {
        Some(self.aws.as_ref()?.knobs().requests.values().sum())
    }
}

pub async fn mock(fleet: &Fixture) -> AwsMock {
    BACKGROUND.spawn(AwsMock::start(fleet.clone(), None)).await.unwrap()
}

pub async fn all(fleet: &Fixture) -> Vec<Subject> {
    let slow = Subject { name: "asg-provider, AWS +200 ms", ..ours(fleet, &[]).await };
    slow.aws.as_ref().unwrap().knobs().delay = Duration::from_millis(200);
    let usual = ours(fleet, &[]).await;
    [floor(&usual.served.as_ref().unwrap().address).await, usual, slow].into_iter().chain(peer(fleet).await).collect()
}

pub async fn running(address: &str, pid: Option<u32>) -> Subject {
    Subject {
        name: "server",
        client: RawClient::connect(address).await.unwrap(),
        pid,
        aws: None,
        served: None,
        _child: None,
    }
}

pub async fn ours(fleet: &Fixture, args: &[&str]) -> Subject {
    let aws = mock(fleet).await;
    let served = Served::start(&aws.url, &[&[DISCOVER], args].concat()).await.ready().await;
    let mut client = served.client().await;
    // In a large fleet, empty groups are listed only as their launch templates arrive.
    eventually("every group is listed", async || {
        client.refresh(asg_provider::testkit::grpc::wire::RefreshRequest {}).await.unwrap();
        client
            .node_groups(asg_provider::testkit::grpc::wire::NodeGroupsRequest {})
            .await
            .unwrap()
            .into_inner()
            .node_groups
            .len()
            == fleet.groups.len()
    })
    .await;
    let connected = running(&served.address, served.child.id()).await;
    Subject { name: "asg-provider", aws: Some(aws), served: Some(served), ..connected }
}

async fn floor(original: &str) -> Subject {
    let mut child = isolated(std::env::current_exe().unwrap(), NO_AWS)
        .args(["floor", original, "127.0.0.1:0"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let address = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let connected = running(&address, child.id()).await;
    Subject { name: "floor", _child: Some(child), ..connected }
}

async fn peer(fleet: &Fixture) -> Option<Subject> {
    let Some(binary) = std::env::var_os("PEER_PROVIDER") else {
        println!("the peer is skipped: PEER_PROVIDER is not set");
        return None;
    };
    let aws = mock(fleet).await;
    // The built-in provider ignores AWS_ENDPOINT_URL. Without these it would call the real AWS.
    let config = tempfile::NamedTempFile::new().unwrap();
    let section = |name| {
        format!(
            "[ServiceOverride \"{name}\"]\nService={name}\nRegion=us-east-1\nURL={}\nSigningRegion=us-east-1\n",
            aws.url
        )
    };
    std::fs::write(&config, ["autoscaling", "ec2", "eks"].map(section).concat()).unwrap();

    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = isolated(binary, &aws.url);
    command.args(["--cloud-provider=aws", "--address", &address, DISCOVER, "--cloud-config"]).arg(config.path());
    let child = command.stderr(Stdio::null()).spawn().unwrap();
    eventually("the peer listens", async || tokio::net::TcpStream::connect(&address).await.is_ok()).await;
    let connected = running(&address, child.id()).await;
    Some(Subject { name: "peer", aws: Some(aws), _child: Some(child), ..connected })
}
