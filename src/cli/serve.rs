//! `asg-provider serve`

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::{info, level_filters::LevelFilter};

use super::{
    Switch, UsageError,
    cluster_args::ClusterArgs,
    drain_args::DrainArgs,
    fleet_args::{DEFAULT_STARTUP_TAINT, FleetArgs, OptionsArgs, parse_taint_key},
    reload,
    service::Service,
};
use crate::{
    app::App,
    cluster::{self, Initialize},
    console,
    controllers::disruption,
    grpc::{
        address::{self, Address},
        tls::{Tls, TlsFiles},
    },
    inventory,
    model::{duration, version::AutoscalerVersion},
    telemetry::{http, logs, metrics::Metrics},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve gRPC: HOST:PORT or unix:///path
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8086")]
    listen: Address,

    /// Where to serve /healthz, /readyz, /metrics, /status and --server
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8087", value_parser = address::parse_host_port)]
    http_listen: SocketAddr,

    /// Let clients beyond loopback see /status and use --server. They need no credentials
    #[arg(long, switch())]
    open_status: bool,

    /// How often to read the groups from AWS
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse_positive, allow_hyphen_values = true)]
    refresh_interval: Duration,

    /// How old the last good read may be before Refresh answers UNAVAILABLE
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration::parse_positive, allow_hyphen_values = true)]
    max_staleness: Duration,

    /// Keep scale-in protection on running instances
    #[arg(long, switch())]
    protect_instances: bool,

    /// Log each change and make none, and report each group's minimum as its target
    #[arg(long, switch())]
    pub(super) dry_run: bool,

    #[command(flatten)]
    options: OptionsArgs,

    /// The server's certificate chain, in PEM. All three TLS files are reloaded when they change
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_client_ca"])]
    tls_cert: Option<PathBuf>,

    /// The server's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The authorities whose clients may call, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Allow plaintext on an address other than loopback
    #[arg(long, switch())]
    insecure: bool,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// The least important lines to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,

    #[command(flatten)]
    fleet: FleetArgs,

    #[command(flatten)]
    cluster: ClusterArgs,

    /// Give new Nodes their group's labels and remove the start-up taint; by default where RBAC allows it. Implies --watch-nodes
    #[arg(long, override_switch(), help_heading = "Kubernetes")]
    initialize_nodes: Option<bool>,

    /// The start-up taint that --initialize-nodes removes
    #[arg(long, value_name = "KEY", default_value = DEFAULT_STARTUP_TAINT, value_parser = parse_taint_key, help_heading = "Kubernetes")]
    taint_to_remove: String,

    /// Follow later changes to a group's labels on its Nodes. Implies --initialize-nodes
    #[arg(long, switch(), help_heading = "Kubernetes")]
    sync_labels: bool,

    /// The autoscaler's version, such as 1.37, for when its calls and its Pod do not tell. What they show counts first
    #[arg(long, value_name = "VERSION", env = "AUTOSCALER_VERSION", help_heading = "Kubernetes")]
    autoscaler_version: Option<AutoscalerVersion>,

    #[command(flatten)]
    drain: DrainArgs,

    /// The pod that this process runs in; by default the host name, inside a cluster. A drain evicts it last
    #[arg(long, value_name = "NAME", env = "POD_NAME", help_heading = "Kubernetes")]
    pod_name: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (config, hangups) = (args.fleet.config_text()?, signal(SignalKind::hangup())?);
    let (settings, tls) = (args.inventory_settings(config.as_deref())?, args.tls()?);
    let format = match args.log_format {
        LogFormat::Text => logs::Format::Text,
        LogFormat::Json => logs::Format::Json,
    };
    logs::init(format, args.log_level);
    exit_on_panic();
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

    let has_a_policy = settings.templates.config.has_a_replace_policy() && !args.fleet.is_simulated();
    let connection = args.cluster.connect(&args.fleet, args.needs_a_cluster() || has_a_policy).await?;
    let metrics = Arc::new(Metrics::default());
    let aws = args.fleet.connect_to_write(metrics.aws.clone()).await?;
    let region = aws.cloud.describe.region().to_owned();
    let probes = TcpListener::bind(args.http_listen)
        .await
        .with_context(|| format!("--http-listen: cannot listen on {}", args.http_listen))?;
    let mut app = App::start(settings, args.options.policy(), aws, Arc::clone(&metrics));
    let service = Service::start(&app, &args.listen, tls).await?;
    let (listen, http_listen) = (service.address.to_string(), probes.local_addr()?.to_string());
    info!(listen, http_listen, region, version = env!("CARGO_PKG_VERSION"), dry_run = args.dry_run, "listening");

    if let Some(connection) = connection {
        let (nodes, drains) = args.cluster_settings(connection.pod_namespace());
        app.join(Arc::new(connection), nodes, drains);
    } else {
        info!("no cluster is watched, so an autoscaler of 1.36 or later buys again the nodes that it did not ask for");
    }
    let (served, console) = (app.inventory.clone(), console::routes::router(app.console(), args.open_status));
    tokio::spawn(async move { http::serve(probes, &served, &metrics, console).await });

    let settings_with = |text: &str| args.inventory_settings(Some(text)).map_err(|error| error.to_string());
    tokio::select! {
        () = reload::run(args.fleet.config.as_deref().zip(config), settings_with, &app.inventory, hangups) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("finishing the writes in flight, then exiting");
    service.stop(&app).await;
    Ok(())
}

