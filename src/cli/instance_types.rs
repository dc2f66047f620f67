//! `asg-provider instance-types`

use anyhow::ensure;

use super::output::{Progress, print};
use crate::{
    aws::{Aws, cloud_config::CloudConfig},
    fleet::cloud::Describe,
    inventory::static_types,
    pacing::metrics::CallMetrics,
};

pub async fn run() -> anyhow::Result<()> {
    let progress = Progress::start("listing instance types");
    let types = Aws::connect(&CloudConfig::default(), CallMetrics::default()).await?.instance_types(None).await?;
    drop(progress);
    ensure!(!types.is_empty(), "EC2 listed no instance types");
    Ok(print(&static_types::render(types))?)
}
