//! How far the cause of one failed launch reaches. AWS gives only a message, so that is what is read.

use std::sync::Arc;

use super::{Scope, Supply, quota::Bucket};
use crate::model::{
    group::Group,
    hardware::{InstanceType, Market},
    launch::{FailureCode, Quota, Setback},
};

/// Shortages that the group's own settings cause: a price cap, and a reservation that it must use.
const OWN_FAULTS: [&str; 2] = ["Spot request fulfillment price", "ReservationCapacityExceeded"];

pub fn of(setback: &Setback, group: &Group, supply: &Supply) -> Vec<Scope> {
    let message = &*setback.failure.message;
    let lower_case = message.to_ascii_lowercase();
    match setback.failure.code {
        _ if OWN_FAULTS.iter().any(|fragment| lower_case.contains(&fragment.to_ascii_lowercase())) => Vec::new(),
        // A fleet may say this of pools that are only too dear.
        _ if supply.caps_spot_price && message.contains("UnfulfillableCapacity") => Vec::new(),
        FailureCode::Capacity | FailureCode::Spot if supply.shares_pools() => pools(setback, group, supply),
        FailureCode::Quota => match setback.failure.quota() {
            Some(Quota::Fleets) => vec![Scope::Fleets],
            Some(quota @ (Quota::Vcpus | Quota::Instances)) => quotas(setback, supply, quota == Quota::Vcpus),
            // A group of the same type may not use those volumes or interfaces.
            Some(Quota::Other) | None => Vec::new(),
        },
        FailureCode::Addresses => subnet(setback, group).into_iter().collect(),
        _ => Vec::new(),
    }
}

fn pools(setback: &Setback, group: &Group, supply: &Supply) -> Vec<Scope> {
    let Some(market) = market(setback, supply) else { return Vec::new() };
    let named = named_type(setback, supply);
    let types = match named {
        Some(named) => vec![named],
        // A spot fleet fails only when none of its pools has anything.
        None if market == Market::Spot || supply.types.len() == 1 => supply.types.iter().map(Arc::as_ref).collect(),
        None => Vec::new(),
    };
    let every_zone = || group.zones.iter().map(|zone| Arc::from(zone.as_str())).collect();
    let zones: Vec<Arc<str>> = match &setback.zone {
        Some(_) if setback.is_final && named.is_none() && market == Market::Spot => every_zone(),
        Some(zone) => vec![zone.clone()],
        None if setback.is_final || group.zones.len() == 1 || (group.mix.is_some() && named.is_none()) => every_zone(),
        None => Vec::new(),
    };
    let pool = |known: &InstanceType, zone: &Arc<str>| Scope::Pool {
        market,
        instance_type: known.name.as_str().into(),
        zone: zone.clone(),
    };
    types.into_iter().flat_map(|known| zones.iter().map(move |zone| pool(known, zone))).collect()
}

fn quotas(setback: &Setback, supply: &Supply, counts_vcpus: bool) -> Vec<Scope> {
    let Some(market) = market(setback, supply) else { return Vec::new() };
    let tried: Vec<&InstanceType> = match named_type(setback, supply) {
        Some(named) => vec![named],
        None => supply.types.iter().map(Arc::as_ref).collect(),
    };
    let is_one_bucket = tried.windows(2).all(|pair| Bucket::of(&pair[0].name) == Bucket::of(&pair[1].name));
    // With several buckets there is no telling which one is full, only that these types do not launch.
    let spreads = is_one_bucket && counts_vcpus;
    let quota = |known: &InstanceType| Scope::Quota {
        market,
        bucket: if spreads { Bucket::of(&known.name) } else { Bucket::Type(known.name.as_str().into()) },
        from_vcpus: known.vcpus,
    };
    tried.into_iter().map(quota).collect()
}

fn subnet(setback: &Setback, group: &Group) -> Option<Scope> {
    let named = words(setback).find(|word| word.starts_with("subnet-"));
    let id = named.or_else(|| only(&group.subnets))?;
    Some(Scope::Subnet { id: id.into(), zone: setback.zone.clone().or_else(|| only(&group.zones).map(Arc::from)) })
}

/// None for capacity blocks, which are the group's own, and where the message does not tell which of two it was.
fn market(setback: &Setback, supply: &Supply) -> Option<Market> {
    let says = |text| setback.failure.message.contains(text);
    match supply.markets.as_slice() {
        [Market::CapacityBlock] => None,
        _ if says("launch On-Demand") => Some(Market::OnDemand),
        _ if says("Spot") || says("spot") => Some(Market::Spot),
        [only] => Some(*only),
        _ => None,
    }
}

fn named_type<'a>(setback: &Setback, supply: &'a Supply) -> Option<&'a InstanceType> {
    let mut names = setback.instance_type.as_deref().into_iter().chain(words(setback));
    names.find_map(|name| supply.types.iter().find(|known| known.name == name)).map(Arc::as_ref)
}

fn words(setback: &Setback) -> impl Iterator<Item = &str> {
    let is_a_gap = |c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-';
    setback.failure.message.split(is_a_gap).map(|word| word.trim_end_matches('.'))
}

fn only(names: &[String]) -> Option<&str> {
    if let [name] = names { Some(name) } else { None }
}
