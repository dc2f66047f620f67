//! The inventory's settings, and the one place where a new config file replaces them.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::sync::watch;

use crate::{
    fleet::{clock::Clock, discovery::Discovery},
    template,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub discovery: Discovery,
    pub templates: template::Settings,
    pub refresh_interval: Duration,
    pub max_staleness: Duration,
    pub shortage_memory: Duration,
    pub static_instance_list: bool,
    pub dry_run: bool,
    pub protect_instances: bool,
    /// The autoscaler counts only the launches that it has asked for.
    pub claim_launches: bool,
    pub drains: bool,
    pub clock: Clock,
}

impl Settings {
    /// With the defaults of `serve`.
    pub fn new(discovery: Discovery) -> Self {
        Self {
            discovery,
            templates: template::Settings::default(),
            refresh_interval: Duration::from_secs(15),
            max_staleness: Duration::from_mins(5),
            shortage_memory: Duration::from_mins(3),
            static_instance_list: false,
            dry_run: false,
            protect_instances: false,
            claim_launches: false,
            drains: false,
            clock: Clock::System,
        }
    }
}

/// Only what the config file gives ever changes: `discovery.rules` and `templates.config`.
pub struct LiveSettings {
    current: ArcSwap<Edition>,
    changed: watch::Sender<()>,
}

struct Edition {
    settings: Arc<Settings>,
    labels_fingerprint: String,
    read: Timestamp,
}

impl LiveSettings {
    pub(super) fn new(settings: Settings) -> Self {
        Self { current: ArcSwap::new(Edition::of(settings)), changed: watch::Sender::new(()) }
    }

    pub fn now(&self) -> Arc<Settings> {
        Arc::clone(&self.current.load().settings)
    }

    /// A fingerprint of the config's labels, and when it was read.
    pub fn labels_basis(&self) -> (String, Timestamp) {
        let edition = self.current.load();
        (edition.labels_fingerprint.clone(), edition.read)
    }

    pub(super) fn replace(&self, settings: Settings) {
        self.current.store(Edition::of(settings));
        self.changed.send_replace(());
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }
}

impl Edition {
    fn of(settings: Settings) -> Arc<Self> {
        let labels_fingerprint = settings.templates.config.labels_fingerprint();
        Arc::new(Self { settings: Arc::new(settings), labels_fingerprint, read: Timestamp::now() })
    }
}
