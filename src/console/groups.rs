//! Each node group's sizes, state and cost.

use serde::{Deserialize, Serialize};

use super::Console;
use crate::inventory::view::GroupView;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub target: u32,
    pub running: usize,
    pub pending: usize,
    pub failed: usize,
    /// Nodes that are in the desired capacity and not in the target.
    #[serde(default)]
    pub written_off: u32,
    pub instance_types: Vec<String>,
    /// Of one more node.
    pub hourly_price: Option<f64>,
    /// Of the instances that run.
    pub hourly_cost: Option<f64>,
    pub state: String,
    /// AWS's message, while a shortage closes the group.
    pub shortage: Option<String>,
    pub shortage_seconds_left: Option<u64>,
}

impl Console {
    pub fn groups(&self) -> Vec<Row> {
        self.inventory.groups.node_groups().iter().map(|view| self.row(view)).collect()
    }

    fn row(&self, view: &GroupView) -> Row {
        Row {
            name: view.id.to_string(),
            min: view.size.min,
            max: view.size.max,
            target: view.size.target,
            running: view.running(),
            pending: view.pending(),
            failed: view.failed(),
            written_off: view.written_off,
            instance_types: view
                .description
                .variants
                .iter()
                .map(|variant| variant.instance_type.name.clone())
                .collect(),
            hourly_price: self.inventory.prices.hourly_price(view),
            hourly_cost: self.inventory.prices.hourly_cost(view),
            state: view.state().to_owned(),
            shortage: view.shortage.as_ref().map(|shortage| shortage.failure.message.to_string()),
            shortage_seconds_left: self.inventory.groups.closed_for(view).map(|left| left.as_secs()),
        }
    }
}

impl Row {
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
