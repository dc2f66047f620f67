//! Auto Scaling's XML, with the fields that we ignore too, so that answers have their real size.

use asg_provider::testkit::{
    model::{
        activity::Activity,
        cloud_error::{CloudError, ErrorKind},
        discovery::TagRule,
        group::{Group, Instance, InstanceId, LaunchSource, Lifecycle, MixedPolicy, Override},
        launch::{Launch, Outcome, ZoneLaunch},
        operation::Operation,
    },
    ports::{
        cloud::{AutoScaling, CloudResult, Describe, Urgency::Load, Writes},
        interruptions::Forecasts,
    },
    sim::{Sim, activities::cause_of},
};

use super::{Form, element, list, optional, text, user_data};

pub async fn answer(sim: &Sim, action: &str, form: &Form) -> CloudResult<String> {
    let group = form.get("AutoScalingGroupName").unwrap_or_default();
    let result = match action {
        "DescribeAutoScalingGroups" => groups(sim, form).await?,
        "DescribeScalingActivities" => {
            let read = sim.launches(group, Load).await?;
            let mut endings = sim.world().activities(group);
            endings.retain(|each| read.terminations.iter().any(|shown| shown.id == each.id));
            let launches = read.list.into_iter().map(activity);
            list("Activities", "member", launches.chain(endings.iter().map(ending)), |xml| xml)
        }
        "DescribeLaunchConfigurations" => configurations(sim, form.list("LaunchConfigurationNames.member")).await?,
        "SetDesiredCapacity" => {
            sim.set_desired(group, form.get("DesiredCapacity").unwrap().parse().unwrap()).await?;
            String::new()
        }
        "TerminateInstanceInAutoScalingGroup" => {
            let decrements = form.get("ShouldDecrementDesiredCapacity") == Some("true");
            sim.terminate(form.get("InstanceId").unwrap(), decrements).await?;
            String::new()
        }
        "DescribeInstanceRefreshes" => {
            let states = [sim.is_refreshing(group).await?.then_some("Baking"), Some("Successful")];
            list("InstanceRefreshes", "member", states.into_iter().flatten(), |status| text("Status", status))
        }
        "DescribeLifecycleHooks" => list("LifecycleHooks", "member", sim.hooks(group).await?, |hook| {
            let transition = if hook.launches { "LAUNCHING" } else { "TERMINATING" };
            text("LifecycleHookName", hook.name)
                + &text("LifecycleTransition", format!("autoscaling:EC2_INSTANCE_{transition}"))
        }),
        "LaunchInstances" => launch_instances(sim, group, form).await?,
        "SetInstanceProtection" => {
            sim.protect(group, &instance_ids(form), form.get("ProtectedFromScaleIn") == Some("true"), Load).await?;
            String::new()
        }
        other => panic!("the mock has no {other}"),
    };
    Ok(element(&format!("{action}Response"), element(&format!("{action}Result"), result)))
}

fn instance_ids(form: &Form) -> Vec<InstanceId> {
    form.list("InstanceIds.member").into_iter().map(Into::into).collect()
}

async fn launch_instances(sim: &Sim, group: &str, form: &Form) -> CloudResult<String> {
    let ([zone], Some("none")) = (&form.list("AvailabilityZones.member")[..], form.get("RetryStrategy")) else {
        panic!("a launch must name one zone, and keep AWS from trying others")
    };
    let units = form.get("RequestedCapacity").unwrap().parse().unwrap();
    let launch = ZoneLaunch { zone: zone.as_str().into(), units, token: form.get("ClientToken").unwrap().into() };
    let answer = sim.launch(group, &launch).await?;
    let instances = list("Instances", "member", answer.instances, |instance| {
        text("InstanceType", instance.instance_type)
            + &text("AvailabilityZone", instance.zone)
            + &list("InstanceIds", "member", [instance.id], |id| id.to_string())
    });
    let errors = list("Errors", "member", answer.failures, |(instance_type, failure)| {
        let (code, message) = failure.message.split_once(": ").unwrap_or(("InternalError", &failure.message));
        optional("InstanceType", instance_type) + &text("ErrorCode", code) + &text("ErrorMessage", message)
    });
    Ok(text("ClientToken", launch.token) + &instances + &errors)
}

