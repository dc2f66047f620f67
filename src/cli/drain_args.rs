//! The flags for draining, which `serve` and `doctor` share.

use std::time::Duration;

use jiff::SignedDuration;

use super::Switch;
use crate::{
    disruption::context::{DEFAULT_NAME, Policy},
    model::duration,
};

/// The longest that AWS lets a hook hold an instance.
const MOST_HOLD: Duration = Duration::from_hours(48);
/// The last 30 s are for deleting pods.
const LEAST_HOLD: Duration = Duration::from_secs(45);

#[derive(clap::Args)]
#[command(next_help_heading = "Draining")]
pub struct DrainArgs {
    /// Replace and drain the nodes that AWS is going to take. In serve, implies --watch-nodes. As false, it silences the finding NoDrainer
    #[arg(long, override_switch())]
    pub drain_nodes: Option<bool>,

    /// An SQS queue of interruption notices, to read beside the polls
    #[arg(long, value_name = "URL", requires = "drain_nodes", value_parser = parse_url)]
    pub interruption_queue: Option<String>,

    /// A lifecycle hook to keep alive and complete. Repeatable
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, requires = "drain_nodes", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    lifecycle_hook: Vec<String>,

    /// How long a hook is kept alive for a drain, before its pods are deleted; by default as long as AWS allows
    #[arg(long, value_name = "DURATION", requires = "drain_nodes", value_parser = parse_hold, allow_hyphen_values = true)]
    max_drain_time: Option<SignedDuration>,

    /// The Lease that says which replica drains
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME)]
    pub drain_lease: String,
}

impl DrainArgs {
    pub fn drains(&self) -> bool {
        self.drain_nodes == Some(true)
    }

    pub fn policy(&self) -> Policy {
        let mut hooks = self.lifecycle_hook.clone();
        hooks.sort_unstable();
        hooks.dedup();
        Policy { hooks, max_drain_time: self.max_drain_time }
    }
}

fn parse_url(text: &str) -> Result<String, String> {
    let is_url = text.parse::<http::Uri>().is_ok_and(|url| url.scheme().is_some() && url.path().len() > 1);
    is_url.then(|| text.to_owned()).ok_or_else(|| "it must be the queue's URL, not its name or ARN".into())
}

fn parse_hold(text: &str) -> Result<SignedDuration, String> {
    let hold = Some(duration::parse(text)?).filter(|hold| (LEAST_HOLD..=MOST_HOLD).contains(hold));
    hold.and_then(|hold| hold.try_into().ok()).ok_or_else(|| "it must be from 45s to 48h".into())
}
