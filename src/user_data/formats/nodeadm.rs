//! nodeadm, of Amazon Linux 2023. It writes the kubelet's files before any script runs, and starts it after the last.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::{
    model::{bootstrap::Setting, hardware::Family},
    user_data::{
        Reader,
        budget::Within,
        disks,
        host::Host,
        kubelet,
        parts::{Kind, Part},
        text::{self, UNKNOWN},
    },
};

pub const UNIT: &str = "EnvironmentFile=/etc/eks/kubelet/environment\nExecStart=kubelet $NODEADM_KUBELET_ARGS";
const ENVIRONMENT: &str = "/etc/eks/kubelet/environment";
const CONFIG: &str = "/etc/kubernetes/kubelet/config.json";
const DROP_INS: &str = "/etc/kubernetes/kubelet/config.json.d";
const FURTHER_CONFIGS: &str = "/etc/eks/nodeadm.d";
/// Our key for `spec.instance.localStorage.strategy`, beside those of `spec.kubelet`.
const STORAGE: &str = "localStorage";
/// CEL's parser is by far the slowest of ours.
const STEPS_PER_FORMULA_BYTE: usize = 32;

pub fn configure_from_user_data(host: &mut Host, parts: &[Part], reader: &mut Reader) -> Within<()> {
    let mut merged = None;
    for part in parts.iter().filter(|part| is_node_config(part)) {
        host.family = Family::Al2023;
        add(&mut merged, &part.text, reader)?;
    }
    merged.map_or(Ok(()), |settings| configure(host, &settings, reader))
}

/// A document that is all NodeConfig needs no header.
pub fn is_node_config(part: &Part) -> bool {
    part.kind == Kind::NodeConfig || (part.kind == Kind::Untyped && part.text.contains("NodeConfig"))
}

pub fn run_after_cloud_init(host: &mut Host, reader: &mut Reader) -> Within<()> {
    let further = config_files(host, FURTHER_CONFIGS, reader)?;
    if host.nodeadm.is_none() && further.is_empty() {
        return Ok(());
    }
    let from_user_data = settings_of(host, reader)?;
    start_with(host, from_user_data, &further, reader)
}

/// `nodeadm init`, from a script.
pub fn init(host: &mut Host, arguments: &[String], reader: &mut Reader) -> Within<()> {
    let sources = arguments.iter().flat_map(|word| word.split([',', '='])).filter(|word| word.contains("://"));
    let (files, others): (Vec<&str>, Vec<&str>) = sources.partition(|source| source.starts_with("file://"));
    let reads_user_data = files.is_empty() || !others.is_empty();
    let mut paths = Vec::new();
    for path in files.iter().map(|source| source.trim_start_matches("file://")) {
        let inside = config_files(host, path, reader)?;
        paths.extend(if inside.is_empty() { vec![path.to_owned()] } else { inside });
    }
    let from_user_data = settings_of(host, reader)?.filter(|_| reads_user_data);
    start_with(host, from_user_data, &paths, reader)
}

/// Returns whether user data has written a NodeConfig anywhere. An image of the user's own may read it from there.
pub fn start_from_any_file(host: &mut Host, reader: &mut Reader) -> Within<bool> {
    let is_config =
        |contents: &str| text::code_lines(contents).any(|line| line.starts_with("apiVersion: node.eks.aws/"));
    let paths: Vec<String> =
        host.files().iter().filter(|(_, text)| is_config(text)).map(|(path, _)| path.to_string()).collect();
    if !paths.is_empty() {
        start_with(host, None, &paths, reader)?;
    }
    Ok(!paths.is_empty())
}

