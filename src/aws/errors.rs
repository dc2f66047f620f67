//! The one place that says what an SDK error means.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_autoscaling::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};

use crate::model::{
    cloud_error::{CloudError, ErrorKind},
    operation::Operation,
};

pub fn classify<E: ProvideErrorMetadata + Error + 'static>(
    operation: Operation,
    error: &SdkError<E, HttpResponse>,
) -> CloudError {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    let status = error.raw_response().map(|response| response.status().as_u16());
    let (kind, message) = if let Some(code) = error.code() {
        let message = error.message().unwrap_or_default();
        // This is how AWS refuses a group that cannot launch in one zone.
        let is_not_served = operation == Operation::LaunchInstances && code == "UnsupportedOperation";
        (if is_not_served { ErrorKind::Denied } else { kind_of(code, message, status) }, format!("{code}: {message}"))
    } else if let Some(cause) = causes().find_map(|cause| cause.downcast_ref::<CredentialsError>()) {
        (ErrorKind::Credentials, describe_credentials(cause))
    } else if causes().any(|cause| cause.to_string().contains("auth scheme")) {
        (ErrorKind::Credentials, NO_CREDENTIALS.to_owned())
    } else if let Some(status) = status.filter(|status| *status >= 300) {
        (kind_of("", "", Some(status)), format!("HTTP {status}"))
    } else {
        // Only the messages: the error's debug form holds the response, user data and all.
        (ErrorKind::Unknown, causes().last().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")))
    };
    let from_header = || error.raw_response()?.headers().get("x-amzn-requestid");
    let request_id = error.meta().extra("aws_request_id").or_else(from_header).map(str::to_owned);
    CloudError { kind, operation, message, code: error.code().map(str::to_owned), request_id }
}

const NO_CREDENTIALS: &str = "no AWS credentials were found";

fn describe_credentials(error: &CredentialsError) -> String {
    if matches!(error, CredentialsError::CredentialsNotLoaded(_)) {
        return NO_CREDENTIALS.to_owned();
    }
    let root = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    format!("AWS credentials could not be loaded: {}", root.map_or_else(|| error.to_string(), ToString::to_string))
}

pub fn kind_of(code: &str, message: &str, status: Option<u16>) -> ErrorKind {
    let says_missing = message.contains("not found") || message.contains("No managed instance found");
    match (code, status) {
        ("RequestLimitExceeded" | "TooManyRequestsException" | "OverLimit", _) | (_, Some(429)) => ErrorKind::Throttled,
        // Each service has its own word and status. SQS says RequestThrottled, with 403.
        _ if code.contains("Throttl") => ErrorKind::Throttled,
        ("ScalingActivityInProgress", _) => ErrorKind::Busy,
        ("ResourceContention", _) => ErrorKind::Contended,
        ("IdempotentCallInProgress", _) => ErrorKind::Unknown,
        (
            "AuthFailure"
            | "InvalidClientTokenId"
            | "ExpiredToken"
            | "ExpiredTokenException"
            | "RequestExpired"
            | "SignatureDoesNotMatch"
            | "InvalidSignatureException"
            | "UnrecognizedClientException",
            _,
        )
        | (_, Some(401)) => ErrorKind::Credentials,
        (
            "AccessDenied" | "AccessDeniedException" | "SsmAccessDenied" | "UnauthorizedOperation" | "InvalidAction",
            _,
        )
        | (_, Some(403 | 501)) => ErrorKind::Denied,
        _ if code.contains("NotFound")
            || code == "InvalidInstanceType"
            || (code == "ValidationError" && says_missing) =>
        {
            ErrorKind::NotFound
        }
        (_, Some(400..=499)) if !code.is_empty() => ErrorKind::Rejected,
        _ => ErrorKind::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::{ErrorKind::*, kind_of};

    #[test]
    fn only_a_clear_refusal_counts_as_not_having_happened() {
        for (code, message, status, kind) in [
            ("Throttling", "Rate exceeded", 400, Throttled),
            ("RequestLimitExceeded", "", 503, Throttled),
            ("RequestThrottled", "", 403, Throttled),
            ("KmsThrottled", "", 400, Throttled),
            ("ExpiredToken", "", 403, Credentials),
            ("AccessDenied", "", 403, Denied),
            ("ValidationError", "Instance Id not found - No managed instance found for instance ID", 400, NotFound),
            ("InvalidLaunchTemplateId.NotFound", "", 400, NotFound),
            ("ValidationError", "will violate group's min size constraint", 400, Rejected),
            ("ScalingActivityInProgress", "", 400, Busy),
            ("ResourceContention", "", 500, Contended),
            ("IdempotentCallInProgress", "", 400, Unknown),
            ("UnsupportedOperation", "", 400, Rejected),
            ("InternalFailure", "", 500, Unknown),
            ("", "", 408, Unknown),
            ("", "", 502, Unknown),
        ] {
            assert_eq!(kind_of(code, message, Some(status)), kind, "{code} {status}");
        }
    }
}
