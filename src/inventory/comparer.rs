//! Compares each group's members with what it launches now, from the catalog's caches and one of its own.

use std::{
    collections::{BTreeMap, HashMap},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    catalog::{Catalog, Walk, sources_of},
    memo::Memo,
};
use crate::{
    capabilities::{Capabilities, iam},
    model::{
        cloud_error::ErrorKind,
        group::{Group, InstanceId, LaunchSource, Override},
        hardware::{LaunchSpec, Placement, is_image_alias},
        operation::Operation,
    },
    ports::cloud::Describe,
    rolling::drift::{self, Drift, Launched, Target, Wanted},
    view::GroupView,
};

pub struct Comparer {
    describe: Arc<dyn Describe>,
    capabilities: Arc<Capabilities>,
    /// These never change.
    placements: Memo<InstanceId, Placement>,
}

impl Comparer {
    pub fn new(describe: Arc<dyn Describe>, capabilities: Arc<Capabilities>) -> Self {
        Self { describe, capabilities, placements: Memo::new(Duration::from_hours(24 * 365)) }
    }

    /// With no call to AWS.
    pub async fn compare(&self, catalog: &Catalog, view: &GroupView) -> Drift {
        let mut drift = self.compare_in(catalog.cached(), view).await;
        // One that came after the target was read may be newer than that, and not older.
        if let Some(read) = oldest_read(catalog, &view.group).await {
            drift.members.retain(|id, differences| differences.is_empty() || arrival(view, id) <= Some(read));
        }
        drift
    }

    /// Loads the versions that the members were launched from, and the target again if one of them may be ahead of it.
    pub async fn load(&self, catalog: &Catalog, view: &GroupView) {
        let drift = self.compare_in(catalog.loading(), view).await;
        let differing = drift.members.iter().filter(|(_, differences)| !differences.is_empty());
        let Some(latest) = differing.filter_map(|(id, _)| arrival(view, id)).max() else { return };
        for source in sources_of(&view.group) {
            catalog.moving_specs.expire_if_before(source, latest).await;
            if let Some(alias) = alias_in(catalog, source).await {
                catalog.aliases.expire_if_before(&alias, latest).await;
            }
        }
        self.compare_in(catalog.loading(), view).await;
    }

    /// In one call for all groups, and only where a subnet or an SSM alias makes them tell something.
    pub async fn load_placements(&self, catalog: &Catalog, groups: &[Arc<GroupView>]) {
        let mut instances = Vec::new();
        for view in groups.iter().filter(|view| !view.group.has_eks_tags()) {
            let mut is_needed = !view.group.subnets.is_empty();
            for source in sources_of(&view.group) {
                is_needed |= alias_in(catalog, source).await.is_some();
            }
            let members = view.group.live().filter(|member| is_needed && member.launched_from.is_some());
            instances.extend(members.map(|member| member.id.clone()));
        }
        self.fetch_placements(&instances).await;
    }

    /// Of those that EC2 has told us of, now or earlier.
    pub async fn addresses_of(&self, instances: &[InstanceId]) -> Vec<(InstanceId, Ipv4Addr)> {
        self.fetch_placements(instances).await;
        let mut found = Vec::new();
        for id in instances {
            let address = self.placements.peek(id).await.and_then(|loaded| loaded.get()?.address);
            found.extend(address.map(|address| (id.clone(), address)));
        }
        found
    }

