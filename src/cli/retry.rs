//! `asg-provider retry`

use std::path::PathBuf;

use anyhow::{Context, bail};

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
    let mut verdicts = stored.contents.clone();
    let (group, lifted) = (&args.group, verdicts.lift(&args.group));
    let others = verdicts.groups_with_a_halt().collect::<Vec<_>>().join(", ");
    let others = (!others.is_empty()).then(|| format!("an image stays halted where it has failed in: {others}"));
    let Some((at, halt)) = lifted else {
        let hint = others.map(|others| format!("; {others}")).unwrap_or_default();
        bail!("the namespace {} has no failed canary of {group}{hint}", api.namespace());
    };
    stored.write(&api, &verdicts).await.context("the halt cannot be lifted")?;
    let done = format!("lifted the halt of {group} from {at:.0}: {}", halt.cause);
    Ok(print(&Text::lines([done].into_iter().chain(others)))?)
}
