//! Our recent writes to one group, to tell whether a read of AWS includes them.
//!
//! AWS promises no read-after-write consistency, and its writes have no token.
//! A read that lags behind a write of ours would make us undo or repeat it.

use std::{collections::HashSet, time::Duration};

use tokio::time::Instant;

use super::group::{Group, InstanceId, Lifecycle};

/// How long after a write a read may miss it, although an earlier read showed it.
pub const READ_LAG: Duration = Duration::from_secs(2);
/// How long we wait for a write to show in any read, before we believe AWS instead.
pub const UNCONFIRMED_FOR: Duration = Duration::from_secs(10);
/// Longer than the autoscaler's instance cache (2 min), which may name the instance again.
const REMEMBER_TERMINATED_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Debug)]
pub enum Write {
    Resize { from: u32, to: u32 },
    Terminate { instance: InstanceId, from: u32, to: u32 },
}

#[derive(Debug)]
struct Entry {
    write: Write,
    at: Instant,
    open_until: Instant,
    /// AWS's answer was lost, so the write may not have happened.
    in_doubt: bool,
}

#[derive(Debug, Default)]
pub struct Ledger {
    open: Vec<Entry>,
    terminated: Vec<(InstanceId, Instant)>,
    /// Instances that have only just appeared. A read without one is an older read.
    arrived: Vec<(InstanceId, Instant)>,
    /// Instances that have just left. A read with one is older too, and their launches may still read as recent.
    departed: Vec<(InstanceId, Instant)>,
}

impl Write {
    /// The desired capacity before and after.
    pub fn desired(&self) -> (u32, u32) {
        let (Self::Resize { from, to } | Self::Terminate { from, to, .. }) = *self;
        (from, to)
    }

    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Resize { .. } => None,
            Self::Terminate { instance, .. } => Some(instance),
        }
    }

    /// Changes `group` as AWS did.
    pub fn apply_to(&self, group: &mut Group) {
        group.desired = self.desired().1;
        if let Self::Terminate { instance, .. } = self {
            mark_terminating(group, instance);
        }
    }

    /// Whether `read` is what AWS would say if this write had happened.
    pub fn shows_in(&self, read: &Group) -> bool {
        match self {
            Self::Resize { to, .. } => read.desired == *to,
            Self::Terminate { instance, .. } => read.live_instance(instance).is_none(),
        }
    }
}

impl Ledger {
    pub fn record(&mut self, write: Write, in_doubt: bool, now: Instant) {
        if let (Write::Terminate { instance, .. }, false) = (&write, in_doubt) {
            self.terminated.push((instance.clone(), now));
        }
        self.open.push(Entry { write, at: now, open_until: now + UNCONFIRMED_FOR, in_doubt });
    }

    pub fn note_changes(&mut self, before: &Group, after: &Group) {
        let now = Instant::now();
        for (list, had, has) in [(&mut self.arrived, before, after), (&mut self.departed, after, before)] {
            let known: HashSet<_> = had.instances.iter().map(|instance| &instance.id).collect();
            list.extend(
                has.instances
                    .iter()
                    .filter(|instance| !known.contains(&instance.id))
                    .map(|instance| (instance.id.clone(), now)),
            );
        }
    }

    pub fn has_departed(&self, id: &InstanceId) -> bool {
        self.departed.iter().any(|(departed, _)| departed == id)
    }

    /// Whether a write is neither known to have happened, nor known not to.
    pub fn has_doubt(&self) -> bool {
        self.open.iter().any(|entry| entry.in_doubt)
    }

    /// Judges a read that began at `began`. One that may lack a write of ours is
    /// refused; any other has the instances that we terminated marked as such.
    pub fn admit(&mut self, read: &mut Group, began: Instant) -> bool {
        self.open.retain(|entry| began < entry.open_until);
        self.terminated.retain(|(_, at)| began < *at + REMEMBER_TERMINATED_FOR);
        self.departed.retain(|(_, at)| began < *at + UNCONFIRMED_FOR);
        self.arrived.retain(|(_, at)| began < *at + READ_LAG);
        if self.may_lack_a_write(read) || self.goes_back_in_time(read, began) {
            return false;
        }
        for entry in &mut self.open {
            entry.open_until = entry.at + READ_LAG;
            if let (Write::Terminate { instance, .. }, true) = (&entry.write, entry.in_doubt) {
                self.terminated.push((instance.clone(), began));
            }
            entry.in_doubt = false;
        }
        for (instance, _) in &self.terminated {
            mark_terminating(read, instance);
        }
        true
    }

    fn goes_back_in_time(&self, read: &Group, began: Instant) -> bool {
        self.arrived.iter().any(|(id, _)| read.instance(id).is_none())
            || self.departed.iter().any(|(id, at)| began < *at + READ_LAG && read.instance(id).is_some())
    }

    fn may_lack_a_write(&self, read: &Group) -> bool {
        let expected = self.open.last().map(|entry| entry.write.desired().1);
        self.open.iter().any(|entry| match entry.write {
            // Terminating is asynchronous, so the lower size may show before the instance's new state.
            Write::Terminate { .. } => {
                !entry.write.shows_in(read) && (entry.in_doubt || expected != Some(read.desired))
            }
            Write::Resize { from, .. } => read.desired == from && expected != Some(from),
        })
    }
}

fn mark_terminating(group: &mut Group, id: &InstanceId) {
    for instance in group.instances.iter_mut().filter(|instance| instance.id == *id) {
        instance.state = Lifecycle::Terminating;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::examples::{group, id};

    #[test]
    fn a_read_of_the_old_size_is_refused_until_waiting_is_pointless() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.record(Write::Resize { from: 3, to: 5 }, false, now);
        assert!(!ledger.admit(&mut group(3, 3), now + READ_LAG * 2));
        assert!(ledger.admit(&mut group(3, 3), now + UNCONFIRMED_FOR));
    }

    #[test]
    fn once_a_write_has_shown_only_the_short_lag_is_allowed_for() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.record(Write::Resize { from: 3, to: 5 }, false, now);
        assert!(ledger.admit(&mut group(5, 3), now));
        assert!(!ledger.admit(&mut group(3, 3), now + READ_LAG / 2));
        assert!(ledger.admit(&mut group(3, 3), now + READ_LAG));
    }

    #[test]
    fn a_size_that_someone_else_set_is_believed_at_once() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.record(Write::Resize { from: 3, to: 5 }, false, now);
        assert!(ledger.admit(&mut group(8, 3), now));
    }

    #[test]
    fn a_read_that_undoes_a_fresh_arrival_or_departure_is_an_older_one() {
        for (before, after) in [(2, 3), (3, 2)] {
            let mut ledger = Ledger::default();
            ledger.note_changes(&group(3, before), &group(3, after));
            assert!(!ledger.admit(&mut group(3, before), Instant::now()));
            assert!(ledger.admit(&mut group(3, before), Instant::now() + READ_LAG));
        }
    }

    #[test]
    fn a_terminated_instance_never_reads_as_live_again() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        ledger.record(Write::Terminate { instance: id(0), from: 3, to: 2 }, false, now);
        assert!(!ledger.admit(&mut group(3, 3), now));
        let mut late = group(2, 3);
        assert!(ledger.admit(&mut late, now));
        assert_eq!(late.live().count(), 2);
    }
}
