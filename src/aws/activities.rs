//! Turns scaling activities into launches, and reads the clock that their times are by.

use std::sync::Arc;

use aws_sdk_autoscaling::{
    config::{ConfigBag, Intercept, RuntimeComponents, interceptors::BeforeDeserializationInterceptorContextRef},
    error::BoxError,
    primitives::{DateTime, DateTimeFormat},
    types::{Activity, ScalingActivityStatusCode as Status},
};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::groups::timestamp;
use crate::model::{
    activity,
    launch::{Failure, Launch, LaunchCause, Outcome, Termination, TerminationCause},
    provider_id,
};

/// An activity has no code for its cause, only a text. These are from public activity logs.
const FITS_THE_SIZE: &str = "difference between desired and actual capacity";
const REPAIRS: &str = "unhealthy instance";
const REPLACES: [&str; 4] = ["instance refresh", "balanc", "replac", "lifetime"];
const DECREMENTS: &str = "in response to a user request, shrinking";

/// Keeps the `Date` header of the answer to the call that it is added to.
#[derive(Clone, Debug, Default)]
pub struct AwsClock(Arc<Mutex<Option<Timestamp>>>);

impl AwsClock {
    /// Our own time if the answer had no date.
    pub fn read(&self) -> Timestamp {
        self.0.lock().unwrap_or_else(Timestamp::now)
    }
}

impl Intercept for AwsClock {
    fn name(&self) -> &'static str {
        "AwsClock"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date");
        *self.0.lock() = date.and_then(|text| timestamp(&DateTime::from_str(text, DateTimeFormat::HttpDate).ok()?));
        Ok(())
    }
}

pub fn has_ended(activity: &Activity) -> bool {
    matches!(activity.status_code(), Some(Status::Successful | Status::Failed | Status::Cancelled))
}

/// None for activities of other kinds, and for launches into the warm pool.
pub fn launch(from: &Activity) -> Option<Launch> {
    let description =
        from.description().filter(|text| text.starts_with("Launching") && !text.contains("into warm pool"))?;
    let outcome = match from.status_code() {
        Some(Status::Successful) => Outcome::Succeeded,
        _ if has_ended(from) => {
            Outcome::Failed(Failure::from_message(from.status_message().unwrap_or(description).into()))
        }
        _ => Outcome::UnderWay,
    };
    let (started, cause) = (start_of(from)?, from.cause().unwrap_or_default());
    Some(Launch {
        id: id_of(from, started, description),
        decided: last_time_in(cause).unwrap_or(started),
        cause: match cause {
            _ if cause.contains(FITS_THE_SIZE) => LaunchCause::ScaleOut,
            _ if cause.contains(REPAIRS) => LaunchCause::Repair,
            _ if REPLACES.iter().any(|word| cause.contains(word)) => LaunchCause::Replacement,
            _ => LaunchCause::ScaleOut,
        },
        started,
        ended: from.end_time().and_then(timestamp),
        zone: zone(from),
        instance: instance_in(description).map(Arc::from),
        outcome,
    })
}

/// None for activities of other kinds, and for one that failed.
pub fn termination(from: &Activity) -> Option<Termination> {
    let description = from.description().filter(|text| text.starts_with("Terminating"))?;
    let (started, cause) = (start_of(from)?, from.cause().unwrap_or_default());
    Some(Termination {
        id: id_of(from, started, description),
        decided: last_time_in(cause).unwrap_or(started),
        instance: terminated_instance(from)?.into(),
        cause: if cause.contains(FITS_THE_SIZE) {
            TerminationCause::ScaleIn
        } else if cause.contains(DECREMENTS) {
            TerminationCause::Decrement
        } else {
            TerminationCause::Other
        },
    })
}

pub fn activity(from: &Activity) -> Option<activity::Activity> {
    let (started, description) = (start_of(from)?, from.description()?);
    let has_failed = matches!(from.status_code(), Some(Status::Failed | Status::Cancelled));
    Some(activity::Activity {
        id: id_of(from, started, description),
        started,
        // A failure's description repeats its message.
        description: description.split("  Status Reason:").next().unwrap_or(description).into(),
        cause: from.cause().unwrap_or_default().into(),
        instance: instance_in(description).map(Arc::from),
        failure: has_failed.then(|| from.status_message().unwrap_or("it was cancelled").into()),
    })
}

