//! How a call of AWS can fail.

use super::operation::Operation;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{operation}: {message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub operation: Operation,
    pub message: String,
    /// AWS's own name for the error.
    pub code: Option<String>,
    pub request_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Over AWS's rate limit. Nothing happened.
    Throttled,
    /// The instance is still launching, or entering standby.
    Busy,
    /// Another update of the group is pending.
    Contended,
    /// The IAM role lacks the action, or the endpoint does not offer it.
    Denied,
    /// Credentials are missing, expired or wrong.
    Credentials,
    NotFound,
    /// AWS understood the request and refused it.
    Rejected,
    /// No answer, or a server error: a write may or may not have happened.
    Unknown,
}

impl CloudError {
    pub fn new(kind: ErrorKind, operation: Operation, message: impl Into<String>) -> Self {
        Self { kind, operation, message: message.into(), code: None, request_id: None }
    }

    /// Whether the fault lies with the thing asked about, and not with the service or our access to it.
    pub fn is_about_the_request(&self) -> bool {
        matches!(self.kind, ErrorKind::NotFound | ErrorKind::Rejected)
    }

    /// Whether the same call may work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::Throttled | ErrorKind::Busy | ErrorKind::Contended | ErrorKind::Unknown)
    }
}
