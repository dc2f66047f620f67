//! The managed groups: whose a node is, what each group looks like, and the one way to change one.

use std::{
    collections::{BTreeMap, HashSet},
    sync::{Arc, OnceLock},
    time::Duration,
};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, watch},
    time::Instant,
};

use super::{
    Findings, Freshness, Settings, Slot, Unavailable,
    records::Records,
    reports,
    shortages::ShortageMemory,
    slot::{Contents, Described},
    view::GroupView,
};
use crate::{
    fleet::{
        decision::Decision,
        group::{Group, GroupName, Instance, InstanceId},
        machine::{
            self, Machine,
            messages::{Effect, Event},
        },
        provider_id::{self, ProviderId},
        sizing::KnownTypes,
    },
    journal::Journal,
};

/// The autoscaler may ask about a group that it cached. An error there would end its loop.
const REMEMBER_GONE_FOR: Duration = Duration::from_mins(10);

/// What the groups' machines want done. A machine has few effects out at a time, which bounds the channel.
pub type Effects = mpsc::UnboundedReceiver<(Arc<Slot>, Effect)>;

pub struct Groups {
    settings: Arc<Settings>,
    freshness: Arc<Freshness>,
    journal: Arc<Journal>,
    findings: Arc<Findings>,
    records: Records,
    shortages: ShortageMemory,
    slots: ArcSwap<BTreeMap<GroupName, Arc<Slot>>>,
    shielded: ArcSwap<HashSet<InstanceId>>,
    changes: watch::Sender<()>,
    effects: OnceLock<mpsc::UnboundedSender<(Arc<Slot>, Effect)>>,
}

/// Reading.
impl Groups {
    /// The group that a node belongs to.
    ///
    /// - `Ok(Some(_))`: a member of a managed group, or one of its placeholders.
    /// - `Ok(None)`: any other node. The autoscaler skips it.
    /// - `Err(_)`: it could be ours, and we have no fresh facts to judge by.
    pub fn node_group_for_node(&self, provider_id: &str) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, false)
    }

    /// As [`Self::node_group_for_node`], for a real Node: its instance is
    /// listed under this spelling of the providerID from now on.
    pub fn node_group_for_real_node(&self, provider_id: &str) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, true)
    }

    fn look_up(&self, provider_id: &str, is_real_node: bool) -> Result<Option<Arc<GroupView>>, Unavailable> {
        let view = match ProviderId::parse(provider_id) {
            ProviderId::Foreign => return Ok(None),
            ProviderId::Placeholder { group } => self.freshness.check().map(|()| self.get(group))?,
            ProviderId::Instance(id) => {
                self.freshness.check()?;
                let record = self.records.get(id);
                if let Some(record) = record.as_ref().filter(|_| is_real_node) {
                    record.note_spelling(provider_id);
                }
                record.map(|record| record.slot.view())
            }
        };
        // Naming a group that the group list lacks can crash the autoscaler.
        Ok(view.filter(|view| view.is_listed()))
    }

    /// The group of an instance by the last good read, however old.
    pub fn group_of_instance(&self, id: &str) -> Option<Arc<GroupView>> {
        self.records.get(id).map(|record| record.slot.view())
    }

    /// The providerID under which the autoscaler knows the instance's real Node.
    pub fn seen_spelling(&self, id: &str) -> Option<String> {
        self.records.get(id)?.spelling()
    }

    /// Under any other spelling the autoscaler would take the instance for unregistered, and terminate it.
    pub fn provider_id_of(&self, instance: &Instance) -> String {
        self.seen_spelling(&instance.id).unwrap_or_else(|| provider_id::canonical(&instance.zone, &instance.id))
    }

    /// A group that is listed, or was until a few minutes ago.
    pub fn get(&self, name: &str) -> Option<Arc<GroupView>> {
        self.slots.load().get(name).map(|slot| slot.view()).filter(|view| view.template().is_some())
    }

    /// The groups that AWS has, by name, also those that are left out for want of a template.
    pub fn present(&self) -> Vec<Arc<GroupView>> {
        self.slots.load().values().map(|slot| slot.view()).filter(|view| !view.gone).collect()
    }

    pub fn slot(&self, name: &str) -> Option<Arc<Slot>> {
        self.slots.load().get(name).cloned()
    }

    pub fn is_shielded(&self, id: &str) -> bool {
        self.shielded.load().contains(id)
    }

    pub fn shielded_count(&self) -> usize {
        self.shielded.load().len()
    }

    /// The groups with a request, a write or a guard that has not ended.
    pub fn busy(&self) -> Vec<GroupName> {
        let slots = self.slots.load();
        slots.values().filter(|slot| slot.contents.lock().machine.is_busy()).map(|slot| slot.name.clone()).collect()
    }

    /// Signals whenever a group's view has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

