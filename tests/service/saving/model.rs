//! Random histories of load, shortages, reclaims, kills and outages. No pod may be killed, and the fleet must come to rest.

use std::collections::{BTreeSet, HashMap};

use asg_provider::testkit::{
    model::{
        cloud_error::ErrorKind,
        group::{Group, InstanceId, Lifecycle},
        operation::Operation,
        static_types,
    },
    sim::{conditions::Conditions, faults::Fault, world::Record},
};
use proptest::{
    array::uniform3,
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::scene::{CHEAPER, SIZES, SPOT_SHARE, VCPU_HOUR, app, pool, priced};
use crate::{
    draining::stage::{Replica, Stage, pass},
    harness::seconds,
    model::{number_of_histories, setting},
};

const APPS: [&str; 3] = ["big", "medium", "small"];
/// Millicores of each size, less the daemon's.
const ROOM: [u64; 4] = [1_830, 3_820, 7_810, 15_790];

#[derive(Clone, Debug)]
struct History {
    seed: u64,
    lag: u64,
    millicores: [u64; 3],
    /// Each with the seconds that pass after it.
    steps: Vec<(Step, u64)>,
    last_load: [u32; 3],
}

#[derive(Clone, Debug)]
enum Step {
    Load([u32; 3]),
    Spot(bool),
    Reclaim,
    Inject(Operation, Fault),
    Kill,
    Outage(u64),
}

struct Run {
    stage: Stage,
    replica: Replica,
    millicores: [u64; 3],
    in_service: BTreeSet<InstanceId>,
}

fn history() -> impl Strategy<Value = History> {
    let load = || (0..3u32, 0..7u32, 1..16u32).prop_map(<[u32; 3]>::from);
    let fault = select(vec![Fault::LoseReply, Fault::Fail(ErrorKind::Throttled), Fault::Stall(seconds(8))]);
    let operation = select(vec![Operation::SetDesiredCapacity, Operation::Terminate]);
    let step = prop_oneof![
        4 => load().prop_map(Step::Load),
        2 => any::<bool>().prop_map(Step::Spot),
        1 => Just(Step::Reclaim),
        1 => (operation, fault).prop_map(|(operation, fault)| Step::Inject(operation, fault)),
        1 => Just(Step::Kill),
        1 => (5..90u64).prop_map(Step::Outage),
    ];
    let sizes = uniform3(0..5u64).prop_map(|[a, b, c]| [2_500 + 250 * a, 1_000 + 125 * b, 250 + 50 * c]);
    (any::<u64>(), 0..8u64, sizes, load(), vec((step, 5..200u64), 2..7), load()).prop_map(
        |(seed, lag, millicores, first, mut steps, last_load)| {
            steps.insert(0, (Step::Load(first), 150));
            History { seed, lag, millicores, steps, last_load }
        },
    )
}

impl Run {
    async fn start(history: &History) -> Self {
        let groups = SIZES.into_iter().flat_map(|size| [pool(size, 0), pool(&format!("{size}-spot"), 0)]);
        let pods: Vec<_> = APPS.into_iter().zip(history.millicores).map(|(name, size)| (name, app(0, size))).collect();
        let stage = Stage::with_pods(priced(groups), CHEAPER, &pods).await;
        let (lag, back_off) = (seconds(history.lag), seconds(30));
        stage.sim.world().conditions =
            Conditions { lag, late: lag, back_off, scale_in_after: seconds(20), ..Conditions::default() };
        stage.set_spot(false);
        Self { replica: stage.start().await, stage, millicores: history.millicores, in_service: BTreeSet::new() }
    }

    async fn take(&mut self, step: &Step) {
        match step {
            Step::Load(counts) => APPS.iter().zip(counts).for_each(|(app, count)| self.stage.scale(app, *count)),
            Step::Spot(is_there) => self.stage.set_spot(*is_there),
            Step::Reclaim => {
                for name in self.stage.group_names().iter().filter(|name| name.ends_with("spot")) {
                    let Some(victim) = self.stage.pool(name).live().next().cloned() else { continue };
                    self.in_service.remove(&victim.id);
                    return self
                        .stage
                        .sim
                        .world()
                        .disturb(name, |group| group.now.group.instances.retain(|each| *each != victim));
                }
            }
            Step::Inject(operation, fault) => self.stage.sim.faults().once(operation.action(), *fault),
            Step::Kill => std::mem::replace(&mut self.replica, self.stage.launch()).kill().await,
            Step::Outage(length) => {
                self.stage.cluster.state().go_down();
                self.watch(*length).await;
                self.stage.cluster.state().heal();
            }
        }
    }

    async fn watch(&mut self, length: u64) {
        for second in 0..length {
            let busy = self.busy_nodes();
            pass(1).await;
            let groups: Vec<_> = self.stage.group_names().iter().map(|name| self.stage.pool(name)).collect();
            let now: BTreeSet<InstanceId> = groups.iter().flat_map(Group::live).map(|each| each.id.clone()).collect();
            let killed: Vec<_> = self.in_service.difference(&now).filter(|id| busy.contains(&***id)).collect();
            assert!(killed.is_empty(), "{killed:?} had pods");
            self.in_service = now;
            for group in &groups {
                let is_closed = |id: &str| self.stage.cluster.state().node(id)["spec"]["unschedulable"] == true;
                let closed =
                    group.instances.iter().filter(|each| each.state == Lifecycle::Running && is_closed(&each.id));
                assert!(closed.count() <= 1, "group {} is over its budget", group.name);
            }
            if second % 10 == 0 {
                self.autoscale().await;
            }
        }
    }

    fn busy_nodes(&self) -> BTreeSet<String> {
        let state = self.stage.cluster.state();
        let workloads = state
            .pods
            .iter()
            .filter(|pod| pod.gone_at.is_none() && pod.object.metadata.labels.as_ref().unwrap()["app"] != "agent");
        workloads.map(|pod| pod.node().to_owned()).collect()
    }

    /// It buys what wastes least, spot first, and never scales down.
    async fn autoscale(&self) {
        let service = &self.replica.service;
        if service.refresh().await.is_err() {
            return;
        }
        let mut is_coming = self.stage.cluster.state().nodes().any(|node| !node.is_ready());
        for name in service.names().await {
            let instances = service.instances(&name).await;
            let failed = instances.iter().filter(|each| each.status.as_ref().unwrap().error_info.is_some());
            let failed: Vec<String> = failed.map(|each| each.id.clone()).collect();
            is_coming |= instances.iter().any(|each| each.status.as_ref().unwrap().instance_state == 2);
            if !failed.is_empty() {
                let _ = service.delete(&name, &failed).await;
            }
        }
        let pending = |app: &str| {
            self.stage
                .cluster
                .state()
                .pods
                .iter()
                .filter(|pod| pod.node().is_empty() && pod.object.metadata.labels.as_ref().unwrap()["app"] == app)
                .count() as u64
        };
        let wanted: u64 = APPS.iter().zip(self.millicores).map(|(app, size)| pending(app) * size).sum();
        if wanted == 0 || is_coming {
            return;
        }
        let size = SIZES[ROOM.iter().position(|room| *room >= wanted).unwrap_or(3)];
        let (_, target, max) = service.size(&format!("{size}-spot")).await;
        let _ = service.increase(&if target < max { format!("{size}-spot") } else { size.to_owned() }, 1).await;
    }

    fn hourly_price(&self) -> f64 {
        let price = |name: &str| {
            let vcpus = static_types::find(&format!("m5.{}", name.trim_end_matches("-spot"))).unwrap().vcpus;
            f64::from(vcpus) * VCPU_HOUR * if name.ends_with("spot") { SPOT_SHARE } else { 1.0 }
        };
        self.stage.fleet().split(' ').map(price).sum()
    }
}

/// In vCPUs, by trying every way to fill one node after another.
fn least_that_fits(left: [u32; 3], sizes: [u64; 3], known: &mut HashMap<[u32; 3], u32>) -> u32 {
    if let Some(vcpus) = known.get(&left).copied().or((left == [0; 3]).then_some(0)) {
        return vcpus;
    }
    let mut least = u32::MAX;
    for (room, vcpus) in ROOM.into_iter().zip([2, 4, 8, 16]) {
        for (big, medium) in (0..=left[0]).flat_map(|big| (0..=left[1]).map(move |medium| (big, medium))) {
            let Some(free) = room.checked_sub(u64::from(big) * sizes[0] + u64::from(medium) * sizes[1]) else {
                continue;
            };
            let rest = [left[0] - big, left[1] - medium, left[2].saturating_sub((free / sizes[2]) as u32)];
            if rest != left {
                least = least.min(vcpus + least_that_fits(rest, sizes, known));
            }
        }
    }
    known.insert(left, least);
    least
}

async fn play(history: &History) {
    fastrand::seed(history.seed);
    let mut run = Run::start(history).await;
    for (step, pause) in &history.steps {
        run.take(step).await;
        run.watch(*pause).await;
    }
    run.stage.sim.faults().clear();
    run.take(&Step::Spot(true)).await;
    run.take(&Step::Load(history.last_load)).await;
    // A reclaimed pool is avoided for half an hour.
    let has_reclaims = history.steps.iter().any(|(step, _)| matches!(step, Step::Reclaim));
    run.watch(if has_reclaims { 2_700 } else { 1_200 }).await;
    let at_rest = |run: &Run| (run.stage.fleet(), run.stage.evictions());
    let before = at_rest(&run);
    run.watch(600).await;

    let least =
        f64::from(least_that_fits(history.last_load, history.millicores, &mut HashMap::new())) * VCPU_HOUR * SPOT_SHARE;
    let (ratio, undone) = (
        run.hourly_price() / least,
        crate::harness::logged("undid the move").iter().filter(|line| !line.contains("Spot")).count(),
    );
    println!(
        "{ratio:.2} times the least, {} evictions, {undone} undone: {:?} x {:?} on {}",
        before.1, history.last_load, history.millicores, before.0
    );
    assert_eq!((at_rest(&run), run.stage.pending_pods(), run.stage.has_no_marks()), (before, 0, true));
    assert!(!run.stage.sim.world().log.iter().any(|each| matches!(each, Record::ScaledIn(..))));
    assert!(ratio <= 1.34, "{:#?}", run.replica.plan());
}

#[test]
fn no_pod_is_killed_and_every_fleet_comes_to_rest_near_the_least_that_fits() {
    let (cases, seed) = (number_of_histories(1, 8), setting("MODEL_SEED", 1).into());
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&history(), |history| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(play(&history));
        Ok(())
    });
    outcome.unwrap();
}
