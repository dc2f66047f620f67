//! Random histories of notices, hooks, kills and outages, judged by what happened inside AWS and the cluster.

mod history;
mod oracle;
mod run;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use self::run::Defect;
use super::setting;

fn explore(histories: u32, defect: Option<Defect>) -> Result<(), String> {
    let config = Config {
        cases: histories,
        rng_seed: RngSeed::Fixed(setting("MODEL_SEED", 1).into()),
        failure_persistence: None,
        max_shrink_iters: if defect.is_some() { 0 } else { 100 },
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&history::any(), |history| {
        fastrand::seed(history.seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let verdict = runtime.block_on(run::play(&history, defect));
        verdict.map_err(|violation| TestCaseError::fail(format!("{violation}\n{history:?}")))
    });
    result.map_err(|(TestError::Fail(reason, _) | TestError::Abort(reason))| reason.to_string())
}

#[test]
fn no_history_with_notices_and_hooks_breaks_an_invariant() {
    if let Err(violation) = explore(setting("MODEL_HISTORIES", 30), None) {
        panic!("{violation}");
    }
}

#[test]
fn the_model_catches_each_planted_defect() {
    for (defect, expected) in [(Defect::IntentsAreLost, "replaced twice"), (Defect::TakesEveryHook, "another's hook")] {
        let found = explore(500, Some(defect)).unwrap_err();
        assert!(found.starts_with(expected), "{defect:?}: {found}");
    }
}
