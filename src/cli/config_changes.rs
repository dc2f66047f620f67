//! What one config file does to each group that another does not, for `doctor --against`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::{inventory::Inventory, rolling::due::Obstacle, view::GroupView};

#[derive(Serialize)]
pub struct Change {
    pub group: String,
    pub setting: String,
    /// None where it has no such setting.
    pub before: Option<String>,
    pub after: Option<String>,
}

/// Both are of the same fleet.
pub fn between(old: &Inventory, new: &Inventory) -> Vec<Change> {
    let [old, new] = [old, new].map(|inventory| -> BTreeMap<String, _> {
        inventory.groups.present().iter().map(|view| (view.name().to_owned(), facts_of(view, inventory))).collect()
    });
    let mut changes = Vec::new();
    for group in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let mut add = |setting: &str, before: Option<&str>, after: Option<&str>| {
            let (before, after) = (before.map(str::to_owned), after.map(str::to_owned));
            changes.extend((before != after).then(|| Change {
                group: group.clone(),
                setting: setting.to_owned(),
                before,
                after,
            }));
        };
        match (old.get(group), new.get(group)) {
            (Some(before), Some(after)) => {
                for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                    add(name, before.get(name).map(String::as_str), after.get(name).map(String::as_str));
                }
            }
            (Some(_), None) => add("managed", Some("yes"), Some("no")),
            (None, _) => add("managed", Some("no"), Some("yes")),
        }
    }
    changes
}

fn facts_of(view: &GroupView, inventory: &Inventory) -> BTreeMap<String, String> {
    let yes_or_no = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    let drains_early = inventory.settings.now().templates.config.drains_on_rebalance(view.name());
    let replaced = inventory.rolls.of(view).due.values().filter(|due| due.obstacle != Some(Obstacle::NoPolicy)).count();
    let mut facts: BTreeMap<String, String> = [
        ("minimum", view.limits.min.to_string()),
        ("maximum", view.limits.max.to_string()),
        ("paused", yes_or_no(view.restriction.is_paused)),
        ("frozen", yes_or_no(view.restriction.is_frozen)),
        ("nodes that a policy replaces", replaced.to_string()),
        ("split by zone", yes_or_no(view.is_split())),
        ("drained on rebalance", yes_or_no(drains_early)),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into();
    facts.extend(inventory.prices.hourly_price(view).map(|price| ("price".to_owned(), format!("{price:.4}"))));
    if let Some(template) = view.template() {
        facts.extend(
            template.allocatable.iter().map(|(name, amount)| (format!("allocatable {name}"), amount.value.to_string())),
        );
        facts.extend(template.labels.iter().map(|(key, label)| (format!("label {key}"), label.value.clone())));
        let taints = template.taints.iter().map(|taint| &taint.value);
        facts.extend(taints.map(|taint| (format!("taint {}:{}", taint.key, taint.effect), taint.to_string())));
    }
    facts
}
