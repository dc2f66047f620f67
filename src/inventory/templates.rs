//! Keeps each group's template current. Loading runs apart from the periodic
//! read, so that a slow EC2 or EKS never makes the inventory stale.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use tokio::{sync::watch, time::timeout};

use super::{
    Inventory, Slot,
    catalog::Walk,
    memo::Loaded,
    notices::call_failed,
    view::{Description, GroupView, LabelsRead},
};
use crate::{
    fleet::{
        cloud::{CloudError, ErrorKind},
        finding::{Finding, Severity},
        group::{CapacityUnit, Group},
        hardware::{InstanceType, Nodegroup},
        sizing::KnownTypes,
    },
    template::{
        Settings, Template, Variant,
        build::{Facts, build},
        declared,
        price::Purchase,
    },
};

const CONCURRENT_LOADS: usize = 8;
/// How long a read waits for the templates of new groups, before it makes do with what is cached.
const WAIT_FOR_NEW_GROUPS: Duration = Duration::from_secs(20);

/// Long enough for a second try. No Node may stay tainted for good.
const WAIT_FOR_EKS_LABELS: Duration = Duration::from_secs(90);

/// Counts the rounds of loading that were asked for, and those that are done.
#[derive(Default)]
pub struct Work {
    asked: watch::Sender<u64>,
    done: watch::Sender<u64>,
    /// Two rebuilds at once could store the older result last.
    rebuilding: tokio::sync::Mutex<()>,
}

impl Work {
    /// Signals after each round of loading.
    pub fn rounds(&self) -> watch::Receiver<u64> {
        self.done.subscribe()
    }
}

impl Inventory {
    pub(super) async fn keep_templates_loaded(&self) {
        let (work, mut requests) = (&self.template_work, self.template_work.asked.subscribe());
        loop {
            let Ok(round) = requests.wait_for(|asked| *asked > *work.done.borrow()).await.map(|asked| *asked) else {
                return;
            };
            self.load_templates().await;
            self.rebuild_templates().await;
            work.done.send_replace(round);
        }
    }

    /// Asks for a round of loading. If that is slow, changed tags still take effect.
    pub(super) async fn renew_templates(&self, has_new_groups: bool) {
        let work = &self.template_work;
        work.asked.send_modify(|asked| *asked += 1);
        let round = *work.asked.borrow();
        let patience = if has_new_groups {
            WAIT_FOR_NEW_GROUPS.min(self.settings.max_staleness / 4)
        } else {
            Duration::from_secs(1)
        };
        if timeout(patience, work.rounds().wait_for(|done| *done >= round)).await.is_err() {
            self.rebuild_templates().await;
        }
    }

    pub(super) async fn load_templates(&self) {
        let groups = self.present_groups();
        let load_nodegroup =
            |view: Arc<GroupView>| async move { drop(self.catalog.loading().nodegroup(&view.group).await) };
        let from_eks = stream::iter(groups.clone()).for_each_concurrent(CONCURRENT_LOADS, load_nodegroup).boxed();
        // Types are loaded last, for all groups in one call.
        let load_all_but_types = |view: Arc<GroupView>| async move {
            let mut walk = self.catalog.loading();
            walk.zone_id(&view.group).await;
            let launchable = walk.choices(&view.group).await.into_iter().map(|choice| choice.instance_type);
            launchable.chain(member_type_names(&view.group).into_iter().map(str::to_owned)).collect::<Vec<_>>()
        };
        let type_names = stream::iter(groups).map(load_all_but_types).buffer_unordered(CONCURRENT_LOADS);
        let type_names = type_names.flat_map(stream::iter).collect().boxed();
        tokio::join!(from_eks, async { self.catalog.load_types(type_names.await).await });
    }

    /// Builds every template anew from the caches, with no call to AWS.
    pub(super) async fn rebuild_templates(&self) {
        let _only_one = self.template_work.rebuilding.lock().await;
        let mut findings: BTreeMap<String, Vec<Finding>> = BTreeMap::new();
        for slot in self.groups.load_full().values().filter(|slot| !slot.view().gone) {
            let (own, general) = self.rebuild(slot).await;
            findings.insert(slot.name.to_string(), own);
            findings.entry(String::new()).or_default().extend(general);
        }
        self.notices.set_for_all("template", findings);
    }

    /// The group's template under other settings, for comparison.
    pub async fn template_with(&self, name: &str, settings: &Settings) -> Option<Template> {
        let view = self.group(name)?;
        let mut walk = self.catalog.cached();
        let nodegroup = walk.nodegroup(&view.group).await.and_then(|loaded| loaded.get());
        let zone_id = walk.zone_id(&view.group).await;
        let facts = Facts {
            group: &view.group,
            variants: &view.description.variants,
            nodegroup: nodegroup.as_deref(),
            region: self.catalog.region(),
            zone_id: zone_id.as_deref(),
            learned: &self.learned.load(),
        };
        build(facts, settings).template
    }

