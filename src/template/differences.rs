//! Where real Nodes give less than their group's template promised, by enough to strand a pod.

use std::time::Duration;

use super::{
    Source, Sourced,
    build::Built,
    labels,
    learned::Figures,
    portrait::{self, Member},
    quantity::Quantity,
    resources::{PODS, is_extended},
};
use crate::model::finding::{Code, Finding};

/// The autoscaler takes nodes that are this close for alike.
const TOLERANCE_PERCENT: u128 = 5;
/// Start-up taints are gone by then, and the labels that we set are there.
const OPENS_AFTER: Duration = Duration::from_mins(2);
const MAX_NAMED: usize = 5;
const ONLY_IN_TEMPLATES: [&str; 3] = ["amiType", "diskSize", "k8sVersion"];

/// What holds for every one of `members`, which are of one kind. `allocatable` is what one of them has.
pub fn of(built: &Built, members: &[Member], allocatable: &Figures) -> Vec<String> {
    let Some(template) = built.template.as_ref().filter(|_| !built.estimated.is_empty()) else { return Vec::new() };
    let older_than =
        |age: Duration| members.iter().filter(move |member| member.age >= age).map(|member| &*member.portrait);
    let mut found = Vec::new();
    for (name, promised) in &built.estimated {
        let real = if is_extended(name) {
            let counts = older_than(portrait::SETTLES_AFTER).map(|node| node.extended.get(name).copied().unwrap_or(0));
            counts.max().map(Quantity::count).filter(|_| template.allocatable.contains_key(name))
        } else {
            allocatable.get(name).cloned()
        };
        found.extend(
            real.filter(|real| falls_short(name, real, &promised.value))
                .map(|real| format!("{name} is {real}, not {} ({})", promised.value, promised.source.name())),
        );
    }

    let Some(first) = older_than(OPENS_AFTER).next() else { return found };
    for (key, Sourced { value, source }) in template.labels.iter().filter(|(key, label)| is_promised(key, label)) {
        if older_than(OPENS_AFTER).all(|node| node.labels.get(key) != Some(value)) {
            let real = first.labels.get(key).map_or("missing", String::as_str);
            found.push(format!("the label {key} is {real}, not {value} ({})", source.name()));
        }
    }
    let is_expected = |taint: &String| template.taints.iter().any(|known| known.value.to_string() == *taint);
    let taints = first.taints.iter().filter(|taint| older_than(OPENS_AFTER).all(|node| node.taints.contains(*taint)));
    found.extend(
        taints.filter(|taint| !is_expected(taint)).map(|taint| format!("the taint {taint} is not in the template")),
    );
    found
}

/// One for a group, however much differs.
pub fn finding(node: &str, differences: &[String]) -> Option<Finding> {
    let named = differences.get(..MAX_NAMED).unwrap_or(differences).join("; ");
    let cause = format!("real Nodes such as {node} differ from what the group promised: {named}");
    let fix =
        "correct the tag, config or user data named, or add a tag; learned sizes hold for one launch template version";
    (!differences.is_empty()).then(|| Finding::warning(Code::NodeDiffers, cause, fix))
}

fn falls_short(name: &str, real: &Quantity, promised: &Quantity) -> bool {
    let tolerance = if name == PODS || is_extended(name) { 0 } else { TOLERANCE_PERCENT };
    u128::from(real.as_millis()) * 100 < u128::from(promised.as_millis()) * (100 - tolerance)
}

fn is_promised(key: &str, label: &Sourced<String>) -> bool {
    let is_declared = label.source >= Source::UserData && label.source != Source::Learned;
    is_declared
        && !labels::is_template_only(key)
        && !ONLY_IN_TEMPLATES.contains(&key)
        && !portrait::is_personal(key, &label.value, &[])
}
