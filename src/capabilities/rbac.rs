//! The rights that we use in Kubernetes.

use super::{
    Feature::{self, Draining, Labelling, Protection, Replacing, Watching},
    Need,
};
use crate::{
    model::finding::{
        Code,
        Severity::{self, Note, Warning},
    },
    rolling::policy::Policy,
    template::config::Config,
};

pub const LEARNED_CONFIG_MAP: &str = "asg-provider-learned";
pub const FOOTPRINT_CONFIG_MAP: &str = "asg-provider-footprint";
pub const ROLLS_CONFIG_MAP: &str = "asg-provider-rolls";
pub const PRIORITIES_CONFIG_MAP: &str = "cluster-autoscaler-priority-expander";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub scope: Scope,
    pub group: &'static str,
    /// With its subresource, as in `pods/eviction`.
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Cluster,
    /// That of `--namespace`, here and in the next two.
    Namespace,
    Named(&'static str),
    DrainLease,
    /// The namespace `default`, where Kubernetes keeps the Events of Nodes.
    Default,
}

pub const WATCH_NODES: Need = need(
    "watch the Nodes",
    (Watching, Warning, Code::KubernetesFailing),
    "a node that is on its way can be bought twice, and none is learned from, labelled or drained",
    &[cluster("nodes", &["list", "watch"])],
);
pub const READ_OWN_POD: Need = need(
    "read our own Pod",
    (Watching, Note, Code::KubernetesFailing),
    "a sidecar does not follow the autoscaler's flags, and knows its version only from its calls",
    &[core(Scope::Namespace, "pods", &["get"])],
);
pub const LIST_STATIC_PODS: Need = need(
    "list static pods",
    (Watching, Note, Code::StaticPodsUnknown),
    "what static pods take is not learned",
    &[cluster("pods", &["list"])],
);
pub const WATCH_PODS: Need = need(
    "watch the pods",
    (Watching, Note, Code::KubernetesFailing),
    "no saving is shown or made, and no pod is explained",
    &[
        cluster("pods", LIST_AND_WATCH),
        cluster("persistentvolumes", LIST_AND_WATCH),
        apps("daemonsets", LIST_AND_WATCH),
        Rule { group: "policy", ..cluster("poddisruptionbudgets", LIST_AND_WATCH) },
        Rule { group: "storage.k8s.io", ..cluster("csinodes", LIST_AND_WATCH) },
    ],
);
pub const READ_PRIORITIES: Need = need(
    "read the priority expander's order",
    (Watching, Note, Code::KubernetesFailing),
    "no pod is moved to a cheaper node",
    &[core(Scope::Named(PRIORITIES_CONFIG_MAP), "configmaps", &["get"])],
);
pub const STORE_LEARNED: Need = need(
    "store what is learned",
    (Watching, Warning, Code::LearnedSizesNotStored),
    "what was learned from Nodes is forgotten in a restart",
    &[CREATE_CONFIG_MAPS, core(Scope::Named(LEARNED_CONFIG_MAP), "configmaps", &["get", "update"])],
);
pub const RECORD_WRITE_OFFS: Need = need(
    "record write-offs",
    (Watching, Note, Code::FootprintNotStored),
    "cleanup lists capacity that failed to launch, but cannot remove it",
    FOOTPRINT,
);
pub const POST_EVENTS: Need = need(
    "post Events",
    (Watching, Warning, Code::EventsNotPosted),
    "what our Events would say is only in the log and the history",
    &[core(Scope::Namespace, "events", &["create"]), core(Scope::Default, "events", &["create"])],
);
pub const SEE_THE_LEASE: Need = need(
    "read the Lease",
    (Watching, Warning, Code::KubernetesFailing),
    "the Nodes that an earlier process was draining stay cordoned",
    &[leases(Scope::DrainLease, &["get"])],
);
pub const LABEL_NODES: Need = need(
    "label Nodes",
    (Labelling, Warning, Code::KubernetesFailing),
    "new Nodes keep the start-up taint, and get no label for balancing",
    &[cluster("nodes", &["get", "patch"])],
);
pub const RECORD_PROTECTION: Need = need(
    "record scale-in protection",
    (Protection, Warning, Code::FootprintNotStored),
    "after a restart, only you can take our scale-in protection off",
    FOOTPRINT,
);
pub const HOLD_THE_LEASE: Need = draining(
    "hold the Lease for draining",
    "only nodes that AWS is about to take are drained, with no replacement",
    &[leases(Scope::Namespace, &["create"]), leases(Scope::DrainLease, &["get", "patch"])],
);
pub const READ_NODE: Need = draining("read a Node", NO_DRAIN, &[cluster("nodes", &["get"])]);
pub const MARK_NODE: Need = draining("mark a Node for draining", NO_DRAIN, &[cluster("nodes", &["patch"])]);
pub const LIST_NODES: Need =
    draining("list the Nodes", "an instance with no Node waits in its hook", &[cluster("nodes", &["list"])]);
pub const LIST_PODS: Need = draining("list a Node's pods", NO_DRAIN, &[cluster("pods", &["list"])]);
pub const EVICT_PODS: Need =
    draining("evict pods", "pods stay until a drain's deadline", &[cluster("pods/eviction", &["create"])]);
pub const DELETE_PODS: Need =
    draining("delete pods", "pods that a budget holds end with their node", &[cluster("pods", &["delete"])]);
