//! What canaries have shown of each group's targets.
//!
//! This is stored in users' clusters: add fields with a default, and never rename one.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::drift::{Difference, Target};
use crate::model::{
    group::{GroupName, InstanceId},
    is_default,
};

/// Enough that a revert and another try find theirs.
const KEPT_FOR_A_GROUP: usize = 4;
/// For a group that has gone.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(90 * 24);

/// The latest of each group's comes last.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdicts(pub BTreeMap<GroupName, Vec<Verdict>>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// Its fingerprint.
    pub target: Arc<str>,
    pub at: Timestamp,
    /// Only if they were new to the canary's group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Option<Arc<str>>,
    /// None if the canary has held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub halt: Option<Halt>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Halt {
    pub cause: String,
    /// If so, a scale-up would be in vain.
    pub never_joins: bool,
    pub canaries: Vec<InstanceId>,
    /// The member that they were to replace.
    pub kept: InstanceId,
}

impl Verdicts {
    /// For a node with these differences. Another group's pass counts only if nothing but the image is new.
    pub fn on(&self, group: &str, target: &Target, differences: &[Difference]) -> Option<(&GroupName, &Verdict)> {
        let is_the_image = |difference: &Difference| matches!(difference, Difference::Image(..));
        let others = self.0.iter().filter(|(name, _)| &***name != group && differences.iter().any(is_the_image));
        let shared = others
            .flat_map(|(name, all)| all.iter().map(move |verdict| (name, verdict)))
            .filter(|(_, verdict)| verdict.images.as_ref() == Some(&target.images))
            .max_by_key(|(_, verdict)| verdict.at)
            .filter(|(_, verdict)| verdict.halt.is_some() || differences.iter().all(is_the_image));
        self.own(group, target).or(shared)
    }

    pub fn has_a_halt(&self) -> bool {
        self.groups_with_a_halt().next().is_some()
    }

    /// Takes out the group's last halt, so that its target gets another canary. Also returns when that was given.
    pub fn lift(&mut self, group: &str) -> Option<(Timestamp, Halt)> {
        let all = self.0.get_mut(group)?;
        let verdict = all.remove(all.iter().rposition(|verdict| verdict.halt.is_some())?);
        Some((verdict.at, verdict.halt?))
    }

    /// Also those whose halt is of an earlier target.
    pub fn groups_with_a_halt(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, all)| all.iter().any(|verdict| verdict.halt.is_some())).map(|(name, _)| &**name)
    }

    pub fn own(&self, group: &str, target: &Target) -> Option<(&GroupName, &Verdict)> {
        let (name, all) = self.0.get_key_value(group)?;
        Some((name, all.iter().rfind(|verdict| verdict.target == target.fingerprint)?))
    }

    pub fn add(&mut self, group: &GroupName, verdict: Verdict, is_managed: impl Fn(&str) -> bool) {
        let is_recent = |old: &Verdict| verdict.at.duration_since(old.at) < FORGOTTEN_AFTER;
        self.0.retain(|name, all| is_managed(name) || all.iter().any(is_recent));
        let all = self.0.entry(group.clone()).or_default();
        all.retain(|old| old.target != verdict.target);
        all.push(verdict);
        all.drain(..all.len().saturating_sub(KEPT_FOR_A_GROUP));
    }
}
