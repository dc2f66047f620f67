//! Something that an operator should know, with its cause and its fix.

use serde::Serialize;

use super::cloud_error::{CloudError, ErrorKind};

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

macro_rules! codes {
    ($($code:ident),* $(,)?) => {
        /// The kinds of finding. Their names are a public interface: in logs, metrics, JSON and Events.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Code {
            $($code),*
        }

        impl Code {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => stringify!($code)),*
                }
            }
        }
    };
}

codes! {
    AutoscalerVersionStale,
    AwsCredentials,
    AwsDenied,
    AwsFailing,
    AwsSetup,
    BadTag,
    BrokenGroup,
    ConfigIgnored,
    ConfigInvalid,
    ConfigUnused,
    DrainCoverage,
    EventsNotPosted,
    FootprintNotStored,
    GpuLabelMissing,
    GpuLabelWithoutGpu,
    GroupDeleting,
    GroupMissing,
    GroupOperated,
    HookMissing,
    InstanceRetained,
    KubernetesFailing,
    LaunchFailed,
    LaunchHook,
    LearnedSizesNotStored,
    LearnedSizesUnreadable,
    LeaseShared,
    LimitsDisagree,
    MixedSizes,
    NodeDiffers,
    NodeWithoutProviderID,
    NoDrainer,
    NoGroups,
    NothingAllocatable,
    NotSplit,
    OptionsLossy,
    OptionsWithheld,
    OtherCluster,
    OtherDrainer,
    PodLimitAssumed,
    ProcessSuspended,
    ProtectionWithheld,
    ReplacementHeld,
    RollHalted,
    SeveralZones,
    Shortage,
    StaticPodsUnknown,
    TaggedFalse,
    TemplateDiffers,
    UserDataUnread,
    VolumeAssumed,
    ZonalShift,
    ZoneRebalancing,
}

/// Two findings of one group are the same condition if `code` and `subject` are equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    /// The tag, launch template or call concerned, if there can be several.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
    pub cause: String,
    pub fix: String,
}

impl Finding {
    pub fn error(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Error, code, subject: String::new(), cause: cause.into(), fix: fix.into() }
    }

    pub fn warning(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, cause, fix) }
    }

    pub fn note(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(code, cause, fix) }
    }

    /// How a failed call is put to the operator. `loss` says what we do without it.
    pub fn call_failed(error: &CloudError, loss: &str) -> Self {
        let (code, fix) = match error.kind {
            ErrorKind::Denied => (Code::AwsDenied, format!("allow {} in the IAM policy", error.operation)),
            ErrorKind::Credentials => {
                let fix = "check the credentials: IRSA, EKS Pod Identity or keys. The node's role takes IMDSv2, \
                    which a pod reaches only with a hop limit of 2 or with hostNetwork";
                (Code::AwsCredentials, fix.into())
            }
            ErrorKind::Throttled => {
                (Code::AwsFailing, "we slow down by ourselves; if it lasts, find the account's busiest caller".into())
            }
            _ => (Code::AwsFailing, "check the network, the endpoint and AWS's health; no restart is needed".into()),
        };
        Self::warning(code, format!("{error}; {loss}"), fix).about(error.operation.action())
    }

    pub fn about(self, subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), ..self }
    }

    pub fn condition(&self) -> (Code, &str) {
        (self.code, &self.subject)
    }
}
