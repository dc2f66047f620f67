//! A Node, as far as we read it. Its images and managed fields, most of its size, are never parsed.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::Timestamp;
use k8s_openapi::{
    ClusterResourceScope,
    api::core::v1::Taint,
    apimachinery::pkg::apis::meta::v1::{OwnerReference, Time},
};
use kube::{Resource, api::ObjectMeta};
use serde::Deserialize;

use crate::model::{
    node,
    provider_id::{self, ProviderId},
};

#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub capacity: BTreeMap<String, String>,
    pub allocatable: BTreeMap<String, String>,
    pub declared_features: Vec<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

pub(super) fn slim_metadata<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
        owner_references: Option<Vec<OwnerReference>>,
    }
    let slim = Slim::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: slim.name,
        namespace: slim.namespace,
        uid: slim.uid,
        resource_version: slim.resource_version,
        creation_timestamp: slim.creation_timestamp,
        deletion_timestamp: slim.deletion_timestamp,
        labels: slim.labels,
        annotations: slim.annotations,
        owner_references: slim.owner_references,
        ..ObjectMeta::default()
    })
}

impl Node {
    pub fn is_ready(&self) -> bool {
        self.condition().0 == node::Condition::Ready
    }

    /// Its Ready condition, and since when it has had that.
    pub fn condition(&self) -> (node::Condition, Option<Timestamp>) {
        let ready = self.status.conditions.iter().find(|condition| condition.r#type == "Ready");
        let condition = match ready.map(|ready| ready.status.as_str()) {
            Some("True") => node::Condition::Ready,
            Some("Unknown") => node::Condition::Unknown,
            _ => node::Condition::NotReady,
        };
        (condition, ready.and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether it has that taint, with an effect that keeps pods off it.
    pub fn is_blocked_by(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key && taint.effect != "PreferNoSchedule")
    }

    pub fn instance_id(&self) -> Option<&str> {
        match ProviderId::parse(&self.spec.provider_id) {
            ProviderId::Instance(id) => Some(id),
            _ => None,
        }
    }

    /// For a Node with no providerID: the instance id in its name, or one that eksctl or a CSI driver left on it.
    pub fn hinted_instance_id(&self) -> Option<&str> {
        let ObjectMeta { name, labels, annotations, .. } = &self.metadata;
        let hints = [
            name.as_ref(),
            labels.as_ref().and_then(|labels| labels.get("alpha.eksctl.io/instance-id")),
            annotations.as_ref().and_then(|annotations| annotations.get("csi.volume.kubernetes.io/nodeid")),
        ];
        let mut words = hints.into_iter().flatten().flat_map(|hint| hint.split(['.', '"']));
        words.find(|word| provider_id::is_instance_id(word)).filter(|_| self.spec.provider_id.is_empty())
    }
}

impl Resource for Node {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
