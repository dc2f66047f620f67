//! The simulated groups, and what Auto Scaling does with them by itself.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::fleet::{
    cloud::ErrorKind,
    group::{Group, GroupName, Instance, InstanceId, Lifecycle},
    launch::{Launch, Outcome},
    ledger::UNCONFIRMED_FOR,
    sizing::{KnownTypes, weight},
};

/// A launch takes this many steps from being wanted to running.
const STEPS_TO_SETTLE: u32 = 4;
const MAX_LAUNCHES_PER_STEP: u64 = 500;
const KEPT_ENDED_LAUNCHES: usize = 50;
const KEPT_RECORDS: usize = 1_000;

type Answer = Result<(), (ErrorKind, String)>;

pub struct World {
    groups: BTreeMap<GroupName, SimGroup>,
    pace: Option<Duration>,
    epoch: (Instant, Timestamp),
    launched: u64,
    /// The latest of what has happened, for tests to judge.
    pub log: VecDeque<Record>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Resized {
        group: GroupName,
        from: u32,
        to: u32,
        /// Units that were running or launching at that moment.
        committed: u64,
        quiet_for: Duration,
    },
    Terminated(InstanceId),
    /// AWS chose this instance itself, because the desired capacity was too low for it.
    ScaledIn(GroupName, Instance),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub group: Group,
    pub launches: Vec<Launch>,
}

pub struct SimGroup {
    pub now: Snapshot,
    /// Every launch fails with this message.
    pub failure: Option<Arc<str>>,
    /// Earlier states, each with the time at which it ended.
    past: VecDeque<(Instant, Snapshot)>,
    stepped: Instant,
    disturbed: Option<Instant>,
}

impl SimGroup {
    pub fn as_of(&self, at: Instant) -> &Snapshot {
        self.past.iter().find(|(ended, _)| at < *ended).map_or(&self.now, |(_, snapshot)| snapshot)
    }

    /// How long ago a launch began or someone else changed the group.
    pub fn quiet_for(&self) -> Duration {
        self.disturbed.map_or(Duration::MAX, |at| at.elapsed())
    }

    pub fn live_units(&self) -> u64 {
        self.now.group.live().map(|instance| self.weight(instance)).sum()
    }

    /// What is running, and what is launching and not listed yet.
    pub fn committed_units(&self) -> u64 {
        let unlisted =
            self.now.launches.iter().filter(|launch| launch.outcome == Outcome::UnderWay && launch.instance.is_none());
        self.live_units() + unlisted.count() as u64 * u64::from(self.next_instance(0).weight.unwrap_or(1))
    }

    fn weight(&self, instance: &Instance) -> u64 {
        weight(&self.now.group, instance, &KnownTypes::default())
    }

    fn edit<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let (before, now) = (self.now.clone(), Instant::now());
        let result = change(self);
        self.past.retain(|(ended, _)| now - *ended < UNCONFIRMED_FOR);
        if before != self.now {
            self.past.push_back((now, before));
        }
        result
    }

    fn next_instance(&self, number: u64) -> Instance {
        let group = &self.now.group;
        let first = group.overrides().first();
        let like_a_member = group.instances.first().map(|member| Arc::clone(&member.instance_type));
        Instance {
            id: format!("i-0f{number:015x}").into(),
            zone: group
                .zones
                .iter()
                .cycle()
                .nth(number as usize % group.zones.len().max(1))
                .map_or("", String::as_str)
                .into(),
            instance_type: first
                .and_then(|entry| entry.instance_type.as_deref())
                .map(Arc::from)
                .or(like_a_member)
                .unwrap_or_default(),
            state: Lifecycle::Pending,
            weight: first.and_then(|entry| entry.weight),
            ..Instance::default()
        }
    }

    fn finish_transitions(&mut self, now: Timestamp, serial: &mut u64) {
        self.now.group.instances.retain(|instance| instance.state != Lifecycle::Terminating);
        for instance in self.now.group.instances.iter_mut().filter(|instance| instance.state == Lifecycle::Pending) {
            instance.state = Lifecycle::Running;
        }
        let mut launches = std::mem::take(&mut self.now.launches);
        for launch in launches.iter_mut().filter(|launch| launch.outcome == Outcome::UnderWay) {
            if launch.instance.is_some() {
                (launch.outcome, launch.at) = (Outcome::Succeeded, now);
            } else {
                *serial += 1;
                let instance = self.next_instance(*serial);
                launch.instance = Some(instance.id.clone());
                self.now.group.instances.push(instance);
            }
        }
        launches.sort_by_key(|launch| (launch.outcome != Outcome::UnderWay, std::cmp::Reverse(launch.at)));
        launches.truncate(
            launches.iter().filter(|launch| launch.outcome == Outcome::UnderWay).count() + KEPT_ENDED_LAUNCHES,
        );
        self.now.launches = launches;
    }

    fn begin_launches(&mut self, now: Timestamp) {
        let lacking = u64::from(self.now.group.desired).saturating_sub(self.committed_units());
        if lacking == 0 || self.now.group.growth_blocker().is_some() {
            return;
        }
        let (outcome, count) = if let Some(message) = &self.failure {
            (Outcome::Failed(Arc::clone(message)), 1)
        } else {
            self.disturbed = Some(Instant::now());
            (Outcome::UnderWay, lacking.div_ceil(self.next_instance(0).weight.unwrap_or(1).max(1).into()))
        };
        let launch = Launch { at: now, instance: None, outcome };
        self.now.launches.splice(0..0, std::iter::repeat_n(launch, count.min(MAX_LAUNCHES_PER_STEP) as usize));
    }

    /// Takes the oldest first, as AWS's default policy roughly does.
    fn scale_in(&mut self) -> Vec<Instance> {
        let mut surplus = self.live_units().saturating_sub(self.now.group.desired.into());
        let mut victims = Vec::new();
        for instance in self.now.group.live().filter(|instance| !instance.protected) {
            if let Some(rest) = surplus.checked_sub(self.weight(instance)) {
                surplus = rest;
                victims.push(instance.clone());
            }
        }
        for instance in self.now.group.instances.iter_mut().filter(|instance| victims.contains(instance)) {
            instance.state = Lifecycle::Terminating;
        }
        victims
    }
}

