//! Gives [`Saver`] its facts, and carries out what it asks for. Every replica surveys, and the holder of the Lease moves.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use jiff::SignedDuration;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{Clients, clients::Subject, failed_moves::FailedMoves, lease::Role};
use crate::{
    capabilities::rbac,
    cluster::priorities,
    journal::Reader,
    model::{
        decision::Decision,
        drain_record::Cause,
        drain_step::Progress,
        group::{GroupName, InstanceId},
        write::Ask,
    },
    saving::{Guidance, Request, Round, Saver, facts::Facts, priorities::Priorities, report::Report},
};

/// A round looks at every pod, so the pause between two is a second longer for each so many Nodes.
const NODES_FOR_A_SECOND: usize = 2_500;
/// Between surveys, with a policy and without.
const PAUSES_FOR_A_SURVEY: (u32, u32) = (5, 30);
/// A round with more pods would hold up the thread that everything else shares.
const MOST_PODS_INLINE: usize = 1_000;
/// A move evicts nothing meanwhile.
const PODS_MAY_BE_UNKNOWN_FOR: Duration = Duration::from_mins(1);
const PRIORITIES_LAST: Duration = Duration::from_secs(30);

struct Loop<'a> {
    clients: &'a Clients,
    saver: Saver,
    failed_moves: FailedMoves,
    journal: Reader,
    /// With when they were read.
    priorities: Option<(Result<Priorities, String>, Instant)>,
    last_survey: Option<Instant>,
    last_round: Instant,
}

/// Never returns.
pub async fn run(clients: &Clients, roles: watch::Receiver<Role>) {
    let journal = clients.inventory.journal.follow();
    let mut work = Loop {
        clients,
        saver: Saver::default(),
        failed_moves: FailedMoves::default(),
        journal,
        priorities: None,
        last_survey: None,
        last_round: Instant::now(),
    };
    loop {
        let pause = Duration::from_secs(1 + (clients.nodes.count() / NODES_FOR_A_SECOND) as u64);
        sleep(pause).await;
        let settings = clients.inventory.settings.now();
        let pauses =
            if settings.templates.config.wants_cheaper_nodes() { PAUSES_FOR_A_SURVEY.0 } else { PAUSES_FOR_A_SURVEY.1 };
        let took_over = roles.borrow().held_since().filter(|_| !settings.dry_run);
        let took_over = work.recall_failures(took_over).await;
        if took_over.is_none() && work.saver.has_moves() {
            work.give_up("this replica no longer holds the Lease");
        }
        let surveys = work.last_survey.is_none_or(|at| at.elapsed() >= pause * pauses);
        if surveys || work.saver.has_moves() {
            work.round(took_over, surveys).await;
        }
    }
}

