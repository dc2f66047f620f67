//! `asg-provider instance-types`

use std::sync::Arc;

use anyhow::ensure;

use super::output::{Progress, Text, print};
use crate::{
    aws::{Aws, cloud_config::CloudConfig},
    model::static_types,
    pacing::metrics::CallMetrics,
    ports::cloud::Describe,
    telemetry::logs::printable,
};

pub async fn run() -> anyhow::Result<()> {
    let progress = Progress::start("listing instance types");
    let mut types = Aws::connect(&CloudConfig::default(), CallMetrics::default(), Arc::default())
        .await?
        .instance_types(None)
        .await?;
    drop(progress);
    ensure!(!types.is_empty(), "EC2 listed no instance types");
    // The table has no escapes of its own.
    for listed in &mut types {
        listed.name = printable(&listed.name);
    }
    Ok(print(&Text::file(static_types::render(types)))?)
}
