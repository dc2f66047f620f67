//! Reads the answer to LaunchInstances, which reports most failures inside a success.

use aws_sdk_autoscaling::{
    operation::{RequestId, launch_instances::LaunchInstancesOutput},
    types::LaunchInstancesError,
};

use super::errors;
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{Instance, Lifecycle, ZoneName},
        launch::{Failure, ZoneLaunched},
        operation::Operation,
    },
    ports::cloud::CloudResult,
};

pub fn convert(answer: &LaunchInstancesOutput, zone: &ZoneName) -> CloudResult<ZoneLaunched> {
    let instances: Vec<Instance> = answer
        .instances()
        .iter()
        .flat_map(|alike| {
            alike.instance_ids().iter().map(|id| Instance {
                id: id.as_str().into(),
                zone: alike.availability_zone().map_or_else(|| zone.clone(), Into::into),
                instance_type: alike.instance_type().unwrap_or_default().into(),
                state: Lifecycle::Pending,
                ..Instance::default()
            })
        })
        .collect();
    let request_id = answer.request_id().map(str::to_owned);
    // A role that lacks ec2:CreateFleet may be told so here.
    if let Some(denial) = answer.errors().iter().find(|error| is_a_denial(error) && instances.is_empty()) {
        let error = CloudError::new(ErrorKind::Denied, Operation::LaunchInstances, describe(denial));
        return Err(CloudError { code: denial.error_code.clone(), request_id, ..error });
    }
    let failure = |error: &LaunchInstancesError| {
        (error.instance_type().map(Into::into), Failure::from_message(describe(error).into()))
    };
    Ok(ZoneLaunched { instances, failures: answer.errors().iter().map(failure).collect(), request_id })
}

fn is_a_denial(error: &LaunchInstancesError) -> bool {
    error.error_code().is_some_and(|code| errors::kind_of(code, "", None) == ErrorKind::Denied)
}

fn describe(error: &LaunchInstancesError) -> String {
    format!("{}: {}", error.error_code().unwrap_or("Error"), error.error_message().unwrap_or_default())
}