async fn groups(sim: &Sim, form: &Form) -> CloudResult<String> {
    let names: Vec<_> = form.list("AutoScalingGroupNames.member").into_iter().map(Into::into).collect();
    let page_size: usize = form.get("MaxRecords").map_or(50, |count| count.parse().unwrap());
    if page_size > 100 || names.len() > page_size {
        return Err(CloudError::new(ErrorKind::Rejected, Operation::DescribeGroups, "too many names or records"));
    }
    let filters = (1..50).map_while(|number| {
        let name = form.get(&format!("Filters.member.{number}.Name"))?;
        let value = form.get(&format!("Filters.member.{number}.Values.member.1"))?.to_owned();
        Some(name.strip_prefix("tag:").map_or((value.clone(), String::new()), |key| (key.to_owned(), value)))
    });
    let rule = TagRule(filters.collect());
    let all = if names.is_empty() { sim.groups_tagged(&rule).await? } else { sim.groups_named(&names, Load).await? };
    let start: usize = form.get("NextToken").map_or(0, |token| token.parse().unwrap());
    let next = Some(start + page_size).filter(|next| *next < all.len());
    Ok(list("AutoScalingGroups", "member", all.iter().skip(start).take(page_size), group)
        + &optional("NextToken", next))
}

fn group(group: &Group) -> String {
    let tag = |(key, value): (&String, &String)| {
        [
            text("ResourceId", &group.name),
            text("ResourceType", "auto-scaling-group"),
            text("Key", key),
            text("Value", value),
            text("PropagateAtLaunch", true),
        ]
        .concat()
    };
    [
        text("AutoScalingGroupName", &group.name),
        text(
            "AutoScalingGroupARN",
            format!(
                "arn:aws:autoscaling:us-east-1:000000000001:autoScalingGroup:0:autoScalingGroupName/{}",
                group.name
            ),
        ),
        text("MinSize", group.min),
        text("MaxSize", group.max),
        text("DesiredCapacity", group.desired),
        text("DefaultCooldown", 300),
        text("HealthCheckType", "EC2"),
        text("CreatedTime", group.created.unwrap_or_default()),
        optional("CapacityRebalance", group.capacity_rebalance.then_some(true)),
        optional("MaxInstanceLifetime", Some(group.max_lifetime_seconds).filter(|seconds| *seconds > 0)),
        group.operator.as_ref().map(|name| element("Operator", text("Principal", name))).unwrap_or_default(),
        optional("Status", group.deleting.then_some("Delete in progress")),
        group
            .mix
            .as_ref()
            .map_or_else(|| launch(group.launch.as_ref(), "LaunchTemplate"), |mix| mixed_policy(group, mix)),
        text("VPCZoneIdentifier", group.subnets.join(",")),
        optional("PlacementGroup", group.placement_group.as_ref()),
        element(
            "CapacityReservationSpecification",
            text(
                "CapacityReservationPreference",
                if group.uses_reservations { "capacity-reservations-first" } else { "default" },
            ),
        ),
        optional("WarmPoolConfiguration", group.has_warm_pool.then_some("")),
        list("AvailabilityZones", "member", &group.zones, Clone::clone),
        list("SuspendedProcesses", "member", &group.suspended, |name| text("ProcessName", name)),
        list("Tags", "member", &group.tags, tag),
        list("Instances", "member", &group.instances, |member| instance(group, member)),
    ]
    .concat()
}

