//! One group's place in the inventory: its machine, its description, and the view that reads see.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::witness::Witness;
use crate::{
    group::{
        limits::{self, Circumstances},
        machine::{Machine, messages::Step},
        member::Phase,
        offer::Offer,
        shortage::Shortages,
    },
    model::{
        cloud_error::ErrorKind,
        decision::Decision,
        group::{Group, GroupName, InstanceId, Lifecycle, Part},
        split,
    },
    rolling::{drift::Drift, verdict::Halt},
    view::{Description, GroupView},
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
    pub witness: Witness,
    /// Its options are held back, so no node may go by the autoscaler's own.
    pub holds_options: bool,
    pub halt: Option<Arc<Halt>>,
    pub receivers: Vec<InstanceId>,
    /// When the autoscaler last asked for more nodes.
    pub scaled_up: Option<Instant>,
    pub discovered: Instant,
}

/// What the keeper of templates has worked out for the group.
#[derive(Clone, Default)]
pub(super) struct Described {
    pub description: Arc<Description>,
    pub drift: Arc<Drift>,
    pub may_initialize: bool,
    pub are_labels_current: bool,
    /// The description is that of an earlier group of this name.
    pub is_outdated: bool,
}

impl Slot {
    pub(super) fn new(machine: Machine) -> Arc<Self> {
        let name = machine.state().group().name.clone();
        let contents = Contents {
            machine,
            described: Described::default(),
            witness: Witness::default(),
            holds_options: false,
            halt: None,
            receivers: Vec::new(),
            scaled_up: None,
            discovered: Instant::now(),
        };
        Arc::new(Self { name, contents: Mutex::new(contents), view: ArcSwap::default() })
    }

    pub fn view(&self) -> Arc<GroupView> {
        self.view.load_full()
    }

    pub fn note_scale_up(&self) {
        self.contents.lock().scaled_up = Some(Instant::now());
    }

    pub fn has_a_surplus(&self) -> bool {
        self.contents.lock().machine.has_a_surplus()
    }

    pub fn has_a_surplus_to_explain(&self) -> bool {
        self.contents.lock().machine.has_a_surplus_to_explain()
    }
}

impl Contents {
    pub fn start_anew(&mut self) {
        let description = Arc::clone(&self.described.description);
        self.described = Described { description, is_outdated: true, ..Described::default() };
        self.discovered = Instant::now();
    }

    /// What others have done to the group since it was `earlier`, as far as `step` has shown that.
    pub fn witnessed(&mut self, earlier: &Group, step: &Step) -> Vec<Decision> {
        for decision in &step.decisions {
            match decision {
                Decision::GroupGone | Decision::GroupMadeAnew => {
                    self.witness = Witness::default();
                    return Vec::new();
                }
                Decision::NotConfirmed { write, error } if error.kind != ErrorKind::Unknown => {
                    self.witness.note_kept(write.instance());
                }
                Decision::Settled { instance, happened: false } => self.witness.note_kept(instance.as_ref()),
                _ => {}
            }
        }
        let state = self.machine.state();
        self.witness.follow(earlier, state.group(), &step.effects, !state.ledger().is_quiet())
    }

    pub fn to_view(&self, shortages: &Shortages) -> GroupView {
        let offers = self.machine.offers();
        let view_of = |zone: Part, offer: Option<&Offer>| match offer.filter(|_| self.machine.gone_since().is_none()) {
            Some(offer) => self.present_view(zone, offer, shortages),
            None => self.gone_view(zone),
        };
        let zones = offers.zones().map(|(zone, offer)| Arc::new(view_of(Some(zone.clone()), offer))).collect();
        GroupView { zones, obstacles: offers.splitting.obstacles().to_vec(), ..view_of(None, Some(offers.whole())) }
    }

    fn id_of(&self, zone: &Part) -> Arc<str> {
        let name = &self.machine.state().group().name;
        zone.as_ref().map_or_else(|| name.clone(), |zone| split::zone_id(name, zone).into())
    }

    fn gone_view(&self, zone: Part) -> GroupView {
        let group = Arc::new(Group { name: self.machine.state().group().name.clone(), ..Group::default() });
        let description = Arc::clone(&self.described.description);
        GroupView { id: self.id_of(&zone), zone, group, description, gone: true, ..GroupView::default() }
    }

    fn present_view(&self, zone: Part, offer: &Offer, shortages: &Shortages) -> GroupView {
        let (state, Described { description, drift, may_initialize, are_labels_current, is_outdated }) =
            (self.machine.state(), self.described.clone());
        // A write-off has no zone, so it shows in the first.
        let has_the_write_off =
            zone.as_deref().is_none_or(|zone| state.group().zones.first().is_some_and(|first| first == zone));
        let mut view = GroupView {
            id: self.id_of(&zone),
            written_off: if has_the_write_off { state.written_off() } else { 0 },
            write_off_failure: state.write_off_failure().filter(|_| has_the_write_off).cloned(),
            zone,
            group: Arc::clone(state.group()),
            members: Arc::clone(self.machine.membership().members()),
            held: offer.held,
            shielded: offer.shielded,
            own_size: state.sizing().size(),
            restriction: state.restriction,
            placeholders: offer.placeholders.clone(),
            move_launches: offer.move_launches.clone(),
            description,
            drift,
            halt: self.halt.clone(),
            receivers: self.receivers.clone(),
            is_description_outdated: is_outdated,
            may_initialize,
            are_labels_current,
            launches_error: self.machine.launches_error().cloned(),
            protection_error: self.machine.protection_error().cloned(),
            ..GroupView::default()
        };
        view.shortage = shortages.shortage_of(&view.group, &view.description.supply, &view.zone_names()).cloned();
        let circumstances = Circumstances {
            has_shortage: view.shortage.is_some(),
            is_shifted: view.is_shifted(),
            lacks_a_template: view.description.is_partial && !has_a_node_to_copy(&view),
            never_joins: self.halt.as_ref().is_some_and(|halt| halt.never_joins),
            holds_options: self.holds_options,
            dry_run: self.machine.settings().dry_run,
        };
        GroupView { limits: limits::offered(state, offer, circumstances), ..view }
    }
}

fn has_a_node_to_copy(view: &GroupView) -> bool {
    view.own_members().any(|member| {
        if view.members.is_watched {
            member.phase() == Phase::Ready
        } else {
            member.instance.state == Lifecycle::Running
        }
    })
}
