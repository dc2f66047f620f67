//! Keeps the back-offs of failed moves beside the verdicts, so that a restart does not evict the same pods again.

use std::time::Duration;

use tokio::time::Instant;

use super::Clients;
use crate::{cluster::stored::Stored, ports::api::KubeResult, saving::back_offs::BackOffs};

const RETRY_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct FailedMoves {
    /// As of the last exchange.
    stored: BackOffs,
    /// When we took the Lease under which they were last read. Another replica may have moved before that.
    read_under: Option<Instant>,
    failed: Option<Instant>,
}

impl FailedMoves {
    /// Reads them once for each Lease, and stores what is new. Returns whether those of earlier holders are known.
    pub async fn sync(&mut self, clients: &Clients, known: &mut BackOffs, took_over: Instant) -> bool {
        let is_due = self.read_under != Some(took_over) || known.failures() != self.stored;
        if is_due && self.failed.is_none_or(|at| at.elapsed() >= RETRY_AFTER) {
            // The verdicts' reader reports a ConfigMap that is out of reach.
            let answer = self.exchange(clients, known).await;
            self.failed = answer.is_err().then(Instant::now);
            self.read_under = answer.map_or(self.read_under, |()| Some(took_over));
        }
        self.read_under == Some(took_over)
    }

    async fn exchange(&mut self, clients: &Clients, known: &mut BackOffs) -> KubeResult<()> {
        let (api, _only_one) = (&*clients.kubernetes, clients.storing.lock().await);
        let (theirs, ours) = (Stored::<BackOffs>::read(api).await?, known.failures());
        let mut merged = theirs.contents.failures();
        merged.follow(&self.stored, &ours);
        if merged != theirs.contents {
            theirs.write(api, &merged).await?;
        }
        known.follow(&ours, &merged);
        self.stored = merged;
        Ok(())
    }
}
