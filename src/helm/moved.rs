//! Finds what is ours in the values of a release that has moved already, and the choices that it was made with.

use serde_json::{Map, Value, json};

use super::{
    SIDECAR,
    draft::shipped_values,
    flags::{CLOUD_CONFIG, CONFIG_FILE},
    hand_edits,
    hook::TRIPWIRE,
    objects::{self, EMPTY_CONFIG},
    release::{DEFAULT_TAGS, NO_CLUSTER_NAME},
    tree::{self, as_text, at, at_mut, list, texts},
};
use crate::model::flags::{self, Flags};

/// Where our own values are.
pub const KEY: &str = "asgProvider";
/// An overlay that is edited by hand, or is from 0.2.0, has its entries in the release's own lists.
const SHARED_LISTS: [&[&str]; 4] =
    [&["tolerations"], &["extraVolumes"], &["extraVolumeMounts"], &["rbac", "additionalRules"]];
/// Such an overlay does not say which flags follow from the release's values. These do.
pub const DERIVED_FLAGS: [&str; 6] = [
    "node-group-auto-discovery",
    "nodes",
    "cluster-name",
    "cloud-config",
    "kubeconfig",
    "aws-use-static-instance-list",
];
/// The service finds these out by itself.
pub const NEEDLESS_FLAGS: [&str; 2] = ["autoscaler-version", "initialize-nodes"];

#[derive(Clone, Debug, Default)]
pub struct Earlier {
    pub image: Option<String>,
    pub release: Option<String>,
    pub config: Option<String>,
    pub cluster_size: Option<u32>,
    /// The sidecar's flags that someone has chosen.
    pub flags: Vec<String>,
    /// Those that may have been, and are dropped unless the release's values give them again.
    pub doubtful_flags: Vec<String>,
    pub doubtful_variables: Vec<String>,
    pub hand_edits: Map<String, Value>,
    pub had_resources: bool,
    pub may_drop: Vec<String>,
    pub is_trial: bool,
}

/// Leaves the release's own values. An overlay's lists are only copies of those.
pub fn take_ours(values: &mut Value, is_overlay: bool) -> Option<Earlier> {
    let sidecar = tree::extract(values, &["initContainers"], |container| container["name"] == SIDECAR).pop()?;
    let (ours, all_flags) = (tree::remove(values, &[KEY]), flags::joined(texts(&sidecar["args"])));
    let config_volume = list(&values["extraVolumes"]).iter().find(|volume| volume["name"] == "asg-provider-config");
    let name = ours.as_ref().map(|ours| &ours["name"]).or(config_volume.map(|volume| &volume["configMap"]["name"]));
    let name = name.and_then(as_text).unwrap_or_default();

    let objects = tree::extract(values, &["extraObjects"], |object| objects::is_ours(object, &name));
    let config = objects.iter().find_map(|object| object["data"]["config.yaml"].as_str()).map(objects::as_written);
    let mut earlier = Earlier {
        image: as_text(&sidecar["image"]),
        config: config.filter(|text| text != EMPTY_CONFIG),
        had_resources: sidecar["resources"].as_object().is_some_and(|amounts| !amounts.is_empty()),
        ..Earlier::default()
    };
    take_our_keys(values);
    if let Some(ours) = ours {
        let derived = texts(&ours["derivedArgs"]);
        earlier.is_trial = derived.iter().any(|flag| flag == "--dry-run");
        earlier.flags = all_flags.into_iter().filter(|flag| !derived.contains(flag)).collect();
        let generated = serde_json::from_str(ours["generated"].as_str().unwrap_or_default());
        earlier.hand_edits = generated.map(|generated| hand_edits::between(&generated, &sidecar)).unwrap_or_default();
        earlier.may_drop = texts(&ours["mayDrop"]);
        earlier.release = as_text(&ours["release"]).filter(|name| !name.is_empty());
        earlier.cluster_size =
            ours["clusterSize"].as_u64().and_then(|size| size.try_into().ok()).filter(|size| *size > 0);
    } else {
        earlier.hand_edits = hand_edits::between(&shipped_values().unwrap_or_default()["initContainers"][0], &sidecar);
        earlier.hand_edits.retain(|field, _| !hand_edits::LISTS.contains(&field.as_str()));
        let variables = list(&sidecar["env"]).iter().filter_map(|variable| as_text(&variable["name"]));
        earlier.doubtful_variables = variables.filter(|name| name != "AUTOSCALER_VERSION").collect();
        take_our_entries(values);
        take_entries_of_0_2(values);
        restore_discovery(values, &Flags::parse(&all_flags), is_overlay);
        earlier.release = name.strip_suffix("-asg-provider").map(str::to_owned);
        (earlier.doubtful_flags, earlier.flags) = sort_flags(all_flags, &name);
    }
    if is_overlay {
        let copies: [&[&str]; 6] = [
            &["initContainers"],
            &["extraObjects"],
            &["customArgs"],
            &["autoDiscovery"],
            &["dnsPolicy"],
            &["securityContext", "fsGroup"],
        ];
        copies.into_iter().chain(SHARED_LISTS).for_each(|path| drop(tree::remove(values, path)));
    }
    Some(earlier)
}

