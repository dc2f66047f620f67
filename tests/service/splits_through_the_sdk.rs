//! A split group, with the real binary and the real SDK against AWS's wire protocols on loopback.

use std::time::Duration;

use asg_provider::testkit::{
    grpc::wire,
    model::{cloud_error::ErrorKind, group::Group, split::ZonalShift},
    sim::{LAUNCH, faults::Fault, fixture::Fixture},
};

use crate::{
    split_groups::{ZONES, web, with_zone_ids},
    support::{
        aws_mock::AwsMock,
        eventually,
        fleet::{DISCOVER, fixture},
        process::Served,
    },
    through_the_sdk::increase,
};

async fn serve(fleet: Fixture) -> (AwsMock, Served) {
    let aws = AwsMock::start(fleet, None).await;
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    (aws, service)
}

/// Each node group's id and maximum.
async fn offered(service: &Served) -> Vec<(String, i32)> {
    let listed = service.client().await.node_groups(wire::NodeGroupsRequest {}).await.unwrap().into_inner();
    listed.node_groups.into_iter().map(|group| (group.id, group.max_size)).collect()
}

async fn instances(service: &Served, id: &str) -> Vec<wire::Instance> {
    let request = wire::NodeGroupNodesRequest { id: id.into() };
    service.client().await.node_group_nodes(request).await.unwrap().into_inner().instances
}

fn error_code(instance: &wire::Instance) -> Option<&str> {
    Some(instance.status.as_ref()?.error_info.as_ref()?.error_code.as_str()).filter(|code| !code.is_empty())
}

#[tokio::test]
async fn a_launch_whose_reply_is_lost_happens_once_and_in_its_zone() {
    let (aws, service) = serve(fixture([web([1, 0, 0])])).await;
    for (zone, cut_connections, desired) in [(1, false, 2), (2, true, 3)] {
        aws.knobs().cut_connections = cut_connections;
        aws.sim.faults().once(LAUNCH, Fault::LoseReply);
        increase(&mut service.client().await, ZONES[zone]).await.unwrap();
        let listed = instances(&service, ZONES[zone]).await;
        let prefix = format!("aws:///{}/i-0", ZONES[zone].trim_start_matches("web:"));
        assert!(listed.len() == 1 && listed[0].id.starts_with(&prefix), "{listed:?}");
        assert_eq!(aws.sim.world().current("web").unwrap().now.group.desired, desired);
    }
    assert_eq!(aws.requests("LaunchInstances"), 4);
}

#[tokio::test]
async fn a_shortage_inside_a_successful_answer_fails_a_placeholder_of_that_zone() {
    let (aws, service) = serve(fixture([web([1, 0, 0])])).await;
    aws.sim.world().disturb("web", |found| found.left_in_zones = Some(0));
    increase(&mut service.client().await, ZONES[1]).await.unwrap();
    assert_eq!(instances(&service, ZONES[1]).await.iter().map(error_code).collect::<Vec<_>>(), [Some("capacity")]);
    assert_eq!((instances(&service, ZONES[2]).await.len(), aws.requests("SetDesiredCapacity")), (0, 0));
}

#[tokio::test]
async fn an_answer_with_the_token_alone_is_no_failure() {
    let aws = AwsMock::start(fixture([web([1, 0, 0])]), Some(Duration::from_millis(100))).await;
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    aws.sim.world().disturb("web", |found| found.zone_launch_takes = Some(Duration::from_millis(500)));
    increase(&mut service.client().await, ZONES[1]).await.unwrap();
    service.logged("neither instances nor errors").await;
    service.logged("must cover what we launched").await;
    assert_eq!(instances(&service, ZONES[1]).await.iter().map(error_code).collect::<Vec<_>>(), [None]);
}

#[tokio::test]
async fn a_denied_launch_leaves_the_group_whole_wherever_the_answer_says_so() {
    for is_inside_a_success in [false, true] {
        let (aws, service) = serve(fixture([web([1, 0, 0])])).await;
        if is_inside_a_success {
            let denial = "UnauthorizedOperation: You are not authorized to perform: iam:PassRole.";
            aws.sim.world().disturb("web", |found| found.failure = Some(denial.into()));
        } else {
            aws.sim.faults().always(LAUNCH, Fault::Fail(ErrorKind::Denied));
        }
        increase(&mut service.client().await, ZONES[1]).await.unwrap_err();
        service.logged(if is_inside_a_success { "allow iam:PassRole;" } else { "ec2:CreateTags, iam:PassRole" }).await;
        service.logged("NotSplit").await;
        assert_eq!((offered(&service).await, aws.requests("LaunchInstances")), (vec![("web".into(), 10)], 1));
    }
}

#[tokio::test]
async fn a_warm_pool_leaves_the_group_whole() {
    let (_aws, service) = serve(fixture([Group { has_warm_pool: true, ..web([1, 0, 0]) }])).await;
    service.logged("warm pool").await;
    assert_eq!(offered(&service).await, [("web".into(), 10)]);
}

#[tokio::test]
async fn only_a_shift_that_is_applied_closes_its_zone() {
    let resource = "arn:aws:autoscaling:us-east-1:000000000001:autoScalingGroup:0:autoScalingGroupName/web".into();
    let zonal_shifts = vec![ZonalShift { resource, zone_id: "use1-az2".into() }];
    let (_aws, service) = serve(Fixture { zonal_shifts, ..with_zone_ids(web([1; 3])) }).await;
    let maximums = async || offered(&service).await.into_iter().map(|(_, max)| max).collect::<Vec<_>>();
    eventually("the shift", async || maximums().await == [8, 1, 8]).await;
}