/// The formula is nodeadm's own setting, so it shows in none of the kubelet's files.
pub fn add_pods_expression(host: &mut Host, reader: &mut Reader) -> Within<()> {
    let formula = settings_of(host, reader)?.and_then(|settings| text::scalar(&settings["maxPodsExpression"]));
    let Some((formula, started)) = formula.filter(|formula| !formula.is_empty()).zip(host.kubelet.as_mut()) else {
        return Ok(());
    };
    reader.budget.spend_steps(formula.len() * STEPS_PER_FORMULA_BYTE)?;
    let started = Rc::make_mut(started);
    match formula.try_into() {
        Ok(expression) => started.max_pods_expression = Some(expression),
        Err(_) => drop(started.unread.insert(Setting::MaxPods)),
    }
    Ok(())
}

fn settings_of(host: &Host, reader: &mut Reader) -> Within<Option<Value>> {
    host.nodeadm.as_ref().map_or(Ok(None), |json| text::json(json, &mut reader.budget))
}

fn config_files(host: &Host, directory: &str, reader: &mut Reader) -> Within<Vec<String>> {
    let is_config = |path: &String| matches!(path.rsplit_once('.'), Some((_, "yaml" | "yml" | "json")));
    Ok(host.files_in(directory, &mut reader.budget)?.into_iter().map(|(path, _)| path).filter(is_config).collect())
}

fn start_with(host: &mut Host, mut merged: Option<Value>, paths: &[String], reader: &mut Reader) -> Within<()> {
    for path in paths {
        reader.mentions.follow(path);
        add(&mut merged, &host.read(path).unwrap_or_else(|| UNKNOWN.into()), reader)?;
    }
    // With no news it leaves its files alone, and so the edits that scripts have made to them.
    if merged != settings_of(host, reader)? {
        configure(host, &merged.unwrap_or_default(), reader)?;
    }
    host.family = Family::Al2023;
    super::start_kubelet(host, reader)
}

/// A later config's flags come after an earlier one's, and all else is merged key by key.
fn add(merged: &mut Option<Value>, yaml: &str, reader: &mut Reader) -> Within<()> {
    let documents = text::documents(yaml, &mut reader.budget)?;
    if documents.is_none() {
        reader.mentions.doubt(yaml);
    }
    let own = |config: Value| {
        let mut settings = config["spec"]["kubelet"].clone();
        if let Some(strategy) = config.pointer("/spec/instance/localStorage/strategy") {
            text::merge(&mut settings, &json!({STORAGE: strategy}));
        }
        settings
    };
    let mut configs: Vec<Value> = documents.into_iter().flatten().map(own).collect();
    if yaml.lines().any(|line| line.trim() == UNKNOWN) {
        configs.push(json!({"flags": [UNKNOWN]}));
    }
    for settings in configs {
        let merged = merged.get_or_insert_with(|| json!({"flags": []}));
        let mut flags = text::into_items(merged["flags"].take());
        flags.extend_from_slice(text::items(&settings["flags"]));
        if settings.is_object() {
            text::merge(merged, &settings);
        }
        merged["flags"] = flags.into();
    }
    Ok(())
}

fn configure(host: &mut Host, settings: &Value, reader: &mut Reader) -> Within<()> {
    let mut defaults = kubelet::bare_config();
    text::merge(&mut defaults, &kubelet::eks_defaults());
    let flags = text::scalars(&settings["flags"]).join(" ").replace('\n', " ");
    for (path, contents) in [
        (CONFIG.to_owned(), format!("{defaults:#}\n")),
        (format!("{DROP_INS}/40-nodeadm.conf"), format!("{:#}\n", settings["config"])),
        (ENVIRONMENT.to_owned(), format!("NODEADM_KUBELET_ARGS=--config={CONFIG} --config-dir={DROP_INS} {flags}")),
    ] {
        host.write(&path, &contents, &mut reader.budget)?;
    }
    disks::set_up_the_store(host, &text::scalars(&settings[STORAGE]), &mut reader.budget)?;
    let json = settings.to_string();
    reader.budget.spend_bytes(json.len())?;
    host.nodeadm = Some(json.into());
    Ok(())
}
