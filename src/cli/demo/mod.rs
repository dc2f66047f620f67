//! `asg-provider demo`: the real service over the simulated AWS, called over loopback as the autoscaler would.

mod canary;
mod reclaim;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use prost::Message;
use tonic::{Request, Status, service::interceptor::InterceptedService, transport::Channel};

use self::reclaim::Reclaim;
use super::{
    fleet_args::SIMULATED_PACE,
    output::{Text, print, table},
    service::Service,
};
use crate::{
    app::{App, Aws},
    grpc::{
        options::Policy,
        wire::{self, cloud_provider_client::CloudProviderClient, instance_status::InstanceState},
    },
    inventory,
    model::discovery::Discovery,
    ports::cloud::Cloud,
    sim::{Sim, fixture::Fixture},
};

const FLEET: &str = include_str!("../../../fixtures/demo.json");
const AUTOSCALERS_DEADLINE: Duration = Duration::from_secs(5);
const POLL_EVERY: Duration = Duration::from_millis(100);
const MAX_POLLS: usize = 200;

pub async fn run() -> anyhow::Result<()> {
    let sim = Sim::new(Fixture::parse(FLEET).map_err(anyhow::Error::msg)?, Some(SIMULATED_PACE));
    let rule = "asg:tag=k8s.io/cluster-autoscaler/enabled".parse().map_err(anyhow::Error::msg)?;
    let settings =
        inventory::Settings { drains: true, ..inventory::Settings::new(Discovery::from_flags(&[rule], &[])) };
    let aws = Aws { cloud: Cloud::of(sim.clone()), writes: sim.clone(), user_data: Arc::default() };
    let mut app = App::start(settings, Policy::Send, aws, Arc::default());
    let service = Service::start(&app, &"127.0.0.1:0".parse().map_err(anyhow::Error::msg)?, None).await?;
    let reclaim = Reclaim::prepare(sim, &mut app);
    print(&Text::line(&format!(
        "Serving a simulated fleet on {}, and calling it as cluster-autoscaler would.",
        service.address
    )))?;

    let channel = Channel::from_shared(format!("http://{}", service.address))?.connect().await?;
    let mut autoscaler = Caller(CloudProviderClient::with_interceptor(channel, with_deadline));
    autoscaler.list_groups("Which groups are there?").await?;
    let member = autoscaler.instances("web").await?.into_iter().next().context("group web is empty")?.id;
    autoscaler.look_up_nodes(&member).await?;
    autoscaler.show_template("batch-arm").await?;
    autoscaler.scale_up("batch-arm").await?;
    autoscaler.scale_down("web", member).await?;
    autoscaler.fail_to_launch("gpu-spot").await?;
    autoscaler
        .list_groups("Its sibling gpu-spot-2 has the same spot pool, so it is out of capacity before anyone tries it")
        .await?;
    reclaim.play("jobs-spot").await?;
    autoscaler.show("The group ends the size that it began", "jobs-spot").await?;
    tokio::task::spawn_blocking(canary::play).await?
}

type Interceptor = fn(Request<()>) -> Result<Request<()>, Status>;

struct Caller(CloudProviderClient<InterceptedService<Channel, Interceptor>>);

#[allow(clippy::unnecessary_wraps, reason = "tonic asks for this signature")]
fn with_deadline(mut request: Request<()>) -> Result<Request<()>, Status> {
    request.set_timeout(AUTOSCALERS_DEADLINE);
    Ok(request)
}

fn section(title: &str, body: Text) -> anyhow::Result<()> {
    Ok(print(&body.under(title))?)
}

impl Caller {
    async fn list_groups(&mut self, title: &str) -> anyhow::Result<()> {
        self.0.refresh(wire::RefreshRequest {}).await?;
        let mut rows = Vec::new();
        for group in self.0.node_groups(wire::NodeGroupsRequest {}).await?.into_inner().node_groups {
            let target = self.target(&group.id).await?;
            rows.push([group.id, group.min_size.to_string(), group.max_size.to_string(), target.to_string()]);
        }
        section(title, table(["GROUP", "MIN", "MAX", "TARGET"], rows))
    }

