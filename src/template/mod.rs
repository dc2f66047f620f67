//! Describes the Node that a group would launch. Pure.

pub mod advice;
pub mod balancing;
pub mod build;
pub mod config;
pub mod declared;
mod devices;
pub mod differences;
pub mod estimate;
pub mod gpus;
pub mod labels;
pub mod learned;
pub mod memory;
pub mod options;
pub mod portrait;
pub mod price;
pub mod quantity;
pub mod reserves;
pub mod resources;
mod seen_traits;
mod slips;
mod storage;
pub mod syntax;
pub mod system;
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
    model::hardware::{Image, InstanceType, LaunchSpec},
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
