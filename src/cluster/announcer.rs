//! Decides which of the service's happenings become Kubernetes Events.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::events::{Draft, EventPoster, Object};
use crate::{
    fleet::finding::Severity,
    inventory::{
        Inventory,
        notices::{Happening, Notice},
    },
};

/// The findings that this room raises, or treats apart.
pub mod code {
    /// The one finding whose subject is a Node, and whose Event belongs on that Node.
    pub const NO_PROVIDER_ID: &str = "NodeWithoutProviderID";
    pub const LAUNCH_FAILED: &str = "LaunchFailed";
    pub const WATCH_FAILING: &str = "KubernetesFailing";
    pub const EVENTS_NOT_POSTED: &str = "EventsNotPosted";
    pub const SIZES_NOT_STORED: &str = "LearnedSizesNotStored";
    pub const SIZES_UNREADABLE: &str = "LearnedSizesUnreadable";
}

/// Kubernetes drops an Event after an hour, and the condition may still hold.
const REPOST_EVERY: Duration = Duration::from_mins(30);
/// Launches that keep failing get one Event in each such period.
const LAUNCH_FAILURE_PERIOD_SECONDS: i64 = 600;

pub struct Announcer {
    pub inventory: Arc<Inventory>,
    pub poster: Arc<EventPoster>,
}

impl Announcer {
    pub async fn run(self) {
        let mut feed = self.inventory.notices.subscribe();
        let mut activations = self.inventory.freshness.activations();
        let mut reposts = tokio::time::interval(REPOST_EVERY);
        loop {
            tokio::select! {
                received = feed.recv() => match received {
                    Ok(happening) => self.announce(happening),
                    // We fell behind, and then what holds now is what matters.
                    Err(_) => self.announce_all_that_holds(),
                },
                _ = activations.changed() => self.announce_all_that_holds(),
                _ = reposts.tick() => self.announce_all_that_holds(),
            }
        }
    }

    fn announce_all_that_holds(&self) {
        for notice in self.inventory.notices.current() {
            self.announce(Happening::Began(notice));
        }
    }

    fn announce(&self, happening: Happening) {
        let Some(draft) = draft_of(happening, Timestamp::now()) else { return };
        // A standby leaves the groups to the replica that the autoscaler uses.
        if matches!(draft.object, Object::Node(_)) || !self.inventory.freshness.is_standby() {
            self.poster.submit(draft);
        }
    }
}

fn draft_of(happening: Happening, now: Timestamp) -> Option<Draft> {
    match happening {
        Happening::Terminated { group, instance } => Some(Draft {
            object: Object::Group(group),
            reason: "InstanceTerminated",
            message: format!("terminated {instance} for the autoscaler"),
            identity: instance,
            is_warning: false,
        }),
        Happening::Began(Notice { group: Some(group), finding }) if finding.severity != Severity::Note => {
            let message = format!("{}. Fix: {}", finding.cause.trim_end_matches('.'), finding.fix);
            let (object, identity) = match finding.code {
                code::NO_PROVIDER_ID => (Object::Node(finding.subject), finding.cause),
                code::LAUNCH_FAILED => {
                    let period = now.as_second() / LAUNCH_FAILURE_PERIOD_SECONDS;
                    (Object::Group(group), format!("{} {period}", finding.subject))
                }
                _ => (Object::Group(group), finding.subject),
            };
            Some(Draft { object, reason: finding.code, identity, message, is_warning: true })
        }
        Happening::Began(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::finding::Finding;

    fn draft_at(second: i64, group: Option<&str>, finding: Finding) -> Option<Draft> {
        let notice = Notice { group: group.map(str::to_owned), finding };
        draft_of(Happening::Began(notice), Timestamp::from_second(second).unwrap())
    }

    #[test]
    fn launches_that_keep_failing_are_one_event_in_ten_minutes() {
        let failed = Finding::warning(code::LAUNCH_FAILED, "no capacity", "wait");
        let identity_at = |second| draft_at(second, Some("web"), failed.clone()).unwrap().identity;
        assert_eq!(identity_at(600), identity_at(1_199));
        assert_ne!(identity_at(600), identity_at(1_200));
    }

    #[test]
    fn notes_and_findings_about_the_whole_service_are_no_events() {
        assert!(draft_at(0, Some("web"), Finding::note("Advice", "cause", "fix")).is_none());
        assert!(draft_at(0, None, Finding::warning(code::WATCH_FAILING, "cause", "fix")).is_none());
    }

    #[test]
    fn a_termination_is_a_normal_event_for_each_instance() {
        let terminated = Happening::Terminated { group: "web".into(), instance: "i-1".into() };
        let draft = draft_of(terminated, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!((draft.reason, draft.identity.as_str(), draft.is_warning), ("InstanceTerminated", "i-1", false));
        assert_eq!(draft.message, "terminated i-1 for the autoscaler");
    }
}
