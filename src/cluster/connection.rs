//! The real API server, through kube.

use std::{
    collections::{HashMap, HashSet},
    fmt::Debug,
    path::Path,
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use jiff::Timestamp;
use k8s_openapi::api::{
    authorization::v1::SelfSubjectAccessReview,
    coordination::v1 as coordination,
    core::v1::{ConfigMap, Event, PersistentVolume, Pod, VolumeNodeAffinity},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, Config, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, NotUsed, Object, Patch, PatchParams, PostParams,
        Preconditions,
    },
    config::{KubeConfigOptions, Kubeconfig},
    runtime::watcher,
};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;

use super::{
    api::{KubeError, KubeResult, Kubernetes, LEASE_LASTS, Lease, Read, Watched},
    node::Node,
    owner,
    reflector::Events,
    workloads::objects::{self, Kind, Slim},
};
use crate::{
    capabilities::rbac::{Rule, Scope},
    disruption::context::DEFAULT_NAME,
    model::owner::{Owner, OwnerState},
};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const CALL_DEADLINE: Duration = Duration::from_secs(10);
/// A page of real Nodes is about 1 MB, and is held whole while it is parsed.
const PAGE_SIZE: u32 = 100;
/// Pods are smaller, and there are twenty times as many.
const POD_PAGE_SIZE: u32 = 250;

pub struct Connection {
    client: Client,
    namespace: String,
    /// Of our Pod, which `--namespace` does not move.
    pod_namespace: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    node_name: String,
}

/// Kubernetes's own type is large, and its code would be in the binary for this alone.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<IgnoredAny>,
    node_affinity: VolumeNodeAffinity,
}

impl Connection {
    /// Reads the configuration only: an API server that is down is no error here.
    pub async fn open(kubeconfig: Option<&Path>, namespace: Option<String>) -> Result<Self, String> {
        let mut config = match kubeconfig {
            None => Config::incluster()
                .map_err(|error| format!("not in a cluster, and no --kubeconfig was given: {error}"))?,
            Some(path) => {
                let blame = |error| format!("--kubeconfig: {}: {}", path.display(), first_line(&error));
                let file = Kubeconfig::read_from(path).map_err(blame)?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.map_err(blame)?
            }
        };
        // Our own retries are bounded and counted.
        config.default_retry = false;
        let namespace = namespace.unwrap_or_else(|| config.default_namespace.clone());
        let pod_namespace = if kubeconfig.is_none() { config.default_namespace.clone() } else { namespace.clone() };
        let client =
            Client::try_from(config).map_err(|error| format!("the Kubernetes client cannot be set up: {error}"))?;
        Ok(Self { client, namespace, pod_namespace })
    }

    pub fn pod_namespace(&self) -> &str {
        &self.pod_namespace
    }

    fn pod<'a>(&self, name: &'a str) -> (Api<Pod>, &'a str) {
        let (namespace, name) = name.split_once('/').unwrap_or_default();
        (Api::namespaced(self.client.clone(), namespace), name)
    }

    fn owner<'a>(&self, owner: &'a Owner) -> (Api<DynamicObject>, &'a str) {
        let (namespace, name) = owner.name.split_once('/').unwrap_or_default();
        (Api::namespaced_with(self.client.clone(), namespace, &owner::resource(owner.kind)), name)
    }

    fn watch_slim<Spec, Status>(
        &self,
        kind: Kind,
        wrap: fn(Box<Slim<Spec, Status>>) -> objects::Object,
    ) -> Events<'_, objects::Object>
    where
        Slim<Spec, Status>: Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let config = watcher::Config::default().page_size(POD_PAGE_SIZE);
        let config =
            if kind == Kind::Pod { config.fields("status.phase!=Succeeded,status.phase!=Failed") } else { config };
        let wrap_its_object = move |event| match event {
            watcher::Event::Apply(object) => watcher::Event::Apply(wrap(Box::new(object))),
            watcher::Event::Delete(object) => watcher::Event::Delete(wrap(Box::new(object))),
            watcher::Event::InitApply(object) => watcher::Event::InitApply(wrap(Box::new(object))),
            watcher::Event::Init => watcher::Event::Init,
            watcher::Event::InitDone => watcher::Event::InitDone,
        };
        watcher::watcher(Api::all_with(self.client.clone(), &kind.resource()), config).map_ok(wrap_its_object).boxed()
    }

    fn leases(&self) -> Api<coordination::Lease> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

#[async_trait]
impl Kubernetes for Connection {
    fn namespace(&self) -> &str {
        &self.namespace
    }

    async fn is_allowed(&self, rule: &Rule, verb: &str, object: Option<&str>) -> KubeResult<bool> {
        let namespace = match rule.scope {
            Scope::Cluster => "",
            Scope::Default => "default",
            Scope::Namespace | Scope::Named(_) | Scope::DrainLease => &self.namespace,
        };
        let (resource, subresource) = rule.resource.split_once('/').unwrap_or((rule.resource, ""));
        let review = json!({"metadata": {}, "spec": {"resourceAttributes": {
            "namespace": namespace, "group": rule.group, "resource": resource, "subresource": subresource,
            "name": object, "verb": verb,
        }}});
        let review = serde_json::from_value(review).map_err(|error| KubeError::Rejected(error.to_string()))?;
        let api: Api<SelfSubjectAccessReview> = Api::all(self.client.clone());
        Ok(call(api.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed))
    }

