//! The instance records: which group each instance is in.
//!
//! Key: the instance id. Lifetime: until a read of its group no longer has it, or longer if it is pinned.
//! A record that was dropped by mistake would read as "not ours", so the cache
//! has no size limit and no expiry. When AWS fails, it serves what it has.

use std::{collections::HashSet, sync::Arc};

use moka::{ops::compute::Op, sync::Cache};
use parking_lot::Mutex;

use super::Slot;
use crate::model::group::{Group, Instance, InstanceId, Lifecycle, ZoneName};

pub struct Record {
    pub slot: Arc<Slot>,
    pub zone: ZoneName,
    spelling: Mutex<Option<Box<str>>>,
}

pub struct Records {
    cache: Cache<InstanceId, Arc<Record>>,
    pinned: Mutex<HashSet<InstanceId>>,
}

impl Record {
    pub fn spelling(&self) -> Option<String> {
        self.spelling.lock().as_deref().map(str::to_owned)
    }

    /// Returns whether it is news.
    pub fn note_spelling(&self, provider_id: &str) -> bool {
        let mut spelling = self.spelling.lock();
        let is_news = spelling.as_deref() != Some(provider_id);
        if is_news {
            *spelling = Some(provider_id.into());
        }
        is_news
    }
}

impl Default for Records {
    fn default() -> Self {
        Self { cache: Cache::builder().build(), pinned: Mutex::default() }
    }
}

impl Records {
    pub fn get(&self, id: &str) -> Option<Arc<Record>> {
        self.cache.get(id)
    }

    /// Brings one group's records from `before` to `after`, with no moment at which a member is missing.
    pub fn replace(&self, slot: &Arc<Slot>, before: &Group, after: &Group) {
        let is_ours = |record: &Record| Arc::ptr_eq(&record.slot, slot);
        for Instance { id, zone, .. } in members(after) {
            let known = self.cache.get(id);
            if !known.as_deref().is_some_and(is_ours) {
                let spelling = Mutex::new(known.and_then(|record| record.spelling.lock().clone()));
                self.cache
                    .insert(id.clone(), Arc::new(Record { slot: Arc::clone(slot), zone: zone.clone(), spelling }));
            }
        }
        let staying: HashSet<&InstanceId> = members(after).map(|member| &member.id).collect();
        let pinned = self.pinned.lock();
        for Instance { id, .. } in
            members(before).filter(|member| !staying.contains(&member.id) && !pinned.contains(&member.id))
        {
            self.remove(id, slot);
        }
    }

    /// The records of `ids` stay although their instances go. Those that were pinned until now are let go.
    pub fn pin(&self, ids: HashSet<InstanceId>) {
        let released: Vec<InstanceId> = {
            let mut pinned = self.pinned.lock();
            let before = std::mem::replace(&mut *pinned, ids);
            before.difference(&pinned).cloned().collect()
        };
        for id in &released {
            self.release(id);
        }
    }

    /// As [`Self::pin`], for one instance alone.
    pub fn set_pinned(&self, id: &InstanceId, is_pinned: bool) {
        if is_pinned {
            self.pinned.lock().insert(id.clone());
        } else if self.pinned.lock().remove(id) {
            self.release(id);
        }
    }

    fn release(&self, id: &InstanceId) {
        let Some(record) = self.get(id) else { return };
        let _no_change_meanwhile = record.slot.contents.lock();
        if members(&record.slot.view().group).all(|member| member.id != *id) {
            self.remove(id, &record.slot);
        }
    }

    /// The instance may have been attached to another group, which then holds the record.
    fn remove(&self, id: &InstanceId, slot: &Arc<Slot>) {
        self.cache.entry(id.clone()).and_compute_with(|entry| {
            if entry.is_some_and(|entry| Arc::ptr_eq(&entry.value().slot, slot)) { Op::Remove } else { Op::Nop }
        });
    }

    /// Does moka's bookkeeping now, so that lookups have less of it to do.
    pub fn tidy(&self) {
        self.cache.run_pending_tasks();
    }
}

fn members(group: &Group) -> impl Iterator<Item = &Instance> {
    group.instances.iter().filter(|instance| instance.state != Lifecycle::Outside)
}
