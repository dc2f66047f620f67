//! The autoscaler's version is found from its calls.

use asg_provider::testkit::{
    grpc::wire::{self, cloud_provider_server::CloudProvider},
    inventory::Settings,
    model::version::AutoscalerVersion,
};
use tonic::Request;

use crate::{
    harness::{Harness, logged, settings},
    support::fleet::{fixture, group},
};

/// Three nodes are on their way, which an earlier autoscaler has asked for.
async fn booting(given: Option<u32>) -> Harness {
    let autoscaler_version = given.map(|minor| AutoscalerVersion { minor });
    let service = Harness::with(fixture([group("web", 3, 0)]), Settings { autoscaler_version, ..settings() }).await;
    service.all_nodes_are_ready("web");
    service.pass(16).await;
    service
}

async fn starts(service: &Harness, user_agent: &'static str) {
    let mut request = Request::new(wire::GpuLabelRequest {});
    request.metadata_mut().insert("user-agent", user_agent.parse().unwrap());
    service.provider.gpu_label(request).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn launches_are_held_for_the_versions_that_would_buy_them_again_whatever_the_flag_says() {
    for (given, user_agent, target, warnings) in [
        (None, "grpc-go/1.82.0", 0, 0),
        (None, "grpc-go/1.81.1", 0, 0),
        (None, "grpc-go/1.75.1", 3, 0),
        (Some(33), "grpc-go/1.82.0", 0, 1),
        (Some(37), "grpc-go/1.75.1", 3, 1),
        (Some(37), "grpc-go/1.82.0", 0, 0),
        (Some(37), "grpcurl/v1.9.1 grpc-go/1.61.0", 0, 0),
    ] {
        let service = booting(given).await;
        starts(&service, user_agent).await;
        let seen = (service.target("web").await, logged("AutoscalerVersionStale").len());
        assert_eq!(seen, (Ok(target), warnings), "{given:?} {user_agent}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_and_a_downgrade_of_the_autoscaler_need_no_restart_of_ours() {
    let service = booting(None).await;
    for (user_agent, target) in [("grpc-go/1.75.1", 3), ("grpc-go/1.82.0", 0), ("grpc-go/1.75.1", 3)] {
        starts(&service, user_agent).await;
        assert_eq!(service.target("web").await, Ok(target), "{user_agent}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_old_form_of_the_options_beats_a_rebuilds_user_agent() {
    let service = booting(None).await;
    starts(&service, "grpc-go/1.82.0").await;
    let defaults = wire::NodeGroupAutoscalingOptions {
        max_node_provision_time: Some(wire::OldDuration::default()),
        ..Default::default()
    };
    let request = wire::NodeGroupAutoscalingOptionsRequest { id: "web".into(), defaults: Some(defaults) };
    service.provider.node_group_get_options(Request::new(request)).await.unwrap();
    assert_eq!(service.target("web").await, Ok(3));
}
