//! Decides which of the journal's entries become Kubernetes Events.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::events::{Draft, EventPoster, Object};
use crate::{
    inventory::{Autoscaler, Findings, findings::Notice},
    journal::{Entry, Reader},
    model::{
        decision::Decision,
        drain_step::Progress,
        finding::{Code, Finding, Severity},
        write::Reason,
    },
};

/// Kubernetes drops an Event after an hour, and the condition may still hold.
const REPOST_EVERY: Duration = Duration::from_mins(30);
/// Launches that keep failing, and a shortage that keeps coming back, get one Event in each such period.
const LAUNCH_FAILURE_PERIOD_SECONDS: i64 = 600;

pub struct Announcer {
    pub journal: Reader,
    pub findings: Arc<Findings>,
    pub autoscaler: Arc<Autoscaler>,
    pub poster: Arc<EventPoster>,
}

impl Announcer {
    pub async fn run(mut self) {
        let mut activations = self.autoscaler.activations();
        let mut reposts = tokio::time::interval(REPOST_EVERY);
        loop {
            tokio::select! {
                entry = self.journal.next() => match entry {
                    Some(entry) => self.announce(drafts_of(&entry)),
                    // We fell behind, and then what holds now is what matters.
                    None => self.announce_all_that_holds(),
                },
                _ = activations.changed() => self.announce_all_that_holds(),
                _ = reposts.tick() => self.announce_all_that_holds(),
            }
        }
    }

    fn announce_all_that_holds(&self) {
        for Notice { group, finding } in self.findings.current() {
            self.announce(group.and_then(|group| about_finding(group, finding, Timestamp::now())));
        }
    }

    fn announce(&self, drafts: impl IntoIterator<Item = Draft>) {
        // A standby leaves the groups to the replica that the autoscaler uses.
        let is_ours = |draft: &Draft| matches!(draft.object, Object::Node(_)) || !self.autoscaler.is_standby();
        for draft in drafts.into_iter().filter(is_ours) {
            self.poster.submit(draft);
        }
    }
}

fn drafts_of(Entry { at, group, decision, .. }: &Entry) -> Vec<Draft> {
    let Some(group) = group.as_deref() else { return Vec::new() };
    match decision {
        Decision::Wrote { write, .. } => {
            write.instance().iter().map(|id| about_termination(group, id, Some(write.reason))).collect()
        }
        Decision::Settled { instance: Some(id), happened: true } => vec![about_termination(group, id, None)],
        Decision::Drain(progress) => vec![about_drain(group, progress)],
        Decision::Began(finding) => about_finding(group.to_owned(), finding.clone(), *at).into_iter().collect(),
        _ => Vec::new(),
    }
}

fn about_drain(group: &str, Progress { instance, node, cause, step }: &Progress) -> Draft {
    Draft {
        object: node.as_deref().map_or_else(|| Object::Group(group.to_owned()), |name| Object::Node(name.to_owned())),
        reason: step.name(),
        message: format!("{instance} ({cause}): {step}"),
        identity: format!("{instance} {cause}"),
        is_warning: step.is_warning(),
    }
}

/// A write whose answer was lost no longer says what it was for.
fn about_termination(group: &str, instance: &str, reason: Option<Reason>) -> Draft {
    let purpose = match reason {
        Some(Reason::Replaced) => ", which was replaced and drained",
        Some(Reason::Moved) => ", whose pods have moved to nodes that cost less",
        Some(Reason::Retired) => ", which was drained",
        Some(Reason::NeverJoined) => ", a replacement that never took pods",
        Some(_) => " for the autoscaler",
        None => "",
    };
    Draft {
        object: Object::Group(group.to_owned()),
        reason: "InstanceTerminated",
        message: format!("terminated {instance}{purpose}"),
        identity: instance.to_owned(),
        is_warning: false,
    }
}

fn about_finding(group: String, finding: Finding, now: Timestamp) -> Option<Draft> {
    if finding.severity == Severity::Note {
        return None;
    }
    let message = format!("{}. Fix: {}", finding.cause.trim_end_matches('.'), finding.fix);
    let (object, identity) = match finding.code {
        // The one finding whose subject is a Node.
        Code::NodeWithoutProviderID => (Object::Node(finding.subject), finding.cause),
        Code::LaunchFailed | Code::Shortage => {
            let period = now.as_second() / LAUNCH_FAILURE_PERIOD_SECONDS;
            (Object::Group(group), format!("{} {period}", finding.subject))
        }
        _ => (Object::Group(group), finding.subject),
    };
    Some(Draft { object, reason: finding.code.name(), identity, message, is_warning: true })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::write::{Action, Rpc, Write};

    fn drafts_at(second: i64, group: Option<&str>, decision: Decision) -> Vec<Draft> {
        drafts_of(&Entry {
            at: Timestamp::from_second(second).unwrap(),
            group: group.map(Into::into),
            decision,
            repeats: 0.into(),
        })
    }

    #[test]
    fn launches_that_keep_failing_are_one_event_in_ten_minutes() {
        let failed = Decision::Began(Finding::warning(Code::LaunchFailed, "no capacity", "wait"));
        let identity_at = |second| drafts_at(second, Some("web"), failed.clone()).remove(0).identity;
        assert_eq!(identity_at(600), identity_at(1_199));
        assert_ne!(identity_at(600), identity_at(1_200));
    }

    #[test]
    fn notes_and_findings_about_the_whole_service_are_no_events() {
        assert!(
            drafts_at(0, Some("web"), Decision::Began(Finding::note(Code::VolumeAssumed, "cause", "fix"))).is_empty()
        );
        assert!(
            drafts_at(0, None, Decision::Began(Finding::warning(Code::KubernetesFailing, "cause", "fix"))).is_empty()
        );
    }

    #[test]
    fn a_termination_is_a_normal_event() {
        let action = Action::Terminate("i-1".into());
        let write = Write { from: 2, to: 1, action, reason: Reason::NodeDeleted, rpc: Rpc::DeleteNodes };
        let drafts = drafts_at(0, Some("web"), Decision::Wrote { write, request_id: None });
        let summaries: Vec<_> = drafts.iter().map(|draft| (draft.reason, &*draft.identity, draft.is_warning)).collect();
        assert_eq!(summaries, [("InstanceTerminated", "i-1", false)]);
        assert_eq!(drafts[0].message, "terminated i-1 for the autoscaler");

        let settled =
            |happened| drafts_at(0, Some("web"), Decision::Settled { instance: Some("i-3".into()), happened });
        assert_eq!([settled(true).len(), settled(false).len()], [1, 0]);
    }
}
