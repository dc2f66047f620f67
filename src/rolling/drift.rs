//! Which of a group's members differ from what it would launch now. Unknown is never outdated.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use crate::model::{
    fingerprint,
    group::{Group, Instance, InstanceId, LaunchSource},
    hardware::{LaunchSpec, Placement, is_image_alias},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    /// None while that is not known.
    pub target: Option<Target>,
    /// What differs for each member that could be compared. Nothing does for a current one.
    pub members: BTreeMap<InstanceId, Vec<Difference>>,
}

/// What the group launches now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The same for the same content.
    pub fingerprint: Arc<str>,
    /// Joined by commas.
    pub images: Arc<str>,
    /// When this process first saw it.
    pub since: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Difference {
    #[error("image {0}, not {1}")]
    Image(Arc<str>, Arc<str>),
    /// A field of the launch template.
    #[error("{0}")]
    Content(String),
    #[error("launch configuration {0}")]
    Configuration(String),
    #[error("a launch template, where the group has a launch configuration")]
    Template,
    #[error("type {0}")]
    Type(Arc<str>),
    #[error("subnet {0}")]
    Subnet(Arc<str>),
    #[error("zone {0}")]
    Zone(Arc<str>),
}

/// One of a group's overrides, or the group itself if it has none.
pub struct Wanted {
    /// None if attributes choose the type. Their matches move by themselves, so no member is judged by them.
    pub instance_type: Option<String>,
    pub spec: Arc<LaunchSpec>,
    pub is_a_configuration: bool,
    /// An alias, if it cannot be resolved.
    pub image: Option<Arc<str>>,
}

/// What a member was launched with, as far as that is known.
pub struct Launched<'a> {
    pub instance: &'a Instance,
    pub spec: Option<Arc<LaunchSpec>>,
    pub placement: Option<Arc<Placement>>,
}

impl Drift {
    /// Empty unless it is outdated.
    pub fn differences_of(&self, instance: &str) -> &[Difference] {
        self.members.get(instance).map_or(&[], Vec::as_slice)
    }

    /// None if it could not be compared.
    pub fn is_outdated(&self, instance: &str) -> Option<bool> {
        self.members.get(instance).map(|differences| !differences.is_empty())
    }

    /// One that cannot be compared may, so its replacement needs a canary. None while the target is not known.
    pub fn may_differ(&self, instance: &str) -> Option<bool> {
        self.is_outdated(instance).or(self.target.as_ref().map(|_| true))
    }

    pub fn has_several_images(&self) -> bool {
        self.target.as_ref().is_some_and(|target| target.images.contains(','))
    }

    /// Whether two members were launched with the same, wherever and as whatever type.
    pub fn are_alike(&self, one: &str, other: &str) -> bool {
        let is_of_the_launch =
            |each: &&Difference| !matches!(each, Difference::Type(_) | Difference::Subnet(_) | Difference::Zone(_));
        self.differences_of(one)
            .iter()
            .filter(is_of_the_launch)
            .eq(self.differences_of(other).iter().filter(is_of_the_launch))
    }
}

impl Target {
    /// `last` is the group's target until now.
    pub fn of(group: &Group, wanted: &[Wanted], last: Option<&Self>, now: Instant) -> Self {
        let entry = |Wanted { instance_type, spec, is_a_configuration, image }: &Wanted| {
            serde_json::json!([instance_type, image, spec.content, is_a_configuration.then_some(&spec.revision)])
                .to_string()
        };
        let parts = wanted.iter().map(entry).chain(group.subnets.iter().chain(&group.zones).cloned());
        let fingerprint: Arc<str> = fingerprint(&Vec::from_iter(parts.collect::<BTreeSet<_>>()).join(" ")).into();
        let images: BTreeSet<&str> = wanted.iter().filter_map(|each| each.image.as_deref()).collect();
        let since = last.filter(|last| last.fingerprint == fingerprint).map_or(now, |last| last.since);
        Self { fingerprint, images: Vec::from_iter(images).join(",").into(), since }
    }
}

/// None if nothing is known to differ, and its launch template cannot be compared.
pub fn compare(group: &Group, wanted: &[Wanted], member: &Launched<'_>) -> Option<Vec<Difference>> {
    let instance = member.instance;
    let of_its_type = || {
        wanted.iter().filter(|each| each.instance_type.as_deref().is_none_or(|name| name == &*instance.instance_type))
    };
    let mut differences = Vec::new();
    if of_its_type().next().is_none() && !instance.instance_type.is_empty() {
        differences.push(Difference::Type(instance.instance_type.clone()));
    }
    let subnet = member.placement.as_ref().and_then(|placement| placement.subnet.as_ref());
    if !group.has_zone(&instance.zone) && !group.zones.is_empty() && !instance.zone.is_empty() {
        differences.push(Difference::Zone(instance.zone.clone()));
    } else if let Some(subnet) =
        subnet.filter(|own| !group.subnets.is_empty() && !group.subnets.iter().any(|id| id == &***own))
    {
        differences.push(Difference::Subnet(subnet.clone()));
    }
    // With attributes, any of several overrides may have launched it.
    let candidates: Vec<&Wanted> =
        if of_its_type().next().is_some() { of_its_type().collect() } else { wanted.iter().collect() };
    let closest = candidates
        .into_iter()
        .map(|each| compare_launches(each, member))
        .min_by_key(|found| found.as_ref().map(Vec::len))?;
    let is_known = closest.is_some() || !differences.is_empty();
    is_known.then(|| [closest.unwrap_or_default(), differences].concat())
}

fn compare_launches(wanted: &Wanted, member: &Launched<'_>) -> Option<Vec<Difference>> {
    let own = match (member.instance.launched_from.as_deref()?, wanted.is_a_configuration) {
        (LaunchSource::Configuration(name), true) if *name == wanted.spec.revision => return Some(Vec::new()),
        (LaunchSource::Configuration(name), _) => return Some(vec![Difference::Configuration(name.clone())]),
        (LaunchSource::Template { .. }, true) => return Some(vec![Difference::Template]),
        (LaunchSource::Template { .. }, false) => member.spec.as_ref()?,
    };
    let is_an_id = |image: &Arc<str>| !is_image_alias(image);
    let image = member.instance.image.clone().or_else(|| own.image.as_deref().map(Arc::from).filter(is_an_id));
    let image = image.or_else(|| member.placement.as_ref()?.image.clone());
    let mut differences = if let Some((own, new)) = image.zip(wanted.image.clone().filter(is_an_id)) {
        Vec::from_iter((own != new).then_some(Difference::Image(own, new)))
    } else {
        // Only the names can be compared.
        let [own, new] = [own, &wanted.spec].map(|spec| Arc::<str>::from(spec.image.as_deref().unwrap_or("none")));
        Vec::from_iter((own != new && !is_an_id(&own) && !is_an_id(&new)).then_some(Difference::Image(own, new)))
    };
    let fields: BTreeSet<&String> = own.content.keys().chain(wanted.spec.content.keys()).collect();
    let changed = fields.into_iter().filter(|field| own.content.get(*field) != wanted.spec.content.get(*field));
    differences.extend(changed.cloned().map(Difference::Content));
    Some(differences)
}
