//! Talos's machine config: the `machine` of its main document, and the documents that replace parts of it from 1.14.

use serde_json::{Value, json};

use super::CONTROL_PLANE;
use crate::{
    model::bootstrap::{Bootstrap, Distribution, Setting},
    user_data::{
        budget::{Budget, Within},
        host::Host,
        kernel,
        kubelet::{self, Flags},
        text,
    },
};

/// None if it is something else.
pub fn read(yaml: &str, budget: &mut Budget) -> Within<Option<Bootstrap>> {
    if !(yaml.contains("v1alpha1") && yaml.contains("machine")) {
        return Ok(None);
    }
    let documents = text::documents(yaml, budget)?.unwrap_or_default();
    let Some(main) = documents.iter().find(|each| each["version"] == "v1alpha1" && each["machine"].is_object()) else {
        return Ok(None);
    };
    let machine = &main["machine"];
    let setting = |kind: &str, field: &str, pointer: &str| {
        let own = documents.iter().find(|each| each["kind"] == kind).and_then(|each| each.get(field));
        own.or(machine.pointer(pointer)).unwrap_or(&Value::Null)
    };
    let mut config = json!({});
    let is_control_plane = machine["type"] == "controlplane" || machine["type"] == "init";
    if is_control_plane {
        config["systemReserved"] = json!({"cpu": "50m", "memory": "512Mi", "ephemeral-storage": "256Mi"});
    }
    for (key, value) in text::entries(setting("KubeletConfig", "config", "/kubelet/extraConfig")) {
        config[key] = value.clone();
    }
    let mut arguments = text::pairs(setting("KubeletConfig", "extraArgs", "/kubelet/extraArgs"), budget)?;
    let labels = text::pairs(setting("KubeNodeConfig", "labels", "/nodeLabels"), budget)?;
    arguments.push(format!("node-labels={}", labels.join(",")));
    arguments.extend(is_control_plane.then(|| format!("node-labels={CONTROL_PLANE}=")));
    let flags = Flags::parse(&arguments.iter().map(|argument| format!("--{argument}")).collect::<Vec<_>>());
    let mut found = kubelet::read(config, &flags);

    let mut taints = text::pairs(setting("KubeNodeConfig", "taints", "/nodeTaints"), budget)?;
    let is_closed = is_control_plane && main["cluster"]["allowSchedulingOnControlPlanes"] != true;
    taints.extend(is_closed.then(|| format!("{CONTROL_PLANE}:NoSchedule")));
    let of_the_node = kubelet::read(json!({"registerWithTaints": taints}), &Flags::default());
    found.taints.extend(of_the_node.taints);
    found.unread.extend(of_the_node.unread);

    let moves_the_storage = documents.iter().any(|each| each["kind"] == "VolumeConfig" && each["name"] == "EPHEMERAL");
    found.unread.extend(moves_the_storage.then_some(Setting::Disk));

    let mut host = Host::default();
    for (root, kind, pointer) in [("/proc/sys", "SysctlConfig", "/sysctls"), ("/sys", "SysfsConfig", "/sysfs")] {
        for (key, value) in text::entries(setting(kind, "params", pointer)) {
            kernel::set(&mut host, root, key, &text::scalar(value).unwrap_or_default(), budget)?;
        }
    }
    kernel::add_huge_pages(&host, &mut found, budget)?;
    Ok(Some(Bootstrap { distribution: Some(Distribution::Talos), ..found }))
}
