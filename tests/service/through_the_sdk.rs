//! The real binary and the real SDK, against AWS's wire protocols on loopback.

use std::time::Duration;

use asg_provider::testkit::{
    grpc::wire::{self, cloud_provider_client::CloudProviderClient},
    model::{
        cloud_error::ErrorKind,
        group::{Group, LaunchSource, Lifecycle, MixedPolicy, Override},
        hardware::{Arch, Nodegroup, Product, Range, Requirements},
        static_types,
    },
    sim::{
        DESCRIBE_GROUPS, SET_DESIRED, TERMINATE,
        faults::Fault,
        fixture::{Fixture, LaunchEntry, MatchEntry, PriceEntry},
    },
};
use serde_json::{Value, json};
use tonic::{Code, Request, transport::Channel};

use crate::{
    caller::nodes,
    support::{
        aws_mock::{AwsMock, REQUEST_ID},
        eventually,
        fleet::{DISCOVER, NO_CAPACITY, ZONE, fixture, group, instance_id, launch_entry, mixed, provider_id, tagged},
        process::{NO_AWS, Served, run, serve_command},
    },
};

const GROUPS: &str = "DescribeAutoScalingGroups";

/// Under a deadline of 10 s, a new process writes at once.
fn within<T>(seconds: u64, message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(Duration::from_secs(seconds));
    request
}

pub async fn increase(client: &mut CloudProviderClient<Channel>, group: &str) -> Result<(), Code> {
    client
        .node_group_increase_size(within(10, wire::NodeGroupIncreaseSizeRequest { id: group.into(), delta: 1 }))
        .await
        .map(drop)
        .map_err(|status| status.code())
}

async fn group_count(service: &Served) -> usize {
    service.client().await.node_groups(wire::NodeGroupsRequest {}).await.unwrap().into_inner().node_groups.len()
}

fn desired(aws: &AwsMock, group: &str) -> u32 {
    aws.sim.world().current(group).unwrap().now.group.desired
}

fn many(count: usize) -> impl Iterator<Item = Group> {
    (0..count).map(|number| group(&format!("g{number:04}"), 1, 1))
}

async fn json(aws: &AwsMock, args: &[&str]) -> Value {
    let finished = run(&aws.url, &[args, &["--output=json"]].concat()).await;
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{}", finished.stderr))
}

#[tokio::test]
async fn groups_are_read_filtered_and_100_a_call_by_tag_or_by_name() {
    let others = (0..750).map(|number| Group { tags: [].into(), ..group(&format!("other{number}"), 0, 0) });
    let aws = AwsMock::start(fixture(many(250).chain(others)), None).await;
    assert_eq!(json(&aws, &["groups", DISCOVER]).await.as_array().unwrap().len(), 250);
    assert_eq!((aws.requests(GROUPS), aws.requests("DescribeLaunchTemplateVersions")), (3, 1));

    let flags: Vec<String> = (0..150).map(|number| format!("--nodes=0:10:other{number}")).collect();
    let args: Vec<&str> = ["groups"].into_iter().chain(flags.iter().map(String::as_str)).collect();
    assert_eq!((json(&aws, &args).await.as_array().unwrap().len(), aws.requests(GROUPS)), (150, 5));
}

#[tokio::test]
async fn a_failing_second_page_removes_nothing() {
    let aws = AwsMock::start(fixture(many(150)), None).await;
    let service = Served::start(&aws.url, &[DISCOVER, "--refresh-interval=300ms"]).await.ready().await;
    aws.knobs().fail_later_pages = true;
    service.logged("AwsFailing").await;
    aws.sim.world().remove("g0000");
    let seen = aws.requests(GROUPS);
    eventually("more failed reads", async || aws.requests(GROUPS) > seen + 8).await;
    assert_eq!(group_count(&service).await, 150);

    aws.knobs().fail_later_pages = false;
    eventually("recovery", async || group_count(&service).await == 149).await;
}

#[tokio::test]
async fn throttling_every_third_call_loses_no_read_and_repeats_no_write() {
    let aws = AwsMock::start(fixture(many(250)), None).await;
    aws.knobs().throttle_every = Some(3);
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    let mut client = service.client().await;
    for _ in 0..4 {
        increase(&mut client, "g0007").await.unwrap();
    }
    assert_eq!((group_count(&service).await, desired(&aws, "g0007")), (250, 5));
    assert!(service.get("/metrics").await.1.contains("status=\"Throttling\""));
}

