//! The sidecar's flags, and those of the autoscaler's that go with them.

use std::num::NonZeroU16;

use serde_json::json;

use super::{
    choices::is_on,
    draft::Draft,
    release::{Discovery, NO_CLUSTER_NAME},
    tree::{self, as_text, at_mut, texts},
};
use crate::{
    model::{
        flags::{self, Flags},
        version::OLDEST_MINOR,
    },
    template::config::Config,
};

pub const CONFIG_DIRECTORY: &str = "/etc/asg-provider-config";
pub const CONFIG_FILE: &str = "/etc/asg-provider-config/config.yaml";
/// The autoscaler's, with our address in it.
pub const CLOUD_CONFIG: &str = "/etc/asg-provider/cloud-config.yaml";
/// The shipped overlay has examples of these.
const TO_FILL_IN: [&str; 3] = ["node-group-auto-discovery", "cluster-name", "label-balancing-sets"];
/// The autoscaler's flag, and ours that means the same.
const CARRIED: [(&str, &str); 6] = [
    ("node-group-auto-discovery", "node-group-auto-discovery"),
    ("nodes", "nodes"),
    ("aws-use-static-instance-list", "aws-use-static-instance-list"),
    ("startup-taint", "startup-taint"),
    ("ignore-taint", "startup-taint"),
    ("kubeconfig", "kubeconfig"),
];
/// A chosen one is added to those that follow from the values. Any other takes their place.
const REPEATABLE: [&str; 4] = ["node-group-auto-discovery", "nodes", "startup-taint", "balancing-ignore-label"];
/// With one of these, the pod would start and never scale.
const NOT_FOR_A_SIDECAR: [&str; 5] = ["listen", "simulate", "tls-cert", "tls-key", "tls-client-ca"];

