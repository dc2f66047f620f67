//! What is on its way serves the next increase, once.

use asg_provider::testkit::{
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, Instance, Lifecycle},
        launch::LaunchCause,
    },
    sim::{DESCRIBE_GROUPS, SET_DESIRED, faults::Fault},
};
use tonic::Code;

use crate::{
    harness::{CLAIMING, Harness, logged, seconds, settings},
    support::fleet::{NO_CAPACITY, fixture, group, in_three_zones, instance_id, split},
};

async fn claiming(web: Group) -> Harness {
    let service = Harness::with(fixture([web]), Settings { autoscaler_version: CLAIMING, ..settings() }).await;
    service.all_nodes_are_ready("web");
    service.pass(16).await;
    service
}

/// Of three members, one is being replaced.
async fn replacing(web: Group) -> Harness {
    let service = claiming(web).await;
    service.reclaim_first("web").await;
    service
}

#[tokio::test(start_paused = true)]
async fn a_replacement_serves_one_increase_and_the_rest_is_bought_at_once() {
    let service = replacing(Group { min: 3, ..group("web", 3, 3) }).await;
    assert_eq!(service.size("web").await, (2, 2, 10));
    service.increase("web", 3).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.size("web").await), (5, (3, 5, 10)));
    service.increase("web", 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.counted("claimed")), (6, 1));
    assert_eq!(logged("on their way already").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_at_its_maximum_can_still_give_its_replacement() {
    let service = replacing(Group { max: 3, ..group("web", 3, 3) }).await;
    assert_eq!(service.increase("web", 2).await, Err(Code::FailedPrecondition));
    assert_eq!(service.size("web").await, (0, 2, 3), "a refused increase claims nothing");
    service.increase("web", 1).await.unwrap();
    assert_eq!((service.size("web").await, service.calls(SET_DESIRED)), ((0, 3, 3), 0));
}

#[tokio::test(start_paused = true)]
async fn a_launch_is_held_until_its_node_takes_pods() {
    let service = replacing(group("web", 3, 3)).await;
    service.aws_steps("web", 3);
    service.pass(3).await;
    let is_old = |id: &str| (0..3).any(|number| instance_id("web", number) == id);
    service.see_nodes("web", |id| Some(crate::harness::node(!is_old(id))));
    assert_eq!(service.target("web").await, Ok(2));
    service.all_nodes_are_ready("web");
    assert_eq!(service.target("web").await, Ok(3));

    // A Node that has worked is not on its way again when it breaks or is deleted.
    service.see_nodes("web", |id| is_old(id).then(|| crate::harness::node(true)));
    service.increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 4);
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_never_becomes_a_node_is_back_in_the_target_after_five_minutes() {
    let service = replacing(group("web", 3, 3)).await;
    service.aws_steps("web", 3);
    service.pass(283).await;
    assert_eq!(service.target("web").await, Ok(2));
    service.pass(17).await;
    assert_eq!(service.target("web").await, Ok(3));
    service.increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 4);
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_has_failed_is_not_held() {
    let service = replacing(group("web", 3, 3)).await;
    service.sim.world().disturb("web", |found| found.failure = Some(NO_CAPACITY.into()));
    service.aws_steps("web", 1);
    service.pass(3).await;
    assert_eq!((service.target("web").await, service.errors("web").await.len()), (Ok(3), 1));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_claimed_while_the_watch_is_out_of_sync_or_for_an_older_autoscaler() {
    let out_of_sync = replacing(group("web", 3, 3)).await;
    out_of_sync.lose_the_watch();
    let older = Harness::settled([group("web", 3, 3)]).await;
    older.all_nodes_are_ready("web");
    older.reclaim_first("web").await;
    for service in [out_of_sync, older] {
        service.autoscaler_starts().await;
        assert_eq!(service.target("web").await, Ok(3));
        service.increase("web", 1).await.unwrap();
        assert_eq!(service.in_aws("web").desired, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_autoscaler_gets_the_nodes_that_the_last_one_asked_for() {
    let service = claiming(group("web", 0, 0)).await;
    service.increase("web", 3).await.unwrap();
    service.aws_steps("web", 2);
    service.pass(20).await;
    assert_eq!(service.target("web").await, Ok(3));
    service.autoscaler_starts().await;
    assert_eq!(service.target("web").await, Ok(0));
    service.increase("web", 3).await.unwrap();
    assert_eq!((service.target("web").await, service.in_aws("web").desired), (Ok(3), 3));
}

#[tokio::test(start_paused = true)]
async fn after_our_own_restart_launches_are_held_only_if_the_autoscaler_is_new_too() {
    for autoscaler_is_new in [false, true] {
        let sim = Harness::of([group("web", 4, 1)]).await.sim;
        let service = Harness::start(&sim, Settings { autoscaler_version: CLAIMING, ..settings() });
        if autoscaler_is_new {
            service.autoscaler_starts().await;
        }
        let service = service.synced().await;
        service.all_nodes_are_ready("web");
        assert_eq!(service.target("web").await, Ok(if autoscaler_is_new { 1 } else { 4 }));
    }
}

#[tokio::test(start_paused = true)]
async fn an_increase_that_lands_after_its_caller_left_serves_the_next_one() {
    for fault in [Fault::DelayReply(seconds(8)), Fault::LoseReply] {
        let service = claiming(group("web", 1, 1)).await;
        service.sim.faults().once(SET_DESIRED, fault);
        if fault == Fault::LoseReply {
            service.sim.faults().always(DESCRIBE_GROUPS, Fault::Lag(seconds(8)));
        }
        assert!(service.within(5).increase("web", 2).await.is_err());
        service.pass(15).await;
        service.increase("web", 2).await.unwrap();
        assert_eq!(service.in_aws("web").desired, 3, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn increases_that_come_together_share_one_launch() {
    let service = replacing(group("web", 3, 3)).await;
    service.sim.faults().once(SET_DESIRED, Fault::Fail(ErrorKind::Throttled));
    let answers = tokio::join!(service.increase("web", 2), service.increase("web", 1));
    assert_eq!((answers, service.in_aws("web").desired), ((Ok(()), Ok(())), 5));
}

#[tokio::test(start_paused = true)]
async fn a_replacement_in_a_split_group_serves_only_its_own_zone() {
    let service = replacing(split(in_three_zones("web", [1, 1, 1]))).await;
    assert_eq!(service.target("web:us-east-1a").await, Ok(1), "until it shows, it may come in any zone");
    launch_in_the_first_zone(&service).await;
    assert_eq!(service.target("web:us-east-1a").await, Ok(0));
    service.increase("web:us-east-1b", 1).await.unwrap();
    service.increase("web:us-east-1a", 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.target("web:us-east-1a").await), (4, Ok(1)));
    assert_eq!(service.target("web:us-east-1b").await, Ok(2), "what was asked for is not held");
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_shows_before_its_increase_is_answered_is_not_held() {
    let service = claiming(group("web", 3, 3)).await;
    service.sim.faults().once(SET_DESIRED, Fault::DelayReply(seconds(20)));
    let aws_launches = async {
        tokio::time::sleep(seconds(1)).await;
        service.aws_steps("web", 3);
    };
    let caller = service.within(30);
    tokio::join!(caller.increase("web", 2), aws_launches).0.unwrap();
    assert_eq!(service.target("web").await, Ok(5));
}

/// In a group that is full, this is what a rebalance does: AWS launches first, and terminates later.
async fn launch_in_the_first_zone(service: &Harness) {
    let first = service.in_aws("web").instances[0].clone();
    let launched = Instance { id: "i-0000000000000aaaa".into(), state: Lifecycle::Pending, ..first };
    service.turns_up("web", launched, LaunchCause::Replacement);
    service.pass(16).await;
}

#[tokio::test(start_paused = true)]
async fn a_rebalances_launch_serves_an_increase_while_it_is_still_surplus() {
    let service = claiming(Group { min: 3, max: 3, ..group("web", 3, 3) }).await;
    launch_in_the_first_zone(&service).await;
    assert_eq!(service.size("web").await, (3, 3, 4));
    service.increase("web", 1).await.unwrap();
    assert_eq!((service.size("web").await, service.calls(SET_DESIRED)), ((4, 4, 4), 0));

    service.reclaim_first("web").await;
    assert_eq!(service.size("web").await, (3, 3, 3), "it is not held again when the old node goes");
}

#[tokio::test(start_paused = true)]
async fn our_own_launch_is_never_taken_for_the_surplus() {
    let service = Harness::settled([split(in_three_zones("web", [1, 1, 0]))]).await;
    launch_in_the_first_zone(&service).await;
    service.increase("web:us-east-1c", 1).await.unwrap();
    assert_eq!((service.target("web:us-east-1a").await, service.target("web:us-east-1c").await), (Ok(1), Ok(1)));
}

#[tokio::test(start_paused = true)]
async fn what_was_asked_for_under_another_id_is_claimed_after_a_split() {
    let service = claiming(in_three_zones("web", [1, 1, 0])).await;
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 2);
    service.change_in_aws("web", |group| *group = split(group.clone()));
    service.pass(16).await;
    service.increase(&format!("web:{}", service.in_aws("web").instances[2].zone), 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.counted("claimed")), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn the_arrival_of_a_claimed_launch_leaves_a_later_one_held() {
    let service = replacing(group("web", 3, 3)).await;
    service.aws_steps("web", 3);
    service.increase("web", 1).await.unwrap();
    service.reclaim_first("web").await;
    service.all_nodes_are_ready("web");
    service.increase("web", 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.counted("claimed")), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn a_failed_replacement_is_not_held_because_another_node_is_booting() {
    let service = claiming(group("web", 3, 3)).await;
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 3);
    service.sim.world().disturb("web", |found| found.failure = Some(NO_CAPACITY.into()));
    service.reclaim_first("web").await;
    service.aws_steps("web", 1);
    service.pass(3).await;
    assert_eq!((service.errors("web").await.len(), service.target("web").await), (1, Ok(4)));
}
