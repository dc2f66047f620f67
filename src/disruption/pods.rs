//! Which of a cordoned Node's pods go next, and how far their eviction is.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::action::Lane;
use crate::model::{drain_record::Marks, drain_step::Step, owner::Owner};

/// A pod that is still there this long after its grace period has lost its kubelet, or has a finalizer.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// The scheduler may have chosen the Node for a pod just before it was cordoned.
const LATE_BINDINGS: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_WAIT_FOR_VOLUMES: SignedDuration = SignedDuration::from_mins(2);
/// Only a look at the Node that is this recent lets its instance go.
const LOOK_LASTS: SignedDuration = SignedDuration::from_secs(2);
/// Between passes, and the most after refused evictions.
const PAUSE_SECONDS: (i64, i64) = (1, 8);
/// Daemon sets' pods, such as kube-proxy, stay this long after the Node leaves its load balancers, which lag.
const LOAD_BALANCERS_FOLLOW_SECONDS: i64 = 10;

/// One that has not finished, and is no mirror of a static pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// `NAMESPACE/NAME`
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub is_daemon: bool,
    pub owner: Option<Owner>,
    pub is_ready: bool,
    /// As its template had it.
    pub restarted_at: Option<String>,
    pub is_critical: bool,
    /// Until when it asks not to be disturbed.
    pub undisturbed_until: Option<Timestamp>,
    /// The pod that this process runs in.
    pub is_ours: bool,
    pub has_host_path: bool,
    pub tolerates_our_taint: bool,
    pub created: Timestamp,
    /// When its grace period ends, if it has been told to exit.
    pub exits_by: Option<Timestamp>,
    pub grace_seconds: u32,
    pub volume_claims: usize,
}

/// What runs on a Node, daemon sets and our own pod aside.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Workload {
    /// Our own pod counts for this.
    pub is_empty: bool,
    pub is_undisturbed: bool,
    pub has_local_volumes: bool,
    /// Of those, a persistent one, and not a `hostPath`.
    pub has_local_claims: bool,
    /// Any of them may tie its pod to the zone.
    pub has_claims: bool,
}

/// For one pass over a Node's pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub cordoned: Timestamp,
    pub spares_undisturbed: bool,
    /// They serve the Node's traffic, so they stay while it is in its load balancers.
    pub spares_daemons: bool,
    pub spares_own_pod: bool,
    /// A move names the workloads that may go, in an order of its own.
    pub only_pods: Option<Vec<Arc<str>>>,
    pub restarts_single_replicas: bool,
    /// None is restarted twice, whoever undoes it.
    pub restarted: Vec<Owner>,
    pub awaits_volumes: bool,
    /// Its kubelet has gone, so its pods would never exit.
    pub seems_dead: bool,
    /// In the last resort pods are deleted, and must have exited by then.
    pub deletes_by: Option<Timestamp>,
}

/// What a drain still waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Left {
    #[default]
    Workloads,
    Daemons,
    Volumes,
    Nothing,
}

#[derive(Debug, Default)]
pub struct Pass {
    pub left: Left,
    /// If the Node was read.
    pub marks: Option<Marks>,
    pub has_volumes: bool,
    pub has_exiting_pods: bool,
    /// The first eviction that was refused.
    pub refusal: Option<String>,
    /// Every eviction failed.
    pub is_stuck: bool,
    pub deleted: Vec<Arc<str>>,
    pub restarted: Vec<Owner>,
}

/// The fresh look at a cordoned Node's pods and volumes, which tells whether the node is to be kept after all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LastLook {
    #[default]
    Due,
    Asked,
    Done,
}

/// What the passes since a Node was cordoned have shown.
#[derive(Debug, Default)]
pub struct Eviction {
    pub last_look: LastLook,
    pub restarted: Vec<Owner>,
    /// What the last pass left, and when.
    last: Option<(Left, Timestamp)>,
    /// We have seen all its pods since it was cordoned, and none had a volume.
    has_no_volumes: bool,
    has_exiting_pods: bool,
    has_reported_a_refusal: bool,
    /// When the last pod had gone.
    emptied: Option<Timestamp>,
    pause_seconds: i64,
    lane: Lane,
}

impl Pod {
    fn is_undisturbed(&self, now: Timestamp) -> bool {
        // A daemon's pod never ends, and ours has to move for its own Node's drain.
        self.undisturbed_until > Some(now) && !self.is_daemon && !self.is_ours
    }

