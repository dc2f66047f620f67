//! Describes the Node that a group would launch. Pure.

pub mod advice;
pub mod balancing;
pub mod build;
pub mod config;
pub mod declared;
pub mod differences;
pub mod duration;
pub mod estimate;
pub mod gpus;
pub mod labels;
pub mod learned;
pub mod options;
pub mod portrait;
pub mod price;
pub mod quantity;
pub mod reserves;
pub mod resources;
pub mod syntax;
pub mod taint;
pub mod traits;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use self::{config::Config, options::Options, quantity::Quantity, taint::Taint};
use crate::{
    model::{
        bootstrap::Distribution,
        group::Tags,
        hardware::{Family, Image, InstanceType, LaunchSpec, Nodegroup},
    },
    user_data::Limit,
};

/// Where a value came from. A later source beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// A default that nothing in AWS confirms.
    Assumed,
    Estimate,
    /// A plain fact from the description of the group, type or image.
    Aws,
    UserData,
    Learned,
    Config,
    Tag,
    Eks,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

pub type Labels = BTreeMap<String, Sourced<String>>;
pub type Resources = BTreeMap<String, Sourced<Quantity>>;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Sourced<Taint>>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub options: Options,
    /// What the kubelet declares that it can do, for pods that need it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub declared_features: BTreeSet<String>,
}

/// One kind of machine that a group may launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub instance_type: Arc<InstanceType>,
    pub spec: Arc<LaunchSpec>,
    /// The limit that the spec's user data has hit, so that none of it is used.
    pub user_data_limit: Option<Limit>,
    pub image_id: Option<Arc<str>>,
    pub image: Option<Arc<Image>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Accurate,
    /// The built-in provider's figures and labels.
    Builtin,
}

/// The operator's choices that shape every template.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub mode: Mode,
    pub config: Config,
    /// Keys of taints that a node carries only while it starts.
    pub startup_taints: Vec<String>,
    /// None unless groups that are alike are to be labelled as such.
    pub balancing: Option<balancing::Rules>,
    /// The autoscaler is known to take AMD's and Habana's devices for GPUs too.
    pub knows_every_gpu: bool,
}

impl Source {
    pub fn of<T>(self, value: T) -> Sourced<T> {
        Sourced { value, source: self }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Assumed => "assumed",
            Self::Estimate => "estimate",
            Self::Aws => "AWS",
            Self::UserData => "user data",
            Self::Learned => "learned",
            Self::Config => "config",
            Self::Tag => "tag",
            Self::Eks => "EKS",
        }
    }
}

impl Variant {
    pub fn family(&self, nodegroup: Option<&Nodegroup>) -> Family {
        let by_eks = nodegroup.and_then(|nodegroup| nodegroup.ami_type.as_deref()).map(Family::from_name);
        let by_image = self.image.as_ref().map(|image| image.family);
        let mut opinions = [by_eks, by_image, Some(self.spec.bootstrap.family)].into_iter().flatten();
        opinions.find(|family| *family != Family::Unknown).unwrap_or_default()
    }

    /// None for a node that is set up in EKS's way, or in one that we do not know.
    pub fn distribution(&self, nodegroup: Option<&Nodegroup>, tags: &Tags) -> Option<Distribution> {
        let bootstrap = &self.spec.bootstrap;
        let by_image = self.image.as_ref().and_then(|image| image.distribution);
        let by_tag = tags.contains_key("kops.k8s.io/instancegroup").then_some(Distribution::Kops);
        let is_of_eks = nodegroup.is_some() || bootstrap.family != Family::Unknown;
        bootstrap.distribution.or(by_image).or(by_tag).filter(|_| !is_of_eks)
    }
}
