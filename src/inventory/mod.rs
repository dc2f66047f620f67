//! Everything that we know of the fleet, kept current in the background.
//! Every read is answered from memory, and each kind of fact has one owner.

mod activities;
mod autoscaler;
mod catalog;
mod comparer;
pub mod costs;
mod description;
mod detection;
pub mod findings;
mod freshness;
mod groups;
mod lister;
mod listing_advice;
mod lookup;
mod memo;
mod node_names;
mod nodes;
mod prices;
mod records;
mod reports;
mod rolls;
mod savings;
mod settings;
mod shortages;
mod slot;
mod start_ups;
mod templates;
mod witness;

use std::sync::Arc;

pub use self::{
    activities::Activities,
    autoscaler::Autoscaler,
    detection::Detection,
    findings::Findings,
    freshness::{Freshness, Unavailable},
    groups::{Effects, Groups},
    lister::Lister,
    prices::Prices,
    rolls::{Rolls, Standing},
    savings::Savings,
    settings::{LiveSettings, Settings},
    slot::Slot,
    start_ups::StartUps,
    templates::Templates,
};
use crate::{
    capabilities::Capabilities, journal::Journal, model::decision::Decision, ports::cloud::Cloud, user_data::UserData,
};

/// The owners, wired together. Whoever needs one of them keeps that one, and not this.
#[derive(Clone)]
pub struct Inventory {
    pub settings: Arc<LiveSettings>,
    pub journal: Arc<Journal>,
    pub findings: Arc<Findings>,
    pub capabilities: Arc<Capabilities>,
    pub detection: Arc<Detection>,
    pub freshness: Arc<Freshness>,
    pub autoscaler: Arc<Autoscaler>,
    pub groups: Arc<Groups>,
    pub templates: Arc<Templates>,
    pub prices: Arc<Prices>,
    pub rolls: Arc<Rolls>,
    pub savings: Arc<Savings>,
    pub lister: Arc<Lister>,
    pub activities: Arc<Activities>,
}

impl Inventory {
    pub fn new(settings: Settings, cloud: Cloud, user_data: Arc<UserData>) -> Self {
        let freshness = Arc::new(Freshness::new(settings.refresh_interval, settings.max_staleness));
        let (settings, journal, autoscaler) =
            (Arc::new(LiveSettings::new(settings)), Arc::<Journal>::default(), Arc::<Autoscaler>::default());
        let findings = Arc::new(Findings::new(journal.clone()));
        findings.set_for_all("cloud-config", [(String::new(), cloud.findings)].into());
        let capabilities = Arc::new(Capabilities::new(findings.clone()));
        let groups = Arc::new(Groups::new(
            settings.clone(),
            freshness.clone(),
            autoscaler.clone(),
            journal.clone(),
            findings.clone(),
            capabilities.clone(),
        ));
        let templates = Arc::new(Templates::new(
            settings.clone(),
            cloud.describe.clone(),
            user_data,
            groups.clone(),
            findings.clone(),
            capabilities.clone(),
        ));
        let detection = Arc::new(Detection {
            settings: settings.clone(),
            groups: groups.clone(),
            templates: templates.clone(),
            findings: findings.clone(),
        });
        let prices = Arc::new(Prices::new(settings.clone(), cloud.describe, groups.clone(), capabilities.clone()));
        let activities = Arc::new(Activities::new(cloud.autoscaling.clone(), groups.clone(), journal.clone()));
        let lister = Arc::new(Lister {
            settings: settings.clone(),
            aws: cloud.autoscaling,
            groups: groups.clone(),
            templates: templates.clone(),
            findings: findings.clone(),
            capabilities: capabilities.clone(),
            freshness: freshness.clone(),
            autoscaler: autoscaler.clone(),
        });
        let savings = Arc::new(Savings::new(groups.clone()));
        Self {
            rolls: Arc::new(Rolls::new(settings.clone(), groups.clone(), findings.clone(), savings.clone())),
            savings,
            settings,
            journal,
            findings,
            capabilities,
            detection,
            freshness,
            autoscaler,
            groups,
            templates,
            prices,
            lister,
            activities,
        }
    }

    /// Takes the settings of a new config file. Discovery follows with the listing that this sets off.
    pub async fn reconfigure(&self, settings: Settings) {
        self.settings.replace(settings);
        self.journal.record(None, Decision::ConfigReloaded);
        self.groups.reconfigure();
        self.templates.rebuild().await;
    }

    /// Keeps the inventory current. Never returns.
    pub async fn run(&self) {
        tokio::join!(
            self.lister.run(),
            self.groups.run(),
            self.activities.run(),
            self.templates.run(),
            self.prices.run(self.templates.rounds())
        );
    }
}
