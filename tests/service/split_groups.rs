//! A split group is offered as one node group for each zone, within the limits of the whole.

use asg_provider::testkit::{
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        group::{Group, LaunchSource},
        hardware::{Product, Zone},
        node::{Drainer, NodeState},
        split::ZonalShift,
    },
    sim::{
        LAUNCH,
        faults::Fault,
        fixture::{Fixture, LaunchEntry, PriceEntry},
    },
    template::{self, config::Config},
};
use futures::future::join_all;
use tonic::Code;

use crate::{
    harness::{Harness, logged, settings},
    support::fleet::{fixture, in_three_zones, instance_id, launch_entry, mixed, split, tagged},
};

pub const ZONES: [&str; 3] = ["web:us-east-1a", "web:us-east-1b", "web:us-east-1c"];

pub fn web(running: [u32; 3]) -> Group {
    split(in_three_zones("web", running))
}

pub async fn sizes(service: &Harness) -> Vec<(i32, i32, i32)> {
    join_all(ZONES.map(|zone| service.size(zone))).await
}

async fn floors(service: &Harness) -> Vec<i32> {
    sizes(service).await.into_iter().map(|(min, ..)| min).collect()
}

pub fn with_zone_ids(group: Group) -> Fixture {
    let zone = |(letter, number)| Zone { name: format!("us-east-1{letter}"), id: format!("use1-az{number}") };
    Fixture { zones: [("a", 1), ("b", 2), ("c", 3)].map(zone).to_vec(), ..fixture([group]) }
}

