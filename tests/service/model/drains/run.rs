//! Plays one history on two replicas.

use std::{sync::Arc, time::Duration};

use asg_provider::testkit::{
    fleet::{drain::intent::Replacement, group::Group},
    sim::{cluster::SimPod, conditions::Conditions},
};
use jiff::SignedDuration;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    history::{History, MEMBERS, Step},
    oracle::{self, Record},
};
use crate::{
    draining::stage::{GROUP, HOOK, Replica, Stage, id, pass, spot},
    harness::seconds,
    support::fleet::provider_id,
};

pub const ANOTHERS_HOOK: &str = "another";
pub const HOOK_LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// The Node forgets that a replacement was asked for.
    IntentsAreLost,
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
    let group = Group { max: MEMBERS + history.headroom, ..spot(MEMBERS) };
    let mut stage = Stage::of(group).with_hooks(&hooks.into_iter().flatten().collect::<Vec<_>>());
    stage.drain.longest_hold = HOOK_LIMIT.try_into().unwrap();
    stage.drain.queue.take_if(|_| !history.has_queue);
    stage.drain.hooks.extend((defect == Some(Defect::TakesEveryHook)).then(|| ANOTHERS_HOOK.to_owned()));
    for (number, (exit, is_blocked)) in (0..).zip(&history.pods) {
        let pod = SimPod { exit_takes: seconds(*exit), is_blocked: *is_blocked, ..SimPod::named(&id(number)) };
        stage.on_node(number, |node| node.pods = vec![pod]);
    }
    let _forgetting = (defect == Some(Defect::IntentsAreLost)).then(|| forget_replacements(&stage));

    let replicas = vec![stage.start().await, stage.launch()];
    stage.sim.world().conditions = Conditions {
        latency: Duration::from_millis(80)..=Duration::from_millis(400),
        lag: history.lag,
        late: history.late,
        skew: SignedDuration::from_secs(history.skew_seconds),
        ..Conditions::default()
    };
    let mut run = Run { stage, replicas, record: Record::default() };
    for step in &history.steps {
        run.play(step).await;
    }
    run.stage.sim.faults().clear();
    run.settle().await;
    oracle::judge(history, &run.record, &mut run.stage)
}

fn forget_replacements(stage: &Stage) -> AbortOnDropHandle<()> {
    let cluster = Arc::clone(&stage.cluster);
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            pass(3).await;
            for intent in cluster.state().nodes.values_mut().filter_map(|node| node.intent.as_mut()) {
                intent.replacement = Replacement::Unasked;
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
            Step::Maintenance(member, after) if self.is_untouched(member) => {
                self.stage.schedule(member, after);
                self.record.dooms.insert(id(member), now + after);
                self.record.scheduled.insert(id(member));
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
            Step::ScaleDown(member) if self.is_untouched(member) => self.scale_down(member).await,
            Step::ScaleUp => {
                self.record.scale_ups += 1;
                let _ = self.replicas[0].service.increase(GROUP, 1).await;
            }
            Step::Inject(call, fault) if self.stage.sim.faults().queued() < 2 => {
                self.stage.sim.faults().once(call.action(), fault);
                self.record.is_disturbed = true;
            }
            Step::Kill => {
                self.replicas.remove(0).kill().await;
                self.replicas.insert(0, self.stage.launch());
                self.take_calls().await;
            }
            Step::FailOver => {
                self.replicas.swap(0, 1);
                self.take_calls().await;
            }
            Step::Outage(time) => {
                self.stage.cluster.state().is_down = true;
                sleep(time).await;
                self.stage.cluster.state().is_down = false;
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
        self.stage.on_node(member, |node| (node.autoscaler_drains, node.pods) = (true, Vec::new()));
        self.record.scaled_down.insert(id(member));
        let _ = self.replicas[0].service.delete(GROUP, &[provider_id(GROUP, member)]).await;
    }

    /// Until every doom has passed, and the guards and hooks that it set off have ended.
    async fn settle(&mut self) {
        let last_doom = self.record.dooms.values().max().copied();
        tokio::time::sleep_until(last_doom.unwrap_or_else(Instant::now)).await;
        for _ in 0..20 {
            pass(45).await;
            let group = self.stage.group();
            if group.instances.len() == group.live().count() && self.stage.sim.queue().depth() == 0 {
                return pass(45).await;
            }
        }
    }
}
