//! Pods and the objects beside them, as a watch shows them. Tests edit those in place, so the watch looks for changes.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Call, SimKubernetes, SimWorkload, State, status};
use crate::cluster::{
    Events,
    workloads::objects::{Kind, Object},
};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What one watch has shown so far.
#[derive(Default)]
struct Shown {
    /// None before its list.
    objects: Option<BTreeMap<String, Value>>,
    /// To compare these is far quicker than to make their objects anew.
    pods: Vec<Pod>,
}

impl SimKubernetes {
    pub(super) fn watch_objects(&self, kind: Kind) -> Events<'_, Object> {
        let look = move |mut shown: Shown| async move {
            if shown.objects.is_some() {
                sleep(LOOK_EVERY).await;
            }
            let events = shown.catch_up(kind, &mut self.state());
            Some((stream::iter(events), shown))
        };
        stream::unfold(Shown::default(), look).flatten().boxed()
    }
}

impl Shown {
    fn catch_up(&mut self, kind: Kind, state: &mut State) -> Vec<watcher::Result<Event<Object>>> {
        let failure = if self.objects.is_none() { state.admit(Call::Watch) } else { state.is_down.then_some(503) };
        if let Some(code) = failure {
            *self = Self::default();
            return vec![Ok(Event::Init), Err(watcher::Error::InitialListFailed(kube::Error::Api(status(code))))];
        }
        let pods = || state.pods.iter().map(|pod| &pod.object);
        if kind == Kind::Pod && self.objects.is_some() && pods().eq(&self.pods) {
            return Vec::new();
        }
        self.pods = pods().filter(|_| kind == Kind::Pod).cloned().collect();
        let by_name =
            |object: Value| (format!("{}/{}", object["metadata"]["namespace"], object["metadata"]["name"]), object);
        let now: BTreeMap<String, Value> = state.objects_of(kind).into_iter().map(by_name).collect();
        let parse = |object: &Value| kind.parse(object).ok();
        let events: Vec<Event<Object>> = if let Some(before) = &self.objects {
            let gone = before.iter().filter(|(name, _)| !now.contains_key(*name)).filter_map(|(_, old)| parse(old));
            let changed =
                now.iter().filter(|(name, new)| before.get(*name) != Some(new)).filter_map(|(_, new)| parse(new));
            gone.map(Event::Delete).chain(changed.map(Event::Apply)).collect()
        } else {
            [Event::Init]
                .into_iter()
                .chain(now.values().filter_map(parse).map(Event::InitApply))
                .chain([Event::InitDone])
                .collect()
        };
        self.objects = Some(now);
        events.into_iter().map(Ok).collect()
    }
}

impl State {
    fn objects_of(&self, kind: Kind) -> Vec<Value> {
        let mut all: Vec<Value> =
            self.objects.iter().filter(|(own, _)| *own == kind).map(|(_, object)| object.clone()).collect();
        all.extend(self.pods.iter().filter(|_| kind == Kind::Pod).map(|pod| json!(pod.object)));
        let workloads = self.workloads.iter().filter(|_| self.describes_nodes);
        all.extend(workloads.filter_map(|(name, workload)| self.object_beside(kind, name, workload)));
        all
    }

    fn object_beside(&self, kind: Kind, name: &str, workload: &SimWorkload) -> Option<Value> {
        let (spec, status) = match kind {
            Kind::DaemonSet if workload.is_a_daemon_set => {
                (json!({"template": {"spec": workload.pod_spec(name)}}), json!({}))
            }
            Kind::PersistentVolume => {
                let in_its_zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [workload.zone.as_ref()?]});
                let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [in_its_zone]}]}});
                (
                    json!({"claimRef": {"namespace": "default", "name": name}, "nodeAffinity": affinity}),
                    json!({"phase": "Bound"}),
                )
            }
            Kind::PodDisruptionBudget => {
                let allowed =
                    (self.owner_state(name)?.ready + workload.most_unavailable?).saturating_sub(workload.replicas);
                (json!({"selector": {"matchLabels": {"app": name}}}), json!({"disruptionsAllowed": allowed}))
            }
            _ => return None,
        };
        Some(json!({"metadata": {"namespace": "default", "name": name}, "spec": spec, "status": status}))
    }
}
