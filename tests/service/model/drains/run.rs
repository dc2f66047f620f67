//! Plays one history on two replicas.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    cluster::marks,
    model::group::Group,
    sim::{
        conditions::Conditions,
        kubernetes::{SimPod, ready_condition},
    },
};
use jiff::SignedDuration;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    history::{History, MEMBERS, Step},
    oracle::{self, Record},
};
use crate::{
    draining::stage::{GROUP, HOOK, Replica, Stage, TEN_DAYS, blocked, id, pass, pod, spot},
    harness::seconds,
    support::fleet::{NO_SPOT, provider_id, tagged},
};

pub const ANOTHERS_HOOK: &str = "another";
pub const HOOK_LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The Node forgets that a replacement was asked for.
    RecordsAreLost,
    /// A new Node seems to take pods long before it does.
    ReadyTooSoon,
    TakesEveryHook,
}

struct Run {
    stage: Stage,
    /// The autoscaler calls the first.
    replicas: Vec<Replica>,
    record: Record,
}

pub async fn play(history: &History, defect: Option<Defect>) -> Result<(), String> {
    let hooks = [history.has_our_hook.then_some(HOOK), history.has_anothers_hook.then_some(ANOTHERS_HOOK)];
    // So that a replacement which never joins is given up within a history.
    let patience = ("k8s.io/cluster-autoscaler/node-template/autoscaling-options/maxnodeprovisiontime", "2m");
    let group = tagged(Group { max: MEMBERS + history.headroom, ..spot(MEMBERS) }, &[patience]);
    let mut stage =
        Stage::of(group).with_hooks(&hooks.into_iter().flatten().collect::<Vec<_>>()).holding_for(HOOK_LIMIT);
    stage.drain.queue.take_if(|_| !history.has_queue);
    stage.drain.policy.hooks.extend((defect == Some(Defect::TakesEveryHook)).then(|| ANOTHERS_HOOK.to_owned()));
    for (number, (exit, is_blocked)) in (0..).zip(&history.pods) {
        stage.set_pods(
            number,
            [SimPod { exit_takes: seconds(*exit), ..if *is_blocked { blocked("app") } else { pod("app") } }],
        );
    }
    let _defect = defect.map(|defect| tamper_with_nodes(&stage, defect));

    let replicas = vec![stage.start().await, stage.launch()];
    stage.sim.world().conditions = Conditions {
        latency: Duration::from_millis(80)..=Duration::from_millis(400),
        lag: history.lag,
        late: history.late,
        skew: SignedDuration::from_secs(history.skew_seconds),
        ..Conditions::default()
    };
    let mut run = Run { stage, replicas, record: Record { began: Some(Instant::now()), ..Record::default() } };
    for step in &history.steps {
        run.play(step).await;
    }
    run.settle().await;
    oracle::judge(history, &run.record, &mut run.stage)
}

fn tamper_with_nodes(stage: &Stage, defect: Defect) -> AbortOnDropHandle<()> {
    let cluster = Arc::clone(&stage.cluster);
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            pass(3).await;
            let nodes: Vec<_> = cluster.state().nodes().collect();
            for node in nodes {
                let patch = match defect {
                    Defect::RecordsAreLost => json!({"metadata": {"annotations": {marks::ANNOTATION: null}}}),
                    Defect::ReadyTooSoon if !node.is_ready() => ready_condition("True", cluster.clock.now()),
                    _ => continue,
                };
                cluster.state().edit_node(node.metadata.name.as_ref().unwrap(), &patch);
            }
        }
    }))
}

