//! The Auto Scaling calls.

use async_trait::async_trait;
use aws_sdk_autoscaling::{
    operation::{RequestId as _, describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder},
    types::Filter,
};
use jiff::Timestamp;

use super::{Aws, call::Page, groups};
use crate::fleet::{
    cloud::{AutoScaling, CloudResult, RequestId, Urgency},
    discovery::TagRule,
    group::{Group, GroupName, InstanceId},
    launch::Launch,
};

/// AWS takes 100 names only if asked for 100 records.
const GROUPS_PER_CALL: usize = 100;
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
            .list("autoscaling:DescribeAutoScalingGroups", urgency, send, |page| Page {
                items: groups::convert(page.auto_scaling_groups.unwrap_or_default()),
                next: page.next_token,
            })
            .await
    }
}

#[async_trait]
impl AutoScaling for Aws {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn groups_tagged(&self, rule: &TagRule) -> CloudResult<Vec<Group>> {
        let filters = rule.0.iter().map(|(key, value)| match value.as_str() {
            "" => Filter::builder().name("tag-key").values(key).build(),
            _ => Filter::builder().name(format!("tag:{key}")).values(value).build(),
        });
        let request = self.autoscaling.describe_auto_scaling_groups().set_filters(Some(filters.collect()));
        self.list_groups(request, Urgency::Background).await
    }

    async fn groups_named(&self, names: &[GroupName], urgency: Urgency) -> CloudResult<Vec<Group>> {
        let mut groups = Vec::new();
        for batch in names.chunks(GROUPS_PER_CALL) {
            let names = batch.iter().map(ToString::to_string).collect();
            let request = self.autoscaling.describe_auto_scaling_groups().set_auto_scaling_group_names(Some(names));
            groups.extend(self.list_groups(request, urgency).await?);
        }
        Ok(groups)
    }

    async fn launches(&self, group: &str, urgency: Urgency) -> CloudResult<Vec<Launch>> {
        let request = self.autoscaling.describe_scaling_activities().auto_scaling_group_name(group).max_records(100);
        let send = |token| request.clone().set_next_token(token).send();
        self.caller
            .list("autoscaling:DescribeScalingActivities", urgency, send, |page| Page {
                items: page.activities().iter().filter_map(groups::launch).collect(),
                // Activities under way come first, then six weeks of ended ones, newest first.
                next: page
                    .next_token
                    .clone()
                    .filter(|_| page.activities().last().is_none_or(|last| !groups::has_ended(last))),
            })
            .await
    }

    async fn set_desired(&self, group: &str, desired: u32) -> CloudResult<RequestId> {
        let request = self
            .autoscaling
            .set_desired_capacity()
            .auto_scaling_group_name(group)
            .desired_capacity(i32::try_from(desired).unwrap_or(i32::MAX))
            .honor_cooldown(false);
        let answer = self.caller.once("autoscaling:SetDesiredCapacity", Urgency::Write, request.send()).await?;
        Ok(answer.request_id().map(str::to_owned))
    }

    async fn terminate(&self, instance: &str) -> CloudResult<RequestId> {
        let request = self
            .autoscaling
            .terminate_instance_in_auto_scaling_group()
            .instance_id(instance)
            .should_decrement_desired_capacity(true);
        let answer =
            self.caller.once("autoscaling:TerminateInstanceInAutoScalingGroup", Urgency::Write, request.send()).await?;
        Ok(answer.request_id().map(str::to_owned))
    }

    async fn protect(&self, group: &str, instances: &[InstanceId]) -> CloudResult<RequestId> {
        let mut request_id = None;
        for batch in instances.chunks(INSTANCES_PER_PROTECTION) {
            let request = self
                .autoscaling
                .set_instance_protection()
                .auto_scaling_group_name(group)
                .set_instance_ids(Some(batch.iter().map(ToString::to_string).collect()))
                .protected_from_scale_in(true);
            // Safe to repeat, like a read.
            let answer = self
                .caller
                .read("autoscaling:SetInstanceProtection", Urgency::Background, || request.clone().send())
                .await?;
            request_id = answer.request_id().map(str::to_owned);
        }
        Ok(request_id)
    }
}
