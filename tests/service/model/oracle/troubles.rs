//! The time that AWS's failures may cost the service, and the time in which no process runs.

use std::time::Duration;

use asg_provider::testkit::model::{
    cloud_error::ErrorKind,
    operation::{Operation, Service},
};
use tokio::time::Instant;

use crate::{harness::seconds, link::Traffic, model::diary::Entry};

const SETTLING: Duration = Duration::from_secs(14);

/// When a call failed or was slow, and how much time that may cost, in order.
pub struct Troubles(Vec<(Instant, Duration)>);

impl Troubles {
    pub fn of(diary: &[(Instant, Entry)]) -> Self {
        let mut troubles: Vec<_> = diary.iter().filter_map(|(at, entry)| trouble_in(*at, entry)).collect();
        let times_of =
            |is_it: fn(&Entry) -> bool| diary.iter().filter(move |(_, entry)| is_it(entry)).map(|(at, _)| *at);
        let downtimes =
            times_of(|entry| matches!(entry, Entry::Killed)).zip(times_of(|entry| matches!(entry, Entry::Restarted)));
        troubles.extend(downtimes.map(|(killed, restarted)| (killed, restarted - killed)));
        troubles.sort_unstable();
        Self(troubles)
    }

    /// Troubles that overlap count once, and only the part of each that has passed.
    pub fn time_lost(&self, since: Instant, now: Instant) -> Duration {
        let (mut lost, mut counted_until) = (Duration::ZERO, since);
        for (began, cost) in &self.0 {
            let end = (*began + *cost).min(now);
            lost += end.saturating_duration_since(counted_until.max(*began));
            counted_until = counted_until.max(end);
        }
        lost
    }

    pub fn has_lost_an_answer(&self, since: Instant, now: Instant) -> bool {
        self.0.iter().any(|(at, cost)| *cost >= SETTLING && *at <= now && *at + *cost >= since)
    }
}

fn trouble_in(ended: Instant, entry: &Entry) -> Option<(Instant, Duration)> {
    let Entry::Wire(Traffic::CallEnded { operation, took, failure }) = entry else { return None };
    let cost = match (operation, failure) {
        _ if operation.service() != Service::AutoScaling => return None,
        (_, None | Some(ErrorKind::Denied)) if *took < seconds(1) => return None,
        (_, None) => Duration::ZERO,
        // A lost answer takes reads to settle.
        (Operation::SetDesiredCapacity | Operation::Terminate, Some(ErrorKind::Unknown)) => SETTLING,
        (_, Some(_)) => seconds(1),
    };
    Some((ended - *took, cost + *took))
}
