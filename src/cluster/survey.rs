//! Has the Nodes of a group looked over whenever they or the group change, and all Nodes after each read of AWS.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::watch,
    time::{Instant, interval_at, sleep, sleep_until},
};

use super::{initializer::Initializer, learner::Learner, roster::Roster, shield, store::Store};
use crate::{
    inventory::{Findings, Freshness, Groups},
    model::group::{GroupName, InstanceId},
    telemetry::metrics::Metrics,
    view::GroupView,
};

const AT_MOST_EVERY: Duration = Duration::from_millis(250);
/// After a look into large groups, the pause is this much longer for each instance, up to a limit.
const PAUSE_PER_INSTANCE: Duration = Duration::from_micros(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// One more Node teaches little where a group has more, so that waits for the next look over all.
const LEARNS_AT_ONCE_UP_TO: usize = 100;
/// Time alone changes what a young Node teaches.
const ALL_AT_LEAST_EVERY: Duration = Duration::from_secs(30);
const RESYNC_EVERY: Duration = Duration::from_mins(5);

pub struct Survey {
    pub store: Arc<Store>,
    pub groups: Arc<Groups>,
    pub freshness: Arc<Freshness>,
    pub initializer: Arc<Initializer>,
    pub findings: Arc<Findings>,
    pub learner: Learner,
    pub group_changes: watch::Receiver<()>,
    /// Each group as it was last looked over.
    pub seen: HashMap<GroupName, Weak<GroupView>>,
    pub metrics: Arc<Metrics>,
}

impl Survey {
    pub async fn run(mut self) {
        let mut resyncs = interval_at(Instant::now() + RESYNC_EVERY, RESYNC_EVERY);
        let (mut syncs, mut all_due) = (self.freshness.syncs(), Instant::now());
        self.freshness.set_awaits_nodes(true);
        loop {
            let mut have_groups_changed = false;
            tokio::select! {
                _ = syncs.changed() => all_due = Instant::now(),
                _ = self.group_changes.changed() => have_groups_changed = true,
                () = self.store.changed() => {}
                () = self.initializer.backlog_changed() => {}
                () = sleep_until(all_due) => {}
                _ = resyncs.tick() => self.initializer.wake_resting(),
            }
            // Signals that came together get one look.
            have_groups_changed |= self.group_changes.borrow_and_update().has_changed();
            let (changes, has_synced) = (self.store.take_changes(), syncs.borrow_and_update().has_changed());
            let mut pause = AT_MOST_EVERY;
            if changes.concern_all || has_synced || all_due <= Instant::now() {
                all_due = Instant::now() + ALL_AT_LEAST_EVERY;
                self.look_over_all().await;
            } else {
                let looked_at = self.look_into(&changes.instances, have_groups_changed).await;
                pause = LONGEST_PAUSE.min(pause + PAUSE_PER_INSTANCE * looked_at as u32);
            }
            self.report_sizes();
            sleep(pause).await;
        }
    }

    async fn look_over_all(&mut self) {
        let (nodes, is_in_sync) = (self.store.all(), self.store.is_in_sync());
        for node in &nodes {
            self.initializer.look_at(node);
        }
        self.seen.clear();
        let rosters: Vec<Roster> = self.groups.present().into_iter().map(|view| self.roster_of(view)).collect();

        let state_of = |id: InstanceId| self.store.node_of(&id).map(|node| (id, Arc::clone(&node.facts.state)));
        self.groups.set_nodes(&self.store.instances().into_iter().filter_map(state_of).collect(), is_in_sync);
        if self.freshness.age().is_some() && !self.store.is_listing() {
            self.freshness.set_awaits_nodes(false);
        }
        self.learner.forget_all_but(&nodes, &rosters).await;
        self.learner.learn_from(&rosters, is_in_sync).await;
    }

    /// Returns how many instances the groups concerned have.
    async fn look_into(&mut self, instances: &HashSet<InstanceId>, have_groups_changed: bool) -> usize {
        let mut views = if have_groups_changed { self.groups.present() } else { Vec::new() };
        views.retain(|view| !self.has_seen(view));
        views.extend(instances.iter().filter_map(|id| self.groups.group_of_instance(id)));
        let views: HashMap<GroupName, _> = views.into_iter().map(|view| (view.group.name.clone(), view)).collect();

        let mut rosters = Vec::new();
        for view in views.into_values() {
            let (is_as_seen, roster) = (self.has_seen(&view), self.roster_of(view));
            // The watch has shown the initializer each Node that changed itself.
            if !is_as_seen {
                roster.pairs().for_each(|(_, node)| self.initializer.look_at(node));
            }
            rosters.push(roster);
        }
        let is_in_sync = self.store.is_in_sync();
        for roster in &rosters {
            self.groups.set_nodes_of(roster.view.name(), roster.states(), is_in_sync);
        }
        if is_in_sync {
            for id in instances {
                self.groups.note_node(id, self.store.node_of(id).as_ref().map(|node| &*node.facts.state));
            }
        }
        let looked_at = rosters.iter().map(Roster::size).sum();
        rosters.retain(|roster| roster.pairs().count() <= LEARNS_AT_ONCE_UP_TO);
        self.learner.learn_from(&rosters, is_in_sync).await;
        looked_at
    }

    fn has_seen(&self, view: &Arc<GroupView>) -> bool {
        self.seen.get(view.name()).is_some_and(|seen| seen.as_ptr() == Arc::as_ptr(view))
    }

    fn roster_of(&mut self, view: Arc<GroupView>) -> Roster {
        let roster = Roster::of(view, &self.store);
        roster.pairs().for_each(|(instance, node)| self.groups.node_names.note(&instance.id, &node.name));
        shield::report(&roster, &self.groups, &self.findings);
        self.seen.insert(roster.view.group.name.clone(), Arc::downgrade(&roster.view));
        roster
    }

    fn report_sizes(&self) {
        let backlog = self.initializer.backlog();
        for (structure, size) in [
            ("nodes", self.store.count()),
            ("queue", backlog.running),
            ("given_up", backlog.given_up),
            ("unidentified", self.groups.shielded_count()),
        ] {
            self.metrics.tracked.get_or_create(&[("structure", structure)]).set(size as i64);
        }
    }
}
