//! The one record of what we decided and why. The log, the metrics of decisions and Events all come from it.

mod log;
mod tally;

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::tally::Tally;
use crate::fleet::{decision::Decision, group::GroupName};

/// Beyond this, the oldest entry goes.
const CAPACITY: usize = 10_000;

#[derive(Debug)]
pub struct Entry {
    pub at: Timestamp,
    /// None if it concerns the whole service.
    pub group: Option<GroupName>,
    pub decision: Decision,
}

#[derive(Default)]
pub struct Journal {
    pages: Mutex<Pages>,
    written: watch::Sender<()>,
}

#[derive(Default)]
struct Pages {
    entries: VecDeque<Arc<Entry>>,
    /// How many have been dropped from the front.
    dropped: u64,
    tally: Tally,
}

/// Reads each entry once, in order, at its own pace.
pub struct Reader {
    journal: Arc<Journal>,
    written: watch::Receiver<()>,
    position: u64,
}

impl Journal {
    pub fn record(&self, group: Option<GroupName>, decision: Decision) {
        let entry = Entry { at: Timestamp::now(), group, decision };
        log::write(&entry);
        let mut pages = self.pages.lock();
        pages.tally.count(&entry);
        if pages.entries.len() == CAPACITY {
            pages.entries.pop_front();
            pages.dropped += 1;
        }
        pages.entries.push_back(Arc::new(entry));
        drop(pages);
        self.written.send_replace(());
    }

    pub fn tally(&self) -> Tally {
        self.pages.lock().tally.clone()
    }

    /// Begins with the next entry to be recorded.
    pub fn follow(self: &Arc<Self>) -> Reader {
        let pages = self.pages.lock();
        let position = pages.dropped + pages.entries.len() as u64;
        Reader { journal: Arc::clone(self), written: self.written.subscribe(), position }
    }
}

impl Reader {
    /// None if entries were dropped before they were read. It then goes on with the oldest that is left.
    pub async fn next(&mut self) -> Option<Arc<Entry>> {
        loop {
            {
                let pages = self.journal.pages.lock();
                let Some(index) = self.position.checked_sub(pages.dropped) else {
                    self.position = pages.dropped;
                    return None;
                };
                if let Some(entry) = pages.entries.get(index as usize) {
                    self.position += 1;
                    return Some(Arc::clone(entry));
                }
            }
            let _ = self.written.changed().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn it_keeps_the_latest_entries_and_tells_a_reader_that_fell_behind() {
        let journal = Arc::new(Journal::default());
        let mut reader = journal.follow();
        for number in 0..CAPACITY + 2 {
            journal.record(Some(number.to_string().into()), Decision::GroupGone);
        }
        assert!(reader.next().await.is_none());
        assert_eq!(reader.next().await.unwrap().group.as_deref(), Some("2"));
        assert_eq!(journal.pages.lock().entries.len(), CAPACITY);
    }
}
