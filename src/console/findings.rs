//! Gathers findings that are alike, so that forty groups with one problem take a few lines.

use std::collections::BTreeMap;

use crate::{
    inventory::findings::Notice,
    model::finding::{Code, Severity},
};

const NAMED_GROUPS: usize = 3;
/// Every error is shown.
const CAUSES_OF_A_KIND: usize = 3;

/// Findings with one code and one fix.
pub struct Bundle {
    pub severity: Severity,
    pub code: Code,
    pub fix: String,
    /// The groups, in words, and what holds for them.
    pub lines: Vec<(String, String)>,
}

/// The most severe first.
pub fn bundle(notices: &[Notice]) -> Vec<Bundle> {
    let mut kinds: BTreeMap<_, BTreeMap<&str, Vec<&str>>> = BTreeMap::new();
    for Notice { group, finding } in notices {
        let causes = kinds.entry((finding.severity, finding.code, &finding.fix)).or_default();
        causes.entry(&finding.cause).or_default().push(group.as_deref().unwrap_or("(all)"));
    }
    let as_bundle = |((severity, code, fix), causes): ((Severity, Code, &String), BTreeMap<&str, Vec<&str>>)| {
        let mut causes: Vec<(&str, Vec<&str>)> = causes.into_iter().collect();
        causes.sort_by_key(|(_, groups)| std::cmp::Reverse(groups.len()));
        let is_long = severity != Severity::Error && causes.len() > CAUSES_OF_A_KIND + 1;
        let others: Vec<&str> = if is_long {
            causes.drain(CAUSES_OF_A_KIND..).flat_map(|(_, groups)| groups).collect()
        } else {
            Vec::new()
        };
        let mut lines: Vec<(String, String)> =
            causes.iter().map(|(cause, groups)| (name_some(groups), (*cause).to_owned())).collect();
        lines.extend(is_long.then(|| (name_some(&others), "the like, with details of their own".to_owned())));
        Bundle { severity, code, fix: fix.clone(), lines }
    };
    kinds.into_iter().map(as_bundle).collect()
}

fn name_some(groups: &[&str]) -> String {
    match groups.split_at_checked(NAMED_GROUPS).filter(|(_, rest)| !rest.is_empty()) {
        Some((named, rest)) => format!("{} and {} more", named.join(", "), rest.len()),
        None => groups.join(", "),
    }
}
