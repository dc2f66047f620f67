use asg_provider::testkit::{cluster::load_sizes, model::group::Instance, sim::kubernetes::Call, template::Source};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::rig::{Rig, instance, launch, levels_of, node, pass, provider_id, watching};

fn member_with(member: usize, memory: &str) -> Value {
    let mut node = node(&format!("node-{member}"), &provider_id(member), &[]);
    node["status"]["allocatable"]["memory"] = json!(memory);
    node
}

fn holding(text: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": "asg-provider-learned"}, "data": {"learned.json": text}}))
        .unwrap()
}

fn stored_text(rig: &Rig) -> String {
    rig.api.state().config_map().unwrap().data.unwrap().remove("learned.json").unwrap()
}

/// The allocatable memory of each stored entry.
fn stored(rig: &Rig) -> Vec<Value> {
    let document: Value = serde_json::from_str(&stored_text(rig)).unwrap();
    document["entries"].as_array().unwrap().iter().map(|entry| entry["allocatable"]["memory"].clone()).collect()
}

/// The template's allocatable memory, if that is learned.
fn learned(rig: &Rig) -> Option<String> {
    let web = rig.web();
    let memory = &web.template().unwrap().allocatable["memory"];
    (memory.source == Source::Learned).then(|| memory.value.to_string())
}

/// What another replica stores once it has seen such a Node.
async fn stored_elsewhere(memory: &str) -> ConfigMap {
    let other = Rig::started(watching()).await;
    other.api.state().add_node(member_with(0, memory));
    pass(3).await;
    other.api.state().config_map().unwrap()
}

#[tokio::test(start_paused = true)]
async fn the_least_of_the_ready_members_is_learned_and_stored() {
    let rig = Rig::started(watching()).await;
    assert_eq!((learned(&rig), rig.api.state().config_map()), (None, None));
    rig.api.state().add_node(member_with(0, "6900Mi"));
    pass(3).await;
    assert_eq!(stored(&rig), ["6900Mi"]);

    let mut unready = member_with(2, "1Mi");
    unready["status"]["conditions"] = json!([]);
    rig.api.state().add_node(unready);
    rig.api.state().add_node(member_with(99, "2Mi"));
    rig.api.state().add_node(member_with(1, "6800Mi"));
    pass(3).await;
    rig.api.state().delete_node("node-1");
    pass(3_600).await;
    assert_eq!(learned(&rig).as_deref(), Some("6800Mi"));
    assert_eq!(stored(&rig), ["6800Mi"]);
    assert_eq!(rig.api.state().calls(Call::WriteConfigMap), 2);
}

#[tokio::test(start_paused = true)]
async fn stored_sizes_are_read_by_a_command_at_the_start_and_every_five_minutes() {
    let mut rig = Rig::new().await;
    let theirs = stored_elsewhere("6900Mi").await;
    rig.api.state().set_config_map(theirs);
    load_sizes(&*rig.api, &rig.inventory).await.unwrap();
    assert_eq!(learned(&rig).as_deref(), Some("6900Mi"));

    let theirs = stored_elsewhere("6800Mi").await;
    rig.api.state().set_config_map(theirs);
    rig.start(watching()).await;
    assert_eq!(learned(&rig).as_deref(), Some("6800Mi"));

    let theirs = stored_elsewhere("6700Mi").await;
    rig.api.state().set_config_map(theirs);
    pass(300).await;
    assert_eq!(learned(&rig).as_deref(), Some("6700Mi"));
    assert_eq!(rig.api.state().calls(Call::WriteConfigMap), 0);
}

#[tokio::test(start_paused = true)]
async fn sizes_go_with_their_launch_template_and_an_old_node_does_not_teach_the_new_one() {
    let rig = Rig::started(watching()).await;
    rig.api.state().add_node(member_with(0, "6800Mi"));
    pass(3).await;
    rig.change_group(|group| group.launch = Some(launch("2"))).await;
    assert_eq!((learned(&rig), stored(&rig).len()), (None, 0));

    rig.api.state().add_node(member_with(1, "6900Mi"));
    pass(3).await;
    assert_eq!(stored(&rig), ["6900Mi"]);
}

