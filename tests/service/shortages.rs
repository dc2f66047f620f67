//! A shortage is learned once, and reaches as far as its cause.

use std::time::Duration;

use asg_provider::testkit::{inventory::Settings, model::group::Group};

use crate::{
    harness::{Harness, logged, settings},
    support::fleet::{NO_CAPACITY, NO_SPOT, fixture, group, launch_entry, mixed, template},
};

fn spot(name: &str, types: &[&str]) -> Group {
    mixed(group(name, 0, 0), &types.iter().map(|name| (*name, None)).collect::<Vec<_>>(), 0)
}

fn on_demand(name: &str, types: &[&str]) -> Group {
    mixed(group(name, 0, 0), &types.iter().map(|name| (*name, None)).collect::<Vec<_>>(), 100)
}

fn in_zones(letters: &str, group: Group) -> Group {
    Group { zones: letters.chars().map(|letter| format!("us-east-1{letter}")).collect(), ..group }
}

fn in_subnets(ids: &[&str], group: Group) -> Group {
    Group { subnets: ids.iter().map(|id| format!("subnet-{id}")).collect(), ..group }
}

/// Has the group `tried` fail, and gives its shortfall back as the autoscaler would.
async fn fail(service: &Harness, message: &str, zones: &[&str]) {
    service.sim.world().disturb("tried", |found| {
        found.failure = Some(message.into());
        found.failing_zones = zones.iter().map(|zone| (*zone).to_owned()).collect();
    });
    service.increase("tried", 1).await.unwrap();
    service.aws_steps("tried", 1);
    service.pass(3).await;
    service.delete("tried", &service.placeholders("tried").await).await.unwrap();
}

/// Apart from `tried`.
async fn closed(service: &Harness) -> Vec<String> {
    let mut closed = Vec::new();
    for name in service.names().await.into_iter().filter(|name| name != "tried") {
        let (_, target, max) = service.size(&name).await;
        closed.extend((target == max).then_some(name));
    }
    closed
}

async fn closed_by(message: &str, groups: impl IntoIterator<Item = Group>) -> Vec<String> {
    let service = Harness::settled(groups).await;
    fail(&service, message, &[]).await;
    closed(&service).await
}

