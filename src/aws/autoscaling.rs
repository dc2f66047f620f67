//! The Auto Scaling calls.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use async_trait::async_trait;
use aws_sdk_autoscaling::{
    operation::{RequestId, describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder},
    types::{Filter, RetryStrategy},
};
use jiff::Timestamp;

use super::{
    Aws,
    activities::{self, AwsClock},
    call::Page,
    groups, zone_launch,
};
use crate::{
    model::{
        activity::Activity,
        discovery::TagRule,
        group::{Group, GroupName, InstanceId},
        launch::{Launches, ZoneLaunch, ZoneLaunched},
        operation::Operation,
    },
    ports::cloud::{AutoScaling, CloudResult, GROUPS_PER_CALL, Receipt, Urgency, Writes},
};

const INSTANCES_PER_PROTECTION: usize = 50;

impl Aws {
    async fn list_groups(
        &self,
        request: DescribeAutoScalingGroupsFluentBuilder,
        urgency: Urgency,
    ) -> CloudResult<Vec<Group>> {
        let request = request.max_records(GROUPS_PER_CALL as i32);
        let send = |token| request.clone().set_next_token(token).send();
        self.caller
            .list(Operation::DescribeGroups, urgency, send, |page| Page {
                items: groups::convert(page.auto_scaling_groups.unwrap_or_default()),
                next: page.next_token,
            })
            .await
    }
}

#[async_trait]
impl AutoScaling for Aws {
    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        let filters = rule.0.iter().map(|(key, value)| match value.as_str() {
            "" => Filter::builder().name("tag-key").values(key).build(),
            _ => Filter::builder().name(format!("tag:{key}")).values(value).build(),
        });
        let request = self.autoscaling.describe_auto_scaling_groups().set_filters(Some(filters.collect()));
        self.list_groups(request, Urgency::Listing).await
    }

    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>> {
        let mut groups = Vec::new();
        for batch in names.chunks(GROUPS_PER_CALL) {
            let request =
                self.autoscaling.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(strings(batch)));
            groups.extend(self.list_groups(request, urgency).await?);
        }
        Ok(groups)
    }

    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Launches> {
        let request = self.autoscaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100);
        let clock = AwsClock::default();
        let send = |token| request.clone().set_next_token(token).customize().interceptor(clock.clone()).send();
        let all = self
            .caller
            .list(Operation::DescribeActivities, urgency, send, |page| {
                // Activities under way come first, then six weeks of ended ones, newest first.
                let has_more_under_way = page.activities().last().is_none_or(|last| !activities::has_ended(last));
                Page {
                    items: page.activities.unwrap_or_default(),
                    next: page.next_token.filter(|_| has_more_under_way),
                }
            })
            .await?;
        Ok(Launches {
            answered: clock.read(),
            list: all.iter().filter_map(activities::launch).collect(),
            terminations: all.iter().filter_map(activities::termination).collect(),
        })
    }

    async fn activities(&self, group: &str, since: Timestamp, most: usize) -> CloudResult<Vec<Activity>> {
        let request = self.autoscaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100);
        let (send, count) = (|token| request.clone().set_next_token(token).send(), AtomicUsize::new(0));
        self.caller
            .list(Operation::DescribeActivities, Urgency::Load, send, |page| {
                let all = page.activities().iter().filter_map(activities::activity);
                let items: Vec<Activity> = all.filter(|activity| activity.started >= since).collect();
                // Those under way come first, however old they are.
                let is_too_old = |last| {
                    activities::has_ended(last) && activities::activity(last).is_some_and(|last| last.started < since)
                };
                let is_enough = count.fetch_add(items.len(), Ordering::Relaxed) + items.len() >= most;
                Page {
                    next: page
                        .next_token
                        .clone()
                        .filter(|_| !is_enough && !page.activities().last().is_some_and(is_too_old)),
                    items,
                }
            })
            .await
    }
}

#[async_trait]
impl Writes for Aws {
    async fn turn(&self) {
        self.caller.turn().await;
    }

    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<Receipt> {
        let request = self
            .autoscaling
            .set_desired_capacity()
            .auto_scaling_group_name(group)
            .desired_capacity(i32::try_from(desired).unwrap_or(i32::MAX))
            .honor_cooldown(false);
        Ok(receipt(&self.caller.write(Operation::SetDesiredCapacity, request.send()).await?))
    }

    async fn launch(&self, group: &str, ZoneLaunch { zone, units, token }: &ZoneLaunch) -> CloudResult<ZoneLaunched> {
        let request = self
            .autoscaling
            .launch_instances()
            .auto_scaling_group_name(group)
            .requested_capacity(i32::try_from(*units).unwrap_or(i32::MAX))
            .availability_zones(&**zone)
            .client_token(&**token)
            // AWS's own retries could launch in any zone.
            .retry_strategy(RetryStrategy::None);
        zone_launch::convert(&self.caller.write(Operation::LaunchInstances, request.send()).await?, zone)
    }

    async fn terminate(&self, instance: &str, decrements: bool) -> CloudResult<Receipt> {
        let request = self
            .autoscaling
            .terminate_instance_in_auto_scaling_group()
            .instance_id(instance)
            .should_decrement_desired_capacity(decrements);
        Ok(receipt(&self.caller.write(Operation::Terminate, request.send()).await?))
    }

    async fn protect(
        &self,
        group: &str,
        instances: &[InstanceId],
        is_on: bool,
        urgency: Urgency,
    ) -> CloudResult<Receipt> {
        let mut last = Receipt::default();
        for batch in instances.chunks(INSTANCES_PER_PROTECTION) {
            let request = self
                .autoscaling
                .set_instance_protection()
                .auto_scaling_group_name(group)
                .set_instance_ids(Some(strings(batch)))
                .protected_from_scale_in(is_on);
            // Safe to repeat, like a read.
            last = receipt(&self.caller.read(Operation::Protect, urgency, || request.clone().send()).await?);
        }
        Ok(last)
    }
}

fn receipt(answer: &impl RequestId) -> Receipt {
    Receipt { request_id: answer.request_id().map(str::to_owned) }
}

fn strings(names: &[Arc<str>]) -> Vec<String> {
    names.iter().map(ToString::to_string).collect()
}
