//! What templates are made from: moka caches of EC2's and EKS's answers.
//!
//! When AWS fails, each serves its last good value. Only instance types have a
//! stand-in beyond that, the built-in table.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    future::ready,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use super::{
    Settings,
    memo::{Loaded, Memo},
};
use crate::{
    model::{
        cloud_error::{CloudError, ErrorKind},
        group::{Group, LaunchSource, Override},
        hardware::{Image, InstanceType, LaunchSpec, Nodegroup, Requirements, Zone, is_image_alias},
        operation::Operation,
        split::ZonalShift,
        static_types,
    },
    ports::cloud::{CloudResult, Describe},
    template::declared,
    user_data::{Limit, Reading, UserData},
    view::GroupView,
};

/// Things that people edit are renewed once in this many refresh intervals.
const INTERVALS_PER_RENEWAL: u32 = 20;
/// Fewer launch specs than this fit in one burst of calls.
const BULK_FROM: usize = 50;
const DAY: Duration = Duration::from_hours(24);

pub struct Catalog {
    describe: Arc<dyn Describe>,
    user_data: Arc<UserData>,
    static_types_only: bool,
    /// By template and version. `$Latest` and `$Default` move.
    pub(super) moving_specs: Memo<LaunchSource, LaunchSpec>,
    /// Numbered versions and launch configurations never change, but can be deleted.
    fixed_specs: Memo<LaunchSource, LaunchSpec>,
    /// By cluster and name. Labels and taints can be edited.
    nodegroups: Memo<(String, String), Nodegroup>,
    /// Images by SSM alias.
    pub(super) aliases: Memo<String, String>,
    /// By requirements and architecture. AWS adds types now and then.
    matches: Memo<String, Vec<String>>,
    /// By name, by id, and one for all zones. These never change.
    types: Memo<String, InstanceType>,
    images: Memo<Arc<str>, Image>,
    zones: Memo<(), Vec<Zone>>,
    /// One for the whole region, and only while a group is split.
    shifts: Memo<(), Vec<ZonalShift>>,
}

/// A [`crate::template::Variant`] whose type is only a name so far.
pub struct Choice {
    pub instance_type: String,
    pub spec: Arc<LaunchSpec>,
    pub user_data_limit: Option<Limit>,
    pub image_id: Option<Arc<str>>,
    pub image: Option<Arc<Image>>,
}

/// One walk through the caches, which notes the failures that it meets.
pub struct Walk<'a> {
    catalog: &'a Catalog,
    loads: bool,
    pub errors: Vec<CloudError>,
    /// It met something that has not been asked of AWS yet, or that AWS has so far only throttled or failed to answer,
    /// or user data that is still being read.
    pub is_early: bool,
}

impl Catalog {
    pub fn new(describe: Arc<dyn Describe>, user_data: Arc<UserData>, settings: &Settings) -> Self {
        let edited = settings.refresh_interval.saturating_mul(INTERVALS_PER_RENEWAL).min(DAY);
        Self {
            describe,
            user_data,
            static_types_only: settings.static_instance_list,
            moving_specs: Memo::new(edited),
            fixed_specs: Memo::new(Duration::from_hours(1)),
            nodegroups: Memo::new(edited),
            aliases: Memo::new(edited),
            matches: Memo::new(Duration::from_hours(1)),
            types: Memo::new(DAY),
            images: Memo::new(DAY),
            zones: Memo::new(DAY),
            shifts: Memo::new(Duration::from_secs(30)),
        }
    }

    pub fn region(&self) -> &str {
        self.describe.region()
    }

    /// A walk that never calls AWS.
    pub fn cached(&self) -> Walk<'_> {
        Walk { catalog: self, loads: false, errors: Vec::new(), is_early: false }
    }

    /// A walk that loads whatever is missing or due, except instance types.
    pub fn loading(&self) -> Walk<'_> {
        Walk { loads: true, ..self.cached() }
    }

    /// If many of the groups' launch specs are missing or due, loads what it can in bulk. A walk loads the rest.
    pub async fn load_launch_specs(&self, groups: &[Arc<GroupView>]) {
        let sources: HashSet<&LaunchSource> = groups.iter().flat_map(|view| sources_of(&view.group)).collect();
        let (mut wanted, mut due) = (Vec::new(), 0);
        for source in sources {
            let is_due = self.specs_like(source).is_due(source).await;
            due += usize::from(is_due);
            // The listing has them anyway, and they then come due together.
            if is_due || moves(source) {
                wanted.push(source.clone());
            }
        }
        if due < BULK_FROM {
            return;
        }
        // If this fails, each is tried alone, and then has an error of its own.
        for (source, spec) in self.describe.launch_specs(&wanted).await.unwrap_or_default() {
            self.specs_like(&source).put(source, spec).await;
        }
    }

    /// Of the group's launch specs, as far as they have been loaded.
    pub fn unread_user_data(&self, group: &Group) -> Vec<Arc<Reading>> {
        let readings = sources_of(group).filter_map(|source| self.user_data.reading_of(source));
        readings.filter(|reading| reading.spec().is_none()).collect()
    }

    fn specs_like(&self, source: &LaunchSource) -> &Memo<LaunchSource, LaunchSpec> {
        if moves(source) { &self.moving_specs } else { &self.fixed_specs }
    }

    /// Loads those of `names` that are missing or due, in as few calls as it can.
    pub async fn load_types(&self, names: BTreeSet<String>) {
        let mut due = Vec::new();
        for name in names.into_iter().filter(|_| !self.static_types_only) {
            if self.types.is_due(&name).await {
                due.push(name);
            }
        }
        if due.is_empty() {
            return;
        }
        let answer = self.describe.instance_types(Some(&due)).await;
        for name in &due {
            let found = answer.as_ref().map_err(Clone::clone).and_then(|types| {
                let missing = || {
                    CloudError::new(ErrorKind::NotFound, Operation::DescribeInstanceTypes, format!("no type {name}"))
                };
                types.iter().find(|known| known.name == *name).cloned().ok_or_else(missing)
            });
            self.types.renew(name, ready(found)).await;
        }
    }
}

