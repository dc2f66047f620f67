//! How the simulated AWS takes instances: reclaims, scheduled events and lifecycle hooks.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    activities::Cause,
    conditions::up_to,
    group::{Fact, SimGroup, Tick},
};
use crate::{
    disruption::notice::{Kind, Notice},
    model::group::{Instance, InstanceId, Lifecycle},
    ports::interruptions::Hook,
};

const RECLAIM_LEAD: Duration = Duration::from_mins(2);
const MOST_TIMEOUTS: u32 = 100;
const LONGEST_WAIT: Duration = Duration::from_hours(48);

#[derive(Default)]
pub struct Fates {
    pub hooks: Vec<Hook>,
    /// The hooks that each instance still waits for, and whether those are the ones for its launch.
    waits: BTreeMap<InstanceId, (bool, BTreeMap<String, Wait>)>,
    /// They are in no list of the group's.
    pub warm_pool: Vec<Instance>,
    /// When each instance dies. Its group notices that late.
    dooms: BTreeMap<InstanceId, Instant>,
    dead: BTreeMap<InstanceId, Instant>,
    /// What the polls show, and from when.
    pub(super) published: Vec<(Instant, Notice)>,
    /// Events that have yet to reach the queue.
    pub(super) outbox: Vec<Value>,
}

struct Wait {
    timeout: Duration,
    began: Instant,
    heartbeat: Instant,
}

impl Fates {
    pub(super) fn is_at_rest(&self) -> bool {
        self.dooms.is_empty() && self.dead.is_empty() && self.waits.values().all(|(_, waits)| waits.is_empty())
    }

    pub fn is_dead(&self, id: &str) -> bool {
        self.dead.contains_key(id)
    }

    fn post(&mut self, source: &str, kind: &str, time: Timestamp, detail: &Value) {
        self.outbox.push(json!({"source": source, "detail-type": kind, "time": time, "detail": detail}));
    }
}

/// `clock` is AWS's, now.
impl SimGroup {
    pub fn reclaim(&mut self, id: &InstanceId, clock: Timestamp) {
        let now = Instant::now();
        self.fates.dooms.insert(id.clone(), now + RECLAIM_LEAD);
        self.fates.published.push((now, Notice { instance: id.clone(), kind: Kind::Reclaim, at: clock }));
        self.fates.post("aws.ec2", "EC2 Spot Instance Interruption Warning", clock, &json!({"instance-id": id}));
    }

    pub fn recommend_rebalance(&mut self, id: &InstanceId, clock: Timestamp) {
        self.fates.post("aws.ec2", "EC2 Instance Rebalance Recommendation", clock, &json!({"instance-id": id}));
    }

    pub fn schedule_retirement(&mut self, id: &InstanceId, after: Duration, clock: Timestamp) {
        let (now, at) = (Instant::now(), clock.checked_add(after).unwrap_or(clock));
        self.fates.dooms.insert(id.clone(), now + after);
        self.fates
            .published
            .push((now, Notice { instance: id.clone(), kind: Kind::Maintenance { retires: true }, at }));
    }

    /// The reboot itself is the test's to play, on the Node.
    pub fn schedule_reboot(&mut self, id: &InstanceId, after: Duration, clock: Timestamp) {
        let (kind, at) = (Kind::Maintenance { retires: false }, clock.checked_add(after).unwrap_or(clock));
        self.fates.published.push((Instant::now(), Notice { instance: id.clone(), kind, at }));
    }

    /// It stays in that state, once its hooks are over, until the test ends it.
    pub fn replace_root_volume(&mut self, id: &InstanceId, clock: Timestamp) {
        self.fates.begin_waits(&self.now.group.name, id, false, Instant::now(), clock);
        for instance in self.now.group.instances.iter_mut().filter(|instance| instance.id == *id) {
            (instance.replaces_root, instance.waits_for_hook) = (true, true);
        }
    }

    pub fn return_to_warm_pool(&mut self, id: &InstanceId, clock: Timestamp) {
        self.fates.begin_waits(&self.now.group.name, id, false, Instant::now(), clock);
        self.fates.warm_pool.extend(self.now.group.instances.extract_if(.., |instance| instance.id == *id));
        self.now.group.desired = self.now.group.desired.saturating_sub(1);
    }

    pub fn cancel_retirement(&mut self, id: &InstanceId) {
        let last =
            self.fates.published.iter().rfind(|(_, notice)| notice.instance == *id).map(|(_, notice)| notice.clone());
        if let Some(notice) = last.filter(|notice| matches!(notice.kind, Kind::Maintenance { .. })) {
            self.fates.dooms.remove(id);
            self.fates.published.push((Instant::now(), Notice { kind: Kind::MaintenanceOver, ..notice }));
        }
    }

