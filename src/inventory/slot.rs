//! One group's place in the inventory: its machine, its description, and the view that reads see.

use std::{collections::HashSet, sync::Arc};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::view::{Description, GroupView, LabelsRead};
use crate::fleet::{
    group::{Group, GroupName, InstanceId},
    machine::Machine,
    shortage::Shortages,
    sizing::Size,
};

pub struct Slot {
    pub name: GroupName,
    /// Never held across an await.
    pub(super) contents: Mutex<Contents>,
    pub(super) view: ArcSwap<GroupView>,
}

pub(super) struct Contents {
    pub machine: Machine,
    pub described: Described,
    pub discovered: Instant,
    /// When the last listing that had the group began.
    pub listed: Timestamp,
}

/// What the keeper of templates has worked out for the group.
#[derive(Clone, Default)]
pub(super) struct Described {
    pub description: Arc<Description>,
    pub may_initialize: bool,
    pub labels_read: Option<LabelsRead>,
    /// The description is that of an earlier group of this name.
    pub is_outdated: bool,
}

impl Slot {
    pub(super) fn new(machine: Machine, listed: Timestamp) -> Arc<Self> {
        let name = machine.state().group().name.clone();
        let contents = Contents { machine, described: Described::default(), discovered: Instant::now(), listed };
        Arc::new(Self { name, contents: Mutex::new(contents), view: ArcSwap::default() })
    }

    pub fn view(&self) -> Arc<GroupView> {
        self.view.load_full()
    }
}

impl Contents {
    pub fn start_anew(&mut self) {
        let description = Arc::clone(&self.described.description);
        self.described = Described { description, is_outdated: true, ..Described::default() };
        self.discovered = Instant::now();
    }

    pub fn to_view(&self, shielded: &HashSet<InstanceId>, shortages: &Shortages) -> GroupView {
        let state = self.machine.state();
        let (group, Described { description, may_initialize, labels_read, is_outdated }) =
            (state.group(), self.described.clone());
        if self.machine.gone_since().is_some() {
            let group = Arc::new(Group { name: group.name.clone(), ..Group::default() });
            return GroupView { group, description, gone: true, ..GroupView::default() };
        }
        let shielded: Vec<InstanceId> =
            group.live().map(|instance| &instance.id).filter(|id| shielded.contains(*id)).cloned().collect();
        let Size { min, target, max } = state.size();
        let [min, target, max] = [min, target, max].map(|nodes| nodes.saturating_sub(shielded.len() as u32));
        let shortage = shortages.closing(group, &description.supply, &group.zones).cloned();
        GroupView {
            group: Arc::clone(group),
            size: Size { min, target, max: if shortage.is_some() { target } else { max } },
            shortage,
            placeholders: state.placeholders().listed().to_vec(),
            written_off: state.placeholders().written_off(),
            shielded,
            description,
            is_description_outdated: is_outdated,
            may_initialize,
            labels_read,
            launches_error: self.machine.launches_error().cloned(),
            protection_error: self.machine.protection_error().cloned(),
            gone: false,
        }
    }
}
