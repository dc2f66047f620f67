//! What EC2 and EKS say about the machines that a group launches.
//!
//! These types are also the format of recordings: add fields with a default,
//! and never rename one.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    bootstrap::{Bootstrap, Distribution},
    group::Tags,
    is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct InstanceType {
    pub name: String,
    pub arch: Arch,
    pub vcpus: u32,
    pub memory_mib: u32,
    /// Interfaces on the default network card: the only one that pods use.
    pub enis: u32,
    pub ips_per_eni: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub store: InstanceStore,
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: BTreeMap<Device, u32>,
}

/// Only NVMe disks, which need no mapping and are the ones that EKS's images use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstanceStore {
    pub disks: u32,
    /// Of all together.
    pub gb: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl Arch {
    pub fn label(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Device {
    Nvidia,
    /// A slice of an NVIDIA GPU, which the device plugin offers as a whole one.
    NvidiaSlice,
    Amd,
    Habana,
    Neuron,
    NeuronCore,
    Efa,
}

impl Device {
    pub const ALL: [Self; 7] =
        [Self::Nvidia, Self::NvidiaSlice, Self::Amd, Self::Habana, Self::Neuron, Self::NeuronCore, Self::Efa];

    pub const fn resource_name(self) -> &'static str {
        match self {
            Self::Nvidia | Self::NvidiaSlice => "nvidia.com/gpu",
            Self::Amd => "amd.com/gpu",
            Self::Habana => "habana.ai/gaudi",
            Self::Neuron => "aws.amazon.com/neuron",
            Self::NeuronCore => "aws.amazon.com/neuroncore",
            Self::Efa => "vpc.amazonaws.com/efa",
        }
    }
}

impl InstanceType {
    /// Such as `m5d`.
    pub fn family(&self) -> &str {
        self.name.split('.').next().unwrap_or_default()
    }

    /// All later families are on Nitro, so the list is whole.
    pub fn is_xen(&self) -> bool {
        const FAMILIES: &str = "c1 c3 c4 d2 f1 g2 g3 g3s h1 i2 i3 m1 m2 m3 m4 p2 p3 r3 r4 t1 t2 x1 x1e";
        FAMILIES.split(' ').any(|family| family == self.family())
    }

    pub fn count(&self, device: Device) -> u32 {
        self.devices.get(&device).copied().unwrap_or(0)
    }
}

/// One launch template version, or a launch configuration.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct LaunchSpec {
    /// The launch template's id. Empty for a launch configuration.
    #[serde(skip_serializing_if = "is_default")]
    pub id: String,
    /// The version's number, or the launch configuration's name.
    pub revision: String,
    #[serde(skip_serializing_if = "is_default")]
    pub instance_type: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: Option<Requirements>,
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// GiB by device name.
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub market: Market,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu_cores: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub threads_per_core: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub efa_interfaces: u32,
    /// It launches into a placement group or dedicated hardware, whose shortage is its own.
    #[serde(skip_serializing_if = "is_default")]
    pub is_placed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub uses_reservations: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub caps_spot_price: bool,
    /// All that is kept of the user data.
    #[serde(skip_serializing_if = "is_default")]
    pub bootstrap: Bootstrap,
    /// A fingerprint of each field that a launch template sets, but for its image, its types and its tags.
    #[serde(skip_serializing_if = "is_default")]
    pub content: BTreeMap<String, String>,
}

