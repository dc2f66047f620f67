//! The Kubernetes side, with `--watch-nodes`. Its types are the only ones of kube's.
//!
//! ```text
//! NodeWatch ──> Store ──> Survey ─┬─> the groups' members
//!     │                           ├─> Learner ──> StaticPods; both teach Lessons <──> StoredSizes
//!     └───────────────────────────┴─> Initializer ─┬─> Labeller
//!                                                  └─> EventPoster <── Announcer
//! ```
//!
//! Each owner keeps its own state, and reaches the cluster only through [`Kubernetes`].

mod announcer;
mod api;
mod connection;
mod events;
mod facts;
mod initializer;
mod labeller;
mod learner;
mod lessons;
pub mod marks;
mod node;
mod node_state;
mod patch;
pub mod pod;
mod portraits;
mod roster;
mod shield;
mod static_pods;
mod store;
mod stored_format;
mod stored_sizes;
mod survey;
mod watch;

use std::{collections::HashMap, sync::Arc};

use self::{
    announcer::Announcer,
    events::EventPoster,
    initializer::Initializer,
    labeller::Labeller,
    learner::Learner,
    lessons::Lessons,
    static_pods::{Samples, StaticPods},
    stored_sizes::StoredSizes,
    survey::Survey,
    watch::NodeWatch,
};
pub use self::{
    api::{CONFLICTS_PER_TRY, Kubernetes, LEASE_LASTS, Lease, Read, Watched},
    connection::Connection,
    node::Node,
    store::Store,
    stored_sizes::load_sizes,
};
use crate::{inventory::Inventory, telemetry::metrics::Metrics};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The key of our start-up taint. A Node that has it is not shielded, whoever is to remove it.
    pub startup_taint: Option<String>,
    /// Whether to label new Nodes and remove that taint.
    pub initialize: bool,
    pub sync_labels: bool,
    pub dry_run: bool,
}

/// Never returns.
pub async fn run(
    api: Arc<dyn Kubernetes>,
    store: Arc<Store>,
    settings: Settings,
    inventory: Inventory,
    metrics: Arc<Metrics>,
) {
    let Settings { startup_taint, initialize, sync_labels, dry_run } = settings;
    let Inventory { groups, findings, autoscaler, journal, .. } = inventory.clone();
    let poster = Arc::new(EventPoster::new(Arc::clone(&api), Arc::clone(&findings), dry_run));
    let labelling = labeller::Settings { taint_to_remove: startup_taint.filter(|_| initialize), sync_labels, dry_run };
    let labeller = Labeller::new(labelling, Arc::clone(&api), &inventory);
    let initializer =
        Initializer::new(labeller, Arc::clone(&store), Arc::clone(&poster), Arc::clone(&metrics), dry_run);
    let (lessons, (new_samples, samples)) = (Lessons::of(&inventory), tokio::sync::watch::channel(Samples::new()));

    let watch = NodeWatch {
        api: Arc::clone(&api),
        store: Arc::clone(&store),
        initializer: Arc::clone(&initializer),
        findings: Arc::clone(&findings),
    };
    let survey = Survey {
        store,
        groups: Arc::clone(&groups),
        freshness: Arc::clone(&inventory.freshness),
        initializer,
        findings: Arc::clone(&findings),
        learner: Learner::new(lessons.clone(), &inventory, new_samples),
        group_changes: groups.changes(),
        seen: HashMap::new(),
        metrics,
    };
    let static_pods =
        StaticPods { api: Arc::clone(&api), lessons: lessons.clone(), findings: Arc::clone(&findings), samples };
    let sizes = StoredSizes { api, lessons, findings: Arc::clone(&findings), dry_run };
    let announcer = Announcer { journal: journal.follow(), findings, autoscaler, poster: Arc::clone(&poster) };
    // One task, so the store never changes while the initializer looks it over.
    tokio::join!(watch.run(), survey.run(), static_pods.run(), sizes.run(), announcer.run(), poster.run());
}
