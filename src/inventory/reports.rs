//! The findings that follow from a group's view.

use std::sync::Arc;

use super::Findings;
use crate::{
    capabilities::Capabilities,
    group::shortage::Shortage,
    model::{
        cloud_error::CloudError,
        finding::{Code, Finding},
        operation::Operation,
    },
    view::GroupView,
};

const FIX_A_SHORTAGE: &str = "offer other types, zones or groups, or raise the quota";

pub fn follow(findings: &Findings, after: &Arc<GroupView>) {
    // A launch under way may yet fail, so the condition lasts as long as the shortfall.
    let failure = after.parts().find_map(|part| launch_failure(part));
    if failure.is_some() || (after.placeholders.is_empty() && after.written_off == 0) {
        findings.set(Some(after.name()), "launch", failure);
    }
    findings.set(Some(after.name()), "shortage", after.parts().filter_map(|part| shortage(part)));
    findings.set(Some(after.name()), "split", after.parts().filter_map(|part| shift(part)).chain(not_split(after)));
}

/// A call that fails for every group is one finding, not one for each. `all` gives the view of every group.
pub fn follow_calls(
    capabilities: &Capabilities,
    before: &GroupView,
    after: &GroupView,
    all: impl Fn() -> Vec<Arc<GroupView>>,
) {
    let report = |operation, error: fn(&GroupView) -> Option<&CloudError>| {
        if error(before) != error(after) {
            capabilities.note_aws(operation, all().iter().find_map(|view| error(view)));
        }
    };
    report(Operation::DescribeActivities, |view| view.launches_error.as_ref());
    report(Operation::Protect, |view| view.protection_error.as_ref());
}

fn launch_failure(view: &GroupView) -> Option<Finding> {
    let failure = view.launch_failure()?;
    let fix = if failure.code.is_shortage() { FIX_A_SHORTAGE } else { "correct the group or its launch template" };
    Some(Finding::warning(Code::LaunchFailed, &*failure.message, fix).about(failure.code.name()))
}

fn shortage(view: &GroupView) -> Option<Finding> {
    let Shortage { failure, seen_in } = view.shortage.as_ref()?;
    let place = view.zone.as_ref().map(|zone| format!(" in {zone}")).unwrap_or_default();
    let cause = format!(
        "AWS is out of all that it can launch{place}, so it is offered as being at its maximum; a launch in {seen_in} failed: {}",
        failure.message
    );
    Some(Finding::warning(Code::Shortage, cause, FIX_A_SHORTAGE).about(view.zone.as_deref().unwrap_or_default()))
}

fn shift(view: &GroupView) -> Option<Finding> {
    let zone = view.zone.as_deref().filter(|_| view.is_shifted())?;
    let cause = format!("{zone} is under a zonal shift, so it is offered as being at its maximum");
    Some(Finding::warning(Code::ZonalShift, cause, "none is needed; the zone opens when the shift ends").about(zone))
}

fn not_split(view: &GroupView) -> Option<Finding> {
    let (causes, fixes): (Vec<String>, Vec<String>) =
        view.obstacles.iter().map(|each| (each.to_string(), each.fix(&view.group))).unzip();
    let cause = format!("the group is not split by zone: {}", causes.join("; "));
    (!causes.is_empty()).then(|| Finding::warning(Code::NotSplit, cause, fixes.join("; ")))
}
