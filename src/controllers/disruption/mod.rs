//! Replaces and drains the nodes that have to go, with `--drain-nodes`. The rules are in [`crate::disruption`].
//!
//! ```text
//! sources (queue, polls) ──> Controller ──> plan ──> Clients: the Node, its pods, hooks, and the group's machine
//! groups, Nodes, the Lease ──────┘ ^─────── outcomes ───┘
//! ```

mod clients;
mod controller;
mod eviction;
mod health;
mod lease;
mod leftovers;
mod shared_reads;
mod sources;

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub use self::clients::Clients;
use self::{
    controller::Controller,
    lease::{Candidate, Role},
};
use crate::disruption::context::{DEFAULT_NAME, Policy};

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
    /// None for a process that does not drain.
    candidate: Option<Arc<Candidate>>,
    work: AbortOnDropHandle<()>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { queue: None, policy: Policy::default(), lease: DEFAULT_NAME.into(), own_pod: None }
    }
}

impl Disruptions {
    /// A process that does not drain only lets go of what an earlier one began.
    pub fn start(clients: Clients) -> Self {
        let settings = clients.inventory.settings.now();
        let clients = Arc::new(clients);
        let candidate = settings.drains.then(|| Arc::new(Candidate::new(Arc::clone(&clients))));
        let running = candidate.clone();
        let work = tokio::spawn(async move {
            // Before that, every instance would look foreign.
            let _ = clients.inventory.freshness.syncs().wait_for(Option::is_some).await;
            if let Some(candidate) = running {
                let control = || Controller::new(Arc::clone(&clients), candidate.role()).run();
                tokio::join!(biased; candidate.run(), lease::whenever(candidate.role(), |role| role != Role::Follower, control));
            } else if !settings.dry_run {
                leftovers::let_go(&clients).await;
            }
        });
        Self { candidate, work: AbortOnDropHandle::new(work) }
    }

    pub fn pause(&self) {
        self.work.abort();
    }

    /// Lets another replica carry on at once.
    pub async fn release(&self) {
        self.pause();
        if let Some(candidate) = &self.candidate {
            let _ = timeout(RELEASE_WITHIN, candidate.release()).await;
        }
    }
}