    /// As a refresh does: the desired capacity stays. Returns whether the group has it.
    pub fn replace(&mut self, id: &str) -> bool {
        if self.now.group.live_instance(id).is_some() {
            self.endings.explain(id, Cause::Refresh);
        }
        let found = self.now.group.instances.iter_mut().find(|instance| &*instance.id == id);
        found.map(|instance| instance.state = Lifecycle::Terminating).is_some()
    }

    /// Returns whether the instance waits for that hook.
    pub(super) fn heartbeat(&mut self, id: &str, hook: &str) -> bool {
        let wait = self.fates.waits.get_mut(id).and_then(|(_, waits)| waits.get_mut(hook));
        wait.map(|wait| wait.heartbeat = Instant::now()).is_some()
    }

    pub(super) fn complete(&mut self, id: &str, hook: &str) -> bool {
        let did_wait = self.fates.waits.get_mut(id).is_some_and(|(_, waits)| waits.remove(hook).is_some());
        if did_wait {
            self.note(Instant::now(), Fact::HookCompleted { instance: id.into(), hook: hook.to_owned() });
        }
        did_wait
    }

    pub(super) fn follow_fates(&mut self, tick: &Tick<'_>) {
        let group = &self.now.group;
        self.fates.dooms.retain(|id, _| group.instance(id).is_some());
        self.fates.dead.retain(|id, _| group.instance(id).is_some());
        self.fates.waits.retain(|id, _| group.instances.iter().chain(&self.fates.warm_pool).any(|each| each.id == *id));
        self.fates.published.retain(|(_, notice)| group.instance(&notice.instance).is_some());

        let dying: Vec<_> = self.fates.dooms.extract_if(.., |_, at| *at <= tick.at).collect();
        for (id, _) in dying {
            self.note(tick.at, Fact::Died(id.clone()));
            self.fates.dead.insert(id, tick.at + up_to(tick.conditions.late));
        }
        let noticed: Vec<InstanceId> =
            self.fates.dead.iter().filter(|(_, at)| **at <= tick.at).map(|(id, _)| id.clone()).collect();
        for id in noticed {
            self.replace(&id);
        }
        if !self.fates.hooks.is_empty() {
            self.follow_hooks(tick);
        }
    }

    fn follow_hooks(&mut self, tick: &Tick<'_>) {
        let (fates, group) = (&mut self.fates, &mut self.now.group);
        for instance in
            group.instances.iter().filter(|each| matches!(each.state, Lifecycle::Pending | Lifecycle::Terminating))
        {
            let launches = instance.state == Lifecycle::Pending;
            if fates.waits.get(&instance.id).is_none_or(|(for_launch, _)| *for_launch != launches) {
                fates.begin_waits(&group.name, &instance.id, launches, tick.at, tick.clock);
            }
        }
        let is_over = |_: &String, wait: &mut Wait| {
            tick.at
                >= (wait.heartbeat + wait.timeout).min(wait.began + (wait.timeout * MOST_TIMEOUTS).min(LONGEST_WAIT))
        };
        let mut timed_out = Vec::new();
        for (id, (for_launch, waits)) in &mut fates.waits {
            timed_out.extend(waits.extract_if(.., is_over).map(|(hook, _)| (id.clone(), hook, *for_launch)));
        }
        for instance in &mut group.instances {
            instance.waits_for_hook = fates.waits.get(&instance.id).is_some_and(|(_, waits)| !waits.is_empty());
        }
        for (instance, hook, for_launch) in timed_out {
            // The default result is to abandon the launch.
            if for_launch {
                self.replace(&instance);
            }
            self.note(tick.at, Fact::HookTimedOut { instance, hook });
        }
    }
}

impl Fates {
    fn begin_waits(&mut self, group: &str, id: &InstanceId, for_launch: bool, now: Instant, clock: Timestamp) {
        let mut waits = BTreeMap::new();
        for Hook { name, timeout_seconds, .. } in
            self.hooks.clone().into_iter().filter(|hook| hook.launches == for_launch)
        {
            let detail = json!({
                "EC2InstanceId": id, "AutoScalingGroupName": group, "LifecycleHookName": name,
                "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
            });
            if !for_launch {
                self.post("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", clock, &detail);
            }
            waits.insert(
                name,
                Wait { timeout: Duration::from_secs(timeout_seconds.into()), began: now, heartbeat: now },
            );
        }
        self.waits.insert(id.clone(), (for_launch, waits));
    }
}
