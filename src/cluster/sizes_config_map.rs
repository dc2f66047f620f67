//! Keeps learned sizes in a ConfigMap, so that they survive a restart.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{ApiFailure, CONFLICT, Cluster, Connection, call, learning::forget_outdated};
use crate::{fleet::finding::Finding, inventory::Inventory, template::learned::Learned};

const NAME: &str = "asg-provider-learned";
const KEY: &str = "learned.json";
const VERSION: u32 = 1;
/// Another replica may have learned more.
const REREAD_EVERY: Duration = Duration::from_mins(5);
const RETRY_AFTER: Duration = Duration::from_secs(15);
const WRITE_AT_MOST_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, thiserror::Error)]
enum Unreadable {
    #[error("it is damaged ({0}), and will be replaced")]
    Damaged(String),
    /// It is left as it is, for the release that wrote it.
    #[error("its format version {0} is newer than this release")]
    Newer(u32),
}

fn parse(config_map: &ConfigMap) -> Result<Learned, Unreadable> {
    #[derive(Deserialize)]
    struct Document {
        version: u32,
        #[serde(default)]
        entries: serde_json::Value,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
    let text = config_map
        .data
        .as_ref()
        .and_then(|data| data.get(KEY))
        .ok_or_else(|| Unreadable::Damaged(format!("no {KEY}")))?;
    let document: Document = serde_json::from_str(text).map_err(damaged)?;
    if document.version > VERSION {
        return Err(Unreadable::Newer(document.version));
    }
    serde_json::from_value(document.entries).map_err(damaged)
}

impl Connection {
    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn read_sizes(
        &self,
        inventory: &Inventory,
    ) -> Result<(Option<ConfigMap>, Result<Learned, Unreadable>), ApiFailure> {
        let stored = call(self.config_maps().get_opt(NAME)).await?;
        let parsed = stored.as_ref().map_or_else(|| Ok(Learned::default()), parse);
        let finding = parsed.as_ref().err().map(|cause| {
            Finding::warning(
                "LearnedSizesUnreadable",
                format!("ConfigMap {NAME} is ignored: {cause}"),
                "delete it; sizes are learned again from Ready nodes",
            )
        });
        inventory.notices.set(None, "learned format", finding);
        Ok((stored, parsed))
    }

    /// For a command that only looks: gives `inventory` what a running service has learned.
    pub async fn load_sizes(&self, inventory: &Inventory) -> Result<(), String> {
        let (_, parsed) = self.read_sizes(inventory).await.map_err(|failure| format!("ConfigMap {NAME}: {failure}"))?;
        let mut learned = parsed.unwrap_or_default();
        forget_outdated(inventory, &mut learned);
        inventory.set_learned(learned).await;
        Ok(())
    }
}

impl Cluster {
    pub(super) async fn keep_sizes_stored(&self) {
        loop {
            match self.exchange_sizes().await {
                Ok(()) => {
                    self.report("learned", "LearnedSizesNotStored", None);
                    let _ = timeout(REREAD_EVERY, self.learned_more.notified()).await;
                }
                Err(failure) if failure.code == CONFLICT => {}
                Err(failure) => {
                    self.report("learned", "LearnedSizesNotStored", Some(format!("ConfigMap {NAME}: {failure}")));
                    sleep(RETRY_AFTER).await;
                }
            }
            sleep(WRITE_AT_MOST_EVERY).await;
        }
    }

    /// Merges what is stored with what we know, in both directions.
    async fn exchange_sizes(&self) -> Result<(), ApiFailure> {
        let (stored, parsed) = self.connection.read_sizes(&self.inventory).await?;
        let theirs = match parsed {
            Err(Unreadable::Newer(_)) => return Ok(()),
            other => other.unwrap_or_default(),
        };
        let mut merged = theirs.clone();
        merged.merge(self.learned.lock().clone());
        forget_outdated(&self.inventory, &mut merged);
        *self.learned.lock() = merged.clone();
        self.nodes_changed.notify_one();
        if merged == theirs {
            return Ok(());
        }
        if self.settings.dry_run {
            info!(config_map = NAME, "dry run: would store learned sizes");
            return Ok(());
        }

        let (api, params, exists) = (self.connection.config_maps(), PostParams::default(), stored.is_some());
        let metadata =
            stored.map_or_else(|| ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() }, |old| old.metadata);
        let data = [(KEY.to_owned(), json!({"version": VERSION, "entries": merged}).to_string())];
        let config_map = ConfigMap { metadata, data: Some(data.into()), ..ConfigMap::default() };
        if exists {
            call(api.replace(NAME, &params, &config_map)).await
        } else {
            call(api.create(&params, &config_map)).await
        }
        .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(text: &str) -> Result<Learned, Unreadable> {
        parse(&ConfigMap { data: Some([(KEY.to_owned(), text.to_owned())].into()), ..ConfigMap::default() })
    }

    #[test]
    fn format_version_1_opens_whole() {
        let text = include_str!("../../fixtures/learned-v1.json");
        let stored: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(json!(holding(text).unwrap()), stored["entries"]);
    }

    #[test]
    fn a_newer_format_is_told_from_a_damaged_one() {
        assert_eq!(holding(r#"{"version": 2, "entries": 5}"#), Err(Unreadable::Newer(2)));
        for text in ["", "{", r#"{"version": 1, "entries": [{}]}"#] {
            assert!(matches!(holding(text), Err(Unreadable::Damaged(_))), "{text}");
        }
    }
}
