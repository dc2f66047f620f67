//! `asg-provider explain`

use std::sync::Arc;

use anyhow::Context;

use super::{
    UsageError,
    fleet_args::QueryArgs,
    history,
    output::{Text, table},
    server::ServerArgs,
};
use crate::{
    cluster::workloads::Workloads,
    console::{
        Console,
        explain::{self, Answer},
        pod,
    },
    model::provider_id::ProviderId,
};

#[derive(clap::Args)]
pub struct Args {
    /// A Node's name, its spec.providerID, an instance id, or a pod as NAMESPACE/POD
    #[arg(value_name = "NODE_OR_POD")]
    subject: String,

    #[command(flatten)]
    remote: ServerArgs,

    #[command(flatten)]
    query: QueryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(name) = pod::name_in(args.subject.trim()) {
        return explain_pod(name, &args).await;
    }
    let node = args.subject.trim().trim_start_matches("node/");
    let answer = match args.remote.server {
        Some(server) => {
            server.get_with_history("explain", &[("node", node)], |answer: &Answer| &answer.history).await?
        }
        None => ask_aws(node, &args.query).await?,
    };
    args.query.output.print(&answer, || {
        let verdict = Text::line(&match &answer.group {
            Some(group) => format!("managed by group {group}: {}", answer.reason),
            None => format!("{}: {}", answer.verdict, answer.reason),
        });
        let events = &answer.history.events;
        if events.is_empty() { verdict } else { Text::sections([verdict, history::as_table(events)]) }
    })
}

async fn explain_pod(name: &str, Args { remote, query, .. }: &Args) -> anyhow::Result<()> {
    let answer: pod::Answer = if let Some(server) = remote.server {
        server.get("explain", &[("pod", name)]).await?
    } else {
        let no_cluster = || UsageError("to look up a pod, give --server or --kubeconfig".to_owned());
        let (connection, inventory) =
            (query.connect_to_the_cluster().await?.ok_or_else(no_cluster)?, query.load().await?);
        inventory.lister.read_launches_once().await;
        let workloads = Workloads::read_once(&connection).await.context("the Nodes and pods cannot be listed")?;
        let console = Console { workloads: Some(Arc::new(workloads)), ..Console::of(inventory) };
        console.explain_pod(name).await.map_err(anyhow::Error::msg)?
    };
    query.output.print(&answer, || {
        let verdict = Text::line(&format!("{}: {}", answer.verdict, answer.reason));
        let cells = answer.groups.iter().map(|line| [&line.group, &line.verdict, &line.reason].map(String::clone));
        if answer.groups.is_empty() {
            verdict
        } else {
            Text::sections([verdict, table(["GROUP", "VERDICT", "BECAUSE"], cells)])
        }
    })
}

async fn ask_aws(node: &str, query: &QueryArgs) -> anyhow::Result<Answer> {
    let is_a_name = explain::is_a_name(node);
    if !is_a_name && ProviderId::parse(node) == ProviderId::Foreign {
        return Ok(explain::foreign(node));
    }
    let needs_a_cluster = is_a_name && explain::instance_in_name(node).is_none();
    let cluster = if needs_a_cluster { query.connect_to_the_cluster().await? } else { None };
    if needs_a_cluster && cluster.is_none() {
        return Ok(explain::unknown_name(node, "to look up a Node's name, give --server or --kubeconfig"));
    }
    let mut console = Console::of(query.load().await?);
    if let Some(connection) = cluster {
        console.nodes = Some(Arc::new(connection));
    }
    console.explain(node, None).await.map_err(anyhow::Error::msg)
}
