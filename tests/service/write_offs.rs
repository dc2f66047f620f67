//! Capacity that could still launch beside a busy node is written off, used again, and given back at a safe moment.

use asg_provider::testkit::{
    model::{group::Group, launch::Outcome},
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, conditions::Conditions, faults::Fault},
};
use tokio::time::{Instant, sleep};

use crate::{
    failover::aws_tries,
    harness::{Harness, logged, seconds},
    support::fleet::{NO_CAPACITY, group, in_three_zones, provider_id},
};

const NO_IMAGE: &str = "The image id '[ami-1]' does not exist. Launching EC2 instance failed.";

/// AWS scales in at once.
fn backing_off() -> Conditions {
    Conditions { back_off: seconds(15), ..Conditions::default() }
}

fn fail_with(service: &Harness, message: Option<&str>) {
    service.sim.world().disturb("web", |group| group.failure = message.map(Into::into));
}

/// Asks for nodes, and deletes them once they have failed, as the autoscaler does. Returns the seconds until they had.
async fn try_for(service: &Harness, nodes: i32) -> u64 {
    service.increase("web", nodes).await.unwrap();
    let asked = Instant::now();
    while service.errors("web").await.len() < nodes as usize {
        assert!(asked.elapsed() < seconds(60), "the failure never showed");
        service.pass(1).await;
    }
    let took = asked.elapsed().as_secs();
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    took
}

/// Six nodes are busy, and three more have failed.
async fn written_off(conditions: Conditions, max: u32) -> Harness {
    let service = Harness::paced(conditions, [Group { max, ..group("web", 6, 6) }]).await;
    fail_with(&service, Some(NO_CAPACITY));
    try_for(&service, 3).await;
    service
}

/// The desired capacity, the target, and what is written off.
async fn sizes(service: &Harness) -> (u32, i32, u32) {
    let written_off = service.console().groups()[0].written_off;
    (service.in_aws("web").desired, service.target("web").await.unwrap(), written_off)
}

