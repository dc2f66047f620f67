//! Histories that once broke a rule. Each is played under many seeds, since the simulator's luck moves with its code.

use std::time::Duration;

use asg_provider::testkit::{
    model::cloud_error::ErrorKind,
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, PROTECT, SET_DESIRED, TERMINATE, faults::Fault},
};

use super::{
    history::{Aws, Event, History, Kind, Rpc, Step},
    no_violation, play,
};
use crate::harness::seconds;

const SEEDS: u64 = 25;

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn call(rpc: Rpc, deadline_seconds: u64, awaited: bool) -> Step {
    Step::Call { rpc, deadline_seconds, hangs_up: None, awaited }
}

fn delete(picks: impl IntoIterator<Item = usize>) -> Rpc {
    Rpc::Delete { picks: picks.into_iter().collect(), stray: false }
}

fn weighted(running: u32, lag: u64, late: u64, steps: Vec<Step>) -> History {
    let aws = Aws {
        lag: seconds(lag),
        late: seconds(late),
        scale_in_after: Duration::ZERO,
        back_off: Duration::ZERO,
        raise_ends_back_off: true,
        skew_seconds: -7,
        calls_a_second: None,
        denies_launches: false,
    };
    History {
        seed: 0,
        kind: Kind::Weighted,
        min: 2,
        running,
        missing: 2,
        protects: false,
        split: None,
        claims: false,
        aws,
        steps,
        recovers_after: None,
    }
}

fn holds_under_every_seed(history: &History) {
    for seed in (1..SEEDS).chain([history.seed]) {
        if let Err(violation) = no_violation(play(&History { seed, ..history.clone() }, None)) {
            panic!("{violation}");
        }
    }
}

#[test]
fn a_terminate_gets_no_answer_just_as_aws_ends_that_instance() {
    let steps = vec![
        call(delete([4]), 2, true),
        Step::Wait(millis(2_566)),
        call(delete(0..14), 5, true),
        call(Rpc::Increase(1), 5, false),
        Step::Wait(millis(363)),
        call(Rpc::Decrease(3), 2, true),
        call(delete([6, 11, 1]), 2, false),
        Step::Inject(DESCRIBE_GROUPS, Fault::Empty),
        Step::Inject(TERMINATE, Fault::Fail(ErrorKind::Unknown)),
        Step::Inject(DESCRIBE_ACTIVITIES, Fault::DelayReply(millis(3_207))),
        Step::Wait(millis(24_843)),
        call(delete([10, 7]), 5, true),
    ];
    holds_under_every_seed(&weighted(3, 0, 0, steps));
}

#[test]
fn a_new_process_sees_members_whose_launches_name_no_instance_yet() {
    let steps = vec![
        call(Rpc::Increase(1), 30, true),
        Step::Inject(SET_DESIRED, Fault::DelayReply(millis(1_615))),
        call(delete([9]), 5, true),
        Step::Inject(TERMINATE, Fault::LoseReply),
        call(Rpc::Increase(2), 30, true),
        call(Rpc::DeletePlaceholders, 30, true),
        call(Rpc::Increase(2), 5, true),
        call(Rpc::DeletePlaceholders, 5, false),
        Step::Restart(Duration::ZERO),
        call(Rpc::DeletePlaceholders, 2, false),
        call(Rpc::DeletePlaceholders, 30, false),
        Step::Inject(PROTECT, Fault::Fail(ErrorKind::Throttled)),
    ];
    holds_under_every_seed(&History { protects: true, ..weighted(13, 5, 10, steps) });
}

#[test]
fn a_terminate_is_in_doubt_while_reads_of_anothers_raise_come_out_of_order() {
    let steps = vec![
        call(Rpc::Increase(1), 2, true),
        Step::Inject(SET_DESIRED, Fault::LoseReply),
        call(Rpc::Decrease(4), 2, true),
        Step::Wait(millis(24_411)),
        Step::Inject(TERMINATE, Fault::Fail(ErrorKind::Unknown)),
        Step::Outside(Event::OtherWriter(9)),
        Step::Inject(DESCRIBE_GROUPS, Fault::Empty),
        call(Rpc::Delete { picks: vec![8, 2, 1], stray: true }, 2, true),
        call(Rpc::Increase(3), 5, true),
        call(delete([6, 9, 0]), 30, true),
        Step::Inject(SET_DESIRED, Fault::DelayReply(millis(6_518))),
        call(delete([2, 0]), 5, true),
        Step::Wait(millis(3_897)),
        call(Rpc::Increase(3), 2, true),
    ];
    let history = History { kind: Kind::ThreeZones, min: 1, ..weighted(0, 10, 0, steps) };
    let aws = Aws { calls_a_second: Some(2), ..history.aws.clone() };
    holds_under_every_seed(&History { aws, ..history });
}

#[test]
fn a_double_count_follows_one_that_was_made_good_and_then_disproved() {
    let steps = vec![
        call(delete([6, 7]), 2, false),
        call(delete([8, 11, 11]), 30, true),
        Step::Wait(millis(310)),
        call(delete([6]), 30, true),
        call(delete(0..14), 5, false),
        Step::Outside(Event::LaunchBeforeTerminating(2, Duration::ZERO)),
        call(Rpc::Decrease(2), 5, true),
        call(delete([9]), 5, false),
        Step::Wait(millis(2_670)),
        call(delete([7, 11]), 5, true),
        Step::Outside(Event::OtherWriter(7)),
        call(Rpc::DeletePlaceholders, 30, false),
        Step::Outside(Event::LaunchesFail(false)),
        Step::Outside(Event::LaunchBeforeTerminating(3, seconds(10))),
        call(delete([2, 4]), 30, false),
    ];
    let plain = History { kind: Kind::Plain, min: 1, missing: 0, ..weighted(13, 2, 20, steps) };
    let aws = Aws { back_off: seconds(10), skew_seconds: -51, calls_a_second: Some(3), ..plain.aws.clone() };
    holds_under_every_seed(&History { seed: 4_050_125_348_525_234_115, aws, ..plain });
}

#[test]
fn another_writer_raises_and_lowers_between_two_reads() {
    let steps = vec![
        Step::Wait(millis(7_541)),
        Step::Outside(Event::OtherWriter(9)),
        call(Rpc::DeletePlaceholders, 5, true),
        Step::Outside(Event::OtherWriter(7)),
    ];
    let history = History { min: 0, missing: 0, ..weighted(2, 2, 10, steps) };
    let aws = Aws { scale_in_after: seconds(15), skew_seconds: -13, ..history.aws.clone() };
    holds_under_every_seed(&History { seed: 5_510_701_685_304_454_166, aws, ..history });
}