#[tokio::test(start_paused = true)]
async fn a_spot_group_that_fails_closes_the_groups_that_have_no_other_pool() {
    let groups = [
        in_zones("ab", spot("tried", &["m5.large", "m6i.large"])),
        in_zones("ab", spot("same", &["m6i.large", "m5.large"])),
        in_zones("b", spot("subset", &["m5.large"])),
        spot("one-more-type", &["m5.large", "m5a.large"]),
        in_zones("ac", spot("one-more-zone", &["m5.large"])),
        on_demand("on-demand", &["m5.large"]),
        mixed(group("part-spot", 0, 0), &[("m5.large", None)], 50),
    ];
    assert_eq!(closed_by(NO_SPOT, groups).await, ["same", "subset"]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_names_a_pool_marks_only_that_one() {
    for kind in [spot, on_demand] {
        let service = Harness::settled([
            in_zones("ab", kind("tried", &["m5.large", "m6i.large"])),
            in_zones("b", kind("named", &["m5.large"])),
            in_zones("b", kind("other-type", &["m6i.large"])),
            in_zones("a", kind("other-zone", &["m5.large"])),
        ])
        .await;
        fail(&service, NO_CAPACITY, &["us-east-1b"]).await;
        assert_eq!(closed(&service).await, ["named"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_reaches_every_zone_of_its_market_and_families_but_no_smaller_type() {
    let groups = [
        on_demand("tried", &["m5.xlarge"]),
        in_zones("c", on_demand("compute", &["c5.xlarge", "r5.2xlarge"])),
        on_demand("smaller", &["m5.large"]),
        on_demand("graphics", &["g4dn.xlarge"]),
        on_demand("inferentia", &["inf1.xlarge"]),
        spot("spot", &["m5.xlarge"]),
    ];
    let message = "Could not launch On-Demand Instances. VcpuLimitExceeded - You have requested more vCPU capacity";
    assert_eq!(closed_by(message, groups.clone()).await, ["compute"]);
    assert_eq!(closed_by("more instances than your current instance limit of 20", groups).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn only_a_quota_on_vcpus_or_spot_spreads_by_vcpus() {
    for (message, expected) in [
        ("VcpuLimitExceeded", &["larger", "same"][..]),
        ("Max spot instance count exceeded", &["larger", "same"]),
        ("InstanceLimitExceeded - Your quota allows for 0 more running instance(s)", &["same"]),
        ("20 instance(s) are already running", &["same"]),
        ("Client.VolumeLimitExceeded: Volume limit exceeded", &[]),
        ("MaxIOPSLimitExceeded", &[]),
        ("NetworkInterfaceLimitExceeded", &[]),
    ] {
        let groups = [spot("tried", &["m5.large"]), spot("same", &["m5.large"]), spot("larger", &["c5.xlarge"])];
        assert_eq!(closed_by(message, groups).await, expected, "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_a_group_with_several_families_closes_only_its_own_types() {
    let groups =
        [spot("tried", &["m5.xlarge", "g4dn.xlarge"]), spot("same", &["g4dn.xlarge"]), spot("other", &["c5.xlarge"])];
    assert_eq!(closed_by("Max spot instance count exceeded", groups).await, ["same"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_subnet_closes_the_groups_that_have_no_other() {
    let groups = [
        in_subnets(&["1"], group("tried", 0, 0)),
        in_subnets(&["1"], spot("same-subnet", &["c5.large"])),
        in_subnets(&["2"], group("same-zone", 0, 0)),
        in_subnets(&["1", "2"], group("has-another", 0, 0)),
        in_subnets(&["1", "3"], in_zones("ab", group("has-another-zone", 0, 0))),
    ];
    let message = "There are not enough free addresses in subnet 'subnet-1' to satisfy the request.";
    assert_eq!(closed_by(message, groups).await, ["same-subnet"]);
}

#[tokio::test(start_paused = true)]
async fn what_one_groups_settings_cause_never_spreads() {
    for message in [
        "The image id '[ami-1]' does not exist",
        "Your Spot request price of 0.001 is lower than the minimum required Spot request fulfillment price of 0.03.",
        "ReservationCapacityExceeded - m5.large",
        "Your requested instance type (m5.large) is not supported in your requested Availability Zone (us-east-1a)",
        "Something new",
    ] {
        assert_eq!(closed_by(message, ["tried", "same"].map(|name| spot(name, &["m5.large"]))).await, [""; 0]);
    }
    let placed = Group { placement_group: Some("rack".into()), ..group("tried", 0, 0) };
    assert_eq!(closed_by(NO_CAPACITY, [placed, group("same", 0, 0)]).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_group_with_a_reservation_stays_open_when_its_pool_or_its_quota_is_out() {
    for message in [NO_CAPACITY, "VcpuLimitExceeded - You have requested more vCPU capacity than your limit allows"] {
        let by_template = Group { launch: Some(template("reserved")), ..group("by-template", 0, 0) };
        let by_itself = Group { uses_reservations: true, ..group("by-itself", 0, 0) };
        let mut fleet = fixture([group("tried", 0, 0), group("same", 0, 0), by_template, by_itself]);
        let mut entry = launch_entry("reserved", "m5.large");
        entry.spec.uses_reservations = true;
        fleet.launch_specs.push(entry);
        let service = Harness::with(fleet, settings()).await;
        fail(&service, message, &[]).await;
        assert_eq!(closed(&service).await, ["same"], "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_spot_fleet_with_a_price_cap_teaches_nothing_and_still_learns() {
    let capped = |name| Group { caps_spot_price: true, ..spot(name, &["m5.large"]) };
    let unfulfillable = "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity.";
    assert_eq!(closed_by(unfulfillable, [capped("tried"), spot("same", &["m5.large"])]).await, [""; 0]);
    assert_eq!(closed_by(unfulfillable, [spot("tried", &["m5.large"]), capped("same")]).await, ["same"]);
}

#[tokio::test(start_paused = true)]
async fn a_shortage_lasts_three_minutes_from_the_last_failure_and_is_logged_once() {
    let service = Harness::settled([group("tried", 0, 0), group("same", 2, 2)]).await;
    fail(&service, NO_CAPACITY, &[]).await;
    assert_eq!(service.size("same").await, (0, 2, 2));
    service.pass(120).await;
    // The group is closed too, and is tried all the same.
    fail(&service, NO_CAPACITY, &[]).await;
    service.pass(175).await;
    assert_eq!(closed(&service).await, ["same"]);
    service.pass(6).await;
    assert_eq!((service.size("same").await, service.size("tried").await), ((0, 2, 10), (0, 0, 10)));
    let lines = logged("Shortage");
    assert_eq!(lines.iter().filter(|line| line.contains("group=\"same\"")).count(), 2, "{lines:?}");
    assert!(lines[0].contains(NO_CAPACITY) && lines[0].contains("a launch in tried failed"), "{lines:?}");
}

#[tokio::test(start_paused = true)]
async fn a_launch_that_succeeds_later_opens_its_pool() {
    let service = Harness::settled([group("tried", 0, 0), group("lucky", 1, 1), group("same", 0, 0)]).await;
    fail(&service, NO_CAPACITY, &[]).await;
    service.pass(40).await;
    service.increase("lucky", 1).await.unwrap();
    assert_eq!(closed(&service).await, ["lucky", "same"]);
    service.aws_steps("lucky", 2);
    service.pass(3).await;
    assert_eq!(closed(&service).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_memory_of_zero_closes_nothing() {
    let settings = Settings { shortage_memory: Duration::ZERO, ..settings() };
    let service = Harness::with(fixture([group("tried", 0, 0), group("same", 0, 0)]), settings).await;
    fail(&service, NO_CAPACITY, &[]).await;
    assert_eq!((closed(&service).await, logged("Shortage")), (vec![], vec![]));
}