fn tries(service: &Harness) -> usize {
    let mut world = service.sim.world();
    world.current("web").unwrap().now.launches.iter().filter(|each| matches!(each.outcome, Outcome::Failed(_))).count()
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_lands_after_a_give_back_costs_nobody_and_counts_in_the_target() {
    for is_killed in [false, true] {
        let mut service = written_off(backing_off(), 20).await;
        assert_eq!((sizes(&service).await, service.placeholders("web").await.len()), ((9, 6, 3), 0));
        for operation in [DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES] {
            service.sim.faults().always(operation, Fault::Lag(seconds(5)));
        }
        fail_with(&service, None);
        if is_killed {
            service.crash().await;
            sleep(seconds(60)).await;
            service = Harness::unsynced(&service.sim);
        }
        service.pass(60).await;
        assert_eq!((sizes(&service).await, service.victims("web").len()), ((9, 9, 0), 0));
        assert_eq!(service.calls(SET_DESIRED), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_is_lowered_at_once_only_where_that_cannot_cost_a_busy_node() {
    for (members, protected, message, desired) in [
        (0, 0, NO_CAPACITY, 0),
        (2, 2, NO_CAPACITY, 2),
        (2, 0, NO_IMAGE, 2),
        (2, 1, NO_CAPACITY, 5),
        (2, 0, "VcpuLimitExceeded", 5),
        (2, 0, "something new", 5),
    ] {
        let mut web = group("web", members, members);
        web.instances.iter_mut().take(protected).for_each(|member| member.protected = true);
        let service = Harness::paced(backing_off(), [web]).await;
        fail_with(&service, Some(message));
        try_for(&service, 3).await;
        assert_eq!(sizes(&service).await, (desired, members as i32, desired - members), "{protected}, {message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fault_that_shows_only_as_an_instance_boots_is_written_off() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 2);
    service.pass(3).await;
    service.sim.world().fail_booting("web", "Client.InternalError: Client error on launch");
    service.pass(5).await;
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    assert_eq!(sizes(&service).await, (3, 2, 1));
}

#[tokio::test(start_paused = true)]
async fn capacity_that_is_no_longer_wanted_is_written_off_too() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    service.increase("web", 3).await.unwrap();
    service.decrease("web", -2).await.unwrap();
    assert_eq!((sizes(&service).await, service.placeholders("web").await.len()), ((5, 3, 2), 1));
    assert_eq!((logged("wrote capacity off").len(), service.console().groups()[0].failed), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn an_increase_uses_the_write_off_and_raises_the_group_by_one_at_least() {
    for (nodes, desired, left) in [(1, 10, 3), (3, 10, 1), (5, 11, 0)] {
        let service = written_off(backing_off(), 20).await;
        service.pass(8 * 60).await;
        assert_eq!(service.size("web").await, (0, 6, 20), "the shortage has been forgotten");
        fail_with(&service, None);
        service.increase("web", nodes).await.unwrap();
        assert_eq!((sizes(&service).await, service.errors("web").await), ((desired, 6 + nodes, left), vec![]));
        service.pass(5).await;
        assert_eq!(service.in_aws("web").live().count() as u32, desired, "AWS did not wait for its next retry");
    }
}

#[tokio::test(start_paused = true)]
async fn tries_fail_as_fast_as_the_first_and_never_ratchet_the_size() {
    for minutes_apart in [1, 5] {
        let service = written_off(backing_off(), 20).await;
        for _ in 0..12 {
            service.pass(minutes_apart * 60).await;
            let before = tries(&service);
            assert!(try_for(&service, 3).await <= 3);
            assert!(service.in_aws("web").desired <= 10);
            assert!(minutes_apart < 5 || before >= 50 || tries(&service) > before, "AWS was not made to try anew");
        }
        assert_eq!(service.victims("web").len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn at_the_maximum_an_increase_gets_awss_last_failure_with_no_write() {
    let service = written_off(backing_off(), 9).await;
    service.pass(8 * 60).await;
    assert_eq!(service.size("web").await, (0, 6, 9));
    service.increase("web", 2).await.unwrap();
    let messages: Vec<String> = service.errors("web").await.into_iter().map(|error| error.error_message).collect();
    assert_eq!((messages, sizes(&service).await), (vec![NO_CAPACITY.to_owned(); 2], (9, 8, 1)));
    assert_eq!(service.calls(SET_DESIRED), 1);
}

#[tokio::test(start_paused = true)]
async fn no_failure_is_invented_for_a_write_off_that_had_none() {
    let service = Harness::settled([Group { max: 5, ..group("web", 2, 2) }]).await;
    service.increase("web", 3).await.unwrap();
    service.decrease("web", -3).await.unwrap();
    service.increase("web", 2).await.unwrap();
    service.pass(120).await;
    assert_eq!((sizes(&service).await, service.errors("web").await), ((5, 4, 1), vec![]));
}

#[tokio::test(start_paused = true)]
async fn the_last_failure_stands_in_for_a_try_that_aws_does_not_make() {
    let service = written_off(Conditions { raise_ends_back_off: false, ..backing_off() }, 20).await;
    service.pass(8 * 60).await;
    let before = tries(&service);
    assert!((35..=37).contains(&try_for(&service, 1).await));

    service.reclaim_first("web").await;
    assert_eq!((service.errors("web").await.len(), tries(&service)), (1, before));
}

#[tokio::test(start_paused = true)]
async fn a_write_off_is_rebuilt_after_a_restart_and_keeps_its_time() {
    for minutes in [1, 9] {
        let before = written_off(Conditions::default(), 20).await;
        before.sim.world().conditions.back_off = seconds(20);
        before.pass(minutes * 60).await;
        let service = before.restarted().await;
        service.pass(2).await;
        assert_eq!((sizes(&service).await, service.placeholders("web").await.len()), ((9, 6, 3), 0));
        assert_eq!((service.console().groups()[0].state.as_str(), logged("LaunchFailed").len()), ("failing", 1));
        service.pass((14 - minutes) * 60).await;
        assert_eq!(sizes(&service).await, (6, 6, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_off_ends_just_after_a_retry_has_failed_once_the_back_off_is_long() {
    let service = written_off(Conditions { lag: seconds(10), ..backing_off() }, 20).await;
    let (began, mut last_try) = (Instant::now(), (0, Instant::now()));
    while service.in_aws("web").desired > 6 {
        assert!(began.elapsed() < seconds(30 * 60));
        service.pass(1).await;
        if tries(&service) > last_try.0 {
            last_try = (tries(&service), Instant::now());
        }
    }
    assert!(began.elapsed() > seconds(9 * 60) && last_try.1.elapsed() <= seconds(23));
    assert_eq!((sizes(&service).await, logged("rpc=\"WriteOff\"").len()), ((6, 6, 0), 1));
}

#[tokio::test(start_paused = true)]
async fn with_no_long_back_off_it_still_ends_within_thirty_minutes_and_is_guarded() {
    let service = written_off(Conditions { scale_in_after: seconds(15), ..Conditions::default() }, 20).await;
    service.pass(25 * 60).await;
    assert_eq!(sizes(&service).await, (9, 6, 3));
    service.sim.faults().once(SET_DESIRED, Fault::Stall(seconds(2)));
    for _ in 0..5 * 60 * 10 {
        if service.calls(SET_DESIRED) == 1 {
            sleep(seconds(1) / 10).await;
            service.refresh().await.unwrap();
        }
    }
    fail_with(&service, None);
    service.pass(60).await;
    assert_eq!((service.counted("made_room") > 0, sizes(&service).await), (true, (9, 9, 0)));
    assert_eq!(service.victims("web").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_write_off_ends_early_once_the_last_busy_node_has_gone() {
    let service = written_off(backing_off(), 20).await;
    service.delete("web", &[0, 1, 2, 3, 4, 5].map(|number| provider_id("web", number))).await.unwrap();
    assert_eq!(sizes(&service).await, (3, 0, 3));
    service.pass(120).await;
    assert_eq!(sizes(&service).await, (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn only_the_process_that_an_autoscaler_uses_ends_a_write_off() {
    let mut leader = written_off(backing_off(), 20).await;
    leader.pass(60).await;
    let standby = Harness::unsynced(&leader.sim);
    leader.crash().await;
    sleep(seconds(40 * 60)).await;
    assert_eq!(sizes(&standby).await, (9, 6, 3));
    standby.pass(60).await;
    assert_eq!(sizes(&standby).await, (6, 6, 0));
}

#[tokio::test(start_paused = true)]
async fn in_several_zones_a_retry_has_failed_only_when_it_has_in_each() {
    let service = Harness::settled([in_three_zones("web", [1, 1, 1])]).await;
    service.increase("web", 1).await.unwrap();
    for zone in ["a", "b", "c"] {
        aws_tries(&service, zone, Some(NO_CAPACITY)).await;
    }
    service.delete("web", &service.placeholders("web").await).await.unwrap();
    service.pass(11 * 60).await;
    for (zone, desired) in [("a", 4), ("b", 4), ("c", 3)] {
        aws_tries(&service, zone, Some(NO_CAPACITY)).await;
        service.pass(10).await;
        assert_eq!(service.in_aws("web").desired, desired, "{zone}");
    }
}

#[tokio::test(start_paused = true)]
async fn even_at_its_limit_a_write_off_does_not_end_just_after_a_raise() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    service.increase("web", 3).await.unwrap();
    service.decrease("web", -3).await.unwrap();
    service.pass(27 * 60 + 50).await;
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    service.pass(65).await;
    service.increase("web", 1).await.unwrap();
    service.pass(30).await;
    assert_eq!(sizes(&service).await, (5, 2, 3));
    service.pass(30).await;
    assert_eq!(sizes(&service).await, (2, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_write_a_new_increase_off_for_an_old_shortage() {
    let before = Harness::settled([group("web", 0, 0)]).await;
    before.increase("web", 1).await.unwrap();
    aws_tries(&before, "a", Some(NO_CAPACITY)).await;
    before.delete("web", &before.placeholders("web").await).await.unwrap();
    before.pass(40 * 60).await;
    before.increase("web", 3).await.unwrap();
    let service = before.restarted().await;
    service.pass(20).await;
    assert_eq!(sizes(&service).await, (3, 3, 0));
    aws_tries(&service, "a", Some(NO_CAPACITY)).await;
    assert_eq!(service.errors("web").await.len(), 3);
}
