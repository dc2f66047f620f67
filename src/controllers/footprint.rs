//! Records what we change in AWS that would outlast us, and takes our scale-in protection off when it should not be on.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    capabilities::{iam, rbac},
    cluster::{Kubernetes, stored::Stored},
    inventory::Inventory,
    model::{
        cloud_error::ErrorKind,
        decision::Decision,
        footprint::{Footprint, WriteOff},
        group::{GroupName, InstanceId, Lifecycle},
        operation::Operation,
    },
    ports::{
        api::{KubeError, KubeResult},
        cloud::{Urgency, Writes},
    },
    view::GroupView,
};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// Another replica may have led in between.
const REREAD_EVERY: Duration = Duration::from_mins(1);
/// Reads that lack an instance's protection for this long do not merely lag.
const FORGET_AFTER: Duration = Duration::from_mins(1);

pub struct FootprintKeeper {
    inventory: Inventory,
    writes: Arc<dyn Writes>,
    kubernetes: OnceLock<Arc<dyn Kubernetes>>,
    known: Mutex<Footprint>,
    /// As the ConfigMap last had it. It is held while that is read and written.
    stored: tokio::sync::Mutex<Footprint>,
}

impl FootprintKeeper {
    pub fn new(inventory: Inventory, writes: Arc<dyn Writes>) -> Self {
        let (kubernetes, known, stored) = Default::default();
        Self { inventory, writes, kubernetes, known, stored }
    }

    /// Without a cluster, the record ends with this process.
    pub fn store_in(&self, kubernetes: Arc<dyn Kubernetes>) {
        let _ = self.kubernetes.set(kubernetes);
    }

    /// For instances that we found unprotected, and that a call of ours may have protected.
    pub fn note_protected(&self, group: &GroupName, instances: &[InstanceId]) {
        self.known.lock().edit(group, |changes| changes.protected.extend(instances.iter().cloned()));
    }

    /// Never returns, but in a dry run. A standby does nothing.
    pub async fn run(&self) {
        if self.inventory.settings.now().dry_run {
            return;
        }
        let (mut doubts, mut next_read) = (HashMap::new(), Instant::now());
        loop {
            self.inventory.autoscaler.until_in_use().await;
            let mut is_well = true;
            if self.inventory.freshness.check().is_ok() {
                self.follow_write_offs();
                self.forget_lost_protection(&mut doubts);
                is_well &= self.take_protection_off().await;
            }
            if self.kubernetes.get().is_some() && (next_read <= Instant::now() || self.has_news().await) {
                is_well &= self.store().await;
                next_read = Instant::now() + REREAD_EVERY;
            }
            sleep(if is_well { LOOK_EVERY } else { RETRY_AFTER }).await;
        }
    }

    /// For a process that is about to exit.
    pub async fn finish(&self) {
        if self.inventory.settings.now().dry_run {
            return;
        }
        self.follow_write_offs();
        if self.has_news().await {
            self.store().await;
        }
    }

    async fn has_news(&self) -> bool {
        let stored = self.stored.lock().await;
        *stored != *self.known.lock()
    }

    /// Only the replica that the autoscaler calls knows of them.
    fn follow_write_offs(&self) {
        if !self.inventory.autoscaler.leads() {
            return;
        }
        let mut known = self.known.lock();
        for view in self.inventory.groups.present() {
            let recorded = known.0.get(view.name()).and_then(|changes| changes.write_off);
            let own = (view.written_off > 0).then(|| WriteOff { nodes: view.written_off, desired: view.group.desired });
            // An earlier process's is a gap like any other to this one, until the autoscaler gives it back again.
            let inherited = recorded.filter(|old| old.desired == view.group.desired && !view.placeholders.is_empty());
            if own.or(inherited) != recorded {
                known.edit(&view.group.name, |changes| changes.write_off = own.or(inherited));
            }
        }
    }