    /// Returns the findings for this group, and those that concern every group alike.
    async fn rebuild(&self, slot: &Arc<Slot>) -> (Vec<Finding>, Vec<Finding>) {
        let (group, read_at) = slot.inspect(|contents| (Arc::clone(contents.state.group()), contents.state.read_at()));
        let last = Arc::clone(&slot.view().description);
        let mut walk = self.catalog.cached();
        let launchable = launchable_variants(&mut walk, &group).await;
        let reason = walk.errors.last().map(ToString::to_string);
        let members = if launchable.is_empty() || group.unit != CapacityUnit::Units {
            member_types(&mut walk, &group).await
        } else {
            Vec::new()
        };
        let eks = walk.nodegroup(&group).await;
        let nodegroup = eks.as_ref().and_then(|loaded| loaded.get());
        let is_early = walk.is_early;
        let zone_id = walk.zone_id(&group).await;
        // Half a template could wake the group for pods that do not fit it. One with members must be listed.
        if is_early && last.variants.is_empty() && group.live().next().is_none() {
            return Default::default();
        }

        let (variants, fallback) = match (launchable.is_empty(), last.variants.is_empty(), members.is_empty()) {
            (false, ..) => (launchable, None),
            (true, false, _) => (last.variants.clone(), Some("its last good template is served")),
            (true, true, false) => {
                (members.iter().map(bare_variant).collect(), Some("its template is made from a running member"))
            }
            (true, true, true) => (Vec::new(), Some("it is left out")),
        };
        let facts = Facts {
            group: &group,
            variants: &variants,
            nodegroup: nodegroup.as_deref(),
            region: self.catalog.region(),
            zone_id: zone_id.as_deref(),
            learned: &self.learned.load(),
        };
        let mut built = build(facts, &self.settings.templates);

        let mut own = std::mem::take(&mut built.findings);
        let (about_group, general): (Vec<CloudError>, _) =
            walk.errors.into_iter().partition(CloudError::is_about_the_request);
        own.extend(broken_group(fallback, reason, about_group.first()).filter(|_| !is_early));

        let (labels_read, may_initialize) = judge_label_sources(&group, eks.as_deref(), read_at.wall);
        let may_initialize = may_initialize || slot.discovered.elapsed() > WAIT_FOR_EKS_LABELS;
        let candidates = variants.iter().map(|variant| Arc::clone(&variant.instance_type)).collect();
        let description = Description { purchase: Purchase::of(&group, &variants, built.windows), built, variants };
        self.update(slot, |contents| {
            (contents.labels_read, contents.may_initialize) = (labels_read, may_initialize);
            contents.state.set_types(KnownTypes { candidates, members });
            if *contents.description != description {
                contents.description = Arc::new(description);
            }
        });
        (own, general.iter().map(service_failure).collect())
    }
}

/// When the group's labels were read in full, and whether we know all of them that we are going to.
fn judge_label_sources(group: &Group, eks: Option<&Loaded<Nodegroup>>, tags: Timestamp) -> (Option<LabelsRead>, bool) {
    match eks.map(|loaded| (loaded.value.as_ref(), loaded.error.as_ref())) {
        None if declared::nodegroup_of(&group.tags).is_none() => (Some(LabelsRead { tags, eks: None }), true),
        Some((Some((_, at)), error)) => (error.is_none().then_some(LabelsRead { tags, eks: Some(*at) }), true),
        Some((None, Some(error))) => (None, error.kind == ErrorKind::Denied || error.is_about_the_request()),
        _ => (None, false),
    }
}

async fn launchable_variants(walk: &mut Walk<'_>, group: &Group) -> Vec<Variant> {
    let mut variants = Vec::new();
    for choice in walk.choices(group).await {
        if let Some(instance_type) = walk.instance_type(&choice.instance_type).await {
            variants.push(Variant { instance_type, spec: choice.spec, image_id: choice.image_id, image: choice.image });
        }
    }
    variants
}

fn member_type_names(group: &Group) -> BTreeSet<&str> {
    group.live().map(|instance| &*instance.instance_type).filter(|name| !name.is_empty()).collect()
}

async fn member_types(walk: &mut Walk<'_>, group: &Group) -> Vec<Arc<InstanceType>> {
    let mut types = Vec::new();
    for name in member_type_names(group) {
        types.extend(walk.instance_type(name).await);
    }
    types
}

fn bare_variant(instance_type: &Arc<InstanceType>) -> Variant {
    Variant { instance_type: Arc::clone(instance_type), spec: Arc::default(), image_id: None, image: None }
}

/// One finding a group, however many things are wrong with it.
fn broken_group(fallback: Option<&str>, reason: Option<String>, error: Option<&CloudError>) -> Option<Finding> {
    let cause = match fallback {
        Some(fallback) => {
            format!("{}; {fallback}", reason.unwrap_or_else(|| "no instance type is known for the group".into()))
        }
        None => format!("{}; its template is made without it, or from the last good answer", error?),
    };
    Some(Finding::error("BrokenGroup", cause, "correct the group's launch template, instance types or EKS node group"))
}

fn service_failure(error: &CloudError) -> Finding {
    let finding = call_failed(error, "templates are made without it, or from its last good answer");
    // The built-in provider's policy lacks this one, and it costs only the zone id label.
    if error.operation == "ec2:DescribeAvailabilityZones" {
        Finding { severity: Severity::Note, ..finding }
    } else {
        finding
    }
}