#[tokio::test]
async fn after_a_lost_reply_the_sdk_sends_no_write_twice() {
    let aws = AwsMock::start(fixture([group("web", 3, 3)]), None).await;
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    let mut client = service.client().await;
    for (number, cut_connections) in [(0, false), (1, true)] {
        aws.knobs().cut_connections = cut_connections;
        aws.sim.faults().once(TERMINATE, Fault::LoseReply);
        let nodes = vec![wire::ExternalGrpcNode { provider_id: provider_id("web", number), ..Default::default() }];
        for _ in 0..2 {
            client
                .node_group_delete_nodes(within(
                    10,
                    wire::NodeGroupDeleteNodesRequest { id: "web".into(), nodes: nodes.clone() },
                ))
                .await
                .unwrap();
        }
    }
    aws.sim.faults().once(SET_DESIRED, Fault::LoseReply);
    increase(&mut client, "web").await.unwrap();
    assert_eq!(
        (aws.requests("TerminateInstanceInAutoScalingGroup"), aws.requests("SetDesiredCapacity"), desired(&aws, "web")),
        (2, 1, 2)
    );

    aws.sim.faults().once(SET_DESIRED, Fault::Fail(ErrorKind::Denied));
    assert_eq!(increase(&mut client, "web").await, Err(Code::PermissionDenied));
    service.logged(REQUEST_ID).await;
}

#[tokio::test]
async fn many_nodes_go_with_one_call_each() {
    let aws = AwsMock::start(fixture([group("web", 30, 30)]), None).await;
    aws.knobs().delay = Duration::from_millis(100);
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    let ids: Vec<String> = (0..30).map(|number| provider_id("web", number)).collect();
    let request = wire::NodeGroupDeleteNodesRequest { id: "web".into(), nodes: nodes(&ids) };
    service.client().await.node_group_delete_nodes(within(60, request)).await.unwrap();
    assert_eq!((desired(&aws, "web"), aws.requests("TerminateInstanceInAutoScalingGroup")), (0, 30));
    assert!(!service.log().concat().contains("WARN"), "{:?}", service.log());
}

#[tokio::test]
async fn contention_is_tried_again_and_a_busy_instance_is_named() {
    let aws = AwsMock::start(fixture([group("web", 3, 3)]), None).await;
    aws.sim.faults().once(SET_DESIRED, Fault::Fail(ErrorKind::Contended));
    aws.sim.world().disturb("web", |group| group.busy.push(instance_id("web", 0).into()));
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    let mut client = service.client().await;
    increase(&mut client, "web").await.unwrap();
    let request = wire::NodeGroupDeleteNodesRequest {
        id: "web".into(),
        nodes: nodes(&[0, 1, 2].map(|number| provider_id("web", number))),
    };
    let status = client.node_group_delete_nodes(within(10, request)).await.unwrap_err();
    assert!(status.message().contains(&format!("{} was not terminated", instance_id("web", 0))), "{status}");
    assert!(status.message().contains("ScalingActivityInProgress") && desired(&aws, "web") == 2);
}

#[tokio::test]
async fn a_call_whose_client_hangs_up_is_dropped_logged_and_counted() {
    let aws = AwsMock::start(fixture([group("web", 1, 1)]), None).await;
    let service = Served::start(&aws.url, &[DISCOVER, "--refresh-interval=1m"]).await.ready().await;
    let (mut client, reads) = (service.client().await, aws.requests(GROUPS));
    aws.sim.faults().always(DESCRIBE_GROUPS, Fault::Stall(Duration::from_secs(9)));
    tokio::select! {
        answer = increase(&mut client, "web") => panic!("{answer:?}"),
        () = eventually("the read begins", async || aws.requests(GROUPS) > reads) => {}
    }
    service.logged("the caller hung up").await;
    for series in [
        r#"asg_provider_writes_total{rpc="IncreaseSize",outcome="dropped"}"#,
        r#"asg_provider_rpc_duration_seconds_count{method="NodeGroupIncreaseSize",code="CANCELLED"}"#,
    ] {
        eventually(series, async || service.metric(series).await == Some(1.0)).await;
    }
}

#[tokio::test]
async fn a_failures_age_is_taken_by_awss_own_clock() {
    let mut fleet = fixture([group("web", 1, 0)]);
    fleet.launch_failures.insert("web".into(), NO_CAPACITY.into());
    // The failure is from before the clock is set forward, and so that much older by it.
    for (skew_minutes, age_minutes, failed, written_off) in [(-60, 0, 1, 0), (60, 1, 1, 1), (60, 5, 0, 0)] {
        let aws = AwsMock::start(fleet.clone(), None).await;
        let minutes = jiff::SignedDuration::from_mins;
        aws.sim.world().disturb("web", |group| group.now.launches.clear());
        aws.sim.world().conditions.skew = minutes(skew_minutes);
        aws.sim.world().step("web");
        aws.sim.world().conditions.skew = minutes(skew_minutes + age_minutes);
        let row = &json(&aws, &["groups", DISCOVER]).await[0];
        assert_eq!([&row["failed"], &row["writtenOff"]], [failed, written_off], "{age_minutes}");
    }
}

