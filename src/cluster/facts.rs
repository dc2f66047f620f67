//! A Node, cut down to the few facts that we use.

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{host, interner::Interner, node::Node, node_state, patch::ANNOTATION, portraits};
use crate::{
    model::{clock::Clock, group::InstanceId, node::NodeState, well_known::CLOUD_PROVIDER_TAINT},
    scheduling::host::{Host, Traits},
    template::{
        balancing,
        declared::CAPACITY_TYPE_LABEL,
        learned::{Figures, is_huge_pages, is_learnable},
        portrait::Portrait,
        quantity::Quantity,
    },
};

/// How Nodes are read.
#[derive(Default)]
pub(super) struct Reader {
    pub clock: Clock,
    /// Ours, and then everyone's.
    pub startup_taint: Option<String>,
    pub all_startup_taints: ArcSwap<Vec<String>>,
    pub keeps_labels: bool,
    pub portraits: Interner<Portrait>,
    pub traits: Interner<Traits>,
}

#[derive(Clone, PartialEq)]
pub struct Facts {
    pub uid: Arc<str>,
    pub instance: Option<InstanceId>,
    pub hinted_instance: Option<InstanceId>,
    pub has_provider_id: bool,
    pub ready: bool,
    pub state: Arc<NodeState>,
    pub balancing_set: Option<Box<str>>,
    pub has_startup_taint: bool,
    /// Our start-up taint or the cloud provider's still keeps pods off it.
    pub uninitialized: bool,
    pub has_capacity_type: bool,
    pub created: Option<Timestamp>,
    pub portrait: Arc<Portrait>,
    pub host: Arc<Host>,
    /// Capacity, then allocatable, each as `name=figure` with spaces between.
    pub sizes: [Box<str>; 2],
    /// Only with `--sync-labels`. One string of JSON is a third of the size of a map.
    labels: Box<str>,
    pub annotation: Option<Box<str>>,
}

impl Facts {
    pub(super) fn of(node: &Node, reader: &Reader) -> Self {
        let (startup_taint, all_startup_taints) = (reader.startup_taint.as_deref(), reader.all_startup_taints.load());
        let uninitialized =
            node.is_blocked_by(CLOUD_PROVIDER_TAINT) || startup_taint.is_some_and(|key| node.is_blocked_by(key));
        let sizes = [&node.status.capacity, &node.status.allocatable];
        let synced = Some(node).filter(|node| reader.keeps_labels && node.instance_id().is_some());
        let state = node_state::of(node, &all_startup_taints, uninitialized, reader.clock.now());
        Self {
            uid: node.uid().unwrap_or_default().into(),
            instance: node.instance_id().map(Into::into),
            hinted_instance: node.hinted_instance_id().map(Into::into),
            has_provider_id: !node.spec.provider_id.is_empty(),
            ready: node.is_ready(),
            host: Arc::new(host::of(node, &state, &reader.traits)),
            state: Arc::new(state),
            balancing_set: node.labels().get(balancing::LABEL).map(|set| set.as_str().into()),
            has_startup_taint: startup_taint.is_some_and(|key| node.has_taint(key)),
            uninitialized,
            has_capacity_type: node.labels().contains_key(CAPACITY_TYPE_LABEL),
            created: node.creation_timestamp().map(|time| time.0),
            portrait: reader.portraits.share(portraits::of(node, &all_startup_taints)),
            sizes: sizes.map(|all| {
                let pairs =
                    all.iter().filter(|(name, _)| is_learnable(name)).map(|(name, figure)| format!("{name}={figure}"));
                pairs.collect::<Vec<_>>().join(" ").into()
            }),
            labels: synced
                .and_then(|node| serde_json::to_string(node.labels()).ok())
                .unwrap_or_default()
                .as_str()
                .into(),
            annotation: synced.and_then(|node| node.annotations().get(ANNOTATION)).map(|text| text.as_str().into()),
        }
    }

    /// The instance that it names, or else the one that it hints at.
    pub fn likely_instance(&self) -> Option<&InstanceId> {
        self.instance.as_ref().or(self.hinted_instance.as_ref())
    }

    pub fn is_unidentified(&self) -> bool {
        self.likely_instance().is_none() && !self.has_provider_id
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        serde_json::from_str(&self.labels).unwrap_or_default()
    }

    /// Capacity and allocatable. A zero is a figure that the kubelet has not measured yet.
    pub fn figures(&self) -> [Figures; 2] {
        self.sizes.each_ref().map(|text| {
            let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
            let parsed = pairs.filter_map(|(name, figure)| Some((name.to_owned(), figure.parse::<Quantity>().ok()?)));
            parsed.filter(|(name, figure)| figure.as_millis() > 0 || is_huge_pages(name)).collect()
        })
    }
}
