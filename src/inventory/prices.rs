//! Prices of the types in use, loaded in the background. Nothing waits for them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    Groups, LiveSettings,
    costs::{self, PriceList},
    memo::Memo,
};
use crate::{
    capabilities::{Capabilities, RETRY_DENIED_AFTER},
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{Instance, InstanceId},
        hardware::{Market, Product, SpotPrices},
        operation::Operation,
    },
    ports::cloud::{CloudResult, Describe},
    view::GroupView,
};

/// After a failure, or for an instance that EC2 does not show yet.
const ASK_FOR_MARKETS_AGAIN: Duration = Duration::from_mins(1);

/// Both caches are keyed by type and OS, and serve the last good price when AWS fails.
pub struct Prices {
    settings: Arc<LiveSettings>,
    describe: Arc<dyn Describe>,
    groups: Arc<Groups>,
    capabilities: Arc<Capabilities>,
    /// List prices change a few times a year.
    on_demand: Memo<Product, f64>,
    /// Spot prices drift over hours.
    spot: Memo<Product, SpotPrices>,
    /// Markets are not asked for before this, and why.
    market_pause: Mutex<Option<(Instant, Option<CloudError>)>>,
    list: ArcSwap<PriceList>,
}

impl Prices {
    pub(super) fn new(
        settings: Arc<LiveSettings>,
        describe: Arc<dyn Describe>,
        groups: Arc<Groups>,
        capabilities: Arc<Capabilities>,
    ) -> Self {
        let (on_demand, spot) = (Memo::new(Duration::from_hours(24)), Memo::new(Duration::from_hours(1)));
        Self {
            settings,
            describe,
            groups,
            capabilities,
            on_demand,
            spot,
            market_pause: Mutex::default(),
            list: ArcSwap::default(),
        }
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
        let (settings, mut groups) = (self.settings.now(), self.groups.present());
        let config = &settings.templates.config;
        groups.retain(|view| config.price_of(view.name()).is_none());
        let (mut on_demand, spot) = wanted_products(&groups);
        on_demand.retain(|product| !config.prices.contains_key(&product.instance_type));

        let describe = &self.describe;
        let ((on_demand, first), (spot, second)) = tokio::join!(
            self.load_each(
                &self.on_demand,
                on_demand,
                |list| &mut list.on_demand,
                |product| async move { describe.on_demand_price(&product).await }
            ),
            self.load_each(
                &self.spot,
                spot,
                |list| &mut list.spot,
                |product| async move { describe.spot_prices(&product).await }
            ),
        );
        // With no spot price, the market would tell nothing.
        let (markets, third) = if spot.is_empty() { Default::default() } else { self.load_markets(&groups).await };
        self.list.store(Arc::new(PriceList { on_demand, spot, markets }));

        let calls = [Operation::GetProducts, Operation::DescribeSpotPrices, Operation::DescribeInstances];
        self.capabilities.note_failures(&calls, &[first, second, third].into_iter().flatten().collect::<Vec<_>>());
    }

    /// What one more node of the group costs an hour. Never zero.
    pub fn hourly_price(&self, view: &GroupView) -> Option<f64> {
        let (list, purchase) = (self.list.load(), &view.description.purchase);
        self.settings.now().templates.config.price_of(view.name()).or_else(|| {
            let on_demand = purchase.on_demand.as_ref().and_then(|product| self.on_demand_price(product));
            let spot: Vec<&SpotPrices> =
                purchase.spot.iter().filter_map(|product| list.spot.get(product)).map(Arc::as_ref).collect();
            purchase.hourly(&view.zone_names(), on_demand, &spot)
        })
    }

    /// Of the instances that it runs now. None if the price of any is unknown.
    pub fn hourly_cost(&self, view: &GroupView) -> Option<f64> {
        self.list.load().of_group(view, &self.settings.now().templates.config)
    }

    pub fn price_of_member(&self, view: &GroupView, member: &Instance) -> Option<f64> {
        self.list.load().of_instance(view, member, &self.settings.now().templates.config)
    }

