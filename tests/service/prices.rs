//! The cheapest group can win, and a missing price never reads as zero.

use asg_provider::testkit::{
    grpc::wire::{self, cloud_provider_server::CloudProvider, kubernetes},
    model::{cloud_error::ErrorKind, hardware::Product},
    sim::{Sim, faults::Fault, fixture::PriceEntry},
    template::config::Config,
};
use prost::Message;
use prost_types::Timestamp;
use tonic::{Code, Request};

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{ZONE, fixture, group, mixed, provider_id},
};

/// In tenths of a cent, for two hours.
async fn price(service: &Harness, name: &str, provider_id: &str) -> Result<i64, Code> {
    let node =
        Some(wire::ExternalGrpcNode { name: name.into(), provider_id: provider_id.into(), ..Default::default() });
    let [start_time, end_time] = [0, 7_200].map(|seconds| Some(Timestamp { seconds, nanos: 0 }));
    let request = wire::PricingNodePriceRequest { node, start_time, end_time, ..Default::default() };
    let answer = service.provider.pricing_node_price(Request::new(request)).await.map_err(|status| status.code())?;
    Ok((answer.into_inner().price * 1_000.0).round() as i64)
}

async fn simulated(service: &Harness, group: &str) -> Result<i64, Code> {
    price(service, &format!("template-node-for-{group}-8674665223082153551-upcoming-0"), "").await
}

#[tokio::test(start_paused = true)]
async fn a_group_is_priced_by_its_purchase_mix_under_any_name_of_its_node() {
    let share = |name, percent| mixed(group(name, 0, 0), &[("m5.large", None)], percent);
    let unpriced = mixed(group("unpriced", 0, 0), &[("c5.large", None)], 100);
    let mut fleet =
        fixture([group("web", 1, 1), share("web-spot", 0), share("quarter", 25), share("fixed", 0), unpriced]);
    let spot = [(ZONE.into(), 0.02), ("us-east-1f".into(), 9.0)].into();
    fleet.prices.push(PriceEntry {
        product: Product { instance_type: "m5.large".into(), windows: false },
        on_demand: Some(0.1),
        spot,
    });
    let mut settings = settings();
    settings.templates.config = Config::parse("groups: {fixed: {price: 0.5}}").unwrap();
    let service = Harness::with(fleet, settings).await;
    service.pass(1).await;

    for (group, expected) in [
        ("web", Ok(200)),
        ("web-spot", Ok(40)),
        ("quarter", Ok(80)),
        ("fixed", Ok(1_000)),
        ("unpriced", Err(Code::NotFound)),
    ] {
        assert_eq!(simulated(&service, group).await, expected, "{group}");
    }
    let template = service.template("web-spot").await.unwrap().metadata.unwrap().name;
    assert_eq!(price(&service, &template, "").await, Ok(40));
    assert_eq!(price(&service, "ip-10-0-0-1", &provider_id("web", 0)).await, Ok(200));
    assert_eq!(service.calls("pricing:GetProducts"), 2, "one call for each type in use");
}

#[tokio::test(start_paused = true)]
async fn prices_that_hang_or_are_denied_delay_nothing_and_log_nothing() {
    for fault in [Fault::Stall(seconds(3_600)), Fault::Fail(ErrorKind::Denied)] {
        let sim = Sim::new(fixture([group("web", 0, 0)]), None);
        sim.faults().always("pricing:GetProducts", fault);
        let service = Harness::unsynced(&sim).synced().await;
        service.pass(60).await;
        assert_eq!((simulated(&service, "web").await, logged("WARN")), (Err(Code::NotFound), vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn pod_prices_are_positive_and_grow_with_the_request() {
    let service = Harness::of([]).await;
    let mut last = 0.0;
    for cpu in ["0", "500m", "2"] {
        let requests = [("cpu".into(), kubernetes::Quantity { text: cpu.into() })].into();
        let containers = vec![kubernetes::Container { resources: Some(kubernetes::ResourceRequirements { requests }) }];
        let pod = kubernetes::Pod { spec: Some(kubernetes::PodSpec { containers }) }.encode_to_vec().into();
        let answer = service
            .provider
            .pricing_pod_price(Request::new(wire::PricingPodPriceRequest { pod, ..Default::default() }))
            .await;
        let price = answer.unwrap().into_inner().price;
        assert!(price > last);
        last = price;
    }
    let garbage = wire::PricingPodPriceRequest { pod_bytes: vec![0xff; 3].into(), ..Default::default() };
    assert_eq!(
        service.provider.pricing_pod_price(Request::new(garbage)).await.unwrap_err().code(),
        Code::InvalidArgument
    );
}
