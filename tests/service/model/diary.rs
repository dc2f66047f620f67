//! All that happened in one history, in order: inside AWS, on the wire, and around the service.

use std::sync::Arc;

use asg_provider::testkit::{
    model::group::InstanceId,
    sim::{Sim, group::Fact},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::link::Traffic;

pub const GROUP: &str = "web";

#[derive(Clone, Debug)]
pub enum Entry {
    Aws(Fact),
    Wire(Traffic),
    Opened(usize, Call),
    Closed {
        call: usize,
        succeeded: bool,
    },
    OtherWriter(u32),
    /// A spot reclaim, or a boot that failed.
    Lost(InstanceId),
    Killed,
    /// The next process has read the group.
    Restarted,
    AutoscalerRestart,
    WatchIsInSync(bool),
    End,
}

#[derive(Clone, Debug, Default)]
pub struct Call {
    pub adds: u32,
    /// Where, for an increase of one zone.
    pub zone: Option<String>,
    pub gives_back: u32,
    pub instances: Vec<InstanceId>,
    pub deadline_seconds: u64,
}

#[derive(Clone)]
pub struct Diary {
    sim: Arc<Sim>,
    entries: Arc<Mutex<Vec<(Instant, Entry)>>>,
}

impl Diary {
    pub fn of(sim: &Arc<Sim>) -> Self {
        sim.world().disturb(GROUP, |group| group.trace = Some(Vec::new()));
        Self { sim: Arc::clone(sim), entries: Arc::default() }
    }

    /// After whatever AWS has done by now.
    pub fn note(&self, entry: Entry) {
        let mut entries = self.entries.lock();
        entries.extend(self.sim.world().take_trace(GROUP).into_iter().map(|(at, fact)| (at, Entry::Aws(fact))));
        entries.push((Instant::now(), entry));
    }

    pub fn close(&self) -> Vec<(Instant, Entry)> {
        self.note(Entry::End);
        std::mem::take(&mut self.entries.lock())
    }
}
