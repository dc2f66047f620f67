//! The traits of one group's variants, as far as they have been seen.

use std::collections::BTreeSet;

use super::{
    Labels, Source, Variant,
    estimate::Machine,
    quantity::Quantity,
    resources::{NVIDIA_GPU, Sizes},
    traits::Traits,
};
use crate::model::hardware::Device;

#[derive(Default)]
pub struct SeenTraits<'a> {
    current: ByVariant<'a>,
    /// Of an earlier image or launch template version. Without them, a pod that needs one would never get its node.
    /// If one no longer holds, the first Node to settle shows that. They yield to what the user data says now.
    former: ByVariant<'a>,
}

#[derive(Default)]
struct ByVariant<'a>(Vec<(&'a Variant, &'a Traits)>);

impl<'a> SeenTraits<'a> {
    pub fn add(&mut self, variant: &'a Variant, current: Option<&'a Traits>, former: Option<&'a Traits>) {
        self.current.0.extend(current.map(|traits| (variant, traits)));
        self.former.0.extend(former.or(current).map(|traits| (variant, traits)));
    }

    /// `variants` is how many the group has.
    pub fn features(&self, variants: usize) -> BTreeSet<String> {
        &self.current.shared(variants).features | &self.former.shared(variants).features
    }

    pub fn offer_no_gpu(&self) -> bool {
        self.current.0.iter().any(|(_, traits)| traits.offers_no_gpu)
    }

    pub fn lay_labels_over(&self, labels: &mut Labels, variants: usize) {
        for (key, value) in self.current.shared(variants).labels {
            if labels.get(&key).is_none_or(|stated| stated.source < Source::Learned && stated.value != value) {
                labels.insert(key, Source::Learned.of(value));
            }
        }
        for (key, value) in self.former.shared(variants).labels {
            labels.entry(key).or_insert(Source::Learned.of(value));
        }
    }

    pub fn lay_resources_over(&self, sizes: &mut Sizes, machine: &Machine<'_>) {
        let traits = self.current.expected_of(machine.variant);
        let is_nvidias = |name: &String| name.starts_with("nvidia.com/");
        let mut extended = self.former.expected_of(machine.variant).extended;
        extended.retain(|name, _| sizes.capacity.get(name).is_none_or(|stated| stated.source < Source::UserData));
        // MIG and renamed shares take the place of whole GPUs.
        if traits.extended.keys().any(is_nvidias) && !traits.extended.contains_key(NVIDIA_GPU) {
            sizes.remove(NVIDIA_GPU);
            extended.remove(NVIDIA_GPU);
        }
        extended.extend(traits.extended);
        let extended = extended.into_iter().map(|(name, count)| (name, Source::Learned.of(Quantity::count(count))));
        sizes.insert_both(extended.collect());
        sizes.take_off(&traits.static_pods.unwrap_or_else(|| machine.usual_static_pods()));
    }
}

impl ByVariant<'_> {
    fn shared(&self, variants: usize) -> Traits {
        let shared = self.common(|_| true).unwrap_or_default();
        if self.0.len() < variants { shared.for_another_type() } else { shared }
    }

    /// A type that has not been seen goes by the group's other types. If none has its devices, it gets none of theirs.
    fn expected_of(&self, variant: &Variant) -> Traits {
        let without_devices = || {
            let mut traits = self.common(|_| true).unwrap_or_default();
            let vendor = |name: &str| name.split('/').next().map(str::to_owned);
            traits
                .extended
                .retain(|name, _| Device::ALL.iter().all(|device| vendor(device.resource_name()) != vendor(name)));
            traits
        };
        let alike = || self.common(|other| other.instance_type.devices == variant.instance_type.devices);
        self.common(|other| other == variant)
            .unwrap_or_else(|| alike().unwrap_or_else(without_devices).for_another_type())
    }

    fn common(&self, counts: impl Fn(&Variant) -> bool) -> Option<Traits> {
        let mut seen = self.0.iter().filter(|(variant, _)| counts(variant)).map(|(_, traits)| *traits);
        let first = seen.next()?.clone();
        Some(seen.fold(first, Traits::common))
    }
}
