//! What the kubelet will report on a machine that we have not seen.
//! `docs/templates.md` gives the sources of these figures.

use super::{
    Resources, Source, Sourced, Variant,
    config::{GroupConfig, PodDensity},
    quantity::Quantity,
    resources::{CPU, MEMORY, PODS, STORAGE, Sizes},
};
use crate::fleet::hardware::{Device, Family, InstanceType, Nodegroup};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// One variant, with all else that its size depends on.
pub struct Machine<'a> {
    pub variant: &'a Variant,
    pub family: Family,
    pub nodegroup: Option<&'a Nodegroup>,
    pub config: &'a GroupConfig,
    /// The pod limit that a tag or the config's resources state.
    pub declared_pods: Option<u64>,
}

/// The VPC CNI's default limit: every secondary address, and two host-network pods.
pub fn eni_pods(instance_type: &InstanceType) -> u64 {
    secondary_addresses(instance_type) + 2
}

fn secondary_addresses(instance_type: &InstanceType) -> u64 {
    u64::from(instance_type.enis) * u64::from(instance_type.ips_per_eni.saturating_sub(1))
}

/// EC2's figure, less what the hypervisor and kernel keep: a larger share of a small machine.
pub fn memory_capacity_mib(ec2_mib: u64) -> u64 {
    let first = ec2_mib.min(64 * 1024);
    let overhead = 240.min(ec2_mib / 6) + (first * 46 + (ec2_mib - first) * 38).div_ceil(1000);
    ec2_mib - overhead.min(ec2_mib)
}

/// 6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest.
fn reserved_cpu_millis(vcpus: u64) -> u64 {
    let cores = |from: u64, to: u64| vcpus.clamp(from, to) - from;
    cores(0, 1) * 60 + cores(1, 2) * 10 + cores(2, 4) * 5 + cores(4, u64::MAX) * 5 / 2
}