    /// Of the vCPUs that run in all groups.
    pub fn spot_share(&self) -> Option<f64> {
        self.list.load().spot_share(&self.groups.present())
    }

    pub fn on_demand_price(&self, product: &Product) -> Option<f64> {
        self.list.load().on_demand(product, &self.settings.now().templates.config)
    }

    /// An instance's market never changes, so each is asked for once.
    async fn load_markets(&self, groups: &[Arc<GroupView>]) -> (HashMap<InstanceId, Market>, Option<CloudError>) {
        let (known, mut markets, mut unknown) = (self.list.load_full(), HashMap::new(), Vec::new());
        for member in groups.iter().filter(|view| view.only_market().is_none()).flat_map(|view| costs::billed(view)) {
            match known.markets.get(&member.id) {
                Some(market) => drop(markets.insert(member.id.clone(), *market)),
                None => unknown.push(member.id.clone()),
            }
        }
        let pause = self.market_pause.lock().clone().filter(|(until, _)| Instant::now() < *until);
        if unknown.is_empty() || pause.is_some() {
            return (markets, pause.and_then(|(_, error)| error));
        }
        let answer = self.describe.markets(&unknown).await;
        let error = answer.as_ref().err().cloned();
        let wait = if error.as_ref().is_some_and(|error| !error.is_passing()) {
            RETRY_DENIED_AFTER
        } else {
            ASK_FOR_MARKETS_AGAIN
        };
        let found = answer.unwrap_or_default();
        *self.market_pause.lock() = (found.len() < unknown.len()).then(|| (Instant::now() + wait, error.clone()));
        markets.extend(found);
        (markets, error)
    }

    /// A new price counts at once, however slow the others are. After a denial, the other types are not asked for.
    async fn load_each<V: Send + Sync + 'static, F: Future<Output = CloudResult<V>>>(
        &self,
        memo: &Memo<Product, V>,
        products: BTreeSet<Product>,
        place: fn(&mut PriceList) -> &mut HashMap<Product, Arc<V>>,
        load: impl Fn(Product) -> F,
    ) -> (HashMap<Product, Arc<V>>, Option<CloudError>) {
        let (mut prices, mut failure) = (HashMap::new(), None::<CloudError>);
        for product in products {
            let is_new = memo.peek(&product).await.is_none_or(|known| known.value.is_none());
            let attempt = async {
                match &failure {
                    Some(error) if error.kind == ErrorKind::Denied => Err(error.clone()),
                    _ => load(product.clone()).await,
                }
            };
            let loaded = memo.renew(&product, attempt).await;
            failure = failure.or(loaded.error.clone().filter(|error| !error.is_about_the_request()));
            let Some(price) = loaded.get() else { continue };
            if is_new {
                let mut list = PriceList::clone(&self.list.load());
                place(&mut list).insert(product.clone(), Arc::clone(&price));
                self.list.store(Arc::new(list));
            }
            prices.insert(product, price);
        }
        (prices, failure)
    }
}

/// On-demand and spot: what the groups would launch, and what they run.
fn wanted_products(groups: &[Arc<GroupView>]) -> (BTreeSet<Product>, BTreeSet<Product>) {
    let (mut on_demand, mut spot) = (BTreeSet::new(), BTreeSet::new());
    for view in groups {
        let (purchase, market) = (&view.description.purchase, view.only_market());
        let running = costs::billed(view).filter(|member| !member.instance_type.is_empty());
        let running: BTreeSet<Product> = running.map(|member| costs::product_of(view, member)).collect();
        let bought_in =
            |wanted: Market| running.iter().filter(move |_| market.is_none_or(|only| only == wanted)).cloned();
        on_demand.extend(purchase.on_demand.clone().into_iter().chain(bought_in(Market::OnDemand)));
        spot.extend(purchase.spot.iter().cloned().chain(bought_in(Market::Spot)));
    }
    (on_demand, spot)
}
