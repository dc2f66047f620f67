//! A node group's state in one word, and the reason for it. The words are a public interface.

use super::Console;
use crate::{
    group::limits::{Bound, LimitReason},
    model::finding::Finding,
    view::GroupView,
};

/// The most urgent first.
pub const STATES: [&str; 10] =
    ["broken", "failing", "halted", "shortage", "blocked", "misconfigured", "paused", "scaling", "capped", "ok"];

pub fn is_trouble(state: &str) -> bool {
    !matches!(state, "paused" | "scaling" | "capped" | "ok")
}

impl Console {
    /// `error` is the group's first finding of that severity.
    pub(super) fn state_of(&self, view: &GroupView, error: Option<&Finding>) -> (&'static str, Option<String>) {
        let misconfiguration = error.map(|finding| finding.cause.clone());
        let shift = view.is_shifted().then(|| LimitReason::ZonalShift.to_string());
        let blocker = view.group.growth_blocker().map(str::to_owned).or(shift);
        let failure = view.launch_failure().map(|failure| failure.message.to_string());
        let shortage = view.shortage.as_ref().map(|shortage| shortage.failure.message.to_string());
        let is_capped = view.limits.reasons.contains(&(Bound::Max, LimitReason::Capped));
        if !view.is_listed() {
            return ("broken", misconfiguration);
        }
        let candidates = [
            ("paused", view.restriction.is_paused.then(|| LimitReason::Paused.to_string())),
            ("blocked", blocker),
            ("failing", failure),
            ("halted", view.halt.as_ref().map(|halt| halt.cause.clone())),
            ("shortage", shortage),
            ("failing", self.standing_failure(view).filter(|_| view.pending() == 0)),
            ("misconfigured", misconfiguration),
        ];
        match candidates.into_iter().find(|(_, reason)| reason.is_some()) {
            Some(found) => found,
            None if view.pending() > 0 => ("scaling", None),
            None if is_capped => ("capped", Some(LimitReason::Capped.to_string())),
            None => ("ok", None),
        }
    }

    fn standing_failure(&self, view: &GroupView) -> Option<String> {
        let failure = self.inventory.journal.standing_failure_of(view.name())?;
        let holds_here = view.zone.is_none() || failure.code.holds_in_every_zone();
        holds_here.then(|| failure.message.to_string())
    }
}
