//! How a call to the Kubernetes API server can fail.

use crate::model::finding::{Code, Finding};

/// Each has the API server's message, or else ours.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeError {
    /// RBAC does not allow it.
    #[error("{0}")]
    Forbidden(String),
    /// Nothing can be made in a namespace that is being deleted, not even an eviction.
    #[error("{0}")]
    NamespaceTerminating(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    /// By the server's rate limit or, for an eviction, by a budget.
    #[error("{0}")]
    Throttled(String),
    #[error("{0}")]
    Rejected(String),
    /// A write may have happened all the same, here and in the next.
    #[error("{0}")]
    ServerError(String),
    #[error("{0}")]
    NoAnswer(String),
}

pub type KubeResult<T> = Result<T, KubeError>;

impl KubeError {
    pub fn of_status(code: u16, message: String) -> Self {
        match code {
            403 if message.contains("because it is being terminated") => Self::NamespaceTerminating(message),
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            429 => Self::Throttled(message),
            500.. => Self::ServerError(message),
            _ => Self::Rejected(message),
        }
    }

    /// Whether the same call may work in a moment.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Throttled(_) | Self::ServerError(_) | Self::NoAnswer(_))
    }
}

/// How a failing API server is put to the operator.
pub fn api_failing(code: Code, cause: String) -> Finding {
    Finding::warning(code, cause, "check the API server and the RBAC rules; no restart is needed")
}
