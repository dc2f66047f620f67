//! What users stored with a release must still open whole. The annotations and the ConfigMap are tested beside their formats.

use std::{collections::BTreeSet, path::Path};

use asg_provider::testkit::{
    model::fingerprint,
    sim::fixture::Fixture,
    template::config::{Config, PodDensity},
};
use serde_json::{Value, json};

use crate::support::{
    process::{NO_AWS, run},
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
