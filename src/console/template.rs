//! One group's template, and the findings that go with it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Console;
use crate::model::finding::Severity;

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub template: Value,
    pub remarks: Vec<String>,
}

impl Console {
    /// The error says why there is none.
    pub fn template(&self, id: &str) -> Result<Answer, String> {
        let (mut notices, view) = (self.inventory.findings.current(), self.inventory.groups.get(id));
        let group = view.as_ref().map_or(id, |view| view.name());
        notices.retain(|notice| notice.group.as_deref() == Some(group));
        let Some(template) = view.as_ref().and_then(|view| view.offered_template()) else {
            let cause = notices.iter().find(|notice| notice.finding.severity == Severity::Error).or(notices.first());
            return Err(format!(
                "group {id}: {}",
                cause.map_or("no managed group has this name", |notice| &notice.finding.cause)
            ));
        };
        let remarks =
            notices.iter().map(|notice| format!("{}: {}", notice.finding.severity.name(), notice.finding.cause));
        Ok(Answer { template: serde_json::json!(template), remarks: remarks.collect() })
    }
}
