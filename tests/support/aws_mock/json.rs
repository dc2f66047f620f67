//! The JSON of EKS, Pricing and zonal shifts.

use asg_provider::testkit::{
    model::hardware::Product,
    ports::cloud::{CloudResult, Describe},
    sim::Sim,
};
use serde_json::{Value, json};

pub async fn nodegroup(sim: &Sim, path: &str) -> CloudResult<String> {
    let parts: Vec<&str> = path.split('/').collect();
    let found = sim.nodegroup(parts[2], parts[4]).await?;
    let taints = found.taints.iter().map(|taint| {
        let parts: Vec<&str> = taint.split(['=', ':']).collect();
        json!({"key": parts[0], "value": Some(parts[1]).filter(|value| !value.is_empty()), "effect": parts[2]})
    });
    let nodegroup = json!({
        "nodegroupName": found.name,
        "amiType": found.ami_type,
        "capacityType": found.capacity_type,
        "diskSize": found.disk_gib,
        "version": found.version,
        "labels": found.labels,
        "tags": found.tags,
        "taints": taints.collect::<Vec<_>>(),
    });
    Ok(json!({"nodegroup": nodegroup}).to_string())
}

pub async fn products(sim: &Sim, body: &[u8]) -> CloudResult<String> {
    let request: Value = serde_json::from_slice(body).unwrap();
    let filter =
        request["Filters"].as_array().unwrap().iter().find(|filter| filter["Field"] == "instanceType").unwrap();
    let price = sim
        .on_demand_price(&Product { instance_type: filter["Value"].as_str().unwrap().into(), windows: false })
        .await?;
    let dimensions = json!({"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": format!("{price:.10}")}}});
    let product = json!({"terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": dimensions}}}});
    Ok(json!({"PriceList": [product.to_string()]}).to_string())
}

/// Each shift is given beside one that is not applied.
pub async fn managed_resources(sim: &Sim) -> CloudResult<String> {
    let shift = |status, zone_id: &str| json!({"appliedStatus": status, "awayFrom": zone_id, "startTime": 0});
    let shifts = sim.zonal_shifts().await?;
    let items = shifts.iter().map(|each| {
        let (applied, other) = (shift("APPLIED", &each.zone_id), shift("NOT_APPLIED", "use1-az1"));
        json!({"arn": each.resource, "availabilityZones": [], "zonalShifts": [other], "autoshifts": [applied]})
    });
    Ok(json!({"items": items.collect::<Vec<_>>()}).to_string())
}
