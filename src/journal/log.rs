//! One log line for each entry. The messages and the names of the fields are a public interface.

use tracing::{debug, error, info, warn};

use super::Entry;
use crate::model::{
    decision::{Decision, Subject},
    drain_step::Progress,
    finding::{Finding, Severity},
    group::InstanceId,
    write::Write,
};

pub fn write(Entry { group, decision, .. }: &Entry) {
    let group = group.as_deref();
    match decision {
        Decision::Wrote { write, request_id } => wrote(group, write, &[], request_id.as_deref(), "wrote"),
        Decision::Launched { write, instances, request_id } => {
            wrote(group, write, instances, request_id.as_deref(), "launched");
        }
        Decision::Claimed { part, nodes } => {
            info!(group, zone = part.as_deref(), nodes, "an increase got nodes that were on their way already");
        }
        Decision::WrittenOff { rpc, nodes } => info!(group, rpc = rpc.name(), nodes, "wrote capacity off"),
        Decision::Reused(nodes) => info!(group, nodes, "an increase used capacity that was written off"),
        Decision::WouldWrite(write) => wrote(group, write, &[], None, "dry run: would write"),
        Decision::NotConfirmed { write, error } => warn!(
            group,
            zone = write.zone().map(|zone| &**zone),
            rpc = write.rpc.name(),
            instances = write.instance().map_or("", |id| id),
            desired_before = write.from,
            desired_after = write.to,
            reason = error.to_string(),
            request_id = error.request_id.as_deref(),
            "write not confirmed"
        ),
        Decision::Settled { instance, happened } => {
            let message =
                if *happened { "the unconfirmed write happened" } else { "the unconfirmed write did not happen" };
            info!(group, instances = instance.as_deref(), "{message}");
        }
        Decision::Refused { about, reason } => not_sent(group, about, &reason.to_string(), "refused"),
        Decision::Dropped { about, reason } => not_sent(group, about, &reason.to_string(), "dropped"),
        Decision::ReadFailed { rpc, error } => warn!(
            group,
            rpc = rpc.name(),
            reason = error.to_string(),
            request_id = error.request_id.as_deref(),
            "could not read the group for a write"
        ),
        Decision::GuardFailed { reason } => {
            error!(group, reason = reason.to_string(), "could not check that a write left room for every launch");
        }
        Decision::Protected { instances, request_id } => info!(
            group,
            instances = instances.join(","),
            reason = "--protect-instances",
            request_id = request_id.as_deref(),
            "protected from scale-in"
        ),
        Decision::Unprotected { instances, reason, request_id } => {
            let (instances, request_id) = (instances.join(","), request_id.as_deref());
            info!(group, instances, reason, request_id, "took scale-in protection off");
        }
        // AWS tries again every few seconds. The finding is the one line above debug.
        Decision::LaunchFailed(failure) => debug!(group, code = failure.code.name(), "{}", failure.message),
        Decision::Drain(progress) => drain(group, progress),
        Decision::DrainLease { is_held: true } => info!("this replica holds the Lease, and drains"),
        Decision::DrainLease { is_held: false } => info!("this replica no longer holds the Lease"),
        Decision::Joined { instance, instance_type, zone } => {
            debug!(group, instances = &**instance, instance_type = &**instance_type, zone = &**zone, "joined");
        }
        Decision::TakenByOthers(instance) => {
            info!(group, instances = &**instance, "a member is leaving, and not by a scale-down");
        }
        Decision::ResizedByOthers { from, to } => {
            info!(group, desired_before = from, desired_after = to, "AWS or another writer changed the size");
        }
        Decision::ConfigReloaded => info!("the config file was reloaded"),
        // One pattern can cover hundreds of groups.
        Decision::Limited(limit) => debug!(group, "{limit}"),
        Decision::GroupGone => info!(group, "the group is gone, or no longer ours"),
        Decision::GroupMadeAnew => info!(group, "the group was made anew, or is ours again"),
        Decision::Began(Finding { severity: Severity::Note, code, cause, fix, .. }) => {
            debug!(group, code = code.name(), fix, "{cause}");
        }
        Decision::Began(Finding { code, cause, fix, .. }) => warn!(group, code = code.name(), fix, "{cause}"),
        Decision::Ended(Finding { code, subject, .. }) => {
            let subject = Some(subject.as_str()).filter(|text| !text.is_empty());
            info!(group, code = code.name(), subject, "condition ended");
        }
    }
}

fn wrote(group: Option<&str>, write: &Write, launched: &[InstanceId], request_id: Option<&str>, message: &str) {
    info!(
        group,
        zone = write.zone().map(|zone| &**zone),
        rpc = write.rpc.name(),
        instances = write.instance().map_or_else(|| launched.join(","), ToString::to_string),
        desired_before = write.from,
        desired_after = write.to,
        reason = write.reason.text(),
        request_id,
        "{message}"
    );
}

fn not_sent(group: Option<&str>, Subject { rpc, instances, desired }: &Subject, reason: &str, message: &str) {
    let instances = instances.join(",");
    warn!(group, rpc = rpc.name(), instances, desired_before = desired, desired_after = desired, reason, "{message}");
}

fn drain(group: Option<&str>, Progress { instance, node, cause, step }: &Progress) {
    let (instances, node, cause) = (&**instance, node.as_deref(), *cause);
    if step.is_warning() {
        warn!(group, instances, node, cause, step = step.name(), "{step}");
    } else {
        info!(group, instances, node, cause, step = step.name(), "{step}");
    }
}
