//! Finds the kubelet's settings in one part of user data: nodeadm's YAML, Bottlerocket's TOML or a script.

use serde_json::Value;

use crate::fleet::hardware::{Bootstrap, Family};

const EKSCTL_VARIABLES: [(&str, &str); 3] =
    [("NODE_LABELS=", "--node-labels"), ("NODE_TAINTS=", "--register-with-taints"), ("MAX_PODS=", "--max-pods")];

/// Lays what `part` states over what earlier parts did.
pub fn read_part(found: &mut Bootstrap, part: &str) {
    if !read_nodeadm(found, part) && !read_bottlerocket(found, part) {
        read_script(found, part);
    }
}

fn read_nodeadm(found: &mut Bootstrap, yaml: &str) -> bool {
    let mut documents = serde_saphyr::from_multiple::<Value>(yaml).unwrap_or_default();
    documents.retain(|document| document["kind"] == "NodeConfig");
    for document in &documents {
        found.family = Family::Al2023;
        let kubelet = &document["spec"]["kubelet"];
        found.max_pods = as_count(&kubelet["config"]["maxPods"]).or(found.max_pods);
        for taint in elements(&kubelet["config"]["registerWithTaints"]) {
            let field = |name: &str| taint[name].as_str().unwrap_or_default();
            found.taints.push(format!("{}={}:{}", field("key"), field("value"), field("effect")));
        }
        let flags: Vec<&str> = elements(&kubelet["flags"]).filter_map(Value::as_str).collect();
        read_flags(found, &flags.join(" "));
    }
    !documents.is_empty()
}

fn read_bottlerocket(found: &mut Bootstrap, text: &str) -> bool {
    let Ok(document) = toml::from_str::<Value>(text) else { return false };
    let Some(settings) = document.get("settings") else { return false };
    let kubernetes = &settings["kubernetes"];
    found.family = Family::Bottlerocket;
    found.max_pods = as_count(&kubernetes["max-pods"]);
    for (key, value) in kubernetes["node-labels"].as_object().into_iter().flatten() {
        found.labels.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
    }
    for (key, value) in kubernetes["node-taints"].as_object().into_iter().flatten() {
        let values = elements(value).chain([value]).filter_map(Value::as_str);
        found.taints.extend(values.map(|value| format!("{key}={value}")));
    }
    true
}

fn read_script(found: &mut Bootstrap, script: &str) {
    // eksctl writes the kubelet's flags into a file of variables.
    let is_eksctl = script.contains("/etc/eksctl/kubelet.env");
    for line in script.replace("\\\n", " ").replace("`\n", " ").lines() {
        let code = line.split(" #").next().unwrap_or(line).trim();
        if code.starts_with('#') {
            continue;
        }
        if code.contains("Start-EKSBootstrap") {
            found.family = Family::Windows;
        } else if code.contains("/etc/eks/bootstrap.sh") {
            found.family = Family::Al2;
        } else if code.contains("node.eks.aws/") {
            found.family = Family::Al2023;
        }
        for (variable, flag) in EKSCTL_VARIABLES.into_iter().filter(|_| is_eksctl) {
            if let Some(value) = code.strip_prefix(variable) {
                read_flags(found, &format!("{flag}={value}"));
            }
        }
        read_flags(found, code);
    }
}

fn read_flags(found: &mut Bootstrap, line: &str) {
    for label in flag_items(line, "--node-labels") {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        found.labels.insert(key.to_owned(), value.to_owned());
    }
    found.taints.extend(flag_items(line, "--register-with-taints").map(str::to_owned));
    let max_pods = flag_items(line, "--max-pods").filter_map(|count| count.parse().ok()).last();
    found.max_pods = max_pods.or(found.max_pods);
}

/// The comma-separated items of each `flag=...` or `flag ...`, less those that a shell would compute.
fn flag_items<'a>(line: &'a str, flag: &'a str) -> impl Iterator<Item = &'a str> {
    const QUOTING: [char; 4] = ['"', '\'', '\\', ';'];
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:".contains(c);
    line.split(flag)
        .skip(1)
        .filter_map(|rest| rest.strip_prefix(['=', ' ']))
        .filter_map(|rest| rest.split_whitespace().next())
        .flat_map(|list| list.split(','))
        .map(|item| item.trim_start_matches(QUOTING).trim_end_matches(|c| c == '/' || QUOTING.contains(&c)))
        .filter(move |item| !item.is_empty() && !item.starts_with('-') && item.chars().all(is_plain))
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn as_count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok()
}