impl Run {
    async fn play(&mut self, step: &Step) {
        let now = Instant::now();
        match *step {
            Step::Reclaim(member) if self.is_untouched(member) => {
                self.stage.reclaim(member);
                self.record.dooms.insert(id(member), now + seconds(120));
            }
            Step::Maintenance(member, after) if self.is_untouched(member) && !self.record.far.contains(&id(member)) => {
                self.stage.schedule(member, after);
                self.record.dooms.insert(id(member), now + after);
                self.record.scheduled.insert(id(member));
            }
            Step::FarEvent(member, is_a_reboot) if self.is_untouched(member) && self.record.far.insert(id(member)) => {
                if is_a_reboot {
                    self.stage.schedule_reboot(member, TEN_DAYS);
                } else {
                    self.stage.schedule(member, TEN_DAYS);
                }
            }
            Step::LaunchesFail(fails) => {
                self.stage.in_aws(|group, _| group.failure = fails.then(|| NO_SPOT.into()));
                self.record.has_bad_launches |= fails;
            }
            Step::BootsTake(time) => {
                self.stage.cluster.state().boot = time;
                self.record.has_bad_launches = true;
            }
            Step::Pause(is_paused) => {
                self.stage.configure(&format!("groups: {{web: {{paused: {is_paused}}}}}"));
                for replica in &self.replicas {
                    replica.service.inventory.reconfigure(self.stage.settings.clone()).await;
                }
                self.record.pauses.push((now, is_paused));
            }
            Step::ApiTakes(time) => {
                self.stage.cluster.state().latency = time;
                self.record.slowest_api = self.record.slowest_api.max(time);
            }
            Step::Cancel(member) if self.record.scheduled.contains(&id(member)) => {
                self.stage.in_aws(|group, _| group.cancel_retirement(&id(member)));
                self.record.cancelled.insert(id(member));
                self.record.is_disturbed = true;
            }
            Step::Refresh(member) if self.stage.group().live_instance(&id(member)).is_some() => {
                self.stage.terminate(member);
                self.record.refreshed.insert(id(member), now);
            }
            Step::NewcomerFails => {
                let group = self.stage.group();
                if let Some(newest) = group.live().filter(|each| (0..MEMBERS).all(|first| each.id != id(first))).last()
                {
                    self.stage.in_aws(|group, _| assert!(group.replace(&newest.id)));
                    self.record.refreshed.insert(newest.id.clone(), now);
                    self.record.has_bad_launches = true;
                }
            }
            Step::ScaleDown(member) if self.is_untouched(member) => self.scale_down(member).await,
            Step::ScaleUp => {
                self.record.scale_ups += 1;
                let _ = self.replicas[0].service.increase(GROUP, 1).await;
            }
            Step::Inject(call, fault) if self.stage.sim.faults().queued() < 2 => {
                self.stage.sim.faults().once(call.action(), fault);
                self.record.is_disturbed = true;
            }
            Step::Kill | Step::Stop => {
                if matches!(step, Step::Stop) {
                    self.replicas[0].service.app.finish().await;
                }
                self.replicas.remove(0).kill().await;
                self.replicas.insert(0, self.stage.launch());
                self.take_calls().await;
            }
            Step::FailOver => {
                self.replicas.swap(0, 1);
                self.take_calls().await;
            }
            Step::Outage(time) => {
                self.stage.cluster.state().go_down();
                sleep(time).await;
                self.stage.cluster.state().heal();
                self.record.is_disturbed = true;
                self.record.outages += time;
            }
            Step::Wait(time) => sleep(time).await,
            _ => {}
        }
    }

    fn is_untouched(&self, member: u32) -> bool {
        !self.record.dooms.contains_key(&id(member)) && self.stage.group().live_instance(&id(member)).is_some()
    }

    async fn take_calls(&mut self) {
        self.record.is_disturbed = true;
        self.record.take_overs.push(Instant::now());
        while self.replicas[0].service.refresh().await.is_err() {
            pass(1).await;
        }
    }

    /// As the autoscaler does: it drains the Node first.
    async fn scale_down(&mut self, member: u32) {
        self.stage.autoscaler_drains(member);
        self.stage.set_pods(member, []);
        self.record.scaled_down.insert(id(member));
        let _ = self.replicas[0].service.delete(GROUP, &[provider_id(GROUP, member)]).await;
    }

    /// Until every doom has passed, and the guards and hooks that it set off have ended.
    async fn settle(&mut self) {
        // The polls have yet to show the last events.
        pass(if self.record.far.is_empty() { 0 } else { 150 }).await;
        self.stage.sim.faults().clear();
        self.stage.cluster.state().latency = Duration::from_millis(10);
        for member in self.record.far.iter().filter(|member| !self.record.dooms.contains_key(*member)) {
            self.stage.in_aws(|group, _| group.cancel_retirement(member));
        }
        let last_doom = self.record.dooms.values().max().copied();
        tokio::time::sleep_until(last_doom.unwrap_or_else(Instant::now)).await;
        for _ in 0..20 {
            pass(45).await;
            let group = self.stage.group();
            let is_marked = self.stage.cluster.state().nodes().any(|node| marks::of(&node).record.is_some());
            if group.instances.len() == group.live().count() && self.stage.sim.queue().depth() == 0 && !is_marked {
                return pass(45).await;
            }
        }
    }
}
