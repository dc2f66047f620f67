//! Keeps a lagging read from undoing what a newer one showed of a group's instances.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    model::group::{Instance, InstanceId, Lifecycle},
    ports::cloud::MAX_LAG,
};

/// Longer than the autoscaler's instance cache (2 min), which may name a terminated instance again.
const REMEMBER_FOR: Duration = Duration::from_mins(10);
/// AWS can take 20 s to list an instance that it launched for us, and a read can be 10 s behind. This is twice their sum.
const LISTED_WITHIN: Duration = Duration::from_mins(1);

/// What we have lately seen of one instance.
#[derive(Clone, Copy, Debug)]
struct History {
    changed: Instant,
    arrived: Option<Instant>,
    has_left: bool,
    is_terminated: bool,
    /// We launched it, in a zone.
    is_ours: bool,
    /// We know it from the answer to our launch, and no read has had it yet.
    is_unlisted: bool,
}

#[derive(Debug)]
pub struct InstanceLog {
    first_read: Instant,
    recent: HashMap<InstanceId, History>,
    /// The instances that the latest read lacked, and that we still count.
    missing: HashSet<InstanceId>,
}

impl InstanceLog {
    pub fn new(now: Instant) -> Self {
        Self { first_read: now, recent: HashMap::new(), missing: HashSet::new() }
    }

    /// The instances in `read`, but as `known` has them wherever the read may be the older of the two.
    pub fn merge(
        &mut self,
        known: &[Instance],
        read: &[Instance],
        failed_to_boot: impl Fn(&InstanceId) -> bool,
        began: Instant,
        now: Instant,
    ) -> Vec<Instance> {
        self.recent.retain(|_, history| began < history.changed + REMEMBER_FOR);
        let by_id: HashMap<&InstanceId, &Instance> = known.iter().map(|instance| (&instance.id, instance)).collect();
        let mut merged = Vec::with_capacity(read.len());
        for instance in read {
            merged.extend(self.merge_one(by_id.get(&instance.id).copied(), instance.clone(), began, now));
        }

        let listed: HashSet<&InstanceId> = read.iter().map(|instance| &instance.id).collect();
        self.missing.clear();
        for instance in known.iter().filter(|instance| !listed.contains(&instance.id)) {
            let arrived = self.arrival(&instance.id).unwrap_or(self.first_read);
            let patience = if self.is_unlisted(&instance.id) { LISTED_WITHIN } else { MAX_LAG };
            if instance.state.is_live() && began < arrived + patience && !failed_to_boot(&instance.id) {
                self.missing.insert(instance.id.clone());
                merged.push(instance.clone());
            } else {
                self.note_change(&instance.id, now).has_left = true;
            }
        }
        merged
    }

    fn merge_one(
        &mut self,
        known: Option<&Instance>,
        mut read: Instance,
        began: Instant,
        now: Instant,
    ) -> Option<Instance> {
        let history = self.recent.get(&read.id).copied();
        let may_be_older = began < history.map_or(self.first_read, |history| history.changed) + MAX_LAG;
        if history.is_some_and(|history| history.is_terminated) {
            read.state = Lifecycle::Terminating;
        }
        if let Some(first_listed) = self.recent.get_mut(&read.id).filter(|history| history.is_unlisted) {
            first_listed.is_unlisted = false;
            first_listed.arrived = Some(now);
        }
        match known {
            None if may_be_older && history.is_some_and(|history| history.has_left) => return None,
            None => {
                let history = self.note_change(&read.id, now);
                history.arrived = Some(now);
                history.has_left = false;
            }
            Some(known) => {
                if may_be_older && progress(read.state) <= progress(known.state) {
                    read.state = known.state;
                }
                read.protected |= may_be_older && history.is_some() && known.protected;
                if read.state != known.state {
                    self.note_change(&read.id, now);
                }
            }
        }
        Some(read)
    }

    /// No later read brings it back into service.
    pub fn note_terminated(&mut self, id: &InstanceId, now: Instant) {
        self.note_change(id, now).is_terminated = true;
    }

    pub fn note_launched(&mut self, id: &InstanceId, now: Instant) {
        let history = self.note_change(id, now);
        history.arrived = Some(now);
        history.is_ours = true;
        history.is_unlisted = true;
    }

    pub fn note_protected(&mut self, id: &InstanceId, now: Instant) {
        self.note_change(id, now);
    }

    fn note_change(&mut self, id: &InstanceId, now: Instant) -> &mut History {
        let new = History {
            changed: now,
            arrived: None,
            has_left: false,
            is_terminated: false,
            is_ours: false,
            is_unlisted: false,
        };
        let history = self.recent.entry(id.clone()).or_insert(new);
        history.changed = now;
        history
    }

    /// None if it was there at the first read, or came long ago.
    pub fn arrival(&self, id: &str) -> Option<Instant> {
        self.recent.get(id)?.arrived
    }

    pub fn arrivals(&self) -> impl Iterator<Item = (&InstanceId, Instant)> {
        self.recent.iter().filter_map(|(id, history)| Some((id, history.arrived?)))
    }

    /// The instances that have lately gone from the group's reads, and when.
    pub fn departures(&self) -> impl Iterator<Item = (&InstanceId, Instant)> {
        self.recent.iter().filter(|(_, history)| history.has_left).map(|(id, history)| (id, history.changed))
    }

    pub fn is_ours(&self, id: &str) -> bool {
        self.recent.get(id).is_some_and(|history| history.is_ours)
    }

    pub fn is_unlisted(&self, id: &str) -> bool {
        self.recent.get(id).is_some_and(|history| history.is_unlisted)
    }

    pub fn has_left(&self, id: &str) -> bool {
        self.recent.get(id).is_some_and(|history| history.has_left)
    }

    /// Whether the latest read lacked an instance that we still count.
    pub fn is_one_missing(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Whether the latest read lacked it, though an earlier one had it. Either may be the newer.
    pub fn may_have_left(&self, id: &str) -> bool {
        self.missing.contains(id) && !self.is_unlisted(id)
    }
}

fn progress(state: Lifecycle) -> u8 {
    match state {
        Lifecycle::Pending => 0,
        Lifecycle::Running | Lifecycle::Outside => 1,
        Lifecycle::Terminating => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{group, id};

    /// The live count after each read, given as its second and its count of running instances.
    fn live_after<const N: usize>(at_first: usize, terminated: Option<usize>, reads: [(u64, usize); N]) -> [usize; N] {
        let start = Instant::now();
        let (mut members, mut known) = (InstanceLog::new(start), group(9, at_first).instances);
        if let Some(number) = terminated {
            members.note_terminated(&id(number), start);
        }
        reads.map(|(second, running)| {
            let now = start + Duration::from_secs(second);
            known = members.merge(&known, &group(9, running).instances, |_| false, now, now);
            known.iter().filter(|instance| instance.state.is_live()).count()
        })
    }

    #[test]
    fn an_older_read_undoes_neither_an_arrival_nor_a_departure() {
        assert_eq!(live_after(2, None, [(60, 3), (69, 2), (70, 2)]), [3, 3, 2]);
        assert_eq!(live_after(3, None, [(60, 2), (69, 3), (70, 3)]), [2, 2, 3]);
    }

    #[test]
    fn a_terminated_instance_never_reads_as_live_again() {
        assert_eq!(live_after(3, Some(0), [(1, 3), (300, 3)]), [2, 2]);
    }
}
