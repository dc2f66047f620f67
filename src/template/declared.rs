//! What a group says about its nodes: in user data, the config file, its tags and EKS.

use std::collections::BTreeMap;

use super::{
    Labels, Resources, Source, Sourced,
    config::GroupConfig,
    options::Options,
    slips, syntax,
    taint::{self, Taint},
};
use crate::model::{
    bootstrap::Bootstrap,
    finding::{Code, Finding},
    group::Tags,
    hardware::Nodegroup,
};

pub const TAG_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/";
pub const CAPACITY_TYPE_LABEL: &str = "eks.amazonaws.com/capacityType";

#[derive(Debug, Default)]
pub struct Declared {
    pub labels: Labels,
    /// The labels that real Nodes should carry as well.
    pub node_labels: BTreeMap<String, String>,
    pub taints: Vec<Sourced<Taint>>,
    pub resources: Resources,
    pub options: Options,
    pub findings: Vec<Finding>,
}

/// The EKS cluster and managed node group that a group's tags name, found as the built-in provider does.
pub fn nodegroup_of(tags: &Tags) -> Option<(String, String)> {
    let label = |name: &str| {
        let is_label = |key: &str| match split_tag(key) {
            Some(section) => section == ("label", name),
            None => eks_label(key) == Some(name),
        };
        let value = tags.iter().find(|(key, _)| is_label(key))?.1.trim();
        (!value.is_empty()).then(|| value.to_owned())
    };
    Some((label("cluster-name")?, label("nodegroup-name")?))
}

/// Call the `add_` methods from the weakest source to the strongest.
impl Declared {
    /// What is not valid here is more likely our misreading than the operator's mistake.
    pub fn add_user_data(&mut self, bootstrap: &Bootstrap) {
        // These differ between groups that are otherwise alike, and would keep them from being balanced.
        let is_useful = |(key, _): &(&String, _)| !key.starts_with("eks.amazonaws.com/sourceLaunchTemplate");
        for (key, value) in bootstrap.labels.iter().filter(is_useful) {
            let _ = self.add_template_label(key, value, Source::UserData);
        }
        let taints = bootstrap.taints.iter().filter_map(|text| text.parse::<Taint>().ok());
        for taint in taints.filter(|taint| !taint::is_of_a_starting_agent(&taint.key)) {
            self.add_taint(taint, Source::UserData);
        }
    }

    pub fn add_config(&mut self, config: &GroupConfig) {
        for (key, value) in &config.labels {
            if let Some(value) = value {
                self.labels.insert(key.0.clone(), Source::Config.of(value.0.clone()));
                self.node_labels.insert(key.0.clone(), value.0.clone());
            }
        }
        for taint in &config.taints {
            self.add_taint(taint.clone(), Source::Config);
        }
        for (name, quantity) in &config.resources {
            self.resources.insert(name.0.clone(), Source::Config.of(quantity.clone()));
        }
    }

    pub fn add_tags(&mut self, tags: &Tags) {
        for (key, value) in tags {
            let value = value.trim();
            let (result, fix) = match split_tag(key) {
                Some(("label", name)) => (self.add_node_label(name, value, Source::Tag), "label/KEY = VALUE"),
                Some(("taint", name)) => (
                    Taint::with_key(name, value).map(|taint| self.add_taint(taint, Source::Tag)),
                    "taint/KEY = VALUE:NoSchedule",
                ),
                Some(("resources", name)) => (self.add_resource(name, value, Source::Tag), "resources/NAME = 20Gi"),
                Some(("autoscaling-options", name)) => {
                    (self.options.set(name, value), "autoscaling-options/NAME = VALUE")
                }
                _ if resembles_template_tag(key) => (
                    Err("its key is not one that templates are made from".into()),
                    "label/KEY (or taint/, resources/, autoscaling-options/)",
                ),
                _ => {
                    // EKS writes these tags itself, so one that makes no label is nobody's mistake.
                    let _ = eks_label(key).map(|name| self.add_template_label(name, value, Source::Tag));
                    continue;
                }
            };
            self.report(key, result, &format!("remove it, or write it as {TAG_PREFIX}{fix}"));
        }
    }

    pub fn add_nodegroup(&mut self, nodegroup: &Nodegroup) {
        const FIX: &str = "correct it on the EKS node group";
        for (key, value) in [
            ("eks.amazonaws.com/nodegroup", Some(nodegroup.name.clone())),
            (CAPACITY_TYPE_LABEL, nodegroup.capacity_type.clone()),
            ("amiType", nodegroup.ami_type.clone()),
            ("diskSize", nodegroup.disk_gib.map(|gib| gib.to_string())),
            ("k8sVersion", nodegroup.version.clone()),
        ] {
            let _ = value.map(|value| self.add_template_label(key, &value, Source::Eks));
        }
        for (key, value) in &nodegroup.labels {
            let result = self.add_node_label(key, value, Source::Eks);
            self.report(&format!("EKS label {key}"), result, FIX);
        }
        for text in &nodegroup.taints {
            let result = text.parse().map(|taint| self.add_taint(taint, Source::Eks));
            self.report(&format!("EKS taint {text}"), result, FIX);
        }
        for (key, value) in &nodegroup.tags {
            if let Some(("resources", name)) = split_tag(key) {
                let result = self.add_resource(name, value, Source::Eks);
                self.report(&format!("EKS tag {key}"), result, FIX);
            }
        }
    }

    fn add_template_label(&mut self, key: &str, value: &str, source: Source) -> Result<(), String> {
        syntax::check_key(key)?;
        syntax::check_value(value)?;
        self.labels.insert(key.to_owned(), source.of(value.to_owned()));
        Ok(())
    }

    fn add_node_label(&mut self, key: &str, value: &str, source: Source) -> Result<(), String> {
        self.add_template_label(key, value, source)?;
        self.node_labels.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    /// A Node can hold only one taint for each key and effect.
    fn add_taint(&mut self, taint: Taint, source: Source) {
        self.taints.retain(|old| (&old.value.key, old.value.effect) != (&taint.key, taint.effect));
        self.taints.push(source.of(taint));
    }

    fn add_resource(&mut self, name: &str, value: &str, source: Source) -> Result<(), String> {
        syntax::check_key(name)?;
        let amount = value.parse()?;
        slips::check(name, &amount)?;
        self.resources.insert(name.to_owned(), source.of(amount));
        Ok(())
    }

    fn report(&mut self, tag: &str, result: Result<(), String>, fix: &str) {
        if let Err(cause) = result {
            self.findings.push(Finding::error(Code::BadTag, format!("{tag:?} is ignored: {cause}"), fix).about(tag));
        }
    }
}

/// A template tag's section and name. As with the built-in provider, the prefix may stand anywhere.
fn split_tag(key: &str) -> Option<(&str, &str)> {
    let (section, name) = key.split_once(TAG_PREFIX)?.1.split_once('/')?;
    Some((section.trim(), name.trim()))
}

fn eks_label(key: &str) -> Option<&str> {
    key.split("eks:").nth(1)
}

fn resembles_template_tag(key: &str) -> bool {
    let key = key.trim().to_ascii_lowercase();
    let head: String = key.split_inclusive('/').take(3).collect();
    (key.contains("autoscaler") && key.contains("node-template")) || strsim::levenshtein(&head, TAG_PREFIX) <= 4
}