    fn watch_nodes(&self) -> BoxStream<'_, Watched> {
        watcher::watcher(self.nodes(), watcher::Config::default().page_size(PAGE_SIZE)).boxed()
    }

    async fn get_node(&self, name: &str) -> KubeResult<Node> {
        call(self.nodes().get(name)).await
    }

    async fn patch_node(&self, name: &str, patch: &serde_json::Value) -> KubeResult<()> {
        let params = PatchParams { field_manager: Some("asg-provider".into()), ..PatchParams::default() };
        call(self.nodes().patch(name, &params, &Patch::Merge(patch))).await.map(drop)
    }

    async fn list_nodes(&self, name: Option<&str>, take: &(dyn for<'a> Fn(&'a Node) + Sync)) -> KubeResult<()> {
        let params = name.map_or_else(in_pages, |name| in_pages().fields(&format!("metadata.name={name}")));
        list(self.nodes(), params, |node| take(&node)).await
    }

    fn watch(&self, kind: Kind) -> Events<'_, objects::Object> {
        match kind {
            Kind::Pod => self.watch_slim(kind, objects::Object::Pod),
            Kind::DaemonSet => self.watch_slim(kind, objects::Object::DaemonSet),
            Kind::PersistentVolume => self.watch_slim(kind, objects::Object::PersistentVolume),
            Kind::CsiNode => self.watch_slim(kind, objects::Object::CsiNode),
            Kind::PodDisruptionBudget => self.watch_slim(kind, objects::Object::PodDisruptionBudget),
        }
    }

    async fn get_pod(&self, name: &str) -> KubeResult<Pod> {
        let (api, name) = self.pod(name);
        call(api.get(name)).await
    }

    async fn list_pods(&self, node: &str, read: Read) -> KubeResult<Vec<Pod>> {
        let mut pods = Vec::new();
        list(Api::all(self.client.clone()), pods_of(node, read), |pod| pods.push(pod)).await?;
        Ok(pods)
    }

    async fn evict_pod(&self, name: &str, uid: &str) -> KubeResult<()> {
        let (api, name) = self.pod(name);
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        call(api.create_subresource::<_, IgnoredAny>("eviction", name, &PostParams::default(), &eviction))
            .await
            .map(drop)
    }

    async fn delete_pod(&self, name: &str, uid: &str, grace_seconds: u32) -> KubeResult<()> {
        let ((api, name), same_pod) =
            (self.pod(name), Preconditions { uid: Some(uid.to_owned()), resource_version: None });
        call(api.delete(name, &DeleteParams::default().grace_period(grace_seconds).preconditions(same_pod)))
            .await
            .map(drop)
    }

    async fn get_owner(&self, owner: &Owner) -> KubeResult<OwnerState> {
        let (api, name) = self.owner(owner);
        Ok(owner::state_of(&call(api.get(name)).await?.data))
    }

    async fn restart(&self, deployment: &Owner, stamp: &str) -> KubeResult<()> {
        let (api, name) = self.owner(deployment);
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {owner::RESTARTED_AT: stamp}}}}});
        let params = PatchParams { field_manager: Some("asg-provider".into()), ..PatchParams::default() };
        call(api.patch(name, &params, &Patch::Merge(patch))).await.map(drop)
    }

    async fn attached_volumes(&self) -> KubeResult<HashMap<String, usize>> {
        let api = Api::all_with(self.client.clone(), &ApiResource::erase::<VolumeAttachment>(&()));
        let mut counts = HashMap::new();
        let count =
            |attachment: Object<Attachment, NotUsed>| *counts.entry(attachment.spec.node_name).or_default() += 1;
        list(api, in_pages(), count).await?;
        Ok(counts)
    }

    async fn hosts_of_local_volumes(&self) -> KubeResult<HashSet<String>> {
        let api = Api::all_with(self.client.clone(), &ApiResource::erase::<PersistentVolume>(&()));
        let mut hosts = HashSet::new();
        list(api, in_pages(), |volume: Object<VolumeSpec, NotUsed>| hosts.extend(volume.spec.hosts())).await?;
        Ok(hosts)
    }

    async fn read_lease(&self, name: &str) -> KubeResult<Lease> {
        Ok(call(self.leases().get_opt(name)).await?.map(lease_of).unwrap_or_default())
    }

    async fn write_lease(&self, name: &str, Lease { holder, version }: &Lease) -> KubeResult<Lease> {
        let renewed = format!("{:.6}", Timestamp::now());
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "resourceVersion": version, "labels": {MANAGED_BY: "asg-provider"}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": LEASE_LASTS.as_secs(), "renewTime": renewed},
        });
        if version.is_some() {
            return call(self.leases().patch(name, &PatchParams::default(), &Patch::Merge(lease))).await.map(lease_of);
        }
        let lease = serde_json::from_value(lease).map_err(|error| KubeError::Rejected(error.to_string()))?;
        call(self.leases().create(&PostParams::default(), &lease)).await.map(lease_of)
    }

    async fn seize_lease(&self, name: &str, holder: &str) -> KubeResult<Lease> {
        let spec = json!({"spec": {"holderIdentity": holder, "renewTime": format!("{:.6}", Timestamp::now())}});
        call(self.leases().patch(name, &PatchParams::default(), &Patch::Merge(spec))).await.map(lease_of)
    }

    async fn lease_names(&self) -> KubeResult<Vec<String>> {
        let mut names = Vec::new();
        // Release 0.2.0 gave its Lease no label.
        let is_ours = |lease: &coordination::Lease| {
            lease.labels().get(MANAGED_BY).is_some_and(|name| name == "asg-provider")
                || lease.name_any() == DEFAULT_NAME
        };
        list(self.leases(), in_pages(), |lease| names.extend(is_ours(&lease).then(|| lease.name_any()))).await?;
        Ok(names)
    }

    async fn delete_lease(&self, name: &str) -> KubeResult<()> {
        call(self.leases().delete(name, &DeleteParams::default())).await.map(drop)
    }

    async fn get_config_map(&self, name: &str) -> KubeResult<Option<ConfigMap>> {
        call(self.config_maps().get_opt(name)).await
    }

    async fn create_config_map(&self, config_map: &ConfigMap) -> KubeResult<()> {
        call(self.config_maps().create(&PostParams::default(), config_map)).await.map(drop)
    }

    async fn replace_config_map(&self, name: &str, config_map: &ConfigMap) -> KubeResult<()> {
        call(self.config_maps().replace(name, &PostParams::default(), config_map)).await.map(drop)
    }

    async fn delete_config_map(&self, name: &str) -> KubeResult<()> {
        call(self.config_maps().delete(name, &DeleteParams::default())).await.map(drop)
    }

    async fn create_event(&self, namespace: &str, event: &Event) -> KubeResult<()> {
        let events: Api<Event> = Api::namespaced(self.client.clone(), namespace);
        call(events.create(&PostParams::default(), event)).await.map(drop)
    }
}

