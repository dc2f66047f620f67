//! Watches groups that are short of capacity, to learn of a failed launch within seconds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::{Inventory, Slot, notices::call_failed, view::GroupView};
use crate::fleet::{
    cloud::{CloudError, ErrorKind, Urgency},
    group::GroupName,
    state::Moment,
};

/// Beyond this, every group's interval stretches.
const MAX_POLLS_PER_SECOND: f64 = 5.0;
/// Groups that are due this soon join the round, to share its one read of groups.
const JOIN_WITHIN: Duration = Duration::from_secs(1);
const PAUSE_AFTER_DENIAL: Duration = Duration::from_mins(5);
const CONCURRENT_CALLS: usize = 4;

struct Watch {
    /// When the group last asked for more.
    since: Instant,
    newest_placeholder: Option<Arc<str>>,
    polled: Instant,
}

impl Watch {
    fn interval(&self) -> Duration {
        Duration::from_secs(match self.since.elapsed().as_secs() {
            0..120 => 2,
            120..600 => 4,
            _ => 30,
        })
    }
}

impl Inventory {
    pub(super) async fn watch_shortfalls(&self) {
        let (mut changes, mut activations) = (self.changes(), self.freshness.activations());
        let mut watches: BTreeMap<GroupName, Watch> = BTreeMap::new();
        let mut denied_at: Option<Instant> = None;
        loop {
            changes.mark_unchanged();
            self.update_watches(&mut watches);
            let load: f64 = watches.values().map(|watch| watch.interval().as_secs_f64().recip()).sum();
            let due = |watch: &Watch| watch.polled + watch.interval().mul_f64((load / MAX_POLLS_PER_SECOND).max(1.0));
            let next = watches.values().map(due).min().filter(|_| !self.freshness.is_standby());

            if next.is_some_and(|next| next <= Instant::now()) {
                let mut slots = Vec::new();
                for (name, watch) in watches.iter_mut().filter(|(_, watch)| due(watch) <= Instant::now() + JOIN_WITHIN)
                {
                    watch.polled = Instant::now();
                    slots.extend(self.slot(name));
                }
                let read_launches = denied_at.is_none_or(|at| at.elapsed() > PAUSE_AFTER_DENIAL);
                if self.poll(&slots, read_launches).await.is_some_and(|error| error.kind == ErrorKind::Denied) {
                    denied_at = Some(Instant::now());
                }
                continue;
            }
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                _ = activations.changed() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    /// One look at every group that is short, for a command that then exits.
    pub async fn judge_shortfalls_once(&self) {
        let short = self.present_groups().into_iter().filter(|view| is_short(view));
        let slots: Vec<Arc<Slot>> = short.filter_map(|view| self.slot(view.name())).collect();
        if !slots.is_empty() {
            self.poll(&slots, true).await;
        }
    }

    fn update_watches(&self, watches: &mut BTreeMap<GroupName, Watch>) {
        let mut before = std::mem::take(watches);
        for view in self.present_groups().into_iter().filter(|view| is_short(view) || view.unsettled) {
            let now = Instant::now();
            let newest = view.placeholders.last().map(|placeholder| Arc::clone(&placeholder.id));
            let mut watch =
                before.remove(view.name()).unwrap_or(Watch { since: now, newest_placeholder: None, polled: now });
            if watch.newest_placeholder != newest {
                (watch.since, watch.newest_placeholder) = (now, newest);
            }
            watches.insert(view.group.name.clone(), watch);
        }
    }

    /// Launches are read before groups, so that one that lands in between is in at least one answer.
    async fn poll(&self, slots: &[Arc<Slot>], read_launches: bool) -> Option<CloudError> {
        let short: Vec<Arc<Slot>> =
            slots.iter().filter(|slot| read_launches && is_short(&slot.view())).cloned().collect();
        let reads = short
            .into_iter()
            .map(|slot| async move { (self.cloud.launches(&slot.name, Urgency::Background).await, slot) });
        let answers: Vec<_> = stream::iter(reads).buffered(CONCURRENT_CALLS).collect().await;

        let names: Vec<GroupName> = slots.iter().map(|slot| slot.name.clone()).collect();
        let began = Moment::at(self.cloud.now());
        // The periodic read makes the same call, and reports its failure.
        for group in self.cloud.groups_named(&names, Urgency::Background).await.unwrap_or_default() {
            if let Some(slot) = self.slot(&group.name) {
                self.update(&slot, |contents| contents.observe(group, began));
            }
        }

        if answers.is_empty() {
            return None;
        }
        let mut failure = None;
        for (answer, slot) in answers {
            match answer {
                Ok(launches) => self.update(&slot, |contents| contents.judge(&launches, self.cloud.now())),
                Err(error) if error.kind == ErrorKind::NotFound => {}
                Err(error) => failure = Some(error),
            }
        }
        self.notices.set(
            None,
            "launches",
            failure.as_ref().map(|error| call_failed(error, "failed launches go unnoticed")),
        );
        failure
    }
}

fn is_short(view: &GroupView) -> bool {
    !view.placeholders.is_empty() && view.group.growth_blocker().is_none()
}
