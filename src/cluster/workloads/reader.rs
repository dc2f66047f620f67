//! Turns objects into what `scheduling` works with.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::de::IgnoredAny;

use super::{
    objects::{
        BudgetSpec, BudgetStatus, CsiNodeSpec, DaemonSetSpec, PodStatus, Slim, VolumeSpec, VolumeStatus, full_name,
    },
    pod_spec::{AffinityTerm, LabelSelector, PodSpec, SpreadConstraint},
};
use crate::{
    cluster::{interner::Interner, owner, pod},
    model::owner::{Owner, OwnerKind},
    scheduling::{
        host::{Attachments, attachments_of},
        labels::{Labels, Operator, Requirement},
        node_rules::{NodeRules, Toleration},
        pod::{Budget, Controller, Identity, Needs, Pod, Selection, Spread, Term, Volume},
        resources::Resources,
    },
    template::labels::{OLD_ZONE, ZONE},
};

const SAFE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
const EBS_DRIVER: &str = "ebs.csi.aws.com";

#[derive(Default)]
pub struct Reader {
    node_names: Interner<str>,
    identities: Interner<Identity>,
    needs: Interner<Needs>,
    node_rules: Interner<NodeRules>,
    selections: Interner<Selection>,
    requests: Interner<Resources>,
}

