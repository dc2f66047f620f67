//! Our values as they grow, and how they fit the release's pod.

use serde_json::{Value, json};

use super::{
    choices::Choices,
    release::Release,
    tree::{self, at_mut, lay_over},
};
use crate::text_file;

const SIDECAR_VALUES: &str = include_str!("../../deploy/sidecar-values.yaml");

pub struct Draft<'a> {
    pub(super) release: &'a Release,
    pub(super) choices: &'a Choices,
    /// Of the objects that we add.
    pub(super) name: String,
    pub(super) sidecar: Value,
    /// The sidecar before any edit by hand.
    pub(super) generated: Value,
    pub(super) objects: Vec<Value>,
    /// Those of the chart's values that hide none of the release's.
    pub(super) values: Value,
    /// By list, what the hook adds to it.
    pub(super) additions: Value,
    /// What the hook puts in place of the release's values.
    pub(super) overrides: Value,
    pub(super) derived_flags: Vec<String>,
    pub remarks: Vec<String>,
}

/// The overlay that people edit by hand.
pub fn shipped_values() -> Result<Value, String> {
    text_file::from_yaml(SIDECAR_VALUES)
}

impl<'a> Draft<'a> {
    pub fn new(release: &'a Release, choices: &'a Choices) -> Result<Self, String> {
        let shipped = shipped_values()?;
        let pick = |keys: &[&str]| keys.iter().map(|key| (*key, shipped[key].clone())).collect::<Value>();
        let stem = choices
            .release
            .as_ref()
            .map_or("asg-provider-sidecar".to_owned(), |name| format!("{name:.40}-asg-provider"));
        let mut sidecar = shipped["initContainers"][0].clone();
        sidecar["image"] = json!(choices.image);
        Ok(Self {
            release,
            choices,
            name: if choices.is_trial { format!("{stem}-trial") } else { stem },
            sidecar,
            generated: Value::Null,
            objects: Vec::new(),
            values: pick(&["extraArgs", "podAnnotations"]),
            additions: pick(&["tolerations", "extraVolumes", "extraVolumeMounts"]),
            overrides: pick(&["securityContext", "dnsPolicy"]),
            derived_flags: Vec::new(),
            remarks: Vec::new(),
        })
    }

    /// Helm replaces a list whole, so the release's own entries go in before ours.
    pub fn into_values(self) -> Value {
        let (release, mut values) = (self.release, self.values);
        // A second release cannot own the live one's objects.
        let theirs = if self.choices.is_trial { &[] } else { release.list("/extraObjects") };
        let containers = [release.list("/initContainers"), &[self.sidecar]].concat();
        lay_over(
            &mut values,
            json!({"initContainers": containers, "extraObjects": ([theirs, &self.objects].concat())}),
        );
        values
    }

    pub(super) fn port(&self) -> &Value {
        &self.sidecar["ports"][0]["containerPort"]
    }

    pub(super) fn append(&mut self, list: &str, item: Value) {
        push(&mut self.additions, list, item);
    }

    pub(super) fn fit_the_pod(&mut self) {
        let release = self.release;
        if release.text("/securityContext/fsGroup").is_some() {
            tree::remove(&mut self.overrides, &["securityContext"]);
        }
        if release.text("/dnsPolicy").is_some() {
            tree::remove(&mut self.overrides, &["dnsPolicy"]);
        } else if release.may_need_cluster_dns() {
            tree::remove(&mut self.overrides, &["dnsPolicy"]);
            self.remarks.push(
                "your values may name a host in the cluster, so the pod keeps the cluster's DNS; \
                    if you add the start-up taint, have that DNS tolerate it, or set dnsPolicy: Default"
                    .into(),
            );
        }
        if release.get("/hostNetwork") == true {
            self.remarks.push(format!(
                "hostNetwork is true, so the node's port {} must be free, and /status is open to its processes; \
                    --arg=--http-listen=:PORT chooses another",
                self.port()
            ));
        }
    }
}

pub fn push(map: &mut Value, list: &str, item: Value) {
    match at_mut(map, &[list]) {
        Value::Array(items) => items.push(item),
        other => *other = json!([item]),
    }
}
