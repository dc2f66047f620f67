//! The real handlers, inventory and scaler over the in-memory AWS, with no transport.

use std::{cell::RefCell, io, sync::Arc, time::Duration};

use asg_provider::testkit::{
    app::{App, Aws},
    console::Console,
    controllers::scaler::Scaler,
    grpc::{
        options::Policy,
        service::Provider,
        wire::{self, cloud_provider_server::CloudProvider, instance_status::InstanceState},
    },
    inventory::{Inventory, Settings},
    model::{
        discovery::Discovery,
        group::{Group, Instance, Lifecycle},
        launch::{Launch, LaunchCause, Outcome},
        node::{NodeState, Nodes, Readiness},
        version::AutoscalerVersion,
    },
    ports::cloud::Cloud,
    sim::{Sim, conditions::Conditions, fixture::Fixture, world::Record},
    user_data::UserData,
};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use crate::{
    caller::Caller,
    link::Link,
    support::fleet::{ENABLED, fixture},
};

/// A version that counts only the launches that it has asked for.
pub const CLAIMING: Option<AutoscalerVersion> = Some(AutoscalerVersion { minor: 37 });

pub struct Harness {
    pub sim: Arc<Sim>,
    pub inventory: Inventory,
    pub provider: Arc<Provider>,
    pub scaler: Arc<Scaler>,
    pub app: App,
}

