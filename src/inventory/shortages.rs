//! The one memory of shortages, which all groups share.

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{group::shortage::Shortages, model::launch::Setback, view::GroupView};

pub struct ShortageMemory {
    known: Mutex<Shortages>,
    learned_more: Notify,
}

impl ShortageMemory {
    pub fn new(memory: Duration) -> Self {
        Self { known: Mutex::new(Shortages::new(memory)), learned_more: Notify::new() }
    }

    pub fn known(&self) -> MutexGuard<'_, Shortages> {
        self.known.lock()
    }

    /// From one step of a group, which turned its view from `before` into `after`. Returns whether groups may have
    /// run out of capacity, or got it back.
    pub fn learn(&self, before: &GroupView, after: &GroupView, setbacks: &[Setback]) -> bool {
        let (mut known, now, supply) = (self.known(), Instant::now(), &after.description.supply);
        let mut has_changed = false;
        if !known.is_empty() && !Arc::ptr_eq(&before.group, &after.group) {
            for member in after.group.live().filter(|member| before.group.instance(&member.id).is_none()) {
                has_changed |= known.note_launched(supply, member, now);
            }
        }
        for setback in setbacks {
            has_changed |= known.learn(&after.group, supply, setback, now);
        }
        if has_changed {
            self.learned_more.notify_one();
        }
        has_changed
    }

    /// Returns when a shortage has been forgotten. For one waiter.
    pub async fn until_one_ends(&self) {
        loop {
            let next = self.known().next_expiry();
            let expiry = async { if let Some(at) = next { sleep_until(at).await } else { pending().await } };
            tokio::select! {
                biased;
                () = expiry => {}
                () = self.learned_more.notified() => {}
            }
            if self.known().forget_old_marks(Instant::now()) {
                return;
            }
        }
    }
}
