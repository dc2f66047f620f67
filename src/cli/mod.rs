//! The command line. One file a subcommand.

mod cleanup;
mod cluster_args;
mod config_changes;
mod demo;
mod doctor;
mod drain_args;
mod explain;
mod fleet_args;
mod groups;
mod helm_values;
mod history;
mod instance_types;
mod output;
mod permissions;
mod plan;
mod record;
mod reload;
mod retry;
mod serve;
mod server;
mod service;
mod template;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(name = "asg-provider", version, about)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve cluster-autoscaler's externalgrpc provider
    Serve(Box<serve::Args>),
    /// Run the service over a simulated fleet, and call it as the autoscaler would
    Demo,
    /// List each group's limits, counts, type, price, cost and state
    Groups(groups::Args),
    /// List each node that is outdated or otherwise due to be replaced, or that could be cheaper, and what it waits for
    Plan(plan::Args),
    /// Try one group's halted roll or failed moves again
    Retry(retry::Args),
    /// Show the Node that the autoscaler will see for a group, and where each value came from
    Template(template::Args),
    /// Say which group a node is in, why it is skipped, or why it has gone; or why a pod waits
    Explain(explain::Args),
    /// List what a running service, AWS and other writers have done, and why
    History(history::Args),
    /// Check credentials, permissions and every group; exit 1 on an error
    Doctor(doctor::Args),
    /// Add asg-provider to the values of a release of cluster-autoscaler's Helm chart
    HelmValues(helm_values::Args),
    /// Take off what asg-provider has put on Nodes and groups; without --yes, only list it
    Cleanup(cleanup::Args),
    /// Save what AWS answers for a fleet, for --simulate
    Record(record::Args),
    /// Print the table of instance types behind --aws-use-static-instance-list, from EC2
    InstanceTypes,
}

/// A mistake in a flag, or in a file that a flag names. Exits 2, as clap's own errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

/// Runs the `asg-provider` command with this process's arguments.
#[must_use]
pub fn run() -> ExitCode {
    let command = Cli::parse().command;
    // All AWS and Kubernetes work shares this thread. The gRPC server and the reading of user data have their own.
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(anyhow::Error::from).and_then(
            |runtime| {
                let result = runtime.block_on(Box::pin(command.run()));
                // A name lookup that hangs must not hold up the exit.
                runtime.shutdown_background();
                result
            },
        );
    result.unwrap_or_else(|error| {
        output::report(&error);
        ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
    })
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Serve(args) => serve::run(*args).await?,
            Self::Demo => demo::run().await?,
            Self::Groups(args) => groups::run(args).await?,
            Self::Plan(args) => plan::run(args).await?,
            Self::Retry(args) => retry::run(args).await?,
            Self::Template(args) => template::run(args).await?,
            Self::Explain(args) => explain::run(args).await?,
            Self::History(args) => history::run(args).await?,
            Self::HelmValues(args) => helm_values::run(&args)?,
            Self::Doctor(args) => return doctor::run(args).await,
            Self::Cleanup(args) => return cleanup::run(args).await,
            Self::Record(args) => record::run(args).await?,
            Self::InstanceTypes => instance_types::run().await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Lets a switch be written as Go programs take it: `--flag` or `--flag=false`.
trait Switch {
    fn switch(self) -> Self;
    /// For one that the service decides by itself unless it is given.
    fn override_switch(self) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self) -> Self {
        self.override_switch().default_value("false")
    }

    fn override_switch(self) -> Self {
        self.action(clap::ArgAction::Set)
            .required(false)
            .num_args(0..=1)
            .require_equals(true)
            .value_name("BOOL")
            .default_missing_value("true")
            .hide_default_value(true)
            .hide_possible_values(true)
            .value_parser(clap::builder::BoolishValueParser::new())
    }
}
