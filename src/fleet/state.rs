//! All that we know of one group: the last read, our writes since, and its placeholders.

use std::{collections::HashSet, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

use super::{
    discovery::Bounds,
    group::{Group, Instance},
    launch::{Failure, Launch},
    ledger::{Ledger, Write},
    placeholders::Placeholders,
    sizing::{self, KnownTypes, Size, Sizing},
};

/// How far back failures count for a shortfall that was there when we first looked.
const FIRST_LOOK_BACK: SignedDuration = SignedDuration::from_mins(2);

/// When a call to AWS began, on our steady clock and on the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub steady: Instant,
    pub wall: Timestamp,
}

impl Moment {
    pub fn at(wall: Timestamp) -> Self {
        Self { steady: Instant::now(), wall }
    }
}

/// What became of a read. Only a current one changes the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observed {
    Current,
    /// It began before a later read or a write of ours.
    Outdated,
    /// It may lack a write of ours, or what an earlier read showed.
    Lagging,
}

#[derive(Debug)]
pub struct GroupState {
    /// The last admitted read, with our later writes applied.
    group: Arc<Group>,
    bounds: Option<Bounds>,
    types: KnownTypes,
    ledger: Ledger,
    placeholders: Placeholders,
    read_at: Moment,
    /// A read that began before this is older than what we hold.
    current_since: Instant,
    /// A shortfall that we find next began after this.
    whole_at: Timestamp,
    /// What we last asked for. A read can show it before AWS's answer comes, or if that is lost.
    asked_for: Option<Write>,
    others_writes: u64,
}

impl GroupState {
    pub fn new(group: Group, bounds: Option<Bounds>, began: Moment) -> Self {
        let mut state = Self {
            group: Arc::new(group),
            bounds,
            types: KnownTypes::default(),
            ledger: Ledger::default(),
            placeholders: Placeholders::default(),
            read_at: began,
            current_since: began.steady,
            whole_at: began.wall.checked_sub(FIRST_LOOK_BACK).unwrap_or(began.wall),
            asked_for: None,
            others_writes: 0,
        };
        state.fit_placeholders();
        state.whole_at = began.wall;
        state
    }

    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    pub fn bounds(&self) -> Option<Bounds> {
        self.bounds
    }

    pub fn placeholders(&self) -> &Placeholders {
        &self.placeholders
    }

    pub fn read_at(&self) -> Moment {
        self.read_at
    }

    /// How often we have seen someone else change the desired capacity.
    pub fn others_writes(&self) -> u64 {
        self.others_writes
    }

    pub fn has_doubt(&self) -> bool {
        self.ledger.has_doubt()
    }

    pub fn sizing(&self) -> Sizing {
        Sizing::of(&self.group, self.bounds, &self.types)
    }

    pub fn weight(&self, instance: &Instance) -> u64 {
        sizing::weight(&self.group, instance, &self.types)
    }

    pub fn size(&self) -> Size {
        let Size { min, target, max } = self.sizing().size();
        let hidden = self.placeholders.hidden();
        let target = target.saturating_sub(hidden);
        let is_stuck = hidden > 0 || self.group.growth_blocker().is_some();
        Size { min: min.min(target), target, max: if is_stuck { target } else { max } }
    }

    pub fn observe(&mut self, mut read: Group, began: Moment) -> Observed {
        if began.steady < self.current_since {
            return Observed::Outdated;
        }
        if !self.ledger.admit(&mut read, began.steady) {
            return Observed::Lagging;
        }
        let is_ours =
            self.asked_for.as_ref().is_some_and(|write| write.desired().1 == read.desired && write.shows_in(&read));
        self.others_writes += u64::from(read.desired != self.group.desired && !is_ours);
        if *self.group != read {
            self.ledger.note_changes(&self.group, &read);
            self.group = Arc::new(read);
            self.fit_placeholders();
        }
        (self.read_at, self.current_since, self.whole_at) = (began, began.steady, began.wall);
        Observed::Current
    }

    pub fn set_types(&mut self, types: KnownTypes) {
        if self.types != types {
            self.types = types;
            self.fit_placeholders();
        }
    }

    /// Counts the launches that will add a member.
    pub fn under_way(&self, launches: &[Launch], now: Timestamp) -> u32 {
        let is_over = |launch: &&Launch| launch.instance.as_ref().is_some_and(|id| self.ledger.has_departed(id));
        launches.iter().filter(|launch| !is_over(launch) && launch.is_unlisted(&self.group, now)).count() as u32
    }

    /// Returns the failures that are news.
    pub fn judge(&mut self, launches: &[Launch], now: Timestamp) -> Vec<Failure> {
        let news = self.placeholders.judge(launches, self.under_way(launches, now));
        self.fit_placeholders();
        news
    }

    pub fn will_write(&mut self, write: &Write) {
        self.asked_for = Some(write.clone());
    }

    /// Notes a write that AWS accepted.
    pub fn wrote(&mut self, write: Write, began: Timestamp) {
        write.apply_to(Arc::make_mut(&mut self.group));
        self.current_since = Instant::now();
        self.ledger.record(write, false, self.current_since);
        self.whole_at = began;
        self.fit_placeholders();
    }

    /// Notes a write whose answer was lost. Only a later read can tell what happened.
    pub fn may_have_written(&mut self, write: Write) {
        self.current_since = Instant::now();
        self.ledger.record(write, true, self.current_since);
    }

    /// Makes the placeholders `ids` the first to go. Returns how many of them are listed.
    pub fn give_up(&mut self, ids: &HashSet<Arc<str>>) -> u32 {
        self.placeholders.give_up(ids)
    }

    /// Hides placeholders that were given up and that only the group's minimum keeps.
    pub fn hide_unwanted(&mut self) {
        let sizing = self.sizing();
        if sizing.desired <= sizing.min {
            self.placeholders.hide_unwanted(sizing.missing_below_min());
        }
    }

    fn fit_placeholders(&mut self) {
        let sizing = self.sizing();
        self.placeholders.fit(&self.group.name, sizing.missing_nodes(), sizing.missing_below_min(), self.whole_at);
        if let Some(reason) = self.group.growth_blocker() {
            self.placeholders.condemn_all(reason);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{
        examples::{group, id, state},
        group::Lifecycle,
        launch::Outcome,
    };

    #[test]
    fn a_lower_size_is_someone_elses_if_our_terminate_did_not_happen() {
        let mut state = state(group(2, 2));
        state.will_write(&Write::Terminate { instance: id(0), from: 2, to: 1 });
        state.observe(group(1, 2), Moment::at(Timestamp::UNIX_EPOCH));
        assert_eq!(state.others_writes(), 1);
    }

    #[test]
    fn a_launch_counts_until_the_group_has_counted_its_instance() {
        let (mut state, mut later, at) = (state(group(4, 3)), group(4, 2), Timestamp::UNIX_EPOCH);
        later.instances[1].state = Lifecycle::Outside;
        state.observe(later, Moment::at(at));
        let (member, warm, departed, unseen) = (id(0), id(1), id(2), id(3));
        for outcome in [Outcome::UnderWay, Outcome::Succeeded] {
            let counted = [&member, &warm, &departed, &unseen]
                .map(|id| state.under_way(&[Launch { at, instance: Some(id.clone()), outcome: outcome.clone() }], at));
            assert_eq!(counted, [0, 1, 0, 1]);
        }
    }
}