/// A bug in a background task must restart the process, not leave it answering from facts that nobody renews.
fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
}

impl Args {
    fn needs_a_cluster(&self) -> bool {
        self.initialize() == Initialize::Always || self.fleet.label_balancing_sets == Some(true) || self.drain.drains()
    }

    fn initialize(&self) -> Initialize {
        match (self.sync_labels, self.initialize_nodes) {
            (true, _) | (_, Some(true)) => Initialize::Always,
            (false, None) => Initialize::WhereAllowed,
            (false, Some(false)) => Initialize::Never,
        }
    }

    fn cluster_settings(&self, namespace: &str) -> (cluster::Settings, disruption::Settings) {
        let host_name = || std::env::var("HOSTNAME").ok().filter(|_| self.cluster.access.kubeconfig.is_none());
        let own_pod = self.pod_name.clone().or_else(host_name).map(|name| format!("{namespace}/{name}"));
        let nodes = cluster::Settings {
            startup_taint: Some(self.taint_to_remove.clone()),
            initialize: self.initialize(),
            sync_labels: self.sync_labels,
            dry_run: self.dry_run,
            own_pod: own_pod.clone(),
        };
        let drains = disruption::Settings {
            queue: self.drain.interruption_queue.clone(),
            policy: self.drain.policy(),
            lease: self.drain.drain_lease.clone(),
            own_pod,
        };
        (nodes, drains)
    }

    pub(super) fn inventory_settings(&self, config: Option<&str>) -> Result<inventory::Settings, UsageError> {
        let Self { refresh_interval, max_staleness, dry_run, protect_instances, autoscaler_version, .. } = *self;
        if max_staleness <= refresh_interval {
            return Err(UsageError("--max-staleness must be longer than --refresh-interval".into()));
        }
        let mut settings = self.fleet.settings_with(config)?;
        settings.templates.startup_taints.push(self.taint_to_remove.clone());
        Ok(inventory::Settings {
            refresh_interval,
            max_staleness,
            dry_run,
            protect_instances,
            autoscaler_version,
            drains: self.drain.drains(),
            declines_draining: self.drain.drain_nodes == Some(false),
            ..settings
        })
    }

    fn tls(&self) -> Result<Option<Tls>, UsageError> {
        match (self.tls_cert.clone(), self.tls_key.clone(), self.tls_client_ca.clone()) {
            (Some(cert), Some(key), Some(client_ca)) => {
                Tls::load(TlsFiles { cert, key, client_ca }).map(Some).map_err(UsageError)
            }
            _ if self.listen.is_local() || self.insecure => Ok(None),
            _ => Err(UsageError(format!(
                "--listen: whoever reaches {} could terminate machines; give --tls-cert, --tls-key and --tls-client-ca, or --insecure",
                self.listen
            ))),
        }
    }
}
