//! A Node that is leaving masks no replacement, and stands for no node that is coming.

use asg_provider::testkit::model::{
    group::Group,
    node::{Drainer, NodeState},
};

use crate::{
    harness::Harness,
    support::fleet::{group, instance_id, provider_id},
};

async fn with_first_node(state: NodeState) -> Harness {
    let service = Harness::settled([Group { min: 3, ..group("web", 3, 3) }]).await;
    service.see_nodes("web", |id| Some(if id == instance_id("web", 0) { state.clone() } else { NodeState::default() }));
    service
}

fn drained_by(drainer: Drainer) -> NodeState {
    NodeState { drainer: Some(drainer), ..NodeState::default() }
}

async fn group_of_first(service: &Harness) -> String {
    service.look_up(&provider_id("web", 0)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_node_of_a_terminating_instance_has_no_group_while_the_watch_is_in_sync() {
    let service = with_first_node(NodeState::default()).await;
    assert_eq!(group_of_first(&service).await, "web");
    service.reclaim_first("web").await;
    assert_eq!((group_of_first(&service).await, service.target("web").await), (String::new(), Ok(3)));
    service.lose_the_watch();
    assert_eq!(group_of_first(&service).await, "web");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_we_drain_has_no_group_and_is_not_in_the_target() {
    let service = with_first_node(drained_by(Drainer::Provider)).await;
    assert_eq!((group_of_first(&service).await, service.size("web").await), (String::new(), (2, 2, 9)));
}

#[tokio::test(start_paused = true)]
async fn a_node_that_has_been_deleted_does_not_get_its_group_back() {
    let service = with_first_node(drained_by(Drainer::Provider)).await;
    service.reclaim_first("web").await;
    service.see_nodes("web", |id| (id != instance_id("web", 0)).then(NodeState::default));
    assert_eq!(
        group_of_first(&service).await,
        "",
        "a loop that listed it earlier would take it for a node that has come"
    );
}

#[tokio::test(start_paused = true)]
async fn a_node_that_the_autoscaler_drains_keeps_its_group_and_is_not_in_the_target() {
    let service = with_first_node(drained_by(Drainer::Autoscaler)).await;
    assert_eq!((group_of_first(&service).await, service.size("web").await), ("web".into(), (2, 2, 9)));
    service.inventory.autoscaler.note_newcomer();
    assert_eq!(group_of_first(&service).await, "web", "a new autoscaler may put a sound node back to work");

    service.reclaim_first("web").await;
    assert_eq!(group_of_first(&service).await, "web", "it is looked up once more before it is deleted");
    service.inventory.autoscaler.note_newcomer();
    assert_eq!(group_of_first(&service).await, "", "a new autoscaler must leave a dying node closed");
}

#[tokio::test(start_paused = true)]
async fn a_gpu_node_without_its_gpu_keeps_its_group_for_as_long_as_it_exists() {
    let service = with_first_node(NodeState { lacks_its_gpu: true, ..drained_by(Drainer::Provider) }).await;
    assert_eq!(group_of_first(&service).await, "web");
    service.reclaim_first("web").await;
    assert_eq!(group_of_first(&service).await, "web");
    service.aws_steps("web", 3);
    service.pass(20).await;
    assert!(!service.ids("web").await.contains(&provider_id("web", 0)));
    assert_eq!(group_of_first(&service).await, "web");

    service.all_nodes_are_ready("web");
    assert_eq!(group_of_first(&service).await, "");
}
