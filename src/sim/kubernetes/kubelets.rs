//! Makes Nodes come and go with the simulated instances. Each is named after its instance.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{Flaw, Happening, SimKubernetes, merge};
use crate::{
    model::{
        group::{Instance, LaunchSource, Lifecycle},
        hardware::InstanceType,
        provider_id, static_types,
    },
    sim::Sim,
};

/// How old the Nodes are that are there from the start.
const AGE_AT_FIRST: SignedDuration = SignedDuration::from_hours(9);

impl SimKubernetes {
    /// The instances that run now have Ready Nodes at once.
    pub fn run_kubelets(self: &Arc<Self>, aws: &Arc<Sim>, every: Duration) -> AbortOnDropHandle<()> {
        self.follow(aws, self.clock.now().checked_sub(AGE_AT_FIRST).unwrap_or_default());
        let (cluster, aws) = (Arc::clone(self), Arc::clone(aws));
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(every).await;
                cluster.follow(&aws, cluster.clock.now());
            }
        }))
    }

    fn follow(&self, aws: &Sim, time: Timestamp) {
        let mut instances = BTreeMap::new();
        aws.world().each_group(|group| {
            for each in group.now.group.instances.iter().chain(&group.fates.warm_pool) {
                let has_booted =
                    each.state == Lifecycle::Running || (each.state == Lifecycle::Pending && each.waits_for_hook);
                let is_spot = group.now.group.mix.as_ref().is_some_and(|mix| mix.on_demand_percent == 0);
                instances.insert(each.id.clone(), has_booted.then(|| (each.clone(), is_spot)));
            }
        });
        let (mut state, now) = (self.state(), Instant::now());
        for (id, _) in state.kubelets.extract_if(.., |id, _| !instances.contains_key(id)).collect::<Vec<_>>() {
            state.delete_node(&id);
            state.machines.remove(&*id);
        }
        for (id, booted) in instances {
            if let Some((instance, is_spot)) = booted
                && !state.kubelets.contains_key(&id)
            {
                let flaw = match instance.launched_from.as_deref() {
                    Some(LaunchSource::Template { version, .. }) => state.flaws.get(version).copied(),
                    _ => None,
                };
                state.machines.insert(id.to_string(), (instance.zone.clone(), flaw));
                let ready_at = state.boot.filter(|_| flaw != Some(Flaw::NeverJoins)).map(|boot| now + boot);
                state.kubelets.insert(id.clone(), ready_at);
                if ready_at.is_some() {
                    let metadata = json!({"name": id, "creationTimestamp": format!("{time:.0}")});
                    let mut node = json!({"metadata": metadata, "spec": {"providerID": provider_id::canonical(&instance.zone, &id)}});
                    if state.describes_nodes {
                        merge(&mut node, &description_of(&instance, is_spot));
                    }
                    state.add_node(node);
                }
            }
            if state.kubelets.get_mut(&id).is_some_and(|ready_at| ready_at.take_if(|at| *at <= now).is_some()) {
                state.edit_node(&id, &ready_condition("True", time));
                state.log.push((now, Happening::Ready(id.to_string())));
            }
        }
        state.run_workloads(time);
    }
}

/// With about what EKS's images reserve.
fn description_of(instance: &Instance, is_spot: bool) -> Value {
    let InstanceType { vcpus, memory_mib, arch, .. } = static_types::find(&instance.instance_type).unwrap_or_default();
    let reserved = 50 + 10 * vcpus.min(2) + 5 * vcpus.saturating_sub(2).min(2) + vcpus.saturating_sub(4) * 5 / 2;
    let sizes = |millicores: u32, mib: u32| json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi"), "pods": "110"});
    json!({
        "metadata": {"labels": {
            "kubernetes.io/hostname": instance.id,
            "kubernetes.io/os": "linux",
            "kubernetes.io/arch": arch.label(),
            "topology.kubernetes.io/zone": instance.zone,
            "node.kubernetes.io/instance-type": instance.instance_type,
            "eks.amazonaws.com/capacityType": if is_spot { "SPOT" } else { "ON_DEMAND" },
        }},
        "status": {
            "capacity": sizes(vcpus * 1000, memory_mib / 20 * 19),
            "allocatable": sizes((vcpus * 1000).saturating_sub(reserved), memory_mib / 20 * 17),
        },
    })
}

/// A patch of a Node.
pub fn ready_condition(status: &str, since: Timestamp) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": format!("{since:.0}")}]}})
}
