//! The simulated groups, their clock, and what our writes do to them.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    activities::Cause,
    conditions::Conditions,
    fixture::Fixture,
    group::{Fact, SimGroup, Tick},
};
use crate::model::{
    activity::Activity,
    cloud_error::ErrorKind,
    group::{Group, GroupName, Instance, InstanceId, Lifecycle},
    launch::{Launches, ZoneLaunch, ZoneLaunched},
};

/// A group that nobody has looked at for longer than this many steps takes only the last of them.
const MAX_STEPS_AT_ONCE: u32 = 240;
const KEPT_RECORDS: usize = 1_000;

type Answer = Result<(), (ErrorKind, String)>;

pub struct World {
    pub conditions: Conditions,
    /// The latest of our writes and of AWS's own terminations, for tests to judge.
    pub log: VecDeque<Record>,
    groups: BTreeMap<GroupName, SimGroup>,
    pace: Option<Duration>,
    epoch: (Instant, Timestamp),
    launched: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Resized {
        group: GroupName,
        from: u32,
        to: u32,
    },
    Terminated(InstanceId),
    /// AWS chose this instance itself, because the desired capacity was too low for it.
    ScaledIn(GroupName, Instance),
}

impl World {
    /// Takes the fixture's groups.
    pub fn new(fixture: &mut Fixture, pace: Option<Duration>) -> Self {
        let (epoch, conditions) = ((Instant::now(), Timestamp::now()), Conditions::default());
        let mut world = Self { conditions, log: VecDeque::new(), groups: BTreeMap::new(), pace, epoch, launched: 0 };
        for group in std::mem::take(&mut fixture.groups) {
            let name = group.name.clone();
            let failure = fixture.launch_failures.get(&*name).map(|message| Arc::from(message.as_str()));
            let tries = if failure.is_some() { group.zones.len().max(1) } else { 0 };
            let launch = fixture.launch_specs.iter().find(|entry| group.launch.as_ref() == Some(&entry.source));
            let has_versions = group.instances.iter().any(|member| member.launched_from.is_some());
            let added = world.add(group);
            added.launches_from = launch.filter(|_| has_versions).map(|entry| Arc::new(entry.resolved()));
            added.failure = failure;
            added.usual_type = launch.and_then(|entry| entry.spec.instance_type.as_deref()).map(Arc::from);
            // A fixture's failing group has been failing for a while, in each of its zones.
            for _ in 0..tries {
                world.on_tick(&name, epoch.0, SimGroup::begin_launches);
            }
        }
        world
    }

    /// AWS's clock. It follows tokio's, so that it stands still when that is paused.
    pub fn clock_at(&self, at: Instant) -> Timestamp {
        let ours = self.epoch.1.checked_add(at - self.epoch.0);
        ours.and_then(|time| time.checked_add(self.conditions.skew)).unwrap_or(Timestamp::MAX)
    }

    pub fn names(&self) -> Vec<GroupName> {
        self.groups.keys().cloned().collect()
    }

    pub fn add(&mut self, group: Group) -> &mut SimGroup {
        self.groups.remove(&group.name);
        self.groups.entry(group.name.clone()).or_insert(SimGroup::new(group))
    }

    pub fn remove(&mut self, name: &str) {
        self.groups.remove(name);
    }

    /// The group, after the steps that have come due.
    pub fn current(&mut self, name: &str) -> Option<&SimGroup> {
        if let Some(pace) = self.pace {
            let stepped = self.groups.get(name)?.stepped;
            let due = stepped.elapsed().div_duration_f64(pace) as u32;
            for number in due.saturating_sub(MAX_STEPS_AT_ONCE)..due {
                if self.groups.get(name)?.is_at_rest() {
                    break;
                }
                self.step_at(name, stepped + pace * (number + 1));
            }
            self.groups.get_mut(name)?.stepped = stepped + pace * due;
        }
        self.groups.get(name)
    }

    pub fn activities(&mut self, name: &str) -> Vec<Activity> {
        self.current(name);
        self.groups.get(name).map(|group| group.activities(|at| self.clock_at(at))).unwrap_or_default()
    }

    /// As a read of the moment `shown` has them.
    pub(super) fn launches(&mut self, name: &str, shown: Instant) -> Launches {
        self.current(name);
        let group = self.groups.get(name);
        Launches {
            answered: self.clock_at(Instant::now()),
            list: group.map(|group| group.as_of(shown).launches.clone()).unwrap_or_default(),
            terminations: group.map(|group| group.endings.as_of(shown, |at| self.clock_at(at))).unwrap_or_default(),
        }
    }

    /// A change by someone other than us.
    pub fn disturb(&mut self, name: &str, change: impl FnOnce(&mut SimGroup)) {
        if let Ok(group) = self.current_mut(name) {
            group.edit(Instant::now(), change);
        }
    }

    /// As [`Self::disturb`], for an event that is dated by AWS's clock.
    pub fn announce(&mut self, name: &str, change: impl FnOnce(&mut SimGroup, Timestamp)) {
        let clock = self.clock_at(Instant::now());
        self.disturb(name, |group| change(group, clock));
    }

    /// `visit` must leave alone what reads of a group show.
    pub(super) fn each_group(&mut self, mut visit: impl FnMut(&mut SimGroup)) {
        for name in self.names() {
            if let Ok(group) = self.current_mut(&name) {
                visit(group);
            }
        }
    }

