//! The reads that show what AWS is going to take.

use async_trait::async_trait;
use aws_sdk_autoscaling::types::LifecycleHook;
use aws_sdk_ec2::types::{EventCode, Filter, InstanceStatus, InstanceStatusEvent, SpotInstanceRequest};

use super::{Aws, activities::AwsClock, call::Page, count, groups::timestamp};
use crate::{
    disruption::notice::{Kind, Notice},
    model::{group::InstanceId, operation::Operation},
    ports::{
        cloud::{CloudResult, Urgency},
        interruptions::{Dated, Forecasts, Hook},
    },
};

const PAGE_SIZE: i32 = 1_000;
const EVENT_CODES: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];
/// A state that we do not know is taken for one of a refresh that runs.
const ENDED_REFRESHES: [&str; 5] = ["Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful"];
const DEFAULT_HOOK_TIMEOUT_SECONDS: u32 = 3_600;

#[async_trait]
impl Forecasts for Aws {
    async fn reclaims(&self) -> CloudResult<Dated<Notice>> {
        let codes = filter("status-code", &[Kind::SPOT_WARNINGS, Kind::SPOT_ENDINGS].concat());
        let request = self.ec2.describe_spot_instance_requests().filters(codes).max_results(PAGE_SIZE);
        let clock = AwsClock::default();
        let send = |token| request.clone().set_next_token(token).customize().interceptor(clock.clone()).send();
        // A reclaim leaves two minutes, so this does not wait behind the other polls.
        let listing = self.caller.list(Operation::DescribeSpotRequests, Urgency::Listing, send, |page| Page {
            items: page.spot_instance_requests().iter().filter_map(reclaim).collect(),
            next: page.next_token,
        });
        let items = listing.await?;
        Ok(Dated { answered: clock.read(), items })
    }

    async fn spot_instances(&self) -> CloudResult<Vec<InstanceId>> {
        let request =
            self.ec2.describe_spot_instance_requests().filters(filter("state", &["active"])).max_results(PAGE_SIZE);
        let send = |token| request.clone().set_next_token(token).send();
        let listing = self.caller.list(Operation::DescribeSpotRequests, Urgency::Load, send, |page| Page {
            items: page.spot_instance_requests().iter().filter_map(|each| Some(each.instance_id()?.into())).collect(),
            next: page.next_token,
        });
        listing.await
    }

    async fn scheduled_events(&self) -> CloudResult<Dated<Notice>> {
        let codes = filter("event.code", &EVENT_CODES);
        let request = self.ec2.describe_instance_status().filters(codes).max_results(PAGE_SIZE);
        let clock = AwsClock::default();
        let send = |token| request.clone().set_next_token(token).customize().interceptor(clock.clone()).send();
        let listing = self.caller.list(Operation::DescribeInstanceStatus, Urgency::Load, send, |page| Page {
            items: page.instance_statuses().iter().filter_map(maintenance).collect(),
            next: page.next_token,
        });
        let items = listing.await?;
        Ok(Dated { answered: clock.read(), items })
    }

    async fn hooks(&self, group: &str) -> CloudResult<Vec<Hook>> {
        let request = self.autoscaling.describe_lifecycle_hooks().auto_scaling_group_name(group);
        let answer = self.caller.read(Operation::DescribeHooks, Urgency::Listing, || request.clone().send()).await?;
        Ok(answer.lifecycle_hooks().iter().filter_map(hook).collect())
    }

    /// The latest come first, and only one can run.
    async fn is_refreshing(&self, group: &str) -> CloudResult<bool> {
        let request = self.autoscaling.describe_instance_refreshes().auto_scaling_group_name(group);
        let answer = self.caller.read(Operation::DescribeRefreshes, Urgency::Load, || request.clone().send()).await?;
        let mut states = answer.instance_refreshes().iter().filter_map(|refresh| refresh.status());
        Ok(states.any(|status| !ENDED_REFRESHES.contains(&status.as_str())))
    }
}

fn filter(name: &str, values: &[&str]) -> Filter {
    Filter::builder().name(name).set_values(Some(values.iter().map(ToString::to_string).collect())).build()
}

fn reclaim(request: &SpotInstanceRequest) -> Option<Notice> {
    let status = request.status()?;
    let kind = Kind::of_spot_status(status.code()?)?;
    Some(Notice { instance: request.instance_id()?.into(), kind, at: timestamp(status.update_time()?)? })
}

/// An event that is over stays listed for days, and only its description says so.
fn maintenance(status: &InstanceStatus) -> Option<Notice> {
    let is_over = |event: &&InstanceStatusEvent| {
        ["[Completed]", "[Canceled]", "[Cancelled]"]
            .iter()
            .any(|mark| event.description().unwrap_or_default().contains(mark))
    };
    let begins = |event: &InstanceStatusEvent| timestamp(event.not_before()?);
    let coming = status.events().iter().filter(|event| !is_over(event));
    let next = coming.filter_map(|event| Some((event.code(), begins(event)?))).min_by_key(|(_, at)| *at);
    let next = next.map(|(code, at)| (Kind::of_scheduled_event(code.map_or("", EventCode::as_str)), at));
    let last = status.events().iter().filter(is_over).filter_map(begins).max();
    let (kind, at) = next.or(last.map(|at| (Kind::MaintenanceOver, at)))?;
    Some(Notice { instance: status.instance_id()?.into(), kind, at })
}

fn hook(from: &LifecycleHook) -> Option<Hook> {
    let name = from.lifecycle_hook_name()?.to_owned();
    let timeout_seconds = count(from.heartbeat_timeout).unwrap_or(DEFAULT_HOOK_TIMEOUT_SECONDS);
    Some(Hook { name, timeout_seconds, launches: from.lifecycle_transition()?.ends_with("LAUNCHING") })
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::primitives::DateTime;

    use super::*;

    #[test]
    fn an_instances_next_event_counts_and_else_its_last() {
        let read = |events: &[(&str, i64)]| {
            let event = |(text, second): &(&str, i64)| {
                InstanceStatusEvent::builder()
                    .code(EventCode::from(*text))
                    .description(*text)
                    .not_before(DateTime::from_secs(*second))
                    .build()
            };
            let status =
                InstanceStatus::builder().instance_id("i-1").set_events(Some(events.iter().map(event).collect()));
            maintenance(&status.build()).map(|notice| (notice.kind, notice.at.as_second()))
        };
        let [reboot, retirement] = [false, true].map(|retires| Kind::Maintenance { retires });
        assert_eq!(
            read(&[("[Completed] reboot", 1), ("instance-retirement", 9), ("system-reboot", 5)]),
            Some((reboot, 5))
        );
        assert_eq!(read(&[("instance-stop", 9)]), Some((retirement, 9)));
        assert_eq!(read(&[("[Completed] reboot", 1), ("[Canceled] reboot", 5)]), Some((Kind::MaintenanceOver, 5)));
        assert_eq!(read(&[]), None);
    }
}
