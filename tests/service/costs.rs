//! A group costs what its instances cost.

use asg_provider::testkit::{
    model::{cloud_error::ErrorKind, group::Group, hardware::Product, operation::Operation},
    sim::{
        Sim,
        faults::Fault,
        fixture::{Fixture, PriceEntry},
    },
};

use crate::{
    harness::Harness,
    support::fleet::{ZONE, fixture, group, in_three_zones, instance_id, mixed},
};

const INSTANCES: &str = Operation::DescribeInstances.action();

pub fn priced(groups: impl IntoIterator<Item = Group>) -> Fixture {
    let entry = |name: &str, on_demand, spot: f64| PriceEntry {
        product: Product { instance_type: name.into(), windows: false },
        on_demand: Some(on_demand),
        spot: [(ZONE.into(), spot), ("us-east-1b".into(), spot * 2.0)].into(),
    };
    Fixture { prices: vec![entry("m5.large", 0.096, 0.03), entry("m5.2xlarge", 0.384, 0.1)], ..fixture(groups) }
}

/// In tenths of a cent, by group name.
async fn costs(service: &Harness) -> Vec<Option<i64>> {
    service.pass(20).await;
    service.console().groups().iter().map(|row| row.hourly_cost.map(|cost| (cost * 1_000.0).round() as i64)).collect()
}

#[tokio::test(start_paused = true)]
async fn each_instance_counts_at_its_own_type_and_zone_and_an_unknown_price_is_absent() {
    let fleet = priced([
        mixed(group("a-first-type-is-larger", 4, 4), &[("m5.2xlarge", None), ("m5.large", None)], 100),
        mixed(in_three_zones("b-spot", [1, 1, 0]), &[("m5.large", None)], 0),
        mixed(in_three_zones("c-no-price-in-a-zone", [1, 0, 1]), &[("m5.large", None)], 0),
        group("d-empty", 0, 0),
    ]);
    let service = Harness::unsynced(&Sim::new(fleet, None));
    assert_eq!(costs(&service).await, [Some(384), Some(90), None, Some(0)]);
    assert_eq!(service.calls(INSTANCES), 0);
}

#[tokio::test(start_paused = true)]
async fn in_a_group_of_both_markets_each_instance_is_asked_about_once_and_a_denial_leaves_the_policys_shares() {
    let mut fleet = priced([mixed(group("web", 4, 4), &[("m5.large", None)], 25)]);
    fleet.spot_instances.insert(instance_id("web", 0).into());
    let service = Harness::unsynced(&Sim::new(fleet.clone(), None));
    assert_eq!(costs(&service).await, [Some(3 * 96 + 30)]);
    service.pass(600).await;
    assert_eq!(service.calls(INSTANCES), 1);

    let sim = Sim::new(fleet, None);
    sim.faults().always(INSTANCES, Fault::Fail(ErrorKind::Denied));
    let denied = Harness::unsynced(&sim);
    assert_eq!(costs(&denied).await, [Some(96 + 3 * 30)]);
    denied.pass(500).await;
    assert_eq!(denied.calls(INSTANCES), 1);
    sim.faults().clear();
    denied.pass(120).await;
    assert_eq!(costs(&denied).await, [Some(3 * 96 + 30)], "a later grant needs no restart");
}

#[tokio::test(start_paused = true)]
async fn a_simulated_group_that_grows_from_zero_has_a_cost() {
    let service = Harness::unsynced(&Sim::new(priced([group("web", 0, 0)]), None));
    service.increase("web", 1).await.unwrap();
    service.aws_steps("web", 4);
    assert_eq!(costs(&service).await, [Some(96)]);
}
