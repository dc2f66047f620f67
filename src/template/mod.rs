//! Describes the Node that a group would launch. Pure.

pub mod advice;
pub mod balancing;
pub mod build;
pub mod config;
pub mod declared;
pub mod duration;
pub mod estimate;
pub mod labels;
pub mod learned;
pub mod options;
pub mod price;
pub mod quantity;
pub mod resources;
pub mod syntax;
pub mod taint;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use self::{config::Config, options::Options, quantity::Quantity, taint::Taint};
use crate::fleet::hardware::{Family, Image, InstanceType, LaunchSpec, Nodegroup};

/// Where a value came from. A later source beats an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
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
}

/// One kind of machine that a group may launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub instance_type: Arc<InstanceType>,
    pub spec: Arc<LaunchSpec>,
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
}
