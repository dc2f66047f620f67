//! Plays one history. It checks the service's answers as it goes, and leaves what happened inside AWS to the oracle.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use asg_provider::testkit::{
    group::member::Belonging,
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, InstanceId, Lifecycle},
    },
    ports::cloud::{AutoScaling, Urgency, Writes},
    sim::{
        DESCRIBE_ACTIVITIES, Sim,
        conditions::{Bucket, Conditions, Raise},
        faults::Fault,
        group::SimGroup,
    },
};
use futures::{FutureExt, future::BoxFuture};
use jiff::SignedDuration;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    diary::{Call, Diary, Entry, GROUP},
    history::{Event, History, Kind, Rpc, Step},
    kubelets::Kubelets,
    oracle::{self, Judgement},
};
use crate::{
    harness::{CLAIMING, Harness, seconds, settings},
    link::{Link, Traffic},
    support::fleet::{NO_CAPACITY, fixture, group, mixed, provider_id, split},
};

const MAX_QUEUED_FAULTS: usize = 3;
/// For a launch that shows late, a lagging read of it, a scale-in that is late too, and the listing after that.
const TIME_TO_SETTLE: Duration = Duration::from_secs(90);
const SCAN_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_WRITE_OFF: Duration = Duration::from_mins(30);
const NO_IMAGE: &str = "The image id '[ami-1]' does not exist. Launching EC2 instance failed.";

/// What the model must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// Gives capacity back by cutting to the instances that one read lists, and never looks again.
    BlindCut,
    RetriedTerminate,
    /// The service is told neither a call's deadline nor that the caller has hung up.
    UnseenDeadline,
    NewTokenForEachSend,
    /// The service is told of a new autoscaler before each increase, so it gives the same launch away again.
    ClaimedAgain,
}

struct Run<'a> {
    history: &'a History,
    defect: Option<Defect>,
    service: Harness,
    kubelets: Kubelets,
    diary: Diary,
    calls: JoinSet<()>,
    calls_made: usize,
    /// Every id that has been listed, oldest first.
    listed: Vec<String>,
    vanished_placeholders: BTreeSet<String>,
    /// Something has happened after which AWS may fail to fill the group.
    may_fail: bool,
    has_no_image: bool,
    has_had_an_empty_read: bool,
}

pub async fn play(history: &History, defect: Option<Defect>) -> Judgement {
    let at_first = first_group(history);
    let sim = Sim::new(fixture([at_first.clone(), group("other", 1, 1)]), Some(seconds(1)));
    let diary = Diary::of(&sim);
    let mut run = Run {
        history,
        defect,
        service: start(history, defect, &sim, &diary).await,
        kubelets: Kubelets::default(),
        diary,
        calls: JoinSet::new(),
        calls_made: 0,
        listed: Vec::new(),
        vanished_placeholders: BTreeSet::new(),
        may_fail: false,
        has_no_image: false,
        has_had_an_empty_read: false,
    };
    let answers = run.play_all().await;
    let mut judgement = oracle::judge(history, &at_first, &run.diary.close());
    judgement.violation = judgement.violation.or(answers.err());
    judgement
}

fn first_group(history: &History) -> Group {
    let nodes = (history.running + history.missing).max(history.min);
    let plain = Group { min: history.min, max: 20, ..group(GROUP, nodes, history.running) };
    let whole = match history.kind {
        Kind::Plain => plain,
        Kind::ThreeZones => {
            Group { zones: ["a", "b", "c"].map(|letter| format!("us-east-1{letter}")).to_vec(), ..plain }
        }
        Kind::Weighted => {
            let mut weighted = mixed(
                Group { desired: nodes * 2, max: 40, ..plain },
                &[("m5.large", Some(2)), ("m5.xlarge", Some(4))],
                100,
            );
            weighted.instances.iter_mut().for_each(|instance| instance.weight = Some(2));
            weighted
        }
    };
    if history.split.is_some() { split(whole) } else { whole }
}

