//! What keeps a pod on its node. A saving is never worth more than a scale-down, so whatever stops the autoscaler stops us.

use jiff::Timestamp;

use crate::{
    model::{flags::Flags, well_known::DRAIN_TAINT},
    scheduling::{
        cluster::{Cluster, Demand},
        host::Taint,
        pod::Controller,
    },
};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Blocker<'a> {
    #[error("it asks not to be disturbed")]
    DoNotDisrupt,
    #[error("no controller would make it anew")]
    NoController,
    #[error("its controller is not one of Kubernetes's own, and it is not marked safe to evict")]
    CustomController,
    #[error("it is in kube-system with no disruption budget, and is not marked safe to evict")]
    System,
    #[error("it has local storage, and is not marked safe to evict")]
    LocalStorage,
    #[error("it has several disruption budgets, so Kubernetes refuses to evict it")]
    SeveralBudgets,
    #[error("it tolerates a cordon, so it could land on the same node again")]
    ToleratesACordon,
    #[error("it has {0}, which we cannot check")]
    Unknown(&'static str),
    #[error("no volume is bound to its claim {0}")]
    UnboundClaim(&'a str),
    /// This one comes last, since it may pass in a moment.
    #[error("its disruption budget {0} allows no eviction")]
    Budget(&'a str),
}

/// The autoscaler's `--skip-nodes-with-` flags, where we can see them.
pub struct Blockers {
    system_pods: bool,
    local_storage: bool,
    custom_controllers: bool,
    cordon: [Taint; 2],
    now: Timestamp,
}

impl Blockers {
    pub fn new(flags: &Flags, now: Timestamp) -> Self {
        let is_on = |name| flags.is_on(name).unwrap_or(true);
        Self {
            system_pods: is_on("skip-nodes-with-system-pods"),
            local_storage: is_on("skip-nodes-with-local-storage"),
            custom_controllers: is_on("skip-nodes-with-custom-controller-pods"),
            cordon: [CORDON_TAINT, DRAIN_TAINT].map(Taint::no_schedule),
            now,
        }
    }

    pub fn of<'a>(&self, demand: &Demand<'a>, cluster: &Cluster<'a>) -> Option<Blocker<'a>> {
        let (pod, identity) = (demand.pod, &demand.pod.identity);
        let (budgets, is_unmarked) = (cluster.budgets_of(pod).count(), !identity.is_safe_to_evict);
        let is_custom = identity.controller == Controller::Custom;
        let is_of_the_system = &*identity.namespace == "kube-system" && budgets == 0;
        let all = [
            (pod.undisturbed_until > Some(self.now), Blocker::DoNotDisrupt),
            (is_unmarked && identity.controller == Controller::None, Blocker::NoController),
            (is_unmarked && self.custom_controllers && is_custom, Blocker::CustomController),
            (is_unmarked && self.system_pods && is_of_the_system, Blocker::System),
            (is_unmarked && self.local_storage && identity.has_local_storage, Blocker::LocalStorage),
            (budgets > 1, Blocker::SeveralBudgets),
            (self.cordon.iter().all(|taint| pod.needs.node_rules.tolerates(taint)), Blocker::ToleratesACordon),
        ];
        let used_up = || cluster.budgets_of(pod).find(|budget| !budget.allows_a_disruption);
        (all.into_iter().find_map(|(holds, blocker)| holds.then_some(blocker)))
            .or(pod.needs.unknown.map(Blocker::Unknown))
            .or(demand.unbound_claim.map(Blocker::UnboundClaim))
            .or_else(|| used_up().map(|budget| Blocker::Budget(&budget.name)))
    }
}
