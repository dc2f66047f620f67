//! What IAM and RBAC allow us. Findings, `doctor`, the manual's table, the overlay's rules and the Terraform module's
//! policy all come from the two lists here.
//!
//! Nobody remembers a denial for good, so a permission that is granted later takes effect with no restart.

mod feature;
pub mod iam;
pub mod rbac;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::feature::Feature;
use crate::{
    inventory::Findings,
    model::{
        cloud_error::{CloudError, ErrorKind},
        finding::{Code, Finding, Severity},
        operation::Operation,
    },
    ports::api::{KubeError, api_failing},
};

pub const RETRY_DENIED_AFTER: Duration = Duration::from_mins(10);

/// One permission, and what it is for.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    /// The IAM action, or for RBAC what completes "cannot ...".
    pub name: &'static str,
    pub feature: Feature,
    /// Of the finding, where the feature is in use.
    pub severity: Severity,
    /// What happens without it.
    pub without: &'static str,
    /// None for an IAM action.
    pub rbac: Option<(Code, &'static [rbac::Rule])>,
}

/// What the latest call has shown. Each has the server's message.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Access {
    #[default]
    Unknown,
    Allowed,
    Denied {
        cause: String,
        until: Instant,
    },
    /// For another reason than a denial.
    Failing(String),
}

pub struct Capabilities {
    findings: Arc<Findings>,
    known: Mutex<BTreeMap<&'static str, Access>>,
}

impl Capabilities {
    pub fn new(findings: Arc<Findings>) -> Self {
        Self { findings, known: Mutex::default() }
    }

    pub fn access(&self, need: Need) -> Access {
        self.known.lock().get(need.name).cloned().unwrap_or_default()
    }

    /// Whether it is too soon to try again.
    pub fn is_denied(&self, need: Need) -> bool {
        matches!(self.access(need), Access::Denied { until, .. } if Instant::now() < until)
    }

    pub fn note_aws(&self, operation: Operation, error: Option<&CloudError>) {
        self.note_aws_for(iam::need(operation), error);
    }

    /// As [`Self::note_aws`], for a need with another severity than its own.
    pub fn note_aws_for(&self, need: Need, error: Option<&CloudError>) {
        let access = Access::of(error.map(|error| (error.message.clone(), error.kind == ErrorKind::Denied)));
        self.note(need, access, error.map(|error| Finding::call_failed(error, need.without).about(need.name)));
    }

    /// For calls that are made only where a group needs them. No error does not show that one is allowed.
    pub fn note_failures(&self, operations: &[Operation], errors: &[CloudError]) {
        for operation in operations {
            let need = iam::need(*operation);
            match errors.iter().find(|error| error.operation == *operation) {
                None if self.access(need).has_failed() => self.note(need, Access::Unknown, None),
                None => {}
                error => self.note_aws_for(need, error),
            }
        }
    }

    /// What has gone is an ordinary answer.
    pub fn note_api(&self, need: Need, error: Option<&KubeError>) {
        let error = error.filter(|error| !matches!(error, KubeError::NotFound(_)));
        let is_denied = matches!(error, Some(KubeError::Forbidden(_)));
        let finding = error.zip(need.rbac).map(|(error, (code, rules))| {
            let finding = api_failing(code, format!("cannot {}: {error}; {}", need.name, need.without));
            let fix =
                if is_denied { format!("allow {}; no restart is needed", rbac::in_words(rules)) } else { finding.fix };
            Finding { fix, ..finding }.about(need.name)
        });
        self.note(need, Access::of(error.map(|error| (error.to_string(), is_denied))), finding);
    }

    fn note(&self, need: Need, access: Access, finding: Option<Finding>) {
        self.known.lock().insert(need.name, access);
        self.findings.set(None, need.name, finding.map(|finding| Finding { severity: need.severity, ..finding }));
    }
}

impl Need {
    /// For a feature that may not be in use.
    pub fn optional(self) -> Self {
        Self { severity: Severity::Note, ..self }
    }

    /// For what is only shown, unless a policy asks for it.
    pub fn warning_if(self, is_asked: bool) -> Self {
        if is_asked { Self { severity: Severity::Warning, ..self } } else { self }
    }
}

impl Access {
    /// From a failure's message, and whether it is a denial.
    fn of(failure: Option<(String, bool)>) -> Self {
        match failure {
            None => Self::Allowed,
            Some((cause, true)) => Self::Denied { cause, until: Instant::now() + RETRY_DENIED_AFTER },
            Some((cause, false)) => Self::Failing(cause),
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Denied { .. } | Self::Failing(_))
    }
}
