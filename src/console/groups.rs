//! Each node group's sizes, state and cost.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Console;
use crate::{
    group::limits::{Bound, LimitReason},
    model::finding::{Finding, Severity},
    view::GroupView,
};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub target: u32,
    /// The group's own in nodes, within `--nodes`. For a zone, those of the whole group.
    #[serde(default)]
    pub own_min: u32,
    #[serde(default)]
    pub own_max: u32,
    /// Why the first three differ from AWS's own.
    #[serde(default)]
    pub limited: Vec<Limited>,
    pub running: usize,
    pub pending: usize,
    pub failed: usize,
    /// Nodes that are in the desired capacity and not in the target.
    #[serde(default)]
    pub written_off: u32,
    /// Members that differ from what the group launches now.
    #[serde(default)]
    pub outdated: usize,
    /// Members that `plan` lists as due to be replaced.
    #[serde(default)]
    pub due: usize,
    /// Of those, the ones whose replacement has begun.
    #[serde(default)]
    pub replacing: usize,
    pub instance_types: Vec<String>,
    /// Of one more node.
    pub hourly_price: Option<f64>,
    /// Of the instances that run.
    pub hourly_cost: Option<f64>,
    pub state: String,
    /// For any state but `ok` and `scaling`.
    #[serde(default)]
    pub reason: Option<String>,
    /// AWS's message, while the group is out of capacity.
    pub shortage: Option<String>,
    pub shortage_seconds_left: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Limited {
    /// `min`, `target` or `max`.
    pub bound: String,
    pub reason: String,
    pub message: String,
}

impl Console {
    pub fn groups(&self) -> Vec<Row> {
        let notices = self.inventory.findings.current().into_iter();
        let errors: HashMap<String, Finding> = notices
            .filter(|notice| notice.finding.severity == Severity::Error)
            .filter_map(|notice| Some((notice.group?, notice.finding)))
            .collect();
        self.inventory.groups.node_groups().iter().map(|view| self.row(view, errors.get(view.name()))).collect()
    }

    fn row(&self, view: &GroupView, error: Option<&Finding>) -> Row {
        let (state, reason) = self.state_of(view, error);
        let limited = |(bound, reason): &(Bound, LimitReason)| Limited {
            bound: bound.name().to_owned(),
            reason: reason.name().to_owned(),
            message: reason.to_string(),
        };
        Row {
            name: view.id.to_string(),
            min: view.limits.min,
            max: view.limits.max,
            target: view.limits.target,
            own_min: view.own_size.min,
            own_max: view.own_size.max,
            limited: view.limits.reasons.iter().map(limited).collect(),
            running: view.running(),
            pending: view.pending(),
            failed: view.failed(),
            written_off: view.written_off,
            outdated: view.outdated(),
            due: self.inventory.rolls.count_due(view),
            replacing: view.replacing(),
            instance_types: view
                .description
                .variants
                .iter()
                .map(|variant| variant.instance_type.name.clone())
                .collect(),
            hourly_price: self.inventory.prices.hourly_price(view),
            hourly_cost: self.inventory.prices.hourly_cost(view),
            state: state.to_owned(),
            reason,
            shortage: view.shortage.as_ref().map(|shortage| shortage.failure.message.to_string()),
            shortage_seconds_left: self.inventory.groups.shortage_left(view).map(|left| left.as_secs()),
        }
    }
}

impl Row {
    /// Each reason once, after the bounds that it has moved.
    pub fn limits_in_words(&self) -> Vec<(String, &str)> {
        let mut lines: Vec<(String, &str)> = Vec::new();
        for Limited { bound, message, .. } in &self.limited {
            match lines.iter_mut().find(|(_, known)| known == message) {
                Some((bounds, _)) => bounds.extend([", ", bound]),
                None => lines.push((bound.clone(), message)),
            }
        }
        lines
    }

    pub fn types(&self) -> String {
        match self.instance_types.as_slice() {
            [] => "-".to_owned(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        }
    }
}

pub fn dollars(amount: Option<f64>) -> String {
    amount.map_or_else(|| "-".to_owned(), |amount| format!("{amount:.4}"))
}

/// In words, since a sum that lacks some groups must say so.
pub fn total_cost(rows: &[Row]) -> String {
    let unknown = rows.iter().filter(|row| row.hourly_cost.is_none()).count();
    let sum = rows.iter().filter_map(|row| row.hourly_cost).fold(0.0, |sum, cost| sum + cost);
    match unknown {
        0 => format!("${sum:.2} an hour"),
        _ if sum == 0.0 => "unknown, for lack of prices".to_owned(),
        _ => format!("${sum:.2} an hour, without {unknown} of {} groups, whose prices are unknown", rows.len()),
    }
}
