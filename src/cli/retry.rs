//! `asg-provider retry`

use anyhow::{Context, bail};

use super::{
    cluster_args::AccessArgs,
    output::{Text, print},
};
use crate::{
    cluster::{Kubernetes, stored::Stored},
    rolling::verdict::Verdicts,
    saving::back_offs::BackOffs,
};

#[derive(clap::Args)]
pub struct Args {
    /// The Auto Scaling group whose canary or move has failed
    group: String,

    #[command(flatten)]
    access: AccessArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let api = args.access.open().await?;
    let group = &args.group;
    let (halt, others) = lift_the_halt(&api, group).await?;
    // At once, since the next write may fail.
    if let Some(done) = &halt {
        print(&Text::line(done))?;
    }
    let moves = lift_the_back_offs(&api, group).await?;
    if halt.is_none() && moves.is_empty() {
        let hint = others.map(|others| format!("; {others}")).unwrap_or_default();
        bail!("the namespace {} has no failed canary or move of {group}{hint}", api.namespace());
    }
    Ok(moves.iter().chain(&others).try_for_each(|line| print(&Text::line(line)))?)
}

/// Returns what it has done, and which halts remain.
async fn lift_the_halt(api: &dyn Kubernetes, group: &str) -> anyhow::Result<(Option<String>, Option<String>)> {
    let stored = Stored::<Verdicts>::read(api).await.context("the halts cannot be read")?;
    let mut verdicts = stored.contents.clone();
    let lifted = verdicts.lift(group);
    if lifted.is_some() {
        stored.write(api, &verdicts).await.context("the halt cannot be lifted")?;
    }
    let others = verdicts.groups_with_a_halt().collect::<Vec<_>>().join(", ");
    Ok((
        lifted.map(|(at, halt)| format!("lifted the halt of {group} from {at:.0}: {}", halt.cause)),
        (!others.is_empty()).then(|| format!("an image stays halted where it has failed in: {others}")),
    ))
}

async fn lift_the_back_offs(api: &dyn Kubernetes, group: &str) -> anyhow::Result<Vec<String>> {
    let stored = Stored::<BackOffs>::read(api).await.context("the failed moves cannot be read")?;
    let mut back_offs = stored.contents.clone();
    let lifted = back_offs.lift(group);
    if !lifted.is_empty() {
        stored.write(api, &back_offs).await.context("the failed moves cannot be forgotten")?;
    }
    Ok(lifted.into_iter().map(|why| format!("forgot a failed move of {group}: {why}")).collect())
}