/// For an overlay that is passed after `given`, which has ours in it: gives back what `own` has in its place.
pub fn undo_in_an_overlay(given: &Value, own: &Value, all: &Value, overlay: &mut Value) {
    let lists = SHARED_LISTS.into_iter().map(|path| (path, json!([])));
    let others: [(&[&str], Value); 3] = [
        (&["autoDiscovery", "tags"], json!(DEFAULT_TAGS)),
        (&["autoDiscovery", "clusterName"], json!("")),
        (&["cloudConfigPath"], json!("")),
    ];
    for (path, default) in lists.chain(others).filter(|(path, _)| at(given, path) != at(own, path)) {
        *at_mut(overlay, path) = Some(at(all, path).clone()).filter(|value| !value.is_null()).unwrap_or(default);
    }
}

fn take_our_keys(values: &mut Value) {
    let is_ours = |(key, value): &(&String, &Value)| {
        key.contains("_asg-provider")
            || **value == CLOUD_CONFIG
            || (*key == "cloud-provider" && **value == "externalgrpc")
    };
    let keys: Vec<String> =
        values["extraArgs"].as_object().into_iter().flatten().filter(is_ours).map(|(key, _)| key.clone()).collect();
    for key in keys {
        tree::remove(values, &["extraArgs", &key]);
    }
    tree::remove(values, &["podAnnotations", "asg-provider/cloud-config"]);
    tree::remove(values, &["extraEnv", TRIPWIRE]);
}

fn take_our_entries(values: &mut Value) {
    let shipped = shipped_values().unwrap_or_default();
    for path in SHARED_LISTS {
        let names_us = |entry: &Value| {
            let names = [&entry["name"]].into_iter().chain(list(&entry["resourceNames"]));
            names.filter_map(Value::as_str).any(|name| name.contains(SIDECAR))
        };
        tree::extract(values, path, |entry| names_us(entry) || list(at(&shipped, path)).contains(entry));
    }
    if values["securityContext"]["fsGroup"] == shipped["securityContext"]["fsGroup"] {
        tree::remove(values, &["securityContext", "fsGroup"]);
    }
}

/// Release 0.2.0 put these among the release's own values, with nothing in their names to say so.
fn take_entries_of_0_2(values: &mut Value) {
    for (source, count) in [("aws", 7), ("template", 5), ("node", 3)] {
        for number in 1..=count {
            tree::remove(values, &["extraArgs", &format!("balancing-ignore-label_{source}{number}")]);
        }
    }
    let for_draining = json!([
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "delete"]},
        {"apiGroups": [""], "resources": ["pods/eviction"], "verbs": ["create"]},
        {"apiGroups": ["storage.k8s.io"], "resources": ["volumeattachments"], "verbs": ["list"]},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["create"]},
    ]);
    tree::extract(values, &["rbac", "additionalRules"], |rule| list(&for_draining).contains(rule));
}

/// Such an overlay has taken the place of the release's tags and cloud config, and only the sidecar still has them.
fn restore_discovery(values: &mut Value, flags: &Flags, is_overlay: bool) {
    if is_overlay || !values["autoDiscovery"]["tags"].to_string().contains(NO_CLUSTER_NAME) {
        return;
    }
    tree::remove(values, &["autoDiscovery", "tags"]);
    let own_name = as_text(&values["autoDiscovery"]["clusterName"]).filter(|name| name != NO_CLUSTER_NAME);
    tree::remove(values, &["autoDiscovery", "clusterName"]);
    if let Some(tags) = flags.values("node-group-auto-discovery").next().and_then(|rule| rule.strip_prefix("asg:tag="))
    {
        let name = own_name.as_deref().or(flags.last("cluster-name")).unwrap_or(NO_CLUSTER_NAME);
        *at_mut(values, &["autoDiscovery", "clusterName"]) = name.into();
        if tags != format!("k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/{name}") {
            *at_mut(values, &["autoDiscovery", "tags"]) = tags.split(',').collect();
        }
    }
    if let Some(path) = flags.last("cloud-config") {
        *at_mut(values, &["cloudConfigPath"]) = path.into();
    }
}

/// Into those that may follow from the release's values, and those that were chosen.
fn sort_flags(mut all: Vec<String>, name: &str) -> (Vec<String>, Vec<String>) {
    let mut given = texts(&shipped_values().unwrap_or_default()["initContainers"][0]["args"]);
    given.extend([format!("--config={CONFIG_FILE}"), format!("--drain-lease={name}-drain")]);
    let is_derived = |flag: &String| DERIVED_FLAGS.contains(&flags::split(flag).0);
    all.retain(|flag| !given.contains(flag) && !NEEDLESS_FLAGS.contains(&flags::split(flag).0));
    all.into_iter().partition(is_derived)
}
