//! The instance records: which group each instance is in.
//!
//! Key: the instance id. Lifetime: until a read of its group no longer has it.
//! A record that was dropped by mistake would read as "not ours", so the cache
//! has no size limit and no expiry. When AWS fails, it serves what it has.

use std::{collections::HashSet, sync::Arc};

use moka::{ops::compute::Op, sync::Cache};
use parking_lot::Mutex;

use super::Slot;
use crate::fleet::group::{Group, InstanceId, Lifecycle};

pub struct Record {
    pub slot: Arc<Slot>,
    spelling: Mutex<Option<Box<str>>>,
}

pub struct Records(Cache<InstanceId, Arc<Record>>);

impl Record {
    pub fn spelling(&self) -> Option<String> {
        self.spelling.lock().as_deref().map(str::to_owned)
    }

    pub fn note_spelling(&self, provider_id: &str) {
        let mut spelling = self.spelling.lock();
        if spelling.as_deref() != Some(provider_id) {
            *spelling = Some(provider_id.into());
        }
    }
}

impl Default for Records {
    fn default() -> Self {
        Self(Cache::builder().build())
    }
}

impl Records {
    pub fn get(&self, id: &str) -> Option<Arc<Record>> {
        self.0.get(id)
    }

    /// Brings one group's records from `before` to `after`, with no moment at which a member is missing.
    pub fn replace(&self, slot: &Arc<Slot>, before: &Group, after: &Group) {
        let is_ours = |record: &Record| Arc::ptr_eq(&record.slot, slot);
        for id in members(after) {
            let known = self.0.get(id);
            if !known.as_deref().is_some_and(is_ours) {
                let spelling = Mutex::new(known.and_then(|record| record.spelling.lock().clone()));
                self.0.insert(id.clone(), Arc::new(Record { slot: Arc::clone(slot), spelling }));
            }
        }
        let staying: HashSet<&InstanceId> = members(after).collect();
        for id in members(before).filter(|id| !staying.contains(id)) {
            // It may have been attached to another group, which then holds the record.
            self.0.entry(id.clone()).and_compute_with(|entry| {
                if entry.is_some_and(|entry| is_ours(entry.value())) { Op::Remove } else { Op::Nop }
            });
        }
    }

    /// Does moka's bookkeeping now, so that lookups have less of it to do.
    pub fn tidy(&self) {
        self.0.run_pending_tasks();
    }
}

fn members(group: &Group) -> impl Iterator<Item = &InstanceId> {
    group.instances.iter().filter(|instance| instance.state != Lifecycle::Outside).map(|instance| &instance.id)
}
