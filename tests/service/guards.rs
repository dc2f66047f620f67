//! No write leaves a victim that we can see, and each is guarded against those that we cannot.

use std::time::Duration;

use asg_provider::testkit::{
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, Lifecycle},
        launch::{Launch, Outcome},
    },
    sim::{
        DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, TERMINATE,
        conditions::{Bucket, Conditions},
        faults::Fault,
        world::Record,
    },
};
use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{NO_CAPACITY, group, instance_id, provider_id},
};

/// AWS scales in 20 s after a group has a surplus.
fn patient() -> Conditions {
    Conditions { scale_in_after: seconds(20), ..Conditions::default() }
}

async fn four_running() -> Harness {
    Harness::paced(patient(), [Group { max: 20, ..group("web", 4, 4) }]).await
}

fn lag(service: &Harness, operations: &[&str], count: u64) {
    for operation in operations {
        service.sim.faults().always(operation, Fault::Lag(seconds(count)));
    }
}

fn launch_before_terminating(service: &Harness, number: u32) {
    let old = instance_id("web", number).into();
    service.sim.world().disturb("web", |group| group.launch_before_terminating(&old, seconds(40)));
}

fn set_by_another(service: &Harness, desired: u32) {
    service.change_in_aws("web", |group| group.desired = desired);
}

fn fails_its_health_check(service: &Harness, number: usize) {
    service.change_in_aws("web", |group| group.instances[number].state = Lifecycle::Terminating);
}

/// The desired capacity and the count of AWS's victims, once everything has come to rest.
async fn outcome(service: &Harness) -> (u32, usize) {
    service.pass(150).await;
    (service.in_aws("web").desired, service.victims("web").len())
}

/// Someone raises the group to 9 between our read and our write of 5.
async fn overwrite_a_raise(service: &Harness) {
    service.sim.faults().once(SET_DESIRED, Fault::Stall(seconds(2)));
    let (result, ()) = tokio::join!(service.increase("web", 1), async {
        sleep(Duration::from_millis(10)).await;
        set_by_another(service, 9);
    });
    result.unwrap();
    assert!(service.effects().contains(&Record::Resized { group: "web".into(), from: 9, to: 5 }));
}

/// The process is killed before any read has shown it the launches.
async fn overwrite_and_die(service: &mut Harness) {
    lag(service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 5);
    overwrite_a_raise(service).await;
    service.crash().await;
    assert_eq!(service.in_aws("web").desired, 5);
}

