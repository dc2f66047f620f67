//! Whether the group exists, and whether it is still the same group.

use std::time::Duration;

use tokio::time::Instant;

use crate::{model::group::Group, ports::cloud::MAX_LAG};

/// Two reads that are closer together than this count as one.
pub const SECOND_READ_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Presence {
    first_seen: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Present,
    /// One read has lacked it.
    Missed(Instant),
    Gone(Instant),
}

pub enum Sighting {
    Same(Group),
    /// Another group has the name now.
    Successor(Group),
    Gone,
    /// The read may be an older one, or tells nothing new.
    Inconclusive,
}

impl Presence {
    pub fn new(now: Instant) -> Self {
        Self { first_seen: now, stage: Stage::Present }
    }

    pub fn is_missed(&self) -> bool {
        matches!(self.stage, Stage::Missed(_))
    }

    pub fn gone_since(&self) -> Option<Instant> {
        if let Stage::Gone(since) = self.stage { Some(since) } else { None }
    }

    pub fn observe(&mut self, known: &Group, read: Option<Group>, began: Instant, now: Instant) -> Sighting {
        let Some(read) = read else { return self.miss(began, now) };
        let is_newer = known.created.zip(read.created).map(|(known, read)| read.cmp(&known));
        let is_successor = match (is_newer, self.gone_since()) {
            (Some(std::cmp::Ordering::Less), _) => return Sighting::Inconclusive,
            (Some(std::cmp::Ordering::Greater), _) => true,
            (_, Some(since)) if began < since + MAX_LAG => return Sighting::Inconclusive,
            (_, gone_since) => gone_since.is_some(),
        };
        if is_successor {
            *self = Self::new(now);
            return Sighting::Successor(read);
        }
        self.stage = Stage::Present;
        Sighting::Same(read)
    }

    fn miss(&mut self, began: Instant, now: Instant) -> Sighting {
        match self.stage {
            Stage::Present => self.stage = Stage::Missed(now),
            // A read from before the group was made lacks it too.
            Stage::Missed(at) if began >= at + SECOND_READ_AFTER && began >= self.first_seen + MAX_LAG => {
                self.stage = Stage::Gone(now);
                return Sighting::Gone;
            }
            Stage::Missed(_) | Stage::Gone(_) => {}
        }
        Sighting::Inconclusive
    }
}