    /// Each instance of the group that is booting fails, and goes.
    pub fn fail_booting(&mut self, name: &str, message: &str) {
        let clock = self.clock_at(Instant::now());
        self.disturb(name, |group| group.fail_booting(message, clock));
    }

    /// AWS takes no step of its own in the group for that long.
    pub fn hold_still(&mut self, name: &str, time: Duration) {
        if let Ok(group) = self.current_mut(name) {
            group.stepped += time;
        }
    }

    /// What has happened in the group since the last call, if it is traced.
    pub fn take_trace(&mut self, name: &str) -> Vec<(Instant, Fact)> {
        self.current_mut(name).ok().and_then(|group| group.trace.as_mut().map(std::mem::take)).unwrap_or_default()
    }

    pub fn step(&mut self, name: &str) {
        self.step_at(name, Instant::now());
    }

    fn step_at(&mut self, name: &str, at: Instant) {
        for victim in self.on_tick(name, at, SimGroup::step).unwrap_or_default() {
            self.record(Record::ScaledIn(name.into(), victim));
        }
    }

    fn on_tick<T>(
        &mut self,
        name: &str,
        at: Instant,
        act: impl FnOnce(&mut SimGroup, &mut Tick<'_>) -> T,
    ) -> Option<T> {
        let mut tick = Tick { at, clock: self.clock_at(at), conditions: &self.conditions, serial: &mut self.launched };
        Some(self.groups.get_mut(name)?.edit(at, |group| act(group, &mut tick)))
    }

    pub(super) fn launch_at_once(&mut self) {
        for name in self.names() {
            self.current(&name);
            self.on_tick(&name, Instant::now(), |group, tick| {
                group.begin_launches(tick);
                group.finish_transitions(tick);
            });
        }
    }

    pub(super) fn set_desired(&mut self, name: &str, to: u32) -> Answer {
        let (group, now) = (self.current_mut(name)?, Instant::now());
        let Group { min, max, desired: from, .. } = group.now.group;
        if !(min..=max).contains(&to) {
            return Err((ErrorKind::Rejected, format!("New SetDesiredCapacity value {to} is outside {min}..{max}")));
        }
        group.edit(now, |group| group.now.group.desired = to);
        group.note(now, Fact::Resized(to));
        self.record(Record::Resized { group: name.into(), from, to });
        Ok(())
    }

    pub(super) fn launch(&mut self, name: &str, launch: &ZoneLaunch) -> Result<ZoneLaunched, (ErrorKind, String)> {
        self.current_mut(name)?;
        let answer = self.on_tick(name, Instant::now(), |group, tick| group.launch_in_zone(launch, tick));
        answer.unwrap_or_else(|| Err((ErrorKind::NotFound, "AutoScalingGroup name not found".into())))
    }

    /// The group that lists the instance, if any does.
    fn group_of(&self, id: &str) -> Option<GroupName> {
        self.groups.iter().find(|(_, group)| group.now.group.instance(id).is_some()).map(|(name, _)| name.clone())
    }

    /// Counts down again for an instance that is already terminating.
    pub(super) fn terminate(&mut self, id: &InstanceId, decrements: bool) -> Answer {
        let missing = || (ErrorKind::NotFound, format!("No managed instance found for instance ID: {id}"));
        let name = self.group_of(id).ok_or_else(missing)?;
        let (group, now) = (self.current_mut(&name).map_err(|_| missing())?, Instant::now());
        let instance = group.now.group.instance(id).ok_or_else(missing)?;
        if instance.state == Lifecycle::Pending || group.busy.contains(id) {
            return Err((ErrorKind::Busy, "Scaling activity is in progress and blocks this action".into()));
        }
        let desired = group.now.group.desired.saturating_sub(if decrements { group.weight(instance) } else { 0 });
        if desired < group.now.group.min {
            let message = "Terminating instance without replacement will violate group's min size constraint";
            return Err((ErrorKind::Rejected, message.into()));
        }
        group.edit(now, |group| {
            group.now.group.desired = desired;
            group.endings.explain(id, Cause::Request { decrements });
            for instance in group.now.group.instances.iter_mut().filter(|instance| instance.id == *id) {
                instance.state = Lifecycle::Terminating;
            }
        });
        group.note(now, if decrements { Fact::Terminated(id.clone()) } else { Fact::Retired(id.clone()) });
        self.record(Record::Terminated(id.clone()));
        Ok(())
    }

    /// One instance that is not in service fails the whole call.
    pub(super) fn protect(&mut self, name: &str, ids: &[InstanceId], is_on: bool) -> Answer {
        let group = self.current_mut(name)?;
        let is_in_service = |id: &&InstanceId| {
            group.now.group.instance(id).is_some_and(|instance| instance.state == Lifecycle::Running)
        };
        if let Some(id) = ids.iter().find(|id| !is_in_service(id)) {
            return Err((ErrorKind::Rejected, format!("The instance {id} is not in InService")));
        }
        group.edit(Instant::now(), |group| {
            for instance in group.now.group.instances.iter_mut().filter(|instance| ids.contains(&instance.id)) {
                instance.protected = is_on;
            }
        });
        Ok(())
    }

    fn current_mut(&mut self, name: &str) -> Result<&mut SimGroup, (ErrorKind, String)> {
        self.current(name);
        self.groups.get_mut(name).ok_or_else(|| (ErrorKind::NotFound, "AutoScalingGroup name not found".into()))
    }

    fn record(&mut self, record: Record) {
        if self.log.len() == KEPT_RECORDS {
            self.log.pop_front();
        }
        self.log.push_back(record);
    }
}
