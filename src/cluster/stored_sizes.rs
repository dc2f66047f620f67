//! Keeps learned sizes in a ConfigMap, so that they survive a restart.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::info;

use super::{
    api::{ApiFailure, ApiResult, ApiServer, CONFLICT, api_failing},
    learner::Lessons,
};
use crate::{
    fleet::finding::{Code, Finding},
    inventory::{Findings, Inventory},
    template::learned::Learned,
};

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

pub struct StoredSizes {
    pub api: Arc<dyn ApiServer>,
    pub lessons: Lessons,
    pub findings: Arc<Findings>,
    /// Signals that there is something new to store.
    pub learned_more: Arc<Notify>,
    pub dry_run: bool,
}

impl StoredSizes {
    pub async fn run(self) {
        loop {
            match self.exchange().await {
                Ok(()) => {
                    self.report(None);
                    let _ = timeout(REREAD_EVERY, self.learned_more.notified()).await;
                }
                Err(failure) if failure.code == CONFLICT => {}
                Err(failure) => {
                    self.report(Some(&failure));
                    sleep(RETRY_AFTER).await;
                }
            }
            sleep(WRITE_AT_MOST_EVERY).await;
        }
    }

    /// Merges what is stored with what we know, in both directions.
    async fn exchange(&self) -> ApiResult<()> {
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

    fn report(&self, failure: Option<&ApiFailure>) {
        let finding =
            failure.map(|failure| api_failing(Code::LearnedSizesNotStored, format!("ConfigMap {NAME}: {failure}")));
        self.findings.set(None, "learned", finding);
    }
}

/// For a command that only looks: gives `inventory` what a running service has learned.
pub async fn load_sizes(api: &dyn ApiServer, inventory: &Inventory) -> Result<(), String> {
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

fn config_map_of(learned: &Learned, metadata: ObjectMeta) -> ConfigMap {
    let data = [(KEY.to_owned(), json!({"version": VERSION, "entries": learned}).to_string())];
    ConfigMap { metadata, data: Some(data.into()), ..ConfigMap::default() }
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
    fn what_an_earlier_release_stored_opens_whole() {
        let text = include_str!("../../fixtures/released/ef90e08/learned.json");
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