impl Machine<'_> {
    pub fn sizes(&self) -> Sizes {
        let mut sizes = Sizes::default();
        let reserved = &self.config.reserved;
        let pods = self.pods();

        let vcpus = self.vcpus();
        let kept = reserved.cpu.as_ref().map_or_else(|| reserved_cpu_millis(vcpus), Quantity::as_millis);
        let cpu = Quantity::millis((vcpus * 1000).saturating_sub(kept));
        sizes.insert(CPU, Source::Aws.of(Quantity::count(vcpus)), Source::Estimate.of(cpu));

        let memory = memory_capacity_mib(self.variant.instance_type.memory_mib.into()) * MIB;
        let kept = reserved
            .memory
            .as_ref()
            .map_or_else(|| self.reserved_memory(self.declared_pods.unwrap_or(pods.value)), Quantity::as_whole);
        let eviction = if self.family == Family::Windows { 500 * MIB } else { 100 * MIB };
        sizes.insert_bytes(MEMORY, Source::Estimate, memory, kept.saturating_add(eviction));

        let volume = self.volume_gib();
        let storage = self.storage_capacity(u64::from(volume.value) * GIB);
        let kept = reserved.ephemeral_storage.as_ref().map_or(GIB, Quantity::as_whole);
        // The kubelet holds its 10% threshold as a 32-bit float.
        let eviction = (storage as f64 * f64::from(0.1_f32)) as u64;
        sizes.insert_bytes(STORAGE, volume.source, storage, kept.saturating_add(eviction));

        sizes.insert_both([(PODS.to_owned(), pods.source.of(Quantity::count(pods.value)))].into());
        sizes.insert_both(self.devices());
        sizes
    }

    /// Whether the group sets this resource up in a way of its own, which another group's nodes would not show.
    pub fn customizes(&self, resource: &str) -> bool {
        let reserved = &self.config.reserved;
        let has_own_pods = self.pods().source != Source::Assumed || self.declared_pods.is_some();
        match resource {
            CPU => reserved.cpu.is_some() || self.variant.spec.cpu_cores.is_some(),
            MEMORY => {
                reserved.memory.is_some() || (has_own_pods && !matches!(self.family, Family::Al2 | Family::Al2023))
            }
            PODS => has_own_pods,
            _ => reserved.ephemeral_storage.is_some(),
        }
    }

    fn vcpus(&self) -> u64 {
        let spec = &self.variant.spec;
        let default = u64::from(self.variant.instance_type.vcpus);
        match (spec.cpu_cores, spec.threads_per_core) {
            (Some(cores), threads) => (u64::from(cores) * u64::from(threads.unwrap_or(1))).min(default),
            (None, _) => default,
        }
    }

    pub fn pods(&self) -> Sourced<u64> {
        let instance_type = &self.variant.instance_type;
        let recommended = if instance_type.vcpus < 30 { 110 } else { 250 };
        let eks_sets_the_limit =
            self.nodegroup.is_some_and(|nodegroup| nodegroup.ami_type.as_deref() != Some("CUSTOM"));
        let by_eni =
            if eks_sets_the_limit { eni_pods(instance_type).min(recommended) } else { eni_pods(instance_type) };

        let by_network = match self.config.pod_density {
            Some(PodDensity::Eni) => Some(by_eni),
            Some(PodDensity::PrefixDelegation) => {
                Some(secondary_addresses(instance_type).saturating_mul(16).saturating_add(2).min(recommended))
            }
            Some(PodDensity::Fixed) | None => None,
        };
        let configured = by_network.into_iter().chain(self.config.max_pods.map(u64::from)).min();
        match (configured, self.variant.spec.bootstrap.max_pods.map(u64::from)) {
            // Whatever the network offers, the kubelet admits no more than it was told to.
            (_, Some(stated)) if configured.is_none_or(|most| stated < most) => Source::UserData.of(stated),
            (Some(most), _) => Source::Config.of(most),
            _ if self.family == Family::Windows => Source::Assumed.of(110),
            _ => Source::Assumed.of(by_eni),
        }
    }

    fn reserved_memory(&self, pods: u64) -> u64 {
        let by_eni = eni_pods(&self.variant.instance_type);
        let reserved_for = match self.family {
            // Amazon Linux reserves for the ENI figure, whatever the kubelet's limit is.
            Family::Al2 | Family::Al2023 => by_eni,
            Family::Bottlerocket => pods,
            Family::Windows | Family::Unknown => by_eni.max(pods),
        };
        reserved_for.saturating_mul(11).saturating_add(255).saturating_mul(MIB)
    }

    /// The volume that holds the kubelet's directory.
    pub fn volume_gib(&self) -> Sourced<u32> {
        let (spec, image) = (&self.variant.spec, self.variant.image.as_deref());
        let root = image.map(|image| image.root_device.as_str()).filter(|device| !device.is_empty());
        let devices = match (self.family, root) {
            (Family::Bottlerocket, _) => vec!["/dev/xvdb"],
            (_, Some(root)) => vec![root],
            (_, None) => vec!["/dev/xvda", "/dev/sda1"],
        };
        let by_spec = devices.iter().find_map(|device| spec.volumes.get(*device).copied());
        let by_image = || devices.iter().find_map(|device| image?.volumes.get(*device).copied());
        match by_spec.or_else(|| self.nodegroup?.disk_gib).or_else(by_image) {
            Some(gib) => Source::Estimate.of(gib),
            None => Source::Assumed.of(if self.family == Family::Windows { 50 } else { 20 }),
        }
    }

    fn storage_capacity(&self, volume: u64) -> u64 {
        const AMAZON_LINUX_OVERHEAD: u64 = 77_844 * 1024;
        let overhead = match self.family {
            Family::Al2 | Family::Al2023 => AMAZON_LINUX_OVERHEAD,
            // Not measured. This leaves room for ext4's tables and a boot partition.
            _ => AMAZON_LINUX_OVERHEAD.max((volume / 25).next_multiple_of(1024)),
        };
        volume.saturating_sub(overhead)
    }

    fn devices(&self) -> Resources {
        let instance_type = &self.variant.instance_type;
        let attached = |device| match device {
            // A type's EFA interfaces exist only if the launch template asks for them.
            Device::Efa => instance_type.count(device).min(self.variant.spec.efa_interfaces),
            _ => instance_type.count(device),
        };
        // Windows nodes use one interface, and its first address is the node's own.
        let addresses = if self.family == Family::Windows { instance_type.ips_per_eni.saturating_sub(1) } else { 0 };
        Device::ALL
            .map(|device| (device.resource_name(), Source::Aws.of(attached(device))))
            .into_iter()
            .chain([
                ("vpc.amazonaws.com/PrivateIPv4Address", Source::Estimate.of(addresses)),
                ("vpc.amazonaws.com/pod-eni", Source::Config.of(self.config.pod_enis.unwrap_or(0))),
            ])
            .filter(|(_, count)| count.value > 0)
            .map(|(name, count)| (name.to_owned(), count.source.of(Quantity::count(count.value.into()))))
            .collect()
    }
}
