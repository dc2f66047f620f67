//! Keeps the verdicts on canaries in their ConfigMap, and the halts that follow from them in force.

use std::time::Duration;

use tokio::time::sleep;

use super::Clients;
use crate::{
    capabilities::rbac,
    cluster::{review, stored::Stored},
    model::group::GroupName,
    ports::api::{KubeError, KubeResult},
    rolling::verdict::{Verdict, Verdicts},
};

const PUBLISH_EVERY: Duration = Duration::from_secs(1);
/// Someone may lift a halt, to try again.
const PUBLICATIONS_FOR_A_READ: u32 = 15;

/// Never returns. A failed read leaves the last one in force.
pub async fn follow(clients: &Clients) {
    let (mut until_a_read, mut may_store) = (0, clients.inventory.settings.now().dry_run);
    loop {
        if !clients.inventory.settings.now().templates.config.has_a_replace_policy() {
            until_a_read = 0;
        } else if until_a_read == 0 {
            until_a_read = PUBLICATIONS_FOR_A_READ;
            // A halt that could not be stored would cost another node after each restart.
            may_store =
                may_store || note(clients, review::check(&*clients.kubernetes, rbac::STORE_VERDICTS, "").await).is_ok();
            if may_store {
                let _only_one = clients.storing.lock().await;
                if let Ok(stored) = note(clients, Stored::<Verdicts>::read(&*clients.kubernetes).await) {
                    clients.inventory.rolls.set_verdicts(Some(stored.contents));
                }
            }
        }
        clients.inventory.rolls.publish_halts();
        until_a_read = until_a_read.saturating_sub(1);
        sleep(PUBLISH_EVERY).await;
    }
}

pub async fn store(clients: &Clients, group: &GroupName, verdict: Verdict) -> KubeResult<()> {
    let (api, _only_one) = (&*clients.kubernetes, clients.storing.lock().await);
    let stored = note(clients, Stored::<Verdicts>::read(api).await)?;
    let mut verdicts = stored.contents.clone();
    verdicts.add(group, verdict, |name| clients.inventory.groups.slot(name).is_some());
    note(clients, stored.write(api, &verdicts).await)?;
    clients.inventory.rolls.set_verdicts(Some(verdicts));
    Ok(())
}

fn note<T>(clients: &Clients, answer: KubeResult<T>) -> KubeResult<T> {
    if !matches!(answer, Err(KubeError::Conflict(_))) {
        clients.health.note_api(rbac::STORE_VERDICTS, &answer);
    }
    answer
}
