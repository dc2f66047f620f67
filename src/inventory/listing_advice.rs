//! Where the groups that a listing found do not go with our flags. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::Settings;
use crate::{
    group::sizing::{KnownTypes, Sizing},
    model::{
        discovery::{Bounds, Discovery},
        finding::{Code, Finding},
        group::Group,
        static_types,
    },
    view::GroupView,
};

/// By group, with an empty name for those that concern none. `others` were found, and are another cluster's.
pub fn on_listing<'a>(
    settings: &Settings,
    ours: &[Arc<GroupView>],
    others: impl Iterator<Item = &'a Group>,
) -> BTreeMap<String, Vec<Finding>> {
    let discovery = &settings.discovery;
    let mut findings = BTreeMap::<String, Vec<Finding>>::new();
    let mut add = |group: &str, finding: Finding| findings.entry(group.to_owned()).or_default().push(finding);

    for (group, owner) in others.filter_map(|group| Some((group, discovery.other_owner(&group.name, &group.tags)?))) {
        let cause = format!("the group is left alone: its tags say that it belongs to cluster {owner}");
        add(
            &group.name,
            Finding::warning(Code::OtherCluster, cause, "narrow the discovery tags, or correct --cluster-name"),
        );
    }
    let names: BTreeSet<&str> = ours.iter().map(|view| view.name()).collect();
    for name in discovery.named.keys().filter(|name| !names.contains(&***name)) {
        let cause = "--nodes names a group that AWS does not have";
        add(name, Finding::error(Code::GroupMissing, cause, "correct the name or the region, or remove the flag"));
    }
    for name in settings.templates.config.unused_entries(&names) {
        let cause = "the config file has an entry that matches no managed group";
        add(name, Finding::warning(Code::ConfigUnused, cause, "correct the name, or remove the entry"));
    }
    for finding in on_unused_settings(settings, ours) {
        add("", finding);
    }
    if ours.is_empty() && !discovery.rules.is_empty() {
        add(
            "",
            Finding::error(
                Code::NoGroups,
                "no group is managed",
                "check the discovery tags, --cluster-name and the region",
            ),
        );
    }
    for view in ours {
        let limits = discovery.named.get(view.name()).and_then(|asked| on_limits(view, *asked));
        let protection = on_protection(&view.group).filter(|_| settings.protect_instances);
        for finding in on_false_tags(discovery, &view.group).chain(limits).chain(protection) {
            add(view.name(), finding);
        }
    }
    findings
}

fn on_unused_settings(settings: &Settings, ours: &[Arc<GroupView>]) -> impl Iterator<Item = Finding> {
    let config = &settings.templates.config;
    let is_in_use = |name: &str| {
        ours.iter().flat_map(|view| view.description.variants.iter()).any(|variant| variant.instance_type.name == name)
    };
    let unknown = config.prices.keys().filter(move |name| static_types::find(name).is_none() && !is_in_use(name));
    unknown.map(|name| {
        let cause = format!("the config file has a price for {name}, which is no instance type that we know of");
        Finding::warning(Code::ConfigUnused, cause, "correct the name, or remove the entry").about(name)
    })
}

fn on_false_tags(discovery: &Discovery, group: &Group) -> impl Iterator<Item = Finding> {
    let keys_only = discovery.rules.iter().flat_map(|rule| &rule.0).filter(|(_, value)| value.is_empty());
    let is_false = |key: &&String| group.tags.get(*key).is_some_and(|value| value.eq_ignore_ascii_case("false"));
    keys_only.map(|(key, _)| key).filter(is_false).map(|key| {
        let cause = format!("the group is managed although its tag {key} is false: discovery asks only for the key");
        Finding::warning(Code::TaggedFalse, cause, format!("remove the tag, or discover by {key}=true")).about(key)
    })
}

fn on_limits(view: &GroupView, asked: Bounds) -> Option<Finding> {
    let candidates = view.description.variants.iter().map(|variant| Arc::clone(&variant.instance_type)).collect();
    let group = &view.group;
    let sizing = Sizing::of(group, Some(asked), &KnownTypes { candidates, members: Vec::new() });
    let in_units = [asked.min, asked.max].map(|nodes| u64::from(nodes) * sizing.step);
    (in_units != [group.min, group.max].map(u64::from)).then(|| {
        let cause = format!(
            "--nodes says {}..{} and AWS says {}..{}, so {}..{} applies",
            asked.min, asked.max, group.min, group.max, sizing.min, sizing.max
        );
        Finding::warning(Code::LimitsDisagree, cause, "give the flag and the group the same limits")
    })
}

fn on_protection(group: &Group) -> Option<Finding> {
    let blocked = group.protection_blocker()?;
    let finding = if group.live().any(|instance| instance.protected) {
        let cause = format!("no more members are protected, and those that are already hold up {blocked}");
        let fix = "aws autoscaling set-instance-protection --no-protected-from-scale-in, unless that is meant";
        Finding::warning(Code::ProtectionWithheld, cause, fix).about("protected members")
    } else {
        let cause = format!("--protect-instances passes over the group, since protection would hold up {blocked}");
        Finding::warning(Code::ProtectionWithheld, cause, "none is needed; lowering the group is still guarded")
    };
    Some(finding)
}
