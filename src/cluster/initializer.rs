//! Gives a Node its group's labels and takes its start-up taint away, in one patch.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{
    ApiFailure, CONFLICT, Cluster, NOT_FOUND, call,
    node::Node,
    patch::{self, ANNOTATION, Basis, Change, Wanted},
    store::{Tracked, Work},
};
use crate::inventory::view::GroupView;

const RETRIES: usize = 5;
/// A new Node has many writers, so a conflict is tried again at once, this often, before it counts as a failure.
const CONFLICTS_PER_TRY: usize = 8;

enum Done {
    Patched,
    NothingToDo,
    Gone,
}

impl Cluster {
    pub(super) fn start_work_if_needed(self: &Arc<Self>, name: &str, known: &mut Tracked) {
        let facts = &known.facts;
        if !matches!(known.work, Work::Idle) || !(facts.has_startup_taint || self.settings.sync_labels) {
            return;
        }
        // In a dry run the Node never changes, so each look would find the same work.
        if self.settings.dry_run && known.reported {
            return;
        }
        let Some(view) = self.group_to_label_for(facts.instance.as_deref()) else { return };
        if facts.has_startup_taint || self.plan(&view, &facts.labels(), facts.annotation.as_deref(), false).is_some() {
            let job = tokio::spawn(Arc::clone(self).work_on(name.to_owned(), facts.uid.to_string()));
            known.work = Work::Running { _job: AbortOnDropHandle::new(job), changed: false };
        }
    }

    /// None too until the group's labels have first been worked out.
    fn group_to_label_for(&self, instance: Option<&str>) -> Option<Arc<GroupView>> {
        self.inventory
            .group_of_instance(instance?)
            .filter(|view| view.may_initialize && !view.group.owned_by_cluster_api())
    }

    fn plan(
        &self,
        view: &GroupView,
        labels: &BTreeMap<String, String>,
        annotation: Option<&str>,
        initializing: bool,
    ) -> Option<Change> {
        let read = view.labels_read;
        let basis = Basis {
            tags_read: read.map(|read| read.tags),
            eks_read: read.and_then(|read| read.eks),
            config: self.config_fingerprint.clone(),
            config_read: Some(self.started),
        };
        let may_sync = self.settings.sync_labels && read.is_some() && self.inventory.freshness.check().is_ok();
        patch::plan(
            labels,
            annotation,
            Wanted { labels: &view.description.built.node_labels, basis, may_sync },
            initializing,
        )
    }

    async fn work_on(self: Arc<Self>, name: String, uid: String) {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_max_times(RETRIES).with_jitter();
        let result = (|| self.try_once(&name)).retry(backoff).await;
        let outcome = match &result {
            Ok(Done::Patched) => "patched",
            Ok(Done::NothingToDo) => "unchanged",
            Ok(Done::Gone) => "gone",
            Err(failure) => {
                let cause = format!("the Node could not be labelled in {} tries: {failure}", RETRIES + 1);
                // Once a Node: a lasting fault would otherwise be logged at every resync.
                if self
                    .store
                    .lock()
                    .nodes
                    .get_mut(name.as_str())
                    .is_some_and(|known| !std::mem::replace(&mut known.reported, true))
                {
                    warn!(node = name, "{cause}");
                    self.events.about_node(&name, &uid, "InitializationFailed", cause);
                }
                "gave_up"
            }
        };
        debug!(node = name, outcome, "done with the Node");
        self.metrics.node_patches.get_or_create(&[("outcome", outcome)]).inc();

        if let Some(known) = self.store.lock().nodes.get_mut(name.as_str()) {
            known.reported |= self.settings.dry_run && matches!(result, Ok(Done::Patched));
            // A change during failing tries is no reason for more of them: the last try saw it.
            let changed = result.is_ok() && matches!(known.work, Work::Running { changed: true, .. });
            known.work = match (changed, &result) {
                (true, _) => Work::Idle,
                (false, Ok(_)) => Work::Done,
                (false, Err(_)) => Work::GivenUp,
            };
        }
        self.nodes_changed.notify_one();
    }

    async fn try_once(&self, name: &str) -> Result<Done, ApiFailure> {
        let _place = self.patch_places.acquire().await;
        let mut conflicts = 0;
        loop {
            match self.read_and_patch(name).await {
                Err(failure) if failure.code == NOT_FOUND => return Ok(Done::Gone),
                Err(failure) if failure.code == CONFLICT && conflicts < CONFLICTS_PER_TRY => conflicts += 1,
                other => return other,
            }
        }
    }

    async fn read_and_patch(&self, name: &str) -> Result<Done, ApiFailure> {
        let api: Api<Node> = Api::all(self.connection.client.clone());
        let node = call(api.get(name)).await?;
        let Some(view) = self.group_to_label_for(node.instance_id()) else { return Ok(Done::NothingToDo) };
        let taint = self.settings.initialize.as_deref().filter(|key| node.has_taint(key));
        let annotation = node.annotations().get(ANNOTATION).map(String::as_str);
        let Some(change) = self.plan(&view, node.labels(), annotation, taint.is_some()) else {
            return Ok(Done::NothingToDo);
        };

        // With a resource version, the API server refuses the patch if anyone has written since our read.
        let mut patch = json!({"metadata": {
            "resourceVersion": node.resource_version(),
            "labels": change.labels,
            "annotations": {ANNOTATION: json!(change.record).to_string()},
        }});
        if let Some(key) = taint {
            patch["spec"] =
                json!({"taints": node.spec.taints.iter().filter(|other| other.key != key).collect::<Vec<_>>()});
        }
        if !self.settings.dry_run {
            let params = PatchParams { field_manager: Some("asg-provider".into()), ..PatchParams::default() };
            call(api.patch(name, &params, &Patch::Merge(&patch))).await?;
        }
        let message = if self.settings.dry_run { "dry run: would patch the Node" } else { "patched the Node" };
        info!(node = name, group = view.name(), labels = %json!(change.labels), removed_taint = taint, "{message}");
        Ok(Done::Patched)
    }
}