    /// Whether the drain need not wait for it. A controller would only put another in place of one that tolerates our taint.
    fn stays(&self, rules: &Rules, now: Timestamp) -> bool {
        (self.tolerates_our_taint && (self.is_daemon || self.created > rules.cordoned))
            || (self.is_ours && rules.spares_own_pod)
            || (self.exits_by.is_some() && !self.is_exiting(now))
    }

    /// It has been told to exit, and is not stuck.
    pub fn is_exiting(&self, now: Timestamp) -> bool {
        self.exits_by.is_some_and(|end| now.duration_since(end) <= STUCK_AFTER)
    }
}

impl Workload {
    /// `has_local_volume` is None if the cluster's volumes cannot be read. Any claim may then be for one.
    pub fn of(pods: &[Pod], has_local_volume: Option<bool>, now: Timestamp) -> Self {
        let others = || pods.iter().filter(|pod| !pod.is_daemon && !pod.is_ours);
        let has_claims = others().any(|pod| pod.volume_claims > 0);
        let has_local_claims = has_local_volume.unwrap_or(has_claims);
        Self {
            has_claims,
            has_local_claims,
            is_empty: pods.iter().all(|pod| pod.is_daemon),
            is_undisturbed: others().any(|pod| pod.is_undisturbed(now)),
            has_local_volumes: has_local_claims || others().any(|pod| pod.has_host_path),
        }
    }
}

/// What is left, and the pods to evict now or, in the last resort, to delete.
pub fn next<'a>(pods: &'a [Pod], rules: &Rules, now: Timestamp) -> (Left, Vec<&'a Pod>) {
    // A wave begins when the one before has exited. In the last resort, only what the others need to exit waits.
    let wave = |pod: &Pod| {
        if rules.deletes_by.is_some() {
            (false, pod.is_daemon, false)
        } else {
            (pod.is_ours, pod.is_daemon, pod.is_critical && (pod.is_daemon || rules.only_pods.is_none()))
        }
    };
    let leaving: Vec<&Pod> = pods.iter().filter(|pod| !pod.stays(rules, now)).collect();
    let may_be_empty = now.duration_since(rules.cordoned) >= LATE_BINDINGS;
    let has_workloads = !may_be_empty || leaving.iter().any(|pod| !pod.is_daemon && !pod.is_ours);
    let left = match (has_workloads, leaving.is_empty() && !rules.spares_daemons) {
        (true, _) => Left::Workloads,
        (false, false) => Left::Daemons,
        (false, true) => Left::Nothing,
    };
    let first = leaving.iter().map(|pod| wave(pod)).min();
    let is_spared = |pod: &Pod| {
        (rules.spares_undisturbed && pod.is_undisturbed(now))
            || (rules.spares_daemons && (pod.is_daemon || pod.is_ours))
            || rules.only_pods.as_ref().is_some_and(|only| !pod.is_daemon && !only.contains(&pod.name))
    };
    let is_due = |pod: &&Pod| Some(wave(pod)) == first && pod.exits_by.is_none() && !is_spared(pod);
    let due: Vec<&Pod> = leaving.into_iter().filter(is_due).collect();
    let is_only_ours = due.len() == 1;
    (left, due.into_iter().filter(|pod| is_only_ours || !pod.is_ours).collect())
}

impl Eviction {
    /// For a Node that we have just cordoned.
    pub fn from_the_start() -> Self {
        Self { has_no_volumes: true, ..Self::default() }
    }

    /// None before the first pass.
    pub fn left(&self) -> Option<Left> {
        self.last.map(|(left, _)| left)
    }

    pub fn has_finished(&self) -> bool {
        self.left() == Some(Left::Nothing)
    }

    pub fn has_just_finished(&self, now: Timestamp) -> bool {
        self.last.is_some_and(|(left, at)| left == Left::Nothing && now.duration_since(at) <= LOOK_LASTS)
    }

    pub fn has_exiting_pods(&self) -> bool {
        self.has_exiting_pods
    }

    /// The last resort does not wait out a pause after refusals.
    pub fn is_due(&self, is_last_resort: bool, now: Timestamp) -> bool {
        self.lane.is_free(now) || (is_last_resort && self.pause_seconds > PAUSE_SECONDS.0)
    }

    pub fn awaits_volumes(&self, now: Timestamp) -> bool {
        !self.has_no_volumes && self.emptied.is_none_or(|at| now.duration_since(at) < LONGEST_WAIT_FOR_VOLUMES)
    }

