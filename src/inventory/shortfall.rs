//! Watches groups that are waiting for capacity, to learn of a failed launch within seconds.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};

use super::{Inventory, notices::call_failed, view::GroupView};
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

struct Watch {
    /// When the group last asked for more.
    since: Instant,
    newest_placeholder: Option<Arc<str>>,
    polled: Instant,
    is_short: bool,
    /// Why its launches could not be read, the last time.
    failure: Option<CloudError>,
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

/// Which read has ended: a group's launches, or with no name, the groups themselves.
type Ended = (Option<GroupName>, Option<CloudError>);

/// Reads run side by side, so that one that hangs holds up no other. None is asked for twice at once.
#[derive(Default)]
struct Reads<'a> {
    names: Vec<Option<GroupName>>,
    running: FuturesUnordered<BoxFuture<'a, Ended>>,
}

impl<'a> Reads<'a> {
    fn start(&mut self, name: Option<GroupName>, read: impl Future<Output = Option<CloudError>> + Send + 'a) {
        if !self.names.contains(&name) {
            self.names.push(name.clone());
            self.running.push(read.map(|failure| (name, failure)).boxed());
        }
    }
}

impl Inventory {
    pub(super) async fn watch_shortfalls(&self) {
        let (mut changes, mut activations) = (self.changes(), self.freshness.activations());
        let (mut watches, mut reads) = (BTreeMap::new(), Reads::default());
        let mut denied_at: Option<Instant> = None;
        loop {
            changes.mark_unchanged();
            self.update_watches(&mut watches);
            let load: f64 = watches.values().map(|watch| watch.interval().as_secs_f64().recip()).sum();
            let due = |watch: &Watch| watch.polled + watch.interval().mul_f64((load / MAX_POLLS_PER_SECOND).max(1.0));
            let next = watches.values().map(due).min().filter(|_| !self.freshness.is_standby());

            tokio::select! {
                biased;
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {
                    let may_read_launches = denied_at.is_none_or(|at| at.elapsed() > PAUSE_AFTER_DENIAL);
                    let mut names = Vec::new();
                    for (name, watch) in watches.iter_mut().filter(|(_, watch)| due(watch) <= Instant::now() + JOIN_WITHIN) {
                        watch.polled = Instant::now();
                        names.push(GroupName::clone(name));
                        if watch.is_short && may_read_launches {
                            reads.start(Some(name.clone()), self.judge_launches(name.clone()));
                        }
                    }
                    reads.start(None, self.reread(names));
                }
                Some((name, failure)) = reads.running.next() => {
                    reads.names.retain(|running| *running != name);
                    if failure.as_ref().is_some_and(|error| error.kind == ErrorKind::Denied) {
                        denied_at = Some(Instant::now());
                    }
                    if let Some(watch) = name.and_then(|name| watches.get_mut(&name)) {
                        watch.failure = failure;
                        self.report_unreadable_launches(watches.values().find_map(|watch| watch.failure.as_ref()));
                    }
                }
                _ = changes.changed() => {}
                _ = activations.changed() => {}
            }
        }
    }

    /// One look at every group that is short, for a command that then exits.
    pub async fn judge_shortfalls_once(&self) {
        let short = self.present_groups().into_iter().filter(|view| is_short(view));
        let failures = futures::future::join_all(short.map(|view| self.judge_launches(view.group.name.clone()))).await;
        self.report_unreadable_launches(failures.iter().flatten().next());
    }

    /// A booting instance can fail too, and leave its group short.
    fn update_watches(&self, watches: &mut BTreeMap<GroupName, Watch>) {
        let mut before = std::mem::take(watches);
        for view in
            self.present_groups().into_iter().filter(|view| is_short(view) || view.pending() > 0 || view.unsettled)
        {
            let (now, is_short) = (Instant::now(), is_short(&view));
            let newest = view.placeholders.last().map(|placeholder| Arc::clone(&placeholder.id));
            let new = || Watch { since: now, newest_placeholder: None, polled: now, is_short, failure: None };
            let mut watch = Watch { is_short, ..before.remove(view.name()).unwrap_or_else(new) };
            if watch.newest_placeholder != newest {
                (watch.since, watch.newest_placeholder) = (now, newest);
            }
            watches.insert(view.group.name.clone(), watch);
        }
    }

    async fn judge_launches(&self, name: GroupName) -> Option<CloudError> {
        match self.cloud.launches(&name, Urgency::Background).await {
            Ok(launches) => {
                self.update(&self.slot(&name)?, |contents| contents.judge(&launches, self.cloud.now()));
                None
            }
            Err(error) => Some(error).filter(|error| error.kind != ErrorKind::NotFound),
        }
    }

    /// Reports no failure: the periodic read makes the same call, and does.
    async fn reread(&self, names: Vec<GroupName>) -> Option<CloudError> {
        let began = Moment::at(self.cloud.now());
        for group in self.cloud.groups_named(&names, Urgency::Background).await.ok()? {
            if let Some(slot) = self.slot(&group.name) {
                self.update(&slot, |contents| contents.observe(group, began));
            }
        }
        None
    }

    fn report_unreadable_launches(&self, failure: Option<&CloudError>) {
        self.notices.set(None, "launches", failure.map(|error| call_failed(error, "failed launches go unnoticed")));
    }
}

fn is_short(view: &GroupView) -> bool {
    !view.placeholders.is_empty() && view.group.growth_blocker().is_none()
}
