//! The simulated cluster's side of each call.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use async_trait::async_trait;
use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedReceiver},
    stream::{self, BoxStream},
};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Event, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{ResourceExt, runtime::watcher};
use serde_json::Value;
use tokio::time::Instant;

use super::{Call, Happening, NAMESPACE, SimKubernetes, SimPod, State, parse, status};
use crate::{
    capabilities::rbac::Rule,
    cluster::{
        Events, Kubernetes, Lease, Node, Read, Watched,
        workloads::objects::{Kind, Object},
    },
    model::owner::{Owner, OwnerState},
    ports::api::{KubeError, KubeResult},
    sim::pause,
};

const DEFAULT_GRACE_SECONDS: u32 = 30;

impl State {
    /// Returns the status that the call fails with, if it does.
    pub(super) fn admit(&mut self, call: Call) -> Option<u16> {
        *self.calls.entry(call).or_default() += 1;
        if let Some((code, times @ 1..)) = self.failures.get_mut(&call) {
            *times -= 1;
            return Some(*code);
        }
        self.is_down.then_some(503)
    }

    fn pod(&mut self, uid: &str) -> KubeResult<&mut SimPod> {
        self.pods.iter_mut().find(|pod| pod.object.metadata.uid.as_deref() == Some(uid)).ok_or_else(|| failure(404))
    }

    /// The events of one list and the watch after it, in the order of kube's watcher.
    fn list_and_watch(&mut self) -> UnboundedReceiver<(Instant, Watched)> {
        let (sender, receiver) = mpsc::unbounded();
        let send = |event: Watched| drop(sender.unbounded_send((Instant::now(), event)));
        send(Ok(watcher::Event::Init));
        if let Some(code) = self.admit(Call::WatchNodes) {
            send(Err(watcher::Error::InitialListFailed(kube::Error::Api(status(code)))));
        } else {
            self.nodes().for_each(|node| send(Ok(watcher::Event::InitApply(node))));
            send(Ok(watcher::Event::InitDone));
            self.watchers.push(sender);
        }
        receiver
    }
}

impl SimKubernetes {
    #[cfg(not(feature = "unstable-testkit"))]
    async fn call<T>(&self, _: Call, act: impl FnOnce(&mut State) -> KubeResult<T>) -> KubeResult<T> {
        let answer = act(&mut self.state());
        std::future::ready(answer).await
    }

    /// With the faults that a test has set. It has its effect half-way through.
    #[cfg(feature = "unstable-testkit")]
    async fn call<T>(&self, call: Call, act: impl FnOnce(&mut State) -> KubeResult<T>) -> KubeResult<T> {
        let one_way = self.state().latency / 2;
        pause(one_way).await;
        let answer = {
            let mut state = self.state();
            let answer = state.admit(call).map_or_else(|| act(&mut state), |code| Err(failure(code)));
            let is_lost = state.loses_answer_to.take_if(|lost| *lost == call).is_some();
            if is_lost { Err(KubeError::NoAnswer("the answer was lost".into())) } else { answer }
        };
        pause(one_way).await;
        answer
    }

    /// Returns its Node and its name.
    fn tell_to_exit(&self, pod: &mut SimPod, grace_seconds: u32) -> (String, String) {
        let grace = Duration::from_secs(grace_seconds.into());
        pod.object.metadata.deletion_timestamp = self.clock.now().checked_add(grace).ok().map(Time);
        pod.gone_at = Some(Instant::now() + pod.exit_takes.min(grace));
        (pod.node().to_owned(), pod.object.name_any())
    }
}

#[async_trait]
impl Kubernetes for SimKubernetes {
    fn namespace(&self) -> &str {
        NAMESPACE
    }

    async fn is_allowed(&self, rule: &Rule, _: &str, _: Option<&str>) -> KubeResult<bool> {
        self.call(Call::Review, |state| Ok(!state.denied_resources.contains(rule.resource))).await
    }

