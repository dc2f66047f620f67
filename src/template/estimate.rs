//! What the kubelet will report on a machine that we have not seen.
//! `docs/templates.md` gives the sources of these figures.

use super::{
    Resources, Source, Sourced, Variant,
    config::{GroupConfig, PodDensity},
    quantity::Quantity,
    resources::{CPU, GIB, MEMORY, MIB, PODS, STORAGE, Sizes},
};
use crate::model::{
    bootstrap::Distribution,
    hardware::{Arch, Device, Family, InstanceType, Nodegroup},
};

const KUBELETS_MAX_PODS: u64 = 110;

/// One variant, with all else that its size depends on.
pub struct Machine<'a> {
    pub variant: &'a Variant,
    pub family: Family,
    pub distribution: Option<Distribution>,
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

impl Machine<'_> {
    pub fn sizes(&self) -> Sizes {
        let mut sizes = Sizes::default();

        let (vcpus, kept) = (self.vcpus(), self.kept_cpu_millis());
        let cpu = Quantity::millis((vcpus * 1000).saturating_sub(kept.value));
        sizes.insert(CPU, Source::Aws.of(Quantity::count(vcpus)), kept.source.of(cpu));

        let memory = memory_capacity_mib(self.variant.instance_type.memory_mib.into()) * MIB;
        sizes.insert_bytes(MEMORY, &Source::Estimate.of(memory), &self.kept_memory(memory));

        let volume = self.volume_gib();
        let storage = self.storage_capacity(u64::from(volume.value) * GIB);
        sizes.insert_bytes(STORAGE, &volume.source.of(storage), &self.kept_storage(storage));

        let pods = self.pods();
        sizes.insert_both([(PODS.to_owned(), pods.source.of(Quantity::count(pods.value)))].into());
        sizes.insert_both(self.devices());
        sizes.insert_both(self.huge_pages());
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

    pub fn vcpus(&self) -> u64 {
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
        let bootstrap = &self.variant.spec.bootstrap;
        let pods = match (configured, bootstrap.max_pods.map(u64::from).or_else(|| self.pods_by_expression())) {
            // Whatever the network offers, the kubelet admits no more than it was told to.
            (_, Some(stated)) if configured.is_none_or(|most| stated < most) => Source::UserData.of(stated),
            (Some(most), _) => Source::Config.of(most),
            _ if self.family == Family::Windows || self.distribution.is_some() => Source::Assumed.of(KUBELETS_MAX_PODS),
            _ => Source::Assumed.of(by_eni),
        };
        let by_cores = bootstrap.pods_per_core.map(|each| u64::from(each) * self.vcpus());
        by_cores.filter(|most| *most < pods.value).map_or(pods, |most| Source::UserData.of(most))
    }

    fn pods_by_expression(&self) -> Option<u64> {
        let instance_type = &self.variant.instance_type;
        self.variant.spec.bootstrap.max_pods_expression.as_ref()?.evaluate(instance_type, eni_pods(instance_type))
    }

    /// How many pods EKS's images reserve memory for.
    pub fn pods_reserved_for(&self) -> u64 {
        let by_eni = eni_pods(&self.variant.instance_type);
        let limit = || self.declared_pods.unwrap_or_else(|| self.pods().value);
        match self.family {
            // Amazon Linux goes by its own count, whatever the kubelet's limit is.
            Family::Al2 | Family::Al2023 => self.pods_by_expression().unwrap_or(by_eni),
            Family::Bottlerocket => limit(),
            Family::Windows | Family::Unknown => by_eni.max(limit()),
        }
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

    /// A Linux kubelet lists each size of page, and the autoscaler balances only nodes with the same resource names.
    fn huge_pages(&self) -> Resources {
        let sizes: &[&str] = match (self.family, self.variant.instance_type.arch) {
            (Family::Windows, _) => &[],
            (_, Arch::Amd64) => &["1Gi", "2Mi"],
            (_, Arch::Arm64) => &["1Gi", "2Mi", "32Mi", "64Ki"],
        };
        sizes.iter().map(|size| (format!("hugepages-{size}"), Source::Estimate.of(Quantity::count(0)))).collect()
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
