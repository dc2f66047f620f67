//! Names the set of groups that are alike enough to be balanced, for the autoscaler's `--balancing-label`.
//!
//! The name is stored on Nodes. If what goes into it changes, every Node is patched once.

use std::fmt::Write;

use super::{Source, Template, Variant, declared::CAPACITY_TYPE_LABEL, labels};
use crate::model::{fingerprint, group::Group, hardware::InstanceType};

pub const LABEL: &str = "asg-provider/balancing-set";

/// Labels that tell like groups apart without making them unlike. The built-in provider passes over most of them too.
const IGNORED: [&str; 16] = [
    "alpha.eksctl.io/instance-id",
    "alpha.eksctl.io/nodegroup-name",
    "beta.kubernetes.io/fluentd-ds-ready",
    "eks.amazonaws.com/nodegroup",
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "k8s.io/cloud-provider-aws",
    "kops.k8s.io/instancegroup",
    "lifecycle",
    // Only templates carry these.
    "amiType",
    "diskSize",
    "k8sVersion",
    // The market is taken from the group itself.
    CAPACITY_TYPE_LABEL,
    LABEL,
];

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// More label keys to pass over.
    pub ignored: Vec<String>,
}

impl Rules {
    /// It takes nothing that is learned or estimated, so it is the same whether the group is empty or not.
    pub fn set_of(&self, group: &Group, first: &Variant, template: &Template) -> String {
        let market = labels::capacity_type(group, first.spec.market).unwrap_or("MIXED");
        let os = template.labels.get(labels::OS).map_or("", |os| &os.value);
        let mut text = format!("{} {market} {os}", self.hardware(&first.instance_type));
        for (key, label) in
            template.labels.iter().filter(|(key, label)| label.source >= Source::UserData && self.counts(key))
        {
            let _ = write!(text, " {key}={}", label.value);
        }
        for (name, amount) in template.allocatable.iter().filter(|(_, amount)| amount.source >= Source::Config) {
            let _ = write!(text, " {name}:{}", amount.value.as_millis());
        }
        fingerprint(&text)
    }

    fn hardware(&self, InstanceType { name, arch, vcpus, memory_mib, devices, .. }: &InstanceType) -> String {
        if self.counts(labels::INSTANCE_TYPE) {
            return name.clone();
        }
        format!("{} {vcpus} {memory_mib} {}", arch.label(), serde_json::json!(devices))
    }

    fn counts(&self, key: &str) -> bool {
        !labels::is_template_only(key) && !IGNORED.contains(&key) && !self.ignored.iter().any(|ignored| ignored == key)
    }
}
