//! Keeps learned sizes in a ConfigMap, so that they survive a restart.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    api::{KubeError, KubeResult, Kubernetes},
    lessons::Lessons,
    stored_format::{Unreadable, config_map_of, parse},
};
use crate::{
    capabilities::{
        Capabilities,
        rbac::{self, LEARNED_CONFIG_MAP as NAME},
    },
    inventory::{Findings, Inventory},
    model::finding::{Code, Finding},
    template::learned::Learned,
};

/// Another replica may have learned more.
const REREAD_EVERY: Duration = Duration::from_mins(5);
const RETRY_AFTER: Duration = Duration::from_secs(15);
const WRITE_AT_MOST_EVERY: Duration = Duration::from_secs(1);

pub struct StoredSizes {
    pub api: Arc<dyn Kubernetes>,
    pub lessons: Lessons,
    pub findings: Arc<Findings>,
    pub capabilities: Arc<Capabilities>,
    pub dry_run: bool,
}

impl StoredSizes {
    pub async fn run(self) {
        loop {
            match self.exchange().await {
                Ok(()) => {
                    self.capabilities.note_api(rbac::STORE_LEARNED, None);
                    let _ = timeout(REREAD_EVERY, self.lessons.learned_more()).await;
                }
                Err(KubeError::Conflict(_)) => {}
                Err(failure) => {
                    self.capabilities.note_api(rbac::STORE_LEARNED, Some(&failure));
                    sleep(RETRY_AFTER).await;
                }
            }
            sleep(WRITE_AT_MOST_EVERY).await;
        }
    }

    /// Merges what is stored with what we know, in both directions.
    async fn exchange(&self) -> KubeResult<()> {
        let stored = self.api.get_config_map(NAME).await?;
        let theirs = match open(stored.as_ref(), &self.findings) {
            Ok(theirs) => theirs,
            Err(Unreadable::Damaged(_)) => Learned::default(),
            Err(Unreadable::Newer(_)) => return Ok(()),
        };
        take_in(theirs.clone(), &self.lessons).await;
        let merged = self.lessons.all();
        if *merged == theirs {
            return Ok(());
        }
        if self.dry_run {
            info!(config_map = NAME, "dry run: would store learned sizes");
            return Ok(());
        }
        if let Some(old) = stored {
            // Its resource version makes the API server refuse this if another replica has written since.
            self.api.replace_config_map(NAME, &config_map_of(&merged, old.metadata)).await
        } else {
            let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
            self.api.create_config_map(&config_map_of(&merged, metadata)).await
        }
    }
}

/// For a command that only looks: gives `inventory` what a running service has learned.
pub async fn load_sizes(api: &dyn Kubernetes, inventory: &Inventory) -> Result<(), String> {
    let stored = api.get_config_map(NAME).await.map_err(|failure| format!("ConfigMap {NAME}: {failure}"))?;
    take_in(open(stored.as_ref(), &inventory.findings).unwrap_or_default(), &Lessons::of(inventory)).await;
    Ok(())
}

async fn take_in(stored: Learned, lessons: &Lessons) {
    let merge = |ours: &mut Learned| {
        // The stored order is kept, or two replicas would rewrite each other's for ever.
        let mut merged = stored;
        merged.merge(ours.clone());
        *ours = merged;
    };
    lessons.update(merge).await;
}

/// Parses the ConfigMap, if there is one, and tells the operator when that fails.
fn open(stored: Option<&ConfigMap>, findings: &Findings) -> Result<Learned, Unreadable> {
    let parsed = stored.map_or_else(|| Ok(Learned::default()), parse);
    let finding = parsed.as_ref().err().map(|cause| {
        let fix = "delete it; sizes are learned again from Ready nodes";
        Finding::warning(Code::LearnedSizesUnreadable, format!("ConfigMap {NAME} is ignored: {cause}"), fix)
    });
    findings.set(None, "learned format", finding);
    parsed
}
