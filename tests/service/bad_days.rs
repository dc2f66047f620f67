//! AWS fails or hangs, and the service carries on.

use asg_provider::testkit::{
    inventory::Settings,
    model::cloud_error::ErrorKind,
    sim::{DESCRIBE_ACTIVITIES, DESCRIBE_GROUPS, SET_DESIRED, Sim, faults::Fault},
};
use tokio::time::sleep;
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{fixture, group, provider_id},
};

#[tokio::test(start_paused = true)]
async fn reads_outlast_an_outage_until_they_are_stale_and_then_recover() {
    let service = Harness::of([group("web", 1, 1)]).await;
    service.sim.faults().always(DESCRIBE_GROUPS, Fault::Fail(ErrorKind::Unknown));
    service.pass(299).await;
    assert_eq!((service.refresh().await, service.look_up(&provider_id("web", 0)).await), (Ok(()), Ok("web".into())));

    service.pass(2).await;
    assert_eq!(service.refresh().await, Err(Code::Unavailable));
    assert_eq!(service.look_up(&provider_id("other", 0)).await, Err(Code::Unavailable));
    assert_eq!((service.target("web").await, service.look_up("").await), (Ok(1), Ok(String::new())));

    service.sim.faults().clear();
    service.pass(15).await;
    assert_eq!(service.refresh().await, Ok(()));
    assert_eq!(logged("AwsFailing").len(), 2, "once as it starts, and once as it ends");
}

#[tokio::test(start_paused = true)]
async fn a_throttled_write_lands_once_and_costs_no_more_reads() {
    let service = Harness::settled([group("web", 1, 1)]).await;
    for _ in 0..2 {
        service.sim.faults().once(SET_DESIRED, Fault::Fail(ErrorKind::Throttled));
    }
    let reads = service.calls(DESCRIBE_GROUPS);
    service.increase("web", 1).await.unwrap();
    assert_eq!(
        (service.in_aws("web").desired, service.calls(DESCRIBE_GROUPS) - reads),
        (2, 2),
        "its own, and its guard's"
    );
}

#[tokio::test(start_paused = true)]
async fn a_standby_reads_once_a_minute_and_catches_up_at_its_first_refresh() {
    let service = Harness::unsynced(&Sim::new(fixture([group("web", 2, 1)]), None));
    sleep(seconds(70)).await;
    let before = [DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES].map(|operation| service.calls(operation));
    sleep(seconds(600)).await;
    assert_eq!(
        [DESCRIBE_GROUPS, DESCRIBE_ACTIVITIES].map(|operation| service.calls(operation)),
        [before[0] + 10, before[1]]
    );

    sleep(seconds(30)).await;
    service.change_in_aws("web", |group| group.desired = 5);
    service.refresh().await.unwrap();
    assert_eq!(service.target("web").await, Ok(5));
}

#[tokio::test(start_paused = true)]
async fn a_standby_stays_ready_under_a_short_staleness_limit() {
    let service = Harness::start(&Sim::new(fixture([]), None), Settings { max_staleness: seconds(40), ..settings() });
    for _ in 0..300 {
        sleep(seconds(1)).await;
        assert_eq!(service.inventory.freshness.check(), Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_ec2_delays_only_the_first_sync_and_only_briefly() {
    let sim = Sim::new(fixture([group("web", 1, 1)]), None);
    sim.faults().always("ec2:DescribeLaunchTemplateVersions", Fault::Stall(seconds(3_600)));
    let service = Harness::unsynced(&sim);
    sleep(seconds(21)).await;
    assert_eq!(service.names().await, ["web"]);
    service.pass(600).await;
    assert!(service.inventory.freshness.age().unwrap() <= seconds(16));
}
