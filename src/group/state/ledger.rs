//! A group's desired capacity: what our own writes and AWS's lagging reads together say that it is.
//!
//! Where they leave two sizes possible, the ledger holds the higher. An increase that is
//! built on it may then buy a spare node, but cannot lower the group.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    model::{
        group::{Group, InstanceId},
        write::WriteId,
    },
    ports::cloud::MAX_LAG,
};

/// A write whose answer was lost may land a little after we stop waiting for it.
pub const LOST_WRITE_LANDS_WITHIN: Duration = Duration::from_secs(2);
pub const DOUBT_LASTS: Duration = MAX_LAG.saturating_add(LOST_WRITE_LANDS_WITHIN);

/// What a write does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Resize {
        from: u32,
        to: u32,
    },
    /// `weight` is what it takes off the size. A newcomer joined so lately that a read can be from before that.
    Terminate {
        instance: InstanceId,
        weight: u32,
        is_newcomer: bool,
    },
}

/// Where a change stands. It is *seen*, and leaves the ledger, with the first read that cannot lack it.
///
/// ```text
/// Sent ──accepted──> Acknowledged ──a read begun MAX_LAG later──> seen
///  │ └──answer lost──> InDoubt ──a read shows it──> Acknowledged
///  └──refused──> gone     └──a read begun DOUBT_LASTS later lacks it──> gone
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Sent,
    InDoubt { since: Instant },
    Acknowledged { since: Instant },
}

/// What AWS's answer says of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused,
    Lost,
    /// Lost too, but the resize can be sent again at once. Until then both sizes are possible.
    Repeatable,
}

/// A change that is now known to have happened, or not to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settled {
    pub write: WriteId,
    pub change: Change,
    pub happened: bool,
}

#[derive(Debug)]
struct Entry {
    write: WriteId,
    change: Change,
    stage: Stage,
}

#[derive(Debug)]
pub struct Ledger {
    /// With the acknowledged changes, and without the others.
    desired: u32,
    /// When a resize or a read gave us that size. For `MAX_LAG`, a lower one may be older.
    known_since: Instant,
    /// The size that we last surely set, until a read that cannot lack that write.
    ours: Option<u32>,
    /// A lower size in the latest read, which it is too early to believe.
    disputed: Option<u32>,
    /// The size that someone else last lowered the group from, and until when a read may still show it.
    lowered_from: Option<(u32, Instant)>,
    /// The size that we hold came from such a read, so it is probably stale.
    is_an_echo: bool,
    /// A lower size that no write of ours explains, since our last resize, and when the first read of it began.
    lowered_by_others: Option<(u32, Instant)>,
    entries: Vec<Entry>,
}

impl Change {
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Resize { .. } => None,
            Self::Terminate { instance, .. } => Some(instance),
        }
    }

    /// The size after this change, if it was `size` before.
    pub fn applied_to(&self, size: u32) -> u32 {
        match self {
            Self::Resize { to, .. } => *to,
            Self::Terminate { weight, .. } => size.saturating_sub(*weight),
        }
    }
}

impl Entry {
    fn is_pending(&self) -> bool {
        !matches!(self.stage, Stage::Acknowledged { .. })
    }

    fn is_resize(&self) -> bool {
        self.change.instance().is_none()
    }

    /// Whether it terminates an instance that `read` may be from before.
    fn is_too_new_for(&self, read: &Group) -> bool {
        matches!(&self.change, Change::Terminate { instance, is_newcomer: true, .. } if read.instance(instance).is_none())
    }
}

impl Ledger {
    pub fn new(desired: u32, now: Instant) -> Self {
        Self {
            desired,
            known_since: now,
            ours: None,
            disputed: None,
            lowered_from: None,
            is_an_echo: false,
            lowered_by_others: None,
            entries: Vec::new(),
        }
    }

    pub fn desired(&self) -> u32 {
        self.desired
    }

    /// The lowest size that AWS may have.
    pub fn at_least(&self) -> u32 {
        [self.ours, self.disputed].into_iter().flatten().fold(self.desired, u32::min)
    }

    /// Whether the size may still be one that we set, below the one that we hold: our resize may have
    /// replaced someone's higher one, or a later one of ours may have been lost.
    pub fn may_be_lower(&self) -> bool {
        self.ours.is_some_and(|ours| ours < self.desired) && !self.is_an_echo
    }

    /// When a read first showed that someone else has lowered the group. It may still turn out to be an old read.
    pub fn lowered_by_others(&self) -> Option<Instant> {
        self.lowered_by_others.map(|(_, began)| began)
    }