#[tokio::test]
async fn an_operator_a_retained_instance_and_what_protection_would_block_cross_the_wire() {
    let mut retaining = group("retaining", 1, 2);
    retaining.instances[1].state = Lifecycle::Terminating;
    retaining.instances[1].retained = true;
    let aws = AwsMock::start(
        fixture([
            Group { operator: Some("ecs.amazonaws.com".into()), ..group("operated", 1, 1) },
            Group { capacity_rebalance: true, ..group("rebalancing", 1, 1) },
            Group { max_lifetime_seconds: 86_400, ..group("renewing", 1, 1) },
            retaining,
        ]),
        None,
    )
    .await;
    assert_eq!(json(&aws, &["groups", DISCOVER]).await[0]["state"], "blocked");
    let service = Served::start(&aws.url, &[DISCOVER, "--protect-instances"]).await.ready().await;
    for expected in
        ["GroupOperated", "InstanceRetained", "capacity rebalancing", "maximum instance lifetime", "protected from"]
    {
        service.logged(expected).await;
    }
    assert_eq!(aws.requests("SetInstanceProtection"), 1);
}

#[tokio::test]
async fn what_bounds_a_shortage_crosses_the_wire() {
    let (subnets, placement_group) = (vec!["subnet-a".into(), "subnet-b".into()], Some("rack".into()));
    let spot = mixed(group("set", 0, 0), &[("m5.large", None)], 0);
    let set = Group { subnets, placement_group, uses_reservations: true, caps_spot_price: true, ..spot };
    let groups = [set, mixed(group("unset", 0, 0), &[("m5.large", None)], 0)];
    let aws = AwsMock::start(fixture(groups.clone()), None).await;
    let directory = tempfile::tempdir().unwrap();
    run(&aws.url, &["record", DISCOVER, "--out", directory.path().to_str().unwrap()]).await;
    let recorded = Fixture::load(directory.path()).unwrap();
    let bounds =
        |of: &Group| (of.subnets.len(), of.placement_group.is_some(), of.uses_reservations, of.caps_spot_price);
    assert_eq!(recorded.groups.iter().map(bounds).collect::<Vec<_>>(), groups.each_ref().map(bounds));
}

#[tokio::test]
async fn a_failed_activity_reaches_the_placeholder() {
    let mut fleet = fixture([group("web", 2, 1)]);
    fleet.launch_failures.insert("web".into(), NO_CAPACITY.into());
    let aws = AwsMock::start(fleet, None).await;
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    service.logged(NO_CAPACITY).await;
    assert_eq!(
        service.metric("asg_provider_group_launch_failures_total{group=\"web\",code=\"capacity\"}").await,
        Some(1.0)
    );
    let row = &json(&aws, &["groups", DISCOVER]).await[0];
    assert_eq!([&row["running"], &row["failed"], &row["state"]], [&json!(1), &json!(1), &json!("failing")]);
}

#[tokio::test]
async fn requirements_eks_launch_configurations_and_prices_cross_the_wire() {
    let minimum = |field: &str, min| (field.to_owned(), Range { min: Some(min), max: None });
    let ranges = [minimum(Requirements::VCPUS, 2.0), minimum(Requirements::MEMORY_MIB, 4096.0)].into();
    let requirements = Requirements { ranges, ..Requirements::default() };
    let overrides = vec![Override { requirements: Some(requirements.clone()), ..Override::default() }];
    let configuration = LaunchSource::Configuration("old".into());
    let mut fleet = fixture([
        Group { mix: Some(MixedPolicy { overrides, ..MixedPolicy::default() }), ..group("attributes", 0, 0) },
        Group { launch: Some(configuration.clone()), ..group("configured", 0, 0) },
        tagged(
            mixed(group("managed", 0, 0), &[("m5.large", None)], 50),
            &[("eks:cluster-name", "c"), ("eks:nodegroup-name", "n")],
        ),
    ]);
    fleet.launch_specs.push(LaunchEntry { source: configuration, ..launch_entry("", "renamed.large") });
    // Only EC2 knows this type, and it is asked for together with one that EC2 lacks.
    fleet.instance_types.push(asg_provider::testkit::model::hardware::InstanceType {
        name: "renamed.large".into(),
        ..static_types::find("g4dn.xlarge").unwrap()
    });
    fleet.matches.push(MatchEntry {
        requirements,
        arch: Arch::Amd64,
        types: vec!["m5.xlarge".into(), "c5.large".into()],
    });
    fleet.nodegroups.push(Nodegroup {
        cluster: "c".into(),
        name: "n".into(),
        taints: vec!["ci=:NO_EXECUTE".into()],
        ..Nodegroup::default()
    });
    let product = Product { instance_type: "m5.large".into(), windows: false };
    fleet.prices.push(PriceEntry { product, on_demand: Some(0.75), spot: [(ZONE.into(), 0.25)].into() });
    let aws = AwsMock::start(fleet, None).await;

    let groups = json(&aws, &["groups", DISCOVER]).await;
    assert_eq!(groups[0]["instanceTypes"], json!(["c5.large", "m5.xlarge"]));
    assert_eq!([&groups[0]["hourlyPrice"], &groups[2]["hourlyPrice"]], [&Value::Null, &json!(0.5)]);
    assert_eq!(json(&aws, &["template", "configured", DISCOVER]).await["allocatable"]["nvidia.com/gpu"]["value"], "1");
    let taint = json!({"value": {"key": "ci", "value": "", "effect": "NoExecute"}, "source": "eks"});
    assert_eq!(json(&aws, &["template", "managed", DISCOVER]).await["taints"], json!([taint]));
}

