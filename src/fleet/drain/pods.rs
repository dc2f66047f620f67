//! Which of a closed Node's pods go next, and how.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

/// A pod that is still there this long after its grace period has lost its kubelet, or has a finalizer.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// One that has not finished, and is no mirror of a static pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// `NAMESPACE/NAME`
    pub name: Arc<str>,
    pub uid: Arc<str>,
    pub is_daemon: bool,
    pub is_critical: bool,
    /// It asks not to be disturbed.
    pub is_protected: bool,
    pub tolerates_our_taint: bool,
    pub created: Timestamp,
    /// When its grace period ends, if it has been told to exit.
    pub exits_by: Option<Timestamp>,
    pub grace_seconds: u32,
    pub volume_claims: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Moment<'a> {
    pub now: Timestamp,
    pub closed: Timestamp,
    pub own_pod: Option<&'a str>,
    pub spares_protected: bool,
    pub is_last_resort: bool,
}

impl Pod {
    /// Its controller would only put another in its place.
    pub fn stays(&self, closed: Timestamp) -> bool {
        self.tolerates_our_taint && (self.is_daemon || self.created > closed)
    }

    fn is_stuck(&self, now: Timestamp) -> bool {
        self.exits_by.is_some_and(|end| now.duration_since(end) > STUCK_AFTER)
    }
}

/// The pods to evict now, or in the last resort to delete. None when there is no pod left to wait for.
pub fn next<'a>(pods: &'a [Pod], moment: &Moment<'_>) -> Option<Vec<&'a Pod>> {
    let Moment { now, closed, own_pod, spares_protected, is_last_resort } = *moment;
    let is_ours = |pod: &Pod| Some(&*pod.name) == own_pod;
    // A wave begins when the one before has exited. In the last resort, only what the others need to exit waits.
    let wave = |pod: &Pod| {
        if is_last_resort { (false, false, pod.is_daemon) } else { (is_ours(pod), pod.is_critical, pod.is_daemon) }
    };
    let leaving: Vec<&Pod> = pods.iter().filter(|pod| !pod.stays(closed) && !pod.is_stuck(now)).collect();
    let first = leaving.iter().map(|pod| wave(pod)).min()?;
    let is_due = |pod: &&Pod| wave(pod) == first && pod.exits_by.is_none() && !(pod.is_protected && spares_protected);
    let due: Vec<&Pod> = leaving.into_iter().filter(is_due).collect();
    let is_only_ours = due.len() == 1;
    Some(due.into_iter().filter(|pod| is_only_ours || !is_ours(pod)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000, 0);
    const CALM: Moment<'static> =
        Moment { now: NOW, closed: NOW, own_pod: Some("ours"), spares_protected: false, is_last_resort: false };

    fn pod(name: &str) -> Pod {
        let (is_daemon, is_critical) = (name.contains("daemon"), name.contains("critical"));
        Pod { name: name.into(), is_daemon, is_critical, ..Pod::default() }
    }

    fn waves(moment: &Moment<'_>) -> Vec<String> {
        let mut pods = ["ours", "critical-daemon", "critical", "daemon", "a", "b"].map(pod).to_vec();
        let wave = || {
            let names: Vec<Arc<str>> = next(&pods, moment)?.iter().map(|pod| pod.name.clone()).collect();
            pods.retain(|pod| !names.contains(&pod.name));
            Some(names.join(" "))
        };
        std::iter::from_fn(wave).take(9).collect()
    }

    #[test]
    fn ordinary_pods_go_first_and_ours_last() {
        assert_eq!(waves(&CALM), ["a b", "daemon", "critical", "critical-daemon", "ours"]);
        assert_eq!(waves(&Moment { is_last_resort: true, ..CALM }), ["critical a b", "ours", "critical-daemon daemon"]);
    }

    #[test]
    fn a_pod_that_is_exiting_or_spared_holds_up_the_next_wave() {
        let moment = Moment { spares_protected: true, ..CALM };
        for first in [Pod { exits_by: Some(NOW), ..pod("a") }, Pod { is_protected: true, ..pod("a") }] {
            assert_eq!(next(&[first, pod("critical")], &moment), Some(Vec::new()));
        }
    }

    #[test]
    fn a_pod_that_is_stuck_or_would_come_back_is_not_waited_for() {
        let tolerant = |name| Pod { tolerates_our_taint: true, ..pod(name) };
        let came_back = Pod { created: Timestamp::constant(1_001, 0), ..tolerant("a") };
        let stuck = Pod { exits_by: Some(Timestamp::constant(939, 0)), ..pod("b") };
        assert_eq!(next(&[tolerant("daemon"), came_back, stuck], &CALM), None);
        assert_eq!(next(&[tolerant("a")], &CALM).unwrap().len(), 1);
    }
}
