//! Random histories against an AWS that is slow, lags, throttles and acts late, judged by what happened inside it.
//!
//! `LONG_TESTS=1` plays more of them, and `MODEL_HISTORIES` and `MODEL_SEED` choose how many and which.

mod diary;
mod drains;
mod history;
mod kubelets;
mod oracle;
mod pinned;
mod run;
mod truth;

use std::{cell::RefCell, collections::BTreeMap, ops::Range};

use proptest::{
    bool::weighted,
    prelude::{BoxedStrategy, Just, Strategy},
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};

use self::{history::History, oracle::Judgement, run::Defect};

pub fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

pub fn number_of_histories(usual: u32, long: u32) -> u32 {
    setting("MODEL_HISTORIES", if is_long() { long } else { usual })
}

/// The moments at which a test kills the process, each in a history of its own. A usual run takes every third.
pub fn moments(seconds: Range<u64>, step: usize) -> impl Iterator<Item = u64> {
    seconds.step_by(if is_long() { step } else { step * 3 })
}

fn is_long() -> bool {
    setting("LONG_TESTS", 0) != 0
}

fn play(history: &History, defect: Option<Defect>) -> Judgement {
    fastrand::seed(history.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let mut judgement = runtime.block_on(run::play(history, defect));
    judgement.violation = judgement.violation.map(|violation| format!("{violation}\n{history:?}"));
    judgement
}

/// Plays the histories, and stops at the first whose judgement `check` refuses.
fn explore(
    strategy: impl Strategy<Value = History>,
    defect: Option<Defect>,
    (histories, seed): (u32, u32),
    check: impl Fn(Judgement) -> Result<(), String>,
) -> Result<(), String> {
    let config = Config {
        cases: histories,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        max_shrink_iters: if defect.is_some() { 0 } else { 1_000 },
        ..Config::default()
    };
    let result =
        TestRunner::new(config).run(&strategy, |history| check(play(&history, defect)).map_err(TestCaseError::fail));
    result.map_err(|(TestError::Fail(reason, _) | TestError::Abort(reason))| reason.to_string())
}

fn histories(with_splits_and_claims: bool, protects: bool) -> BoxedStrategy<History> {
    if with_splits_and_claims {
        history::with_splits_and_claims(Just(protects)).boxed()
    } else {
        history::any(Just(protects)).boxed()
    }
}

fn no_violation(judgement: Judgement) -> Result<(), String> {
    judgement.violation.map_or(Ok(()), Err)
}

fn chosen() -> (u32, u32) {
    (number_of_histories(100, 1_000), setting("MODEL_SEED", 1))
}

#[test]
fn no_history_breaks_an_invariant() {
    if let Err(violation) = explore(history::any(weighted(0.3)), None, chosen(), no_violation) {
        panic!("{violation}");
    }
}

#[test]
fn no_history_with_splits_and_claims_breaks_an_invariant() {
    if let Err(violation) = explore(history::with_splits_and_claims(weighted(0.3)), None, chosen(), no_violation) {
        panic!("{violation}");
    }
}

#[test]
fn the_model_catches_each_planted_defect() {
    for (defect, expected) in [
        (Defect::BlindCut, "cut below its members and launches"),
        (Defect::RetriedTerminate, "counted down twice"),
        (Defect::BlindCut, "no room was made in time"),
        (Defect::UnseenDeadline, "sent for nobody"),
        (Defect::NewTokenForEachSend, "launched twice"),
        (Defect::ClaimedAgain, "claimed twice"),
    ] {
        let only_that = |judgement| {
            no_violation(judgement).or_else(|found| if found.starts_with(expected) { Err(found) } else { Ok(()) })
        };
        let histories = histories(matches!(defect, Defect::NewTokenForEachSend | Defect::ClaimedAgain), false);
        assert!(explore(histories, Some(defect), (3_000, 1), only_that).is_err(), "{defect:?} went unnoticed");
    }
}

/// The figures in docs/limits.md. `MODEL_RULE` is `ours`, `protected`, `blind`, `split` or `split-protected`.
#[test]
#[ignore = "a measurement, which takes an optimized build"]
fn count_kills() {
    let rule = std::env::var("MODEL_RULE").unwrap();
    let (protects, defect) = match rule.as_str() {
        "ours" | "split" => (false, None),
        "protected" | "split-protected" => (true, None),
        "blind" => (false, Some(Defect::BlindCut)),
        other => panic!("no rule is called {other}"),
    };
    let (total, violations) = (RefCell::new(BTreeMap::<String, u64>::new()), RefCell::new(0));
    // A long run goes on after a violation, so that it shows them all.
    let count = |judgement: Judgement| {
        for (what, count) in judgement.counts {
            *total.borrow_mut().entry(what).or_default() += count;
        }
        if let Some(violation) = judgement.violation.filter(|_| defect.is_none()) {
            println!("violation: {violation}");
            *violations.borrow_mut() += 1;
        }
        Ok(())
    };
    explore(histories(rule.starts_with("split"), protects), defect, chosen(), count).unwrap();
    println!("{rule}, {:?} histories and seed: {:#?}", chosen(), total.borrow());
    assert_eq!(violations.into_inner(), 0);
}
