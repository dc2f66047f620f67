//! Real Nodes get the balancing set of their group's template.

use asg_provider::testkit::{
    model::{cloud_error::ErrorKind, operation::Operation},
    sim::faults::Fault,
    template::balancing::{LABEL, Rules},
};
use serde_json::{Value, json};

use super::rig::{Rig, node, pass, provider_id, watching};

async fn labelling() -> Rig {
    let mut rig = Rig::with(|settings| settings.templates.balancing = Some(Rules { ignored: Vec::new() })).await;
    rig.api.state().add_node(node("ours", &provider_id(0), &[]));
    rig.api.state().add_node(node("foreign", &provider_id(9), &[]));
    rig.start(watching()).await;
    rig
}

fn set_of_the_template(rig: &Rig) -> Value {
    rig.web().template().unwrap().labels[LABEL].value.clone().into()
}

fn set_of(rig: &Rig, name: &str) -> Value {
    rig.api.state().node(name)["metadata"]["labels"][LABEL].clone()
}

#[tokio::test(start_paused = true)]
async fn a_member_gets_the_set_and_no_other_label_and_a_foreign_node_gets_nothing() {
    let rig = labelling().await;
    assert_eq!(rig.api.state().node("ours")["metadata"]["labels"], json!({LABEL: set_of_the_template(&rig)}));
    assert_eq!((set_of(&rig, "foreign"), rig.patches("patched")), (Value::Null, 1));
}

#[tokio::test(start_paused = true)]
async fn no_set_is_given_from_half_a_template() {
    let mut rig = Rig::with_aws(|settings, aws| {
        settings.templates.balancing = Some(Rules { ignored: Vec::new() });
        aws.faults().always(Operation::DescribeLaunchTemplates.action(), Fault::Fail(ErrorKind::Throttled));
    })
    .await;
    rig.api.state().add_node(node("ours", &provider_id(0), &[]));
    rig.start(watching()).await;
    pass(30).await;
    assert_eq!((rig.web().description.is_partial, set_of(&rig, "ours")), (true, Value::Null));
}

#[tokio::test(start_paused = true)]
async fn a_node_follows_its_group_into_another_set() {
    let rig = labelling().await;
    let before = set_of(&rig, "ours");
    rig.tag("label/team", Some("shop")).await;
    assert_ne!(set_of_the_template(&rig), before);
    assert_eq!(set_of(&rig, "ours"), set_of_the_template(&rig));
}

#[tokio::test(start_paused = true)]
async fn only_the_replica_that_leads_corrects_a_set() {
    let rig = labelling().await;
    rig.api.state().edit_node("ours", &json!({"metadata": {"labels": {LABEL: "from-another-replica"}}}));
    pass(120).await;
    assert_eq!(set_of(&rig, "ours"), "from-another-replica");

    rig.autoscaler_runs_for(20).await;
    assert_eq!(set_of(&rig, "ours"), set_of_the_template(&rig));
}

#[tokio::test(start_paused = true)]
async fn no_node_is_labelled_unless_that_is_asked_for() {
    let rig = Rig::started(watching()).await;
    rig.api.state().add_node(node("ours", &provider_id(0), &[]));
    rig.autoscaler_runs_for(20).await;
    assert_eq!(set_of(&rig, "ours"), Value::Null);
}
