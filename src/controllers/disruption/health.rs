//! Turns the failures of a disruption's calls into findings: one for each kind of call, and none for a hiccup.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{
    inventory::Findings,
    model::finding::{Code, Finding},
    ports::{
        api::{KubeError, KubeResult, api_failing},
        cloud::{CloudError, CloudResult, ErrorKind},
        operation::Operation,
    },
};

const FAILURES_IN_A_ROW: u32 = 3;
/// So that a policy that is put right needs no restart.
const TRY_DENIED_EVERY: Duration = Duration::from_mins(10);

pub struct Health {
    findings: Arc<Findings>,
    failures: Mutex<HashMap<&'static str, u32>>,
}

impl Health {
    pub fn new(findings: Arc<Findings>) -> Self {
        Self { findings, failures: Mutex::default() }
    }

    pub fn note_aws<T>(&self, operation: Operation, answer: &CloudResult<T>) {
        let error = answer.as_ref().err();
        let finding = error.map(|error| Finding::call_failed(error, loss_without(operation)));
        self.note(operation.action(), finding, error.is_some_and(|error| error.kind == ErrorKind::Denied));
    }

    /// `task` completes "cannot ...". What has gone is an ordinary answer.
    pub fn note_api<T>(&self, task: &'static str, answer: &KubeResult<T>) {
        let failure = answer.as_ref().err().filter(|error| !matches!(error, KubeError::NotFound(_)));
        let finding = failure
            .map(|failure| api_failing(Code::KubernetesFailing, format!("cannot {task}: {failure}")).about(task));
        self.note(task, finding, matches!(failure, Some(KubeError::Forbidden(_))));
    }

    fn note(&self, topic: &'static str, finding: Option<Finding>, is_denied: bool) {
        let mut failures = self.failures.lock();
        let count = failures.entry(topic).or_default();
        *count = if finding.is_some() { count.saturating_add(1) } else { 0 };
        if *count == 0 || *count >= FAILURES_IN_A_ROW || is_denied {
            self.findings.set(None, topic, finding);
        }
    }
}

/// None if the usual pause will do.
pub fn pause_after(error: &CloudError) -> Option<Duration> {
    (error.kind == ErrorKind::Denied).then_some(TRY_DENIED_EVERY)
}

fn loss_without(operation: Operation) -> &'static str {
    match operation {
        Operation::DescribeSpotRequests => "spot reclaims are seen only through a queue",
        Operation::DescribeInstanceStatus => "scheduled events are seen only through a queue",
        Operation::DescribeHooks => "each of our hooks is tried by its name",
        Operation::Heartbeat => "a drain has only the hook's own timeout",
        Operation::CompleteHook => "a drained instance waits out the hook's timeout",
        Operation::ReceiveMessages => "notices are seen only by polling",
        _ => "messages come again until they expire",
    }
}
