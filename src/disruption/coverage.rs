//! What we would see coming in a group, and who else would act on it.

use super::context::{EKS_HOOKS, Policy};
use crate::{
    model::finding::{Code, Finding},
    ports::interruptions::Hook,
    view::GroupView,
};

const HANDLERS_TAG: &str = "aws-node-termination-handler/managed";
const HANDLERS_HOOKS: [&str; 3] = ["NTHLifecycleHook", "termination-handler", "k8s-term-hook"];

/// Which polls the role may make, and whether there is a queue.
#[derive(Clone, Copy)]
pub struct Sources {
    pub reclaims: bool,
    pub events: bool,
    pub has_queue: bool,
}

/// `hooks` is None if the group's could not be read.
pub fn of(view: &GroupView, hooks: Option<&[Hook]>, sources: Sources, policy: &Policy) -> Vec<Finding> {
    if let Some(owner) = &view.group.operator {
        return vec![Finding::note(Code::DrainCoverage, format!("we leave its drains to {owner}"), "none is needed")];
    }
    let is_ekss = |hook: &Hook| view.group.has_eks_tags() && EKS_HOOKS.contains(&hook.name.as_str());
    let is_served = |hook: &Hook| policy.hooks.contains(&hook.name) || is_ekss(hook);
    let has_a_hook = hooks.map(|hooks| hooks.iter().any(|hook| is_served(hook) && !hook.launches));
    let missing = (has_a_hook == Some(false)).then(|| {
        let cause =
            format!("it has no termination hook named {}, so it terminates nodes undrained", policy.hooks.join(" or "));
        Finding::warning(Code::HookMissing, cause, "add the hook, or name one that it has with --lifecycle-hook")
    });
    let hooks = hooks.unwrap_or_default();
    let unserved = hooks.iter().filter(|hook| hook.launches && !is_served(hook)).map(|Hook { name, .. }| {
        let cause = format!("each new instance waits for the launch hook {name}, which we do not complete");
        let fix = "if nothing else completes it, delete it or name it with --lifecycle-hook";
        Finding::warning(Code::LaunchHook, cause, fix).about(name)
    });
    let all = [Some(sight(view, has_a_hook, sources)), missing, other_drainer(view, hooks, policy)];
    all.into_iter().flatten().chain(unserved).collect()
}

/// For when we do not drain. EKS drains its own spot nodes, and the handler's tag or hook shows that it is there.
pub fn without_a_drainer(view: &GroupView, hooks: &[Hook], policy: &Policy) -> Option<Finding> {
    if view.group.operator.is_some() || other_drainer(view, hooks, policy).is_some() {
        return None;
    }
    let cause = match hooks.iter().find(|hook| policy.hooks.contains(&hook.name)) {
        Some(Hook { name, .. }) => format!("it has the hook {name}, and nobody drains the nodes that wait in it"),
        None if view.buys_spot() && !view.group.has_eks_tags() => {
            "it buys spot instances, and we see nothing that drains a node before AWS reclaims it".to_owned()
        }
        None => return None,
    };
    let fix = "give --drain-nodes, or --drain-nodes=false if another tool drains or nothing should";
    Some(Finding::warning(Code::NoDrainer, cause, fix))
}

fn sight(view: &GroupView, has_our_hook: Option<bool>, sources: Sources) -> Finding {
    let Sources { reclaims, events, has_queue } = sources;
    let if_spot = |is_seen: bool| view.buys_spot().then_some(is_seen);
    let kinds = [
        ("spot reclaims", if_spot(reclaims || has_queue)),
        ("rebalance recommendations", if_spot(has_queue)),
        ("scheduled events", Some(events || has_queue)),
        ("its own terminations, as in a refresh or a rebalance", has_our_hook),
        ("the end of a capacity reservation", view.description.supply.uses_reservations.then_some(has_queue)),
    ];
    let list = |is_seen: bool| {
        let names: Vec<&str> = kinds.iter().filter(|(_, seen)| *seen == Some(is_seen)).map(|(name, _)| *name).collect();
        if names.is_empty() { "nothing".to_owned() } else { names.join("; ") }
    };
    let unknown = if has_our_hook.is_none() { ". Its hooks cannot be read" } else { "" };
    let cause = format!("we would see coming: {}. We would miss: {}{unknown}", list(true), list(false));
    Finding::note(
        Code::DrainCoverage,
        cause,
        "a hook, --interruption-queue and the optional IAM actions each add to this",
    )
}

pub fn other_drainer(view: &GroupView, hooks: &[Hook], policy: &Policy) -> Option<Finding> {
    let is_the_handlers =
        |hook: &&Hook| !policy.hooks.contains(&hook.name) && HANDLERS_HOOKS.iter().any(|part| hook.name.contains(part));
    let hook = hooks.iter().find(is_the_handlers).map(|hook| format!("the hook {}", hook.name));
    let sign = hook.or(view.group.tags.contains_key(HANDLERS_TAG).then(|| format!("the tag {HANDLERS_TAG}")))?;
    let cause = format!("it has {sign}, so aws-node-termination-handler may drain its nodes too");
    let fix = "uninstall the handler, remove its tag, and delete its hook or name that with --lifecycle-hook";
    Some(Finding::warning(Code::OtherDrainer, cause, fix))
}