#[tokio::test(start_paused = true)]
async fn each_zone_has_its_own_members_template_and_price() {
    let mut fleet = with_zone_ids(mixed(web([2, 1, 0]), &[("m5.large", None)], 0));
    let spot = [("us-east-1a".into(), 0.03), ("us-east-1b".into(), 0.05)].into();
    fleet.prices.push(PriceEntry {
        product: Product { instance_type: "m5.large".into(), windows: false },
        on_demand: None,
        spot,
    });
    let service = Harness::with(fleet, Settings { declines_draining: true, ..settings() }).await;
    service.pass(1).await;
    assert_eq!(service.names().await, ZONES);
    assert_eq!(sizes(&service).await, [(0, 2, 9), (0, 1, 8), (0, 0, 7)]);
    let [member] = &service.ids(ZONES[1]).await[..] else { panic!("zone b has one member") };
    assert_eq!(service.look_up(member).await.unwrap(), ZONES[1]);

    let labels = service.template(ZONES[1]).await.unwrap().metadata.unwrap().labels;
    let in_zone: Vec<&str> = labels.iter().filter(|(key, _)| key.contains("zone")).map(|(_, value)| &**value).collect();
    assert_eq!(in_zone, ["us-east-1b", "us-east-1b", "use1-az2", "us-east-1b"]);
    assert_ne!(service.label(ZONES[0], "kubernetes.io/hostname").await.unwrap(), labels["kubernetes.io/hostname"]);
    let zone_b = service.inventory.groups.get(ZONES[1]).unwrap();
    assert_eq!(service.inventory.prices.hourly_price(&zone_b), Some(0.05));
    assert_eq!(logged("WARN"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_tag_beats_the_config_file_and_a_bad_value_is_reported() {
    let config = Config::parse("defaults: {splitZones: true}\ngroups: {opted-out: {splitZones: false}}").unwrap();
    let settings = Settings { templates: template::Settings { config, ..Default::default() }, ..settings() };
    let one = |name, tags| tagged(Group { zones: vec!["z".into()], ..in_three_zones(name, [0; 3]) }, tags);
    let groups = [
        one("by-default", &[]),
        one("mistyped", &[("asg-provider/split-zones", "yes")]),
        one("opted-out", &[]),
        one("tagged-off", &[("asg-provider/split-zones", " False")]),
    ];
    let service = Harness::with(fixture(groups), settings).await;
    assert_eq!(service.names().await, ["by-default:z", "mistyped:z", "opted-out", "tagged-off"]);
    assert_eq!(logged("\"yes\" is neither true nor false").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_be_split_stays_whole_with_one_finding() {
    let configuration = LaunchSource::Configuration("old".into());
    for (group, fix) in [
        (Group { suspended: Vec::new(), ..web([1; 3]) }, "suspend-processes"),
        (Group { has_warm_pool: true, ..web([1; 3]) }, "delete the warm pool"),
        (Group { launch: Some(configuration.clone()), ..web([1; 3]) }, "launch template"),
        (mixed(web([1; 3]), &[("m5.large", None)], 50), "all spot or all on-demand"),
    ] {
        let mut fleet = fixture([group]);
        fleet.launch_specs.push(LaunchEntry { source: configuration.clone(), ..launch_entry("old", "m5.large") });
        let service = Harness::with(fleet, Settings { declines_draining: true, ..settings() }).await;
        let warnings = logged("WARN");
        assert_eq!(service.names().await, ["web"]);
        assert!(matches!(&warnings[..], [only] if only.contains("NotSplit") && only.contains(fix)), "{warnings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_launch_makes_the_group_whole_for_ten_minutes_in_which_its_zones_still_answer() {
    let service = Harness::settled([web([1, 1, 0])]).await;
    let member = service.ids(ZONES[1]).await;
    service.sim.faults().always(LAUNCH, Fault::Fail(ErrorKind::Denied));
    assert_eq!(service.increase(ZONES[2], 1).await, Err(Code::PermissionDenied));
    assert_eq!((service.names().await, service.look_up(&member[0]).await), (vec!["web".into()], Ok("web".into())));
    assert_eq!(logged("ec2:CreateFleet").len(), 1);

    assert_eq!((service.target(ZONES[1]).await, service.ids(ZONES[1]).await), (Ok(0), vec![]));
    assert!(service.template(ZONES[1]).await.is_ok());
    assert_eq!(service.increase(ZONES[1], 1).await, Err(Code::FailedPrecondition));
    // The autoscaler may have been draining it.
    service.delete(ZONES[1], &member).await.unwrap();
    service.increase("web", 2).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.calls(LAUNCH)), (3, 1));
    service.pass(500).await;
    assert_eq!((service.target(ZONES[1]).await, service.names().await), (Ok(0), vec!["web".into()]));

    service.sim.faults().clear();
    service.pass(120).await;
    assert_eq!(service.names().await, ZONES, "a later grant needs no restart");
    service.increase(ZONES[2], 1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_zones_of_a_group_that_is_split_no_longer_are_gone_after_ten_minutes() {
    let service = Harness::settled([web([1, 1, 0])]).await;
    service.change_in_aws("web", |group| group.suspended.clear());
    service.pass(20).await;
    assert_eq!(service.target(ZONES[1]).await, Ok(0));
    service.pass(620).await;
    assert_eq!((service.target(ZONES[1]).await, service.names().await), (Err(Code::NotFound), vec!["web".into()]));
}

#[tokio::test(start_paused = true)]
async fn any_zone_can_use_the_last_place_and_together_they_stop_at_the_maximum() {
    for zone in ZONES {
        let service = Harness::settled([Group { max: 4, ..web([1; 3]) }]).await;
        assert_eq!(service.increase(zone, 2).await, Err(Code::FailedPrecondition));
        service.increase(zone, 1).await.unwrap();
        assert!(sizes(&service).await.iter().all(|(_, target, max)| target == max));
    }
    let service = Harness::settled([Group { max: 4, ..web([0; 3]) }]).await;
    assert_eq!(
        join_all(ZONES.map(|zone| service.increase(zone, 3))).await,
        [Ok(()); 3],
        "an error would back a zone off"
    );
    assert_eq!((sizes(&service).await, service.in_aws("web").desired), (vec![(0, 3, 3), (0, 1, 1), (0, 0, 0)], 4));
}

#[tokio::test(start_paused = true)]
async fn every_zone_can_go_down_to_its_minimum_at_once() {
    for running in [[3, 2, 1], [0, 0, 5], [2, 2, 2]] {
        let service = Harness::settled([Group { min: 4, ..web(running) }]).await;
        let floors = floors(&service).await;
        let mut deletes = Vec::new();
        for (zone, floor) in ZONES.into_iter().zip(floors) {
            deletes.push((zone, service.ids(zone).await.split_off(floor as usize)));
        }
        assert_eq!(join_all(deletes.iter().map(|(zone, ids)| service.delete(zone, ids))).await, [Ok(()); 3]);
        assert_eq!(service.in_aws("web").desired, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_floor_moves_on_but_not_before_the_drains_that_it_allowed_are_over() {
    let service = Harness::settled([Group { min: 1, ..web([1, 1, 0]) }]).await;
    let mut seen = vec![floors(&service).await];
    let mut minutes_at_both = 0;
    for _ in 0..70 {
        service.pass(60).await;
        let now = floors(&service).await;
        minutes_at_both += usize::from(now == [1, 1, 0]);
        seen.push(now);
    }
    seen.dedup();
    assert_eq!((&seen[..], minutes_at_both), (&[vec![0, 1, 0], vec![1, 1, 0], vec![1, 0, 0]][..], 15));
}

#[tokio::test(start_paused = true)]
async fn a_floor_never_rests_on_a_node_that_is_being_drained() {
    let service = Harness::settled([web([3, 1, 0])]).await;
    let drained = NodeState { drainer: Some(Drainer::Autoscaler), ..NodeState::default() };
    service
        .see_nodes("web", |id| Some(if id == instance_id("web", 3) { NodeState::default() } else { drained.clone() }));
    service.change_in_aws("web", |group| group.min = 1);
    service.pass(16).await;
    assert_eq!(floors(&service).await, [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn what_aws_has_yet_to_launch_is_in_the_emptiest_zone_until_it_shows() {
    let service = Harness::settled([Group { desired: 5, ..web([2, 0, 2]) }]).await;
    let missing = service.placeholders(ZONES[1]).await;
    assert_eq!(sizes(&service).await, [(0, 2, 7), (0, 1, 6), (0, 2, 7)]);
    assert_eq!(service.look_up(&missing[0]).await.unwrap(), ZONES[1]);
    assert_eq!(service.decrease(ZONES[0], -1).await, Err(Code::FailedPrecondition));
    service.decrease(ZONES[1], -1).await.unwrap();
    assert_eq!((service.in_aws("web").desired, service.written_off(ZONES[0])), (5, 1));
    assert_eq!(sizes(&service).await, [(0, 2, 7), (0, 0, 5), (0, 2, 7)]);
}

#[tokio::test(start_paused = true)]
async fn a_zone_under_a_shift_of_the_group_or_its_cluster_does_not_grow() {
    let arn = "arn:aws:autoscaling:us-east-1:000000000001:autoScalingGroup:0:autoScalingGroupName";
    for (resource, is_shifted) in [
        (format!("{arn}/web"), true),
        (format!("{arn}/web-2"), false),
        ("arn:aws:eks:us-east-1:000000000001:cluster/prod".into(), true),
        ("arn:aws:eks:us-east-1:000000000001:cluster/test".into(), false),
    ] {
        let group = tagged(web([1; 3]), &[("kubernetes.io/cluster/prod", "owned")]);
        let service = Harness::with(with_zone_ids(group), settings()).await;
        service.sim.catalog().zonal_shifts.push(ZonalShift { resource, zone_id: "use1-az2".into() });
        service.pass(46).await;
        assert_eq!(sizes(&service).await, [(0, 1, 8), (0, 1, if is_shifted { 1 } else { 8 }), (0, 1, 8)]);
        assert_eq!(
            (service.increase(ZONES[1], 1).await.is_err(), logged("ZonalShift").len()),
            (is_shifted, is_shifted.into())
        );

        service.sim.catalog().zonal_shifts.clear();
        service.pass(46).await;
        service.increase(ZONES[1], 1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn shifts_are_read_only_for_split_groups_and_a_denial_stops_nothing() {
    const SHIFTS: &str = "arc-zonal-shift:ListManagedResources";
    let whole = Harness::settled([in_three_zones("web", [1; 3])]).await;
    assert_eq!(whole.calls(SHIFTS), 0);

    let service =
        Harness::with(Fixture { denied: [SHIFTS.into()].into(), ..with_zone_ids(web([1; 3])) }, settings()).await;
    service.pass(120).await;
    service.increase(ZONES[1], 1).await.unwrap();
    assert_eq!((service.calls(SHIFTS), logged("WARN")), (1, vec![]));
}
