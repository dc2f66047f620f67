//! Replays the real autoscaler's recorded loop against servers in processes of their own.
//! `docs/performance.md` has the figures and the method.

#[path = "../../tests/support/mod.rs"]
mod support;

mod compare;
mod contention;
mod floor;
mod servers;
mod soak;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use self::support::replay::{Call, Recording, Scale, multiply_fleet, multiply_loop};

#[derive(Parser)]
struct Args {
    #[command(subcommand)]
    mode: Option<Mode>,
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
    /// Write the comparison as an SVG chart
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

/// With none: compare the floor, this service, and the peer named by PEER_PROVIDER.
#[derive(Subcommand)]
enum Mode {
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
    #[command(hide = true)]
    Floor,
}

pub struct Workload {
    pub fleet: asg_provider::testkit::sim::fixture::Fixture,
    pub calls: Vec<Call>,
}

impl Args {
    fn workload(&self) -> Workload {
        let Self { groups, managed, unmanaged, .. } = *self;
        let fleet = multiply_fleet(Scale { groups, managed, unmanaged });
        let calls = multiply_loop(&Recording::load(&self.autoscaler), &fleet, unmanaged);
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
        None => {
            let workload = args.workload();
            let results = compare::run(servers::all(&workload.fleet).await, &workload, args.loops).await;
            if let Some(path) = &args.chart {
                std::fs::write(path, compare::chart(&results)).unwrap();
            }
        }
        Some(Mode::Alone) => {
            let workload = args.workload();
            compare::run(vec![servers::ours(&workload.fleet, &[]).await], &workload, args.loops).await;
        }
        Some(Mode::Against { address, pid }) => {
            compare::run(vec![servers::running(address, *pid).await], &args.workload(), args.loops).await;
        }
        Some(Mode::Contention) => contention::run(args.workload(), args.loops).await,
        Some(Mode::Soak { minutes, clients }) => soak::run(args.workload(), *minutes, *clients).await,
        Some(Mode::Floor) => floor::serve().await,
    }
}
