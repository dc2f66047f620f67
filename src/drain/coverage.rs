//! For `doctor`: what we would see coming in a group, and who else would act on it.

use super::{Settings, lookouts::buys_spot};
use crate::{
    fleet::{
        drain::{self, cloud::Hook},
        finding::{Code, Finding},
    },
    inventory::view::GroupView,
};

const HANDLERS_TAG: &str = "aws-node-termination-handler/managed";
const HANDLERS_HOOKS: [&str; 3] = ["NTHLifecycleHook", "termination-handler", "k8s-term-hook"];

/// Which polls the role may make.
#[derive(Clone, Copy)]
pub struct Polls {
    pub reclaims: bool,
    pub events: bool,
}

/// `hooks` is None if the group's could not be read.
pub fn of(view: &GroupView, hooks: Option<&[Hook]>, polls: Polls, settings: &Settings) -> Vec<Finding> {
    if let Some(owner) = drain::left_to(&view.group) {
        return vec![Finding::note(Code::DrainCoverage, format!("we leave its drains to {owner}"), "none is needed")];
    }
    let has_our_hook = hooks.map(|hooks| hooks.iter().any(|hook| settings.hooks.contains(&hook.name)));
    let missing = (has_our_hook == Some(false)).then(|| {
        let cause = format!(
            "it has no termination hook named {}, so it terminates nodes undrained",
            settings.hooks.join(" or ")
        );
        Finding::warning(Code::HookMissing, cause, "add the hook, or name one that it has with --lifecycle-hook")
    });
    let sight = sight(view, has_our_hook, polls, settings.queue.is_some());
    [Some(sight), missing, other_drainer(view, hooks.unwrap_or_default(), settings)].into_iter().flatten().collect()
}

fn sight(view: &GroupView, has_our_hook: Option<bool>, polls: Polls, has_queue: bool) -> Finding {
    let if_spot = |is_seen: bool| buys_spot(view).then_some(is_seen);
    let kinds = [
        ("spot reclaims", if_spot(polls.reclaims || has_queue)),
        ("rebalance recommendations", if_spot(has_queue)),
        ("scheduled events", Some(polls.events || has_queue)),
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

fn other_drainer(view: &GroupView, hooks: &[Hook], settings: &Settings) -> Option<Finding> {
    let is_the_handlers = |hook: &&Hook| {
        !settings.hooks.contains(&hook.name) && HANDLERS_HOOKS.iter().any(|part| hook.name.contains(part))
    };
    let hook = hooks.iter().find(is_the_handlers).map(|hook| format!("the hook {}", hook.name));
    let sign = hook.or(view.group.tags.contains_key(HANDLERS_TAG).then(|| format!("the tag {HANDLERS_TAG}")))?;
    let cause = format!("it has {sign}, so aws-node-termination-handler may drain its nodes too");
    let fix = "uninstall the handler, remove its tag, and delete its hook or name that with --lifecycle-hook";
    Some(Finding::warning(Code::OtherDrainer, cause, fix))
}