impl Draft<'_> {
    /// Returns the sidecar's.
    pub(super) fn set_flags(&mut self) -> Result<Vec<String>, String> {
        if self.release.version().is_some_and(|version| version.minor < OLDEST_MINOR) {
            return Err(format!("the autoscaler must be 1.{OLDEST_MINOR} or later; upgrade it first"));
        }
        let mut derived = self.derive_flags()?;
        let mut chosen = self.choices.flags.clone();
        chosen.retain(|flag| !derived.contains(flag));
        if let Some(flag) = chosen.iter().find(|flag| NOT_FOR_A_SIDECAR.contains(&flags::split(flag).0)) {
            return Err(format!("with {flag} the autoscaler would not reach AWS through the sidecar; drop it"));
        }
        let is_replaced =
            |name: &str| !REPEATABLE.contains(&name) && chosen.iter().any(|flag| flags::split(flag).0 == name);
        derived.retain(|flag| !is_replaced(flags::split(flag).0));
        let all = [derived.as_slice(), &chosen].concat();
        self.check_discovery(&all)?;
        self.set_the_port(&all)?;
        for flag in self.choices.doubtful_flags.iter().filter(|flag| !all.contains(flag)) {
            self.remarks.push(format!("the sidecar had {flag}, which your values do not give; keep it with --arg"));
        }
        (self.sidecar["args"], self.derived_flags) = (json!(all), derived);

        // The key `cloud-config` would hide the release's own.
        tree::remove(&mut self.values, &["extraArgs", "cloud-config"]);
        self.values["extraArgs"]["cloud-config_asg-provider"] = CLOUD_CONFIG.into();
        self.insist_on("cloud-config", CLOUD_CONFIG);
        self.insist_on("cloud-provider", "externalgrpc");
        self.allow_for_the_taint_to_remove();
        if self.release.flags.last("startup-taint-prefix").is_some() {
            self.remarks.push(
                "--startup-taint-prefix is not carried over; name each such taint with --arg=--startup-taint=KEY"
                    .into(),
            );
        }
        Ok(all)
    }

    fn derive_flags(&mut self) -> Result<Vec<String>, String> {
        let (release, mut flags) = (self.release, texts(&self.sidecar["args"]));
        flags.retain(|flag| !TO_FILL_IN.contains(&flags::split(flag).0));
        flags.push(format!("--config={CONFIG_FILE}"));
        flags.extend(self.discovery_flags()?);
        for (theirs, ours) in CARRIED {
            flags.extend(release.flags.values(theirs).map(|value| format!("--{ours}={value}")));
        }
        flags.extend(self.balancing_flags());
        let cloud_config =
            release.flags.last("cloud-config").map(str::to_owned).or_else(|| release.text("/cloudConfigPath"));
        flags.extend(cloud_config.map(|path| format!("--cloud-config={path}")));
        flags.extend(self.choices.is_trial.then(|| "--dry-run".to_owned()));
        flags.extend(self.choices.release.as_ref().map(|_| format!("--drain-lease={}-drain", self.name)));
        Ok(flags)
    }

    /// The kubelet probes the pod's own address.
    fn set_the_port(&mut self, flags: &[String]) -> Result<(), String> {
        let flags = Flags::parse(flags);
        let address = flags.last("http-listen").unwrap_or_default();
        let everywhere = address.rsplit_once(':').filter(|(host, _)| ["", "0.0.0.0", "[::]"].contains(host));
        let port = everywhere.and_then(|(_, port)| port.parse::<NonZeroU16>().ok());
        let port =
            port.ok_or_else(|| format!("the probes would not reach --http-listen={address}; give it as :PORT"))?;
        self.sidecar["ports"][0]["containerPort"] = json!(port);
        for probe in ["startupProbe", "livenessProbe"] {
            self.sidecar[probe]["httpGet"]["port"] = json!(port);
        }
        Ok(())
    }

    /// As the shipped overlay does for the usual one.
    fn allow_for_the_taint_to_remove(&mut self) {
        if let Some(key) = Flags::parse(&self.choices.flags).last("taint-to-remove") {
            self.append("tolerations", json!({"key": key, "operator": "Exists"}));
            self.values["extraArgs"]["startup-taint_asg-provider-own"] = key.into();
        }
    }

    /// Makes this the autoscaler's last word on the flag, wherever the release gives it too.
    pub(super) fn insist_on(&mut self, name: &str, value: &str) {
        let release = self.release;
        for (key, _) in release.entries("/extraArgs").filter(|(key, _)| key.split('_').next() == Some(name)) {
            *at_mut(&mut self.overrides, &["extraArgs", key]) = value.into();
        }
        if Flags::parse(texts(release.get("/customArgs"))).last(name).is_some() {
            self.append("customArgs", format!("--{name}={value}").into());
        }
    }

    fn discovery_flags(&mut self) -> Result<Vec<String>, String> {
        let (release, mut flags) = (self.release, Vec::new());
        for group in release.list("/autoscalingGroups") {
            let [Some(min), Some(max), Some(name)] = ["minSize", "maxSize", "name"].map(|field| as_text(&group[field]))
            else {
                return Err("an entry of autoscalingGroups lacks its name, minSize or maxSize".into());
            };
            flags.push(format!("--nodes={min}:{max}:{name}"));
        }
        match release.discovery()? {
            Some(Discovery::Tags(tags)) => {
                // Otherwise the name may be any word, and would set every group apart as another cluster's.
                let is_in_a_tag = |name: &String| {
                    tags.split([',', '=']).any(|tag| tag == format!("k8s.io/cluster-autoscaler/{name}"))
                };
                let name = release.text("/autoDiscovery/clusterName").filter(is_in_a_tag);
                flags.extend(name.map(|name| format!("--cluster-name={name}")));
                flags.push(format!("--node-group-auto-discovery=asg:tag={tags}"));
            }
            Some(Discovery::Templated) => {
                self.set_from_helm("DISCOVERY_TAGS", "{{ tpl (join `,` .Values.autoDiscovery.tags) . }}");
                flags.push("--node-group-auto-discovery=asg:tag=$(DISCOVERY_TAGS)".to_owned());
            }
            // The chart makes no Deployment without either.
            None if flags.is_empty() => self.overrides["autoDiscovery"] = json!({"clusterName": NO_CLUSTER_NAME}),
            None => {}
        }
        Ok(flags)
    }

    fn check_discovery(&self, flags: &[String]) -> Result<(), String> {
        let finds_groups = |flag: &String| matches!(flags::split(flag).0, "nodes" | "node-group-auto-discovery");
        let config = self.choices.config.as_deref().map(Config::parse).transpose()?.unwrap_or_default();
        if flags.iter().any(finds_groups) || config.discovery_rules().next().is_some() {
            return Ok(());
        }
        Err("they name no groups in autoDiscovery.clusterName or autoscalingGroups; give all of the release's values files".into())
    }

    fn balancing_flags(&mut self) -> Vec<String> {
        let flags = &self.release.flags;
        if flags.last("balancing-label").is_some() || is_on(&self.choices.flags, "label-balancing-sets") == Some(false)
        {
            tree::remove(&mut self.values, &["extraArgs", "balancing-label_asg-provider"]);
            return Vec::new();
        }
        let ignored = flags.values("balancing-ignore-label").map(|key| format!("--balancing-ignore-label={key}"));
        ["--label-balancing-sets".to_owned()].into_iter().chain(ignored).collect()
    }
}
