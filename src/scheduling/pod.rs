//! A pod, as far as it bears on where pods can run. Pods that are alike share nearly all of it.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    labels::{Labels, Requirement},
    node_rules::NodeRules,
    resources::Resources,
};
use crate::model::owner::Owner;

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// `NAMESPACE/NAME`, here and in `claims`.
    pub name: Arc<str>,
    pub node: Option<Arc<str>>,
    pub identity: Arc<Identity>,
    pub needs: Arc<Needs>,
    pub claims: Box<[Box<str>]>,
    pub created: Timestamp,
    pub undisturbed_until: Option<Timestamp>,
    pub is_ready: bool,
    pub is_exiting: bool,
    /// The scheduler has tried, and found no node.
    pub is_unschedulable: bool,
}

/// What a pod is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub namespace: Box<str>,
    pub labels: Labels,
    pub controller: Controller,
    pub owner: Option<Owner>,
    /// By the autoscaler's annotation.
    pub is_safe_to_evict: bool,
    /// An `emptyDir` on disk or a `hostPath` that no annotation gives up.
    pub has_local_storage: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Controller {
    #[default]
    None,
    BuiltIn,
    Custom,
    DaemonSet,
    /// It is the mirror of a static pod.
    Kubelet,
}

/// What a pod asks of its node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Needs {
    pub requests: Resources,
    pub node_rules: Arc<NodeRules>,
    pub host_ports: Vec<u16>,
    pub affinity: Option<Term>,
    pub anti_affinity: Vec<Term>,
    pub spread: Vec<Spread>,
    /// Something else that the scheduler heeds, in words.
    pub unknown: Option<&'static str>,
}

/// Which pods are meant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// None stands for all.
    pub namespaces: Option<Vec<String>>,
    pub requirements: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub selection: Arc<Selection>,
    pub topology_key: String,
}

/// One with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub term: Term,
    pub max_skew: i32,
    pub min_domains: usize,
    pub honors_affinity: bool,
    pub honors_taints: bool,
}

/// A PersistentVolume that is bound.
#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// `NAMESPACE/NAME`
    pub claim: Box<str>,
    pub node_rules: Arc<NodeRules>,
    /// One attachment, if it has a CSI driver.
    pub requests: Arc<Resources>,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    pub name: Arc<str>,
    pub selection: Arc<Selection>,
    pub allows_a_disruption: bool,
}

impl Pod {
    /// Whether it has to run elsewhere if its node goes.
    pub fn is_a_workload(&self) -> bool {
        !matches!(self.identity.controller, Controller::DaemonSet | Controller::Kubelet)
    }
}

impl Needs {
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.affinity.iter().chain(&self.anti_affinity).chain(self.spread.iter().map(|spread| &spread.term))
    }
}

impl Selection {
    pub fn selects(&self, identity: &Identity) -> bool {
        self.namespaces.as_ref().is_none_or(|names| names.iter().any(|name| **name == *identity.namespace))
            && self.requirements.iter().all(|each| each.is_met_by(identity.labels.get(&each.key)))
    }
}
