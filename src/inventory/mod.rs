//! Everything that we know of the fleet, kept current in the background.
//! Every read is answered from memory.

mod catalog;
mod freshness;
mod memo;
pub mod notices;
mod prices;
mod records;
mod refresh;
mod shortfall;
mod slot;
pub mod static_types;
mod templates;
pub mod view;

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::sync::watch;

use self::{catalog::Catalog, notices::Notices, prices::Prices, records::Records, view::GroupView};
pub use self::{
    freshness::{Freshness, Unavailable},
    slot::Slot,
};
use crate::{
    fleet::{
        cloud::{AutoScaling, Describe},
        discovery::Discovery,
        group::{GroupName, Instance, InstanceId},
        provider_id::{self, ProviderId},
    },
    template::{self, learned::Learned},
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub discovery: Discovery,
    pub templates: template::Settings,
    pub refresh_interval: Duration,
    pub max_staleness: Duration,
    pub static_instance_list: bool,
}

impl Settings {
    /// With the defaults of `serve`.
    pub fn new(discovery: Discovery) -> Self {
        Self {
            discovery,
            templates: template::Settings::default(),
            refresh_interval: Duration::from_secs(15),
            max_staleness: Duration::from_mins(5),
            static_instance_list: false,
        }
    }
}

pub struct Inventory {
    pub settings: Settings,
    pub cloud: Arc<dyn AutoScaling>,
    pub freshness: Freshness,
    pub notices: Notices,
    records: Records,
    groups: ArcSwap<BTreeMap<GroupName, Arc<Slot>>>,
    catalog: Catalog,
    prices: Prices,
    learned: ArcSwap<Learned>,
    unidentified: ArcSwap<HashSet<InstanceId>>,
    changes: watch::Sender<()>,
    template_work: templates::Work,
}

impl Inventory {
    pub fn new(settings: Settings, cloud: Arc<dyn AutoScaling>, describe: Arc<dyn Describe>) -> Arc<Self> {
        Arc::new(Self {
            freshness: Freshness::new(settings.refresh_interval, settings.max_staleness),
            notices: Notices::default(),
            records: Records::default(),
            groups: ArcSwap::default(),
            prices: Prices::new(Arc::clone(&describe)),
            catalog: Catalog::new(describe, &settings),
            learned: ArcSwap::default(),
            unidentified: ArcSwap::default(),
            changes: watch::Sender::new(()),
            template_work: templates::Work::default(),
            settings,
            cloud,
        })
    }

    /// Keeps the inventory current. Never returns.
    pub async fn run(&self) {
        tokio::join!(
            self.keep_refreshing(),
            self.keep_templates_loaded(),
            self.keep_prices_loaded(),
            self.watch_shortfalls()
        );
    }

    /// The group that a node belongs to.
    ///
    /// - `Ok(Some(_))`: a member of a managed group, or one of its placeholders.
    /// - `Ok(None)`: any other node. The autoscaler skips it.
    /// - `Err(_)`: it could be ours, and we have no fresh facts to judge by.
    pub fn node_group_for_node(&self, provider_id: &str) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, false)
    }

    /// As [`Self::node_group_for_node`], for a real Node: its instance is
    /// listed under this spelling of the providerID from now on.
    pub fn node_group_for_real_node(&self, provider_id: &str) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, true)
    }

    fn look_up(&self, provider_id: &str, is_real_node: bool) -> Result<Option<Arc<GroupView>>, Unavailable> {
        let view = match ProviderId::parse(provider_id) {
            ProviderId::Foreign => return Ok(None),
            ProviderId::Placeholder { group } => self.freshness.check().map(|()| self.group(group))?,
            ProviderId::Instance(id) => {
                self.freshness.check()?;
                let record = self.records.get(id);
                if let Some(record) = record.as_ref().filter(|_| is_real_node) {
                    record.note_spelling(provider_id);
                }
                record.map(|record| record.slot.view())
            }
        };
        // Naming a group that the group list lacks can crash the autoscaler.
        Ok(view.filter(|view| view.is_listed()))
    }

    /// The group of an instance by the last good read, however old.
    pub fn group_of_instance(&self, id: &str) -> Option<Arc<GroupView>> {
        self.records.get(id).map(|record| record.slot.view())
    }

    /// The providerID under which the autoscaler knows the instance's real Node.
    pub fn seen_spelling(&self, id: &str) -> Option<String> {
        self.records.get(id)?.spelling()
    }

    /// Under any other spelling the autoscaler would take the instance for unregistered, and terminate it.
    pub fn provider_id_of(&self, instance: &Instance) -> String {
        self.seen_spelling(&instance.id).unwrap_or_else(|| provider_id::canonical(&instance.zone, &instance.id))
    }

    /// A group that is listed, or was until a few minutes ago.
    pub fn group(&self, name: &str) -> Option<Arc<GroupView>> {
        self.groups.load().get(name).map(|slot| slot.view()).filter(|view| view.template().is_some())
    }

    /// The groups that AWS has, by name, also those that are left out for want of a template.
    pub fn present_groups(&self) -> Vec<Arc<GroupView>> {
        self.groups.load().values().map(|slot| slot.view()).filter(|view| !view.gone).collect()
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.groups.load().get(name).cloned()
    }

    /// Signals whenever a group's view may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn is_unidentified(&self, id: &str) -> bool {
        self.unidentified.load().contains(id)
    }

    pub fn unidentified_count(&self) -> usize {
        self.unidentified.load().len()
    }

    /// Instances whose Node is Ready but has no providerID. They are kept out of
    /// the autoscaler's sight, since it would terminate them as unregistered.
    pub fn set_unidentified(&self, instances: HashSet<InstanceId>) {
        if **self.unidentified.load() == instances {
            return;
        }
        let instances = Arc::new(instances);
        let before = self.unidentified.swap(Arc::clone(&instances));
        for record in before.symmetric_difference(&instances).filter_map(|id| self.records.get(id)) {
            self.update(&record.slot, |_| ());
        }
    }

    pub fn learned(&self) -> Arc<Learned> {
        self.learned.load_full()
    }

    /// Returns whether anything changed, and then the templates have been rebuilt.
    pub async fn update_learned(&self, change: impl FnOnce(&mut Learned)) -> bool {
        let before = self.learned();
        let mut after = Learned::clone(&before);
        change(&mut after);
        if after == *before {
            return false;
        }
        self.learned.store(Arc::new(after));
        self.rebuild_templates().await;
        true
    }
}
