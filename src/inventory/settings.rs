//! The inventory's settings: what the operator gives, completed by what is seen of the autoscaler.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    model::{
        clock::Clock,
        discovery::Discovery,
        flags::Flags,
        version::{AutoscalerVersion, Evidence},
    },
    template::{self, balancing},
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
    pub autoscaler_version: Option<AutoscalerVersion>,
    /// Only a sidecar knows them.
    pub autoscaler_flags: Flags,
    /// Whether the autoscaler's own flags may turn the label for balancing on.
    pub follows_balancing_flags: bool,
    pub drains: bool,
    /// The operator has said that something else drains, or that nothing should.
    pub declines_draining: bool,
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
            autoscaler_version: None,
            autoscaler_flags: Flags::default(),
            follows_balancing_flags: true,
            drains: false,
            declines_draining: false,
            clock: Clock::System,
        }
    }

    /// Whether we take nodes out of service ourselves.
    pub fn disrupts(&self) -> bool {
        self.drains || self.templates.config.has_a_replace_policy()
    }

    /// Whether the autoscaler counts only the launches that it has asked for.
    pub fn claims_launches(&self) -> bool {
        self.autoscaler_version.is_some_and(AutoscalerVersion::ignores_unasked_launches)
    }

    fn completed_by(mut self, Seen { version, flags }: &Seen) -> Self {
        self.autoscaler_version = version.version(self.autoscaler_version);
        self.autoscaler_flags = flags.clone();
        let templates = &mut self.templates;
        templates.knows_every_gpu = self.autoscaler_version.is_some_and(AutoscalerVersion::knows_every_gpu);
        templates.startup_taints.extend(flags.startup_taints().map(str::to_owned));
        if self.follows_balancing_flags && flags.values("balancing-label").any(|key| key == balancing::LABEL) {
            templates.balancing.get_or_insert_default();
        }
        if let Some(rules) = &mut templates.balancing {
            rules.ignored.extend(flags.values("balancing-ignore-label").map(str::to_owned));
        }
        self
    }
}

/// What the autoscaler has shown of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub version: Evidence,
    /// Only a sidecar knows them.
    pub flags: Flags,
}

/// Only what the config file gives, and what follows from [`Seen`], ever changes.
pub struct LiveSettings {
    sources: Mutex<(Settings, Seen)>,
    current: ArcSwap<Settings>,
    changed: watch::Sender<()>,
}

impl LiveSettings {
    pub(super) fn new(given: Settings) -> Self {
        Self {
            current: ArcSwap::from_pointee(given.clone().completed_by(&Seen::default())),
            sources: Mutex::new((given, Seen::default())),
            changed: watch::Sender::new(()),
        }
    }

    pub fn now(&self) -> Arc<Settings> {
        self.current.load_full()
    }

    pub(super) fn given_version(&self) -> Option<AutoscalerVersion> {
        self.sources.lock().0.autoscaler_version
    }

    pub(super) fn replace(&self, given: Settings) {
        let mut sources = self.sources.lock();
        self.current.store(Arc::new(given.clone().completed_by(&sources.1)));
        sources.0 = given;
        self.changed.send_replace(());
    }

    /// Returns whether that was news.
    pub(super) fn see(&self, change: impl FnOnce(&mut Seen)) -> bool {
        let (given, seen) = &mut *self.sources.lock();
        let before = seen.clone();
        change(seen);
        if *seen == before {
            return false;
        }
        self.current.store(Arc::new(given.clone().completed_by(seen)));
        true
    }

    /// Signals when the groups have to be listed and described anew.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }
}
