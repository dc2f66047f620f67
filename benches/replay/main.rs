//! The benchmarks that need no cluster, and the servers for those that do. Start it with `benches/run`.
//! `docs/performance.md` has the figures and the method.

#[path = "../../tests/support/mod.rs"]
mod support;

mod compare;
mod contention;
mod floor;
mod servers;
mod soak;
mod user_data;
mod waits;

use clap::{Parser, Subcommand};

use self::support::{
    aws_mock::AwsMock,
    replay::{Call, Recording, Scale, multiply_fleet, multiply_loop},
};

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    mode: Mode,
    #[arg(long, global = true, default_value_t = 200)]
    groups: usize,
    #[arg(long, global = true, default_value_t = 3_000)]
    managed: usize,
    #[arg(long, global = true, default_value_t = 2_000)]
    unmanaged: usize,
    /// Whose recorded loop to replay: 1.31 or 1.35
    #[arg(long, global = true, default_value = "1.35")]
    autoscaler: String,
    #[arg(long, global = true, default_value_t = 15)]
    loops: usize,
}

#[derive(Subcommand)]
enum Mode {
    /// Replay a recorded loop against the floor, this service, and the peer named by PEER_PROVIDER
    Replay,
    /// Measure this service alone, as for another fleet size
    Alone,
    /// Replay against a server that is running already. Its answers are not checked
    Against {
        /// HOST:PORT or unix:///path
        address: String,
        /// Its process id, for CPU and memory
        #[arg(long)]
        pid: Option<u32>,
    },
    /// Lookup latency when idle, and during refreshes and writes
    Contention,
    /// Churn, throttling and many clients
    Soak {
        #[arg(long, default_value_t = 30)]
        minutes: u32,
        #[arg(long, default_value_t = 64)]
        clients: usize,
    },
    /// How long 2,000 groups wait for their templates
    Templates,
    /// How soon a failed launch shows while 100 groups are short
    Failures,
    /// An increase and /healthz, while launch templates with and without large user data are loaded and renewed
    UserData,
    /// Serve the answers of the service at ORIGINAL from memory
    #[command(hide = true)]
    Floor { original: String, listen: String },
    /// Serve the fleet as AWS would, and print the address
    #[command(hide = true)]
    Aws,
}

pub struct Workload {
    pub fleet: asg_provider::testkit::sim::fixture::Fixture,
    pub calls: Vec<Call>,
}

impl Args {
    fn scale(&self) -> Scale {
        Scale { groups: self.groups, managed: self.managed, unmanaged: self.unmanaged }
    }

    fn workload(&self) -> Workload {
        let (Self { groups, managed, unmanaged, .. }, fleet) = (self, multiply_fleet(self.scale()));
        let calls = multiply_loop(&Recording::load(&self.autoscaler), &fleet, *unmanaged);
        println!(
            "{groups} groups, {managed} managed and {unmanaged} unmanaged nodes: {} calls a loop (autoscaler {})",
            calls.len(),
            self.autoscaler
        );
        Workload { fleet, calls }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    match &args.mode {
        Mode::Replay => {
            let workload = args.workload();
            compare::run(servers::all(&workload.fleet).await, &workload, args.loops).await;
        }
        Mode::Alone => {
            let workload = args.workload();
            compare::run(vec![servers::ours(&workload.fleet, &[]).await], &workload, args.loops).await;
        }
        Mode::Against { address, pid } => {
            compare::run(vec![servers::running(address, *pid).await], &args.workload(), args.loops).await;
        }
        Mode::Contention => contention::run(args.workload(), args.loops).await,
        Mode::Soak { minutes, clients } => soak::run(args.workload(), *minutes, *clients).await,
        Mode::Templates => waits::templates().await,
        Mode::Failures => waits::failures().await,
        Mode::UserData => user_data::run(args.groups).await,
        Mode::Floor { original, listen } => floor::serve(original.clone(), listen).await,
        Mode::Aws => {
            let aws = AwsMock::start(multiply_fleet(args.scale()), None).await;
            println!("{}", aws.url);
            std::future::pending::<()>().await;
        }
    }
}
