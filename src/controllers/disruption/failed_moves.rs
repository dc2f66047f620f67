//! Keeps the back-offs of failed moves beside the verdicts, so that a restart does not evict the same pods again.

use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use super::Clients;
use crate::{cluster::stored::Stored, ports::api::KubeError, saving::back_offs::BackOffs};

/// After a call has failed, and to see that someone has lifted a back-off.
const AGAIN_AFTER: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct FailedMoves {
    /// As the ConfigMap last had them.
    stored: BackOffs,
    /// When we took the Lease under which they were last read. Another replica may have moved before that.
    read_under: Option<Instant>,
    /// When the last exchange was, and whether it worked.
    last: Option<(Instant, bool)>,
    has_warned: bool,
}

impl FailedMoves {
    /// Returns whether those of the Lease's earlier holders are known.
    pub async fn sync(&mut self, clients: &Clients, known: &mut BackOffs, took_over: Instant) -> bool {
        let has_news = self.read_under != Some(took_over) || known.failures() != self.stored;
        let is_due = self.last.is_none_or(|(at, has_worked)| {
            (has_news && has_worked) || (at.elapsed() >= AGAIN_AFTER && (has_news || !self.stored.is_empty()))
        });
        if is_due {
            self.last = Some((Instant::now(), self.exchange(clients, known, took_over).await));
        }
        self.read_under == Some(took_over)
    }

    /// Merges what is stored with what we know, in both directions. Returns whether it worked.
    async fn exchange(&mut self, clients: &Clients, known: &mut BackOffs, took_over: Instant) -> bool {
        let (api, _only_one) = (&*clients.kubernetes, clients.storing.lock().await);
        // The verdicts' reader reports a ConfigMap that cannot be read.
        let Ok(theirs) = Stored::<BackOffs>::read(api).await else { return false };
        let (ours, mut merged) = (known.failures(), theirs.contents.failures());
        merged.follow(&self.stored, &ours);
        known.follow(&ours, &merged);
        (self.stored, self.read_under) = (theirs.contents.failures(), Some(took_over));
        if merged == self.stored {
            return true;
        }
        match theirs.write(api, &merged).await {
            Ok(()) => (self.stored, self.has_warned) = (merged, false),
            Err(KubeError::Conflict(_)) => return false,
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    warn!(%error, "could not store a failed move, so a restart would try it again");
                }
                return false;
            }
        }
        true
    }
}
