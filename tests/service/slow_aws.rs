//! Each call takes time, and each caller has a deadline.

use std::time::Duration;

use asg_provider::testkit::{
    model::cloud_error::ErrorKind,
    sim::{DESCRIBE_GROUPS, SET_DESIRED, TERMINATE, conditions::Conditions, faults::Fault, world::Record},
};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};
use tonic::Code;

use crate::{
    caller::{Caller, nodes},
    harness::{Harness, logged, seconds},
    support::fleet::{group, instance_id, provider_id},
};

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn first(count: u32) -> Vec<String> {
    (0..count).map(|number| provider_id("web", number)).collect()
}

/// One call for each node, all at once, as the autoscaler makes them.
async fn delete_singly(caller: &Caller, ids: &[String]) -> Vec<Result<(), Code>> {
    join_all(ids.chunks(1).map(|id| caller.delete("web", id))).await
}

#[tokio::test(start_paused = true)]
async fn no_terminate_lands_after_its_caller_has_failed() {
    let service = Harness::under(Conditions::with_latency(millis(300)), [group("web", 100, 100)]).await;
    assert_eq!(service.within(5).delete("web", &first(100)).await, Err(Code::DeadlineExceeded));
    let landed = service.effects().len();
    service.pass(30).await;
    assert!((50..100).contains(&landed), "{landed}");
    assert_eq!((service.effects().len(), service.target("web").await), (landed, Ok(100 - landed as i32)));
    assert_eq!((logged("dropped").len(), service.counted("dropped")), (1, 1));
    assert!(logged("dropped")[0].contains(&instance_id("web", 99)));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_outlasts_the_calls_own_deadline_sends_nothing() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    service.sim.faults().always(DESCRIBE_GROUPS, Fault::Stall(seconds(3)));
    assert_eq!(service.within(2).delete("web", &first(1)).await, Err(Code::DeadlineExceeded));
    service.pass(10).await;
    assert_eq!(service.within(2).increase("web", 1).await, Err(Code::DeadlineExceeded));
    service.pass(10).await;
    assert_eq!((service.effects(), service.counted("dropped")), (vec![], 2));

    assert_eq!(service.within(30).delete("web", &first(1)).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_hangs_up_early_gets_only_what_was_sent_already() {
    for (slow_call, writes) in [(DESCRIBE_GROUPS, 0), (TERMINATE, 1)] {
        let service = Harness::settled([group("web", 1, 1)]).await;
        service.sim.faults().once(slow_call, Fault::Stall(seconds(2)));
        assert!(timeout(seconds(1), service.delete("web", &first(1))).await.is_err());
        service.pass(10).await;
        assert_eq!((service.effects().len(), logged("hung up").len()), (writes, 1 - writes));
        assert_eq!(service.target("web").await, Ok(1 - writes as i32));
    }
}

#[tokio::test(start_paused = true)]
async fn scale_down_keeps_up() {
    for (count, deadline, limit) in [(10, 5, 5), (10, 30, 5), (100, 15, 15), (100, 30, 15)] {
        let service = Harness::under(Conditions::with_latency(millis(400)), [group("web", 100, 100)]).await;
        let (reads, began) = (service.calls(DESCRIBE_GROUPS), Instant::now());
        let results = delete_singly(&service.within(deadline), &first(count)).await;
        assert_eq!(results, vec![Ok(()); count as usize], "{count} within {deadline}");
        assert!(began.elapsed() < seconds(limit), "{count} took {:?}", began.elapsed());
        println!("{count} within {deadline} s: {:?}", began.elapsed());
        assert_eq!((service.in_aws("web").desired, service.calls(TERMINATE)), (100 - count, count.into()));
        let by_the_guard = began.elapsed().as_secs();
        assert!(service.calls(DESCRIBE_GROUPS) - reads <= 5 + by_the_guard, "the requests share their reads");
    }
}

#[tokio::test(start_paused = true)]
async fn an_increase_waits_for_the_terminates_that_are_out_and_for_no_others() {
    for count in [10, 30] {
        let service = Harness::under(Conditions::with_latency(millis(300)), [group("web", 40, 40)]).await;
        let (caller, ids) = (service.within(5), first(count));
        let (deletes, took) = tokio::join!(delete_singly(&caller, &ids), async {
            sleep(millis(700)).await;
            let began = Instant::now();
            caller.increase("web", 1).await.unwrap();
            began.elapsed()
        });
        assert_eq!((deletes, service.in_aws("web").desired), (vec![Ok(()); count as usize], 41 - count));
        assert!(took <= millis(900), "a read, the terminates that are out, and the write: {took:?}");
        assert_eq!(service.victims("web"), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_instance_holds_up_no_other_and_the_error_names_it() {
    let service = Harness::under(Conditions::with_latency(millis(300)), [group("web", 3, 3)]).await;
    service.sim.world().disturb("web", |group| group.busy.push(instance_id("web", 0).into()));
    let (caller, ids) = (service.within(5), first(3));
    let (result, gone_within_a_second) = tokio::join!(caller.delete_nodes("web", nodes(&ids)), async {
        sleep(seconds(1)).await;
        service.effects()
    });
    assert_eq!(gone_within_a_second, [1, 2].map(|number| Record::Terminated(instance_id("web", number).into())));
    let status = result.unwrap_err();
    assert!(status.code() == Code::Unavailable && status.message().contains(&instance_id("web", 0)), "{status}");
}

#[tokio::test(start_paused = true)]
async fn each_busy_instance_is_one_line_for_each_request() {
    let service = Harness::settled([group("web", 3, 3)]).await;
    service
        .sim
        .world()
        .disturb("web", |group| group.busy = [0, 1].map(|number| instance_id("web", number).into()).into());
    for requests in 1..=2 {
        assert_eq!(delete_singly(&service.within(30), &first(2)).await, [Err(Code::Unavailable); 2]);
        assert_eq!(logged("write not confirmed").len(), requests * 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_instance_among_many_counts_no_other_down_twice() {
    let conditions = Conditions { lag: seconds(10), ..Conditions::with_latency(millis(300)) };
    let service = Harness::under(conditions, [group("web", 30, 30)]).await;
    service.sim.world().disturb("web", |group| group.busy.push(instance_id("web", 20).into()));
    let results = delete_singly(&service.within(30), &first(30)).await;
    let failed: Vec<usize> = (0..30).filter(|number| results[*number].is_err()).collect();
    assert_eq!((failed, service.effects().len(), service.in_aws("web").desired), (vec![20], 29, 1));
}

#[tokio::test(start_paused = true)]
async fn after_resource_contention_the_group_is_read_and_the_write_tried_again() {
    let service = Harness::settled([group("web", 2, 2)]).await;
    let (reads, began) = (service.calls(DESCRIBE_GROUPS), Instant::now());
    for operation in [SET_DESIRED, TERMINATE] {
        service.sim.faults().once(operation, Fault::Fail(ErrorKind::Contended));
    }
    service.within(5).increase("web", 2).await.unwrap();
    service.within(5).delete("web", &first(1)).await.unwrap();
    assert_eq!(
        (service.in_aws("web").desired, service.calls(DESCRIBE_GROUPS) - reads),
        (3, 5),
        "two each, and a guard's"
    );
    assert!(began.elapsed() < seconds(1));
}
