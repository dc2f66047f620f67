//! Counts the journal's entries, for the metrics.

use std::collections::BTreeMap;

use super::Entry;
use crate::model::{
    decision::Decision,
    drain_step::{CAUSES, Step},
    group::GroupName,
    launch::FailureCode,
    write::{Reason, Rpc},
};

const OUTCOMES: [&str; 9] =
    ["wrote", "made_room", "claimed", "written_off", "reused", "dry_run", "not_confirmed", "refused", "dropped"];

#[derive(Clone, Debug)]
pub struct Tally {
    /// By what became of a write or request, and by its RPC.
    pub writes: BTreeMap<(&'static str, &'static str), u64>,
    pub launch_failures: BTreeMap<(GroupName, FailureCode), u64>,
    /// By cause and step.
    pub drain_steps: BTreeMap<(&'static str, &'static str), u64>,
}

/// Prometheus does not see the step by which a counter is born.
impl Default for Tally {
    fn default() -> Self {
        let writes = OUTCOMES.into_iter().flat_map(|outcome| Rpc::ALL.map(|rpc| ((outcome, rpc.name()), 0)));
        let steps = CAUSES.into_iter().flat_map(|cause| Step::all().map(|step| ((cause, step.name()), 0)));
        Self { writes: writes.collect(), launch_failures: BTreeMap::new(), drain_steps: steps.collect() }
    }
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