fn launch(source: Option<&LaunchSource>, name: &str) -> String {
    match source {
        Some(LaunchSource::Configuration(configuration)) => text("LaunchConfigurationName", configuration),
        Some(LaunchSource::Template { template, version }) => {
            let id = optional("LaunchTemplateId", Some(template).filter(|id| id.starts_with("lt-")));
            element(name, id + &text("LaunchTemplateName", template) + &text("Version", version))
        }
        None => String::new(),
    }
}

fn mixed_policy(group: &Group, mix: &MixedPolicy) -> String {
    let entry = |entry: &Override| {
        let requirements = entry.requirements.as_ref().map(|all| {
            let range = |name, field| element(name, optional("Min", all.minimum(field)));
            element("InstanceRequirements", range("VCpuCount", "v_cpu_count") + &range("MemoryMiB", "memory_mib"))
        });
        optional("InstanceType", entry.instance_type.as_ref())
            + &optional("WeightedCapacity", entry.weight)
            + &requirements.unwrap_or_default()
    };
    let template = launch(group.launch.as_ref(), "LaunchTemplateSpecification")
        + &list("Overrides", "member", &mix.overrides, entry);
    let shares = text("OnDemandBaseCapacity", mix.on_demand_base)
        + &text("OnDemandPercentageAboveBaseCapacity", mix.on_demand_percent)
        + &optional("SpotMaxPrice", group.caps_spot_price.then_some("0.01"));
    element("MixedInstancesPolicy", element("LaunchTemplate", template) + &element("InstancesDistribution", shares))
}

fn instance(group: &Group, instance: &Instance) -> String {
    let state = match instance.state {
        Lifecycle::Pending => "Pending",
        Lifecycle::Running => "InService",
        Lifecycle::Terminating if instance.retained => "Terminating:Retained",
        Lifecycle::Terminating => "Terminating",
        Lifecycle::Outside => "Standby",
    };
    [
        text("InstanceId", &instance.id),
        text("InstanceType", &instance.instance_type),
        text("AvailabilityZone", &instance.zone),
        text("LifecycleState", state),
        text("HealthStatus", "Healthy"),
        text("ProtectedFromScaleIn", instance.protected),
        optional("WeightedCapacity", instance.weight),
        launch(instance.launched_from.as_deref().or(group.launch.as_ref()), "LaunchTemplate"),
    ]
    .concat()
}

fn activity(launch: Launch) -> String {
    let cause = cause_of(&launch);
    let (status, message) = match launch.outcome {
        Outcome::UnderWay => ("InProgress", None),
        Outcome::Succeeded => ("Successful", None),
        Outcome::Failed(failure) => ("Failed", Some(failure.message)),
    };
    let description = format!("Launching a new EC2 instance: {}", launch.instance.unwrap_or_default());
    [
        text("Description", description),
        text("ActivityId", launch.id),
        text("Cause", cause),
        text("Details", serde_json::json!({"Availability Zone": launch.zone})),
        text("StartTime", launch.started),
        optional("EndTime", launch.ended),
        text("StatusCode", status),
        optional("StatusMessage", message),
    ]
    .concat()
}

fn ending(activity: &Activity) -> String {
    [
        text("Description", &activity.description),
        text("ActivityId", &activity.id),
        text("Cause", &activity.cause),
        text("StartTime", activity.started),
        text("StatusCode", "Successful"),
    ]
    .concat()
}

async fn configurations(sim: &Sim, names: Vec<String>) -> CloudResult<String> {
    let mut found = Vec::new();
    for name in names {
        match sim.launch_spec(&LaunchSource::Configuration(name.clone())).await {
            Ok(spec) => found.push((name, spec)),
            Err(error) if error.kind == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(list("LaunchConfigurations", "member", found, |(name, spec)| {
        let machine = optional("InstanceType", spec.instance_type.as_ref()) + &optional("ImageId", spec.image.as_ref());
        text("LaunchConfigurationName", name) + &machine + &text("UserData", user_data(&spec))
    }))
}