/// The instance that an activity in the answer to a terminate takes away.
fn terminated_instance(from: &Activity) -> Option<&str> {
    let has_failed = matches!(from.status_code(), Some(Status::Failed | Status::Cancelled));
    instance_in(from.description()?).filter(|_| !has_failed)
}

fn start_of(activity: &Activity) -> Option<Timestamp> {
    timestamp(activity.start_time().or(activity.end_time())?)
}

fn id_of(activity: &Activity, started: Timestamp, description: &str) -> Arc<str> {
    activity.activity_id().map_or_else(|| format!("{started} {description}").into(), Arc::from)
}

/// Each sentence of a cause begins with a time, and the last one is about the activity itself.
fn last_time_in(cause: &str) -> Option<Timestamp> {
    cause.rsplit(' ').find_map(|word| word.parse().ok())
}

fn instance_in(description: &str) -> Option<&str> {
    description.split([' ', '.', ':']).find(|word| provider_id::is_instance_id(word))
}

fn zone(from: &Activity) -> Option<Arc<str>> {
    let in_details = || {
        let details: serde_json::Value = serde_json::from_str(from.details()?).ok()?;
        details["Availability Zone"].as_str().map(Arc::from)
    };
    let in_message = || {
        let (_, rest) = from.status_message()?.split_once("Availability Zone you requested (")?;
        Some(rest.split_once(')')?.0.into())
    };
    in_details().or_else(in_message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_cause(description: &str, cause: &str) -> Activity {
        let activity = Activity::builder().description(format!("{description}: i-0123456789abcdef0"));
        activity.cause(cause).start_time(DateTime::from_secs(63)).build()
    }

    #[test]
    fn a_launchs_cause_tells_whether_it_replaces_a_member_and_when_aws_decided() {
        let filling = "At 1970-01-01T00:00:40Z the policy rebalance-up changed the desired capacity. At \
            1970-01-01T00:01:00Z an instance was started in response to a difference between desired and actual capacity.";
        for (cause, expected, second) in [
            (filling, LaunchCause::ScaleOut, 60),
            (
                "At 1970-01-01T00:01:00Z an instance was launched in response to an instance refresh.",
                LaunchCause::Replacement,
                60,
            ),
            (
                "At 1970-01-01T00:01:00Z an instance was launched to aid in balancing the group's zones.",
                LaunchCause::Replacement,
                60,
            ),
            (
                "an instance was launched in response to an EC2 instance rebalance recommendation.",
                LaunchCause::Replacement,
                63,
            ),
            (
                "an instance was launched in response to an unhealthy instance needing to be replaced.",
                LaunchCause::Repair,
                63,
            ),
            ("something new", LaunchCause::ScaleOut, 63),
        ] {
            let launch = launch(&with_cause("Launching a new EC2 instance", cause)).unwrap();
            assert_eq!((launch.cause, launch.decided.as_second()), (expected, second), "{cause}");
        }
    }

    #[test]
    fn a_terminations_cause_tells_who_wanted_it() {
        let scale_in = "a user request set the desired capacity. An instance was taken out of service in response to \
            a difference between desired and actual capacity";
        for (cause, expected) in [
            (
                "it was taken out of service in response to a user request, shrinking the capacity",
                TerminationCause::Decrement,
            ),
            (scale_in, TerminationCause::ScaleIn),
            ("it was taken out of service in response to a user request.", TerminationCause::Other),
            ("it was taken out of service in response to an EC2 health check", TerminationCause::Other),
        ] {
            assert_eq!(termination(&with_cause("Terminating EC2 instance", cause)).unwrap().cause, expected, "{cause}");
        }
        assert_eq!(termination(&with_cause("Launching a new EC2 instance", scale_in)), None);
    }

    #[test]
    fn a_failures_zone_comes_from_its_details_or_else_its_message() {
        let message = "We do not have sufficient capacity in the Availability Zone you requested (eu-west-1b). Sorry.";
        for (details, message, expected) in [
            (r#"{"Subnet ID":"subnet-1","Availability Zone":"eu-west-1a"}"#, message, Some("eu-west-1a")),
            ("{}", message, Some("eu-west-1b")),
            ("not JSON", "UnfulfillableCapacity", None),
        ] {
            let activity = Activity::builder().details(details).status_message(message).build();
            assert_eq!(zone(&activity).as_deref(), expected);
        }
    }
}
