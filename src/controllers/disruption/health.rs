//! Passes the failures of a disruption's calls on to the capabilities, but not a hiccup.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use crate::{
    capabilities::{Capabilities, Need, RETRY_DENIED_AFTER},
    model::{
        cloud_error::{CloudError, ErrorKind},
        operation::Operation,
    },
    ports::{
        api::{KubeError, KubeResult},
        cloud::CloudResult,
    },
};

const FAILURES_IN_A_ROW: u32 = 3;

pub struct Health {
    capabilities: Arc<Capabilities>,
    failures: Mutex<HashMap<&'static str, u32>>,
}

impl Health {
    pub fn new(capabilities: Arc<Capabilities>) -> Self {
        Self { capabilities, failures: Mutex::default() }
    }

    pub fn note_aws<T>(&self, operation: Operation, answer: &CloudResult<T>) {
        let error = answer.as_ref().err();
        if !self.is_a_hiccup(operation.action(), error.is_some_and(|error| error.kind != ErrorKind::Denied)) {
            self.capabilities.note_aws(operation, error);
        }
    }

    pub fn note_api<T>(&self, need: Need, answer: &KubeResult<T>) {
        let error = answer.as_ref().err();
        let may_pass = error.is_some_and(|error| !matches!(error, KubeError::Forbidden(_) | KubeError::NotFound(_)));
        if !self.is_a_hiccup(need.name, may_pass) {
            self.capabilities.note_api(need, error);
        }
    }

    fn is_a_hiccup(&self, call: &'static str, may_pass: bool) -> bool {
        let mut failures = self.failures.lock();
        let count = failures.entry(call).or_default();
        *count = if may_pass { count.saturating_add(1) } else { 0 };
        (1..FAILURES_IN_A_ROW).contains(count)
    }
}

/// None if the usual pause will do.
pub fn pause_after(error: &CloudError) -> Option<Duration> {
    (error.kind == ErrorKind::Denied).then_some(RETRY_DENIED_AFTER)
}
