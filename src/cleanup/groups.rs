//! Our write-offs and scale-in protection, and what the user has set up on groups for our sake.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{Cleanup, Plan, Step};
use crate::{
    app::App,
    disruption::context::DEFAULT_NAME,
    grpc::options::Policy,
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        discovery::{Bounds, Discovery},
        footprint::{Changes, Footprint},
        group::{GroupName, Instance, InstanceId, Lifecycle},
        split,
    },
    ports::cloud::Urgency,
    view::GroupView,
};

const FIRST_READ_WITHIN: Duration = Duration::from_mins(1);
const READ_SERVES_FOR: Duration = Duration::from_secs(5);
/// A guard takes a minute, and another for each write that makes room.
const GUARDS_END_WITHIN: Duration = Duration::from_mins(3);

pub async fn plan(cleanup: &Cleanup, footprint: &Footprint, plan: &mut Plan) {
    let groups = cleanup.inventory.groups.present();
    for view in &groups {
        let changes = footprint.of(view.name());
        plan_write_off(view, &changes, plan);
        plan_protection(view, &changes, plan);
        name_settings(cleanup, view, plan);
    }
    name_hooks(cleanup, &groups, plan).await;
}

fn plan_write_off(view: &GroupView, changes: &Changes, plan: &mut Plan) {
    let missing = view.placeholders.len() as u32;
    let ours = changes.write_off.filter(|each| each.desired == view.group.desired).map_or(0, |each| each.nodes);
    if ours.min(missing) > 0 {
        plan.steps.push(Step::EndWriteOff { group: view.group.name.clone(), nodes: ours.min(missing) });
    }
    if missing > ours {
        let what = format!("it lacks {} nodes of its desired capacity that we have not written off", missing - ours);
        plan.leave(object(view), what, "none is needed; the autoscaler gives back what fails to launch");
    }
}

fn plan_protection(view: &GroupView, changes: &Changes, plan: &mut Plan) {
    let protected = view.group.instances.iter().filter(|each| each.protected && each.state != Lifecycle::Terminating);
    // AWS refuses the whole call for one instance that is not in service.
    let is_ours = |each: &&Instance| changes.protected.contains(&each.id) && each.state == Lifecycle::Running;
    let (ours, others): (Vec<&Instance>, _) = protected.partition(is_ours);
    let [instances, others] = [ours, others].map(|all| all.iter().map(|each| each.id.clone()).collect::<Vec<_>>());
    if !others.is_empty() {
        let what = format!("it has scale-in protection that we cannot take for ours, on {}", others.join(" "));
        let fix = "unless that is meant: aws autoscaling set-instance-protection --no-protected-from-scale-in";
        plan.leave(object(view), what, fix);
    }
    plan.steps.extend((!instances.is_empty()).then(|| Step::Unprotect { group: view.group.name.clone(), instances }));
}

fn name_settings(cleanup: &Cleanup, view: &GroupView, plan: &mut Plan) {
    let (group, name) = (&view.group, view.name());
    let is_split = split::is_wished(group, cleanup.inventory.settings.now().templates.config.splits_zones(name));
    if is_split && group.has_suspended("AZRebalance") {
        let fix = format!(
            "if that was for the split: aws autoscaling resume-processes --auto-scaling-group-name '{name}' --scaling-processes AZRebalance"
        );
        plan.leave(object(view), "AZRebalance is suspended", fix);
    }
    if group.tags.contains_key(split::TAG) {
        plan.leave(object(view), format!("it has the tag {}", split::TAG), "remove it; nothing else reads it");
    }
    let mut taints = view.description.variants.iter().flat_map(|variant| &variant.spec.bootstrap.taints);
    let is_gated = taints.any(|taint| taint.starts_with(&cleanup.startup_taint));
    if is_gated && !group.owned_by_cluster_api() {
        let fix = "take it out of the launch template, or no new Node takes pods";
        plan.leave(object(view), "its nodes register with the start-up taint", fix);
    }
}