impl Loop<'_> {
    /// Returns `took_over`, but None while the failed moves of earlier holders are not known.
    async fn recall_failures(&mut self, took_over: Option<Instant>) -> Option<Instant> {
        let took_over = took_over?;
        let may_move = self.clients.inventory.settings.now().templates.config.wants_cheaper_nodes();
        (!may_move || self.failed_moves.sync(self.clients, self.saver.back_offs(), took_over).await)
            .then_some(took_over)
    }

    async fn round(&mut self, took_over: Option<Instant>, surveys: bool) {
        let (clients, inventory) = (self.clients, &self.clients.inventory);
        let (priorities, began) = (self.priorities().await, Instant::now());
        let snapshot =
            inventory.freshness.check().map_err(|cause| cause.to_string()).and_then(|()| clients.workloads.snapshot());
        clients.metrics.tracked.get_or_create(&[("structure", "pods")]).set(clients.workloads.count_pods() as i64);
        let facts = match snapshot {
            Ok(snapshot) => Facts {
                may_act: took_over.is_some(),
                took_over,
                taken: self.taken_by_aws(),
                own_pod: clients.settings.own_pod.clone(),
                ..inventory.facts_for_saving(snapshot, priorities)
            },
            Err(why) if self.last_round.elapsed() >= PODS_MAY_BE_UNKNOWN_FOR => {
                inventory.savings.set_report(None);
                return self.give_up(&why);
            }
            Err(_) => return,
        };
        let Round { guidance, requests, steps, report } = self.think(facts, surveys).await;
        self.last_round = Instant::now();
        if let Some(report) = report {
            inventory.savings.set_report(Some(Report { took: began.elapsed(), ..report }));
            self.last_survey = Some(Instant::now());
        }
        inventory.savings.set_guidance(guidance);
        inventory.savings.set_saved(self.saver.saved());
        self.record(steps);
        let answers = join_all(
            took_over.into_iter().flat_map(|at| requests.iter().map(move |request| carry_out(clients, request, at))),
        );
        for (node_group, why) in answers.await.into_iter().filter_map(Result::err) {
            self.saver.note_refusal(&node_group, &why);
        }
    }

    async fn think(&mut self, facts: Facts, surveys: bool) -> Round {
        if facts.snapshot.pods.len() <= MOST_PODS_INLINE {
            return self.saver.round(&facts, surveys);
        }
        let mut saver = std::mem::take(&mut self.saver);
        let work = tokio::task::spawn_blocking(move || (saver.round(&facts, surveys), saver));
        let round;
        (round, self.saver) = work.await.unwrap_or_default();
        round
    }

    fn give_up(&mut self, why: &str) {
        let steps = self.saver.give_up(why);
        self.record(steps);
        self.clients.inventory.savings.set_guidance(Guidance::default());
    }

    fn record(&self, steps: Vec<(GroupName, Progress)>) {
        for (group, progress) in steps {
            self.clients.inventory.journal.record(Some(group), Decision::Drain(progress));
        }
    }

    /// A failure that may pass leaves the last read in force.
    async fn priorities(&mut self) -> Result<Priorities, String> {
        if let Some((known, _)) = self.priorities.as_ref().filter(|(_, read)| read.elapsed() < PRIORITIES_LAST) {
            return known.clone();
        }
        let settings = self.clients.inventory.settings.now();
        let answer = priorities::read(&*self.clients.kubernetes, &settings.autoscaler_flags).await;
        let need = rbac::READ_PRIORITIES.warning_if(settings.templates.config.wants_cheaper_nodes());
        self.clients.health.note_api(need, &answer);
        let known = answer.unwrap_or_else(|error| match self.priorities.take() {
            Some((last, _)) if error.is_passing() => last,
            _ => Err(error.to_string()),
        });
        self.priorities = Some((known.clone(), Instant::now()));
        known
    }

    /// Without `--drain-nodes` no notice is heard, so any member that leaves by itself counts as reclaimed.
    fn taken_by_aws(&mut self) -> Vec<InstanceId> {
        let entries = std::iter::from_fn(|| self.journal.next().now_or_never()).flatten();
        let is_a_warning = |cause| [Cause::Reclaim.name(), Cause::Rebalance.name()].contains(&cause);
        let taken = entries.filter_map(|entry| match &entry.decision {
            Decision::TakenByOthers(instance) => Some(instance.clone()),
            Decision::Drain(Progress { instance, cause, .. }) if is_a_warning(*cause) => Some(instance.clone()),
            _ => None,
        });
        taken.collect()
    }
}

/// An error has the node group whose launch was refused, and why. What is not given back now is asked for again.
async fn carry_out(clients: &Clients, request: &Request, took_over: Instant) -> Result<(), (GroupName, String)> {
    let subject = |group: &GroupName| Subject {
        group: group.clone(),
        took_over,
        instance: InstanceId::default(),
        node: Arc::default(),
    };
    match request {
        Request::Launch { group, node_group, zone, nodes } => {
            let ask = Ask::MoveLaunch { nodes: *nodes, part: zone.clone() };
            clients
                .ask(&subject(group), ask, SignedDuration::MAX)
                .await
                .map_err(|error| (node_group.clone(), error.to_string()))
        }
        Request::GiveBack { group, instances, placeholders } => {
            let _ = clients.give_back(&subject(group), instances.clone(), placeholders.clone()).await;
            Ok(())
        }
    }
}