pub const LIST_VOLUMES: Need = draining(
    "list persistent volumes",
    "any node with a volume claim is kept through a reboot",
    &[cluster("persistentvolumes", &["list"])],
);
pub const LIST_ATTACHMENTS: Need = draining(
    "list volume attachments",
    "a drain does not wait for volumes to detach",
    &[Rule { group: "storage.k8s.io", ..cluster("volumeattachments", &["list"]) }],
);
pub const STORE_VERDICTS: Need = need(
    "store the verdicts on canaries",
    (Replacing, Warning, Code::KubernetesFailing),
    "no policy replaces a node",
    &[CREATE_CONFIG_MAPS, core(Scope::Named(ROLLS_CONFIG_MAP), "configmaps", &["get", "update"])],
);
pub const READ_OWNERS: Need = need(
    "read the owners of pods",
    (Replacing, Warning, Code::KubernetesFailing),
    "no canary can be judged, so no outdated node is replaced",
    &[apps("deployments", &["get"]), apps("replicasets", &["get"]), apps("statefulsets", &["get"])],
);
/// Whoever may patch a Deployment can run anything as it, so this is granted only for `singleReplica: restart`.
pub const RESTART_DEPLOYMENTS: Need = need(
    "restart Deployments",
    (Replacing, Warning, Code::KubernetesFailing),
    "with singleReplica: restart, the only pod of a Deployment stays on its node",
    &[apps("deployments", &["patch"])],
);

/// By feature.
pub const ALL: [Need; 23] = [
    WATCH_NODES,
    READ_OWN_POD,
    LIST_STATIC_PODS,
    WATCH_PODS,
    READ_PRIORITIES,
    STORE_LEARNED,
    RECORD_WRITE_OFFS,
    POST_EVENTS,
    SEE_THE_LEASE,
    LABEL_NODES,
    RECORD_PROTECTION,
    HOLD_THE_LEASE,
    READ_NODE,
    MARK_NODE,
    LIST_NODES,
    LIST_PODS,
    EVICT_PODS,
    DELETE_PODS,
    LIST_VOLUMES,
    LIST_ATTACHMENTS,
    STORE_VERDICTS,
    READ_OWNERS,
    RESTART_DEPLOYMENTS,
];

const LIST_AND_WATCH: &[&str] = &["list", "watch"];
const NO_DRAIN: &str = "no node is drained";
const CREATE_CONFIG_MAPS: Rule = core(Scope::Namespace, "configmaps", &["create"]);
const FOOTPRINT: &[Rule] =
    &[CREATE_CONFIG_MAPS, core(Scope::Named(FOOTPRINT_CONFIG_MAP), "configmaps", &["get", "update"])];

/// Those that go with `--drain-nodes` or with the config file's policies, as far as these are in use.
pub fn to_disrupt(drains: bool, config: &Config) -> Vec<Need> {
    let (replaces, restarts) =
        (config.has_a_replace_policy(), config.replace_policies().any(Policy::restarts_single_replicas));
    let is_used = |need: &Need| match need.feature {
        Draining => drains || (replaces && need.name != DELETE_PODS.name),
        Replacing => restarts || (replaces && need.name != RESTART_DEPLOYMENTS.name),
        _ => false,
    };
    ALL.into_iter().filter(is_used).collect()
}

/// All others.
pub fn to_observe() -> impl Iterator<Item = Need> {
    ALL.into_iter().filter(|need| !matches!(need.feature, Draining | Replacing))
}

impl Need {
    pub fn rules(self) -> &'static [Rule] {
        self.rbac.map_or(&[], |(_, rules)| rules)
    }
}

impl Rule {
    /// The one object that it is for, if it is for only one.
    pub fn object<'a>(&self, drain_lease: &'a str) -> Option<&'a str> {
        match self.scope {
            Scope::Named(name) => Some(name),
            Scope::DrainLease => Some(drain_lease),
            Scope::Cluster | Scope::Namespace | Scope::Default => None,
        }
    }
}

pub fn in_words(rules: &[Rule]) -> String {
    let words = |rule: &Rule| {
        let place = match rule.scope {
            Scope::Cluster => String::new(),
            Scope::Namespace => " in our namespace".to_owned(),
            Scope::Default => " in default".to_owned(),
            Scope::Named(name) => format!(" named {name}"),
            Scope::DrainLease => " named as --drain-lease".to_owned(),
        };
        format!("{} on {}{place}", rule.verbs.join(" and "), rule.resource)
    };
    rules.iter().map(words).collect::<Vec<_>>().join(", ")
}

const fn need(
    name: &'static str,
    (feature, severity, code): (Feature, Severity, Code),
    without: &'static str,
    rules: &'static [Rule],
) -> Need {
    Need { name, feature, severity, without, rbac: Some((code, rules)) }
}

const fn draining(name: &'static str, without: &'static str, rules: &'static [Rule]) -> Need {
    need(name, (Draining, Warning, Code::KubernetesFailing), without, rules)
}

const fn core(scope: Scope, resource: &'static str, verbs: &'static [&'static str]) -> Rule {
    Rule { scope, group: "", resource, verbs }
}

const fn cluster(resource: &'static str, verbs: &'static [&'static str]) -> Rule {
    core(Scope::Cluster, resource, verbs)
}

const fn apps(resource: &'static str, verbs: &'static [&'static str]) -> Rule {
    Rule { group: "apps", ..cluster(resource, verbs) }
}

const fn leases(scope: Scope, verbs: &'static [&'static str]) -> Rule {
    Rule { scope, group: "coordination.k8s.io", resource: "leases", verbs }
}
