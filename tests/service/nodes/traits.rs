use asg_provider::testkit::{
    sim::kubernetes::{Call, merge},
    template::{Source, Template},
};
use serde_json::{Value, json};

use super::rig::{Rig, initializing, instance, launch, levels_of, new_node, node, pass, provider_id, taint, watching};

const SETTLING: u64 = 9 * 60;

fn member(number: usize, patch: &Value) -> Value {
    let mut node = node(&format!("node-{number}"), &provider_id(number), &[]);
    merge(&mut node, &json!({"metadata": {"labels": {"team": "web"}}}));
    merge(&mut node, patch);
    node
}

fn labelled(labels: &Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn offering(resources: &Value) -> Value {
    json!({"status": {"allocatable": resources}})
}

fn template(rig: &Rig) -> Template {
    rig.web().template().unwrap().clone()
}

fn learned_labels(rig: &Rig) -> Vec<String> {
    let learned = template(rig).labels.into_iter().filter(|(_, label)| label.source == Source::Learned);
    learned.map(|(key, label)| format!("{key}={}", label.value)).collect()
}

fn offers(rig: &Rig, name: &str) -> Option<String> {
    template(rig).allocatable.get(name).map(|amount| amount.value.to_string())
}

async fn join(rig: &Rig, number: usize, patch: &Value) {
    rig.api.state().add_node(member(number, patch));
    pass(3).await;
}

async fn leave(rig: &Rig, number: usize) {
    rig.api.state().delete_node(&format!("node-{number}"));
    pass(3).await;
}

async fn edit(rig: &Rig, number: usize, patch: &Value) {
    rig.api.state().edit_node(&format!("node-{number}"), patch);
    pass(3).await;
}

fn differences(rig: &Rig) -> Vec<String> {
    let findings =
        rig.inventory.findings.current().into_iter().filter(|notice| notice.finding.code.name() == "NodeDiffers");
    findings.map(|notice| notice.finding.cause.split_once(": ").unwrap().1.to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn what_all_members_share_outlasts_them_and_a_restart() {
    let rig = Rig::started(watching()).await;
    for number in 0..2 {
        let labels = json!({"cpu.example/avx": "true", "rack": format!("r{number}"), "id": instance(number), format!("only-{number}"): "x"});
        let patch = json!({
            "metadata": {"labels": labels},
            "spec": {"taints": [taint("dedicated")]},
            "status": {"allocatable": {"example.com/fuse": (10 + number).to_string()}, "declaredFeatures": ["Resize", number.to_string()]},
        });
        join(&rig, number, &patch).await;
    }
    leave(&rig, 1).await;
    edit(&rig, 0, &json!({"status": {"declaredFeatures": ["Resize"]}})).await;
    leave(&rig, 0).await;

    let mut restarted = Rig::new().await;
    restarted.api.state().set_config_map(rig.api.state().config_map().unwrap());
    restarted.start(watching()).await;
    for rig in [&rig, &restarted] {
        assert_eq!(learned_labels(rig), ["cpu.example/avx=true"]);
        assert_eq!(offers(rig, "example.com/fuse").unwrap(), "10");
        assert_eq!((template(rig).declared_features, template(rig).taints), (["Resize".into()].into(), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_group_keeps_its_labels_and_resources_through_a_new_version_until_a_node_of_that_has_settled() {
    let rig = Rig::started(watching()).await;
    let sizes = json!({"example.com/fuse": "10", "memory": "6800Mi"});
    let estimate = offers(&rig, "memory");
    join(&rig, 0, &json!({"metadata": {"labels": {"avx": "true"}}, "status": {"allocatable": sizes}})).await;
    leave(&rig, 0).await;
    rig.change_group(|group| group.launch = Some(launch("2"))).await;

    let mut restarted = Rig::new().await;
    restarted.change_group(|group| group.launch = Some(launch("2"))).await;
    restarted.api.state().set_config_map(rig.api.state().config_map().unwrap());
    restarted.start(watching()).await;
    for (rig, is_scaled_down) in [(&rig, false), (&restarted, true)] {
        assert_eq!(
            (learned_labels(rig), offers(rig, "example.com/fuse")),
            (vec!["avx=true".into()], Some("10".into()))
        );
        assert_eq!(offers(rig, "memory"), estimate);
        join(rig, 1, &labelled(&json!({"sve": "true"}))).await;
        leave(rig, 1).await;
        assert_eq!(
            (learned_labels(rig).join(" "), offers(rig, "example.com/fuse")),
            ("avx=true sve=true".into(), Some("10".into()))
        );
        join(rig, 2, &labelled(&json!({"sve": "true"}))).await;
        if is_scaled_down {
            edit(rig, 2, &json!({"spec": {"taints": [taint("ToBeDeletedByClusterAutoscaler")]}})).await;
        }
        rig.autoscaler_runs_for(if is_scaled_down { 40 } else { SETTLING }).await;
        assert_eq!((learned_labels(rig), offers(rig, "example.com/fuse")), (vec!["sve=true".into()], None));
        assert!(!json!(rig.api.state().config_map()).to_string().contains("avx"));
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_new_versions_user_data_changes_or_drops_is_not_kept_from_the_last() {
    let stated = [json!({"changed": "1", "dropped": "1"}), json!({"changed": "2", "by-the-image": "2"})];
    let mut rig = Rig::with_aws(|_, sim| {
        for (entry, labels) in sim.catalog().launch_specs.iter_mut().zip(stated) {
            entry.spec.bootstrap.labels = serde_json::from_value(labels).unwrap();
        }
    })
    .await;
    rig.start(watching()).await;
    join(&rig, 0, &labelled(&json!({"changed": "1", "dropped": "1", "by-the-image": "1", "avx": "true"}))).await;
    leave(&rig, 0).await;
    rig.change_group(|group| group.launch = Some(launch("2"))).await;
    let values = ["changed", "dropped", "by-the-image", "avx"]
        .map(|key| template(&rig).labels.get(key).map(|label| label.value.clone()).unwrap_or_default());
    assert_eq!(values, ["2", "", "2", "true"]);
}

#[tokio::test(start_paused = true)]
async fn a_label_that_comes_and_goes_or_changes_is_never_learned_again() {
    let rig = Rig::started(watching()).await;
    let all = labelled(&json!({"busy": "true", "serial": "a", "stays": "1"}));
    join(&rig, 0, &all).await;
    edit(&rig, 0, &labelled(&json!({"busy": null}))).await;
    edit(&rig, 0, &all).await;
    leave(&rig, 0).await;
    join(&rig, 1, &labelled(&json!({"busy": "true", "serial": "b", "stays": "1"}))).await;
    pass(SETTLING).await;
    assert_eq!(learned_labels(&rig), ["stays=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_label_that_is_rolled_out_node_by_node_is_learned_at_the_end() {
    let rig = Rig::started(watching()).await;
    join(&rig, 0, &json!({})).await;
    join(&rig, 1, &json!({})).await;
    pass(SETTLING).await;
    edit(&rig, 0, &labelled(&json!({"new": "1"}))).await;
    assert_eq!(learned_labels(&rig), [""; 0]);
    edit(&rig, 1, &labelled(&json!({"new": "1"}))).await;
    assert_eq!(learned_labels(&rig), ["new=1"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_or_restarting_plugin_takes_nothing_away_but_a_settled_node_does() {
    let rig = Rig::started(watching()).await;
    join(
        &rig,
        0,
        &json!({"metadata": {"labels": {"gpu": "shared"}}, "status": {"allocatable": {"nvidia.com/gpu": "4"}}}),
    )
    .await;
    pass(SETTLING).await;
    edit(&rig, 0, &offering(&json!({"nvidia.com/gpu": "0"}))).await;
    leave(&rig, 0).await;
    join(&rig, 1, &json!({})).await;
    assert_eq!((learned_labels(&rig), offers(&rig, "nvidia.com/gpu")), (vec!["gpu=shared".into()], Some("4".into())));
    pass(SETTLING).await;
    assert_eq!((learned_labels(&rig), offers(&rig, "nvidia.com/gpu")), (vec![], None));
}

#[tokio::test(start_paused = true)]
async fn our_own_labels_are_not_learned_back() {
    let rig = Rig::started(initializing()).await;
    rig.api.state().add_node(new_node("node-0", 0));
    pass(3).await;
    rig.tag("label/team", None).await;
    assert_eq!(rig.api.state().node("node-0")["metadata"]["labels"]["team"], "web");
    assert!(!template(&rig).labels.contains_key("team"));
}

#[tokio::test(start_paused = true)]
async fn what_static_pods_request_is_taken_off() {
    let rig = Rig::started(watching()).await;
    let pod = |annotations: Value| {
        let container = json!({"name": "a", "resources": {"requests": {"cpu": "100m", "memory": "50Mi"}}});
        json!({"metadata": {"annotations": annotations}, "spec": {"nodeName": "node-0", "containers": [container, container]}})
    };
    join(&rig, 0, &json!({})).await;
    rig.add_pod(pod(json!({"kubernetes.io/config.mirror": "1"})));
    rig.add_pod(pod(json!({})));
    pass(90).await;
    assert_eq!(["cpu", "memory", "pods"].map(|name| offers(&rig, name).unwrap()), ["1800m", "6900Mi", "109"]);

    pass(SETTLING).await;
    let lists = rig.api.state().calls(Call::ListPods);
    pass(3_600).await;
    assert_eq!(rig.api.state().calls(Call::ListPods), lists, "a settled Node is asked about once");
}

#[tokio::test(start_paused = true)]
async fn without_the_right_to_list_pods_all_else_is_learned_in_silence() {
    let rig = Rig::started(watching()).await;
    rig.api.state().fail(Call::ListPods, 403);
    join(&rig, 0, &labelled(&json!({"a": "1"}))).await;
    pass(3_600).await;
    assert_eq!((learned_labels(&rig), levels_of("StaticPodsUnknown")), (vec!["a=1".into()], vec![]));
    assert!(rig.api.state().calls(Call::ListPods) <= 13);
}

#[tokio::test(start_paused = true)]
async fn one_finding_names_all_that_would_strand_a_pod() {
    let rig = Rig::started(watching()).await;
    rig.tag("resources/example.com/fuse", Some("2")).await;
    let taints = [taint("dedicated"), taint("node.kubernetes.io/disk-pressure")];
    let patch = json!({"metadata": {"labels": {"team": null}}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": "1500m"}}});
    join(&rig, 0, &patch).await;
    assert_eq!(differences(&rig), ["cpu is 1500m, not 1930m (estimate)"]);
    pass(SETTLING).await;
    let all = "cpu is 1500m, not 1930m (estimate); example.com/fuse is 0, not 2 (tag); \
        the label team is missing, not web (tag); the taint dedicated:NoSchedule is not in the template";
    assert_eq!((differences(&rig), levels_of("NodeDiffers")), (vec![all.into()], vec!["WARN".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_small_difference_or_one_odd_node_is_no_finding() {
    let rig = Rig::started(watching()).await;
    join(&rig, 0, &offering(&json!({"cpu": "1900m"}))).await;
    join(&rig, 1, &json!({"metadata": {"labels": {"team": "other"}}, "spec": {"taints": [taint("debugging")]}})).await;
    pass(SETTLING).await;
    assert_eq!(differences(&rig), [""; 0]);
}
