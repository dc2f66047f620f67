//! `cleanup` takes off all that we have put on, and nothing else.

use std::sync::Arc;

use asg_provider::testkit::{
    app::Aws,
    cleanup::{Cleanup, Plan},
    inventory::{Inventory, Settings},
    model::cloud_error::ErrorKind,
    ports::cloud::Cloud,
    sim::{PROTECT, faults::Fault},
    template::balancing::Rules,
};
use serde_json::{Value, json};

use crate::{
    draining::stage::{GROUP, HOOK, Stage, blocked, id, pass, spot},
    footprint::{protected, protecting},
    support::fleet::{NO_CAPACITY, group},
};

async fn cleanup(stage: &Stage) -> Cleanup {
    let aws = Aws { cloud: Cloud::of(stage.sim.clone()), writes: stage.sim.clone(), user_data: Arc::default() };
    let settings = Settings { drains: false, protect_instances: false, ..stage.settings.clone() };
    let inventory = Inventory::new(settings, aws.cloud.clone(), Arc::default());
    inventory.lister.sync_once().await.unwrap();
    let (hooks, startup_taint) = (vec![HOOK.into()], "example.com/starting".into());
    Cleanup { aws, inventory, kubernetes: Some(stage.cluster.clone()), lease: None, hooks, startup_taint }
}

/// Returns what is left to the user, and the causes of the steps that failed.
async fn clean_up(stage: &Stage) -> (String, Vec<String>) {
    let cleanup = cleanup(stage).await;
    let plan: Plan = cleanup.plan().await.unwrap();
    let failures = cleanup.carry_out(&plan).await.unwrap().into_iter().filter_map(Result::err).collect();
    (json!(plan.leftovers).to_string(), failures)
}

/// With a part that is missing as one that is empty.
fn marks_on(stage: &Stage, number: u32) -> Value {
    let node = stage.node(number).unwrap();
    let (labels, annotations) =
        (node.metadata.labels.unwrap_or_default(), node.metadata.annotations.unwrap_or_default());
    json!([labels, annotations, node.spec.taints, node.spec.unschedulable])
}

#[tokio::test(start_paused = true)]
async fn after_a_drain_under_way_the_cluster_is_as_before_and_the_hook_is_named() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.settings.templates.balancing = Some(Rules::default());
    pass(2).await;
    stage.edit_node(1, &json!({"metadata": {"labels": {"team": "web"}}, "spec": {"unschedulable": true}}));
    let before = [0, 1, 2].map(|number| marks_on(&stage, number));
    for number in [0, 1] {
        stage.set_pods(number, [blocked("db")]);
    }
    let replica = stage.start().await;
    stage.terminate(0);
    stage.terminate(1);
    pass(20).await;
    assert!(stage.is_cordoned(0) && stage.record(1).is_some() && marks_on(&stage, 2) != before[2]);

    let running = cleanup(&stage).await;
    let refusal = running.carry_out(&running.plan().await.unwrap()).await.unwrap_err().to_string();
    assert!(refusal.contains("Stop it first") && stage.is_cordoned(0), "{refusal}");

    replica.kill().await;
    let (left, failures) = clean_up(&stage).await;
    assert_eq!(([0, 1, 2].map(|number| marks_on(&stage, number)), failures), (before, vec![]));
    assert!(left.contains("delete-lifecycle-hook") && left.contains(&format!("kubectl drain {}", id(0))), "{left}");
    assert!(stage.cluster.state().leases.is_empty() && stage.cluster.state().config_maps.is_empty());
    assert_eq!(cleanup(&stage).await.plan().await.unwrap().steps, []);
}

#[tokio::test(start_paused = true)]
async fn our_protection_comes_off_and_anothers_is_named_and_a_failed_step_can_be_tried_again() {
    let (stage, replica) = protecting().await;
    replica.kill().await;
    stage.sim.faults().always(PROTECT, Fault::Fail(ErrorKind::Denied));
    assert_eq!((clean_up(&stage).await.1.len(), protected(&stage)), (1, vec![true; 3]));

    stage.sim.faults().clear();
    let (left, failures) = clean_up(&stage).await;
    assert_eq!((protected(&stage), failures), (vec![true, false, false], vec![]));
    assert!(left.contains(&*id(0)) && !left.contains(&*id(1)), "{left}");
}

#[tokio::test(start_paused = true)]
async fn a_write_off_is_ended_unless_someone_has_resized_the_group_since() {
    for (resized, desired) in [(None, 3), (Some(6), 6)] {
        let mut stage = Stage::of(group(GROUP, 3, 3));
        stage.settings.drains = false;
        let replica = stage.start().await;
        let service = &replica.service;
        stage.sim.world().disturb(GROUP, |web| web.failure = Some(NO_CAPACITY.into()));
        service.increase(GROUP, 2).await.unwrap();
        service.pass(20).await;
        service.delete(GROUP, &service.placeholders(GROUP).await).await.unwrap();
        service.pass(5).await;
        assert_eq!((service.written_off(GROUP), stage.size()), (2, (5, 3)));
        replica.kill().await;

        stage.in_aws(|web, _| web.now.group.desired = resized.unwrap_or(5));
        assert_eq!((clean_up(&stage).await.1, stage.size()), (vec![], (desired, 3)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_nodes_of_other_groups_are_only_named() {
    let stage = Stage::of(spot(1));
    let metadata = json!({"name": "theirs", "labels": {"asg-provider/balancing-set": "a"}});
    stage.cluster.state().add_node(json!({"metadata": metadata, "spec": {"providerID": "aws:///us-east-1a/i-1"}}));
    let before = stage.cluster.state().node("theirs");
    assert!(clean_up(&stage).await.0.contains("Node theirs"));
    assert_eq!(stage.cluster.state().node("theirs"), before);
}

#[tokio::test(start_paused = true)]
async fn a_drain_whose_lease_is_elsewhere_is_left_alone() {
    let stage = Stage::of(spot(2)).with_hooks(&[HOOK]);
    stage.set_pods(0, [blocked("db")]);
    let _running = stage.start().await;
    stage.terminate(0);
    pass(20).await;
    let mistaken = Cleanup { lease: Some("another".into()), ..cleanup(&stage).await };
    let refusal = mistaken.carry_out(&mistaken.plan().await.unwrap()).await.unwrap_err().to_string();
    assert!(refusal.contains("Check --namespace") && stage.is_cordoned(0), "{refusal}");
}

#[tokio::test(start_paused = true)]
async fn protection_stays_on_a_group_that_was_lowered_after_the_plan_was_made() {
    let (stage, replica) = protecting().await;
    replica.kill().await;
    let cleanup = cleanup(&stage).await;
    let plan = cleanup.plan().await.unwrap();
    stage.in_aws(|web, _| web.now.group.desired = 2);
    pass(20).await;
    assert!(cleanup.carry_out(&plan).await.unwrap().iter().any(Result::is_err));
    assert_eq!(protected(&stage), [true; 3]);
}