async fn name_hooks(cleanup: &Cleanup, groups: &[Arc<GroupView>], plan: &mut Plan) {
    for view in groups {
        match cleanup.aws.cloud.forecasts.hooks(view.name()).await {
            Ok(hooks) => {
                for hook in hooks.iter().filter(|hook| cleanup.hooks.contains(&hook.name)) {
                    let what =
                        format!("it has the hook {}, in which each instance now waits out the timeout", hook.name);
                    let fix = format!(
                        "remove it where you made it, or: aws autoscaling delete-lifecycle-hook --auto-scaling-group-name '{}' --lifecycle-hook-name '{}'",
                        view.name(),
                        hook.name
                    );
                    plan.leave(object(view), what, fix);
                }
            }
            Err(error) => {
                let fix = format!("delete any hook named {DEFAULT_NAME} yourself");
                if error.kind == ErrorKind::Denied {
                    return plan.leave("all groups", format!("their hooks cannot be read: {error}"), fix);
                }
                plan.leave(object(view), format!("its hooks cannot be read: {error}"), fix);
            }
        }
    }
}

fn object(view: &GroupView) -> String {
    format!("group {}", view.name())
}

/// With the service's own write path, which leaves room for each launch that turns up.
pub async fn end_write_offs(cleanup: &Cleanup, steps: &[Step]) -> HashMap<GroupName, Result<(), String>> {
    let wanted = |step: &Step| match step {
        Step::EndWriteOff { group, nodes } => Some((group.clone(), *nodes)),
        _ => None,
    };
    let write_offs: Vec<(GroupName, u32)> = steps.iter().filter_map(wanted).collect();
    if write_offs.is_empty() {
        return HashMap::new();
    }
    // Another provider may be writing to the other groups.
    let any_size = Bounds { min: 0, max: i32::MAX.unsigned_abs() };
    let named = write_offs.iter().map(|(group, _)| (group.clone(), any_size)).collect();
    let discovery = Discovery { named, ..Discovery::default() };
    let settings = Settings { discovery, ..Settings::clone(&cleanup.inventory.settings.now()) };
    let (app, began) = (App::start(settings, Policy::Send, cleanup.aws.clone(), Arc::default()), Instant::now());
    let _ = timeout(FIRST_READ_WITHIN, app.inventory.freshness.syncs().wait_for(Option::is_some)).await;

    let lower = async |(group, nodes): (GroupName, u32)| {
        let outcome = app.scaler.take_back(&group, nodes, began).await.map_err(|error| error.to_string());
        (group, outcome)
    };
    let outcomes = futures::future::join_all(write_offs.into_iter().map(lower)).await;
    let limit = Instant::now() + GUARDS_END_WITHIN;
    while !app.inventory.groups.busy().is_empty() && Instant::now() < limit {
        sleep(Duration::from_millis(200)).await;
    }
    let mut outcomes: HashMap<GroupName, Result<(), String>> = outcomes.into_iter().collect();
    for group in app.inventory.groups.busy() {
        outcomes.insert(group, Err("it was lowered, but its launches have not settled".into()));
    }
    outcomes
}

pub async fn unprotect(cleanup: &Cleanup, group: &GroupName, instances: &[InstanceId]) -> Result<(), String> {
    // The plan may be minutes old, and the built-in provider is at work.
    if cleanup.inventory.freshness.age().is_none_or(|age| age > READ_SERVES_FOR) {
        cleanup.inventory.lister.sync_once().await.map_err(|error| error.to_string())?;
    }
    if cleanup.inventory.groups.slot(group).is_some_and(|slot| slot.has_a_surplus()) {
        return Err(
            "it has more members than its desired capacity, so AWS would end one undrained; raise that first".into()
        );
    }
    let answer = cleanup.aws.writes.protect(group, instances, false, Urgency::Load).await;
    answer.map(drop).map_err(|error| error.to_string())
}
