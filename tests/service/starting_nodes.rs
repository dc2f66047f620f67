//! Option tags on an autoscaler of 1.35 or later, which would leave a Node no time to start.

use asg_provider::testkit::{
    grpc::wire::{self, NodeGroupAutoscalingOptions, cloud_provider_server::CloudProvider},
    model::node::NodeState,
};
use tonic::Request;

use crate::{
    harness::Harness,
    support::fleet::{group, instance_id, provider_id, tagged},
};

const UNNEEDED_TIME: &str = "k8s.io/cluster-autoscaler/node-template/autoscaling-options/scaledownunneededtime";

fn defaults_of(minor: u32) -> NodeGroupAutoscalingOptions {
    let minutes = |count: i64| Some(prost_types::Duration { seconds: count * 60, nanos: 0 });
    NodeGroupAutoscalingOptions {
        scale_down_unneeded_duration: minutes(10),
        max_node_provision_duration: minutes(15),
        max_node_provision_time: (minor < 35).then_some(wire::OldDuration { nanoseconds: 900_000_000_000 }),
        ..NodeGroupAutoscalingOptions::default()
    }
}

async fn gets_options(service: &Harness, minor: u32) -> bool {
    let request = wire::NodeGroupAutoscalingOptionsRequest { id: "web".into(), defaults: Some(defaults_of(minor)) };
    let answer = service.provider.node_group_get_options(Request::new(request)).await.unwrap();
    answer.into_inner().node_group_autoscaling_options.is_some()
}

/// Whether options are sent, and the minimum, which the list and a lookup must agree on.
async fn offer(service: &Harness, minor: u32) -> (bool, i32) {
    let (is_sent, (min, ..)) = (gets_options(service, minor).await, service.size("web").await);
    let node = Some(wire::NodeIdentity { provider_id: provider_id("web", 0), name: "node".into() });
    let found = service.provider.node_group_for_node(Request::new(wire::LookupRequest { node })).await.unwrap();
    assert_eq!(found.into_inner().node_group.unwrap().min_size, min);
    (is_sent, min)
}

async fn keeping_nodes_for(time: &str) -> Harness {
    Harness::settled([tagged(group("web", 2, 2), &[(UNNEEDED_TIME, time)])]).await
}

fn one_node_starts(service: &Harness) {
    service.see_nodes("web", |id| Some(crate::harness::node(id == instance_id("web", 1))));
}

#[tokio::test(start_paused = true)]
async fn options_are_held_back_and_no_node_may_go_until_the_nodes_have_started() {
    let service = keeping_nodes_for("1h").await;
    service.all_nodes_are_ready("web");
    service.pass(1).await;
    assert_eq!(offer(&service, 35).await, (true, 0));

    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 3);
    service.pass(16).await;
    assert_eq!(offer(&service, 35).await, (false, 3), "an instance may have a Node before we hear of it");
    service.see_nodes("web", |_| Some(crate::harness::node(true)));
    service.pass(600).await;
    assert_eq!(offer(&service, 35).await, (false, 3));

    service.all_nodes_are_ready("web");
    service.pass(31).await;
    assert_eq!(offer(&service, 35).await, (true, 0));
}

#[tokio::test(start_paused = true)]
async fn the_choice_holds_for_a_whole_loop() {
    let service = keeping_nodes_for("1h").await;
    one_node_starts(&service);
    assert_eq!(offer(&service, 35).await, (true, 0));
    service.refresh().await.unwrap();
    assert_eq!(offer(&service, 35).await, (false, 2));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_never_starts_holds_the_group_for_fifteen_minutes() {
    let service = keeping_nodes_for("1h").await;
    one_node_starts(&service);
    service.pass(890).await;
    assert_eq!(offer(&service, 35).await, (false, 2));
    service.pass(45).await;
    assert_eq!(offer(&service, 35).await, (true, 0));
}

#[tokio::test(start_paused = true)]
async fn without_a_watch_a_new_member_counts_as_starting_for_fifteen_minutes() {
    let service = keeping_nodes_for("1h").await;
    assert_eq!(offer(&service, 35).await, (true, 0));
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 3);
    service.pass(880).await;
    assert_eq!(offer(&service, 35).await, (false, 3));
    service.pass(80).await;
    assert_eq!(offer(&service, 35).await, (true, 0));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_held_that_need_not_be() {
    for (time, minor, expected) in [("1m", 35, (false, 0)), ("1h", 34, (true, 0))] {
        let service = keeping_nodes_for(time).await;
        one_node_starts(&service);
        service.pass(1).await;
        assert_eq!(offer(&service, minor).await, expected);
    }
    let untagged = Harness::settled([group("web", 2, 2)]).await;
    one_node_starts(&untagged);
    untagged.pass(1).await;
    assert_eq!(offer(&untagged, 35).await, (false, 0));
}

#[tokio::test(start_paused = true)]
async fn a_longer_provision_time_is_in_force_again_before_the_autoscalers_own_runs_out() {
    let tag = UNNEEDED_TIME.replace("scaledownunneededtime", "maxnodeprovisiontime");
    let service = Harness::settled([tagged(group("web", 2, 2), &[(&tag, "30m")])]).await;
    service.see_nodes("web", |id| (id == instance_id("web", 0)).then(NodeState::default));
    service.pass(1).await;
    assert!(!gets_options(&service, 35).await);
    service.pass(870).await;
    assert!(gets_options(&service, 35).await);
}
