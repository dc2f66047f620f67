//! Reads a queue's message: an EventBridge event or a lifecycle hook's own, bare or wrapped by SNS.

use jiff::{Timestamp, fmt::rfc2822};
use serde::Deserialize;
use serde_json::Value;

use super::notice::{Kind, Notice};

const TERMINATING: &str = "autoscaling:EC2_INSTANCE_TERMINATING";
const GOING_DOWN: [&str; 4] = ["stopping", "stopped", "shutting-down", "terminated"];

#[derive(Deserialize)]
struct Event {
    source: String,
    #[serde(rename = "detail-type")]
    kind: String,
    time: Timestamp,
    #[serde(default)]
    resources: Vec<String>,
    detail: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct AboutAnInstance {
    instance_id: String,
    #[serde(default)]
    state: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LifecycleAction {
    #[serde(rename = "EC2InstanceId")]
    instance_id: String,
    auto_scaling_group_name: String,
    lifecycle_hook_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScheduledChange {
    start_time: String,
    #[serde(default)]
    event_type_code: String,
    #[serde(default)]
    status_code: String,
    #[serde(default)]
    affected_entities: Vec<Entity>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entity {
    entity_value: String,
    #[serde(default)]
    status: String,
}

/// A sound message about something else gives no notices. The error says what is wrong with one that is not sound.
pub fn parse(body: &str) -> anyhow::Result<Vec<Notice>> {
    let mut message: Value = serde_json::from_str(body)?;
    if let Some(wrapped) = message["Message"].as_str() {
        message = serde_json::from_str(wrapped)?;
    }
    if message.get("LifecycleTransition").is_some() {
        return hook(&message, Timestamp::deserialize(&message["Time"])?);
    }
    // Auto Scaling's test of a hook's target, or a notification that is no hook.
    if message.get("Event").is_some() {
        return Ok(Vec::new());
    }
    event(Event::deserialize(message)?)
}

fn event(Event { source, kind, time, resources, detail }: Event) -> anyhow::Result<Vec<Notice>> {
    let kind = match (source.as_str(), kind.as_str()) {
        ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action") => return hook(&detail, time),
        ("aws.health", "AWS Health Event") => return maintenance(&detail, resources),
        (
            "aws.ec2",
            "EC2 Spot Instance Interruption Warning" | "EC2 Capacity Reservation Instance Interruption Warning",
        ) => Kind::Reclaim,
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => Kind::Rebalance,
        ("aws.ec2", "EC2 Instance State-change Notification") => Kind::Stopping,
        _ => return Ok(Vec::new()),
    };
    let AboutAnInstance { instance_id, state } = AboutAnInstance::deserialize(detail)?;
    if kind == Kind::Stopping && !GOING_DOWN.contains(&state.as_str()) {
        return Ok(Vec::new());
    }
    Ok(vec![Notice { instance: instance_id.into(), kind, at: time }])
}

fn hook(fields: &Value, at: Timestamp) -> anyhow::Result<Vec<Notice>> {
    if fields["LifecycleTransition"] != TERMINATING {
        return Ok(Vec::new());
    }
    let action = LifecycleAction::deserialize(fields)?;
    let kind = Kind::Hook { group: action.auto_scaling_group_name.into(), name: action.lifecycle_hook_name };
    Ok(vec![Notice { instance: action.instance_id.into(), kind, at }])
}

fn maintenance(detail: &Value, resources: Vec<String>) -> anyhow::Result<Vec<Notice>> {
    if detail["service"] != "EC2" || detail["eventTypeCategory"] != "scheduledChange" {
        return Ok(Vec::new());
    }
    let change = ScheduledChange::deserialize(detail)?;
    // AWS's own samples have days of the week that do not fit their dates.
    let at = rfc2822::DateTimeParser::new().relaxed_weekday(true).parse_timestamp(&change.start_time)?;
    let notice = |Entity { entity_value, status }| {
        let is_over = change.status_code == "closed" || status == "RESOLVED";
        Notice {
            instance: entity_value.into(),
            kind: if is_over { Kind::MaintenanceOver } else { Kind::of_scheduled_event(&change.event_type_code) },
            at,
        }
    };
    let mut entities = change.affected_entities;
    if entities.is_empty() {
        entities.extend(resources.into_iter().map(|entity_value| Entity { entity_value, status: String::new() }));
    }
    Ok(entities.into_iter().map(notice).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const TIME: &str = "2026-03-02T10:00:00Z";

    fn event(source: &str, kind: &str, detail: &Value) -> Value {
        json!({"id": "1", "source": source, "detail-type": kind, "time": TIME, "resources": [], "detail": detail})
    }

    fn ec2(kind: &str, state: &str) -> Value {
        event("aws.ec2", kind, &json!({"instance-id": "i-1", "state": state}))
    }

    fn health(category: &str, status: &str) -> Value {
        let detail = json!({
            "service": "EC2", "eventTypeCategory": category, "statusCode": status,
            "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
            "startTime": "Sat, 02 Mar 2026 10:00:00 GMT", "affectedEntities": [{"entityValue": "i-1", "status": status}],
        });
        event("aws.health", "AWS Health Event", &detail)
    }

    fn action(transition: &str) -> Value {
        json!({
            "EC2InstanceId": "i-1", "AutoScalingGroupName": "web", "LifecycleHookName": "drain",
            "LifecycleTransition": transition, "Time": "2026-03-02T10:00:00.000Z",
        })
    }

    #[test]
    fn each_shape_gives_its_notice_bare_and_wrapped() {
        let hook = Kind::Hook { group: "web".into(), name: "drain".into() };
        for (message, kind) in [
            (ec2("EC2 Spot Instance Interruption Warning", ""), Some(Kind::Reclaim)),
            (ec2("EC2 Capacity Reservation Instance Interruption Warning", ""), Some(Kind::Reclaim)),
            (ec2("EC2 Instance Rebalance Recommendation", ""), Some(Kind::Rebalance)),
            (ec2("EC2 Instance State-change Notification", "shutting-down"), Some(Kind::Stopping)),
            (ec2("EC2 Instance State-change Notification", "running"), None),
            (ec2("EBS Volume Notification", ""), None),
            (health("scheduledChange", "upcoming"), Some(Kind::Maintenance { retires: true })),
            (health("scheduledChange", "closed"), Some(Kind::MaintenanceOver)),
            (health("scheduledChange", "RESOLVED"), Some(Kind::MaintenanceOver)),
            (health("issue", "open"), None),
            (
                event("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", &action(TERMINATING)),
                Some(hook.clone()),
            ),
            (action(TERMINATING), Some(hook)),
            (action("autoscaling:EC2_INSTANCE_LAUNCHING"), None),
            (json!({"Event": "autoscaling:TEST_NOTIFICATION"}), None),
        ] {
            let expected =
                Vec::from_iter(kind.map(|kind| Notice { instance: "i-1".into(), kind, at: TIME.parse().unwrap() }));
            let wrapped = json!({"Type": "Notification", "Message": message.to_string()});
            for body in [message, wrapped] {
                assert_eq!(parse(&body.to_string()).unwrap(), expected, "{body}");
            }
        }
    }

    #[test]
    fn a_malformed_message_is_an_error() {
        let no_instance = event("aws.ec2", "EC2 Spot Instance Interruption Warning", &json!({})).to_string();
        let no_time = ec2("EC2 Spot Instance Interruption Warning", "").to_string().replace(TIME, "soon");
        for body in
            ["", "hello", "[]", "7", "{}", r#"{"Message": "hello"}"#, &no_instance, &no_time, &"[".repeat(9_999)]
        {
            assert!(parse(body).is_err(), "{body}");
        }
    }
}