    async fn fetch_placements(&self, instances: &[InstanceId]) {
        let mut missing = Vec::new();
        for id in instances {
            missing.extend(self.placements.peek(id).await.is_none().then(|| id.clone()));
        }
        if missing.is_empty() || self.capabilities.is_denied(iam::need(Operation::DescribeInstances)) {
            return;
        }
        let answer = self.describe.placements(&missing).await;
        if answer.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Denied) {
            self.capabilities.note_aws(Operation::DescribeInstances, answer.as_ref().err());
        }
        for (id, placement) in answer.unwrap_or_default() {
            self.placements.put(id, placement).await;
        }
    }

    async fn compare_in(&self, mut walk: Walk<'_>, view: &GroupView) -> Drift {
        let group = &view.group;
        let Some(wanted) = wanted(&mut walk, group).await else { return Drift::default() };
        let (mut members, mut specs) = (BTreeMap::new(), HashMap::<&LaunchSource, _>::new());
        for instance in group.live() {
            let source =
                instance.launched_from.as_deref().filter(|source| matches!(source, LaunchSource::Template { .. }));
            if let Some(source) = source.filter(|source| !specs.contains_key(source)) {
                specs.insert(source, spec_of(&mut walk, source, &wanted).await);
            }
            let spec = source.and_then(|source| specs.get(source)?.clone());
            let placement = self.placements.peek(&instance.id).await.and_then(|loaded| loaded.get());
            let differences = drift::compare(group, &wanted, &Launched { instance, spec, placement });
            members.extend(differences.map(|differences| (instance.id.clone(), differences)));
        }
        Drift { target: Some(Target::of(group, &wanted, view.drift.target.as_ref(), Instant::now())), members }
    }
}

/// None unless all of it is known. EKS swaps its groups' templates before it replaces their nodes, so we would race it.
async fn wanted(walk: &mut Walk<'_>, group: &Group) -> Option<Vec<Wanted>> {
    let nodegroup = walk.nodegroup(group).await;
    let is_self_managed =
        nodegroup.is_some_and(|loaded| loaded.error.as_ref().is_some_and(|error| error.kind == ErrorKind::NotFound));
    if (group.has_eks_tags() && !is_self_managed) || group.operator.is_some() {
        return None;
    }
    let (plain, mut all) = ([Override::default()], Vec::new());
    for entry in if group.overrides().is_empty() { &plain } else { group.overrides() } {
        let source = entry.launch.as_ref().or(group.launch.as_ref())?;
        let spec = walk.launch_spec(source).await.filter(|spec| !spec.revision.is_empty())?;
        let image = match &entry.image {
            Some(own) => Some(own.as_str().into()),
            None => walk.image_of(&spec).await,
        };
        if entry.image.is_none() && walk.awaits_the_image_of(&spec).await {
            return None;
        }
        let instance_type =
            entry.instance_type.clone().or(spec.instance_type.clone().filter(|_| entry.requirements.is_none()));
        all.push(Wanted {
            instance_type,
            spec,
            image,
            is_a_configuration: matches!(source, LaunchSource::Configuration(_)),
        });
    }
    Some(all)
}

/// The target's own version needs no call.
async fn spec_of(walk: &mut Walk<'_>, source: &LaunchSource, wanted: &[Wanted]) -> Option<Arc<LaunchSpec>> {
    let is_it = |each: &&Wanted| matches!(source, LaunchSource::Template { template, version } if *template == each.spec.id && *version == each.spec.revision);
    match wanted.iter().find(is_it) {
        Some(each) => Some(Arc::clone(&each.spec)),
        None => walk.launch_spec(source).await.filter(|spec| !spec.revision.is_empty()),
    }
}

async fn alias_in(catalog: &Catalog, source: &LaunchSource) -> Option<String> {
    catalog.cached().launch_spec(source).await?.image.clone().filter(|image| is_image_alias(image))
}

/// Of the parts of the group's target that move by themselves. None if it has none.
async fn oldest_read(catalog: &Catalog, group: &Group) -> Option<Instant> {
    let mut reads = Vec::new();
    for source in sources_of(group) {
        reads.extend(catalog.moving_specs.peek(source).await.map(|loaded| loaded.asked));
        if let Some(alias) = alias_in(catalog, source).await {
            reads.extend(
                catalog.aliases.peek(&alias).await.filter(|loaded| loaded.value.is_some()).map(|loaded| loaded.asked),
            );
        }
    }
    reads.into_iter().min()
}

fn arrival(view: &GroupView, instance: &str) -> Option<Instant> {
    view.members.get(instance)?.arrived
}
