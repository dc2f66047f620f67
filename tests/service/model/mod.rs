//! Random histories against the in-memory AWS, with the invariants checked after each step.
//!
//! `MODEL_HISTORIES` and `MODEL_SEED` choose how many and which.

mod history;
mod run;
mod wire_tap;

use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use self::wire_tap::Defect;

fn explore(defect: Option<Defect>, histories: u32, seed: u64) -> Result<(), String> {
    let max_shrink_iters = if defect.is_some() { 0 } else { 2_000 };
    let config = Config {
        cases: histories,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&history::any(), |history| {
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(run::check(&history, defect)).map_err(proptest::test_runner::TestCaseError::fail)
    });
    result.map_err(|error| match error {
        TestError::Fail(reason, history) => format!("{reason}\n{history:?}"),
        TestError::Abort(reason) => reason.to_string(),
    })
}

#[test]
fn no_history_breaks_an_invariant() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    if let Err(violation) = explore(None, setting("MODEL_HISTORIES", 500), setting("MODEL_SEED", 1).into()) {
        panic!("{violation}");
    }
}

#[test]
fn the_model_catches_a_blind_cut_to_the_instance_count() {
    let violation = explore(Some(Defect::BlindCut), 2_000, 1).unwrap_err();
    assert!(violation.starts_with("cut below its members and launches"), "{violation}");
}

#[test]
fn the_model_catches_a_retried_terminate() {
    let violation = explore(Some(Defect::RetriedTerminate), 2_000, 1).unwrap_err();
    assert!(violation.starts_with("counted down twice"), "{violation}");
}