#[tokio::test(start_paused = true)]
async fn a_delete_does_not_lower_a_group_that_has_launched_before_it_terminates() {
    // After one second the launch is under way, and after five its instance runs.
    for wait in [1, 5] {
        let service = four_running().await;
        launch_before_terminating(&service, 0);
        service.pass(wait).await;
        service.delete("web", &[provider_id("web", 0)]).await.unwrap();
        assert_eq!(service.in_aws("web").desired, 4);
        assert_eq!((outcome(&service).await, service.calls(SET_DESIRED)), ((4, 0), 0));
        assert_eq!(service.in_aws("web").live().count(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_of_several_lowers_the_group_by_those_beyond_its_surplus() {
    let service = Harness::settled([Group { min: 2, ..group("web", 4, 6) }]).await;
    service.delete("web", &[0, 1, 2, 3].map(|number| provider_id("web", number))).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.victims("web")), (2, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_crosses_a_launch_for_the_same_node_gets_its_room_back() {
    let service = four_running().await;
    lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 10);
    launch_before_terminating(&service, 0);
    service.pass(3).await;
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 3);
    assert_eq!(outcome(&service).await, (4, 0));
}

#[tokio::test(start_paused = true)]
async fn a_double_count_from_before_someone_elses_lowering_is_not_made_good_on_top_of_it() {
    let service = four_running().await;
    lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 5);
    launch_before_terminating(&service, 0);
    service.pass(2).await;
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    service.pass(30).await;
    set_by_another(&service, 1);
    assert_eq!((outcome(&service).await.0, service.counted("made_room")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_increase_allows_for_every_launch_that_it_has_read() {
    let service = four_running().await;
    lag(&service, &[DESCRIBE_GROUPS], 5);
    set_by_another(&service, 9);
    service.pass(2).await;
    service.increase("web", 1).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 10);
    assert_eq!(outcome(&service).await, (10, 0));
}

#[tokio::test(start_paused = true)]
async fn an_increase_does_not_buy_awss_own_replacement_again() {
    let service = four_running().await;
    (0..2).for_each(|number| launch_before_terminating(&service, number));
    service.pass(5).await;
    service.increase("web", 1).await.unwrap();
    assert_eq!(outcome(&service).await, (5, 0));
}

#[tokio::test(start_paused = true)]
async fn an_increase_that_overwrites_a_raise_makes_room_for_its_launches() {
    for seconds_behind in [0, 10] {
        let service = four_running().await;
        lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], seconds_behind);
        overwrite_a_raise(&service).await;
        assert_eq!(outcome(&service).await, (9, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_terminate_just_after_a_failed_health_check_gets_its_room_back() {
    let service = four_running().await;
    lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 3);
    // An instance that is terminating stays in the group for a while.
    service.sim.world().conditions.late = seconds(20);
    fails_its_health_check(&service, 0);
    service.aws_steps("web", 1);
    service.change_in_aws("web", |found| {
        found.instances.retain(|instance| instance.state != Lifecycle::Terminating);
        found.instances.extend(group("web", 1, 1).instances);
        found.instances.last_mut().unwrap().state = Lifecycle::Terminating;
    });
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    assert_eq!(service.in_aws("web").desired, 3);
    assert_eq!(outcome(&service).await, (4, 0));
}

#[tokio::test(start_paused = true)]
async fn no_terminate_is_sent_for_an_instance_that_the_activities_say_is_going() {
    let service = four_running().await;
    lag(&service, &[DESCRIBE_GROUPS], 10);
    fails_its_health_check(&service, 0);
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    assert_eq!((outcome(&service).await, service.calls(TERMINATE)), ((4, 0), 0));
}

#[tokio::test(start_paused = true)]
async fn the_next_process_makes_room_after_a_kill_though_no_autoscaler_calls_it() {
    let mut killed = four_running().await;
    overwrite_and_die(&mut killed).await;
    sleep(seconds(10)).await;
    let next = Harness::unsynced(&killed.sim);
    sleep(seconds(60)).await;
    assert_eq!((next.in_aws("web").desired, next.victims("web").len(), logged("TakeOver").len()), (9, 0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_standby_makes_room_when_it_takes_over() {
    let mut leader = four_running().await;
    let standby = Harness::unsynced(&leader.sim);
    leader.pass(300).await;
    overwrite_and_die(&mut leader).await;
    sleep(seconds(15)).await;
    assert_eq!(outcome(&standby.synced().await).await, (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_leads_again_makes_room_for_the_one_in_between() {
    let first = four_running().await;
    let mut second = Harness::unsynced(&first.sim).synced().await;
    second.pass(20 * 60).await;
    overwrite_and_die(&mut second).await;
    sleep(seconds(15)).await;
    first.inventory.autoscaler.note_newcomer();
    assert_eq!(outcome(&first).await, (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_process_that_starts_beside_the_leader_does_not_cut_its_increase() {
    let leader = four_running().await;
    let _standby = Harness::unsynced(&leader.sim);
    leader.pass(20).await;
    lag(&leader, &[DESCRIBE_GROUPS], 10);
    leader.sim.world().conditions.late = seconds(10);
    leader.increase("web", 1).await.unwrap();
    leader.pass(11).await;
    leader.increase("web", 8).await.unwrap();
    assert_eq!((outcome(&leader).await, leader.calls(SET_DESIRED)), ((13, 0), 2));
}

#[tokio::test(start_paused = true)]
async fn a_repair_that_succeeds_late_is_not_taken_for_a_launch_before_a_terminate() {
    let service =
        Harness::paced(Conditions { back_off: seconds(60), ..patient() }, [Group { max: 20, ..group("web", 4, 4) }])
            .await;
    service.sim.world().disturb("web", |group| group.failure = Some(NO_CAPACITY.into()));
    fails_its_health_check(&service, 0);
    service.pass(200).await;
    service.sim.world().disturb("web", |group| group.failure = None);
    service.pass(300).await;
    overwrite_a_raise(&service).await;
    assert_eq!(outcome(&service).await, (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_makes_no_room() {
    let mut killed = four_running().await;
    overwrite_and_die(&mut killed).await;
    let next = Harness::start(&killed.sim, Settings { dry_run: true, ..settings() });
    assert_eq!((outcome(&next).await, next.calls(SET_DESIRED)), ((5, 4), 1));
}

#[tokio::test(start_paused = true)]
async fn no_guard_raises_a_group_for_awss_own_launch_before_terminate() {
    for activities_behind in [0, 10] {
        for (write, desired) in [("increase", 5), ("delete", 3), ("restart", 4)] {
            let mut service = four_running().await;
            lag(&service, &[DESCRIBE_ACTIVITIES], activities_behind);
            match write {
                "increase" => service.increase("web", 1).await.unwrap(),
                "delete" => service.delete("web", &[provider_id("web", 3)]).await.unwrap(),
                _ => {}
            }
            service.pass(3).await;
            launch_before_terminating(&service, 0);
            if write == "restart" {
                service.pass(3).await;
                service = service.restarted().await;
            }
            assert_eq!((outcome(&service).await, service.counted("made_room")), ((desired, 0), 0), "{write}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_guard_undoes_someone_elses_lowering() {
    for wait in [0, 3, 15] {
        for write in ["increase", "delete", "restart"] {
            let mut service = four_running().await;
            match write {
                "increase" => service.increase("web", 3).await.unwrap(),
                "delete" => service.delete("web", &[provider_id("web", 3)]).await.unwrap(),
                _ => service = service.restarted().await,
            }
            service.pass(wait).await;
            set_by_another(&service, 2);
            assert_eq!((outcome(&service).await.0, service.counted("made_room")), (2, 0), "{write}, {wait} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_next_process_does_not_undo_a_lowering_below_old_members() {
    let mut killed = four_running().await;
    killed.increase("web", 2).await.unwrap();
    killed.pass(5).await;
    killed.crash().await;
    set_by_another(&killed, 3);
    assert_eq!(outcome(&Harness::unsynced(&killed.sim)).await, (3, 3));
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_never_lands_does_not_ratchet_the_size() {
    let service = four_running().await;
    service.increase("web", 1).await.unwrap();
    service.pass(20).await;
    service.sim.world().announce("web", |found, clock| {
        let stuck =
            Launch { id: "stuck".into(), instance: None, outcome: Outcome::UnderWay, ..found.now.launches[0].clone() };
        found.now.launches.push(Launch { started: clock, ..stuck });
    });
    service.delete("web", &[provider_id("web", 0)]).await.unwrap();
    service.increase("web", 1).await.unwrap();
    service.pass(30).await;
    let desired = service.in_aws("web").desired;
    assert_eq!((outcome(&service).await, service.counted("made_room") <= 1), ((desired, 0), true));
}

#[tokio::test(start_paused = true)]
async fn without_the_activities_any_newcomer_is_given_room() {
    let service = four_running().await;
    service.sim.faults().always(DESCRIBE_ACTIVITIES, Fault::Fail(ErrorKind::Denied));
    overwrite_a_raise(&service).await;
    assert_eq!(outcome(&service).await, (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_terminate_with_no_answer_counts_only_if_the_size_shows_it() {
    let service = four_running().await;
    service.sim.faults().once(TERMINATE, Fault::Fail(ErrorKind::Unknown));
    let ids = [provider_id("web", 0)];
    let (result, ()) = tokio::join!(service.delete("web", &ids), async {
        sleep(Duration::from_millis(10)).await;
        fails_its_health_check(&service, 0);
    });
    service.increase("web", 1).await.unwrap();
    assert_eq!((result, service.in_aws("web").desired), (Ok(()), 5));
    assert_eq!(outcome(&service).await, (5, 0));
}

#[tokio::test(start_paused = true)]
async fn two_hundred_groups_that_are_written_to_at_once_are_guarded_inside_the_rate_limit() {
    let names: Vec<String> = (0..199).map(|number| format!("g{number}")).collect();
    let groups = names.iter().map(|name| group(name, 1, 1)).chain([Group { max: 20, ..group("web", 4, 4) }]);
    let conditions = Conditions { bucket: Some(Bucket::new(20.0, 100.0)), ..patient() };
    let service = Harness::paced(conditions, groups).await;
    lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 10);
    overwrite_a_raise(&service).await;
    let caller = service.within(60);
    let deletes = names.iter().map(async |name| caller.delete(name, &[provider_id(name, 0)]).await);
    assert!(join_all(deletes).await.iter().all(Result::is_ok));

    service.pass(12).await;
    let before = service.calls(DESCRIBE_GROUPS);
    service.pass(20).await;
    let reads = service.calls(DESCRIBE_GROUPS) - before;
    assert!((20..=23).contains(&reads), "{reads} reads are not one a second for all groups, and the listing");
    assert_eq!((outcome(&service).await, service.counted("not_confirmed")), ((9, 0), 0));
    assert!(service.calls(DESCRIBE_ACTIVITIES) <= 200 + 15, "one for each write, and more only for the surplus");
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_deletes_keep_alive_never_comes_to_undo_a_lowering() {
    let mut web = Group { max: 20, ..group("web", 12, 12) };
    web.instances.iter_mut().for_each(|member| member.protected = true);
    let service = Harness::paced(patient(), [web]).await;
    service.increase("web", 1).await.unwrap();
    service.pass(15).await;
    set_by_another(&service, 2);
    for number in 0..6 {
        service.pass(40).await;
        service.delete("web", &[provider_id("web", number)]).await.unwrap();
    }
    assert_eq!((outcome(&service).await.0, service.counted("made_room")), (2, 0));
}

fn warm_up_for_an_hour(service: &Harness, number: u32) {
    let old = instance_id("web", number).into();
    service.sim.world().disturb("web", |group| group.launch_before_terminating(&old, seconds(3_600)));
}

#[tokio::test(start_paused = true)]
async fn room_that_aws_only_fills_again_is_not_made_without_end() {
    let service = four_running().await;
    warm_up_for_an_hour(&service, 0);
    service.pass(10).await;
    service.delete("web", &[provider_id("web", 3)]).await.unwrap();
    service.pass(600).await;
    assert_eq!(outcome(&service).await, (6, 0));
}

#[tokio::test(start_paused = true)]
async fn the_next_process_makes_room_also_while_a_refresh_waits_for_its_newcomers() {
    let mut killed = four_running().await;
    (0..2).for_each(|number| warm_up_for_an_hour(&killed, number));
    killed.pass(180).await;
    overwrite_and_die(&mut killed).await;
    sleep(seconds(5)).await;
    assert_eq!(outcome(&Harness::unsynced(&killed.sim)).await, (9, 0));
}

#[tokio::test(start_paused = true)]
async fn a_double_count_on_top_of_someone_elses_lowering_is_made_good_once_even_if_the_answer_is_lost() {
    for fault in [None, Some(Fault::LoseReply)] {
        let mut web = Group { max: 20, ..group("web", 8, 8) };
        web.instances.iter_mut().for_each(|member| member.protected = true);
        let service = Harness::paced(patient(), [web]).await;
        service.increase("web", 2).await.unwrap();
        service.pass(20).await;
        lag(&service, &[DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES], 5);
        launch_before_terminating(&service, 0);
        service.pass(2).await;
        service.delete("web", &[provider_id("web", 0)]).await.unwrap();
        lag(&service, &[DESCRIBE_GROUPS], 0);
        set_by_another(&service, 3);
        if let Some(fault) = fault {
            service.sim.faults().once(SET_DESIRED, fault);
        }
        assert_eq!(outcome(&service).await.0, 4, "{fault:?}");
    }
}
