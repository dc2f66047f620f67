//! The flags that say which fleet is meant, shared by every command that reads one.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use clap::ValueEnum;

use super::{
    Switch, UsageError,
    cluster_args::ClusterArgs,
    output::{Format, Progress, warn},
    reload,
};
use crate::{
    app,
    aws::{Aws, cloud_config::CloudConfig},
    cluster::{self, Connection},
    grpc::options::Policy,
    inventory::{self, Inventory},
    model::{
        discovery::{Discovery, NamedGroup, TagRule},
        duration,
        well_known::CLUSTER_API_TAINT,
    },
    pacing::metrics::CallMetrics,
    ports::cloud::Cloud,
    sim::{Sim, fixture::Fixture},
    template::{self, Mode, balancing, config::Config, syntax},
    text_file,
    user_data::UserData,
};

pub const DEFAULT_STARTUP_TAINT: &str = CLUSTER_API_TAINT;
/// How often the simulated AWS takes a step.
pub const SIMULATED_PACE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(next_help_heading = "Fleet")]
pub struct FleetArgs {
    /// Manage the groups that carry all these tags. Repeated flags narrow
    #[arg(long, value_name = "asg:tag=KEY[=VALUE],...")]
    node_group_auto_discovery: Vec<TagRule>,

    /// Manage this group, within these limits and its own. Repeatable
    #[arg(long, value_name = "MIN:MAX:NAME", allow_hyphen_values = true)]
    nodes: Vec<NamedGroup>,

    /// Leave alone a discovered group whose ownership tags name only another cluster
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_name: Option<String>,

    /// A YAML file of discovery rules and per-group settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The built-in provider's file of service endpoint overrides
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,

    /// Take instance types from the built-in table, and never ask EC2 for them
    #[arg(long, switch())]
    aws_use_static_instance_list: bool,

    /// Whose figures and labels templates carry
    #[arg(long, value_name = "MODE", default_value = "accurate")]
    templates: TemplatesFlag,

    /// A taint to keep out of templates. Repeatable
    #[arg(long, value_name = "KEY", default_value = DEFAULT_STARTUP_TAINT, value_parser = parse_taint_key)]
    startup_taint: Vec<String>,

    /// Give templates and Nodes the label asg-provider/balancing-set, for the autoscaler's --balancing-label; by default if a sidecar's autoscaler has that flag. In serve, implies --watch-nodes
    #[arg(long, override_switch())]
    pub label_balancing_sets: Option<bool>,

    /// A declared label that does not keep two groups out of one balancing set. Repeatable
    #[arg(long, value_name = "KEY", requires = "label_balancing_sets", value_parser = parse_label_key)]
    balancing_ignore_label: Vec<String>,

    /// How long after a failed launch the groups that have nothing else to launch report no room. 0 turns it off
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration::parse, allow_hyphen_values = true)]
    shortage_memory: Duration,

    /// Use a recording or fixture in place of AWS. With no discovery flag, all its groups are managed
    #[arg(long, value_name = "FIXTURE")]
    simulate: Option<PathBuf>,

    /// No flag: AWS's client fills it, and the inventory reads it.
    #[arg(skip)]
    pub user_data: Arc<UserData>,
}

/// The flags of the commands that only look.
#[derive(clap::Args)]
pub struct QueryArgs {
    /// The form of the answer
    #[arg(long, short, value_name = "FORMAT", default_value = "table")]
    pub output: Format,

    #[command(flatten)]
    pub fleet: FleetArgs,

    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum TemplatesFlag {
    Accurate,
    Builtin,
}

#[derive(Clone, Copy, ValueEnum)]
enum OptionsFlag {
    Send,
    Withhold,
}

#[derive(clap::Args)]
pub struct OptionsArgs {
    /// Whether a group's option tags reach the autoscaler, some versions of which then lose another setting
    #[arg(long, value_name = "POLICY", default_value = "send")]
    group_options: OptionsFlag,
}

impl OptionsArgs {
    pub fn policy(&self) -> Policy {
        match self.group_options {
            OptionsFlag::Send => Policy::Send,
            OptionsFlag::Withhold => Policy::Withhold,
        }
    }
}

impl FleetArgs {
    pub fn settings(&self) -> Result<inventory::Settings, UsageError> {
        self.settings_with(self.config_text()?.as_deref())
    }

    pub fn is_simulated(&self) -> bool {
        self.simulate.is_some()
    }

    pub fn config_text(&self) -> Result<Option<String>, UsageError> {
        self.config.as_deref().map(reload::read).transpose().map_err(blame("--config"))
    }

