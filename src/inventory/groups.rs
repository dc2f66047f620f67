//! The managed groups: what each looks like, and the one way to change one.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    Autoscaler, Findings, Freshness, LiveSettings, Settings, Slot,
    node_names::NodeNames,
    records::Records,
    reports,
    shortages::ShortageMemory,
    slot::{Contents, Described},
};
use crate::{
    capabilities::Capabilities,
    group::{
        machine::{
            self, Machine,
            messages::{Effect, Event},
        },
        offer::REMEMBER_GONE_FOR,
        sizing::KnownTypes,
    },
    journal::Journal,
    model::{
        decision::Decision,
        group::{Group, GroupName, InstanceId},
        split,
    },
    rolling::verdict::Halt,
    view::GroupView,
};

/// What the groups' machines want done. A machine has few effects out at a time, which bounds the channel.
pub type Effects = mpsc::UnboundedReceiver<(Arc<Slot>, Effect)>;

pub struct Groups {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) freshness: Arc<Freshness>,
    pub(super) autoscaler: Arc<Autoscaler>,
    journal: Arc<Journal>,
    findings: Arc<Findings>,
    capabilities: Arc<Capabilities>,
    pub(super) records: Records,
    pub node_names: NodeNames,
    shortages: ShortageMemory,
    slots: ArcSwap<BTreeMap<GroupName, Arc<Slot>>>,
    /// A group that we find now cannot have a scale-up that the autoscaler knows of.
    new_groups_are_unasked: AtomicBool,
    changes: watch::Sender<()>,
    effects: OnceLock<mpsc::UnboundedSender<(Arc<Slot>, Effect)>>,
}

/// Reading.
impl Groups {
    /// A node group that is listed or was until a few minutes ago, or the whole of a split group.
    pub fn get(&self, id: &str) -> Option<Arc<GroupView>> {
        let slots = self.slots.load();
        let as_a_zone = || {
            let whole = slots.get(split::parse_id(id)?.0)?.view();
            whole.zones.iter().find(|zone| &*zone.id == id).cloned()
        };
        slots.get(id).map(|slot| slot.view()).or_else(as_a_zone).filter(|view| view.template().is_some())
    }

    /// As [`Self::present`], with each split group's zones in its place.
    pub fn node_groups(&self) -> Vec<Arc<GroupView>> {
        self.present().iter().flat_map(GroupView::parts).cloned().collect()
    }

    /// The groups that AWS has, by name, also those that are left out for want of a template.
    pub fn present(&self) -> Vec<Arc<GroupView>> {
        self.slots.load().values().map(|slot| slot.view()).filter(|view| !view.gone).collect()
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.slots.load().get(name).cloned()
    }

    /// The groups with a request, a write or a guard that has not ended.
    pub fn busy(&self) -> Vec<GroupName> {
        let slots = self.slots.load();
        slots.values().filter(|slot| slot.contents.lock().machine.is_busy()).map(|slot| slot.name.clone()).collect()
    }

    /// How long the node group will still count as out of capacity, unless another launch fails.
    pub fn shortage_left(&self, view: &GroupView) -> Option<Duration> {
        let until =
            self.shortages.known().out_of_capacity_until(&view.group, &view.description.supply, &view.zone_names())?;
        Some(until.saturating_duration_since(Instant::now()))
    }

    /// Signals whenever a group's view has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

/// Changing.
impl Groups {
    pub(super) fn new(
        settings: Arc<LiveSettings>,
        freshness: Arc<Freshness>,
        autoscaler: Arc<Autoscaler>,
        journal: Arc<Journal>,
        findings: Arc<Findings>,
        capabilities: Arc<Capabilities>,
    ) -> Self {
        Self {
            shortages: ShortageMemory::new(settings.now().shortage_memory),
            settings,
            freshness,
            autoscaler,
            journal,
            findings,
            capabilities,
            records: Records::default(),
            node_names: NodeNames::default(),
            slots: ArcSwap::default(),
            new_groups_are_unasked: AtomicBool::new(false),
            changes: watch::Sender::new(()),
            effects: OnceLock::new(),
        }
    }

    /// For the one executor, before the first listing. With none, as in a command that only looks, effects are dropped.
    pub fn take_effects(&self) -> Effects {
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = self.effects.set(sender);
        receiver
    }

    /// Steps the group's machine. Every read shows the result before any effect is carried out.
    pub fn apply(&self, slot: &Arc<Slot>, event: Event) {
        let mut contents = slot.contents.lock();
        let earlier = Arc::clone(contents.machine.state().group());
        let mut step = contents.machine.step(event, Instant::now());
        step.decisions.extend(contents.witnessed(&earlier, &step));
        for decision in step.decisions {
            if matches!(decision, Decision::GroupGone | Decision::GroupMadeAnew) {
                self.findings.forget(&slot.name);
                contents.start_anew();
            }
            self.journal.record(Some(slot.name.clone()), decision);
        }
        let before = slot.view();
        self.publish(slot, &contents);
        let moves_other_groups = self.shortages.learn(&before, &slot.view(), &step.setbacks);
        if let Some(executor) = self.effects.get() {
            for effect in step.effects {
                let _ = executor.send((Arc::clone(slot), effect));
            }
        }
        drop(contents);
        if moves_other_groups {
            self.publish_all();
        }
    }

