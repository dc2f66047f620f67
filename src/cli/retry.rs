//! `asg-provider retry`

use std::path::PathBuf;

use anyhow::{Context, anyhow};

use super::{
    UsageError,
    output::{Text, print},
};
use crate::{
    cluster::{Connection, Kubernetes, stored::Stored},
    rolling::verdict::Verdicts,
};

#[derive(clap::Args)]
pub struct Args {
    /// The Auto Scaling group whose canary has failed
    group: String,

    /// How to reach the cluster, if not from inside it
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Where our ConfigMaps, Lease and Events live; by default the pod's or the kubeconfig's namespace
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let api = Connection::open(args.kubeconfig.as_deref(), args.namespace).await.map_err(UsageError)?;
    let stored = Stored::<Verdicts>::read(&api).await.context("the halts cannot be read")?;
    let mut verdicts = stored.groups.clone();
    let halt = verdicts.lift(&args.group).map_err(|cause| anyhow!("in the namespace {}, {cause}", api.namespace()))?;
    stored.write(&api, &verdicts).await.context("the halt cannot be lifted")?;
    Ok(print(&Text::lines([format!("{} will try another canary. It was halted: {}", args.group, halt.cause)]))?)
}