pub fn settings() -> Settings {
    Settings::new(Discovery::from_flags(&[format!("asg:tag={ENABLED}").parse().unwrap()], &[]))
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn node(is_starting: bool) -> NodeState {
    NodeState { readiness: if is_starting { Readiness::Starting } else { Readiness::Ready }, ..NodeState::default() }
}

fn unwrapped<T>(reply: Result<Response<T>, Status>) -> Result<T, Code> {
    reply.map(Response::into_inner).map_err(|status| status.code())
}

impl Harness {
    pub async fn of(groups: impl IntoIterator<Item = Group>) -> Self {
        Self::with(fixture(groups), settings()).await
    }

    pub async fn with(fixture: Fixture, settings: Settings) -> Self {
        Self::start(&Sim::new(fixture, None), settings).synced().await
    }

    /// Old enough that no read can lack an earlier process's writes, and under `conditions` from then on.
    pub async fn under(conditions: Conditions, groups: impl IntoIterator<Item = Group>) -> Self {
        let service = Self::of(groups).await;
        service.pass(16).await;
        service.sim.world().conditions = conditions;
        service
    }

    /// As [`Self::under`], with an AWS that takes a step each second by itself, and a process that guards nothing any more.
    pub async fn paced(conditions: Conditions, groups: impl IntoIterator<Item = Group>) -> Self {
        let service = Self::start(&Sim::new(fixture(groups), Some(seconds(1))), settings()).synced().await;
        service.pass(61).await;
        service.sim.world().conditions = conditions;
        service
    }

    pub async fn settled(groups: impl IntoIterator<Item = Group>) -> Self {
        Self::under(Conditions::default(), groups).await
    }

    /// As [`Self::settled`], for a test of sizes that a shortage would mask.
    pub async fn forgetful(groups: impl IntoIterator<Item = Group>) -> Self {
        let service = Self::with(fixture(groups), Settings { shortage_memory: Duration::ZERO, ..settings() }).await;
        service.pass(16).await;
        service
    }

    pub fn unsynced(sim: &Arc<Sim>) -> Self {
        Self::start(sim, settings())
    }

    pub fn start(sim: &Arc<Sim>, settings: Settings) -> Self {
        capture_logs();
        Self::through(Link::new(sim), settings)
    }

    pub fn through(link: Link, settings: Settings) -> Self {
        Self::with_user_data(link, settings, Arc::default())
    }

    pub fn with_user_data(link: Link, settings: Settings, user_data: Arc<UserData>) -> Self {
        let (sim, link) = (Arc::clone(&link.sim), Arc::new(link));
        let aws = Aws { cloud: Cloud::of(link.clone()), writes: link, user_data };
        let app = App::start(settings, Policy::Send, aws, Arc::default());
        Self { sim, inventory: app.inventory.clone(), provider: app.provider.clone(), scaler: app.scaler.clone(), app }
    }

    /// A new process over the same AWS.
    pub async fn restarted(mut self) -> Self {
        self.crash().await;
        Self::unsynced(&self.sim).synced().await
    }

    /// Its calls to AWS end where they are.
    pub async fn crash(&mut self) {
        self.app.crash().await;
    }

    pub fn console(&self) -> Console {
        self.app.console()
    }

    pub async fn synced(self) -> Self {
        self.refresh().await.unwrap();
        self
    }

    /// Lets time pass with an autoscaler calling Refresh.
    pub async fn pass(&self, count: u64) {
        for _ in 0..count {
            tokio::time::sleep(seconds(1)).await;
            let _ = self.refresh().await;
        }
    }

    pub async fn refresh(&self) -> Result<(), Code> {
        unwrapped(self.provider.refresh(Request::new(wire::RefreshRequest {})).await).map(drop)
    }

    /// What a new autoscaler process asks once.
    pub async fn autoscaler_starts(&self) {
        self.provider.gpu_label(Request::new(wire::GpuLabelRequest {})).await.unwrap();
    }

    pub async fn groups(&self) -> Vec<wire::NodeGroup> {
        unwrapped(self.provider.node_groups(Request::new(wire::NodeGroupsRequest {})).await).unwrap().node_groups
    }

    pub async fn names(&self) -> Vec<String> {
        self.groups().await.into_iter().map(|group| group.id).collect()
    }

    /// The minimum, target and maximum.
    pub async fn size(&self, group: &str) -> (i32, i32, i32) {
        let listed = self.groups().await.into_iter().find(|listed| listed.id == group).unwrap();
        (listed.min_size, self.target(group).await.unwrap(), listed.max_size)
    }

    pub async fn look_up(&self, provider_id: &str) -> Result<String, Code> {
        self.look_up_named("ip-10-0-0-1", provider_id).await
    }

    pub async fn look_up_named(&self, name: &str, provider_id: &str) -> Result<String, Code> {
        Ok(self.group_for_node(name, provider_id).await?.id)
    }

    pub async fn group_for_node(&self, name: &str, provider_id: &str) -> Result<wire::NodeGroup, Code> {
        let node = Some(wire::NodeIdentity { provider_id: provider_id.into(), name: name.into() });
        let answer = unwrapped(self.provider.node_group_for_node(Request::new(wire::LookupRequest { node })).await)?;
        Ok(answer.node_group.unwrap())
    }

    pub async fn target(&self, group: &str) -> Result<i32, Code> {
        let request = Request::new(wire::NodeGroupTargetSizeRequest { id: group.into() });
        Ok(unwrapped(self.provider.node_group_target_size(request).await)?.target_size)
    }

    pub async fn instances(&self, group: &str) -> Vec<wire::Instance> {
        unwrapped(self.provider.node_group_nodes(Request::new(wire::NodeGroupNodesRequest { id: group.into() })).await)
            .unwrap()
            .instances
    }

    pub async fn ids(&self, group: &str) -> Vec<String> {
        self.instances(group).await.into_iter().map(|instance| instance.id).collect()
    }

    pub async fn states(&self, group: &str) -> Vec<InstanceState> {
        self.instances(group).await.into_iter().map(|instance| instance.status.unwrap().instance_state()).collect()
    }

    pub async fn placeholders(&self, group: &str) -> Vec<String> {
        self.ids(group).await.into_iter().filter(|id| id.contains("placeholder")).collect()
    }

    pub async fn errors(&self, group: &str) -> Vec<wire::InstanceErrorInfo> {
        self.instances(group).await.into_iter().filter_map(|instance| instance.status?.error_info).collect()
    }

    pub async fn template(&self, group: &str) -> Result<wire::kubernetes::Node, Code> {
        let request = Request::new(wire::NodeGroupTemplateNodeInfoRequest { id: group.into() });
        let answer = unwrapped(self.provider.node_group_template_node_info(request).await)?;
        assert_eq!(answer.node_info, answer.node_bytes, "old and new clients get the same Node");
        Ok(wire::kubernetes::Node::decode(answer.node_bytes).unwrap())
    }

    pub async fn label(&self, group: &str, key: &str) -> Option<String> {
        self.template(group).await.unwrap().metadata.unwrap().labels.remove(key)
    }

    /// An autoscaler with this `grpc_timeout`.
    pub fn within(&self, deadline_seconds: u64) -> Caller {
        Caller { provider: Arc::clone(&self.provider), deadline: seconds(deadline_seconds) }
    }

    pub async fn increase(&self, group: &str, delta: i32) -> Result<(), Code> {
        self.within(30).increase(group, delta).await
    }

    pub async fn decrease(&self, group: &str, delta: i32) -> Result<(), Code> {
        self.within(30).decrease(group, delta).await
    }

    pub async fn delete(&self, group: &str, provider_ids: &[String]) -> Result<(), Code> {
        self.within(30).delete(group, provider_ids).await
    }

    pub fn in_aws(&self, group: &str) -> Group {
        self.sim.world().current(group).unwrap().now.group.clone()
    }

    pub fn change_in_aws(&self, group: &str, change: impl FnOnce(&mut Group)) {
        self.sim.world().disturb(group, |found| change(&mut found.now.group));
    }

    /// AWS shows a launch that it decided on a while ago and that has succeeded, and its instance.
    pub fn turns_up(&self, group: &str, instance: Instance, cause: LaunchCause) {
        self.sim.world().announce(group, |found, clock| {
            found.now.launches.push(Launch {
                id: instance.id.clone(),
                // Before any room that has been made for an earlier one.
                decided: clock - seconds(20),
                cause,
                started: clock,
                ended: Some(clock),
                zone: Some(instance.zone.clone()),
                instance: Some(instance.id.clone()),
                outcome: Outcome::Succeeded,
            });
            found.now.group.instances.push(instance);
        });
    }

    pub fn written_off(&self, group: &str) -> u32 {
        self.inventory.groups.get(group).unwrap().written_off
    }

    /// As the Node watch would: each instance that is past booting has a Node, which `state` gives by the instance's id.
    pub fn see_nodes(&self, group: &str, state: impl Fn(&str) -> Option<NodeState>) {
        let booted = self.in_aws(group).instances.into_iter().filter(|instance| instance.state != Lifecycle::Pending);
        let nodes = booted.filter_map(|instance| Some((instance.id.clone(), Arc::new(state(&instance.id)?))));
        self.inventory.groups.set_nodes(&nodes.collect(), true);
    }

    pub fn lose_the_watch(&self) {
        self.inventory.groups.set_nodes(&Nodes::new(), false);
    }

    pub fn all_nodes_are_ready(&self, group: &str) {
        self.see_nodes(group, |_| Some(NodeState::default()));
    }

    /// AWS begins to terminate the group's first member, and a listing shows that.
    pub async fn reclaim_first(&self, group: &str) {
        self.change_in_aws(group, |found| found.instances[0].state = Lifecycle::Terminating);
        self.pass(16).await;
    }

    pub fn aws_steps(&self, group: &str, count: usize) {
        (0..count).for_each(|_| self.sim.world().step(group));
    }

    /// Our writes, and the instances that AWS terminated by itself.
    pub fn effects(&self) -> Vec<Record> {
        self.sim.world().log.iter().cloned().collect()
    }

    /// The instances that AWS terminates by itself, now that it gets the time to.
    pub fn victims(&self, group: &str) -> Vec<String> {
        self.aws_steps(group, 4);
        let victim =
            |record| if let Record::ScaledIn(_, instance) = record { Some(instance.id.to_string()) } else { None };
        self.effects().into_iter().filter_map(victim).collect()
    }

    /// From the journal: how often a write or a request has had this outcome.
    pub fn counted(&self, outcome: &str) -> u64 {
        self.inventory.journal.tally().writes.iter().filter(|(key, _)| key.0 == outcome).map(|(_, count)| count).sum()
    }

    pub fn calls(&self, operation: &str) -> u64 {
        self.sim.calls().get(operation).copied().unwrap_or(0)
    }
}

thread_local! {
    static LOG: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// This test's log lines above debug that contain `text`.
pub fn logged(text: &str) -> Vec<String> {
    LOG.with_borrow(|log| log.iter().flatten().filter(|line| line.contains(text)).cloned().collect())
}

/// Each test runs on one thread, so a buffer for each thread keeps them apart.
fn capture_logs() {
    struct ToThread;
    impl io::Write for ToThread {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            LOG.with_borrow_mut(|log| {
                if let Some(log) = log {
                    log.push(String::from_utf8_lossy(line).into_owned());
                }
            });
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    LOG.set(Some(Vec::new()));
    let _ = tracing_subscriber::fmt().with_ansi(false).with_writer(|| ToThread).try_init();
}
