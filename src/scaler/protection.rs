//! `--protect-instances`: with scale-in protection on every running member,
//! a desired capacity that is too low can cost only an instance that has just launched.

use tokio::time::{Duration, sleep};
use tracing::info;

use super::Scaler;
use crate::{
    fleet::{
        cloud::{CloudResult, ErrorKind},
        group::{InstanceId, Lifecycle},
    },
    inventory::{notices::call_failed, view::GroupView},
};

const PAUSE_AFTER_DENIAL: Duration = Duration::from_mins(10);

impl Scaler {
    /// Protects new members after each read of AWS. Returns at once if that is not asked for.
    pub async fn keep_protecting(&self) {
        let mut syncs = self.inventory.freshness.syncs();
        if self.settings.protect_instances && self.settings.dry_run {
            return info!("dry run: would protect every running member from scale-in");
        }
        // The first read may be over already.
        syncs.mark_changed();
        while self.settings.protect_instances && syncs.changed().await.is_ok() {
            if self.inventory.freshness.is_standby() {
                continue;
            }
            // A policy may allow it for some groups only, so each is tried.
            let mut outcomes = Vec::new();
            for view in self.inventory.present_groups() {
                outcomes.extend(self.protect_members(&view).await);
            }
            let failure = outcomes.iter().find_map(|outcome| outcome.as_ref().err());
            self.inventory.notices.set(
                None,
                "protection",
                failure.map(|error| call_failed(error, "some members stay unprotected")),
            );
            let is_denied =
                |outcome: &CloudResult<()>| outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied);
            if failure.is_some() && outcomes.iter().all(is_denied) {
                sleep(PAUSE_AFTER_DENIAL).await;
            }
        }
    }

    /// None if there was nothing to do. A failure never stops a resize.
    pub(super) async fn protect_members(&self, view: &GroupView) -> Option<CloudResult<()>> {
        let exposed =
            view.group.instances.iter().filter(|instance| instance.state == Lifecycle::Running && !instance.protected);
        let ids: Vec<InstanceId> = exposed.map(|instance| instance.id.clone()).collect();
        if ids.is_empty() || !view.is_listed() || !self.settings.protect_instances || self.settings.dry_run {
            return None;
        }
        let answer = self.inventory.cloud.protect(view.name(), &ids).await;
        if let Ok(request_id) = &answer {
            let (instances, reason) = (ids.join(","), "--protect-instances");
            info!(
                group = view.name(),
                instances,
                reason,
                request_id = request_id.as_deref(),
                "protected from scale-in"
            );
        }
        Some(answer.map(drop))
    }
}
