//! On-demand and spot prices, one type at a time: a region's whole price list is over 100 MB.

use std::time::SystemTime;

use aws_sdk_ec2::types::InstanceLifecycleType;
use aws_sdk_pricing::types::{Filter, FilterType};
use serde_json::Value;

use super::{Aws, call::Page};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::InstanceId,
        hardware::{Market, Product, SpotPrices},
        operation::Operation,
    },
    ports::cloud::{CloudResult, Urgency::Load},
};

const GET_PRODUCTS: Operation = Operation::GetProducts;

/// Where the Pricing API that covers `region` is.
pub fn endpoint_region(region: &str) -> Option<&'static str> {
    if region.contains("-gov-") || region.contains("-iso") || region.starts_with("eusc-") {
        return None;
    }
    Some(match region.split('-').next() {
        Some("cn") => "cn-northwest-1",
        Some("eu") => "eu-central-1",
        Some("ap") => "ap-south-1",
        _ => "us-east-1",
    })
}

impl Aws {
    pub(super) async fn load_on_demand_price(&self, product: &Product) -> CloudResult<f64> {
        let unavailable = || CloudError::new(ErrorKind::Denied, GET_PRODUCTS, "this partition has no Pricing API");
        let pricing = self.pricing.as_ref().ok_or_else(unavailable)?;
        let mut request = pricing.get_products().service_code("AmazonEC2");
        for (field, value) in [
            ("regionCode", self.region.as_str()),
            ("instanceType", &product.instance_type),
            ("operatingSystem", if product.windows { "Windows" } else { "Linux" }),
            ("licenseModel", "No License required"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", if product.instance_type.contains("metal") { "Dedicated" } else { "Shared" }),
        ] {
            let filter = Filter::builder().r#type(FilterType::TermMatch).field(field).value(value).build();
            request = request.filters(
                filter.map_err(|error| CloudError::new(ErrorKind::Rejected, GET_PRODUCTS, error.to_string()))?,
            );
        }
        let send = |token| request.clone().set_next_token(token).send();
        let convert = |page: aws_sdk_pricing::operation::get_products::GetProductsOutput| Page {
            items: page.price_list().iter().filter_map(|document| hourly_price(document)).collect(),
            next: page.next_token,
        };
        // Of several offers for one Windows type, the dearest includes the licence.
        let price = self.caller.list(GET_PRODUCTS, Load, send, convert).await?.into_iter().reduce(f64::max);
        price.ok_or_else(|| {
            CloudError::new(ErrorKind::NotFound, GET_PRODUCTS, format!("no price for {}", product.instance_type))
        })
    }

    /// By a filter, since one unknown id in a list of ids fails the whole call.
    pub(super) async fn load_markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>> {
        self.describe_each(instances, market_of).await
    }

    pub(super) async fn load_spot_prices(&self, product: &Product) -> CloudResult<SpotPrices> {
        let os = if product.windows { "Windows" } else { "Linux/UNIX" };
        // The history includes the last change before its start, so starting now gives today's prices.
        let request = self
            .ec2
            .describe_spot_price_history()
            .instance_types(product.instance_type.as_str().into())
            .product_descriptions(os)
            .product_descriptions(format!("{os} (Amazon VPC)"))
            .start_time(SystemTime::now().into());
        let send = |token| request.clone().set_next_token(token).send();
        let offer = |entry: aws_sdk_ec2::types::SpotPrice| {
            Some((entry.timestamp.map(|at| at.secs()), entry.availability_zone?, positive(&entry.spot_price?)?))
        };
        let mut offers = self
            .caller
            .list(Operation::DescribeSpotPrices, Load, send, |page| Page {
                items: page.spot_price_history.into_iter().flatten().filter_map(offer).collect(),
                next: page.next_token,
            })
            .await?;
        offers.sort_by_key(|(at, ..)| *at);
        Ok(offers.into_iter().map(|(_, zone, price)| (zone, price)).collect())
    }
}

fn market_of(instance: &aws_sdk_ec2::types::Instance) -> Option<(InstanceId, Market)> {
    let market = match instance.instance_lifecycle() {
        Some(InstanceLifecycleType::Spot) => Market::Spot,
        Some(InstanceLifecycleType::CapacityBlock) => Market::CapacityBlock,
        _ => Market::OnDemand,
    };
    Some((instance.instance_id()?.into(), market))
}

fn hourly_price(document: &str) -> Option<f64> {
    fn values(map: &Value) -> impl Iterator<Item = &Value> {
        map.as_object().into_iter().flat_map(|map| map.values())
    }
    let product: Value = serde_json::from_str(document).ok()?;
    let dimensions = values(&product["terms"]["OnDemand"]).flat_map(|term| values(&term["priceDimensions"]));
    dimensions.flat_map(|dimension| values(&dimension["pricePerUnit"])).find_map(|price| positive(price.as_str()?))
}

fn positive(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}
