//! One group's place in the inventory, and the one way to change it.

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};

use super::{
    Inventory,
    view::{Description, GroupView, LabelsRead},
};
use crate::fleet::{
    finding::Finding,
    group::{Group, GroupName, InstanceId},
    launch::{FailureCode, Launch},
    sizing::Size,
    state::{GroupState, Moment, Observed},
};

pub struct Slot {
    pub name: GroupName,
    pub(super) discovered: Instant,
    /// Never held across an await.
    contents: Mutex<Contents>,
    view: ArcSwap<GroupView>,
    turn: Arc<tokio::sync::Mutex<()>>,
}

pub struct Contents {
    pub state: GroupState,
    pub(super) description: Arc<Description>,
    pub(super) may_initialize: bool,
    pub(super) labels_read: Option<LabelsRead>,
    pub(super) gone_since: Option<Instant>,
    launch_failures: BTreeMap<FailureCode, u64>,
    unsettled: bool,
}

impl Slot {
    pub(super) fn new(state: GroupState) -> Arc<Self> {
        Arc::new(Self {
            name: state.group().name.clone(),
            discovered: Instant::now(),
            contents: Mutex::new(Contents {
                state,
                description: Arc::default(),
                may_initialize: false,
                labels_read: None,
                gone_since: None,
                launch_failures: BTreeMap::new(),
                unsettled: false,
            }),
            view: ArcSwap::default(),
            turn: Arc::default(),
        })
    }

    pub fn view(&self) -> Arc<GroupView> {
        self.view.load_full()
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&Contents) -> T) -> T {
        look(&self.contents.lock())
    }

    /// Writes to one group take turns. Reads never wait for this.
    pub async fn take_turn(&self) -> OwnedMutexGuard<()> {
        Arc::clone(&self.turn).lock_owned().await
    }
}

impl Contents {
    pub fn observe(&mut self, read: Group, began: Moment) -> Observed {
        let observed = self.state.observe(read, began);
        self.unsettled = observed != Observed::Current;
        observed
    }

    pub fn judge(&mut self, launches: &[Launch], now: jiff::Timestamp) {
        for failure in self.state.judge(launches, now) {
            *self.launch_failures.entry(failure.code).or_default() += 1;
        }
    }

    fn to_view(&self, is_unidentified: impl Fn(&InstanceId) -> bool) -> GroupView {
        let group = self.state.group();
        let description = Arc::clone(&self.description);
        if self.gone_since.is_some() {
            let group = Arc::new(Group { name: group.name.clone(), ..Group::default() });
            return GroupView { group, description, gone: true, ..GroupView::default() };
        }
        let unidentified: Vec<InstanceId> =
            group.live().map(|instance| &instance.id).filter(|id| is_unidentified(id)).cloned().collect();
        let Size { min, target, max } = self.state.size();
        let [min, target, max] = [min, target, max].map(|nodes| nodes.saturating_sub(unidentified.len() as u32));
        GroupView {
            group: Arc::clone(group),
            size: Size { min, target, max },
            placeholders: self.state.placeholders().listed().to_vec(),
            hidden: self.state.placeholders().hidden(),
            unidentified,
            description,
            may_initialize: self.may_initialize,
            labels_read: self.labels_read,
            launch_failures: self.launch_failures.clone(),
            unsettled: self.unsettled,
            gone: false,
        }
    }
}

impl Inventory {
    /// Changes a group, and shows the change to every read before returning.
    pub fn update<T>(&self, slot: &Arc<Slot>, change: impl FnOnce(&mut Contents) -> T) -> T {
        let mut contents = slot.contents.lock();
        let result = change(&mut contents);
        let unidentified = self.unidentified.load();
        let after = Arc::new(contents.to_view(|id| unidentified.contains(id)));
        let before = slot.view.swap(Arc::clone(&after));
        if !Arc::ptr_eq(&before.group, &after.group) {
            self.records.replace(slot, &before.group, &after.group);
        }
        self.report_launch_failure(&after);
        drop(contents);
        self.changes.send_replace(());
        result
    }

    fn report_launch_failure(&self, view: &GroupView) {
        // A launch under way may yet fail, so the condition lasts as long as the shortfall.
        let failure = view.failures().next();
        if failure.is_some() || (view.placeholders.is_empty() && view.hidden == 0) {
            let finding = failure.map(|failure| {
                let fix = if failure.code.is_shortage() {
                    "offer other types, zones or groups, or raise the quota"
                } else {
                    "correct the group or its launch template"
                };
                Finding::warning("LaunchFailed", &*failure.message, fix).about(failure.code.name())
            });
            self.notices.set(Some(view.name()), "launch", finding);
        }
    }
}