    /// With this text in the config file.
    pub fn settings_with(&self, config: Option<&str>) -> Result<inventory::Settings, UsageError> {
        let path = self.config.clone().unwrap_or_default();
        let in_the_file = |cause| UsageError(format!("--config: {}: {cause}", path.display()));
        self.settings_of(config.map(Config::parse).transpose().map_err(in_the_file)?.unwrap_or_default())
    }

    pub fn settings_of(&self, config: Config) -> Result<inventory::Settings, UsageError> {
        let mut discovery = Discovery::from_flags(&self.node_group_auto_discovery, &self.nodes);
        discovery.rules.extend(config.discovery_rules());
        discovery.cluster_name.clone_from(&self.cluster_name);
        match (discovery.is_empty(), &self.simulate) {
            (false, _) => {}
            (true, Some(_)) => discovery.rules.push(TagRule::default()),
            (true, None) => {
                return Err(UsageError(
                    "give --node-group-auto-discovery or --nodes, or a discovery rule in --config".into(),
                ));
            }
        }
        let mode = match self.templates {
            TemplatesFlag::Accurate => Mode::Accurate,
            TemplatesFlag::Builtin => Mode::Builtin,
        };
        let balancing = (self.label_balancing_sets == Some(true))
            .then(|| balancing::Rules { ignored: self.balancing_ignore_label.clone() });
        Ok(inventory::Settings {
            templates: template::Settings {
                mode,
                config,
                startup_taints: self.startup_taint.clone(),
                balancing,
                knows_every_gpu: false,
            },
            follows_balancing_flags: self.label_balancing_sets.is_none(),
            shortage_memory: self.shortage_memory,
            static_instance_list: self.aws_use_static_instance_list,
            ..inventory::Settings::new(discovery)
        })
    }

    /// Over a cloud from [`Self::connect`].
    pub fn inventory(&self, settings: inventory::Settings, cloud: Cloud) -> Inventory {
        Inventory::new(settings, cloud, Arc::clone(&self.user_data))
    }

    /// For a command that only looks.
    pub async fn connect(&self) -> anyhow::Result<Cloud> {
        Ok(self.connect_to_write(CallMetrics::default()).await?.cloud)
    }

    pub async fn connect_to_write(&self, metrics: CallMetrics) -> anyhow::Result<app::Aws> {
        let overrides = self
            .cloud_config
            .as_deref()
            .map(|path| text_file::parse(path, text_file::SETTINGS_MIB, CloudConfig::parse))
            .transpose();
        let overrides = overrides.map_err(blame("--cloud-config"))?.unwrap_or_default();
        if let Some(path) = &self.simulate {
            let sim = Sim::new(Fixture::load(path).map_err(blame("--simulate"))?, Some(SIMULATED_PACE));
            return Ok(app::Aws { cloud: Cloud::of(sim.clone()), writes: sim, user_data: Arc::clone(&self.user_data) });
        }
        let aws = Arc::new(Aws::connect(&overrides, metrics, Arc::clone(&self.user_data)).await?);
        let cloud = Cloud::of(aws.clone());
        let cloud = Cloud { findings: overrides.findings(cloud.describe.region()), ..cloud };
        Ok(app::Aws { cloud, writes: aws, user_data: Arc::clone(&self.user_data) })
    }
}

impl QueryArgs {
    /// Reads the fleet once.
    pub async fn load(&self) -> anyhow::Result<Inventory> {
        let settings = self.fleet.settings()?;
        let _progress = Progress::start("reading groups and what they launch");
        let cloud = self.fleet.connect().await?;
        let inventory = self.fleet.inventory(settings, cloud);
        inventory.lister.sync_once().await.context("the groups cannot be read")?;
        self.add_learned_sizes(&inventory).await?;
        Ok(inventory)
    }

    pub async fn add_learned_sizes(&self, inventory: &Inventory) -> anyhow::Result<()> {
        let Some(connection) = self.connect_to_the_cluster().await? else { return Ok(()) };
        match cluster::load_sizes(&connection, inventory).await {
            Err(cause) if self.cluster.watch_nodes.is_none() => warn(&format!("what was learned is left out: {cause}")),
            answer => answer.map_err(anyhow::Error::msg)?,
        }
        Ok(())
    }

    pub async fn connect_to_the_cluster(&self) -> Result<Option<Connection>, UsageError> {
        self.cluster.connect(&self.fleet, false).await
    }
}

pub fn blame(flag: &'static str) -> impl Fn(String) -> UsageError {
    move |cause| UsageError(format!("{flag}: {cause}"))
}

/// People paste the whole taint, so a value and an effect are passed over.
pub fn parse_taint_key(text: &str) -> Result<String, String> {
    parse_label_key(text.split(['=', ':']).next().unwrap_or(text))
}

fn parse_label_key(key: &str) -> Result<String, String> {
    syntax::check_key(key).map(|()| key.to_owned())
}
