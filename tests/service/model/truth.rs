//! The group as it really is, and who is to blame for each unit that does not fit its desired capacity.
//!
//! AWS launches only while the group is short, or to replace a member, which then no longer counts. So every unit of
//! surplus has one cause. It is blamed on that cause until it is gone, and no longer.

use std::collections::{BTreeMap, VecDeque};

use asg_provider::testkit::model::group::{Group, Instance, InstanceId};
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
    /// For each unit of our debts that AWS could end an instance for: since when. The oldest is made good first.
    pub exposed: VecDeque<Instant>,
}

#[derive(Clone)]
pub struct Machine {
    pub weight: u32,
    pub shown: Option<Instant>,
    pub listed: Option<Instant>,
    pub in_service: Option<Instant>,
    /// AWS has launched this one for it, and is going to terminate it.
    pub successor: Option<InstanceId>,
}

/// Surplus that a write of ours made.
#[derive(Clone, Copy, Debug)]
pub struct Debt {
    pub units: u32,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// We lowered the group past a launch. It has the start of the call that asked for that.
    LateLaunch(Instant),
    /// The same, by the lowering that ends a write-off.
    LastLowering,
    Overwrite,
    /// We terminated an instance that AWS was terminating or replacing already.
    CountedTwice,
    /// We launched in a zone, and AWS did not raise the desired capacity for it.
    UncoveredLaunch,
}

impl Truth {
    pub fn of(group: &Group, long_ago: Instant) -> Self {
        let old = Some(long_ago);
        let machine =
            |instance: &Instance| Machine { shown: old, listed: old, in_service: old, ..Machine::of(instance) };
        let machines = group.instances.iter().map(|instance| (instance.id.clone(), machine(instance))).collect();
        Self {
            desired: group.desired,
            machines,
            gone: BTreeMap::new(),
            theirs: 0,
            debts: Vec::new(),
            exposed: VecDeque::new(),
        }
    }

    /// Of the machines that count towards the desired capacity.
    pub fn units(&self, counts: impl Fn(&Machine) -> bool) -> u32 {
        self.all_units(|machine| machine.successor.is_none() && counts(machine))
    }

    /// With those that AWS is replacing.
    pub fn all_units(&self, counts: impl Fn(&Machine) -> bool) -> u32 {
        self.machines.values().filter(|machine| counts(machine)).map(|machine| machine.weight).sum()
    }

    pub fn lightest(&self) -> u32 {
        self.machines
            .values()
            .filter(|machine| machine.listed.is_some())
            .map(|machine| machine.weight)
            .min()
            .unwrap_or(1)
    }

    /// To be called after each change.
    pub fn follow_exposure(&mut self, now: Instant) {
        let ours = self.units(|machine| machine.listed.is_some()).saturating_sub(self.desired + self.theirs);
        let units = if ours >= self.lightest() { ours as usize } else { 0 };
        self.exposed.drain(..self.exposed.len().saturating_sub(units));
        self.exposed.resize(units, now);
    }

    pub fn launch(&mut self, instance: &Instance) {
        self.machines.insert(instance.id.clone(), Machine::of(instance));
        self.balance(None);
    }

    pub fn launch_successor(&mut self, old: &InstanceId, new: &Instance) {
        self.machines.get_mut(old).unwrap().successor = Some(new.id.clone());
        self.launch(new);
    }

    /// What overshoots the maximum, no write of ours could have covered.
    pub fn launch_in_zone(&mut self, instances: &[Instance], desired: u32, max: u32, cause: Cause) {
        let coverable = (self.desired + instances.iter().map(weight_of).sum::<u32>()).min(max).max(desired);
        self.desired = coverable;
        for instance in instances {
            self.launch(instance);
        }
        self.desired = desired;
        self.balance(Some(cause));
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
        for machine in self.machines.values_mut() {
            machine.successor.take_if(|successor| successor == id);
        }
    }

    /// The debt that a victim of this weight dies of, or None if AWS would have taken it anyway.
    pub fn blame_for(&mut self, weight: u32) -> Option<Debt> {
        if self.theirs >= weight {
            self.theirs -= weight;
            return None;
        }
        self.debts.first().copied()
    }

    /// Blames new surplus on `cause`, or on others if there is none. Surplus that has gone pays our oldest debt first.
    pub fn balance(&mut self, cause: Option<Cause>) {
        let surplus = self.units(|_| true).saturating_sub(self.desired);
        let blamed = self.theirs + self.debts.iter().map(|debt| debt.units).sum::<u32>();
        match cause {
            _ if surplus <= blamed => {}
            Some(cause) => self.debts.push(Debt { units: surplus - blamed, cause }),
            None => self.theirs += surplus - blamed,
        }
        let mut paid = blamed.saturating_sub(surplus);
        for units in self.debts.iter_mut().map(|debt| &mut debt.units).chain([&mut self.theirs]) {
            let share = paid.min(*units);
            *units -= share;
            paid -= share;
        }
        self.debts.retain(|debt| debt.units > 0);
    }
}

impl Machine {
    fn of(instance: &Instance) -> Self {
        Self { weight: weight_of(instance), shown: None, listed: None, in_service: None, successor: None }
    }
}

pub fn weight_of(instance: &Instance) -> u32 {
    instance.weight.unwrap_or(1)
}
