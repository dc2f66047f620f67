//! The Kubernetes side. Its types are the only ones of kube's.
//!
//! ```text
//! NodeWatch ──> Store ──> Survey ─┬─> the groups' members
//!     │                           ├─> Learner ──> StaticPods; both teach Lessons <──> StoredSizes
//!     └───────────────────────────┴─> Initializer ─┬─> Labeller
//!                                                  └─> EventPoster <── Announcer
//! pods, volumes, budgets ──> Workloads ──> snapshots, with the Store's Nodes, for `saving`
//! ```
//!
//! Each owner keeps its own state, and reaches the cluster only through [`Kubernetes`].

mod addresses;
mod announcer;
mod api;
mod connection;
mod events;
mod facts;
mod host;
mod initializer;
mod interner;
mod labeller;
mod learner;
mod lessons;
pub mod marks;
mod node;
mod node_state;
mod own_pod;
pub mod owner;
pub mod patch;
pub mod pod;
mod portraits;
pub mod priorities;
mod reflector;
pub mod review;
mod roster;
mod shield;
mod static_pods;
mod store;
pub mod stored;
mod stored_format;
mod stored_sizes;
mod survey;
mod watch;
pub mod workloads;

use std::{collections::HashMap, sync::Arc};

use self::{
    announcer::Announcer,
    events::EventPoster,
    initializer::Initializer,
    labeller::Labeller,
    learner::Learner,
    lessons::Lessons,
    own_pod::OwnPod,
    static_pods::{Samples, StaticPods},
    stored_sizes::StoredSizes,
    survey::Survey,
    watch::NodeWatch,
    workloads::Workloads,
};
pub use self::{
    api::{CONFLICTS_PER_TRY, Kubernetes, LEASE_LASTS, Lease, Read, Watched},
    connection::Connection,
    node::Node,
    reflector::Events,
    store::Store,
    stored_sizes::load_sizes,
};
use crate::{inventory::Inventory, telemetry::metrics::Metrics};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The key of our start-up taint. A Node that has it is not shielded, whoever is to remove it.
    pub startup_taint: Option<String>,
    /// Whether to label new Nodes and remove that taint.
    pub initialize: Initialize,
    pub sync_labels: bool,
    pub dry_run: bool,
    /// As `NAMESPACE/NAME`.
    pub own_pod: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Initialize {
    #[default]
    Never,
    /// Nobody has asked for it, so a denial is no failure.
    WhereAllowed,
    Always,
}

/// Never returns.
pub async fn run(
    api: Arc<dyn Kubernetes>,
    workloads: Arc<Workloads>,
    settings: Settings,
    inventory: Inventory,
    metrics: Arc<Metrics>,
) {
    let Settings { startup_taint, initialize, sync_labels, dry_run, own_pod } = settings;
    let Inventory { groups, findings, capabilities, autoscaler, journal, .. } = inventory.clone();
    let store = Arc::clone(workloads.nodes());
    let poster = Arc::new(EventPoster::new(Arc::clone(&api), Arc::clone(&capabilities), dry_run));
    let taint_to_remove = startup_taint.filter(|_| initialize != Initialize::Never);
    let labelling =
        labeller::Settings { taint_to_remove, is_asked: initialize == Initialize::Always, sync_labels, dry_run };
    let labeller = Labeller::new(labelling, Arc::clone(&api), &inventory);
    let initializer =
        Initializer::new(labeller, Arc::clone(&store), Arc::clone(&poster), Arc::clone(&metrics), dry_run);
    let (lessons, (new_samples, samples)) = (Lessons::of(&inventory), tokio::sync::watch::channel(Samples::new()));

    let watch = NodeWatch {
        api: Arc::clone(&api),
        store: Arc::clone(&store),
        initializer: Arc::clone(&initializer),
        capabilities: Arc::clone(&capabilities),
    };
    let own_pod =
        OwnPod { name: own_pod, api: Arc::clone(&api), store: Arc::clone(&store), inventory: inventory.clone() };
    // The autoscaler's start-up taints bear on how each Node is read.
    let watch = async {
        let is_settled = own_pod.read().await;
        tokio::join!(watch.run(), own_pod.read_until_settled(is_settled));
    };
    let survey = Survey {
        store: Arc::clone(&store),
        groups: Arc::clone(&groups),
        freshness: Arc::clone(&inventory.freshness),
        initializer,
        findings: Arc::clone(&findings),
        learner: Learner::new(lessons.clone(), &inventory, new_samples),
        group_changes: groups.changes(),
        seen: HashMap::new(),
        metrics,
    };
    let static_pods = StaticPods {
        api: Arc::clone(&api),
        lessons: lessons.clone(),
        capabilities: Arc::clone(&capabilities),
        samples,
    };
    let sizes = StoredSizes { api: Arc::clone(&api), lessons, findings: Arc::clone(&findings), capabilities, dry_run };
    let announcer = Announcer { journal: journal.follow(), findings, autoscaler, poster: Arc::clone(&poster) };
    // One task, so the store never changes while the initializer looks it over.
    tokio::join!(
        watch,
        survey.run(),
        addresses::match_by_address(&store, &inventory),
        static_pods.run(),
        sizes.run(),
        announcer.run(),
        poster.run(),
        workloads.run(&*api, &inventory)
    );
}