/// What only EC2 says of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Placement {
    pub image: Option<Arc<str>>,
    pub subnet: Option<Arc<str>>,
    /// Its private one. People share recordings, so those leave it out.
    #[serde(skip)]
    pub address: Option<std::net::Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Market {
    #[default]
    OnDemand,
    Spot,
    CapacityBlock,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Image {
    pub family: Family,
    pub arch: Arch,
    pub root_device: String,
    /// GiB by device name.
    pub volumes: BTreeMap<String, u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub distribution: Option<Distribution>,
    /// The 31 of Kubernetes 1.31, if the image's name tells.
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes_minor: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub windows_build: Option<String>,
}

/// Whether it names an SSM parameter in place of an image.
pub fn is_image_alias(image: &str) -> bool {
    image.starts_with("resolve:ssm:")
}

/// From an image's name or alias, or a version such as `1.31`.
pub fn kubernetes_minor(name: &str) -> Option<u32> {
    let mut minors = name.split(['-', '_', '/']).filter_map(|word| word.strip_prefix("1."));
    minors.find_map(|rest| rest.split('.').next()?.parse().ok())
}

/// From an image's name or alias, or an EKS AMI type. A year further on in a name is its date.
pub fn windows_build(name: &str) -> Option<&'static str> {
    let name = name.to_ascii_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).collect();
    let word_at = |place: usize| words.get(place).copied().unwrap_or_default();
    let is_a_day_or_month = |place| word_at(place).len() == 2 && word_at(place).parse::<u8>().is_ok();
    (0..words.len()).find_map(|place| {
        let joined = ["windows", "win", "ltsc"].into_iter().find_map(|stem| word_at(place).strip_prefix(stem));
        let is_a_lead = ["windows", "win", "server", "core", "full"].contains(&word_at(place));
        match if is_a_lead { word_at(place + 1) } else { joined? } {
            _ if is_a_lead && is_a_day_or_month(place + 2) && is_a_day_or_month(place + 3) => None,
            "2019" => Some("10.0.17763"),
            "1909" => Some("10.0.18363"),
            "2004" => Some("10.0.19041"),
            "20h2" => Some("10.0.19042"),
            "2022" => Some("10.0.20348"),
            "2025" => Some("10.0.26100"),
            _ => None,
        }
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Family {
    Al2,
    Al2023,
    Bottlerocket,
    Windows,
    #[default]
    Unknown,
}

impl Family {
    /// From an image's name or an EKS AMI type.
    pub fn from_name(name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        if name.contains("windows") {
            Self::Windows
        } else if name.contains("bottlerocket") {
            Self::Bottlerocket
        } else if name.contains("al2023") {
            Self::Al2023
        } else if name.starts_with("al2_") || name.starts_with("amazon-eks-") {
            Self::Al2
        } else {
            Self::Unknown
        }
    }
}

/// Attribute-based instance selection, keyed by AWS's field names in snake case.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Requirements {
    #[serde(skip_serializing_if = "is_default")]
    pub ranges: BTreeMap<String, Range>,
    #[serde(skip_serializing_if = "is_default")]
    pub choices: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Range {
    pub min: Option<f64>,
    pub max: Option<f64>,
}

impl Requirements {
    pub const VCPUS: &str = "v_cpu_count";
    pub const MEMORY_MIB: &str = "memory_mib";
    pub const ACCELERATORS: &str = "accelerator_count";

    pub fn minimum(&self, field: &str) -> Option<u32> {
        self.ranges.get(field)?.min.map(|min| min as u32)
    }

    pub fn allows(&self, field: &str, choice: &str) -> bool {
        self.choices.get(field).is_some_and(|choices| choices.iter().any(|allowed| allowed == choice))
    }
}

/// An EKS managed node group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Nodegroup {
    pub cluster: String,
    pub name: String,
    pub ami_type: Option<String>,
    pub capacity_type: Option<String>,
    pub disk_gib: Option<u32>,
    pub version: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// As `key=value:EFFECT`, in EKS's spelling.
    pub taints: Vec<String>,
    pub tags: Tags,
    /// EKS is updating or deleting it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_busy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Zone {
    pub name: String,
    pub id: String,
}

/// An instance type on one operating system: what AWS puts a price on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Product {
    pub instance_type: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub windows: bool,
}

/// Hourly prices by zone.
pub type SpotPrices = BTreeMap<String, f64>;