#[tokio::test(start_paused = true)]
async fn a_damaged_config_map_is_replaced() {
    let mut rig = Rig::new().await;
    rig.api.state().set_config_map(holding("{damaged"));
    rig.api.state().add_node(member_with(0, "6900Mi"));
    rig.start(watching()).await;
    assert_eq!(stored(&rig), ["6900Mi"]);
    pass(600).await;
    assert_eq!(levels_of("LearnedSizesUnreadable"), ["WARN", "INFO"]);
}

#[tokio::test(start_paused = true)]
async fn a_newer_config_map_is_left_alone_and_sizes_are_still_learned() {
    let mut rig = Rig::new().await;
    rig.api.state().set_config_map(holding(r#"{"version": 99}"#));
    rig.api.state().add_node(member_with(0, "6900Mi"));
    rig.start(watching()).await;
    pass(600).await;
    assert_eq!((learned(&rig).as_deref(), rig.api.state().calls(Call::WriteConfigMap)), (Some("6900Mi"), 0));
    assert_eq!(levels_of("LearnedSizesUnreadable"), ["WARN"]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_tried_again_in_silence_and_a_refusal_is_reported_until_it_ends() {
    let rig = Rig::started(watching()).await;
    rig.api.state().fail_times(Call::WriteConfigMap, 409, 1);
    rig.api.state().add_node(member_with(0, "6900Mi"));
    pass(3).await;
    assert_eq!(stored(&rig), ["6900Mi"]);
    assert!(levels_of("LearnedSizesNotStored").is_empty());

    rig.api.state().fail(Call::WriteConfigMap, 403);
    rig.api.state().add_node(member_with(1, "6800Mi"));
    pass(60).await;
    rig.api.state().heal();
    pass(20).await;
    assert_eq!(stored(&rig), ["6800Mi"]);
    assert_eq!(levels_of("LearnedSizesNotStored"), ["WARN", "INFO"]);
}

#[tokio::test(start_paused = true)]
async fn another_installs_entries_are_kept_until_nobody_has_claimed_them_for_a_month() {
    let entry = |group: &str, days_ago: i64| {
        let claimed = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days_ago);
        json!({
            "group": group, "instanceType": "c5.large", "image": null, "launch": ":1", "volumeGib": 20,
            "capacity": {}, "allocatable": {"memory": format!("{days_ago}Gi")}, "claimed": claimed,
        })
    };
    let mut rig = Rig::new().await;
    rig.api.state().set_config_map(holding(
        &json!({"version": 1, "entries": [entry("theirs", 8), entry("deleted", 31)]}).to_string(),
    ));
    rig.api.state().add_node(member_with(0, "6900Mi"));
    rig.start(watching()).await;
    assert_eq!(stored(&rig), ["8Gi", "6900Mi"]);
}

#[tokio::test(start_paused = true)]
async fn the_first_node_of_a_large_launch_teaches_at_once_and_one_of_many_within_half_a_minute() {
    let mut rig = Rig::new().await;
    rig.change_group(|web| {
        let first = web.instances[0].clone();
        web.instances = (0..150).map(|number| Instance { id: instance(number).into(), ..first.clone() }).collect();
        (web.desired, web.max) = (150, 150);
    })
    .await;
    rig.start(watching()).await;
    rig.api.state().add_node(member_with(0, "6900Mi"));
    pass(1).await;
    assert_eq!(learned(&rig).as_deref(), Some("6900Mi"));

    (1..120).for_each(|member| rig.api.state().add_node(member_with(member, "6800Mi")));
    pass(30).await;
    assert_eq!(learned(&rig).as_deref(), Some("6800Mi"));
}