    pub fn is_disputed(&self) -> bool {
        self.disputed.is_some()
    }

    /// The changes that are sent or in doubt.
    pub fn pending(&self) -> impl Iterator<Item = (&Change, Stage)> {
        self.entries.iter().filter(|entry| entry.is_pending()).map(|entry| (&entry.change, entry.stage))
    }

    pub fn is_pending(&self, write: WriteId) -> bool {
        self.entries.iter().any(|entry| entry.write == write && entry.is_pending())
    }

    pub fn is_sent(&self, write: WriteId) -> bool {
        self.entries.iter().any(|entry| entry.write == write && entry.stage == Stage::Sent)
    }

    /// Where the pending terminate of `instance` stands, if it has one.
    pub fn stage_of(&self, instance: &InstanceId) -> Option<Stage> {
        self.pending().find(|(change, _)| change.instance() == Some(instance)).map(|(_, stage)| stage)
    }

    pub fn is_quiet(&self) -> bool {
        self.pending().next().is_none()
    }

    pub fn has_doubt(&self) -> bool {
        self.pending().any(|(_, stage)| stage != Stage::Sent)
    }

    /// The size if every pending change happens.
    pub fn after_pending(&self) -> u32 {
        self.pending().fold(self.desired, |size, (change, _)| change.applied_to(size))
    }

    /// How many calls wait for their answer.
    pub fn calls_in_flight(&self) -> usize {
        self.entries.iter().filter(|entry| entry.stage == Stage::Sent).count()
    }

    pub fn send(&mut self, write: WriteId, change: Change) {
        self.entries.push(Entry { write, change, stage: Stage::Sent });
    }

    pub fn answer(&mut self, write: WriteId, answer: Answer, now: Instant) -> Vec<Settled> {
        let (mut settled, mut repeatable) = (Vec::new(), None);
        for entry in self.entries.iter_mut().filter(|entry| entry.write == write) {
            let outcome = |happened| Settled { write, change: entry.change.clone(), happened };
            match answer {
                Answer::Accepted => settled.push(outcome(true)),
                Answer::Refused => settled.push(outcome(false)),
                Answer::Repeatable => repeatable = Some(outcome(true)),
                Answer::Lost => entry.stage = Stage::InDoubt { since: now },
            }
        }
        for each in &settled {
            self.settle(each, now);
        }
        if let Some(resize) = repeatable {
            let at_least = self.at_least();
            self.settle(&resize, now);
            self.ours = Some(at_least);
        }
        settled
    }

    /// Ends a launch that asked for a size of `asked`. `covering` has room for what launched, if anything did.
    pub fn answer_launch(&mut self, write: WriteId, asked: u32, covering: Option<u32>, now: Instant) {
        self.entries.retain(|entry| entry.write != write);
        let Some(to) = covering.map(|size| size.max(self.desired)) else { return };
        let at_least = self.at_least();
        // A read may show either of these, and must not be taken for someone else's change.
        for from in [self.desired, asked] {
            self.settle(&Settled { write, change: Change::Resize { from, to }, happened: true }, now);
        }
        self.ours = Some(at_least);
    }

    /// Takes in a read that began at `began`. `has_left` tells whether an instance is known to be out of service.
    pub fn observe(
        &mut self,
        read: &Group,
        has_left: impl Fn(&InstanceId) -> bool,
        began: Instant,
        now: Instant,
    ) -> Vec<Settled> {
        self.entries.retain(|entry| !matches!(entry.stage, Stage::Acknowledged { since } if began >= since + MAX_LAG));
        let settled = self.judge_doubts(read, has_left, began);
        for each in &settled {
            self.settle(each, now);
        }
        // The outcome of a pending resize replaces whatever this read says.
        if !self.entries.iter().any(|entry| entry.is_resize() && entry.is_pending()) {
            self.judge_size(read, began, now);
        }
        settled
    }

