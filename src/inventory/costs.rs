//! What the instances that run cost, each at its own type, market and zone. Pure.

use std::{collections::HashMap, sync::Arc};

use crate::{
    model::{
        group::{Instance, InstanceId, Lifecycle},
        hardware::{Market, Product, SpotPrices},
        static_types,
    },
    template::config::Config,
    view::GroupView,
};

/// All the prices that are known, as of the last load.
#[derive(Clone, Default)]
pub struct PriceList {
    pub on_demand: HashMap<Product, Arc<f64>>,
    pub spot: HashMap<Product, Arc<SpotPrices>>,
    /// Of the members of groups that buy from both markets.
    pub markets: HashMap<InstanceId, Market>,
}

/// One that is terminating is free, unless a hook holds it.
pub fn billed(view: &GroupView) -> impl Iterator<Item = &Instance> {
    view.instances().filter(|each| each.state != Lifecycle::Terminating || each.waits_for_hook || each.retained)
}

pub fn product_of(view: &GroupView, instance: &Instance) -> Product {
    Product { instance_type: instance.instance_type.to_string(), windows: view.description.built.windows }
}

impl PriceList {
    /// None if any instance's price is unknown.
    pub fn of_group(&self, view: &GroupView, config: &Config) -> Option<f64> {
        billed(view).try_fold(0.0, |sum, instance| Some(sum + self.of_instance(view, instance, config)?))
    }

    pub fn of_instance(&self, view: &GroupView, instance: &Instance, config: &Config) -> Option<f64> {
        let product = product_of(view, instance);
        let on_demand = || self.on_demand(&product, config);
        let spot = || self.spot.get(&product)?.get(&*instance.zone).copied();
        config.price_of(view.name()).or_else(|| {
            match view.only_market().or_else(|| self.markets.get(&instance.id).copied()) {
                Some(Market::OnDemand) => on_demand(),
                Some(Market::Spot) => spot(),
                Some(Market::CapacityBlock) => None,
                None => {
                    let share = on_demand_share(view);
                    let part =
                        |share: f64, price: Option<f64>| if share > 0.0 { Some(share * price?) } else { Some(0.0) };
                    Some(part(share, on_demand())? + part(1.0 - share, spot())?)
                }
            }
        })
    }

    /// By vCPUs. None if nothing runs.
    pub fn spot_share(&self, groups: &[Arc<GroupView>]) -> Option<f64> {
        let (mut spot, mut all) = (0.0, 0.0);
        for (view, instance) in groups.iter().flat_map(|view| billed(view).map(move |instance| (view, instance))) {
            let launched = view.description.supply.types.iter().find(|each| *each.name == *instance.instance_type);
            let vcpus =
                launched.map(|each| each.vcpus).or_else(|| Some(static_types::find(&instance.instance_type)?.vcpus));
            let market = view.only_market().or_else(|| self.markets.get(&instance.id).copied());
            let share = market.map_or_else(|| 1.0 - on_demand_share(view), |market| f64::from(market == Market::Spot));
            spot += share * f64::from(vcpus.unwrap_or(1));
            all += f64::from(vcpus.unwrap_or(1));
        }
        (all > 0.0).then(|| spot / all)
    }

    pub fn on_demand(&self, product: &Product, config: &Config) -> Option<f64> {
        let configured = config.prices.get(&product.instance_type).map(|price| price.0);
        configured.or_else(|| self.on_demand.get(product).map(|price| **price))
    }
}

/// As the group's policy has it at its size: the base, and then the percentage, rounded up.
fn on_demand_share(view: &GroupView) -> f64 {
    let (Some(mix), size) = (&view.group.mix, u64::from(view.group.desired.max(1))) else { return 1.0 };
    let base = u64::from(mix.on_demand_base).min(size);
    (base + ((size - base) * u64::from(mix.on_demand_percent.min(100))).div_ceil(100)) as f64 / size as f64
}
