//! Makes the values that add asg-provider, as a sidecar, to a release of upstream's cluster-autoscaler chart. Pure.
//!
//! It starts from the files in `deploy/`, and fills in what a person would otherwise copy by hand.

mod environment;
mod flags;
mod objects;
mod release;
mod trial;

#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use self::release::Release;
use crate::{model::version::AutoscalerVersion, text_file};

const SIDECAR_VALUES: &str = include_str!("../../deploy/sidecar-values.yaml");
const CONFIG_DIRECTORY: &str = "/etc/asg-provider-config";
/// Helm replaces a list whole, so the release's own entries go in before ours.
const LISTS: [&str; 6] = [
    "/initContainers",
    "/tolerations",
    "/extraVolumes",
    "/extraVolumeMounts",
    "/rbac/additionalRules",
    "/extraObjects",
];

#[derive(Default)]
pub struct Options {
    pub image: String,
    pub release: Option<String>,
    pub is_trial: bool,
    /// The text of a config file.
    pub config: Option<String>,
    pub version: Option<AutoscalerVersion>,
    pub drains: bool,
    pub further_flags: Vec<String>,
}

pub struct Overlay {
    pub yaml: String,
    /// The sidecar's arguments.
    pub provider_flags: Vec<String>,
    /// What could not be carried over.
    pub remarks: Vec<String>,
}

/// The overlay as it grows.
struct Draft<'a> {
    release: &'a Release,
    options: &'a Options,
    /// Of the objects that we add.
    name: String,
    version: Option<AutoscalerVersion>,
    values: Value,
    remarks: Vec<String>,
}

pub fn overlay(values: &str, options: &Options) -> Result<Overlay, String> {
    let release = Release::parse(values, options.release.as_deref())?;
    let stem =
        options.release.as_ref().map_or("asg-provider-sidecar".to_owned(), |name| format!("{name:.40}-asg-provider"));
    let mut draft = Draft {
        release: &release,
        options,
        name: if options.is_trial { format!("{stem}-trial") } else { stem },
        version: options.version.or_else(|| release.text("/image/tag")?.parse().ok()),
        values: text_file::from_yaml(SIDECAR_VALUES)?,
        remarks: Vec::new(),
    };
    draft.sidecar()["image"] = json!(options.image);
    draft.values["extraObjects"] = json!([]);
    let provider_flags = draft.set_flags()?;
    draft.set_environment();
    draft.add_objects()?;
    draft.grant_the_lease(&provider_flags);
    draft.keep_the_releases_own();
    if options.is_trial {
        draft.make_a_trial()?;
    }

    let purpose =
        if options.is_trial { "a trial of asg-provider, as a release of its own" } else { "asg-provider as a sidecar" };
    let yaml = serde_saphyr::to_string(&draft.values).map_err(|error| error.to_string())?;
    let yaml = format!(
        "# Values for {purpose}. Pass this file after your own values.\n# When those change, make it anew with asg-provider helm-values.\n{yaml}"
    );
    Ok(Overlay { yaml, provider_flags, remarks: draft.remarks })
}

impl Draft<'_> {
    /// Until the release's own init containers go in before it.
    fn sidecar(&mut self) -> &mut Value {
        &mut self.values["initContainers"][0]
    }

    fn push(&mut self, pointer: &str, item: Value) {
        if let Some(Value::Array(list)) = self.values.pointer_mut(pointer) {
            list.push(item);
        }
    }

    fn remove(&mut self, parent: &str, key: &str) {
        if let Some(Value::Object(map)) = self.values.pointer_mut(parent) {
            map.remove(key);
        }
    }

    fn keep_the_releases_own(&mut self) {
        let release = self.release;
        for pointer in LISTS {
            // A second release cannot own the live one's objects.
            let theirs = if self.options.is_trial && pointer == "/extraObjects" { &[] } else { release.list(pointer) };
            if let Some(Value::Array(ours)) = self.values.pointer_mut(pointer) {
                ours.retain(|entry| !theirs.contains(entry));
                ours.splice(..0, theirs.iter().cloned());
            }
        }
        if release.text("/securityContext/fsGroup").is_some() {
            self.remove("", "securityContext");
        }
        if release.text("/dnsPolicy").is_some() {
            self.remove("", "dnsPolicy");
        } else if release.may_need_cluster_dns() {
            self.remove("", "dnsPolicy");
            self.remarks.push(
                "your values may name a host in the cluster, so the pod keeps the cluster's DNS; \
                    if you add the start-up taint, have that DNS tolerate it, or set dnsPolicy: Default"
                    .into(),
            );
        }
        if release.text("/autoDiscovery/clusterName").is_some() {
            self.remove("/autoDiscovery", "clusterName");
        }
        if release.get("/rbac/create") == false {
            self.remarks.push("rbac.create is false, so grant the rules under rbac.additionalRules yourself".into());
        } else if release.get("/rbac/clusterScoped") == false {
            self.remarks
                .push("rbac.clusterScoped is false, so grant the right to list, watch and patch Nodes yourself".into());
        }
        if release.get("/hostNetwork") == true {
            self.remarks.push(
                "hostNetwork is true, so the node's port 8087 must be free, and /status is open to its processes"
                    .into(),
            );
        }
    }
}
