use asg_provider::testkit::{
    fleet::operation::Operation,
    sim::{SET_DESIRED, faults::Fault},
};

use super::stage::{GROUP, HOOK, Stage, blocked, pass, spot};
use crate::harness::{logged, seconds};

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_moment_buys_no_second_replacement_and_the_next_process_finishes() {
    for after in [2, 4, 8, 11, 13] {
        let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
        stage.on_node(0, |node| node.pods[0].exit_takes = seconds(8));
        let first = stage.start().await;
        stage.reclaim(0);
        pass(after).await;
        first.kill().await;
        let _second = stage.launch();
        pass(200).await;
        assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 evict remove continue", (3, 3)), "{after}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_whose_answer_died_with_its_process_is_left_as_a_spare() {
    let mut stage = Stage::of(spot(3));
    let first = stage.start().await;
    stage.sim.faults().once(SET_DESIRED, Fault::DelayReply(seconds(5)));
    stage.reclaim(0);
    pass(2).await;
    first.kill().await;
    let _second = stage.launch();
    pass(200).await;
    assert_eq!((stage.story().as_str(), stage.size()), ("close size=4 evict death", (4, 4)));
}

#[tokio::test(start_paused = true)]
async fn one_replica_drains_and_the_lease_follows_the_autoscaler() {
    let mut stage = Stage::of(spot(3));
    let replicas = [stage.start().await, stage.start().await];
    let holders = || replicas.each_ref().map(super::stage::Replica::holds_the_lease);
    assert_eq!(holders(), [true, false]);
    for called in [1, 0, 1] {
        replicas[called].service.pass(5).await;
        assert_eq!(holders(), [called == 0, called == 1]);
        pass(60).await;
        assert_eq!(holders(), [called == 0, called == 1]);
    }
    stage.reclaim(0);
    pass(200).await;
    assert_eq!((stage.story().as_str(), replicas[0].steps("NodeClosed")), ("close size=4 evict remove", 0));
}

#[tokio::test(start_paused = true)]
async fn a_lease_is_taken_over_at_once_when_it_is_released_and_else_when_it_runs_out() {
    let stage = Stage::of(spot(3));
    let [first, second] = [stage.start().await, stage.start().await];
    first.drainer.release().await;
    pass(3).await;
    assert!(second.holds_the_lease());

    let third = stage.start().await;
    second.kill().await;
    pass(12).await;
    assert!(!third.holds_the_lease());
    pass(8).await;
    assert!(third.holds_the_lease());
}

#[tokio::test(start_paused = true)]
async fn through_an_api_server_outage_hooks_stay_alive_and_the_autoscaler_is_served() {
    for restarts in [false, true] {
        let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
        let mut replica = stage.start().await;
        stage.cluster.state().is_down = true;
        stage.terminate(0);
        if restarts {
            replica.kill().await;
            replica = stage.launch();
        }
        pass(400).await;
        replica.service.increase(GROUP, 1).await.unwrap();
        assert_eq!((stage.story().as_str(), replica.holds_the_lease()), ("size=4", false));
        assert!(logged("WARN").len() <= 3, "{:?}", logged("WARN"));

        stage.cluster.state().is_down = false;
        pass(40).await;
        assert_eq!(stage.story(), "size=4 close evict continue");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_that_outlasts_the_limit_lets_the_instance_go() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    let replica = stage.start().await;
    stage.cluster.state().is_down = true;
    stage.terminate(0);
    pass(920).await;
    assert_eq!((stage.story().as_str(), replica.steps("HookGivenUp")), ("continue", 1));
}

#[tokio::test(start_paused = true)]
async fn a_hooks_limit_runs_on_across_a_restart() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.on_node(0, |node| node.pods = vec![blocked("db")]);
    let first = stage.start().await;
    stage.terminate(0);
    pass(500).await;
    first.kill().await;
    let _second = stage.launch();
    pass(405).await;
    assert_eq!(stage.story(), "close delete continue");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_says_what_it_would_drain_and_touches_nothing() {
    let mut stage = Stage::of(spot(3)).with_hooks(&[HOOK]);
    stage.settings.dry_run = true;
    let replica = stage.start().await;
    stage.reclaim(0);
    stage.terminate(1);
    pass(80).await;
    let calls = [Operation::ReceiveMessages, Operation::Heartbeat].map(|call| replica.service.calls(call.action()));
    assert_eq!((stage.story().as_str(), calls, replica.steps("WouldDrain")), ("", [0; 2], 2));
    let lease = stage.cluster.state().lease.clone();
    assert_eq!((lease, stage.intent(0)), (None, None));
}
