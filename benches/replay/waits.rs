//! How long a large fleet waits for its templates, and for word of a failed launch.

use std::time::{Duration, Instant};

use asg_provider::testkit::{
    grpc::wire::{self, cloud_provider_client::CloudProviderClient},
    sim::fixture::Fixture,
};
use tokio::time::sleep;
use tonic::transport::Channel;

use crate::support::{
    aws_mock::AwsMock,
    eventually,
    fleet::{DISCOVER, NO_CAPACITY, OLD_VERSION, fixture, group, with_own_templates},
    process::Served,
};

const AWS_TAKES: Duration = Duration::from_millis(100);
const GROUPS: usize = 2_000;
const SHORT_GROUPS: usize = 100;
const NEW_FAILURES: usize = 5;

async fn serve(fleet: Fixture, args: &[&str]) -> (AwsMock, Served) {
    let aws = AwsMock::start(fleet, Some(AWS_TAKES)).await;
    aws.knobs().delay = AWS_TAKES;
    let served = Served::start(&aws.url, &[&[DISCOVER], args].concat()).await;
    (aws, served)
}

pub async fn templates() {
    for (version, kind) in [("$Latest", "the latest version"), (OLD_VERSION, "an old version, which has no bulk read")]
    {
        // An empty group is listed only once its template is whole.
        let fleet = with_own_templates((0..GROUPS).map(|number| group(&format!("g{number}"), 0, 0)), version);
        let began = Instant::now();
        let (aws, served) = serve(fleet, &[]).await;
        let (mut client, mut listings) = (served.client().await, Vec::new());
        let last_listing = async || served.metric("asg_provider_inventory_read_seconds").await.unwrap_or_default();
        while listed(&mut client).await < GROUPS {
            listings.push(last_listing().await);
            assert!(began.elapsed() < Duration::from_mins(5));
            sleep(Duration::from_secs(1)).await;
        }
        let (took, calls) = (began.elapsed(), aws.requests("DescribeLaunchTemplateVersions"));
        println!("{GROUPS} groups on {kind}: all listed after {took:.1?} and {calls} calls for launch templates");
        listings.dedup();
        listings.retain(|seconds| *seconds > 0.0);
        sleep(Duration::from_secs(35)).await;
        // The first one waits for templates, so that the service does not turn ready without them.
        let later = listings.get(1..).unwrap_or_default();
        println!("  later listings during the load: {later:.2?} s; a quiet one: {:.2} s", last_listing().await);
    }
}

async fn listed(client: &mut CloudProviderClient<Channel>) -> usize {
    let _ = client.refresh(wire::RefreshRequest {}).await;
    client.node_groups(wire::NodeGroupsRequest {}).await.map_or(0, |answer| answer.into_inner().node_groups.len())
}

pub async fn failures() {
    let names: Vec<String> = (0..SHORT_GROUPS + NEW_FAILURES).map(|number| format!("g{number}")).collect();
    let mut fleet = fixture(names.iter().map(|name| group(name, 0, 0)));
    fleet.launch_failures = names.iter().map(|name| (name.clone(), NO_CAPACITY.into())).collect();
    // Or the first failure would close every group.
    let (_aws, served) = serve(fleet, &["--shortage-memory=0"]).await;
    let served = served.ready().await;
    let (mut client, (short, new)) = (served.client().await, names.split_at(SHORT_GROUPS));
    listed(&mut client).await;
    for name in short {
        increase(&mut client, name).await;
    }
    for name in short {
        until_it_fails(&mut client, name).await;
    }
    let mut waits = Vec::new();
    for name in new {
        let began = Instant::now();
        increase(&mut client, name).await;
        until_it_fails(&mut client, name).await;
        waits.push(began.elapsed());
    }
    println!("from an increase to its failure, while {SHORT_GROUPS} groups are short: {waits:.1?}");
}

async fn increase(client: &mut CloudProviderClient<Channel>, group: &str) {
    client.node_group_increase_size(wire::NodeGroupIncreaseSizeRequest { id: group.into(), delta: 1 }).await.unwrap();
}

async fn until_it_fails(client: &mut CloudProviderClient<Channel>, group: &str) {
    eventually("the launch fails", async || {
        let answer = client.node_group_nodes(wire::NodeGroupNodesRequest { id: group.into() }).await.unwrap();
        answer.into_inner().instances.into_iter().any(|entry| entry.status.unwrap().error_info.is_some())
    })
    .await;
}
