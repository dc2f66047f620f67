//! `asg-provider record`

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;

use super::{
    UsageError,
    fleet_args::FleetArgs,
    output::{Progress, Text, print, warn},
};
use crate::{
    ports::cloud::Cloud,
    sim::{
        fixture,
        recorder::{AccountMask, Recorder},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write fleet.json into. An existing recording is never replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// Where the recording comes from, in words, to be kept in it
    #[arg(long, value_name = "TEXT", default_value = "asg-provider record")]
    source: String,

    #[command(flatten)]
    fleet: FleetArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (settings, path) = (args.fleet.settings()?, args.out.join(fixture::FILE_NAME));
    if path.exists() {
        return Err(UsageError(format!("--out: {} exists already", path.display())).into());
    }
    let progress = Progress::start("recording");
    let cloud = args.fleet.connect().await?;
    let recorder = Arc::new(Recorder::new(cloud.describe));
    let inventory = args.fleet.inventory(settings, Cloud { describe: recorder.clone(), ..cloud });
    inventory.lister.sync_once().await.context("the groups cannot be read")?;
    tokio::join!(inventory.lister.read_launches_once(), inventory.prices.load());
    drop(progress);

    let (mut fixture, gaps) = recorder.finish();
    fixture.source = args.source;
    for entry in &mut fixture.launch_specs {
        if let Some(whole) = args.fleet.user_data.reading_of(&entry.source).and_then(|reading| reading.spec()) {
            entry.spec = Arc::unwrap_or_clone(whole);
        }
    }
    for view in inventory.groups.present() {
        fixture
            .launch_failures
            .extend(view.launch_failure().map(|failure| (view.name().to_owned(), failure.message.to_string())));
        fixture.groups.push((*view.group).clone());
    }
    let json = serde_json::to_string_pretty(&AccountMask::default().apply(serde_json::to_value(&fixture)?))?;
    let written = std::fs::create_dir_all(&args.out).and_then(|()| std::fs::write(&path, json + "\n"));
    written.with_context(|| format!("--out: cannot write {}", path.display()))?;

    for gap in gaps {
        warn(&format!("left out of the recording: {gap}"));
    }
    Ok(print(&Text::line(&format!("recorded {} groups in {}", fixture.groups.len(), path.display())))?)
}
