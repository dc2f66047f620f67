//! A throttle slows us down, the least urgent calls first.

use std::time::Duration;

use asg_provider::testkit::{
    inventory::Settings,
    model::cloud_error::ErrorKind,
    sim::{
        DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, Sim,
        conditions::{Bucket, Conditions},
        faults::Fault,
    },
};
use futures::future::join_all;
use tokio::time::sleep;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{NO_CAPACITY, OLD_VERSION, fixture, group, provider_id, with_own_templates},
};

const LOAD_TEMPLATE: &str = "ec2:DescribeLaunchTemplateVersions";

fn five_a_second() -> Conditions {
    Conditions { bucket: Some(Bucket::new(5.0, 10.0)), ..Conditions::with_latency(Duration::from_millis(80)) }
}

async fn calls_in_a_minute(service: &Harness) -> u64 {
    let before: u64 = service.sim.calls().values().sum();
    service.pass(60).await;
    service.sim.calls().values().sum::<u64>() - before
}

#[tokio::test(start_paused = true)]
async fn groups_that_wait_for_capacity_make_fewer_calls_when_throttled_and_recover() {
    for count in [1, 12] {
        let service = Harness::of((0..count).map(|number| group(&format!("g{number}"), 1, 0))).await;
        let calm = calls_in_a_minute(&service).await;
        let service = service.restarted().await;
        for operation in [DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES] {
            service.sim.faults().always(operation, Fault::Fail(ErrorKind::Throttled));
        }
        let throttled = calls_in_a_minute(&service).await;
        assert!(throttled < calm * 3 / 4, "{count} groups: {throttled} against {calm}");
        service.sim.faults().clear();
        let recovering = calls_in_a_minute(&service).await;
        assert!(recovering > calm * 3 / 4, "{count} groups: {recovering} against {calm}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_is_tried_until_near_its_deadline_and_is_one_line() {
    for (throttled_millis, succeeds) in [(2_500, true), (4_500, false)] {
        let service = Harness::settled([group("web", 1, 1)]).await;
        service.sim.faults().always(SET_DESIRED, Fault::Fail(ErrorKind::Throttled));
        let caller = service.within(5);
        let (result, ()) = tokio::join!(caller.increase("web", 1), async {
            sleep(Duration::from_millis(throttled_millis)).await;
            service.sim.faults().clear();
        });
        service.pass(10).await;
        assert_eq!(result, if succeeds { Ok(()) } else { Err(tonic::Code::Unavailable) });
        assert_eq!((service.in_aws("web").desired, logged("not confirmed").len()), (1 + u32::from(succeeds), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_delete_in_each_of_ten_groups_gets_through_a_small_shared_bucket() {
    let names: Vec<String> = (0..10).map(|number| format!("g{number}")).collect();
    let service = Harness::under(five_a_second(), names.iter().map(|name| group(name, 2, 2))).await;
    let caller = service.within(5);
    let results = join_all(names.iter().map(async |name| caller.delete(name, &[provider_id(name, 0)]).await)).await;
    assert_eq!((results, service.effects().len()), (vec![Ok(()); 10], 10));
}

#[tokio::test(start_paused = true)]
async fn listings_and_writes_go_on_while_a_thousand_launch_templates_load_through_that_bucket() {
    let names: Vec<String> = (0..1_000).map(|number| format!("g{number}")).collect();
    let groups = names.iter().map(|name| group(name, 0, 0)).chain([group("web", 1, 1)]);
    let sim = Sim::new(with_own_templates(groups, OLD_VERSION), None);
    sim.world().conditions = five_a_second();
    let service = Harness::unsynced(&sim);
    sleep(seconds(25)).await;
    for round in 0..120 {
        service.pass(1).await;
        assert!(service.inventory.freshness.age().unwrap() < seconds(25), "round {round}");
        if round % 20 == 0 {
            service.within(5).increase("web", 1).await.unwrap();
        }
    }
    assert!((300..1_000).contains(&service.calls(LOAD_TEMPLATE)), "they are still loading");
    assert_eq!(logged("BrokenGroup"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_group_whose_launch_template_read_is_throttled_is_not_broken_but_late() {
    let sim = Sim::new(fixture([group("empty", 0, 0), group("running", 1, 1)]), None);
    sim.faults().always(LOAD_TEMPLATE, Fault::Fail(ErrorKind::Throttled));
    let service = Harness::unsynced(&sim);
    service.pass(120).await;
    assert_eq!(service.names().await, ["running"]);
    assert_eq!([logged("BrokenGroup").len(), logged("AwsFailing").len()], [0, 1]);
    sim.faults().clear();
    service.pass(80).await;
    assert_eq!(service.names().await, ["empty", "running"]);
}

#[tokio::test(start_paused = true)]
async fn of_templates_that_load_one_by_one_those_of_groups_with_members_come_first() {
    let groups = (0..1_000).map(|number| group(&format!("g{number}"), 0, 0)).chain([group("web", 1, 1)]);
    let service = Harness::unsynced(&Sim::new(with_own_templates(groups, OLD_VERSION), None));
    service.pass(21).await;
    let groups = &service.inventory.groups;
    assert!(!groups.get("web").unwrap().description.is_partial && groups.get("g999").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_new_failure_shows_within_five_seconds_while_a_hundred_groups_are_short() {
    let mut fleet = fixture((0..100).map(|number| group(&format!("g{number}"), 1, 0)).chain([group("web", 0, 0)]));
    fleet.launch_failures = fleet.groups.iter().map(|group| (group.name.to_string(), NO_CAPACITY.into())).collect();
    let service = Harness::with(fleet, Settings { shortage_memory: Duration::ZERO, ..settings() }).await;
    service.pass(70).await;
    let before = service.calls(DESCRIBE_ACTIVITIES);
    // The second group is short already, and has a read in the line.
    for (name, failures) in [("web", 1), ("g50", 2)] {
        service.increase(name, 1).await.unwrap();
        service.pass(1).await;
        service.aws_steps(name, 2);
        service.pass(4).await;
        assert_eq!(service.errors(name).await.len(), failures, "{name}");
    }
    assert!(service.calls(DESCRIBE_ACTIVITIES) - before <= 55, "five a second, and the increases' own");
}

#[tokio::test(start_paused = true)]
async fn templates_that_were_read_in_bulk_are_renewed_in_bulk() {
    let groups = (0..60).map(|number| group(&format!("g{number}"), 0, 0));
    let service = Harness::with(with_own_templates(groups, "$Latest"), settings()).await;
    service.sim.catalog().launch_specs[1].spec.instance_type = Some("c5.large".into());
    service.pass(1_000).await;
    assert_eq!(service.calls(LOAD_TEMPLATE), 4);
    assert_eq!(service.label("g0", "node.kubernetes.io/instance-type").await.unwrap(), "c5.large");
}
