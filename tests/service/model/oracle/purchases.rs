//! Keeps count of what was asked for, launched and claimed in a history.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use asg_provider::testkit::model::launch::ZoneLaunch;

use crate::model::diary::Call;

#[derive(Default)]
pub struct Purchases {
    /// By zone, the units that increases have asked for and that no launch has been made for.
    asked: BTreeMap<String, u32>,
    tokens: BTreeSet<Arc<str>>,
    /// At most this many nodes have set out that the autoscaler did not ask for, and that it has not been given.
    claimable: u32,
}

impl Purchases {
    pub fn note_asked(&mut self, call: &Call, units_each: u32) {
        if let Some(zone) = &call.zone {
            *self.asked.entry(zone.clone()).or_default() += call.adds * units_each;
        }
    }

    /// Returns whether the token is a new one.
    pub fn note_sent(&mut self, launch: &ZoneLaunch) -> bool {
        self.tokens.insert(launch.token.clone())
    }

    /// Returns whether that much had been asked for there.
    pub fn note_launched(&mut self, launch: &ZoneLaunch) -> bool {
        let asked = self.asked.entry(launch.zone.to_string()).or_default();
        asked.checked_sub(launch.units).map(|left| *asked = left).is_some()
    }

    pub fn note_unasked(&mut self, nodes: u32) {
        self.claimable += nodes;
    }

    /// Returns whether there were that many.
    pub fn note_claimed(&mut self, nodes: u32) -> bool {
        self.claimable.checked_sub(nodes).map(|left| self.claimable = left).is_some()
    }
}
