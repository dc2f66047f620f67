//! Posts Kubernetes Events.
//!
//! An Event's name is derived from what it says, so the API server itself
//! refuses a duplicate, from a restart or from another replica.

use std::{collections::VecDeque, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::info;

use super::{ApiFailure, CONFLICT, Cluster, call};
use crate::{
    fleet::{finding::Severity, fingerprint},
    inventory::notices::{Happening, Notice},
};

/// The one finding whose subject is a Node, and whose Event belongs on that Node.
pub const NO_PROVIDER_ID: &str = "NodeWithoutProviderID";

const MAX_WAITING: usize = 1_000;
/// Kubernetes drops an Event after an hour, and the condition may still hold.
const REPOST_EVERY: Duration = Duration::from_mins(30);
/// Launches that keep failing get one Event in each such period.
const LAUNCH_FAILURE_PERIOD_SECONDS: i64 = 600;

#[derive(Default)]
pub struct Events {
    waiting: Mutex<VecDeque<Draft>>,
    arrived: Notify,
}

struct Draft {
    kind: &'static str,
    name: String,
    reason: &'static str,
    /// Tells it from other Events of the same object and reason.
    identity: String,
    message: String,
    is_warning: bool,
}

impl Events {
    pub fn about_node(&self, name: &str, identity: &str, reason: &'static str, message: String) {
        self.push(Draft {
            kind: "Node",
            name: name.to_owned(),
            reason,
            identity: identity.to_owned(),
            message,
            is_warning: true,
        });
    }

    fn about_group(&self, happening: Happening) {
        let kind = "AutoScalingGroup";
        match happening {
            Happening::Terminated { group, instance } => {
                let message = format!("terminated {instance} for the autoscaler");
                self.push(Draft {
                    kind,
                    name: group,
                    reason: "InstanceTerminated",
                    identity: instance,
                    message,
                    is_warning: false,
                });
            }
            Happening::Began(Notice { group: Some(name), finding }) if finding.severity != Severity::Note => {
                let (reason, message) =
                    (finding.code, format!("{}. Fix: {}", finding.cause.trim_end_matches('.'), finding.fix));
                let identity = match reason {
                    NO_PROVIDER_ID => return self.about_node(&finding.subject, &finding.cause, reason, message),
                    "LaunchFailed" => {
                        format!("{} {}", finding.subject, Timestamp::now().as_second() / LAUNCH_FAILURE_PERIOD_SECONDS)
                    }
                    _ => finding.subject,
                };
                self.push(Draft { kind, name, reason, identity, message, is_warning: true });
            }
            Happening::Began(_) => {}
        }
    }

    fn push(&self, draft: Draft) {
        let mut waiting = self.waiting.lock();
        if waiting.len() == MAX_WAITING {
            waiting.pop_front();
        }
        waiting.push_back(draft);
        self.arrived.notify_one();
    }

    async fn next(&self) -> Draft {
        loop {
            if let Some(draft) = self.waiting.lock().pop_front() {
                return draft;
            }
            self.arrived.notified().await;
        }
    }
}

impl Cluster {
    pub(super) async fn keep_posting_events(&self) {
        let post = async {
            loop {
                let failure = self.post(self.events.next().await).await.err();
                self.report(
                    "events",
                    "EventsNotPosted",
                    failure.map(|failure| format!("an Event could not be posted: {failure}")),
                );
            }
        };
        tokio::join!(self.draft_events(), post);
    }

    async fn draft_events(&self) {
        let inventory = &self.inventory;
        let (mut feed, mut activations) = (inventory.notices.subscribe(), inventory.freshness.activations());
        let mut reposts = tokio::time::interval(REPOST_EVERY);
        loop {
            let latest = tokio::select! {
                // An error means that we fell behind, and then what holds now is what matters.
                happening = feed.recv() => happening.ok(),
                _ = activations.changed() => None,
                _ = reposts.tick() => None,
            };
            let standing = || inventory.notices.current().into_iter().map(Happening::Began).collect();
            for happening in latest.map_or_else(standing, |happening| vec![happening]) {
                let is_about_a_node =
                    matches!(&happening, Happening::Began(notice) if notice.finding.code == NO_PROVIDER_ID);
                if is_about_a_node || !inventory.freshness.is_standby() {
                    self.events.about_group(happening);
                }
            }
        }
    }

    async fn post(&self, draft: Draft) -> Result<(), ApiFailure> {
        if self.settings.dry_run {
            info!(object = draft.name, reason = draft.reason, "dry run: would post an Event");
            return Ok(());
        }
        // Kubernetes keeps the Events of cluster-wide objects in `default`.
        let own_namespace = Some(self.connection.namespace.clone()).filter(|_| draft.kind != "Node");
        let api: Api<Event> =
            Api::namespaced(self.connection.client.clone(), own_namespace.as_deref().unwrap_or("default"));
        let (event, params) = (draft.into_event(own_namespace), PostParams::default());
        let backoff = ExponentialBuilder::new().with_max_times(5).with_jitter();
        let is_passing = |failure: &ApiFailure| failure.code.is_none_or(|code| code == 429 || code >= 500);
        match (|| call(api.create(&params, &event))).retry(backoff).when(is_passing).await {
            Err(failure) if failure.code != CONFLICT => Err(failure),
            _ => Ok(()),
        }
    }
}

impl Draft {
    fn into_event(self, namespace: Option<String>) -> Event {
        let Self { kind, name, reason, identity, message, is_warning } = self;
        let now = Some(Time(Timestamp::now()));
        let own_name = format!("asg-provider.{}", fingerprint(&format!("{kind} {name} {reason} {identity}")));
        Event {
            metadata: ObjectMeta { name: Some(own_name), ..ObjectMeta::default() },
            // `kubectl describe node` finds Events whose uid is the Node's name, as the kubelet's are.
            involved_object: ObjectReference {
                kind: Some(kind.into()),
                uid: Some(name.clone()),
                name: Some(name),
                namespace,
                ..ObjectReference::default()
            },
            reason: Some(reason.into()),
            message: Some(message.chars().take(1_000).collect()),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            source: Some(EventSource { component: Some("asg-provider".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        }
    }
}
