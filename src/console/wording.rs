//! Puts the journal's entries and AWS's activities into words. The kinds are a public interface.

use jiff::Timestamp;

use super::folding::Subject;
use crate::{
    journal::Entry,
    model::{
        activity::Activity,
        decision::Decision,
        drain_step::Step,
        finding::Code,
        group::InstanceId,
        write::{Action, Reason, Write},
    },
};

/// A failed launch and a terminate each have a line of their own.
pub fn repeats_another_line(decision: &Decision) -> bool {
    match decision {
        Decision::Began(finding) | Decision::Ended(finding) => finding.code == Code::LaunchFailed,
        Decision::Drain(progress) => progress.step == Step::Retired,
        _ => false,
    }
}

pub fn subject_of_entry(Entry { group, decision, .. }: &Entry) -> Option<Subject> {
    match decision {
        Decision::Joined { instance, .. } => Some(Subject::Launch(instance.to_string())),
        Decision::TakenByOthers(instance) | Decision::Settled { instance: Some(instance), happened: true } => {
            Some(Subject::End(instance.to_string()))
        }
        Decision::Wrote { write, .. } => write.instance().map(|instance| Subject::End(instance.to_string())),
        Decision::LaunchFailed(failure) => {
            Some(Subject::Failure(group.as_ref()?.to_string(), failure.message.to_string()))
        }
        _ => None,
    }
}

pub fn subject_of_activity(group: &str, activity: &Activity, kind: &str) -> Option<Subject> {
    match (&activity.failure, kind) {
        (Some(message), _) => Some(Subject::Failure(group.to_owned(), message.to_string())),
        (None, "launch") => Some(Subject::Launch(activity.instance.as_ref()?.to_string())),
        (None, "termination") => Some(Subject::End(activity.instance.as_ref()?.to_string())),
        _ => None,
    }
}

/// As [`of_decision`]. A shortage does not quote AWS again where the group's own failed launch has.
pub fn of_entry(Entry { group, decision, .. }: &Entry) -> (&'static str, String) {
    let (kind, text) = of_decision(decision);
    let own_failure = format!("; a launch in {} failed", group.as_deref().unwrap_or_default());
    (kind, text.split_once(&own_failure).filter(|_| kind == "shortage").map_or(&*text, |(start, _)| start).to_owned())
}

pub fn instances_in(decision: &Decision) -> &[InstanceId] {
    match decision {
        Decision::Wrote { write, .. } | Decision::WouldWrite(write) | Decision::NotConfirmed { write, .. } => {
            write.instance().map_or(&[], std::slice::from_ref)
        }
        Decision::Launched { instances, .. }
        | Decision::Protected { instances, .. }
        | Decision::Unprotected { instances, .. } => instances,
        Decision::Refused { about, .. } | Decision::Dropped { about, .. } => &about.instances,
        Decision::Settled { instance, .. } => instance.as_slice(),
        Decision::Joined { instance, .. } | Decision::TakenByOthers(instance) => std::slice::from_ref(instance),
        Decision::Drain(progress) => std::slice::from_ref(&progress.instance),
        _ => &[],
    }
}

