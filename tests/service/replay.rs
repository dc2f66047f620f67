//! The real autoscaler's recorded calls, sent to the real binary.

use std::time::Duration;

use asg_provider::testkit::grpc::wire;
use prost::Message;

use crate::support::{
    aws_mock::AwsMock,
    eventually,
    fleet::DISCOVER,
    process::Served,
    raw_client::{RawClient, RawRequest},
    replay::{Expected, Recording, Scale, multiply_fleet, multiply_loop, recorded_fleet},
};

const AUTOSCALERS: [&str; 2] = ["1.31", "1.35"];

#[tokio::test]
async fn a_recorded_scale_up_and_down_gets_the_answers_that_the_autoscaler_accepted() {
    for autoscaler in AUTOSCALERS {
        let aws = AwsMock::start(recorded_fleet(), Some(Duration::from_millis(100))).await;
        let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
        let mut client = RawClient::connect(&service.address).await.unwrap();
        let mut writes = 0;
        for exchange in Recording::load(autoscaler).exchanges() {
            let (method, request) = (exchange.method.as_str(), RawRequest::new(&exchange.method, &exchange.request));
            let answer = client.call(&request).await.unwrap();
            match method {
                // What the template says is tested elsewhere, and may improve.
                "NodeGroupTemplateNodeInfo" => assert!(Expected::Template.is_met_by(&answer)),
                "NodeGroupIncreaseSize" | "NodeGroupDeleteNodes" => writes += 1,
                // An instance that was just asked for takes a moment to launch.
                "NodeGroupForNode" if writes == 1 => {
                    eventually("the new node resolves", async || {
                        client.call(&request).await.unwrap() == exchange.answer
                    })
                    .await;
                }
                _ => assert_eq!(answer, exchange.answer, "{autoscaler} {method}"),
            }
        }
        let request = RawRequest::new(
            "NodeGroupTargetSize",
            &wire::NodeGroupTargetSizeRequest { id: "batch".into() }.encode_to_vec(),
        );
        assert!(Expected::Target(0).is_met_by(&client.call(&request).await.unwrap()));
        assert_eq!((writes, aws.sim.world().log.len()), (2, 2));
    }
}

#[tokio::test]
async fn a_multiplied_loop_gets_every_answer_right_and_costs_no_aws_call() {
    let scale = Scale { groups: 104, managed: 312, unmanaged: 200 };
    let fleet = multiply_fleet(scale);
    let aws = AwsMock::start(fleet.clone(), None).await;
    // A dry run guards no group after its start, so any call would be for an answer.
    let flags = [DISCOVER, "--refresh-interval=1h", "--max-staleness=2h", "--dry-run"];
    let service = Served::start(&aws.url, &flags).await.ready().await;
    eventually("prices load", async || aws.requests("GetProducts") > 0).await;
    eventually("hooks are read", async || aws.requests("DescribeLifecycleHooks") == 10).await;
    let specs = aws.requests("DescribeLaunchTemplateVersions") + aws.requests("DescribeLaunchConfigurations");
    assert_eq!((aws.requests("DescribeAutoScalingGroups"), specs, aws.requests("DescribeImages")), (2, 2, 1));

    let before = aws.knobs().requests.clone();
    let mut client = RawClient::connect(&service.address).await.unwrap();
    for autoscaler in AUTOSCALERS {
        let calls = multiply_loop(&Recording::load(autoscaler), &fleet, scale.unmanaged);
        assert!(
            calls.iter().filter(|call| call.method == "NodeGroupForNode").count()
                >= scale.managed + 4 * scale.unmanaged
        );
        for call in calls {
            assert!(
                call.expected.is_met_by(&client.call(&call.request).await.unwrap()),
                "{} {:?}",
                call.method,
                call.expected
            );
        }
    }
    assert_eq!(aws.knobs().requests, before);
}
