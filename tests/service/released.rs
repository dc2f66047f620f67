//! What a release stored must still open whole, and what it offered must still be offered. Additions are fine.
//!
//! Each frozen `.txt` file lists facts, one a line. A test lists today's facts in the same form, and none may be missing.

use std::{collections::BTreeSet, path::Path, time::Duration};

use asg_provider::testkit::{
    cli::Cli,
    fleet::fingerprint,
    grpc::wire,
    sim::fixture::Fixture,
    template::config::{Config, PodDensity},
};
use clap::{ArgAction, CommandFactory};
use serde_json::{Value, json};

use crate::support::{
    aws_mock::AwsMock,
    eventually,
    process::{NO_AWS, Served, run},
    repo_path,
};

type Facts = BTreeSet<String>;

fn read(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn frozen_path(name: &str) -> String {
    repo_path("fixtures/released/ef90e08").join(name).display().to_string()
}

fn frozen(name: &str) -> String {
    read(&frozen_path(name))
}

fn frozen_facts(name: &str) -> Facts {
    frozen(name).lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_kept(released: &Facts, today: &Facts) {
    assert!(!released.is_empty());
    let lost: Vec<_> = released.difference(today).collect();
    assert!(lost.is_empty(), "released, and now gone: {lost:#?}");
}

/// Each leaf's path and value.
fn values(path: &str, value: &Value) -> Facts {
    match value {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, field)| values(&format!("{path}.{key}"), field)).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(place, item)| values(&format!("{path}[{place}]"), item)).collect()
        }
        leaf => [format!("{path} {leaf}")].into(),
    }
}

/// Each leaf's path and type.
fn fields(path: &str, value: &Value) -> Facts {
    // The keys of these are data, not field names.
    const MAPS: [&str; 3] = ["template.labels", "template.capacity", "template.allocatable"];
    let kind = match value {
        Value::Object(entries) if !entries.is_empty() => {
            let path_to = |key: &str| format!("{path}.{}", if MAPS.contains(&path) { "*" } else { key });
            return entries.iter().flat_map(|(key, entry)| fields(&path_to(key), entry)).collect();
        }
        Value::Array(items) if !items.is_empty() => {
            return items.iter().flat_map(|item| fields(&format!("{path}[]"), item)).collect();
        }
        Value::Object(_) => "object",
        Value::Array(_) => "array",
        Value::String(_) => "string",
        Value::Number(_) => "number",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    [format!("{path} {kind}")].into()
}

async fn ask(fleet: &str, args: &[&str]) -> Value {
    let finished = run(NO_AWS, &[args, &["--output=json", "--simulate", &frozen_path(fleet)]].concat()).await;
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{args:?}: {}", finished.stderr))
}

fn column<'a>(rows: &'a Value, name: &str) -> Vec<&'a Value> {
    rows.as_array().unwrap().iter().map(|row| &row[name]).collect()
}

fn checksums(root: &Path, directory: &Path) -> Facts {
    let mut found = Facts::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(checksums(root, &path));
        } else if directory != root {
            let checksum = fingerprint(&std::fs::read_to_string(&path).unwrap());
            found.insert(format!("{checksum} {}", path.strip_prefix(root).unwrap().display()));
        }
    }
    found
}

#[test]
fn no_frozen_file_is_edited() {
    let root = repo_path("fixtures/released");
    let found = checksums(&root, &root);
    let listed: Facts = read("fixtures/released/checksums.txt").lines().map(str::to_owned).collect();
    let changed: Vec<_> = listed.difference(&found).collect();
    assert!(changed.is_empty(), "restore these files, and add new ones instead: {changed:#?}");
    let unlisted: Vec<_> = found.difference(&listed).collect();
    assert!(unlisted.is_empty(), "add these lines to checksums.txt: {unlisted:#?}");
}

#[tokio::test]
async fn the_fixture_and_the_recording_open_whole() {
    for (given, file) in [("fixture.json", "fixture.json"), ("recording", "recording/fleet.json")] {
        let stored: Value = serde_json::from_str(&frozen(file)).unwrap();
        let opened = json!(Fixture::load(Path::new(&frozen_path(given))).unwrap());
        assert_kept(&values(file, &stored), &values(file, &opened));

        let groups = ask(given, &["groups"]).await;
        assert_eq!(column(&groups, "name"), ["by-memory", "by-vcpu", "gpu-spot", "legacy", "mixed", "web"]);
        assert_eq!(column(&groups, "target"), [0, 0, 1, 0, 1, 3]);
    }
}

