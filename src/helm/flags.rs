//! The sidecar's flags, and those of the autoscaler's that go with them.

use serde_json::{Value, json};

use super::{
    CONFIG_DIRECTORY, Draft,
    release::{as_text, split_flag},
};
use crate::template::config::Config;

const OLDEST_MINOR: u32 = 29;
/// The shipped overlay has examples of these.
const TO_FILL_IN: [&str; 4] =
    ["node-group-auto-discovery", "cluster-name", "autoscaler-version", "label-balancing-sets"];
/// The autoscaler's flag, and ours that means the same.
const CARRIED: [(&str, &str); 6] = [
    ("node-group-auto-discovery", "node-group-auto-discovery"),
    ("nodes", "nodes"),
    ("aws-use-static-instance-list", "aws-use-static-instance-list"),
    ("startup-taint", "startup-taint"),
    ("ignore-taint", "startup-taint"),
    ("kubeconfig", "kubeconfig"),
];

impl Draft<'_> {
    /// Returns the sidecar's.
    pub(super) fn set_flags(&mut self) -> Result<Vec<String>, String> {
        if self.version.is_some_and(|version| version.minor < OLDEST_MINOR) {
            return Err(format!("the autoscaler must be 1.{OLDEST_MINOR} or later; upgrade it first"));
        }
        let shipped = self.sidecar()["args"].as_array().into_iter().flatten().filter_map(as_text);
        let mut flags: Vec<String> = shipped.filter(|flag| !TO_FILL_IN.contains(&split_flag(flag).0)).collect();
        flags.push(format!("--config={CONFIG_DIRECTORY}/config.yaml"));
        flags.extend(self.discovery_flags()?);
        flags.extend(self.balancing_flags());
        let cloud_config = self.release.flag("cloud-config").last().or_else(|| self.release.text("/cloudConfigPath"));
        flags.extend(cloud_config.map(|path| format!("--cloud-config={path}")));
        flags.extend(self.version.map(|version| format!("--autoscaler-version=1.{}", version.minor)));
        flags.extend(self.options.drains.then(|| "--drain-nodes".to_owned()));
        flags.extend(self.options.is_trial.then(|| "--dry-run".to_owned()));
        let names_a_lease = self.options.further_flags.iter().any(|flag| split_flag(flag).0 == "drain-lease");
        if self.options.release.is_some() && !names_a_lease {
            flags.push(format!("--drain-lease={}-drain", self.name));
        }
        flags.extend(self.options.further_flags.iter().cloned());
        self.sidecar()["args"] = json!(flags);
        self.override_flags(&["cloud-provider", "cloud-config"]);
        self.allow_for_the_taint_to_remove();
        if self.release.flag("startup-taint-prefix").next().is_some() {
            self.remarks.push(
                "--startup-taint-prefix is not carried over; name each such taint with --arg=--startup-taint=KEY"
                    .into(),
            );
        }
        Ok(flags)
    }

    /// As the shipped overlay does for the usual one.
    fn allow_for_the_taint_to_remove(&mut self) {
        let flags = self.options.further_flags.iter().map(|flag| split_flag(flag));
        for key in flags.filter_map(|(name, value)| value.filter(|_| name == "taint-to-remove")) {
            self.push("/tolerations", json!({"key": key, "operator": "Exists"}));
            self.values["extraArgs"]["startup-taint_asg-provider-own"] = key.into();
        }
    }

    /// The overlay's `extraArgs` must be the last word on these flags. The chart puts `customArgs` after them.
    pub(super) fn override_flags(&mut self, names: &[&str]) {
        let is_overridden = |flag: &Value| flag.as_str().is_some_and(|flag| names.contains(&split_flag(flag).0));
        let mut custom =
            self.values["customArgs"].as_array().cloned().unwrap_or_else(|| self.release.list("/customArgs").to_vec());
        if custom.iter().any(is_overridden) {
            custom.retain(|flag| !is_overridden(flag));
            self.values["customArgs"] = custom.into();
        }
        for (key, _) in self.release.entries("/extraArgs") {
            if let Some((name, _)) = key.split_once('_').filter(|(name, _)| names.contains(name)) {
                self.values["extraArgs"][key] = self.values["extraArgs"][name].clone();
            }
        }
    }

    fn discovery_flags(&self) -> Result<Vec<String>, String> {
        let release = self.release;
        let mut flags = Vec::new();
        for group in release.list("/autoscalingGroups") {
            let [Some(min), Some(max), Some(name)] = ["minSize", "maxSize", "name"].map(|field| as_text(&group[field]))
            else {
                return Err("an entry of autoscalingGroups lacks its name, minSize or maxSize".into());
            };
            flags.push(format!("--nodes={min}:{max}:{name}"));
        }
        if let Some(rule) = release.discovery()? {
            // Otherwise the name may be any word, and would set every group apart as another cluster's.
            let is_in_a_tag =
                |name: &String| rule.split([',', '=']).any(|tag| tag == format!("k8s.io/cluster-autoscaler/{name}"));
            flags.extend(
                release
                    .text("/autoDiscovery/clusterName")
                    .filter(is_in_a_tag)
                    .map(|name| format!("--cluster-name={name}")),
            );
            flags.push(format!("--node-group-auto-discovery={rule}"));
        }
        for (theirs, ours) in CARRIED {
            flags.extend(release.flag(theirs).map(|value| format!("--{ours}={value}")));
        }
        let finds_groups = |flag: &String| matches!(split_flag(flag).0, "nodes" | "node-group-auto-discovery");
        let config = self.options.config.as_deref().map(Config::parse).transpose()?.unwrap_or_default();
        if !flags.iter().any(finds_groups) && config.discovery_rules().next().is_none() {
            return Err("they name no groups in autoDiscovery.clusterName or autoscalingGroups; if the chart is a dependency, give only its part".into());
        }
        Ok(flags)
    }

    fn balancing_flags(&mut self) -> Vec<String> {
        let uses_our_label = self.release.flag("balancing-label").next().is_none();
        if !uses_our_label {
            self.remove("/extraArgs", "balancing-label_asg-provider");
        }
        let ignored = self.release.flag("balancing-ignore-label").map(|key| format!("--balancing-ignore-label={key}"));
        ["--label-balancing-sets".to_owned()].into_iter().chain(ignored).filter(|_| uses_our_label).collect()
    }
}
