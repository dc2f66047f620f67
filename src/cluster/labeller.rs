//! Gives one Node its group's labels and takes its start-up taint away, in one patch.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::Semaphore;
use tracing::info;

use super::{
    api::{ApiResult, ApiServer, CONFLICT, NOT_FOUND},
    patch::{self, ANNOTATION, Basis, Change, Wanted},
    store::Facts,
};
use crate::inventory::{Freshness, Groups, Inventory, view::GroupView};

const CONCURRENT_PATCHES: usize = 16;
/// A new Node has many writers, so a conflict is tried again at once, this often, before it counts as a failure.
const CONFLICTS_PER_TRY: usize = 8;

pub struct Settings {
    /// None if Nodes are not to be initialized.
    pub taint_to_remove: Option<String>,
    pub sync_labels: bool,
    pub dry_run: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Done {
    Patched,
    /// In a dry run.
    WouldPatch,
    NothingToDo,
    Gone,
}

pub struct Labeller {
    settings: Settings,
    api: Arc<dyn ApiServer>,
    groups: Arc<Groups>,
    freshness: Arc<Freshness>,
    places: Semaphore,
    config_fingerprint: String,
    config_read: Timestamp,
}

impl Labeller {
    pub fn new(settings: Settings, api: Arc<dyn ApiServer>, inventory: &Inventory) -> Self {
        Self {
            settings,
            api,
            places: Semaphore::new(CONCURRENT_PATCHES),
            config_fingerprint: inventory.settings.templates.config.labels_fingerprint(),
            config_read: Timestamp::now(),
            groups: Arc::clone(&inventory.groups),
            freshness: Arc::clone(&inventory.freshness),
        }
    }

    /// Judges by what the watch has shown, with no call to the API server.
    pub fn has_work_on(&self, facts: &Facts) -> bool {
        let initializing = facts.has_startup_taint && self.settings.taint_to_remove.is_some();
        if !initializing && !self.settings.sync_labels {
            return false;
        }
        let Some(view) = self.group_to_label_for(facts.instance.as_deref()) else { return false };
        initializing || self.plan(&view, &facts.labels(), facts.annotation.as_deref(), false).is_some()
    }

    pub async fn try_once(&self, name: &str) -> ApiResult<Done> {
        let _place = self.places.acquire().await;
        let mut conflicts = 0;
        loop {
            match self.read_and_patch(name).await {
                Err(failure) if failure.code == NOT_FOUND => return Ok(Done::Gone),
                Err(failure) if failure.code == CONFLICT && conflicts < CONFLICTS_PER_TRY => conflicts += 1,
                other => return other,
            }
        }
    }

    async fn read_and_patch(&self, name: &str) -> ApiResult<Done> {
        let node = self.api.get_node(name).await?;
        let Some(view) = self.group_to_label_for(node.instance_id()) else { return Ok(Done::NothingToDo) };
        let taint = self.settings.taint_to_remove.as_deref().filter(|key| node.has_taint(key));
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
        let (done, message) = if self.settings.dry_run {
            (Done::WouldPatch, "dry run: would patch the Node")
        } else {
            self.api.patch_node(name, &patch).await?;
            (Done::Patched, "patched the Node")
        };
        info!(node = name, group = view.name(), labels = %json!(change.labels), removed_taint = taint, "{message}");
        Ok(done)
    }

    /// None too until the group's labels have first been worked out.
    fn group_to_label_for(&self, instance: Option<&str>) -> Option<Arc<GroupView>> {
        self.groups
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
            config_read: Some(self.config_read),
        };
        let may_sync = self.settings.sync_labels && read.is_some() && self.freshness.check().is_ok();
        patch::plan(
            labels,
            annotation,
            Wanted { labels: &view.description.built.node_labels, basis, may_sync },
            initializing,
        )
    }
}
