//! `asg-provider groups`

use serde::Serialize;

use super::{
    fleet_args::QueryArgs,
    output::{Progress, table},
};
use crate::inventory::{Inventory, view::GroupView};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    min: u32,
    max: u32,
    target: u32,
    running: usize,
    pending: usize,
    failed: usize,
    instance_types: Vec<String>,
    hourly_price: Option<f64>,
    state: &'static str,
    /// AWS's message, while a shortage closes the group.
    shortage: Option<String>,
}

pub async fn run(args: QueryArgs) -> anyhow::Result<()> {
    let inventory = args.load().await?;
    let progress = Progress::start("reading launches and prices");
    tokio::join!(inventory.lister.read_launches_once(), inventory.prices.load());
    drop(progress);

    let mut rows = Vec::new();
    for view in inventory.groups.node_groups() {
        rows.push(Row::of(&inventory, &view).await);
    }
    let header = ["GROUP", "MIN", "MAX", "TARGET", "RUNNING", "PENDING", "FAILED", "TYPE", "PRICE/H", "STATE"];
    args.output.print(&rows, || table(header, rows.iter().map(Row::cells)))
}

impl Row {
    async fn of(inventory: &Inventory, view: &GroupView) -> Self {
        let state = if !view.is_listed() {
            "broken"
        } else if view.group.growth_blocker().is_some() || view.is_shifted() {
            "blocked"
        } else if view.failed() > 0 {
            "failing"
        } else if view.shortage.is_some() {
            "shortage"
        } else if view.pending() > 0 {
            "scaling"
        } else {
            "ok"
        };
        Self {
            name: view.id.to_string(),
            min: view.size.min,
            max: view.size.max,
            target: view.size.target,
            running: view.running(),
            pending: view.pending(),
            failed: view.failed(),
            instance_types: view
                .description
                .variants
                .iter()
                .map(|variant| variant.instance_type.name.clone())
                .collect(),
            hourly_price: inventory.prices.hourly_price(view).await,
            state,
            shortage: view.shortage.as_ref().map(|shortage| shortage.failure.message.to_string()),
        }
    }

    fn cells(&self) -> [String; 10] {
        let types = match self.instance_types.as_slice() {
            [] => "-".to_owned(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first} +{}", others.len()),
        };
        [
            self.name.clone(),
            self.min.to_string(),
            self.max.to_string(),
            self.target.to_string(),
            self.running.to_string(),
            self.pending.to_string(),
            self.failed.to_string(),
            types,
            self.hourly_price.map_or_else(|| "-".to_owned(), |price| format!("{price:.4}")),
            self.state.to_owned(),
        ]
    }
}
