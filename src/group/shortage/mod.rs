//! Which capacity AWS has lately been out of, and which groups have no other.
//!
//! A pool is a market, an instance type and a zone. A failed launch leaves marks, and a mark puts pools out.

mod quota;
mod reach;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use self::quota::Bucket;
use crate::model::{
    group::{Group, GroupName, Instance},
    hardware::{InstanceType, Market},
    launch::{Failure, Setback},
};

/// A member that shows this long after a failure was launched after it: AWS's lateness, and a read's lag.
const SURELY_LATER: Duration = Duration::from_secs(30);

/// Where a group's next instance could come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supply {
    pub markets: Vec<Market>,
    pub types: Vec<Arc<InstanceType>>,
    /// It launches into a placement group or dedicated hardware.
    pub is_placed: bool,
    pub uses_reservations: bool,
    pub caps_spot_price: bool,
}

impl Supply {
    /// If not, it neither learns from the pools nor teaches about them.
    fn shares_pools(&self) -> bool {
        !self.is_placed && !self.uses_reservations
    }
}

/// What one failure shows to be out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    Pool {
        market: Market,
        instance_type: Arc<str>,
        zone: Arc<str>,
    },
    /// In every zone. A smaller type may still fit in what is left.
    Quota {
        market: Market,
        bucket: Bucket,
        from_vcpus: u32,
    },
    /// Each launch of a group with a mixed policy is a fleet.
    Fleets,
    Subnet {
        id: Arc<str>,
        zone: Option<Arc<str>>,
    },
}

/// Why a group is out of capacity.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub failure: Failure,
    /// The group whose launch failed.
    pub seen_in: GroupName,
}

#[derive(Debug)]
struct Mark {
    cause: Shortage,
    at: Instant,
}

#[derive(Debug)]
pub struct Shortages {
    memory: Duration,
    marks: BTreeMap<Scope, Mark>,
    /// When a launch showed a marked pool to be open. The failure before it can still be read again.
    reopened: BTreeMap<Scope, Instant>,
}

impl Shortages {
    pub fn new(memory: Duration) -> Self {
        Self { memory, marks: BTreeMap::new(), reopened: BTreeMap::new() }
    }

    /// Returns whether anything is out that was not. Learning a setback twice changes nothing.
    pub fn learn(&mut self, group: &Group, supply: &Supply, setback: &Setback, now: Instant) -> bool {
        if now.saturating_duration_since(setback.at) >= self.memory {
            return false;
        }
        let mut is_news = false;
        for scope in reach::of(setback, group, supply) {
            if self.reopened.get(&scope).is_some_and(|at| *at >= setback.at + SURELY_LATER) {
                continue;
            }
            let cause = Shortage { failure: setback.failure.clone(), seen_in: group.name.clone() };
            let mark = self.marks.entry(scope).or_insert_with(|| {
                is_news = true;
                Mark { cause, at: setback.at }
            });
            mark.at = mark.at.max(setback.at);
        }
        is_news
    }

    /// A new member shows that its pool has capacity again. Returns whether that pool was out.
    pub fn note_launched(&mut self, supply: &Supply, member: &Instance, now: Instant) -> bool {
        let ([market], true) = (supply.markets.as_slice(), supply.shares_pools()) else { return false };
        let pool =
            Scope::Pool { market: *market, instance_type: member.instance_type.clone(), zone: member.zone.clone() };
        let is_over = self.marks.get(&pool).is_some_and(|mark| now >= mark.at + SURELY_LATER);
        if is_over {
            self.marks.remove(&pool);
            self.reopened.retain(|_, at| now.saturating_duration_since(*at) < self.memory);
            self.reopened.insert(pool, now);
        }
        is_over
    }

    /// Returns whether there were any.
    pub fn forget_old_marks(&mut self, now: Instant) -> bool {
        let before = self.marks.len();
        self.marks.retain(|_, mark| now.saturating_duration_since(mark.at) < self.memory);
        self.marks.len() < before
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.marks.values().map(|mark| mark.at).min()?.checked_add(self.memory)
    }

    pub fn is_empty(&self) -> bool {
        self.marks.is_empty()
    }

    /// Some if every pool that `group` has in `zones` is out.
    pub fn shortage_of(&self, group: &Group, supply: &Supply, zones: &[String]) -> Option<&Shortage> {
        Some(&self.marks_on(group, supply, zones)?.first()?.cause)
    }

    /// When the first of its pools opens again.
    pub fn out_of_capacity_until(&self, group: &Group, supply: &Supply, zones: &[String]) -> Option<Instant> {
        self.marks_on(group, supply, zones)?.iter().map(|mark| mark.at).min()?.checked_add(self.memory)
    }

    /// One for each pool. None if a pool has none.
    fn marks_on(&self, group: &Group, supply: &Supply, zones: &[String]) -> Option<Vec<&Mark>> {
        let mut marks = Vec::new();
        for zone in zones {
            let whole_zone = self.out_of_fleets(group).or_else(|| self.out_of_addresses(group, zone));
            for market in &supply.markets {
                for instance_type in &supply.types {
                    let pool = || self.out_of_capacity(*market, instance_type, zone).filter(|_| supply.shares_pools());
                    // A reservation counts against the quota from when it is made, so a launch into it takes no more.
                    let quota = || self.out_of_quota(*market, instance_type).filter(|_| !supply.uses_reservations);
                    marks.push(whole_zone.or_else(pool).or_else(quota)?);
                }
            }
        }
        Some(marks)
    }

    fn out_of_capacity(&self, market: Market, instance_type: &InstanceType, zone: &str) -> Option<&Mark> {
        self.marks.get(&Scope::Pool { market, instance_type: instance_type.name.as_str().into(), zone: zone.into() })
    }

    fn out_of_quota(&self, market: Market, instance_type: &InstanceType) -> Option<&Mark> {
        let buckets = [Bucket::of(&instance_type.name), Bucket::Type(instance_type.name.as_str().into())];
        buckets.into_iter().find_map(|bucket| {
            let quota = |from_vcpus| Scope::Quota { market, bucket: bucket.clone(), from_vcpus };
            Some(self.marks.range(quota(0)..=quota(instance_type.vcpus)).next()?.1)
        })
    }

    fn out_of_fleets(&self, group: &Group) -> Option<&Mark> {
        self.marks.get(&Scope::Fleets).filter(|_| group.mix.is_some())
    }

    /// A group does not say which zone each subnet is in. But each of its zones has one, so if no more are
    /// left than the zones with no full subnet need, the other zones have none left.
    fn out_of_addresses(&self, group: &Group, zone: &str) -> Option<&Mark> {
        let full: BTreeMap<&str, (Option<&str>, &Mark)> =
            group.subnets.iter().filter_map(|id| Some((id.as_str(), self.full_subnet(id)?))).collect();
        let here = |name: &str| full.values().find(|(known, _)| *known == Some(name)).map(|(_, mark)| *mark);
        let left = group.subnets.len() - full.len();
        if left == 0 {
            return full.values().next().map(|(_, mark)| *mark);
        }
        let untouched_zones = group.zones.iter().filter(|name| here(name).is_none()).count();
        here(zone).filter(|_| left <= untouched_zones)
    }

    fn full_subnet(&self, wanted: &str) -> Option<(Option<&str>, &Mark)> {
        let from = Scope::Subnet { id: wanted.into(), zone: None };
        let marks = self.marks.range(from..).map_while(|(scope, mark)| match scope {
            Scope::Subnet { id, zone } if **id == *wanted => Some((zone.as_deref(), mark)),
            _ => None,
        });
        // One that knows the zone sorts last.
        marks.last()
    }
}
