//! How requests have risen and fallen, on one node or in the whole cluster.

use std::time::Duration;

use tokio::time::Instant;

use super::unrest::Unrest;
use crate::scheduling::cluster::{Cluster, Place};

/// A smaller change of level is a job that has begun or ended, and no change of load.
const NOTABLE: f64 = 0.1;
/// In times to settle. A load that falls so soon after a rise is swinging, and is given so long to come back.
const SWINGS_WITHIN: u32 = 12;
const COMES_BACK_WITHIN: u32 = 6;
/// Changes that go on for longer are the usual load, and may well fit smaller nodes.
const CHANGES_COUNT_FOR: u32 = 24;
/// A millicore is worth so many bytes, as in the general-purpose types.
const BYTES_FOR_A_MILLICORE: f64 = 4e6;

pub struct Load {
    /// The highest level since the last fall, and the lowest since the last rise.
    peak: f64,
    trough: f64,
    rises: Option<Unrest>,
    falls: Option<Unrest>,
    /// The falls that came soon after a rise.
    swings: Option<Unrest>,
}

/// The logarithm of what all workloads request, so that a notable change is a tenth of it.
pub fn level_of(cluster: &Cluster<'_>) -> f64 {
    let pods = cluster.places().iter().flat_map(Place::workloads).chain(cluster.pending.iter().copied());
    let requests = pods.map(|pod| &pod.needs.requests);
    requests.map(|each| each.cpu() as f64 + each.memory() as f64 / BYTES_FOR_A_MILLICORE).sum::<f64>().ln_1p()
}

impl Load {
    /// A node's level is the share of it that is requested.
    pub fn new(level: f64) -> Self {
        Self { peak: level, trough: level, rises: None, falls: None, swings: None }
    }

    pub fn note(&mut self, level: f64, now: Instant, settle: Duration) {
        if level + NOTABLE <= self.peak {
            self.peak = level;
            self.falls = Some(Unrest::with(self.falls, now, settle));
            if self.rises.is_some_and(|rises| now - rises.last < settle * SWINGS_WITHIN) {
                self.swings = Some(Unrest::with(self.swings, now, settle * SWINGS_WITHIN));
            }
        }
        if level - NOTABLE >= self.trough {
            self.trough = level;
            self.rises = Some(Unrest::with(self.rises, now, settle * SWINGS_WITHIN));
        }
        (self.peak, self.trough) = (self.peak.max(level), self.trough.min(level));
    }

    /// A pod that we have evicted may be missing for a while, which is no fall.
    pub fn note_a_rise(&mut self, level: f64, now: Instant, settle: Duration) {
        self.note(level.max(self.trough), now, settle);
    }

    /// None once they have gone on for so long that they are the node's usual jobs.
    pub fn falls(&self, settle: Duration) -> Option<Unrest> {
        self.falls.filter(|falls| falls.last - falls.first < settle * COMES_BACK_WITHIN)
    }

    pub fn is_swinging(&self, now: Instant, settle: Duration) -> bool {
        goes_on(self.swings, now, settle)
    }

    pub fn is_rising(&self, now: Instant, settle: Duration) -> bool {
        goes_on(self.rises, now, settle)
    }
}

fn goes_on(changes: Option<Unrest>, now: Instant, settle: Duration) -> bool {
    changes.is_some_and(|changes| {
        now - changes.last < settle * COMES_BACK_WITHIN && now - changes.first < settle * CHANGES_COUNT_FOR
    })
}
