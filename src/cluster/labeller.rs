//! Gives one Node its group's labels and balancing set, and takes its start-up taint away, in one patch.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use serde_json::json;
use tokio::sync::Semaphore;
use tracing::info;

use super::{
    api::{CONFLICTS_PER_TRY, KubeError, KubeResult, Kubernetes},
    facts::Facts,
    patch::{self, ANNOTATION, Change, Wanted},
};
use crate::{
    capabilities::{Capabilities, rbac},
    inventory::{Autoscaler, Freshness, Groups, Inventory, LiveSettings},
    template::balancing,
    view::GroupView,
};

const CONCURRENT_PATCHES: usize = 16;

pub struct Settings {
    /// None if Nodes are not to be initialized.
    pub taint_to_remove: Option<String>,
    /// Whether a flag asks for that.
    pub is_asked: bool,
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
    api: Arc<dyn Kubernetes>,
    groups: Arc<Groups>,
    freshness: Arc<Freshness>,
    autoscaler: Arc<Autoscaler>,
    fleet: Arc<LiveSettings>,
    capabilities: Arc<Capabilities>,
    places: Semaphore,
}

impl Labeller {
    pub fn new(settings: Settings, api: Arc<dyn Kubernetes>, inventory: &Inventory) -> Self {
        Self {
            settings,
            api,
            autoscaler: Arc::clone(&inventory.autoscaler),
            fleet: Arc::clone(&inventory.settings),
            capabilities: Arc::clone(&inventory.capabilities),
            places: Semaphore::new(CONCURRENT_PATCHES),
            groups: Arc::clone(&inventory.groups),
            freshness: Arc::clone(&inventory.freshness),
        }
    }

    /// Judges by what the watch has shown, with no call to the API server.
    pub fn has_work_on(&self, facts: &Facts) -> bool {
        if !self.is_asked() && self.capabilities.is_denied(rbac::LABEL_NODES) {
            return false;
        }
        if self.balancing_set_to_give(facts.instance.as_deref(), facts.balancing_set.as_deref()).is_some() {
            return true;
        }
        let initializing = facts.has_startup_taint && self.settings.taint_to_remove.is_some();
        if !initializing && !self.settings.sync_labels {
            return false;
        }
        let Some(view) = self.group_to_label_for(facts.instance.as_deref()) else { return false };
        initializing || self.plan(&view, &facts.labels(), facts.annotation.as_deref(), false).is_some()
    }

    pub async fn try_once(&self, name: &str) -> KubeResult<Done> {
        let _place = self.places.acquire().await;
        let mut conflicts = 0;
        loop {
            match self.read_and_patch(name).await {
                Err(KubeError::NotFound(_)) => return Ok(Done::Gone),
                Err(KubeError::Conflict(_)) if conflicts < CONFLICTS_PER_TRY => conflicts += 1,
                Err(denial @ KubeError::Forbidden(_)) if !self.is_asked() => {
                    self.capabilities.note_api(rbac::LABEL_NODES, Some(&denial));
                    return Ok(Done::NothingToDo);
                }
                other => {
                    if matches!(other, Ok(Done::Patched) | Err(KubeError::Forbidden(_))) {
                        self.capabilities.note_api(rbac::LABEL_NODES, other.as_ref().err());
                    }
                    return other;
                }
            }
        }
    }

    /// Whether anything depends on our patches that the operator has asked for.
    fn is_asked(&self) -> bool {
        self.settings.is_asked || self.labels_balancing_sets()
    }

    fn labels_balancing_sets(&self) -> bool {
        self.fleet.now().templates.balancing.is_some()
    }

    async fn read_and_patch(&self, name: &str) -> KubeResult<Done> {
        let node = self.api.get_node(name).await?;
        let view = self.group_to_label_for(node.instance_id());
        let taint = self.settings.taint_to_remove.as_deref().filter(|key| view.is_some() && node.has_taint(key));
        let annotation = node.annotations().get(ANNOTATION).map(String::as_str);
        let change = view.and_then(|view| self.plan(&view, node.labels(), annotation, taint.is_some()));
        let set =
            self.balancing_set_to_give(node.instance_id(), node.labels().get(balancing::LABEL).map(String::as_str));
        if change.is_none() && set.is_none() {
            return Ok(Done::NothingToDo);
        }

        // With a resource version, the API server refuses the patch if anyone has written since our read.
        let mut patch = json!({"metadata": {"resourceVersion": node.resource_version(), "labels": {}}});
        if let Some(Change { labels, record }) = change {
            patch["metadata"]["labels"] = json!(labels);
            patch["metadata"]["annotations"] = json!({ANNOTATION: json!(record).to_string()});
        }
        if let Some(set) = set {
            patch["metadata"]["labels"][balancing::LABEL] = set.into();
        }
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
        let group = node.instance_id().and_then(|id| self.groups.group_of_instance(id));
        let (group, labels) = (group.as_ref().map(|view| view.name()), &patch["metadata"]["labels"]);
        info!(node = name, group, %labels, removed_taint = taint, "{message}");
        Ok(done)
    }

    /// Any replica adds the label. Only the leading one corrects it, so that two never fight.
    fn balancing_set_to_give(&self, instance: Option<&str>, current: Option<&str>) -> Option<String> {
        let view = self.groups.group_of_instance(instance.filter(|_| self.labels_balancing_sets())?)?;
        // Half a template lacks the labels from user data, and so has another set.
        let whole = view.template().filter(|_| view.may_initialize && !view.description.is_partial)?;
        let wanted = &whole.labels.get(balancing::LABEL)?.value;
        current.is_none_or(|current| current != wanted && self.autoscaler.leads()).then(|| wanted.clone())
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
        // Only the leading replica changes a label, so that two never fight.
        let may_sync = self.settings.sync_labels
            && view.are_labels_current
            && self.freshness.check().is_ok()
            && self.autoscaler.leads();
        patch::plan(labels, annotation, Wanted { labels: &view.description.built.node_labels, may_sync }, initializing)
    }
}
