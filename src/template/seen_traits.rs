//! The traits of one group's variants, as far as they have been seen.

use std::borrow::Cow;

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
    pub(super) seen: Vec<(&'a Variant, Cow<'a, Traits>)>,
    /// They are of an earlier image or launch template version, since no Node of this one has been seen.
    ///
    /// Without them, a pod that needs one would never get its node. If one no longer holds, the first Node shows that.
    /// They only add to what is known, since the user data may now say otherwise.
    pub(super) are_former: bool,
}

impl SeenTraits<'_> {
    /// `variants` is how many the group has.
    pub fn shared(&self, variants: usize) -> Traits {
        let shared = self.common(|_| true).unwrap_or_default();
        if self.seen.len() < variants { shared.for_another_type() } else { shared }
    }

    pub fn lay_labels_over(&self, labels: &mut Labels, variants: usize) {
        for (key, value) in self.shared(variants).labels {
            let is_news = labels
                .get(&key)
                .is_none_or(|stated| !self.are_former && stated.source < Source::Learned && stated.value != value);
            if is_news {
                labels.insert(key, Source::Learned.of(value));
            }
        }
    }

    pub fn lay_resources_over(&self, sizes: &mut Sizes, machine: &Machine<'_>) {
        let mut traits = self.expected_of(machine.variant);
        let is_nvidias = |name: &String| name.starts_with("nvidia.com/");
        if self.are_former {
            traits.extended.retain(|name, _| !sizes.capacity.contains_key(name));
        } else if traits.extended.keys().any(is_nvidias) && !traits.extended.contains_key(NVIDIA_GPU) {
            // MIG and renamed shares take the place of whole GPUs.
            sizes.remove(NVIDIA_GPU);
        }
        let extended =
            traits.extended.into_iter().map(|(name, count)| (name, Source::Learned.of(Quantity::count(count))));
        sizes.insert_both(extended.collect());
        sizes.take_off(&traits.static_pods.unwrap_or_else(|| machine.usual_static_pods()));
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
        let mut seen = self.seen.iter().filter(|(variant, _)| counts(variant)).map(|(_, traits)| &**traits);
        let first = seen.next()?.clone();
        Some(seen.fold(first, Traits::common))
    }
}
