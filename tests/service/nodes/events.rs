use asg_provider::testkit::sim::kubernetes::{Call, NAMESPACE};

use super::rig::{Rig, TEMPLATE_TAG, instance, levels_of, node, pass, watching};

#[tokio::test(start_paused = true)]
async fn a_finding_is_one_event_across_a_restart_and_is_posted_again_once_it_has_expired() {
    let mut rig = Rig::started(watching()).await;
    rig.tag("taint/x", Some("Never")).await;
    rig.start(watching()).await;

    let [event] = rig.api.state().events("BadTag").try_into().unwrap();
    assert_eq!(event.metadata.namespace.as_deref(), Some(NAMESPACE));
    assert_eq!(event.type_.as_deref(), Some("Warning"));
    assert_eq!(event.involved_object.kind.as_deref(), Some("AutoScalingGroup"));
    assert_eq!(event.involved_object.name.as_deref(), Some("web"));
    assert!(event.message.unwrap().contains(&format!("{TEMPLATE_TAG}taint/x")));
    assert!(levels_of("EventsNotPosted").is_empty(), "a duplicate is no failure");

    rig.api.state().expire_events();
    rig.autoscaler_runs_for(30 * 60).await;
    assert_eq!(rig.api.state().events("BadTag").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_standby_posts_about_nodes_and_about_groups_only_once_it_takes_over() {
    let mut rig = Rig::new().await;
    rig.tag("taint/x", Some("Never")).await;
    pass(3_600).await;
    rig.api.state().add_node(node(&instance(0), "", &[]));
    rig.start(watching()).await;

    let [event] = rig.api.state().events("NodeWithoutProviderID").try_into().unwrap();
    assert_eq!(event.metadata.namespace.as_deref(), Some("default"));
    assert_eq!(event.involved_object.kind.as_deref(), Some("Node"));
    assert_eq!((event.involved_object.uid, event.involved_object.namespace), (Some(instance(0)), None));
    assert!(rig.api.state().events("BadTag").is_empty());

    rig.autoscaler_runs_for(10).await;
    assert_eq!(rig.api.state().events("BadTag").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_passing_failure_is_tried_again_and_a_refusal_is_reported() {
    let rig = Rig::started(watching()).await;
    rig.api.state().fail(Call::CreateEvent, 403);
    rig.api.state().add_node(node(&instance(0), "", &[]));
    pass(20).await;
    assert_eq!(rig.api.state().calls(Call::CreateEvent), 1);
    assert_eq!(levels_of("EventsNotPosted"), ["WARN"]);

    rig.api.state().fail_times(Call::CreateEvent, 503, 2);
    rig.api.state().add_node(node(&instance(1), "", &[]));
    pass(20).await;
    let api = rig.api.state();
    assert_eq!((api.calls(Call::CreateEvent), api.events("NodeWithoutProviderID").len()), (4, 1));
    assert_eq!(levels_of("EventsNotPosted"), ["WARN", "INFO"]);
}
