//! Replaces and drains the nodes that have to go, with `--drain-nodes` or a `replace` policy. The rules are in [`crate::disruption`].
//!
//! ```text
//! sources (queue, polls) ──> Controller ──> plan ──> Clients: the Node, its pods, hooks, and the group's machine
//! groups, Nodes, the Lease ──────┤ ^─────── outcomes ───┘
//! saver (moves that save) ───────┘
//! ```

mod clients;
mod controller;
mod coverage;
mod eviction;
mod exam;
mod failed_moves;
mod health;
mod identity;
mod lease;
mod leftovers;
mod receipts;
mod reports;
mod saver;
mod shared_reads;
mod sources;
mod steering;
mod verdicts;

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::{
    clients::{AwsAccess, Clients},
    coverage::report_coverage,
    lease::Sightings,
};
use self::{
    controller::Controller,
    lease::{Candidate, Role},
};
use crate::{
    capabilities::rbac,
    cluster::review,
    disruption::context::{DEFAULT_NAME, Policy},
};

const RELEASE_WITHIN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Settings {
    pub queue: Option<String>,
    pub policy: Policy,
    pub lease: String,
    /// As `NAMESPACE/NAME`.
    pub own_pod: Option<String>,
}

/// Works until it is paused or dropped.
pub struct Disruptions {
    candidate: Arc<Candidate>,
    work: AbortOnDropHandle<()>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { queue: None, policy: Policy::default(), lease: DEFAULT_NAME.into(), own_pod: None }
    }
}

impl Disruptions {
    pub fn start(clients: Clients) -> Self {
        let clients = Arc::new(clients);
        let candidate = Arc::new(Candidate::new(Arc::clone(&clients)));
        Self { work: AbortOnDropHandle::new(tokio::spawn(run(clients, Arc::clone(&candidate)))), candidate }
    }

    pub fn pause(&self) {
        self.work.abort();
    }

    /// Lets another replica carry on at once.
    pub async fn release(&self) {
        self.pause();
        let _ = timeout(RELEASE_WITHIN, self.candidate.release()).await;
    }
}

async fn run(clients: Arc<Clients>, candidate: Arc<Candidate>) {
    // Before that, every instance would look foreign.
    let _ = clients.inventory.freshness.syncs().wait_for(Option::is_some).await;
    let coverage = async {
        if clients.inventory.settings.now().drains {
            report_coverage(&clients.inventory, &*clients.cloud.forecasts, &clients.settings.policy).await;
        }
    };
    tokio::join!(biased; follow_the_settings(&clients, &candidate), saver::run(&clients, candidate.role()), coverage);
}

/// With neither the flag nor a policy, it only lets go of what was begun earlier. A policy can come and go.
async fn follow_the_settings(clients: &Arc<Clients>, candidate: &Candidate) {
    let settings = &clients.inventory.settings;
    loop {
        let mut changes = settings.changes();
        let disrupts = settings.now().disrupts();
        let work = async {
            if disrupts {
                let control = || Controller::new(Arc::clone(clients), candidate.role()).run();
                let controlling = lease::whenever(candidate.role(), |role| role != Role::Follower, control);
                tokio::join!(biased; candidate.run(), controlling, review_rights(clients));
            } else if !settings.now().dry_run {
                leftovers::let_go(clients).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            _ = changes.wait_for(|()| settings.now().disrupts() != disrupts) => {}
            () = work => {}
        }
        let _ = timeout(RELEASE_WITHIN, candidate.release()).await;
        candidate.stand_down();
    }
}

/// A right that is missing should be known before the first node has to go.
async fn review_rights(clients: &Clients) {
    let settings = clients.inventory.settings.now();
    if !settings.dry_run {
        // These two are tried all the time, which tells more.
        let mut needs = rbac::to_disrupt(settings.drains, &settings.templates.config);
        needs.retain(|need| ![rbac::HOLD_THE_LEASE.name, rbac::STORE_VERDICTS.name].contains(&need.name));
        review::until_allowed(&*clients.kubernetes, &clients.inventory.capabilities, needs, &clients.settings.lease)
            .await;
    }
}