    fn judge_doubts(&self, read: &Group, has_left: impl Fn(&InstanceId) -> bool, began: Instant) -> Vec<Settled> {
        let is_newer = !self.may_be_an_older_size(read);
        let sent = self.weight_of(|entry, _| entry.stage == Stage::Sent);
        let mut unexplained_drop = self.desired.saturating_sub(read.desired).saturating_sub(sent);
        let mut settled = Vec::new();
        for Entry { write, change, stage } in &self.entries {
            let Stage::InDoubt { since } = *stage else { continue };
            let (mut change, is_final) = (change.clone(), began >= since + DOUBT_LASTS);
            let happened = match &mut change {
                Change::Resize { to, .. } => read.desired == *to && is_newer,
                Change::Terminate { instance, .. } if !has_left(instance) => false,
                // AWS may have ended the instance itself, so only the size shows whether it was counted down.
                Change::Terminate { weight, .. } if *weight == 0 || (is_newer && *weight <= unexplained_drop) => {
                    unexplained_drop -= *weight;
                    true
                }
                Change::Terminate { weight, .. } => {
                    *weight = 0;
                    is_final
                }
            };
            if happened || is_final {
                settled.push(Settled { write: *write, change, happened });
            }
        }
        settled
    }

    fn settle(&mut self, Settled { write, change, happened }: &Settled, now: Instant) {
        let is_same =
            |entry: &Entry| change.instance().map_or(entry.change == *change, |id| entry.change.instance() == Some(id));
        self.entries.retain(|entry| entry.write != *write || !is_same(entry));
        if !happened {
            return;
        }
        self.entries.push(Entry { write: *write, change: change.clone(), stage: Stage::Acknowledged { since: now } });
        self.desired = change.applied_to(self.desired);
        self.disputed = None;
        match change {
            Change::Resize { to, .. } => {
                self.ours = Some(*to);
                self.is_an_echo = false;
                self.lowered_by_others = None;
                self.known_since = now;
            }
            Change::Terminate { .. } => {
                self.ours = self.ours.map(|ours| change.applied_to(ours));
                self.lowered_from = self.lowered_from.map(|(size, until)| (change.applied_to(size), until));
                self.lowered_by_others = self.lowered_by_others.map(|(size, began)| (change.applied_to(size), began));
            }
        }
    }

    fn judge_size(&mut self, read: &Group, began: Instant, now: Instant) {
        self.disputed = None;
        if !self.may_be_an_older_size(read) && !(self.after_pending()..=self.desired).contains(&read.desired) {
            // A terminate in doubt is left out: it counts only once a read shows the size to have fallen by it.
            let shown_early = self.weight_of(|entry, instance| {
                entry.stage == Stage::Sent && read.live_instance(instance).is_none() && !entry.is_too_new_for(read)
            });
            let theirs = read.desired.saturating_add(shown_early).saturating_sub(self.weight_not_shown(read));
            let is_news = self.ours != Some(theirs) && self.lowered_by_others.is_none_or(|(size, _)| size != theirs);
            if theirs < self.desired && is_news {
                self.lowered_by_others = Some((theirs, began));
            }
            if theirs < self.desired && began < self.known_since + MAX_LAG {
                self.disputed = Some(theirs);
                return;
            }
            self.is_an_echo = self.lowered_from.is_some_and(|(size, until)| size == theirs && began < until);
            if theirs < self.desired {
                self.lowered_from = Some((self.desired, now + MAX_LAG));
            }
            self.desired = theirs;
            self.known_since = now;
        }
        // This read cannot be older than the size that we hold, so a lower one was.
        if began >= self.known_since + MAX_LAG {
            self.lowered_by_others.take_if(|(size, _)| *size < self.desired);
        }
        if !self.entries.iter().any(Entry::is_resize) {
            self.ours = None;
        }
    }

    /// Whether the size in `read` is one that the group had before writes of ours that the read may lack.
    fn may_be_an_older_size(&self, read: &Group) -> bool {
        let too_new = self.weight_of(|entry, _| entry.is_too_new_for(read));
        let not_shown = self.weight_not_shown(read).saturating_add(too_new);
        let before_resizes = self.entries.iter().filter_map(|entry| match entry.change {
            Change::Resize { from, .. } if !entry.is_pending() => Some(from),
            _ => None,
        });
        // A terminate may show in the size before it shows in the instance's state, so each gives a range.
        before_resizes.chain([self.desired]).any(|size| (size..=size.saturating_add(not_shown)).contains(&read.desired))
    }

    /// Of the instances that we have terminated and that `read` still has in service.
    fn weight_not_shown(&self, read: &Group) -> u32 {
        self.weight_of(|entry, instance| !entry.is_pending() && read.live_instance(instance).is_some())
    }

