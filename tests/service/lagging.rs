//! Reads are behind, out of order or empty, and processes come and go.

use asg_provider::testkit::{
    model::group::Group,
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, TERMINATE, faults::Fault, world::Record},
};
use jiff::Timestamp;
use tokio::time::Instant;
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds},
    support::fleet::{NO_CAPACITY, group, instance_id, provider_id, template},
};

fn lag_by(service: &Harness, count: u64) {
    service.sim.faults().always(DESCRIBE_GROUPS, Fault::Lag(seconds(count)));
}

#[tokio::test(start_paused = true)]
async fn an_increase_never_lowers_a_group_whatever_order_the_reads_come_in() {
    for wait in 0..12 {
        let service = Harness::settled([group("web", 4, 4)]).await;
        service.increase("web", 5).await.unwrap();
        service.aws_steps("web", 3);
        service.pass(wait).await;
        for lag in [3, 5, 10, 0, 10] {
            service.sim.faults().once(DESCRIBE_GROUPS, Fault::Lag(seconds(lag)));
        }
        service.within(5).increase("web", 1).await.unwrap();
        assert_eq!((service.in_aws("web").desired, service.victims("web")), (10, vec![]), "after {wait} s");
    }
}

#[tokio::test(start_paused = true)]
async fn an_older_read_does_not_take_back_anothers_raise_that_we_have_seen() {
    let service = Harness::settled([Group { max: 20, ..group("web", 4, 4) }]).await;
    service.pass(13).await;
    service.change_in_aws("web", |group| group.desired = 9);
    service.pass(3).await;
    assert_eq!(service.target("web").await, Ok(9));
    lag_by(&service, 10);
    service.within(5).increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 10);
}

#[tokio::test(start_paused = true)]
async fn a_new_process_waits_out_its_predecessors_lag_if_the_deadline_allows() {
    let before = Harness::settled([group("web", 4, 4)]).await;
    before.increase("web", 5).await.unwrap();
    before.delete("web", &[provider_id("web", 0)]).await.unwrap();
    lag_by(&before, 10);
    let service = before.restarted().await;
    let again = [provider_id("web", 0)];
    assert_eq!(tokio::join!(service.increase("web", 1), service.delete("web", &again)), (Ok(()), Ok(())));
    assert_eq!((service.in_aws("web").desired, service.calls(TERMINATE)), (9, 1));
}

#[tokio::test(start_paused = true)]
async fn a_standby_that_takes_over_waits_out_the_last_leaders_lag() {
    let leader = Harness::settled([group("web", 4, 4)]).await;
    let standby = Harness::unsynced(&leader.sim);
    leader.pass(300).await;
    leader.increase("web", 5).await.unwrap();
    lag_by(&leader, 10);
    standby.synced().await.increase("web", 1).await.unwrap();
    assert_eq!(leader.in_aws("web").desired, 10);
}

#[tokio::test(start_paused = true)]
async fn under_a_short_deadline_a_new_process_writes_in_time_and_guards_that_write() {
    let before = Harness::settled([group("web", 4, 4)]).await;
    before.increase("web", 5).await.unwrap();
    before.aws_steps("web", 3);
    lag_by(&before, 3);
    before.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Lag(seconds(3)));
    let (service, began) = (before.restarted().await, Instant::now());
    service.within(5).increase("web", 1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, began.elapsed()), (5, seconds(0)));
    service.pass(5).await;
    assert_eq!((service.in_aws("web").desired, service.victims("web")), (9, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_hurried_increase_adds_to_the_launches_that_it_can_see() {
    let before = Harness::settled([group("web", 4, 4)]).await;
    before.increase("web", 5).await.unwrap();
    before.aws_steps("web", 2);
    lag_by(&before, 3);
    let service = before.restarted().await;
    service.within(5).increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 10);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_two_processes_counted_down_gets_its_room_back() {
    let before = Harness::settled([group("web", 4, 4)]).await;
    before.delete("web", &[provider_id("web", 0)]).await.unwrap();
    lag_by(&before, 3);
    before.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Lag(seconds(3)));
    let service = before.restarted().await;
    service.within(5).delete("web", &[provider_id("web", 0)]).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 2);
    service.pass(5).await;
    assert_eq!((service.in_aws("web").desired, service.victims("web")), (3, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_is_not_sent_again_while_a_read_may_lack_the_write() {
    let service = Harness::settled([group("web", 3, 3)]).await;
    lag_by(&service, 10);
    service.sim.faults().once(TERMINATE, Fault::LoseReply);
    service.sim.faults().once(SET_DESIRED, Fault::LoseReply);
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    service.increase("web", 2).await.unwrap();
    assert_eq!([service.calls(TERMINATE), service.calls(SET_DESIRED)], [1, 1]);
    assert_eq!((service.in_aws("web").desired, service.target("web").await), (4, Ok(4)));
}

#[tokio::test(start_paused = true)]
async fn one_empty_read_takes_no_group_away() {
    let service = Harness::settled([group("web", 3, 3)]).await;
    let spelling = format!("aws:////{}", instance_id("web", 1));
    service.look_up(&spelling).await.unwrap();
    service.sim.faults().once(DESCRIBE_GROUPS, Fault::Empty);
    for _ in 0..20 {
        service.pass(1).await;
        assert_eq!(service.names().await, ["web"]);
    }
    assert_eq!(service.sim.faults().queued(), 0);
    assert!(service.ids("web").await.contains(&spelling));

    service.sim.faults().once(DESCRIBE_GROUPS, Fault::Empty);
    service.within(5).delete("web", &[provider_id("web", 0)]).await.unwrap();
    assert_eq!((service.effects(), logged("WARN")), (vec![Record::Terminated(instance_id("web", 0).into())], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_request_learns_from_two_reads_that_its_group_has_gone() {
    let service = Harness::settled([group("web", 3, 3)]).await;
    service.sim.world().remove("web");
    let (caller, ids) = (service.within(5), [provider_id("web", 0)]);
    assert_eq!(tokio::join!(caller.delete("web", &ids), caller.increase("web", 1)), (Ok(()), Err(Code::NotFound)));
    assert_eq!((service.names().await, logged("is gone").len()), (vec![], 1));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_is_made_anew_inherits_nothing() {
    let made = |second, group| Group { created: Timestamp::from_second(second).ok(), ..group };
    for is_seen_gone in [true, false] {
        let service = Harness::forgetful([made(1, Group { min: 3, ..group("web", 5, 1) })]).await;
        service.sim.world().disturb("web", |group| group.failure = Some(NO_CAPACITY.into()));
        service.aws_steps("web", 1);
        service.pass(3).await;
        service.delete("web", &service.placeholders("web").await).await.unwrap();
        assert_eq!(service.size("web").await, (1, 1, 10), "four nodes are written off");

        service.sim.world().remove("web");
        service.pass(if is_seen_gone { 5 } else { 0 }).await;
        service.sim.world().add(made(2, Group { min: 3, ..group("web", 3, 0) }));
        service.pass(16).await;
        assert_eq!((service.size("web").await, service.errors("web").await), ((3, 3, 10), vec![]));
        assert_eq!(service.look_up(&provider_id("web", 0)).await.unwrap(), "");
        assert!(service.inventory.journal.tally().launch_failures.is_empty());

        service.sim.world().add(made(3, Group { launch: Some(template("deleted")), ..group("web", 0, 0) }));
        service.pass(16).await;
        assert_eq!(service.names().await, [""; 0], "the last good template was another group's");
    }
}
