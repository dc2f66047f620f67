//! Counts the journal's entries, for the metrics.

use std::collections::BTreeMap;

use super::Entry;
use crate::model::{
    decision::Decision,
    group::GroupName,
    launch::FailureCode,
    write::{Reason, Rpc},
};

#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// By what became of a write or request, and by its RPC.
    pub writes: BTreeMap<(&'static str, &'static str), u64>,
    pub launch_failures: BTreeMap<(GroupName, FailureCode), u64>,
    /// By cause and step.
    pub drain_steps: BTreeMap<(&'static str, &'static str), u64>,
}

impl Tally {
    pub(super) fn count(&mut self, Entry { group, decision, .. }: &Entry) {
        let (outcome, rpc) = match (decision, group) {
            (Decision::Wrote { write, .. }, _) if write.reason == Reason::MakeRoom => ("made_room", write.rpc),
            (Decision::Wrote { write, .. } | Decision::Launched { write, .. }, _) => ("wrote", write.rpc),
            (Decision::Claimed { .. }, _) => ("claimed", Rpc::IncreaseSize),
            (Decision::WrittenOff { rpc, .. }, _) => ("written_off", *rpc),
            (Decision::Reused(_), _) => ("reused", Rpc::IncreaseSize),
            (Decision::WouldWrite(write), _) => ("dry_run", write.rpc),
            (Decision::NotConfirmed { write, .. }, _) => ("not_confirmed", write.rpc),
            (Decision::Refused { about, .. }, _) => ("refused", about.rpc),
            (Decision::Dropped { about, .. }, _) => ("dropped", about.rpc),
            (Decision::LaunchFailed(failure), Some(group)) => {
                *self.launch_failures.entry((group.clone(), failure.code)).or_default() += 1;
                return;
            }
            (Decision::Drain(progress), _) => {
                *self.drain_steps.entry((progress.cause, progress.step.name())).or_default() += 1;
                return;
            }
            (Decision::GroupGone | Decision::GroupMadeAnew, Some(gone)) => {
                self.launch_failures.retain(|(group, _), _| group != gone);
                return;
            }
            _ => return,
        };
        *self.writes.entry((outcome, rpc.name())).or_default() += 1;
    }
}