impl Reader {
    /// None for one that has finished.
    pub fn pod(&self, Slim { metadata, spec, status }: &Slim<PodSpec, PodStatus>) -> Option<Pod> {
        if ["Succeeded", "Failed"].contains(&status.phase.as_str()) {
            return None;
        }
        let (identity, created) =
            (identity_of(metadata, spec), metadata.creation_timestamp.as_ref().map(|time| time.0));
        let started = status.start_time.as_ref().map(|time| time.0).or(created).unwrap_or_default();
        let condition = |name: &str| status.conditions.iter().find(|each| each.r#type == name);
        // Each pod of a daemon set has an affinity for its own Node, and so would share nothing with the others.
        let node_rules =
            if identity.controller == Controller::DaemonSet { NodeRules::default() } else { rules_of(spec) };
        Some(Pod {
            name: full_name(metadata).into(),
            node: Some(spec.node_name.as_str()).filter(|name| !name.is_empty()).map(|name| self.node_names.share(name)),
            claims: spec.claim_names().map(|name| format!("{}/{name}", identity.namespace).into()).collect(),
            needs: self.needs_of(spec, node_rules, &identity),
            identity: self.identities.share(identity),
            created: created.unwrap_or_default(),
            undisturbed_until: metadata.annotations.as_ref().and_then(|all| pod::undisturbed_until(all, started)),
            is_ready: condition("Ready").is_some_and(|each| each.status == "True"),
            is_exiting: metadata.deletion_timestamp.is_some(),
            is_unschedulable: condition("PodScheduled").is_some_and(|each| each.reason == "Unschedulable"),
        })
    }

    pub fn daemon_set(&self, Slim { metadata, spec, .. }: &Slim<DaemonSetSpec, IgnoredAny>) -> Pod {
        let (name, spec): (Arc<str>, _) = (full_name(metadata).into(), &spec.template.spec);
        let owner = Some(Owner { kind: OwnerKind::DaemonSet, name: name.clone() });
        let identity = Identity { controller: Controller::DaemonSet, owner, ..Identity::default() };
        Pod { name, needs: self.needs_of(spec, rules_of(spec), &identity), identity: identity.into(), ..Pod::default() }
    }

    /// None for one that is not bound.
    pub fn volume(&self, Slim { metadata, spec, status }: &Slim<VolumeSpec, VolumeStatus>) -> Option<Volume> {
        // One that was retained still names its old claim, and a new claim may have that name.
        let claim = spec.claim_ref.as_ref().filter(|_| status.phase == "Bound")?;
        // Old volumes name their zones in a label.
        let zones = [ZONE, OLD_ZONE].into_iter().find_map(|key| metadata.labels.as_ref()?.get(key));
        let in_a_zone = |zones: &String| Requirement {
            key: ZONE.to_owned(),
            operator: Operator::In,
            values: zones.split("__").map(str::to_owned).collect(),
        };
        let node_rules = NodeRules {
            selector: zones.map(in_a_zone).into_iter().collect(),
            affinity: spec.node_affinity.required.clone().map(|selector| selector.node_selector_terms),
            tolerations: vec![Toleration::of_everything()],
        };
        let (mut requests, driver) = (Resources::default(), spec.csi.as_ref().map(|csi| csi.driver.as_str()));
        if let Some(driver) = driver.or(spec.aws_elastic_block_store.map(|_| EBS_DRIVER)) {
            requests.set(&attachments_of(driver), 1);
        }
        Some(Volume {
            claim: format!("{}/{}", claim.namespace, claim.name).into(),
            node_rules: self.node_rules.share(node_rules),
            requests: self.requests.share(requests),
        })
    }

    pub fn attachments(&self, Slim { metadata, spec, .. }: &Slim<CsiNodeSpec, IgnoredAny>) -> Attachments {
        let mut limits = Resources::default();
        for driver in spec.drivers.iter().flatten() {
            limits.set(&attachments_of(&driver.name), driver.allocatable.get("count").copied().unwrap_or(i64::MAX));
        }
        Attachments { node: self.node_names.share(metadata.name.as_deref().unwrap_or_default()), limits }
    }

    pub fn budget(&self, Slim { metadata, spec, status }: &Slim<BudgetSpec, BudgetStatus>) -> Budget {
        let namespaces = Some(metadata.namespace.iter().cloned().collect());
        Budget {
            name: full_name(metadata).into(),
            selection: self.selection(spec.selector.as_ref().map(LabelSelector::requirements), namespaces),
            allows_a_disruption: status.disruptions_allowed > 0,
        }
    }

    fn needs_of(&self, spec: &PodSpec, node_rules: NodeRules, identity: &Identity) -> Arc<Needs> {
        let terms = |all: &[AffinityTerm]| all.iter().map(|term| self.term(term, identity)).collect::<Vec<_>>();
        let spread = spec.topology_spread_constraints.iter().filter(|each| each.when_unsatisfiable != "ScheduleAnyway");
        self.needs.share(Needs {
            requests: spec.requests(),
            node_rules: self.node_rules.share(node_rules),
            host_ports: spec.host_ports(),
            affinity: terms(&spec.affinity.pod_affinity.required).pop(),
            anti_affinity: terms(&spec.affinity.pod_anti_affinity.required),
            spread: spread.map(|each| self.spread(each, identity)).collect(),
            unknown: spec.unknown(),
        })
    }

    /// Any namespace selector is taken to select all, which errs on the safe side for the pods that it keeps away.
    fn term(&self, term: &AffinityTerm, identity: &Identity) -> Term {
        let named =
            if term.namespaces.is_empty() { vec![identity.namespace.to_string()] } else { term.namespaces.clone() };
        let requirements = term.label_selector.as_ref().map(LabelSelector::requirements);
        let selection = self.selection(requirements, term.namespace_selector.is_none().then_some(named));
        Term { selection, topology_key: term.topology_key.clone() }
    }

    fn spread(&self, constraint: &SpreadConstraint, identity: &Identity) -> Spread {
        let own_values = constraint
            .match_label_keys
            .iter()
            .filter_map(|key| Some(Requirement::equal(key, identity.labels.get(key)?)));
        let requirements =
            constraint.label_selector.as_ref().map(|each| each.requirements().into_iter().chain(own_values).collect());
        let selection = self.selection(requirements, Some(vec![identity.namespace.to_string()]));
        Spread {
            term: Term { selection, topology_key: constraint.topology_key.clone() },
            max_skew: constraint.max_skew,
            min_domains: constraint.min_domains,
            honors_affinity: constraint.node_affinity_policy != "Ignore",
            honors_taints: constraint.node_taints_policy == "Honor",
        }
    }

    /// With no selector at all, it selects nothing.
    fn selection(&self, requirements: Option<Vec<Requirement>>, namespaces: Option<Vec<String>>) -> Arc<Selection> {
        let namespaces = if requirements.is_some() { namespaces } else { Some(Vec::new()) };
        self.selections.share(Selection { namespaces, requirements: requirements.unwrap_or_default() })
    }
}

fn rules_of(spec: &PodSpec) -> NodeRules {
    NodeRules {
        selector: spec.node_selector.iter().map(|(key, value)| Requirement::equal(key, value)).collect(),
        affinity: spec.affinity.node_affinity.required.clone().map(|selector| selector.node_selector_terms),
        tolerations: spec.tolerations.clone(),
    }
}

fn identity_of(metadata: &ObjectMeta, spec: &PodSpec) -> Identity {
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key).map(String::as_str);
    let is_given_up =
        |volume: &str| annotation(SAFE_VOLUMES).is_some_and(|all| all.split(',').any(|name| name == volume));
    let controller = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    Identity {
        namespace: metadata.namespace.as_deref().unwrap_or_default().into(),
        labels: Labels::of(metadata.labels.iter().flatten()),
        controller: match controller.map(|owner| owner.kind.as_str()) {
            _ if annotation(pod::MIRROR).is_some() => Controller::Kubelet,
            None => Controller::None,
            Some("DaemonSet") => Controller::DaemonSet,
            Some("ReplicaSet" | "ReplicationController" | "StatefulSet" | "Job") => Controller::BuiltIn,
            Some(_) => Controller::Custom,
        },
        owner: owner::of(metadata),
        is_safe_to_evict: annotation(pod::SAFE_TO_EVICT) == Some("true"),
        has_local_storage: !spec.local_volumes().all(is_given_up),
    }
}
