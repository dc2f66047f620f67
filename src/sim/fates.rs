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
use crate::fleet::{
    drain::{
        cloud::Hook,
        notice::{Kind, Notice},
    },
    group::{InstanceId, Lifecycle},
};

const RECLAIM_LEAD: Duration = Duration::from_mins(2);
const MOST_TIMEOUTS: u32 = 100;

#[derive(Default)]
pub struct Fates {
    pub hooks: Vec<Hook>,
    /// For each instance that is terminating, the hooks that it still waits for.
    waits: BTreeMap<InstanceId, BTreeMap<String, Wait>>,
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
        self.dooms.is_empty() && self.dead.is_empty()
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
        self.fates.published.push((now, Notice { instance: id.clone(), kind: Kind::Maintenance, at }));
    }

    pub fn cancel_retirement(&mut self, id: &InstanceId) {
        let last =
            self.fates.published.iter().rfind(|(_, notice)| notice.instance == *id).map(|(_, notice)| notice.clone());
        if let Some(notice) = last.filter(|notice| notice.kind == Kind::Maintenance) {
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
        let wait = self.fates.waits.get_mut(id).and_then(|waits| waits.get_mut(hook));
        wait.map(|wait| wait.heartbeat = Instant::now()).is_some()
    }

    pub(super) fn complete(&mut self, id: &str, hook: &str) -> bool {
        let did_wait = self.fates.waits.get_mut(id).is_some_and(|waits| waits.remove(hook).is_some());
        if did_wait {
            self.note(Instant::now(), Fact::HookCompleted { instance: id.into(), hook: hook.to_owned() });
        }
        did_wait
    }

    pub(super) fn follow_fates(&mut self, tick: &Tick<'_>) {
        let group = &self.now.group;
        self.fates.dooms.retain(|id, _| group.instance(id).is_some());
        self.fates.dead.retain(|id, _| group.instance(id).is_some());
        self.fates.waits.retain(|id, _| group.instance(id).is_some());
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
        let (fates, name, mut facts) = (&mut self.fates, self.now.group.name.clone(), Vec::new());
        for instance in self.now.group.instances.iter_mut().filter(|instance| instance.state == Lifecycle::Terminating)
        {
            if !fates.waits.contains_key(&instance.id) {
                fates.begin_waits(&name, &instance.id, tick);
            }
            let waits = fates.waits.entry(instance.id.clone()).or_default();
            let is_over = |_: &String, wait: &mut Wait| {
                tick.at >= (wait.heartbeat + wait.timeout).min(wait.began + wait.timeout * MOST_TIMEOUTS)
            };
            facts.extend(
                waits
                    .extract_if(.., is_over)
                    .map(|(hook, _)| Fact::HookTimedOut { instance: instance.id.clone(), hook }),
            );
            instance.waits_for_hook = !waits.is_empty();
        }
        for fact in facts {
            self.note(tick.at, fact);
        }
    }
}

impl Fates {
    fn begin_waits(&mut self, group: &str, id: &InstanceId, tick: &Tick<'_>) {
        for Hook { name, timeout_seconds } in self.hooks.clone() {
            let detail = json!({
                "EC2InstanceId": id, "AutoScalingGroupName": group, "LifecycleHookName": name,
                "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
            });
            self.post("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", tick.clock, &detail);
            let wait =
                Wait { timeout: Duration::from_secs(timeout_seconds.into()), began: tick.at, heartbeat: tick.at };
            self.waits.entry(id.clone()).or_default().insert(name, wait);
        }
    }
}
