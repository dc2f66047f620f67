//! The findings that follow from a group's view.

use std::sync::Arc;

use super::{Findings, view::GroupView};
use crate::fleet::{
    cloud::CloudError,
    finding::{Code, Finding},
    shortage::Shortage,
};

const FIX_A_SHORTAGE: &str = "offer other types, zones or groups, or raise the quota";

/// `all` gives the view of every group.
pub fn follow(findings: &Findings, before: &GroupView, after: &GroupView, all: impl Fn() -> Vec<Arc<GroupView>>) {
    // A launch under way may yet fail, so the condition lasts as long as the shortfall.
    let failure = launch_failure(after);
    if failure.is_some() || (after.placeholders.is_empty() && after.written_off == 0) {
        findings.set(Some(after.name()), "launch", failure);
    }
    findings.set(Some(after.name()), "shortage", shortage(after));

    // A call that fails for every group is one finding, not one for each.
    let report_for_all = |topic, error: fn(&GroupView) -> Option<&CloudError>, loss| {
        if error(before) != error(after) {
            let finding = all().iter().find_map(|view| error(view)).map(|error| Finding::call_failed(error, loss));
            findings.set(None, topic, finding);
        }
    };
    report_for_all("launches", |view| view.launches_error.as_ref(), "failed launches go unnoticed");
    report_for_all("protection", |view| view.protection_error.as_ref(), "some members stay unprotected");
}

fn launch_failure(view: &GroupView) -> Option<Finding> {
    let failure = view.failures().next()?;
    let fix = if failure.code.is_shortage() { FIX_A_SHORTAGE } else { "correct the group or its launch template" };
    Some(Finding::warning(Code::LaunchFailed, &*failure.message, fix).about(failure.code.name()))
}

fn shortage(view: &GroupView) -> Option<Finding> {
    let Shortage { failure, seen_in } = view.shortage.as_ref()?;
    let cause = format!(
        "AWS is out of all that it can launch, so it is offered as being at its maximum; a launch in {seen_in} failed: {}",
        failure.message
    );
    Some(Finding::warning(Code::Shortage, cause, FIX_A_SHORTAGE))
}
