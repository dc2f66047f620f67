//! Random histories of good and bad images, freezes, kills and outages in three zones.

use std::time::Duration;

use asg_provider::testkit::{
    capabilities::rbac::ROLLS_CONFIG_MAP,
    cluster::marks,
    model::{cloud_error::ErrorKind, group::Lifecycle, operation::Operation},
    sim::{
        conditions::Conditions,
        faults::Fault,
        group::Fact,
        kubernetes::{Flaw, Happening},
    },
};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use tokio::time::Instant;

use crate::{
    draining::stage::{GROUP, Replica, Stage, pass},
    harness::seconds,
    model::{number_of_histories, setting},
    rolling::scene::{roomy, version_of},
    support::fleet::{NO_CAPACITY, in_three_zones},
};

const MEMBERS: u32 = 4;
/// What was planned just before a freeze lands a few calls after it.
const PLANS_LAND_WITHIN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
struct History {
    seed: u64,
    budget: u32,
    lag: u64,
    first: Option<Flaw>,
    /// Each with the seconds that pass after it.
    steps: Vec<(Step, u64)>,
}

#[derive(Clone, Debug)]
enum Step {
    Publish(Option<Flaw>),
    Freeze(bool),
    LaunchesFail(bool),
    Inject(Operation, Fault),
    Kill,
    Outage(u64),
}

struct Run {
    stage: Stage,
    replica: Replica,
    budget: u32,
    forgets_halts: bool,
    is_frozen_since: Option<Instant>,
    /// How much of the cluster's log and of AWS's facts has been judged.
    judged: (usize, usize),
    bad_images: u64,
    halts: u64,
}

fn history() -> impl Strategy<Value = History> {
    let flaw = || select(&[None, None, Some(Flaw::NeverJoins), Some(Flaw::BreaksPods), Some(Flaw::BreaksDaemons)][..]);
    let calls = select(
        &[Operation::SetDesiredCapacity, Operation::Terminate, Operation::DescribeGroups, Operation::DescribeRefreshes]
            [..],
    );
    let faults = select(vec![Fault::LoseReply, Fault::Fail(ErrorKind::Throttled), Fault::Fail(ErrorKind::Unknown)]);
    let step = prop_oneof![
        2 => flaw().prop_map(Step::Publish),
        2 => any::<bool>().prop_map(Step::Freeze),
        1 => any::<bool>().prop_map(Step::LaunchesFail),
        2 => (calls, faults).prop_map(|(call, fault)| Step::Inject(call, fault)),
        3 => Just(Step::Kill),
        1 => (5..60_u64).prop_map(Step::Outage),
    ];
    (any::<u64>().no_shrink(), 1..=3_u32, select(&[0, 2, 10][..]), flaw(), vec((step, 1..200_u64), 1..6))
        .prop_map(|(seed, budget, lag, first, steps)| History { seed, budget, lag, first, steps })
}

fn config(budget: u32, is_frozen: bool) -> String {
    let year = if is_frozen { 2999 } else { 1999 };
    format!(
        "defaults: {{replace: {{outdated: true, settle: 20s, budget: {budget}}}}}\nfreeze: {{until: {year}-01-01T00:00:00Z}}"
    )
}

fn require(holds: bool, what: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(what) }
}

