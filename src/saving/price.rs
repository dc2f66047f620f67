//! What a node costs, and whether a move pays.

use std::sync::Arc;

use crate::{
    scheduling::resources::Resources,
    template::{price::hourly_by_size, resources::GPUS},
};

/// Of the on-demand price, for an estimate.
const SPOT_SHARE: f64 = 0.4;
/// Types of one class differ by less than this for their size, so such a gain is real.
const LEAST_ESTIMATED_SAVING: f64 = 0.33;
/// Less than this much of the size counts as smaller.
pub const SMALLER: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub struct Price {
    /// Dollars an hour.
    pub listed: Option<f64>,
    estimated: f64,
    /// The letters that its type begins with, such as `m`. None if it must not be compared by an estimate.
    class: Option<Arc<str>>,
    pub size: f64,
    /// Also for a group that buys from both markets, whose share of each is the user's choice.
    pub is_spot: bool,
}

/// How the nodes of one move are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tariff {
    Listed,
    /// By size and market, where a price is missing.
    Estimated,
}

impl Price {
    /// With no `instance_type`, only its listed price counts.
    pub fn new(listed: Option<f64>, instance_type: Option<&str>, allocatable: &Resources, is_spot: bool) -> Self {
        let (cpu, memory) = (allocatable.cpu() as f64 / 1000.0, allocatable.memory() as f64);
        let gpus = GPUS.iter().map(|name| allocatable.get(name) as f64).sum::<f64>();
        Self {
            listed,
            estimated: hourly_by_size(cpu, memory, gpus) * if is_spot { SPOT_SHARE } else { 1.0 },
            class: instance_type.and_then(|name| name.split(|c: char| c.is_ascii_digit()).next()).map(Arc::from),
            size: (cpu * memory).sqrt() * (1.0 + gpus),
            is_spot,
        }
    }

    /// To put moves in order.
    pub fn hourly(&self) -> f64 {
        self.listed.unwrap_or(self.estimated)
    }

    /// None if it cannot be compared with `other` in that way.
    pub fn under(&self, tariff: Tariff, other: &Self) -> Option<f64> {
        match tariff {
            Tariff::Listed => self.listed,
            Tariff::Estimated => (self.class.is_some() && self.class == other.class).then_some(self.estimated),
        }
    }
}

/// What an hour is cheaper with the `new` nodes in place of the `old`. None if that is not reason enough to move.
pub fn gain(old: &[&Price], new: &[&Price], min_saving: f64) -> Option<f64> {
    if new.is_empty() {
        return Some(old.iter().map(|price| price.hourly()).sum());
    }
    let has_spot = |all: &[&Price]| all.iter().any(|price| price.is_spot);
    let size_of = |all: &[&Price]| all.iter().map(|price| price.size).sum::<f64>();
    // The cheapest spot pool is the one that is reclaimed most.
    if has_spot(old) && has_spot(new) && size_of(new) > SMALLER * size_of(old) {
        return None;
    }
    let (tariff, least) = if old.iter().chain(new).all(|price| price.listed.is_some()) {
        (Tariff::Listed, min_saving)
    } else if has_spot(old) && new.iter().any(|price| !price.is_spot) {
        return None;
    } else {
        (Tariff::Estimated, min_saving.max(LEAST_ESTIMATED_SAVING))
    };
    let first = old.first()?;
    let sum = |all: &[&Price]| all.iter().map(|price| price.under(tariff, first)).sum::<Option<f64>>();
    let (before, after) = (sum(old)?, sum(new)?);
    (after < before && after <= before * (1.0 - least) + f64::EPSILON).then_some(before - after)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Such as `m5 4 spot 0.07`: a family, its vCPUs, and then a market and a price if it has them.
    fn price(text: &str) -> Price {
        let words: Vec<&str> = text.split(' ').collect();
        let (mut room, vcpus) = (Resources::default(), words[1].parse::<i64>().unwrap());
        room.set("cpu", vcpus * 1000);
        room.set("memory", vcpus << 32);
        Price::new(words[2..].iter().find_map(|word| word.parse().ok()), Some(words[0]), &room, words.contains(&"spot"))
    }

    #[test]
    fn a_move_has_to_pay_and_never_chases_a_spot_price() {
        for (old, new, pays) in [
            ("m5 4 0.2", "m5 4 spot 0.07", true),
            ("m5 4 0.2", "m6g 4 0.18", true),
            ("m5 4 0.2", "m5a 4 0.185", false),
            ("m5 4 spot 0.1", "m5a 4 spot 0.02", false),
            ("m5 4 spot 0.1", "m5 2 spot 0.05", true),
            ("m5 4 spot 0.1", "m5 2 spot 0.1", false),
            ("m5 2 spot 0.05,m5 2 0.1", "m5 4 spot 0.1", false),
            ("m5 4", "m5a 4 spot", true),
            ("m5 4 0.2", "m5 4 spot", true),
            ("m5 4", "m5 2", true),
            ("m5 4", "m5 8 spot", false),
            ("m5 4", "x1e 2", false),
            ("m5 16 spot", "m5 2", false),
        ] {
            let [before, after] = [old, new].map(|all| all.split(',').map(price).collect::<Vec<_>>());
            let gain = gain(&before.iter().collect::<Vec<_>>(), &after.iter().collect::<Vec<_>>(), 0.1);
            assert_eq!(gain.is_some(), pays, "{old} to {new}");
        }
    }
}
