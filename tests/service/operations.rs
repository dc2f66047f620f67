//! Health, metrics, logs and shutdown.

use std::time::Duration;

use asg_provider::testkit::{
    grpc::wire,
    model::cloud_error::ErrorKind,
    sim::{DESCRIBE_GROUPS, SET_DESIRED, faults::Fault},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::{
    support::{
        aws_mock::{AwsMock, USER_DATA_SECRET},
        eventually,
        fleet::{DISCOVER, fixture, group, tagged},
        process::{SECRET_KEY, Served},
    },
    through_the_sdk::increase,
};

#[tokio::test]
async fn readiness_and_grpc_health_hold_only_while_the_inventory_is_fresh() {
    let aws = AwsMock::start(fixture([]), None).await;
    let service = Served::start(&aws.url, &[DISCOVER, "--refresh-interval=200ms", "--max-staleness=3s"]).await;
    let mut health = HealthClient::new(service.channel().await);
    let mut reports = async |http, grpc| {
        let status = health.check(HealthCheckRequest::default()).await.unwrap().into_inner().status();
        (service.get("/readyz").await.0, status, service.get("/healthz").await.0) == (http, grpc, 200)
    };
    eventually("ready", async || reports(200, ServingStatus::Serving).await).await;
    aws.sim.faults().always(DESCRIBE_GROUPS, Fault::Fail(ErrorKind::Unknown));
    eventually("stale", async || reports(503, ServingStatus::NotServing).await).await;
    aws.sim.faults().clear();
    eventually("ready again", async || reports(200, ServingStatus::Serving).await).await;
}

#[tokio::test]
async fn metrics_cover_calls_and_groups_and_a_groups_series_go_with_it() {
    let aws = AwsMock::start(fixture([group("we\"b", 2, 2)]), None).await;
    let service = Served::start(&aws.url, &[DISCOVER, "--refresh-interval=200ms"]).await.ready().await;
    increase(&mut service.client().await, "nope").await.unwrap_err();
    for (series, value) in [
        (r#"asg_provider_group_target_nodes{group="we\"b"}"#, 2.0),
        (r#"asg_provider_rpc_duration_seconds_count{method="NodeGroupIncreaseSize",code="NOT_FOUND"}"#, 1.0),
        (
            r#"cluster_autoscaler_aws_request_duration_seconds_count{endpoint="DescribeLaunchTemplateVersions",status="success"}"#,
            1.0,
        ),
    ] {
        assert!(service.metric(series).await >= Some(value), "{series}");
    }
    aws.sim.world().remove("we\"b");
    eventually("the series go", async || !service.get("/metrics").await.1.contains("group=\"we")).await;
}

#[tokio::test]
async fn reflection_lists_the_service() {
    let aws = AwsMock::start(fixture([]), None).await;
    let service = Served::start(&aws.url, &[DISCOVER]).await;
    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let mut client = ServerReflectionClient::new(service.channel().await);
    let answer =
        client.server_reflection_info(futures::stream::iter([request])).await.unwrap().into_inner().message().await;
    assert!(format!("{answer:?}").contains("externalgrpc.CloudProvider"));
}

#[tokio::test]
async fn no_tag_or_name_forges_a_log_line_and_no_secret_is_logged() {
    let forged = "x\n2026-01-01T00:00:00Z ERROR forged";
    for format in ["text", "json"] {
        let mut fleet =
            fixture([tagged(group("web", 1, 0), &[("k8s.io/cluster-autoscaler/node-template/label/a", forged)])]);
        fleet.launch_failures.insert("web".into(), forged.into());
        let aws = AwsMock::start(fleet, None).await;
        let service =
            Served::start(&aws.url, &[DISCOVER, "--log-level=debug", "--log-format", format]).await.ready().await;
        increase(&mut service.client().await, &format!("{forged}\u{1b}[2J")).await.unwrap_err();
        for expected in ["BadTag", "LaunchFailed", "refused"] {
            service.logged(expected).await;
        }
        for line in service.log() {
            assert!(
                !line.starts_with("2026-01-01")
                    && ["\u{1b}", USER_DATA_SECRET, SECRET_KEY].iter().all(|text| !line.contains(text)),
                "{line}"
            );
            assert_eq!(serde_json::from_str::<serde_json::Value>(&line).is_ok(), format == "json", "{line}");
        }
    }
}

#[tokio::test]
async fn sigterm_finishes_the_write_in_flight_answers_it_and_exits_0() {
    let aws = AwsMock::start(fixture([group("web", 0, 0)]), None).await;
    aws.sim.faults().once(SET_DESIRED, Fault::Stall(Duration::from_secs(3)));
    let mut service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    let mut client = service.client().await;
    // With no deadline the new process waits for its reads to be sure, so no guard follows the write.
    let request = wire::NodeGroupIncreaseSizeRequest { id: "web".into(), delta: 1 };
    let (answer, exit) = tokio::join!(client.node_group_increase_size(request), async {
        eventually("the write begins", async || aws.requests("SetDesiredCapacity") == 1).await;
        service.terminate().await
    });
    assert_eq!((answer.is_ok(), exit.code(), aws.sim.world().log.len()), (true, Some(0), 1));
}