    async fn look_up_nodes(&mut self, member: &str) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for (kind, provider_id) in [
            ("member", member),
            ("Fargate", "aws:///us-east-1b/5f2c/fargate-ip-10-0-2-7.ec2.internal"),
            ("Karpenter", "aws:///us-east-1c/i-0c0ffee0c0ffee001"),
        ] {
            let node = Some(wire::NodeIdentity { provider_id: provider_id.to_owned(), name: kind.to_owned() });
            let group = self
                .0
                .node_group_for_node(wire::LookupRequest { node })
                .await?
                .into_inner()
                .node_group
                .unwrap_or_default();
            let answer =
                if group.id.is_empty() { "no group: skipped".to_owned() } else { format!("group {}", group.id) };
            rows.push([kind.to_owned(), provider_id.to_owned(), answer]);
        }
        section("Whose node is this?", table(["NODE", "PROVIDER ID", "ANSWER"], rows))
    }

    async fn show_template(&mut self, group: &str) -> anyhow::Result<()> {
        let answer =
            self.0.node_group_template_node_info(wire::NodeGroupTemplateNodeInfoRequest { id: group.into() }).await?;
        let status = wire::kubernetes::Node::decode(answer.into_inner().node_bytes)?.status.unwrap_or_default();
        let rows = status.allocatable.into_iter().map(|(name, amount)| [name, amount.text]);
        section(
            &format!("What would a node of the empty group {group} offer?"),
            table(["RESOURCE", "ALLOCATABLE"], rows),
        )
    }

    async fn scale_up(&mut self, group: &str) -> anyhow::Result<()> {
        self.0.node_group_increase_size(wire::NodeGroupIncreaseSizeRequest { id: group.into(), delta: 2 }).await?;
        self.show(&format!("Scale {group} up by 2"), group).await?;
        self.wait_until(group, |status| status.instance_state() == InstanceState::InstanceRunning).await?;
        self.show("AWS has launched them", group).await
    }

    async fn scale_down(&mut self, group: &str, provider_id: String) -> anyhow::Result<()> {
        for title in
            [format!("Scale {group} down by one named node"), "The same request again changes nothing".to_owned()]
        {
            self.delete(group, [provider_id.clone()]).await?;
            self.show(&title, group).await?;
        }
        Ok(())
    }

    async fn fail_to_launch(&mut self, group: &str) -> anyhow::Result<()> {
        self.0.node_group_increase_size(wire::NodeGroupIncreaseSizeRequest { id: group.into(), delta: 1 }).await?;
        self.wait_until(group, |status| status.error_info.is_some()).await?;
        self.show(&format!("Scale {group} up by 1, and AWS fails to launch it"), group).await?;
        let failed = self.instances(group).await?;
        self.delete(group, failed.into_iter().map(|instance| instance.id)).await?;
        self.show("The autoscaler deletes the placeholder, and can try another group", group).await
    }

    async fn delete(&mut self, group: &str, ids: impl IntoIterator<Item = String>) -> anyhow::Result<()> {
        let nodes =
            ids.into_iter().map(|provider_id| wire::ExternalGrpcNode { provider_id, ..Default::default() }).collect();
        self.0.node_group_delete_nodes(wire::NodeGroupDeleteNodesRequest { id: group.into(), nodes }).await?;
        Ok(())
    }

    async fn wait_until(&mut self, group: &str, holds: impl Fn(&wire::InstanceStatus) -> bool) -> anyhow::Result<()> {
        for _ in 0..MAX_POLLS {
            if self.instances(group).await?.iter().all(|instance| instance.status.as_ref().is_some_and(&holds)) {
                return Ok(());
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
        bail!("group {group} did not get there in time")
    }

    async fn show(&mut self, title: &str, group: &str) -> anyhow::Result<()> {
        let mut lines = vec![format!("target: {}", self.target(group).await?)];
        for instance in self.instances(group).await? {
            let status = instance.status.unwrap_or_default();
            let state = status.instance_state().as_str_name().trim_start_matches("instance").to_lowercase();
            lines.push(format!("{state:8}  {}", instance.id));
            lines.extend(
                status.error_info.map(|error| format!("{:8}  error {}: {}", "", error.error_code, error.error_message)),
            );
        }
        section(title, Text::lines(lines))
    }

    async fn target(&mut self, group: &str) -> anyhow::Result<i32> {
        Ok(self
            .0
            .node_group_target_size(wire::NodeGroupTargetSizeRequest { id: group.into() })
            .await?
            .into_inner()
            .target_size)
    }

    async fn instances(&mut self, group: &str) -> anyhow::Result<Vec<wire::Instance>> {
        Ok(self.0.node_group_nodes(wire::NodeGroupNodesRequest { id: group.into() }).await?.into_inner().instances)
    }
}