#[test]
fn every_key_of_the_config_is_read() {
    let config = Config::parse(&frozen("config.yaml")).unwrap();
    let settings = |name| {
        let group = config.for_group(name);
        let labels = group.labels.iter().map(|(key, value)| (&key.0, value.as_ref().map(|value| &value.0)));
        json!({
            "labels": labels.collect::<Vec<_>>(),
            "taints": group.taints.iter().map(ToString::to_string).collect::<Vec<_>>(),
            "resources": group.resources.iter().map(|(key, amount)| (&key.0, amount)).collect::<Vec<_>>(),
            "reserved": [group.reserved.cpu, group.reserved.memory, group.reserved.ephemeral_storage],
            "pods": [group.max_pods, group.pod_enis],
            "price": config.price_of(name),
        })
    };
    let defaults = json!({
        "labels": [["example.com/cluster", "prod"]],
        "taints": ["example.com/default=true:PreferNoSchedule"],
        "resources": [["example.com/seat", "1"]],
        "reserved": ["100m", "1Gi", "2Gi"],
        "pods": [100, 9],
        "price": 0.5,
    });
    let web = json!({
        "labels": [["example.com/cluster", null], ["example.com/tier", "front"]],
        "taints": ["example.com/default=true:PreferNoSchedule", "example.com/web=true:NoSchedule"],
        "resources": [["example.com/licence", "2"], ["example.com/seat", "1"]],
        "reserved": ["500m", "2Gi", "5Gi"],
        "pods": [60, 18],
        "price": 0.11,
    });
    assert_eq!([settings("other"), settings("web")], [defaults, web]);
    assert_eq!(
        ["other", "web", "mixed"].map(|name| config.for_group(name).pod_density),
        [PodDensity::PrefixDelegation, PodDensity::Fixed, PodDensity::Eni].map(Some)
    );
    assert_eq!(json!(config.prices["m5.large"].0), 0.096);
}

#[tokio::test]
async fn the_binary_takes_the_config_and_the_cloud_config() {
    let args = ["groups", "--config", &frozen_path("config.yaml"), "--cloud-config", &frozen_path("cloud-config.ini")];
    let groups = ask("fixture.json", &args).await;
    assert_eq!(column(&groups, "name"), ["by-memory", "by-vcpu", "gpu-spot", "mixed", "web"]);
    assert_eq!(groups[4]["hourlyPrice"], 0.11);
}

fn facts_of_argument(command: &str, arg: &clap::Arg) -> Vec<String> {
    let Some(long) = arg.get_long() else {
        return vec![format!("{command} <{}>", arg.get_id().as_str().to_uppercase())];
    };
    let mut traits: Vec<String> = Vec::new();
    traits.extend(arg.get_short().map(|short| format!("short -{short}")));
    traits.extend(arg.get_default_values().iter().map(|default| format!("default {}", default.display())));
    traits.extend(arg.get_possible_values().iter().map(|choice| format!("choice {}", choice.get_name())));
    if arg.get_num_args() == Some((0..=1).into()) {
        traits.push("switch".into());
    }
    if matches!(arg.get_action(), ArgAction::Append) {
        traits.push("repeatable".into());
    }
    let flag = format!("{command} --{long}");
    traits.iter().map(|text| format!("{flag} {text}")).chain([flag.clone()]).collect()
}

#[test]
fn commands_keep_their_flags_defaults_and_choices() {
    let mut today = Facts::new();
    for command in Cli::command().get_subcommands() {
        today.insert(command.get_name().to_owned());
        today.extend(command.get_arguments().flat_map(|arg| facts_of_argument(command.get_name(), arg)));
    }
    assert_kept(&frozen_facts("flags.txt"), &today);
}

#[tokio::test]
async fn json_answers_keep_their_fields() {
    let mut today = Facts::new();
    for args in [
        &["groups"][..],
        &["template", "web"],
        &["explain", "i-0a1b2c3d4e5f60001"],
        &["explain", "gce://project/zone/node"],
        &["doctor"],
    ] {
        today.extend(fields(args[0], &ask("fixture.json", args).await));
    }
    assert_kept(&frozen_facts("json-fields.txt"), &today);
}

#[test]
fn finding_codes_are_still_documented() {
    let quoted: Facts = read("docs/troubleshooting.md").split('`').map(str::to_owned).collect();
    assert_kept(&frozen_facts("finding-codes.txt"), &quoted);
}

