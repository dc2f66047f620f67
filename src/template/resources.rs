//! A node's capacity and allocatable resources.

use super::{Resources, Source, Sourced, Variant, learned::Figures, quantity::Quantity};
use crate::model::{
    group::Group,
    hardware::{Device, Requirements},
};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const STORAGE: &str = "ephemeral-storage";
/// The only one that every version of the autoscaler takes for a GPU.
pub const NVIDIA_GPU: &str = Device::Nvidia.resource_name();
/// What the newest takes for one.
pub const GPUS: [&str; 4] =
    [NVIDIA_GPU, Device::Amd.resource_name(), Device::Habana.resource_name(), "microsoft.com/directx"];

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Of a device plugin or a controller, as against the kubelet's own.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/')
}

#[derive(Clone, Debug, Default)]
pub struct Sizes {
    pub capacity: Resources,
    pub allocatable: Resources,
}

impl Sizes {
    /// What the built-in provider says: the first type's nominal figures, and 110 pods.
    pub fn builtin(group: &Group, first: &Variant) -> Self {
        let instance_type = &first.instance_type;
        let requirements = group.overrides().first().and_then(|entry| entry.requirements.as_ref());
        let required =
            |field: &str, nominal: u32| u64::from(requirements.and_then(|all| all.minimum(field)).unwrap_or(nominal));
        let gpus = [Device::Nvidia, Device::Amd, Device::Habana].map(|device| instance_type.count(device));
        let gpus = gpus.into_iter().fold(0, u32::saturating_add);
        let requires_gpus = requirements.is_some_and(|all| {
            all.allows("accelerator_manufacturers", "nvidia") && all.allows("accelerator_types", "gpu")
        });
        let gpus = if requires_gpus { required(Requirements::ACCELERATORS, gpus) } else { gpus.into() };

        let mut sizes = Self::default();
        let figures = [
            (CPU, Source::Aws.of(Quantity::count(required(Requirements::VCPUS, instance_type.vcpus)))),
            (
                MEMORY,
                Source::Aws.of(Quantity::bytes(required(Requirements::MEMORY_MIB, instance_type.memory_mib) << 20)),
            ),
            (PODS, Source::Assumed.of(Quantity::count(110))),
            (Device::Nvidia.resource_name(), Source::Aws.of(Quantity::count(gpus))),
        ];
        sizes.insert_both(figures.map(|(name, figure)| (name.to_owned(), figure)).into());
        sizes
    }

    pub fn insert(&mut self, name: &str, capacity: Sourced<Quantity>, allocatable: Sourced<Quantity>) {
        self.capacity.insert(name.to_owned(), capacity);
        self.allocatable.insert(name.to_owned(), allocatable);
    }

    pub fn insert_bytes(&mut self, name: &str, capacity: &Sourced<u64>, kept: &Sourced<u64>) {
        let source = if capacity.source == Source::Assumed { Source::Assumed } else { kept.source };
        let allocatable = source.of(Quantity::bytes(capacity.value.saturating_sub(kept.value)));
        self.insert(name, capacity.source.of(Quantity::bytes(capacity.value)), allocatable);
    }

    pub fn remove(&mut self, name: &str) {
        self.capacity.remove(name);
        self.allocatable.remove(name);
    }

    /// For pods that every node runs, and that the wire cannot carry.
    pub fn take_off(&mut self, requests: &Figures) {
        for (name, request) in requests.iter().filter(|(_, request)| request.as_millis() > 0) {
            if let Some(Sourced { value, .. }) = self.allocatable.get_mut(name) {
                *value = match name.as_str() {
                    MEMORY | STORAGE => Quantity::bytes(value.as_whole().saturating_sub(request.as_whole())),
                    _ => Quantity::millis(value.as_millis().saturating_sub(request.as_millis())),
                };
            }
        }
    }

    pub fn insert_both(&mut self, resources: Resources) {
        self.capacity.extend(resources.clone());
        self.allocatable.extend(resources);
    }

    /// What both can promise. A resource that one of them lacks is dropped.
    pub fn least(mut self, other: Self) -> Self {
        for (ours, mut theirs) in [(&mut self.capacity, other.capacity), (&mut self.allocatable, other.allocatable)] {
            ours.retain(|name, least| {
                let Some(theirs) = theirs.remove(name) else { return false };
                if theirs.value.is_less_than(&least.value) {
                    *least = theirs;
                }
                true
            });
        }
        self
    }

    pub fn has(&self, name: &str) -> bool {
        self.allocatable.get(name).is_some_and(|count| count.value.as_millis() > 0)
    }

    pub fn has_gpu(&self) -> bool {
        GPUS.iter().any(|name| self.has(name))
    }
}