/// Its kind, and a sentence with its reason.
pub fn of_decision(decision: &Decision) -> (&'static str, String) {
    match decision {
        Decision::Wrote { write, .. } | Decision::Launched { write, .. } => (kind_of(write), of_write(write)),
        Decision::WouldWrite(write) => ("dry-run", format!("not sent: {}", of_write(write))),
        Decision::Claimed { nodes, .. } => {
            ("claim", format!("an increase got {nodes} nodes that were on their way already"))
        }
        Decision::WrittenOff { nodes, .. } => {
            ("write-off", format!("the autoscaler gave back {nodes} nodes, which stay in the desired capacity for now"))
        }
        Decision::Reused(nodes) => ("increase", format!("an increase of {nodes} used capacity that was written off")),
        Decision::NotConfirmed { write, error } => ("failure", format!("not confirmed ({error}): {}", of_write(write))),
        Decision::Settled { instance: Some(_), happened: true } => {
            ("termination", "the unconfirmed terminate happened".into())
        }
        Decision::Settled { happened: true, .. } => ("resize", "the unconfirmed write happened".into()),
        Decision::Settled { .. } => ("failure", "the unconfirmed write did not happen".into()),
        Decision::Refused { about, reason } => ("refusal", format!("{} was refused: {reason}", about.rpc.name())),
        Decision::Dropped { about, reason } => ("refusal", format!("{} was dropped: {reason}", about.rpc.name())),
        Decision::ReadFailed { rpc, error } => {
            ("failure", format!("the group could not be read for {}: {error}", rpc.name()))
        }
        Decision::GuardFailed { reason } => ("failure", format!("could not check that a write left room: {reason}")),
        Decision::Protected { .. } => ("protection", "protected from scale-in, for --protect-instances".into()),
        Decision::Unprotected { reason, .. } => ("protection", format!("took scale-in protection off: {reason}")),
        Decision::LaunchFailed(failure) => {
            ("failure", format!("a launch failed ({}): {}", failure.code.name(), failure.message))
        }
        Decision::Drain(progress) => ("drain", format!("{} ({})", progress.step, progress.cause)),
        Decision::DrainLease { is_held: true } => ("service", "this replica holds the Lease, and drains".into()),
        Decision::DrainLease { is_held: false } => ("service", "this replica no longer holds the Lease".into()),
        Decision::Joined { instance_type, zone, .. } => ("joined", format!("a new {instance_type} in {zone}")),
        Decision::TakenByOthers(_) => ("left", "it is leaving the group, and not by a scale-down".into()),
        Decision::ResizedByOthers { from, to } => {
            ("resize", format!("AWS or another writer changed the desired capacity from {from} to {to}"))
        }
        Decision::ConfigReloaded => ("service", "the config file was reloaded".into()),
        Decision::Limited(limit) => ("limit", limit.to_string()),
        Decision::GroupGone => ("group", "the group is gone, or no longer ours".into()),
        Decision::GroupMadeAnew => ("group", "the group was made anew, or is ours again".into()),
        Decision::Began(finding) if finding.code == Code::Shortage => ("shortage", finding.cause.clone()),
        Decision::Ended(finding) if finding.code == Code::Shortage => ("shortage", "it may grow again".into()),
        Decision::Began(finding) => ("finding", format!("{}: {}", finding.code.name(), finding.cause)),
        Decision::Ended(finding) => ("finding", format!("{} has ended", finding.code.name())),
    }
}

fn kind_of(write: &Write) -> &'static str {
    match write.reason {
        _ if write.instance().is_some() => "termination",
        Reason::MoreNodes | Reason::Replacement | Reason::Cheaper => "increase",
        _ => "resize",
    }
}

fn of_write(Write { from, to, action, reason, .. }: &Write) -> String {
    let action = match action {
        Action::Terminate(_) | Action::Retire(_) => "terminated, and ".to_owned(),
        Action::Launch(zone) => format!("launched in {zone}, and "),
        Action::Resize => String::new(),
    };
    format!("{action}desired capacity {from} to {to}: {}", reason.text())
}

pub fn of_activity(activity: &Activity) -> (&'static str, String) {
    let description = activity.description.trim_end_matches([':', '.', ' ']);
    let cause = without_times(&activity.cause);
    match &activity.failure {
        Some(message) => ("failure", format!("{description} failed: {message}")),
        None if description.starts_with("Launching") => ("launch", format!("{description}. {cause}")),
        None if description.starts_with("Terminating") => ("termination", format!("{description}. {cause}")),
        None => ("activity", format!("{description}. {cause}")),
    }
}

/// AWS begins each sentence with "At" and a time. Without those, it reads as a cause.
pub fn without_times(cause: &str) -> String {
    let words: Vec<&str> = cause.split_whitespace().collect();
    let is_time = |word: &str| word.parse::<Timestamp>().is_ok();
    let next = words.iter().skip(1).map(Some).chain([None]);
    let kept = words
        .iter()
        .zip(next)
        .filter(|(word, next)| !(is_time(word) || (**word == "At" && next.is_some_and(|next| is_time(next)))));
    let text = kept.map(|(word, _)| *word).collect::<Vec<_>>().join(" ");
    if text.is_empty() { text } else { format!("Cause: {text}") }
}