#[tokio::test]
async fn cloud_config_redirects_one_service_and_leaves_the_others() {
    let (usual, special) =
        (AwsMock::start(fixture([]), None).await, AwsMock::start(fixture([group("web", 1, 1)]), None).await);
    let file = tempfile::NamedTempFile::new().unwrap();
    let section =
        format!("[ServiceOverride \"a\"]\nService=AutoScaling\nRegion=us-east-1\nURL={}\nSigningRegion=x", special.url);
    std::fs::write(&file, section).unwrap();
    let groups = json(&usual, &["groups", DISCOVER, "--cloud-config", file.path().to_str().unwrap()]).await;
    assert_eq!(groups[0]["name"], "web");
    assert_eq!(
        (usual.requests(GROUPS), usual.requests("DescribeImages"), special.requests("DescribeImages")),
        (0, 1, 0)
    );
    std::fs::write(
        &file,
        "[ServiceOverride \"a\"]\nService=ec2\nRegion=us-east-2\nURL=http://a.invalid\nSigningRegion=x",
    )
    .unwrap();
    let report = json(&special, &["doctor", DISCOVER, "--cloud-config", file.path().to_str().unwrap()]).await;
    assert!(report.to_string().contains("the override of ec2 in us-east-2 in --cloud-config applies to nothing"));
}

#[tokio::test]
async fn irsa_and_pod_identity_credentials_load_and_renew() {
    for is_irsa in [true, false] {
        let aws = AwsMock::start(fixture([]), None).await;
        let token = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&token, "first").unwrap();
        let mut command = serve_command(&aws.url, &[DISCOVER, "--refresh-interval=300ms", "--log-level=debug"]);
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        if is_irsa {
            command
                .env("AWS_ROLE_ARN", "arn:aws:iam::000000000001:role/r")
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", token.path());
        } else {
            command.env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{}/v1/credentials", aws.url));
            command.env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.path());
        }
        let service = Served::spawn(command).await.ready().await;
        assert_eq!(aws.knobs().last_access_key, "KEY-first");
        std::fs::write(&token, "rotated").unwrap();
        eventually("renewal", async || aws.knobs().last_access_key == "KEY-rotated").await;
        assert!(!service.log().concat().contains("KEY-"));
    }
}

#[tokio::test]
async fn the_service_listens_and_skips_foreign_nodes_while_aws_is_unreachable() {
    let service = Served::start(NO_AWS, &[DISCOVER]).await;
    let mut client = service.client().await;
    let answer = client.node_group_for_node(wire::LookupRequest { node: None }).await.unwrap();
    assert_eq!(answer.into_inner().node_group.unwrap().id, "");
    assert_eq!(client.refresh(wire::RefreshRequest {}).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!((service.get("/healthz").await.0, service.get("/readyz").await.0), (200, 503));
}

#[tokio::test]
async fn an_image_alias_is_resolved_and_a_denial_names_the_permission() {
    const ALIAS: &str = "resolve:ssm:/images/nodes";
    let mut fleet = fixture([group("web", 0, 0)]);
    (fleet.launch_specs[0].spec.id, fleet.launch_specs[0].spec.image) = ("lt-0123456789".into(), Some(ALIAS.into()));
    fleet.image_aliases.insert(ALIAS.into(), "ami-1".into());
    let aws = AwsMock::start(fleet, None).await;
    let storage_from =
        async || json(&aws, &["template", "web", DISCOVER]).await["allocatable"]["ephemeral-storage"]["source"].clone();
    assert_eq!(storage_from().await, "estimate", "the image gives the volume");

    aws.sim.faults().always("ssm:GetParameters", Fault::Fail(ErrorKind::Denied));
    assert_eq!(storage_from().await, "assumed");
    assert!(json(&aws, &["doctor", DISCOVER]).await.to_string().contains("allow ssm:GetParameters"));
}