/// Every key's path, without looking into lists.
fn keys(path: &str, value: &Value) -> Facts {
    let mut found = Facts::from([path.to_owned()]);
    for (key, entry) in value.as_object().into_iter().flatten() {
        found.extend(keys(&format!("{path}.{key}"), entry));
    }
    found
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

#[test]
fn the_chart_and_the_overlays_keep_their_values() {
    for (released, today) in [
        ("chart-defaults.yaml", "deploy/chart/values.yaml"),
        ("sidecar-values.yaml", "deploy/sidecar-values.yaml"),
        ("trial-values.yaml", "deploy/trial-values.yaml"),
    ] {
        // The overlay offers this flag of the autoscaler's in a comment, so that a user's own value is not overridden.
        let offered = read(today).replace("  # node-info-cache-expire-time:", "  node-info-cache-expire-time:");
        assert_kept(&keys(today, &yaml(&frozen(released))), &keys(today, &yaml(&offered)));
    }
}

fn fixture() -> Fixture {
    Fixture::parse(&frozen("fixture.json")).unwrap()
}

async fn serve(fixture: Fixture, args: &[&str]) -> (AwsMock, Served) {
    let aws = AwsMock::start(fixture, Some(Duration::from_millis(200))).await;
    let usual = ["--nodes=0:10:web", "--nodes=0:10:gpu-spot", "--log-format=json"];
    let service = Served::start(&aws.url, &[&usual, args].concat()).await.ready().await;
    (aws, service)
}

async fn increase(service: &Served, delta: i32) -> bool {
    let request = wire::NodeGroupIncreaseSizeRequest { id: "web".into(), delta };
    service.client().await.node_group_increase_size(request).await.is_ok()
}

#[tokio::test]
async fn http_routes_still_answer() {
    let (_aws, service) = serve(fixture(), &[]).await;
    for route in frozen_facts("http-routes.txt") {
        assert_eq!(service.get(&route).await.0, 200, "{route}");
    }
}

fn scraped_metrics(text: &str) -> Facts {
    let mut found = Facts::new();
    let mut name = String::new();
    for line in text.lines() {
        if let Some((family, kind)) = line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')) {
            name = format!("{family}{}", if kind == "counter" { "_total" } else { "" });
            found.insert(format!("{name} {kind}"));
        } else if let Some((_, labels)) = line.split_once('{') {
            let labels = labels.split(',').filter_map(|pair| pair.split_once('='));
            found.extend(labels.map(|(label, _)| format!("{name} label {label}")));
        }
    }
    found
}

/// These have no series without an API server. Their rows in the reference are generated from the code.
fn documented_node_metrics() -> Facts {
    let reference = read("docs/reference.md");
    let mut found = Facts::new();
    for name in ["asg_provider_nodes_tracked", "asg_provider_node_patches_total"] {
        let row = reference.lines().find_map(|line| line.strip_prefix(&format!("| `{name}` | ")));
        let (kind, help) = row.and_then(|row| row.split_once(" | ")).unwrap_or_default();
        found.insert(format!("{name} {kind}"));
        found.extend(help.split('`').skip(1).step_by(2).map(|label| format!("{name} label {label}")));
    }
    found
}

#[tokio::test]
async fn metrics_keep_their_names_types_and_labels() {
    let (_aws, service) = serve(fixture(), &[]).await;
    service.client().await.node_group_for_node(wire::LookupRequest { node: None }).await.unwrap();
    let failed_launch = r#"launch_failures_total{group="gpu-spot""#;
    eventually(failed_launch, async || service.get("/metrics").await.1.contains(failed_launch)).await;

    let mut today = scraped_metrics(&service.get("/metrics").await.1);
    today.extend(documented_node_metrics());
    assert_kept(&frozen_facts("metrics.txt"), &today);
}

/// The fields of the lines with this message, once there is one.
async fn logged_fields(service: &Served, message: &str) -> Facts {
    service.logged(&format!(r#""message":"{message}""#)).await;
    let lines = service.log().into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    lines.filter(|line| line["message"] == message).flat_map(|line| fields(message, &line)).collect()
}

#[tokio::test]
async fn log_lines_of_writes_and_refusals_keep_their_fields() {
    let mut denying = fixture();
    denying.denied.insert("autoscaling:SetDesiredCapacity".into());
    let (_aws, live) = serve(fixture(), &["--protect-instances"]).await;
    let (_aws, dry) = serve(fixture(), &["--dry-run"]).await;
    let (_aws, denied) = serve(denying, &[]).await;
    let succeeded = tokio::join!(increase(&live, 1), increase(&live, 100), increase(&dry, 1), increase(&denied, 1));
    assert_eq!(succeeded, (true, false, true, false));

    let mut today = Facts::new();
    for (service, message) in [
        (&live, "wrote"),
        (&live, "refused"),
        (&live, "protected from scale-in"),
        (&dry, "dry run: would write"),
        (&denied, "write not confirmed"),
    ] {
        today.extend(logged_fields(service, message).await);
    }
    assert_kept(&frozen_facts("log-fields.txt"), &today);
}