impl VolumeSpec {
    /// Each driver has a topology key of its own, but all give the Node's name as its value.
    fn hosts(self) -> impl Iterator<Item = String> {
        let required = self.node_affinity.required.filter(|_| self.claim_ref.is_some());
        let terms = required.into_iter().flat_map(|selector| selector.node_selector_terms);
        let rules = terms.flat_map(|term| [term.match_expressions, term.match_fields]).flatten().flatten();
        rules.filter(|rule| rule.operator == "In").filter_map(|rule| rule.values.filter(|all| all.len() == 1)).flatten()
    }
}

fn lease_of(lease: coordination::Lease) -> Lease {
    let version = lease.resource_version();
    Lease { holder: lease.spec.and_then(|spec| spec.holder_identity).filter(|name| !name.is_empty()), version }
}

/// With no resource version, the API server gives what is true now.
fn in_pages() -> ListParams {
    ListParams::default().limit(PAGE_SIZE)
}

/// The cache serves no pages, so kube drops the version of a list that has a limit.
fn pods_of(node: &str, read: Read) -> ListParams {
    let params = if read == Read::Cached { ListParams::default().match_any() } else { in_pages() };
    params.fields(&format!("spec.nodeName={node}"))
}

async fn list<K: Resource + Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    mut params: ListParams,
    mut take: impl FnMut(K),
) -> KubeResult<()> {
    loop {
        let page = call(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut take);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// A YAML error goes on to quote the file, which holds credentials.
fn first_line(error: &kube::config::KubeconfigError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> KubeResult<T> {
    match tokio::time::timeout(CALL_DEADLINE, Box::pin(request)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(KubeError::of_status(status.code, status.message)),
        Ok(Err(other)) => Err(KubeError::NoAnswer(other.to_string())),
        Err(_) => Err(KubeError::NoAnswer("the API server did not answer in time".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cached_list_of_pods_takes_any_version() {
        let takes_any = |read| {
            let request = kube::core::Request::new("/api/v1/pods").list(&pods_of("a", read)).unwrap();
            request.uri().query().unwrap().contains("resourceVersion=0")
        };
        assert_eq!([Read::Cached, Read::Fresh].map(takes_any), [true, false]);
    }

    #[test]
    fn a_volume_names_its_host_once_it_is_bound() {
        let hosts = |claim: Option<&str>, values: &[&str]| {
            let rule = json!({"key": "topology.topolvm.io/node", "operator": "In", "values": values});
            let spec = json!({"claimRef": claim, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}});
            VolumeSpec::deserialize(spec).unwrap().hosts().collect::<Vec<_>>().concat()
        };
        assert_eq!([hosts(Some("data"), &["a"]), hosts(None, &["a"]), hosts(Some("data"), &["a", "b"])], ["a", "", ""]);
    }
}
