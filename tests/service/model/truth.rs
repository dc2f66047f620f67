//! The group as it really is, and who is to blame for each unit that does not fit its desired capacity.
//!
//! AWS launches only while the group is short, so every unit of surplus has one cause. It is blamed on that cause
//! until it is gone, and no longer: an excuse covers as many units as it made, once.

use std::collections::BTreeMap;

use asg_provider::testkit::fleet::group::{Group, Instance, InstanceId};
use tokio::time::Instant;

pub struct Truth {
    pub desired: u32,
    /// From AWS's decision to launch them, until they go out of service.
    pub machines: BTreeMap<InstanceId, Machine>,
    /// The weights of those that have gone, and when they did.
    pub gone: BTreeMap<InstanceId, (u32, Instant)>,
    /// Surplus that another writer made, or a large instance that overshot.
    theirs: u32,
    pub debts: Vec<Debt>,
}

#[derive(Clone, Copy)]
pub struct Machine {
    pub weight: u32,
    pub shown: Option<Instant>,
    pub listed: Option<Instant>,
    pub in_service: Option<Instant>,
}

/// Surplus that a write of ours made.
#[derive(Clone, Copy, Debug)]
pub struct Debt {
    pub units: u32,
    pub cause: Cause,
    pub at: Instant,
    pub is_guarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// We lowered the group past a launch. It has the start of the call that asked for that.
    LateLaunch(Instant),
    Overwrite,
    CountedTwice,
    /// We launched in a zone, and AWS did not raise the desired capacity for it.
    UncoveredLaunch,
}

impl Truth {
    pub fn of(group: &Group, long_ago: Instant) -> Self {
        let old = Some(long_ago);
        let machine =
            |instance: &Instance| Machine { weight: weight_of(instance), shown: old, listed: old, in_service: old };
        let machines = group.instances.iter().map(|instance| (instance.id.clone(), machine(instance))).collect();
        Self { desired: group.desired, machines, gone: BTreeMap::new(), theirs: 0, debts: Vec::new() }
    }

    pub fn units(&self, counts: impl Fn(&Machine) -> bool) -> u32 {
        self.machines.values().filter(|machine| counts(machine)).map(|machine| machine.weight).sum()
    }

    /// Whether AWS has a reason to pick a victim now, and a write of ours that is guarded gave it.
    pub fn lacks_room(&self) -> bool {
        let unguarded: u32 = self.debts.iter().filter(|debt| !debt.is_guarded).map(|debt| debt.units).sum();
        self.units(|machine| machine.listed.is_some()) > self.desired + self.theirs + unguarded
    }

    pub fn launch(&mut self, instance: &Instance) {
        let machine = Machine { weight: weight_of(instance), shown: None, listed: None, in_service: None };
        self.machines.insert(instance.id.clone(), machine);
        self.balance(None);
    }

    /// What overshoots the maximum, no write of ours could have covered.
    pub fn launch_in_zone(&mut self, instances: &[Instance], desired: u32, max: u32, debt: Debt) {
        let coverable = (self.desired + instances.iter().map(weight_of).sum::<u32>()).min(max).max(desired);
        self.desired = coverable;
        for instance in instances {
            self.launch(instance);
        }
        self.desired = desired;
        self.balance(Some(debt));
    }

    pub fn set_by_another(&mut self, desired: u32) {
        self.desired = desired;
        self.debts.clear();
        self.theirs = 0;
        self.balance(None);
    }

    pub fn remove(&mut self, id: &InstanceId, now: Instant) {
        if let Some(machine) = self.machines.remove(id) {
            self.gone.insert(id.clone(), (machine.weight, now));
        }
    }

    /// The debt that a victim of this weight dies of, or None if AWS would have taken it anyway.
    pub fn blame_for(&mut self, weight: u32) -> Option<Debt> {
        if self.theirs >= weight {
            self.theirs -= weight;
            return None;
        }
        self.debts.iter().find(|debt| !debt.is_guarded).or(self.debts.last()).copied()
    }

    /// Blames new surplus on `debt`, or on others if there is none. Surplus that has gone pays guarded debts first.
    pub fn balance(&mut self, debt: Option<Debt>) {
        let surplus = self.units(|_| true).saturating_sub(self.desired);
        let blamed = self.theirs + self.debts.iter().map(|debt| debt.units).sum::<u32>();
        match debt {
            _ if surplus <= blamed => {}
            Some(debt) => self.debts.push(Debt { units: surplus - blamed, ..debt }),
            None => self.theirs += surplus - blamed,
        }
        let mut paid = blamed.saturating_sub(surplus);
        self.debts.sort_by_key(|debt| !debt.is_guarded);
        for units in self.debts.iter_mut().map(|debt| &mut debt.units).chain([&mut self.theirs]) {
            let share = paid.min(*units);
            *units -= share;
            paid -= share;
        }
        self.debts.retain(|debt| debt.units > 0);
    }
}

pub fn weight_of(instance: &Instance) -> u32 {
    instance.weight.unwrap_or(1)
}
