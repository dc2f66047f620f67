//! STS for IRSA, and the EKS Pod Identity agent.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Form, element, text};

/// Credentials named after the token that asked for them, and about to expire.
pub fn issue(path: &str, authorization: &str, form: &Form) -> Option<String> {
    let token = form.get("WebIdentityToken").or((path == "/v1/credentials").then_some(authorization))?;
    let (key, expiry) = (format!("KEY-{token}"), Timestamp::now() + SignedDuration::from_secs(2));
    Some(if form.get("WebIdentityToken").is_some() {
        let fields = [
            text("AccessKeyId", key),
            text("SecretAccessKey", "s"),
            text("SessionToken", "t"),
            text("Expiration", expiry),
        ];
        element(
            "AssumeRoleWithWebIdentityResponse",
            element("AssumeRoleWithWebIdentityResult", element("Credentials", fields.concat())),
        )
    } else {
        json!({"AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry}).to_string()
    })
}