/// Changing.
impl Groups {
    pub(super) fn new(
        settings: Arc<Settings>,
        freshness: Arc<Freshness>,
        journal: Arc<Journal>,
        findings: Arc<Findings>,
    ) -> Self {
        Self {
            shortages: ShortageMemory::new(settings.shortage_memory),
            settings,
            freshness,
            journal,
            findings,
            records: Records::default(),
            slots: ArcSwap::default(),
            shielded: ArcSwap::default(),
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
        let step = contents.machine.step(event, Instant::now());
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

    /// Takes in a complete listing that began at `began`, which is `wall` on the wall clock.
    pub(super) fn take_in(&self, mut listed: BTreeMap<GroupName, Group>, began: Instant, wall: Timestamp) {
        let mut slots = BTreeMap::clone(&self.slots.load());
        slots.retain(|name, slot| {
            let group = listed.remove(name);
            if group.is_some() {
                slot.contents.lock().listed = wall;
            }
            self.apply(slot, Event::Listed { group, began });
            slot.contents.lock().machine.gone_since().is_none_or(|since| since.elapsed() < REMEMBER_GONE_FOR)
        });
        for (name, group) in listed {
            let Settings { discovery, dry_run, protect_instances, .. } = &*self.settings;
            let settings = machine::Settings {
                bounds: discovery.named.get(&name).copied(),
                dry_run: *dry_run,
                protect_instances: *protect_instances,
            };
            let slot = Slot::new(Machine::new(group, settings, fastrand::u128(..), Instant::now()), wall);
            self.apply(&slot, Event::Woke);
            slots.insert(name, slot);
        }
        self.slots.store(Arc::new(slots));
        self.changes.send_replace(());
        self.records.tidy();
    }

    pub(super) fn slots(&self) -> Arc<BTreeMap<GroupName, Arc<Slot>>> {
        self.slots.load_full()
    }

    pub(super) fn describe(&self, slot: &Arc<Slot>, described: Described, types: KnownTypes) {
        slot.contents.lock().described = described;
        self.apply(slot, Event::TypesKnown(types));
    }

    /// Instances whose Node is Ready but has no providerID. They are kept out of
    /// the autoscaler's sight, since it would terminate them as unregistered.
    pub fn set_shielded(&self, instances: HashSet<InstanceId>) {
        if **self.shielded.load() == instances {
            return;
        }
        let instances = Arc::new(instances);
        let before = self.shielded.swap(Arc::clone(&instances));
        for record in before.symmetric_difference(&instances).filter_map(|id| self.records.get(id)) {
            self.publish(&record.slot, &record.slot.contents.lock());
        }
    }

    /// Opens groups again as their shortages are forgotten. Never returns.
    pub(super) async fn run(&self) {
        loop {
            self.shortages.until_one_ends().await;
            self.publish_all();
        }
    }

    fn publish_all(&self) {
        for slot in self.slots.load().values() {
            self.publish(slot, &slot.contents.lock());
        }
    }

    fn publish(&self, slot: &Arc<Slot>, contents: &Contents) {
        let (before, after) = (slot.view(), Arc::new(contents.to_view(&self.shielded.load(), &self.shortages.known())));
        if after.is_same_as(&before) {
            return;
        }
        slot.view.store(Arc::clone(&after));
        if !Arc::ptr_eq(&before.group, &after.group) {
            self.records.replace(slot, &before.group, &after.group);
        }
        reports::follow(&self.findings, &before, &after, || self.present());
        self.changes.send_replace(());
    }
}