    /// Takes in a complete listing that began at `began`.
    pub(super) fn take_in(&self, mut listed: BTreeMap<GroupName, Group>, began: Instant) {
        let mut slots = BTreeMap::clone(&self.slots.load());
        slots.retain(|name, slot| {
            let group = listed.remove(name);
            self.apply(slot, Event::Listed { group, began });
            // A freeze ends by itself.
            if slot.view().restriction.is_frozen {
                self.configure(slot);
            }
            slot.contents.lock().machine.gone_since().is_none_or(|since| since.elapsed() < REMEMBER_GONE_FOR)
        });
        for (name, group) in listed {
            let machine = Machine::new(group, self.settings_for(&name), fastrand::u128(..), Instant::now());
            let slot = Slot::new(machine);
            self.configure(&slot);
            if self.freshness.age().is_none() {
                self.apply(&slot, Event::TookOver);
            }
            if self.new_groups_are_unasked.load(Ordering::Relaxed) {
                self.apply(&slot, Event::AutoscalerStarted);
            }
            slots.insert(name, slot);
        }
        self.slots.store(Arc::new(slots));
        self.changes.send_replace(());
        self.new_groups_are_unasked.store(true, Ordering::Relaxed);
        self.records.tidy();
    }

    fn settings_for(&self, name: &str) -> machine::Settings {
        let settings = self.settings.now();
        let Settings { dry_run, protect_instances, drains, .. } = *settings;
        machine::Settings {
            bounds: settings.discovery.named.get(name).copied(),
            split_zones: settings.templates.config.splits_zones(name),
            dry_run,
            protect_instances,
            claim_launches: settings.claims_launches(),
            drains,
        }
    }

    pub(super) fn reconfigure(&self) {
        self.slots().values().for_each(|slot| self.configure(slot));
    }

    fn configure(&self, slot: &Arc<Slot>) {
        let machine::Settings { split_zones, claim_launches, .. } = self.settings_for(&slot.name);
        let settings = self.settings.now();
        let restriction = settings.templates.config.restriction_of(&slot.name, settings.clock.now());
        self.apply(slot, Event::Configured { split_zones, claim_launches, restriction });
    }

    /// A new autoscaler process has asked for nothing that is on its way.
    pub fn note_new_autoscaler(&self) {
        if self.settings.now().claims_launches() {
            self.new_groups_are_unasked.store(true, Ordering::Relaxed);
            self.slots().values().for_each(|slot| self.apply(slot, Event::AutoscalerStarted));
        }
    }

    pub(super) fn slots(&self) -> Arc<BTreeMap<GroupName, Arc<Slot>>> {
        self.slots.load_full()
    }

    pub(super) fn describe(&self, slot: &Arc<Slot>, described: Described, types: KnownTypes) {
        slot.contents.lock().described = described;
        self.apply(slot, Event::TypesKnown(types));
    }

    /// Opens groups again as their shortages are forgotten, and guards them when we come into use. Never returns.
    pub(super) async fn run(&self) {
        let mut activations = self.autoscaler.activations();
        loop {
            tokio::select! {
                biased;
                () = self.shortages.until_one_ends() => self.publish_all(),
                Ok(()) = activations.changed() => self.slots().values().for_each(|slot| self.apply(slot, Event::TookOver)),
            }
        }
    }

    /// Keeps the autoscaler from scaling these groups down, and no others.
    pub fn hold_options(&self, groups: &HashSet<GroupName>) {
        for slot in self.slots.load().values() {
            let (mut contents, holds) = (slot.contents.lock(), groups.contains(&slot.name));
            if std::mem::replace(&mut contents.holds_options, holds) != holds {
                self.publish(slot, &contents);
            }
        }
    }

    pub(super) fn set_halt(&self, slot: &Arc<Slot>, halt: Option<Halt>) {
        let mut contents = slot.contents.lock();
        if contents.halt.as_deref() != halt.as_ref() {
            contents.halt = halt.map(Arc::new);
            self.publish(slot, &contents);
        }
    }

    pub(super) fn set_receivers(&self, all: &BTreeSet<InstanceId>) {
        for slot in self.slots.load().values() {
            let (view, mut contents) = (slot.view(), slot.contents.lock());
            let own: Vec<InstanceId> = all.iter().filter(|id| view.members.get(id).is_some()).cloned().collect();
            if contents.receivers != own {
                contents.receivers = own;
                self.publish(slot, &contents);
            }
        }
    }

    fn publish_all(&self) {
        for slot in self.slots.load().values() {
            self.publish(slot, &slot.contents.lock());
        }
    }

    fn publish(&self, slot: &Arc<Slot>, contents: &Contents) {
        let (before, after) = (slot.view(), Arc::new(contents.to_view(&self.shortages.known())));
        if after == before {
            return;
        }
        slot.view.store(Arc::clone(&after));
        if !Arc::ptr_eq(&before.group, &after.group) {
            self.records.replace(slot, &before.group, &after.group);
        }
        reports::follow(&self.findings, &after);
        reports::follow_calls(&self.capabilities, &before, &after, || self.present());
        self.changes.send_replace(());
    }
}
