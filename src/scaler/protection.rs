//! `--protect-instances`: with scale-in protection on every running member,
//! a desired capacity that is too low can cost only an instance that has just launched.

use tokio::time::{Duration, sleep};
use tracing::info;

use super::Scaler;
use crate::{
    fleet::{
        cloud::{CloudError, ErrorKind},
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
            let mut denied = false;
            for view in self.inventory.present_groups() {
                if denied || self.inventory.freshness.is_standby() {
                    break;
                }
                denied = self.protect_members(&view).await.is_some_and(|error| error.kind == ErrorKind::Denied);
            }
            if denied {
                sleep(PAUSE_AFTER_DENIAL).await;
            }
        }
    }

    /// A failure is reported and returned, and never stops a resize.
    pub(super) async fn protect_members(&self, view: &GroupView) -> Option<CloudError> {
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
        // An instance that has just left makes AWS refuse the batch. The next round has a newer list.
        let failure = answer.err().filter(|error| !error.is_about_the_request());
        self.inventory.notices.set(
            None,
            "protection",
            failure.as_ref().map(|error| call_failed(error, "members stay unprotected")),
        );
        failure
    }
}
