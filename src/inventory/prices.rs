//! Prices of the types in use, loaded in the background. Nothing waits for them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{Findings, Groups, Settings, memo::Memo, view::GroupView};
use crate::fleet::{
    cloud::{CloudError, CloudResult, Describe, ErrorKind},
    finding::{Finding, Severity},
    hardware::{Product, SpotPrices},
};

/// Both caches are keyed by type and OS, and serve the last good price when AWS fails.
pub struct Prices {
    settings: Arc<Settings>,
    describe: Arc<dyn Describe>,
    groups: Arc<Groups>,
    findings: Arc<Findings>,
    /// List prices change a few times a year.
    on_demand: Memo<Product, f64>,
    /// Spot prices drift over hours.
    spot: Memo<Product, SpotPrices>,
}

impl Prices {
    pub(super) fn new(
        settings: Arc<Settings>,
        describe: Arc<dyn Describe>,
        groups: Arc<Groups>,
        findings: Arc<Findings>,
    ) -> Self {
        let (on_demand, spot) = (Memo::new(Duration::from_hours(24)), Memo::new(Duration::from_hours(1)));
        Self { settings, describe, groups, findings, on_demand, spot }
    }

    /// Loads after each round of templates, which says what types are in use.
    pub(super) async fn run(&self, mut rounds: watch::Receiver<u64>) {
        // The first round may be over already.
        rounds.mark_changed();
        while rounds.changed().await.is_ok() {
            self.load().await;
        }
    }

    pub async fn load(&self) {
        let config = &self.settings.templates.config;
        let (mut on_demand, mut spot) = (BTreeSet::new(), BTreeSet::new());
        for view in self.groups.present().iter().filter(|view| config.for_group(view.name()).price.is_none()) {
            let purchase = &view.description.purchase;
            on_demand.extend(
                purchase.on_demand.clone().filter(|product| !config.prices.contains_key(&product.instance_type)),
            );
            spot.extend(purchase.spot.iter().cloned());
        }
        let describe = &self.describe;
        let failures = tokio::join!(
            load_each(&self.on_demand, on_demand, |product| async move { describe.on_demand_price(&product).await }),
            load_each(&self.spot, spot, |product| async move { describe.spot_prices(&product).await }),
        );
        // Most clusters do not use the price expander, and the built-in provider's policy denies these calls.
        let note = |error: CloudError| Finding {
            severity: Severity::Note,
            ..Finding::call_failed(&error, "the price expander lacks prices")
        };
        self.findings.set(None, "prices", [failures.0, failures.1].into_iter().flatten().map(note));
    }

    /// What one more node of the group costs an hour. Never zero.
    pub async fn hourly_price(&self, view: &GroupView) -> Option<f64> {
        if let Some(price) = self.settings.templates.config.for_group(view.name()).price {
            return Some(price.0);
        }
        let purchase = &view.description.purchase;
        let on_demand = match &purchase.on_demand {
            Some(product) => self.on_demand_price(product).await,
            None => None,
        };
        let mut spot = Vec::new();
        for product in &purchase.spot {
            spot.extend(self.spot.peek(product).await.and_then(|loaded| loaded.get()));
        }
        purchase.hourly(&view.zone_names(), on_demand, &spot.iter().map(Arc::as_ref).collect::<Vec<_>>())
    }

    pub async fn on_demand_price(&self, product: &Product) -> Option<f64> {
        match self.settings.templates.config.prices.get(&product.instance_type) {
            Some(price) => Some(price.0),
            None => self.on_demand.peek(product).await?.get().map(|price| *price),
        }
    }
}

/// After a denial, the other types are not asked for.
async fn load_each<V: Send + Sync + 'static, F: Future<Output = CloudResult<V>>>(
    memo: &Memo<Product, V>,
    products: BTreeSet<Product>,
    load: impl Fn(Product) -> F,
) -> Option<CloudError> {
    let mut failure: Option<CloudError> = None;
    for product in products {
        let attempt = async {
            match &failure {
                Some(error) if error.kind == ErrorKind::Denied => Err(error.clone()),
                _ => load(product.clone()).await,
            }
        };
        let error = memo.renew(&product, attempt).await.error.clone();
        failure = failure.or(error.filter(|error| !error.is_about_the_request()));
    }
    failure
}