    fn weight_of(&self, counts: impl Fn(&Entry, &InstanceId) -> bool) -> u32 {
        let weights = self.entries.iter().filter_map(|entry| match &entry.change {
            Change::Terminate { instance, weight, .. } if counts(entry, instance) => Some(*weight),
            _ => None,
        });
        weights.fold(0, u32::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        examples::{group, id},
        group::Lifecycle,
    };

    struct Scene(Ledger, Instant);

    impl Scene {
        /// A size that has been known for a minute, at second 60.
        fn at(desired: u32) -> Self {
            let start = Instant::now();
            Self(Ledger::new(desired, start), start)
        }

        fn write(&mut self, second: u64, change: Change, answer: Answer) {
            self.0.send(WriteId(second), change);
            self.0.answer(WriteId(second), answer, self.1 + Duration::from_secs(second));
        }

        fn read(&mut self, second: u64, read: &Group) -> u32 {
            let now = self.1 + Duration::from_secs(second);
            self.0.observe(read, |id| read.live_instance(id).is_none(), now, now);
            self.0.desired()
        }
    }

    fn terminate(number: usize) -> Change {
        Change::Terminate { instance: id(number), weight: 1, is_newcomer: false }
    }

    #[test]
    fn no_lower_size_is_believed_while_a_read_may_lack_our_resize() {
        let mut scene = Scene::at(4);
        scene.write(60, Change::Resize { from: 4, to: 9 }, Answer::Accepted);
        let believed = [(61, 9), (65, 4), (69, 2), (70, 4)].map(|(second, size)| scene.read(second, &group(size, 4)));
        assert_eq!(believed, [9, 9, 9, 4]);
    }

    #[test]
    fn anothers_higher_size_is_believed_at_once_and_survives_an_older_read() {
        let mut scene = Scene::at(4);
        let believed = [(60, 9), (63, 4), (70, 4)].map(|(second, size)| scene.read(second, &group(size, 4)));
        assert_eq!(believed, [9, 9, 4]);
    }

    #[test]
    fn a_higher_size_just_after_our_resize_leaves_both_possible() {
        let mut scene = Scene::at(4);
        scene.write(60, Change::Resize { from: 4, to: 5 }, Answer::Accepted);
        scene.read(62, &group(9, 4));
        assert_eq!((scene.0.at_least(), scene.0.desired(), scene.0.may_be_lower()), (5, 9, true));
        scene.read(70, &group(9, 4));
        assert_eq!((scene.0.at_least(), scene.0.may_be_lower()), (9, false));
    }

    #[test]
    fn a_read_that_lacks_our_terminates_is_corrected_for_them() {
        let mut scene = Scene::at(5);
        scene.write(60, terminate(0), Answer::Accepted);
        scene.write(61, terminate(1), Answer::Accepted);
        assert_eq!([5, 4, 3, 8].map(|size| scene.read(62, &group(size, 5))), [3, 3, 3, 6]);
    }

    #[test]
    fn a_read_from_before_an_instance_joined_does_not_undo_its_terminate() {
        let mut scene = Scene::at(5);
        scene.write(60, Change::Terminate { instance: id(4), weight: 1, is_newcomer: true }, Answer::Accepted);
        assert_eq!(scene.read(62, &group(5, 4)), 4);
    }

    #[test]
    fn a_terminate_that_shows_before_its_answer_counts_once() {
        let mut scene = Scene::at(5);
        scene.0.send(WriteId(1), terminate(0));
        let mut read = group(8, 5);
        read.instances[0].state = Lifecycle::Terminating;
        scene.read(60, &read);
        scene.0.answer(WriteId(1), Answer::Accepted, scene.1);
        assert_eq!(scene.0.desired(), 8);
    }

    #[test]
    fn a_terminate_in_doubt_adds_nothing_to_anothers_size() {
        for is_newcomer in [false, true] {
            let mut scene = Scene::at(6);
            scene.write(60, Change::Terminate { instance: id(5), weight: 1, is_newcomer }, Answer::Lost);
            assert_eq!(scene.read(61, &group(9, 3)), 9);
        }
    }

    #[test]
    fn an_older_size_does_not_confirm_a_resize_that_is_in_doubt() {
        let mut scene = Scene::at(5);
        scene.write(60, Change::Resize { from: 5, to: 4 }, Answer::Accepted);
        scene.write(61, Change::Resize { from: 4, to: 5 }, Answer::Lost);
        assert_eq!((scene.read(62, &group(5, 4)), scene.0.has_doubt()), (4, true));
        assert_eq!((scene.read(72, &group(4, 4)), scene.0.has_doubt()), (4, true));
        assert_eq!((scene.read(73, &group(4, 4)), scene.0.has_doubt()), (4, false));
    }
}
