//! What the last survey for cheaper nodes has found, and what the moves under way need of the rest of the service.

use std::{collections::HashMap, sync::Arc};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Groups, Inventory};
use crate::{
    saving::{
        Guidance,
        facts::{Facts, GroupFacts},
        priorities::Priorities,
        report::Report,
    },
    scheduling::Snapshot,
    view::GroupView,
};

pub struct Savings {
    groups: Arc<Groups>,
    guidance: ArcSwap<Guidance>,
    /// None while the pods are not known.
    report: ArcSwapOption<Report>,
    saved: Mutex<f64>,
}

impl Savings {
    pub(super) fn new(groups: Arc<Groups>) -> Self {
        Self { groups, guidance: ArcSwap::default(), report: ArcSwapOption::empty(), saved: Mutex::default() }
    }

    pub fn guidance(&self) -> Arc<Guidance> {
        self.guidance.load_full()
    }

    pub fn set_guidance(&self, guidance: Guidance) {
        self.groups.set_receivers(&guidance.receivers);
        self.guidance.store(Arc::new(guidance));
    }

    pub fn report(&self) -> Option<Arc<Report>> {
        self.report.load_full()
    }

    pub fn set_report(&self, report: Option<Report>) {
        self.report.store(report.map(Arc::new));
    }

    /// In dollars, by this process.
    pub fn saved(&self) -> f64 {
        *self.saved.lock()
    }

    pub fn set_saved(&self, dollars: f64) {
        *self.saved.lock() = dollars;
    }
}

impl Inventory {
    /// For a process that only looks.
    pub fn facts_for_saving(&self, snapshot: Snapshot, priorities: Result<Priorities, String>) -> Facts {
        let settings = self.settings.now();
        Facts {
            now: settings.clock.now(),
            instant: Instant::now(),
            settings,
            groups: self.groups.present().into_iter().map(|view| self.facts_of(view)).collect(),
            snapshot,
            priorities,
            may_act: false,
            took_over: None,
            taken: Vec::new(),
            own_pod: None,
        }
    }

    fn facts_of(&self, view: Arc<GroupView>) -> GroupFacts {
        let priced =
            view.group.live().filter_map(|each| Some((each.id.clone(), self.prices.price_of_member(&view, each)?)));
        let launches = view.parts().filter_map(|part| Some((part.id.clone(), self.prices.hourly_price(part)?)));
        GroupFacts {
            roll: self.rolls.of(&view),
            waits: self.rolls.standing_of(view.name()).unwrap_or_default().waits,
            scaled_up: self.groups.slot(view.name()).and_then(|slot| slot.contents.lock().scaled_up),
            member_prices: priced.collect::<HashMap<_, _>>(),
            launch_prices: launches.collect(),
            view,
        }
    }
}