    fn watch_nodes(&self) -> BoxStream<'_, Watched> {
        let list_later = |()| async {
            let delay = {
                let state = self.state();
                state.list_delay + state.latency
            };
            tokio::time::sleep(delay).await;
            self.state().list_and_watch()
        };
        let when_it_shows = |(at, event): (Instant, Watched)| async move {
            pause(at - Instant::now()).await;
            event
        };
        stream::repeat(()).then(list_later).flatten().then(when_it_shows).boxed()
    }

    async fn list_nodes(&self, name: Option<&str>, take: &(dyn for<'a> Fn(&'a Node) + Sync)) -> KubeResult<()> {
        let nodes: Vec<Node> = self.call(Call::ListNodes, |state| Ok(state.nodes().collect())).await?;
        nodes.iter().filter(|node| name.is_none_or(|name| node.name_any() == name)).for_each(take);
        Ok(())
    }

    async fn get_node(&self, name: &str) -> KubeResult<Node> {
        self.call(Call::GetNode, |state| state.nodes.get(name).and_then(parse).ok_or_else(|| failure(404))).await
    }

    async fn patch_node(&self, name: &str, patch: &Value) -> KubeResult<()> {
        let act = |state: &mut State| {
            if let Some(rival) = state.rival_patches.pop() {
                state.edit_node(name, &rival);
            }
            let (node, expected) =
                (state.nodes.get(name).ok_or_else(|| failure(404))?, &patch["metadata"]["resourceVersion"]);
            if !expected.is_null() && *expected != node["metadata"]["resourceVersion"] {
                return Err(failure(409));
            }
            state.edit_node(name, patch);
            let patched = state.nodes.get(name).and_then(parse);
            state.log.extend(patched.map(|node| (Instant::now(), Happening::Patched(Box::new(node)))));
            Ok(())
        };
        self.call(Call::PatchNode, act).await
    }

    fn watch(&self, kind: Kind) -> Events<'_, Object> {
        self.watch_objects(kind)
    }

    async fn get_pod(&self, name: &str) -> KubeResult<Pod> {
        let is_meant = |pod: &&Pod| name.split_once('/').is_some_and(|(_, name)| pod.name_any() == name);
        let read = |state: &mut State| {
            state.pods.iter().map(|pod| &pod.object).find(is_meant).cloned().ok_or_else(|| failure(404))
        };
        self.call(Call::GetPod, read).await
    }

    async fn list_pods(&self, node: &str, _: Read) -> KubeResult<Vec<Pod>> {
        let read = |state: &mut State| {
            Ok(state.pods.iter().filter(|pod| pod.node() == node).map(|pod| pod.object.clone()).collect())
        };
        self.call(Call::ListPods, read).await
    }

    async fn evict_pod(&self, _: &str, uid: &str) -> KubeResult<()> {
        let act = |state: &mut State| {
            let pod = state.pod(uid)?.clone();
            let by_its_budget =
                state.is_held_by_its_budget(&pod).then_some((429, "it would violate the pod's disruption budget"));
            let pod = state.pod(uid)?;
            if let Some((code, message)) = pod.refusal.or(by_its_budget) {
                return Err(KubeError::of_status(code, message.into()));
            }
            let (node, pod) = self.tell_to_exit(pod, DEFAULT_GRACE_SECONDS);
            state.log.push((Instant::now(), Happening::Evicted { node, pod }));
            Ok(())
        };
        self.call(Call::Evict, act).await
    }

    async fn delete_pod(&self, _: &str, uid: &str, grace_seconds: u32) -> KubeResult<()> {
        let act = |state: &mut State| {
            let (node, pod) = self.tell_to_exit(state.pod(uid)?, grace_seconds);
            state.log.push((Instant::now(), Happening::Deleted { node, pod, grace_seconds }));
            Ok(())
        };
        self.call(Call::DeletePod, act).await
    }

    async fn get_owner(&self, owner: &Owner) -> KubeResult<OwnerState> {
        let name = owner.name.trim_start_matches("default/");
        self.call(Call::GetOwner, |state| state.owner_state(name).ok_or_else(|| failure(404))).await
    }

    async fn restart(&self, deployment: &Owner, stamp: &str) -> KubeResult<()> {
        let act = |state: &mut State| {
            let workload = state.workloads.get_mut(deployment.name.trim_start_matches("default/"));
            workload.ok_or_else(|| failure(404))?.restarted_at = Some(stamp.to_owned());
            Ok(())
        };
        self.call(Call::Restart, act).await
    }

    async fn attached_volumes(&self) -> KubeResult<HashMap<String, usize>> {
        let count = |(node, until): (&String, &Instant)| (node.clone(), usize::from(Instant::now() < *until));
        self.call(Call::ListAttachments, |state| Ok(state.volume_attached_until.iter().map(count).collect())).await
    }

    async fn hosts_of_local_volumes(&self) -> KubeResult<HashSet<String>> {
        self.call(Call::ListVolumes, |state| Ok(state.hosts_of_local_volumes.iter().cloned().collect())).await
    }

    async fn read_lease(&self, name: &str) -> KubeResult<Lease> {
        self.call(Call::ReadLease, |state| Ok(state.leases.get(name).cloned().unwrap_or_default())).await
    }

    async fn write_lease(&self, name: &str, lease: &Lease) -> KubeResult<Lease> {
        let act = |state: &mut State| {
            if state.leases.get(name).and_then(|stored| stored.version.as_ref()) != lease.version.as_ref() {
                return Err(failure(409));
            }
            let written = Lease { holder: lease.holder.clone(), version: Some(state.next_version()) };
            state.leases.insert(name.to_owned(), written.clone());
            Ok(written)
        };
        self.call(Call::WriteLease, act).await
    }

    async fn seize_lease(&self, name: &str, holder: &str) -> KubeResult<Lease> {
        let act = |state: &mut State| {
            let written = Lease { holder: Some(holder.to_owned()), version: Some(state.next_version()) };
            state.leases.get_mut(name).ok_or_else(|| failure(404))?.clone_from(&written);
            Ok(written)
        };
        self.call(Call::WriteLease, act).await
    }

    async fn lease_names(&self) -> KubeResult<Vec<String>> {
        self.call(Call::ReadLease, |state| Ok(state.leases.keys().cloned().collect())).await
    }

    async fn delete_lease(&self, name: &str) -> KubeResult<()> {
        self.call(Call::WriteLease, |state| state.leases.remove(name).map(drop).ok_or_else(|| failure(404))).await
    }

    async fn get_config_map(&self, name: &str) -> KubeResult<Option<ConfigMap>> {
        self.call(Call::GetConfigMap, |state| Ok(state.config_maps.get(name).cloned())).await
    }

    async fn create_config_map(&self, config_map: &ConfigMap) -> KubeResult<()> {
        self.replace_config_map(&config_map.name_any(), config_map).await
    }

    async fn replace_config_map(&self, name: &str, config_map: &ConfigMap) -> KubeResult<()> {
        let act = |state: &mut State| {
            if state.config_maps.get(name).and_then(ResourceExt::resource_version) != config_map.resource_version() {
                return Err(failure(409));
            }
            state.set_config_map(config_map.clone());
            Ok(())
        };
        self.call(Call::WriteConfigMap, act).await
    }

    async fn delete_config_map(&self, name: &str) -> KubeResult<()> {
        let act = |state: &mut State| state.config_maps.remove(name).map(drop).ok_or_else(|| failure(404));
        self.call(Call::WriteConfigMap, act).await
    }

    async fn create_event(&self, namespace: &str, event: &Event) -> KubeResult<()> {
        let act = |state: &mut State| {
            if state.events.iter().any(|other| other.metadata.name == event.metadata.name) {
                return Err(failure(409));
            }
            let mut event = event.clone();
            event.metadata.namespace = Some(namespace.into());
            state.events.push(event);
            Ok(())
        };
        self.call(Call::CreateEvent, act).await
    }
}

fn failure(code: u16) -> KubeError {
    KubeError::of_status(code, format!("status {code}"))
}