impl World {
    pub fn new(groups: Vec<Group>, failures: &BTreeMap<String, String>, pace: Option<Duration>) -> Self {
        let epoch = (Instant::now(), Timestamp::now());
        let mut world = Self { groups: BTreeMap::new(), pace, epoch, launched: 0, log: VecDeque::new() };
        for group in groups {
            let failure = failures.get(&*group.name).map(|message| Arc::from(message.as_str()));
            let added = world.add(group);
            added.failure = failure;
            if added.failure.is_some() {
                added.begin_launches(epoch.1);
            }
        }
        world
    }

    /// Follows tokio's clock, so that it stands still when that is paused.
    pub fn now(&self) -> Timestamp {
        self.epoch.1.checked_add(self.epoch.0.elapsed()).unwrap_or(Timestamp::MAX)
    }

    pub fn names(&self) -> Vec<GroupName> {
        self.groups.keys().cloned().collect()
    }

    pub fn add(&mut self, group: Group) -> &mut SimGroup {
        let name = group.name.clone();
        let now = Snapshot { group, launches: Vec::new() };
        self.groups.remove(&name);
        self.groups.entry(name).or_insert(SimGroup {
            now,
            failure: None,
            past: VecDeque::new(),
            stepped: Instant::now(),
            disturbed: None,
        })
    }

    pub fn remove(&mut self, name: &str) {
        self.groups.remove(name);
    }

    /// The group, after the steps that have come due.
    pub fn current(&mut self, name: &str) -> Option<&SimGroup> {
        let idle = self.groups.get(name)?.stepped.elapsed();
        let due = self.pace.map_or(0, |pace| idle.div_duration_f64(pace) as u32);
        for _ in 0..due.min(STEPS_TO_SETTLE) {
            self.step(name);
        }
        self.groups.get(name)
    }

    /// A change by someone other than us.
    pub fn disturb(&mut self, name: &str, change: impl FnOnce(&mut SimGroup)) {
        if let Some(group) = self.groups.get_mut(name) {
            group.edit(change);
            group.disturbed = Some(Instant::now());
        }
    }

    pub fn step(&mut self, name: &str) {
        let now = self.now();
        let Some(group) = self.groups.get_mut(name) else { return };
        group.stepped = Instant::now();
        let victims = group.edit(|group| {
            group.finish_transitions(now, &mut self.launched);
            group.begin_launches(now);
            group.scale_in()
        });
        for victim in victims {
            self.record(Record::ScaledIn(name.into(), victim));
        }
    }

    pub(super) fn launch_at_once(&mut self) {
        let now = self.now();
        for group in self.groups.values_mut() {
            group.edit(|group| {
                group.begin_launches(now);
                group.finish_transitions(now, &mut self.launched);
            });
        }
    }

    pub(super) fn set_desired(&mut self, name: &str, to: u32) -> Answer {
        let group = self.group_mut(name)?;
        let Group { min, max, desired: from, .. } = group.now.group;
        if !(min..=max).contains(&to) {
            return Err((ErrorKind::Rejected, format!("New SetDesiredCapacity value {to} is outside {min}..{max}")));
        }
        let quiet_for = group.quiet_for();
        let record = Record::Resized { group: name.into(), from, to, committed: group.committed_units(), quiet_for };
        group.edit(|group| group.now.group.desired = to);
        self.record(record);
        Ok(())
    }

    /// Counts down again for an instance that is already terminating.
    pub(super) fn terminate(&mut self, id: &str) -> Answer {
        let found =
            self.groups.values_mut().find_map(|group| Some((group.weight(group.now.group.instance(id)?), group)));
        let (units, group) =
            found.ok_or_else(|| (ErrorKind::NotFound, format!("No managed instance found for instance ID: {id}")))?;
        let desired = u64::from(group.now.group.desired).saturating_sub(units) as u32;
        if desired < group.now.group.min {
            return Err((
                ErrorKind::Rejected,
                "Terminating instance without replacement will violate group's min size constraint".into(),
            ));
        }
        group.edit(|group| {
            group.now.group.desired = desired;
            for instance in group.now.group.instances.iter_mut().filter(|instance| &*instance.id == id) {
                instance.state = Lifecycle::Terminating;
            }
        });
        self.record(Record::Terminated(id.into()));
        Ok(())
    }

    pub(super) fn protect(&mut self, name: &str, ids: &[InstanceId]) -> Answer {
        self.group_mut(name)?.edit(|group| {
            for instance in group.now.group.instances.iter_mut().filter(|instance| ids.contains(&instance.id)) {
                instance.protected = true;
            }
        });
        Ok(())
    }

    fn group_mut(&mut self, name: &str) -> Result<&mut SimGroup, (ErrorKind, String)> {
        self.groups.get_mut(name).ok_or_else(|| (ErrorKind::NotFound, "AutoScalingGroup name not found".into()))
    }

    fn record(&mut self, record: Record) {
        if self.log.len() == KEPT_RECORDS {
            self.log.pop_front();
        }
        self.log.push_back(record);
    }
}