impl Run {
    async fn play(&mut self, step: &Step) -> Result<(), &'static str> {
        match *step {
            Step::Publish(flaw) => {
                self.stage.publish(&format!("ami-{:x}", fastrand::u32(..)), flaw);
                self.bad_images += u64::from(flaw.is_some());
            }
            Step::Freeze(is_frozen) => {
                self.replica.reconfigure(&mut self.stage, &config(self.budget, is_frozen)).await;
                self.is_frozen_since = is_frozen.then(|| self.is_frozen_since.unwrap_or_else(Instant::now));
            }
            Step::LaunchesFail(fails) => {
                self.stage.in_aws(|group, _| group.failure = fails.then(|| NO_CAPACITY.into()));
            }
            Step::Inject(call, fault) => self.stage.sim.faults().once(call.action(), fault),
            Step::Kill => {
                self.halts += self.replica.steps("CanaryFailed");
                self.replica.service.crash().await;
                self.replica = self.stage.launch();
            }
            Step::Outage(time) => {
                self.stage.cluster.state().go_down();
                self.watch(time).await?;
                self.stage.cluster.state().heal();
            }
        }
        Ok(())
    }

    async fn watch(&mut self, time: u64) -> Result<(), &'static str> {
        for _ in 0..time {
            pass(1).await;
            if self.forgets_halts {
                self.stage.cluster.state().config_maps.remove(ROLLS_CONFIG_MAP);
            }
            self.judge()?;
        }
        Ok(())
    }

    fn judge(&mut self) -> Result<(), &'static str> {
        let (group, flaws) = (self.stage.group(), self.stage.cluster.state().flaws.clone());
        let works = |member: &&_| !flaws.contains_key(&version_of(member).to_string());
        require(group.live().filter(works).count() >= MEMBERS as usize, "a node that works was lost")?;
        require(self.stage.fewest_ready("app") >= MEMBERS - 1, "a budget was broken")?;
        let is_busy = |id: &str| {
            self.stage
                .cluster
                .state()
                .pods
                .iter()
                .any(|pod| pod.node() == id && pod.object.metadata.name.as_ref().unwrap().starts_with("app"))
        };
        let mut ending = group.instances.iter().filter(|member| member.state == Lifecycle::Terminating);
        require(!ending.any(|member| is_busy(&member.id)), "terminated undrained")?;
        require(
            self.halts + self.replica.steps("CanaryFailed") <= self.bad_images,
            "there were more halts than bad images",
        )?;

        let is_frozen = |at: &Instant| self.is_frozen_since.is_some_and(|since| since + PLANS_LAND_WITHIN < *at);
        let log = self.stage.cluster.state().log[self.judged.0..].to_vec();
        for (at, happening) in &log {
            let disrupts = match happening {
                Happening::Patched(node) => marks::of(node).is_cordoned,
                Happening::Evicted { .. } => true,
                Happening::Deleted { .. } => return Err("a pod was deleted"),
                Happening::Ready(_) => false,
            };
            require(!(disrupts && is_frozen(at)), "a freeze did not hold a disruption")?;
        }
        let facts = self.stage.facts();
        require(
            !facts[self.judged.1..].iter().any(|(_, fact)| matches!(fact, Fact::ScaledIn(_))),
            "AWS picked a victim",
        )?;
        self.judged = (self.judged.0 + log.len(), facts.len());
        Ok(())
    }

    /// As the autoscaler does with an instance that has no Node after its time, here 4 minutes.
    async fn remove_what_never_joined(&mut self) {
        let lacks_a_node = |stage: &Stage, id: &str| stage.cluster.state().node(id).is_null();
        let flaws = self.stage.cluster.state().flaws.clone();
        for member in self
            .stage
            .group()
            .live()
            .filter(|member| flaws.get(&version_of(member).to_string()) == Some(&Flaw::NeverJoins))
        {
            if lacks_a_node(&self.stage, &member.id) {
                let _ = self.replica.service.delete(GROUP, &[format!("aws:///{}/{}", member.zone, member.id)]).await;
            }
        }
    }

    /// With a good image and no hindrance, every node ends current and unmarked.
    async fn finish(&mut self) -> Result<(), &'static str> {
        self.stage.sim.faults().clear();
        for step in [Step::Freeze(false), Step::LaunchesFail(false)] {
            self.play(&step).await?;
        }
        let last: u32 = self.stage.publish("ami-last", None).parse().unwrap();
        for round in 1..240 {
            self.watch(20).await?;
            if round % 12 == 0 {
                self.remove_what_never_joined().await;
            }
            if self.stage.versions().keys().eq([&last])
                && self.stage.has_no_marks()
                && self.stage.ready("app") == MEMBERS
            {
                return Ok(());
            }
        }
        Err("the roll never ended")
    }
}

async fn play(history: &History, forgets_halts: bool) -> Result<(), String> {
    let stage = Stage::with_a_policy(roomy(in_three_zones(GROUP, [2, 1, 1])), &config(history.budget, false)).await;
    let replica = stage.start().await;
    let latency = Duration::from_millis(80)..=Duration::from_millis(400);
    stage.sim.world().conditions = Conditions { latency, lag: seconds(history.lag), ..Conditions::default() };
    let mut run = Run {
        stage,
        replica,
        budget: history.budget,
        forgets_halts,
        is_frozen_since: None,
        judged: (0, 0),
        bad_images: 0,
        halts: 0,
    };
    let all = async {
        for (step, time) in [(Step::Publish(history.first), 100)].iter().chain(&history.steps) {
            run.play(step).await?;
            run.watch(*time).await?;
        }
        run.finish().await
    };
    let verdict = all.await;
    verdict.map_err(|violation| {
        format!("{violation}\n{history:?}\n{:?} {}\n{:?}", run.stage.versions(), run.stage.story(), run.replica.plan())
    })
}

fn in_paused_time(history: &History, forgets_halts: bool) -> Result<(), String> {
    fastrand::seed(history.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(play(history, forgets_halts))
}

#[test]
fn no_history_with_rolls_halts_and_freezes_breaks_an_invariant() {
    let (cases, rng_seed) = (number_of_histories(4, 24), RngSeed::Fixed(setting("MODEL_SEED", 1).into()));
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    });
    if let Err(violation) =
        runner.run(&history(), |history| in_paused_time(&history, false).map_err(TestCaseError::fail))
    {
        panic!("{violation}");
    }
}

#[test]
fn the_model_catches_a_halt_that_is_forgotten() {
    let history =
        History { seed: 1, budget: 1, lag: 0, first: Some(Flaw::BreaksPods), steps: vec![(Step::Freeze(false), 600)] };
    assert!(in_paused_time(&history, true).unwrap_err().starts_with("there were more halts"));
}
