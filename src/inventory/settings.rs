//! The inventory's settings, and the one place where a new config file replaces them.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::sync::watch;

use crate::{
    model::{clock::Clock, discovery::Discovery},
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
    current: ArcSwap<Settings>,
    changed: watch::Sender<()>,
}

impl LiveSettings {
    pub(super) fn new(settings: Settings) -> Self {
        Self { current: ArcSwap::from_pointee(settings), changed: watch::Sender::new(()) }
    }

    pub fn now(&self) -> Arc<Settings> {
        self.current.load_full()
    }

    pub(super) fn replace(&self, settings: Settings) {
        self.current.store(Arc::new(settings));
        self.changed.send_replace(());
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }
}