async fn start(history: &History, defect: Option<Defect>, sim: &Arc<Sim>, diary: &Diary) -> Harness {
    let (mut link, diary) = (Link::new(sim), diary.clone());
    link.observer = Box::new(move |traffic| diary.note(Entry::Wire(traffic)));
    link.retries_terminates = defect == Some(Defect::RetriedTerminate);
    link.invents_tokens = defect == Some(Defect::NewTokenForEachSend);
    let service = Harness::through(
        link,
        Settings {
            protect_instances: history.protects,
            autoscaler_version: CLAIMING.filter(|_| history.claims),
            ..settings()
        },
    );
    while service.refresh().await.is_err() || service.target(GROUP).await.is_err() {
        sleep(seconds(1)).await;
    }
    service
}

impl Run<'_> {
    async fn play_all(&mut self) -> Result<(), String> {
        self.watch_nodes();
        // The first step meets a process that is no longer new, and a group in which AWS has yet to launch.
        self.service.sim.world().hold_still(GROUP, seconds(10));
        sleep(seconds(10)).await;
        self.set_conditions();

        for step in &self.history.steps {
            self.check_answers().await?;
            self.play(step).await;
        }
        while self.calls.join_next().await.is_some() {}
        self.check_answers().await?;
        self.check_convergence().await?;
        self.check_that_the_write_off_ends().await
    }

    /// With an autoscaler that loops meanwhile.
    async fn wait(&self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() + SCAN_INTERVAL < end {
            sleep(SCAN_INTERVAL).await;
            let _ = self.service.refresh().await;
        }
        sleep_until(end).await;
    }

    fn watch_nodes(&mut self) {
        if self.history.claims {
            self.kubelets.report_to(&self.service);
        }
    }

    /// The group's zones while it is split, and otherwise the group.
    async fn node_groups(&self) -> Vec<String> {
        self.service.names().await.into_iter().filter(|id| id.starts_with(GROUP)).collect()
    }

    fn set_conditions(&self) {
        let aws = &self.history.aws;
        self.service.sim.world().conditions = Conditions {
            latency: Duration::from_millis(80)..=Duration::from_millis(400),
            lag: aws.lag,
            late: aws.late,
            scale_in_after: aws.scale_in_after,
            back_off: aws.back_off,
            raise_ends_back_off: aws.raise_ends_back_off,
            skew: SignedDuration::from_secs(aws.skew_seconds),
            bucket: aws.calls_a_second.map(|rate| Bucket::new(rate.into(), (rate * 2).into())),
            mixes_types: true,
            launch_raises: self.history.split.unwrap_or(Raise::NotAtAll),
        };
        if aws.denies_launches {
            self.service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Fail(ErrorKind::Denied));
        }
    }

    async fn play(&mut self, step: &Step) {
        match step {
            Step::Call { rpc, deadline_seconds, hangs_up, awaited } => {
                let call = self.call(rpc, *deadline_seconds, *hangs_up).await;
                if *awaited {
                    call.await;
                } else {
                    self.calls.spawn(call);
                    tokio::task::yield_now().await;
                }
            }
            Step::Outside(event) => self.happen(event),
            Step::Inject(operation, fault) => self.inject(operation, *fault),
            Step::Wait(time) => self.wait(*time).await,
            Step::Restart(downtime) => {
                self.calls.shutdown().await;
                self.service.crash().await;
                self.diary.note(Entry::Killed);
                sleep(*downtime).await;
                self.service = start(self.history, self.defect, &Arc::clone(&self.service.sim), &self.diary).await;
                self.diary.note(Entry::Restarted);
                self.watch_nodes();
            }
            Step::AutoscalerRestarts => {
                self.diary.note(Entry::AutoscalerRestart);
                self.service.autoscaler_starts().await;
            }
            Step::WatchIsInSync(is_in_sync) => {
                self.diary.note(Entry::WatchIsInSync(*is_in_sync));
                self.kubelets.set_in_sync(*is_in_sync);
            }
        }
    }

    fn inject(&mut self, operation: &'static str, fault: Fault) {
        // Two empty reads that agree are a group that has gone.
        let is_one_too_many = fault == Fault::Empty && self.has_had_an_empty_read;
        let mut faults = self.service.sim.faults();
        if faults.queued() < MAX_QUEUED_FAULTS && !is_one_too_many {
            self.has_had_an_empty_read |= fault == Fault::Empty;
            faults.once(operation, fault);
        }
    }

    async fn call(&mut self, rpc: &Rpc, deadline_seconds: u64, hangs_up: Option<Duration>) -> BoxFuture<'static, ()> {
        let mut offered = self.node_groups().await;
        let id = offered.swap_remove(self.calls_made % offered.len());
        let ids = self.ids_for(rpc, &id).await;
        if self.defect == Some(Defect::ClaimedAgain) {
            self.service.autoscaler_starts().await;
        }
        let (placeholders, instances): (Vec<&String>, _) = ids.iter().partition(|id| id.contains("placeholder"));
        let call = Call {
            adds: if let Rpc::Increase(nodes) = rpc { *nodes } else { 0 },
            zone: id.split_once(':').map(|(_, zone)| zone.to_owned()),
            gives_back: if let Rpc::Decrease(nodes) = rpc { *nodes } else { placeholders.len() as u32 },
            instances: instances.iter().map(|id| id.rsplit('/').next().unwrap().into()).collect(),
            deadline_seconds,
        };
        let work = self.work_for(rpc.clone(), id, ids, &call);
        let (diary, number) = (self.diary.clone(), self.calls_made);
        self.calls_made += 1;
        async move {
            diary.note(Entry::Opened(number, call));
            let patience = hangs_up.unwrap_or(seconds(deadline_seconds));
            let succeeded = timeout(patience, work).await.unwrap_or(false);
            diary.note(Entry::Closed { call: number, succeeded });
        }
        .boxed()
    }

    async fn ids_for(&self, rpc: &Rpc, id: &str) -> Vec<String> {
        match rpc {
            Rpc::Delete { picks, stray } => {
                let picked = picks.iter().filter_map(|pick| self.listed.iter().rev().cycle().nth(*pick).cloned());
                picked.chain(stray.then(|| provider_id("other", 0))).collect()
            }
            Rpc::DeletePlaceholders => self.service.placeholders(id).await,
            Rpc::Increase(_) | Rpc::Decrease(_) => Vec::new(),
        }
    }

    /// Gives whether the call succeeded.
    fn work_for(&self, rpc: Rpc, id: String, mut ids: Vec<String>, call: &Call) -> BoxFuture<'static, bool> {
        let (defect, sim, diary) = (self.defect, Arc::clone(&self.service.sim), self.diary.clone());
        let caller =
            self.service.within(if defect == Some(Defect::UnseenDeadline) { 60 } else { call.deadline_seconds });
        let (gives_back, nodes) =
            (call.gives_back > 0, call.gives_back * if self.history.kind == Kind::Weighted { 2 } else { 1 });
        let work = async move {
            if gives_back && defect == Some(Defect::BlindCut) {
                ids.retain(|id| !id.contains("placeholder"));
                let is_cut = cut_blindly(&sim, &diary, nodes).await.is_some();
                return is_cut && caller.delete(&id, &ids).await.is_ok();
            }
            match rpc {
                Rpc::Increase(nodes) => caller.increase(&id, nodes as i32).await.is_ok(),
                Rpc::Decrease(nodes) => caller.decrease(&id, -(nodes as i32)).await.is_ok(),
                Rpc::Delete { .. } | Rpc::DeletePlaceholders => caller.delete(&id, &ids).await.is_ok(),
            }
        };
        if defect == Some(Defect::UnseenDeadline) {
            tokio::spawn(work).map(Result::unwrap).boxed()
        } else {
            work.boxed()
        }
    }

    fn happen(&mut self, event: &Event) {
        let before = self.service.in_aws(GROUP);
        let running =
            |pick: usize| before.instances.iter().filter(|instance| instance.state == Lifecycle::Running).nth(pick);
        let disturb = |change: &dyn Fn(&mut SimGroup)| self.service.sim.world().disturb(GROUP, change);
        let mut lost: Vec<InstanceId> = Vec::new();
        match *event {
            Event::LaunchesFail(_) | Event::OneZoneFails if self.has_no_image => {}
            Event::ImageIsDeleted => {
                (self.may_fail, self.has_no_image) = (true, true);
                disturb(&|found| (found.failure, found.failing_zones) = (Some(NO_IMAGE.into()), Vec::new()));
            }
            Event::LaunchBeforeTerminating(pick, warm_up) => {
                if let Some(old) = running(pick) {
                    disturb(&|found| found.launch_before_terminating(&old.id, warm_up));
                }
            }
            Event::ZoneLaunchTakes(time) => disturb(&|found| found.zone_launch_takes = Some(time)),
            Event::LaunchesFail(fail) => {
                self.may_fail |= fail;
                disturb(&|found| (found.failure, found.failing_zones) = (fail.then(|| NO_CAPACITY.into()), Vec::new()));
            }
            Event::OneZoneFails => {
                self.may_fail |= self.history.kind != Kind::ThreeZones;
                disturb(&|found| {
                    (found.failure, found.failing_zones) = (Some(NO_CAPACITY.into()), vec!["us-east-1a".into()]);
                });
            }
            Event::BootsFail => {
                self.may_fail = true;
                lost.extend(
                    before
                        .live()
                        .filter(|instance| instance.state == Lifecycle::Pending)
                        .map(|instance| instance.id.clone()),
                );
                self.service.sim.world().fail_booting(GROUP, "Client.InternalError");
            }
            Event::SpotReclaim(pick) => {
                lost.extend(running(pick).map(|instance| instance.id.clone()));
                self.service.change_in_aws(GROUP, |group| {
                    let reclaimed = group.instances.iter_mut().filter(|instance| lost.contains(&instance.id));
                    reclaimed.for_each(|instance| instance.state = Lifecycle::Terminating);
                });
            }
            Event::Busy(pick) => disturb(&|found| found.busy.extend(running(pick).map(|instance| instance.id.clone()))),
            Event::OtherWriter(desired) => {
                self.diary.note(Entry::OtherWriter(desired.max(before.min)));
                self.service.change_in_aws(GROUP, |group| group.desired = desired.max(group.min));
            }
            Event::SuspendLaunch(suspend) => {
                self.may_fail |= suspend;
                self.suspend("Launch", suspend);
            }
            Event::ZoneRebalancing(is_on) => self.suspend("AZRebalance", !is_on),
            Event::LeftInZones(left) => disturb(&|found| found.left_in_zones = left),
        }
        for id in lost {
            self.diary.note(Entry::Lost(id));
        }
    }

    fn suspend(&self, process: &str, suspend: bool) {
        self.service.change_in_aws(GROUP, |group| {
            group.suspended.retain(|name| name != process);
            group.suspended.extend(suspend.then(|| process.into()));
        });
    }

    async fn check_answers(&mut self) -> Result<(), String> {
        let (mut all_ids, mut floors, mut targets) = (Vec::new(), 0, 0);
        let whole = self.service.inventory.groups.get(GROUP).unwrap();
        for offered in self.node_groups().await {
            let ((min, target, max), ids) = (self.service.size(&offered).await, self.service.ids(&offered).await);
            require(0 <= min && min <= target && target <= max, "the target is outside its limits")?;
            // A node that is held may be one that a floor counts on, and cannot be removed either.
            let held = self.service.inventory.groups.get(&offered).unwrap().held;
            (floors, targets) = (floors + min as u32 + held, targets + target as u32 + held);
            for id in ids {
                let owner = self.service.look_up(&id).await.unwrap();
                let is_leaving = whole
                    .members
                    .iter()
                    .any(|each| id.ends_with(&**each.id()) && each.belonging() != Belonging::Belongs);
                require(owner == offered || is_leaving, "a listed id does not resolve")?;
                require(!self.vanished_placeholders.contains(&id), "a placeholder's id was used again")?;
                all_ids.push(id);
            }
        }
        require(floors >= whole.limits.min.min(targets), "the zones together may go below the minimum")?;
        self.listed.extend(all_ids.iter().filter(|id| !self.listed.contains(id)).cloned().collect::<Vec<_>>());
        let vanished = self.listed.iter().filter(|id| id.contains("placeholder") && !all_ids.contains(id));
        self.vanished_placeholders.extend(vanished.cloned());
        require(
            self.may_fail || self.service.errors(GROUP).await.is_empty(),
            "capacity was condemned that AWS was filling",
        )
    }

    async fn check_convergence(&mut self) -> Result<(), String> {
        self.service.sim.faults().clear();
        let mut last = self.service.in_aws(GROUP);
        self.wait(TIME_TO_SETTLE).await;
        // Each write that makes room, and each of AWS's own terminations, can set off more.
        for _ in 0..10 {
            let truth = self.service.in_aws(GROUP);
            if (last.desired, last.live().count()) == (truth.desired, truth.live().count()) && self.agrees_with(&truth)
            {
                let is_stuck = self.service.sim.world().current(GROUP).unwrap().failure.is_some()
                    && !truth.has_suspended("Launch");
                let view = self.service.inventory.groups.get(GROUP).unwrap();
                if !is_stuck
                    || self.history.aws.denies_launches
                    // AWS may then not have tried for a placeholder yet.
                    || !self.history.aws.back_off.is_zero()
                    || view.placeholders.iter().all(|entry| entry.failure.is_some())
                {
                    return self.check_that_nothing_stays_held().await;
                }
            }
            last = truth;
            self.wait(seconds(20)).await;
        }
        Err("the service never came to agree with AWS".into())
    }

    async fn check_that_nothing_stays_held(&self) -> Result<(), String> {
        let is_holding = || self.service.inventory.groups.node_groups().iter().any(|view| view.held > 0);
        if is_holding() {
            sleep(seconds(301)).await;
        }
        require(!is_holding(), "a launch stayed out of the target")
    }

    /// The autoscaler gives back what has failed. AWS must then fill the gap, or we must close it.
    async fn check_that_the_write_off_ends(&mut self) -> Result<(), String> {
        for _ in self.node_groups().await {
            if !self.service.inventory.groups.get(GROUP).unwrap().placeholders.is_empty() {
                self.call(&Rpc::DeletePlaceholders, 30, None).await.await;
            }
        }
        let began = Instant::now();
        while self.service.inventory.groups.get(GROUP).unwrap().written_off > 0
            && self.service.in_aws(GROUP).desired > self.history.min
        {
            require(began.elapsed() < LONGEST_WRITE_OFF, "a write-off outlasted its time")?;
            if self.history.recovers_after.is_some_and(|after| began.elapsed() >= after) {
                self.happen(&Event::LaunchesFail(false));
            }
            self.wait(SCAN_INTERVAL * 2).await;
        }
        self.wait(TIME_TO_SETTLE).await;
        Ok(())
    }

    fn agrees_with(&self, truth: &Group) -> bool {
        let view = self.service.inventory.groups.get(GROUP).unwrap();
        let members = |group: &Group| group.live().map(|instance| instance.id.clone()).collect::<BTreeSet<_>>();
        let live: u32 = truth.live().map(|instance| instance.weight.unwrap_or(1)).sum();
        let missing = truth.desired.saturating_sub(live).div_ceil(if truth.mix.is_some() { 2 } else { 1 });
        let has_surplus = live > truth.desired;
        (view.group.desired, members(&view.group)) == (truth.desired, members(truth))
            && view.placeholders.len() as u32 + view.written_off == missing
            && (has_surplus
                || view.limits.target + view.held + view.written_off == members(truth).len() as u32 + missing)
    }
}

fn require(holds: bool, what: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(what.to_owned()) }
}

/// Lowers the group by up to `units`, as far as the instances that one read lists, and does not look again.
async fn cut_blindly(sim: &Sim, diary: &Diary, units: u32) -> Option<()> {
    let read = sim.groups_named(&[GROUP.into()], Urgency::ForWrite).await.ok()?.pop()?;
    let listed: u32 = read.live().map(|instance| instance.weight.unwrap_or(1)).sum();
    let to = listed.max(read.min).max(read.desired.saturating_sub(units));
    if to < read.desired {
        diary.note(Entry::Wire(Traffic::ResizeSent));
        sim.set_desired(GROUP, to).await.ok()?;
    }
    Some(())
}
