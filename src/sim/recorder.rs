//! Writes down what AWS answers, as a fixture.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use super::fixture::{Fixture, LaunchEntry, MatchEntry, PriceEntry, VERSION};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{InstanceId, LaunchSource},
        hardware::{
            Arch, Image, InstanceType, LaunchSpec, Market, Nodegroup, Placement, Product, Requirements, SpotPrices,
            Zone,
        },
        split::ZonalShift,
    },
    ports::cloud::{CloudResult, Describe},
};

pub struct Recorder {
    inner: Arc<dyn Describe>,
    fixture: Mutex<Fixture>,
    /// Failures that a fixture cannot reproduce.
    gaps: Mutex<Vec<CloudError>>,
}

impl Recorder {
    pub fn new(inner: Arc<dyn Describe>) -> Self {
        let fixture = Fixture { version: VERSION, region: inner.region().to_owned(), ..Fixture::default() };
        Self { inner, fixture: Mutex::new(fixture), gaps: Mutex::default() }
    }

    pub fn finish(&self) -> (Fixture, Vec<CloudError>) {
        (self.fixture.lock().clone(), self.gaps.lock().clone())
    }

    fn note<T: Clone>(&self, answer: CloudResult<T>, keep: impl FnOnce(&mut Fixture, T)) -> CloudResult<T> {
        match &answer {
            Ok(value) => keep(&mut self.fixture.lock(), value.clone()),
            Err(error) if error.kind == ErrorKind::Denied => {
                self.fixture.lock().denied.extend([error.operation.to_string()]);
            }
            Err(error) if error.is_about_the_request() => {}
            Err(error) => self.gaps.lock().push(error.clone()),
        }
        answer
    }
}

fn keep_price(fixture: &mut Fixture, product: &Product, set: impl FnOnce(&mut PriceEntry)) {
    let known = fixture.prices.extract_if(.., |entry| entry.product == *product).next();
    let mut entry =
        known.unwrap_or_else(|| PriceEntry { product: product.clone(), on_demand: None, spot: SpotPrices::new() });
    set(&mut entry);
    fixture.prices.push(entry);
}

#[async_trait]
impl Describe for Recorder {
    fn region(&self) -> &str {
        self.inner.region()
    }

    async fn launch_spec(&self, source: &LaunchSource) -> CloudResult<LaunchSpec> {
        self.note(self.inner.launch_spec(source).await, |all, spec| {
            all.launch_specs.push(LaunchEntry { source: source.clone(), spec });
        })
    }

    async fn launch_specs(&self, sources: &[LaunchSource]) -> CloudResult<Vec<(LaunchSource, LaunchSpec)>> {
        // A failure is no gap in the recording, since each is then read alone.
        let specs = self.inner.launch_specs(sources).await?;
        self.note(Ok(specs), |all, specs| {
            all.launch_specs.extend(specs.into_iter().map(|(source, spec)| LaunchEntry { source, spec }));
        })
    }

    async fn resolve_image(&self, spec: &LaunchSpec) -> CloudResult<String> {
        let keep = |all: &mut Fixture, id| all.image_aliases.extend(spec.image.clone().map(|alias| (alias, id)));
        self.note(self.inner.resolve_image(spec).await, keep)
    }

    async fn instance_types(&self, names: Option<&[String]>) -> CloudResult<Vec<InstanceType>> {
        self.note(self.inner.instance_types(names).await, |all, types| all.instance_types.extend(types))
    }

    async fn types_matching(&self, requirements: &Requirements, arch: Arch) -> CloudResult<Vec<String>> {
        let answer = self.inner.types_matching(requirements, arch).await;
        self.note(answer, |all, types| all.matches.push(MatchEntry { requirements: requirements.clone(), arch, types }))
    }

    async fn image(&self, id: &str) -> CloudResult<Image> {
        self.note(self.inner.image(id).await, |all, image| all.images.extend([(id.to_owned(), image)]))
    }

    async fn zones(&self) -> CloudResult<Vec<Zone>> {
        self.note(self.inner.zones().await, |all, zones| all.zones = zones)
    }

    async fn zonal_shifts(&self) -> CloudResult<Vec<ZonalShift>> {
        self.note(self.inner.zonal_shifts().await, |all, shifts| all.zonal_shifts = shifts)
    }

    async fn nodegroup(&self, cluster: &str, name: &str) -> CloudResult<Nodegroup> {
        self.note(self.inner.nodegroup(cluster, name).await, |all, nodegroup| all.nodegroups.push(nodegroup))
    }

    async fn on_demand_price(&self, product: &Product) -> CloudResult<f64> {
        let answer = self.inner.on_demand_price(product).await;
        self.note(answer, |all, price| keep_price(all, product, |entry| entry.on_demand = Some(price)))
    }

    async fn spot_prices(&self, product: &Product) -> CloudResult<SpotPrices> {
        let answer = self.inner.spot_prices(product).await;
        self.note(answer, |all, prices| keep_price(all, product, |entry| entry.spot = prices))
    }

    async fn markets(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Market)>> {
        self.note(self.inner.markets(instances).await, |all, markets| {
            all.spot_instances
                .extend(markets.into_iter().filter(|(_, market)| *market == Market::Spot).map(|(id, _)| id));
        })
    }

    async fn placements(&self, instances: &[InstanceId]) -> CloudResult<Vec<(InstanceId, Placement)>> {
        self.note(self.inner.placements(instances).await, |all, placements| all.placements.extend(placements))
    }
}

/// Replaces each run of exactly twelve digits, the same run always by the same stand-in.
#[derive(Default)]
pub struct AccountMask(Vec<String>);

impl AccountMask {
    pub fn apply(&mut self, value: Value) -> Value {
        match value {
            Value::String(text) => Value::String(self.mask(&text)),
            Value::Array(items) => items.into_iter().map(|item| self.apply(item)).collect(),
            Value::Object(map) => {
                Value::Object(map.into_iter().map(|(key, item)| (self.mask(&key), self.apply(item))).collect())
            }
            other => other,
        }
    }

    fn mask(&mut self, text: &str) -> String {
        // A resource id such as i-0a123456789012bcd can hold such a run by chance.
        let is_resource_id = text.split_once('-').is_some_and(|(kind, id)| {
            matches!(kind, "i" | "lt" | "ami") && id.len() == 17 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        let characters: Vec<char> = text.chars().collect();
        let runs = characters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_iter);
        let is_account =
            |run: &str| !is_resource_id && run.len() == 12 && run.bytes().all(|byte| byte.is_ascii_digit());
        runs.map(|run| if is_account(&run) { self.stand_in(run) } else { run }).collect()
    }

    fn stand_in(&mut self, account: String) -> String {
        let position = self.0.iter().position(|known| *known == account).unwrap_or_else(|| {
            self.0.push(account);
            self.0.len() - 1
        });
        format!("{:012}", position + 1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn account_ids_are_replaced_consistently_and_nothing_else_is() {
        let recorded = json!({"a_210987654321": ["arn:aws:iam::210987654321:role/x", "555555555555", "i-0a123456789012bcd", "20240101120000"]});
        let masked = json!({"a_000000000001": ["arn:aws:iam::000000000001:role/x", "000000000002", "i-0a123456789012bcd", "20240101120000"]});
        assert_eq!(AccountMask::default().apply(recorded), masked);
    }
}