impl Walk<'_> {
    /// What the group would launch, in its order of preference. Empty if that cannot be told.
    pub async fn choices(&mut self, group: &Group) -> Vec<Choice> {
        let plain = [Override::default()];
        let mut choices = Vec::new();
        for entry in if group.overrides().is_empty() { &plain } else { group.overrides() } {
            let Some(source) = entry.launch.as_ref().or(group.launch.as_ref()) else { continue };
            let Some(spec) = self.launch_spec(source).await else { continue };
            let (spec, user_data_limit) = self.with_user_data(source, spec);
            let image_id = match &entry.image {
                Some(own) => Some(own.as_str().into()),
                None => self.image_of(&spec).await,
            };
            let image = self.image(image_id.as_ref()).await;

            let names = match (&entry.instance_type, &entry.requirements, &spec.instance_type, &spec.requirements) {
                (Some(name), ..) | (None, None, Some(name), _) => vec![name.clone()],
                (None, Some(requirements), ..) | (None, None, None, Some(requirements)) => {
                    self.types_matching(requirements, image_id.as_deref(), image.as_deref()).await
                }
                (None, None, None, None) => Vec::new(),
            };
            choices.extend(names.into_iter().map(|instance_type| Choice {
                instance_type,
                spec: Arc::clone(&spec),
                user_data_limit,
                image_id: image_id.clone(),
                image: image.clone(),
            }));
        }
        choices
    }

    /// None if the group is not an EKS managed node group, or has not been looked up.
    pub async fn nodegroup(&mut self, group: &Group) -> Option<Arc<Loaded<Nodegroup>>> {
        let (catalog, key) = (self.catalog, declared::nodegroup_of(&group.tags)?);
        self.visit(&catalog.nodegroups, &key, async { catalog.describe.nodegroup(&key.0, &key.1).await }).await
    }

    /// By zone name, as far as they are known.
    pub async fn zone_ids(&mut self, group: &Group) -> BTreeMap<String, String> {
        let (catalog, mut ids) = (self.catalog, group.zone_ids.clone());
        if group.zones.iter().any(|name| !ids.contains_key(name)) {
            let all = self.visit(&catalog.zones, &(), async { catalog.describe.zones().await }).await;
            let all = all.and_then(|loaded| loaded.get()).unwrap_or_default();
            ids.extend(
                all.iter().filter(|zone| group.has_zone(&zone.name)).map(|zone| (zone.name.clone(), zone.id.clone())),
            );
        }
        ids
    }

    /// A shift that can no longer be read is taken to be over, or it could stop a zone for good.
    pub async fn zonal_shifts(&mut self) -> Arc<Vec<ZonalShift>> {
        let catalog = self.catalog;
        let loaded = self.visit(&catalog.shifts, &(), async { catalog.describe.zonal_shifts().await }).await;
        let is_readable = |loaded: &Arc<Loaded<_>>| loaded.error.as_ref().is_none_or(CloudError::is_passing);
        loaded.filter(is_readable).and_then(|loaded| loaded.get()).unwrap_or_default()
    }

    pub async fn instance_type(&mut self, name: &str) -> Option<Arc<InstanceType>> {
        let loaded = self.catalog.types.peek(&name.to_owned()).await;
        let known = loaded.as_ref().and_then(|loaded| loaded.get()).or_else(|| static_types::find(name).map(Arc::new));
        self.is_early |=
            known.is_none() && !self.catalog.static_types_only && loaded.as_deref().is_none_or(Loaded::is_unanswered);
        match loaded.and_then(|loaded| loaded.error.clone()) {
            Some(error) if error.kind != ErrorKind::NotFound => self.errors.push(error),
            _ => {}
        }
        if known.is_none() {
            let cause = format!("neither EC2 nor the built-in table describes the type {name}");
            self.errors.push(CloudError::new(ErrorKind::NotFound, Operation::DescribeInstanceTypes, cause));
        }
        known
    }

    /// An empty spec if it exists as far as we know, but cannot be read: overrides may name the types.
    pub(super) async fn launch_spec(&mut self, source: &LaunchSource) -> Option<Arc<LaunchSpec>> {
        let (catalog, memo) = (self.catalog, self.catalog.specs_like(source));
        let loaded = self.visit(memo, source, async { catalog.describe.launch_spec(source).await }).await;
        let is_missing =
            loaded.as_ref().is_some_and(|loaded| loaded.error.as_ref().is_some_and(CloudError::is_about_the_request));
        loaded.and_then(|loaded| loaded.get()).or_else(|| (!is_missing).then(Arc::default))
    }

    /// The spec with what its user data states, or else the limit that this has hit.
    fn with_user_data(&mut self, source: &LaunchSource, bare: Arc<LaunchSpec>) -> (Arc<LaunchSpec>, Option<Limit>) {
        let Some(reading) = self.catalog.user_data.reading_of(source) else { return (bare, None) };
        let whole = reading.spec();
        self.is_early |= whole.is_none();
        (whole.unwrap_or(bare), reading.limit_hit())
    }

    /// The alias itself, if it has never been resolved.
    pub(super) async fn image_of(&mut self, spec: &LaunchSpec) -> Option<Arc<str>> {
        let (catalog, named) = (self.catalog, spec.image.as_ref()?);
        if !is_image_alias(named) || spec.id.is_empty() {
            return Some(named.as_str().into());
        }
        let loaded = self.visit(&catalog.aliases, named, async { catalog.describe.resolve_image(spec).await }).await;
        Some(loaded.and_then(|loaded| loaded.get()).as_deref().unwrap_or(named).as_str().into())
    }

    /// Whether it names an alias that AWS has neither resolved nor refused to.
    pub(super) async fn awaits_the_image_of(&self, spec: &LaunchSpec) -> bool {
        let Some(alias) = spec.image.as_ref().filter(|named| is_image_alias(named) && !spec.id.is_empty()) else {
            return false;
        };
        self.catalog.aliases.peek(alias).await.as_deref().is_none_or(Loaded::is_unanswered)
    }

    async fn image(&mut self, id: Option<&Arc<str>>) -> Option<Arc<Image>> {
        let (catalog, id) = (self.catalog, id?);
        let loaded = self.visit(&catalog.images, id, async { catalog.describe.image(id).await }).await;
        // EC2 hides many images that still launch, so a missing one does not mean a broken group.
        self.errors.pop_if(|error| error.is_about_the_request() && error.operation == Operation::DescribeImages);
        loaded?.get()
    }

    /// Smallest first, since AWS promises no order.
    async fn types_matching(
        &mut self,
        requirements: &Requirements,
        image_id: Option<&str>,
        image: Option<&Image>,
    ) -> Vec<String> {
        const OPERATION: Operation = Operation::MatchRequirements;
        let Some(arch) = image.map(|image| image.arch) else {
            let mut cause =
                "instance requirements need an image that can be described, for its architecture".to_owned();
            if image_id.is_some_and(is_image_alias) {
                cause.push_str(", and its SSM alias cannot be resolved without ssm:GetParameters");
            }
            self.errors.push(CloudError::new(ErrorKind::Rejected, OPERATION, cause));
            return Vec::new();
        };
        let describe = &self.catalog.describe;
        let load = async {
            let mut names = describe.types_matching(requirements, arch).await?;
            let size =
                |name: &String| static_types::find(name).map_or((u32::MAX, 0), |known| (known.vcpus, known.memory_mib));
            names.sort_by_cached_key(|name| (size(name), name.clone()));
            if names.is_empty() {
                return Err(CloudError::new(ErrorKind::NotFound, OPERATION, "no instance type meets the requirements"));
            }
            Ok(names)
        };
        let loaded = self.visit(&self.catalog.matches, &format!("{arch:?} {requirements:?}"), load).await;
        loaded.and_then(|loaded| loaded.get()).map(|names| names.to_vec()).unwrap_or_default()
    }

    async fn visit<K: Clone + Eq + Hash + Send + Sync + 'static, V: Send + Sync + 'static>(
        &mut self,
        memo: &Memo<K, V>,
        key: &K,
        load: impl Future<Output = CloudResult<V>>,
    ) -> Option<Arc<Loaded<V>>> {
        let loaded = if self.loads { Some(memo.renew(key, load).await) } else { memo.peek(key).await };
        self.is_early |= loaded.as_deref().is_none_or(Loaded::is_unanswered);
        let loaded = loaded?;
        self.errors.extend(loaded.error.clone());
        Some(loaded)
    }
}

pub(super) fn sources_of(group: &Group) -> impl Iterator<Item = &LaunchSource> {
    group.overrides().iter().filter_map(|entry| entry.launch.as_ref()).chain(&group.launch)
}

fn moves(source: &LaunchSource) -> bool {
    matches!(source, LaunchSource::Template { version, .. } if version.starts_with('$'))
}