    /// An instance has gone, or someone has taken its protection off. Any that it gets later is not ours.
    fn forget_lost_protection(&self, doubts: &mut HashMap<InstanceId, Instant>) {
        let (mut known, earlier) = (self.known.lock(), std::mem::take(doubts));
        for view in self.recorded_groups(&known) {
            let may_be_protected = |id: &InstanceId| {
                view.members.get(id).is_some_and(|member| member.instance.protected) || {
                    let since = earlier.get(id).copied().unwrap_or_else(Instant::now);
                    doubts.insert(id.clone(), since);
                    since.elapsed() < FORGET_AFTER
                }
            };
            known.edit(&view.group.name, |changes| changes.protected.retain(may_be_protected));
        }
    }

    /// Returns false if a call has failed.
    async fn take_protection_off(&self) -> bool {
        let Inventory { capabilities, journal, .. } = &self.inventory;
        let views = self.recorded_groups(&self.known.lock());
        let mut is_well = true;
        for (view, reason) in views.iter().filter_map(|view| Some((view, self.reason_to_unprotect(view)?))) {
            // One instance that is not in service would fail the whole call.
            let is_running =
                |id: &InstanceId| view.members.get(id).is_some_and(|each| each.instance.state == Lifecycle::Running);
            let instances: Vec<InstanceId> =
                self.known.lock().of(view.name()).protected.into_iter().filter(is_running).collect();
            if instances.is_empty() || capabilities.is_denied(iam::need(Operation::Protect)) {
                continue;
            }
            let answer = self.writes.protect(view.name(), &instances, false, Urgency::Poll).await;
            if answer.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied) {
                capabilities.note_aws(Operation::Protect, answer.as_ref().err());
            }
            is_well &= answer.is_ok();
            if let Ok(receipt) = answer {
                let group = &view.group.name;
                self.known
                    .lock()
                    .edit(group, |changes| instances.iter().for_each(|id| _ = changes.protected.remove(id)));
                journal.record(
                    Some(group.clone()),
                    Decision::Unprotected { instances, reason, request_id: receipt.request_id },
                );
            }
        }
        is_well
    }

    fn reason_to_unprotect(&self, view: &GroupView) -> Option<String> {
        // AWS would end a surplus at once, with a busy node.
        if self.inventory.groups.slot(view.name())?.has_a_surplus() && !view.group.is_being_deleted() {
            return None;
        }
        let blocker = view.group.protection_blocker().map(|blocked| format!("it would hold up {blocked}"));
        blocker
            .or_else(|| (!self.inventory.settings.now().protect_instances).then(|| "--protect-instances is off".into()))
    }

    /// The managed groups in which we have protected an instance.
    fn recorded_groups(&self, known: &Footprint) -> Vec<Arc<GroupView>> {
        let names = known.0.iter().filter(|(_, changes)| !changes.protected.is_empty()).map(|(name, _)| name);
        names.filter_map(|name| Some(self.inventory.groups.slot(name)?.view())).filter(|view| !view.gone).collect()
    }

    /// Returns whether it worked.
    async fn store(&self) -> bool {
        let Some(kubernetes) = self.kubernetes.get() else { return true };
        let answer = self.exchange(&**kubernetes).await;
        let protects = self.inventory.settings.now().protect_instances;
        let need = if protects { rbac::RECORD_PROTECTION } else { rbac::RECORD_WRITE_OFFS };
        if !matches!(answer, Err(KubeError::Conflict(_))) {
            self.inventory.capabilities.note_api(need, answer.as_ref().err());
        }
        answer.is_ok()
    }

    /// Merges what is stored with what we know, in both directions.
    async fn exchange(&self, api: &dyn Kubernetes) -> KubeResult<()> {
        let mut before = self.stored.lock().await;
        let theirs = Stored::<Footprint>::read(api).await?;
        if self.inventory.settings.now().protect_instances {
            // Someone has deleted the record of these groups, and we go on protecting them.
            before.0.retain(|group, _| theirs.contents.0.contains_key(group));
        }
        let merged = {
            let (mut known, mut merged) = (self.known.lock(), theirs.contents.clone());
            merged.follow(&before, &known);
            known.clone_from(&merged);
            merged
        };
        before.clone_from(&theirs.contents);
        if merged != theirs.contents {
            theirs.write(api, &merged).await?;
            *before = merged;
        }
        Ok(())
    }
}