    pub fn wait_for_load_balancers(&mut self, now: Timestamp) {
        if self.left() == Some(Left::Daemons) {
            self.lane = Lane::resting(LOAD_BALANCERS_FOLLOW_SECONDS, now);
        }
    }

    /// `may_be_news` unless the Node's record says that it is drained already.
    pub fn take(&mut self, pass: Option<Pass>, may_be_news: bool, now: Timestamp) -> Vec<Step> {
        let is_stuck = pass.as_ref().is_some_and(|pass| pass.is_stuck);
        self.pause_seconds =
            if is_stuck { (self.pause_seconds * 2).clamp(PAUSE_SECONDS.0, PAUSE_SECONDS.1) } else { PAUSE_SECONDS.0 };
        self.lane = Lane::resting(self.pause_seconds, now);
        self.has_exiting_pods = pass.as_ref().is_some_and(|pass| pass.has_exiting_pods);
        let Some(pass) = pass else { return Vec::new() };

        let mut steps = Vec::from_iter(pass.refusal.filter(|_| !self.has_reported_a_refusal).map(Step::Blocked));
        self.has_reported_a_refusal |= !steps.is_empty();
        steps.extend(pass.restarted.iter().map(|owner| Step::Restarted(owner.to_string())));
        self.restarted.extend(pass.restarted);
        steps.extend((!pass.deleted.is_empty()).then(|| Step::PodsDeleted(pass.deleted.join(", "))));
        steps.extend((pass.left == Left::Nothing && !self.has_finished() && may_be_news).then_some(Step::Drained));
        self.has_no_volumes &= !pass.has_volumes;
        self.emptied = matches!(pass.left, Left::Volumes | Left::Nothing).then(|| self.emptied.unwrap_or(now));
        self.last = Some((pass.left, now));
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000, 0);

    fn calm() -> Rules {
        Rules { cordoned: Timestamp::constant(900, 0), ..Rules::default() }
    }

    fn pod(name: &str) -> Pod {
        let (is_daemon, is_critical) = (name.contains("daemon"), name.contains("critical"));
        Pod { name: name.into(), is_daemon, is_critical, is_ours: name == "ours", ..Pod::default() }
    }

    fn waves(rules: &Rules) -> Vec<String> {
        let mut pods = ["ours", "critical-daemon", "critical", "daemon", "a", "b"].map(pod).to_vec();
        let wave = || {
            let names: Vec<Arc<str>> = next(&pods, rules, NOW).1.iter().map(|pod| pod.name.clone()).collect();
            pods.retain(|pod| !names.contains(&pod.name));
            (!names.is_empty()).then(|| names.join(" "))
        };
        std::iter::from_fn(wave).take(9).collect()
    }

    #[test]
    fn ordinary_pods_go_first_and_ours_last() {
        assert_eq!(waves(&calm()), ["a b", "critical", "daemon", "critical-daemon", "ours"]);
        assert_eq!(waves(&Rules { spares_daemons: true, ..calm() }), ["a b", "critical"]);
        assert_eq!(
            waves(&Rules { deletes_by: Some(NOW), ..calm() }),
            ["critical a b", "ours", "critical-daemon daemon"]
        );
    }

    #[test]
    fn a_pod_that_is_exiting_or_spared_holds_up_the_next_wave() {
        let rules = Rules { spares_undisturbed: true, ..calm() };
        for first in
            [Pod { exits_by: Some(NOW), ..pod("a") }, Pod { undisturbed_until: Some(Timestamp::MAX), ..pod("a") }]
        {
            assert_eq!(next(&[first, pod("critical")], &rules, NOW), (Left::Workloads, Vec::new()));
        }
    }

    #[test]
    fn a_pod_that_is_stuck_or_would_come_back_is_not_waited_for() {
        let tolerant = |name| Pod { tolerates_our_taint: true, ..pod(name) };
        let came_back = Pod { created: Timestamp::constant(901, 0), ..tolerant("a") };
        let stuck = Pod { exits_by: Some(Timestamp::constant(939, 0)), ..pod("b") };
        assert_eq!(next(&[tolerant("daemon"), came_back, stuck], &calm(), NOW), (Left::Nothing, Vec::new()));
        assert_eq!(next(&[tolerant("a")], &calm(), NOW).1.len(), 1);
    }
}
