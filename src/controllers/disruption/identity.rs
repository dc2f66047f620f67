//! Works out this install's fingerprint, which the next process with the same settings will have too.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::{disruption::install::Install, inventory::Settings, model::fingerprint};

pub struct Identity {
    /// The namespace, the Lease and the region.
    place: [String; 3],
    /// With the settings that it was last worked out from.
    install: Mutex<(Arc<Install>, Arc<Settings>)>,
}

impl Identity {
    pub fn new(place: [&str; 3], settings: Arc<Settings>) -> Self {
        let place = place.map(str::to_owned);
        let install = Arc::new(Install::new(fingerprint_of(&place, &settings)));
        Self { place, install: Mutex::new((install, settings)) }
    }

    pub fn under(&self, settings: Arc<Settings>) -> Arc<Install> {
        let (install, last) = &mut *self.install.lock();
        if !Arc::ptr_eq(last, &settings) {
            Arc::make_mut(install).change_to(fingerprint_of(&self.place, &settings));
            *last = settings;
        }
        Arc::clone(install)
    }
}

/// Two installs may share a Lease by mistake, but not their discovery rules too.
fn fingerprint_of(place: &[String; 3], Settings { discovery, .. }: &Settings) -> String {
    let tags: Vec<_> = discovery.rules.iter().map(|rule| &rule.0).collect();
    let names: Vec<_> = discovery.named.keys().collect();
    fingerprint(&json!([place, tags, names]).to_string())
}
