//! `kubeadm join` and `kubeadm init`, which write the kubelet's files from their own config and then restart it.

use serde_json::{Value, json};

use super::CONTROL_PLANE;
use crate::{
    model::bootstrap::Distribution,
    user_data::{
        Reader,
        budget::Within,
        host::Host,
        kubelet::{self, Flags},
        text::{self, UNKNOWN},
    },
};

const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// As far as the command line tells.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    First,
    ControlPlane,
    Worker,
}

/// `in_full` gives a path from the script's directory.
pub fn run(host: &mut Host, arguments: &[String], in_full: impl Fn(&str) -> String, reader: &mut Reader) -> Within<()> {
    reader.budget.spend_on_words(arguments)?;
    let has = |wanted: &str| arguments.iter().any(|word| word == wanted);
    if !(has("join") || has("init")) || has("config") || (has("phase") && !has("kubelet-start")) {
        return Ok(());
    }
    let flags = Flags::parse(arguments);
    let [config, patches] = ["config", "patches"].map(|name| flags.last(name).map(&in_full));
    let role = match (has("init"), has("--control-plane")) {
        (true, _) => Role::First,
        (false, true) => Role::ControlPlane,
        (false, false) => Role::Worker,
    };
    start(host, config.as_deref(), patches.as_deref(), role, reader)
}

/// Returns whether user data has written a JoinConfiguration anywhere. A script that we cannot see may join with it.
pub fn start_from_any_file(host: &mut Host, reader: &mut Reader) -> Within<bool> {
    let is_config = |contents: &str| text::code_lines(contents).any(|line| line == "kind: JoinConfiguration");
    let path = host.files().iter().find(|(_, text)| is_config(text)).map(|(path, _)| path.to_string());
    path.map_or(Ok(false), |path| start(host, Some(&path), None, Role::Worker, reader).map(|()| true))
}

fn start(host: &mut Host, path: Option<&str>, patches: Option<&str>, role: Role, reader: &mut Reader) -> Within<()> {
    let contents = path.map(|path| host.read(path).unwrap_or_else(|| UNKNOWN.into())).unwrap_or_default();
    let documents = text::documents(&contents, &mut reader.budget)?;
    let is_whole = documents.is_some() && contents.lines().all(|line| line.trim() != UNKNOWN);
    path.filter(|_| is_whole).inspect(|path| reader.mentions.follow(path));
    let documents = documents.unwrap_or_default();
    let of_kind = |kind: &str| documents.iter().find(|each| each["kind"] == kind);
    let own =
        of_kind(if role == Role::First { "InitConfiguration" } else { "JoinConfiguration" }).unwrap_or(&Value::Null);

    let mut flags = flags_of(&own["nodeRegistration"], role != Role::Worker || own["controlPlane"].is_object());
    flags.extend((!is_whole).then(|| UNKNOWN.to_owned()));
    host.write(FLAGS, &format!("KUBELET_KUBEADM_ARGS={}", flags.join(" ").replace('\n', " ")), &mut reader.budget)?;
    // A node that joins gets the cluster's, which we cannot see, and takes none from its own file.
    let stated = of_kind("KubeletConfiguration").filter(|_| role == Role::First);
    let mut config = stated.cloned().unwrap_or_else(|| json!({}));
    if let Some(directory) = patches.or(own["patches"]["directory"].as_str()) {
        patch(&mut config, host, directory, reader)?;
    }
    // A line for each key, since scripts append to it.
    config["kind"] = "KubeletConfiguration".into();
    let lines = text::entries(&config).map(|(key, value)| format!("{key}: {value}\n"));
    host.write(CONFIG, &lines.collect::<Vec<_>>().concat(), &mut reader.budget)?;
    host.distribution = Some(Distribution::Kubelet);
    super::start_kubelet(host, reader)
}

/// The extra arguments are a map up to v1beta3, and a list from v1beta4. One of them beats the list of taints.
fn flags_of(registration: &Value, is_control_plane: bool) -> Vec<String> {
    let field = |of: &Value, name: &str| text::scalar(&of[name]).unwrap_or_default();
    let mut taints: Vec<String> = text::items(&registration["taints"]).iter().map(kubelet::spelled_taint).collect();
    taints
        .extend((is_control_plane && registration["taints"].is_null()).then(|| format!("{CONTROL_PLANE}:NoSchedule")));
    let mut flags =
        Vec::from_iter((!taints.is_empty()).then(|| format!("--register-with-taints={}", taints.join(","))));
    flags.extend(is_control_plane.then(|| format!("--node-labels={CONTROL_PLANE}=")));
    match &registration["kubeletExtraArgs"] {
        extra @ Value::Object(map) => flags.extend(map.keys().map(|name| format!("--{name}={}", field(extra, name)))),
        list => flags
            .extend(text::items(list).iter().map(|each| format!("--{}={}", field(each, "name"), field(each, "value")))),
    }
    flags
}

/// A JSON patch is not followed, so what it names is reported.
fn patch(config: &mut Value, host: &Host, directory: &str, reader: &mut Reader) -> Within<()> {
    for (path, contents) in host.files_in(directory, &mut reader.budget)? {
        if path.contains("/kubeletconfiguration") && !path.contains("+json") {
            reader.mentions.follow(&path);
            let documents = text::documents(&contents, &mut reader.budget)?.unwrap_or_default();
            documents.iter().filter(|each| each.is_object()).for_each(|each| text::merge(config, each));
        }
    }
    Ok(())
}
