//! Something that an operator should know, with its cause and its fix.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something that the operator asked for does not happen.
    Error,
    Warning,
    /// Shown by `doctor`, and never logged above debug.
    Note,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// Two findings of one group are the same condition if `code` and `subject` are equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    /// From a fixed set, in `UpperCamelCase`: also the reason of its Event.
    pub code: &'static str,
    /// The tag, launch template or call concerned, if there can be several.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    pub cause: String,
    pub fix: String,
}

impl Finding {
    pub fn error(code: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, subject: String::new(), cause: cause.into(), fix: fix.into() }
    }

    pub fn warning(code: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, cause, fix) }
    }

    pub fn note(code: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(code, cause, fix) }
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn is_same_condition(&self, other: &Self) -> bool {
        self.code == other.code && self.subject == other.subject
    }
}
