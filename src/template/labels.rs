//! The labels that a node gets without anyone declaring them.

use super::{Labels, Source, declared::CAPACITY_TYPE_LABEL, estimate::Machine, system::windows_build_of};
use crate::model::{
    group::Group,
    hardware::{Device, Family, Market, kubernetes_minor},
    well_known::HOSTNAME,
};

pub const GPU: &str = "k8s.amazonaws.com/accelerator";
pub const GPU_TYPES: [&str; 8] = [
    "nvidia-tesla-k80",
    "nvidia-tesla-p100",
    "nvidia-tesla-v100",
    "nvidia-tesla-t4",
    "nvidia-tesla-a100",
    "nvidia-a10g",
    "nvidia-l4",
    "nvidia-l40s",
];

pub const OS: &str = "kubernetes.io/os";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const ARCH: &str = "kubernetes.io/arch";
const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";
const EBS_ZONE: &str = "topology.ebs.csi.aws.com/zone";

/// Deprecated labels that real nodes still carry, and the label that each repeats.
const ALIASES: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", ARCH),
    ("beta.kubernetes.io/os", OS),
    ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
    ("failure-domain.beta.kubernetes.io/region", REGION),
    (OLD_ZONE, ZONE),
];

/// Whether the label states a fact about one machine. A tag may promise it to
/// the autoscaler, but on a real Node only the machine itself can be right.
pub fn is_template_only(key: &str) -> bool {
    [HOSTNAME, ZONE_ID, EBS_ZONE, "nodegroup-name", "cluster-name"].contains(&key)
        || ALIASES.iter().any(|(alias, stable)| key == *alias || key == *stable)
}

/// The built-in provider's set, with its guesses at the OS and the region.
pub fn builtin(group: &Group, machine: &Machine<'_>, name: &str) -> Labels {
    let instance_type = &machine.variant.instance_type;
    let zone = group.zones.first().map(String::as_str);
    known([
        (ARCH, Some(instance_type.arch.label())),
        (OS, Some("linux")),
        (HOSTNAME, Some(name)),
        (INSTANCE_TYPE, Some(&instance_type.name)),
        (REGION, zone.and_then(|zone| zone.get(..zone.len().checked_sub(1)?))),
        (ZONE, zone),
        (EBS_ZONE, zone),
    ])
}

/// What corrects and completes [`builtin`].
pub fn accurate(group: &Group, machine: &Machine<'_>, region: &str, zone_id: Option<&str>) -> Labels {
    let variant = machine.variant;
    let by_eks = || kubernetes_minor(machine.nodegroup?.version.as_deref()?);
    let minor = variant.image.as_ref().and_then(|image| image.kubernetes_minor).or_else(by_eks);
    let nodeadm_marks_gpus =
        machine.system.family == Family::Al2023 && machine.system.distribution.is_none() && minor >= Some(35);
    let is_windows = machine.system.family == Family::Windows;
    let has_nvidia = variant.instance_type.count(Device::Nvidia) > 0;
    known([
        (OS, is_windows.then_some("windows")),
        ("node.kubernetes.io/windows-build", windows_build_of(variant, machine.nodegroup).filter(|_| is_windows)),
        (REGION, Some(region)),
        (ZONE_ID, zone_id),
        (CAPACITY_TYPE_LABEL, capacity_type(group, variant.spec.market)),
        ("eks.amazonaws.com/nodegroup-image", machine.nodegroup.and(variant.image_id.as_deref())),
        ("nvidia.com/gpu.present", (has_nvidia && nodeadm_marks_gpus).then_some("true")),
    ])
}

/// Makes a group's labels those of its node group for one zone. It adds none that was left out.
pub fn move_to_zone(labels: &mut Labels, name: &str, zone: &str, zone_id: Option<&str>) {
    let moved = [
        (HOSTNAME, Some(name)),
        (ZONE, Some(zone)),
        (OLD_ZONE, Some(zone)),
        (EBS_ZONE, Some(zone)),
        (ZONE_ID, zone_id),
    ];
    let mut moved = known(moved);
    moved.retain(|key, _| labels.contains_key(key));
    labels.remove(ZONE_ID);
    labels.append(&mut moved);
}

pub fn add_aliases(labels: &mut Labels) {
    for (alias, stable) in ALIASES {
        if let Some(label) = labels.get(stable).cloned() {
            labels.entry(alias.to_owned()).or_insert(label);
        }
    }
}

/// None where the next node could be either.
pub fn capacity_type(group: &Group, market: Market) -> Option<&'static str> {
    Some(match market_of(group, market)? {
        Market::OnDemand => "ON_DEMAND",
        Market::Spot => "SPOT",
        Market::CapacityBlock => "CAPACITY_BLOCK",
    })
}

/// `of_template` is what its launch template asks for. None if it buys from both markets.
pub fn market_of(group: &Group, of_template: Market) -> Option<Market> {
    match (group.mix.as_ref().map(|mix| (mix.on_demand_base, mix.on_demand_percent)), of_template) {
        (None, market) | (_, market @ Market::CapacityBlock) => Some(market),
        (Some((0, 0)), _) => Some(Market::Spot),
        (Some((_, 100)), _) => Some(Market::OnDemand),
        (Some(_), _) => None,
    }
}

fn known<const N: usize>(labels: [(&str, Option<&str>); N]) -> Labels {
    let valid = |value: &&str| super::syntax::check_value(value).is_ok();
    let present = labels.into_iter().filter_map(|(key, value)| Some((key, value.filter(valid)?)));
    present.map(|(key, value)| (key.to_owned(), Source::Aws.of(value.to_owned()))).collect()
}
