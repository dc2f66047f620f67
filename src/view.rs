//! An unchanging snapshot of one group, or of one zone of a split group. It is all that a read touches.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use crate::{
    group::{
        limits::Limits,
        member::{Member, Members, Phase},
        shortage::{Shortage, Supply},
        sizing::Size,
        state::placeholders::{self, Placeholder},
    },
    model::{
        cloud_error::CloudError,
        group::{Group, Instance, InstanceId, Lifecycle, Part},
        hardware::Market,
        launch::Failure,
        restriction::Restriction,
        split::Obstacle,
    },
    rolling::{drift::Drift, verdict::Halt},
    template::{
        Template, Variant,
        build::{self, Built},
        labels,
        price::Purchase,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupView {
    /// As the autoscaler knows it.
    pub id: Arc<str>,
    /// The whole group, also in a zone's view.
    pub group: Arc<Group>,
    /// Of the whole group too.
    pub members: Arc<Members>,
    pub zone: Part,
    /// The views of the zones that the group is split into, or was until lately.
    pub zones: Vec<Arc<GroupView>>,
    /// What keeps it from being split as asked.
    pub obstacles: Vec<Obstacle>,
    pub limits: Limits,
    /// The whole group's, before anything moves its limits.
    pub own_size: Size,
    pub restriction: Restriction,
    /// Nodes on their way that are left out of the target until an increase claims them.
    pub held: u32,
    /// Why it is out of capacity, if every pool that it launches from is out.
    pub shortage: Option<Shortage>,
    /// Members whose Node has no providerID.
    pub shielded: u32,
    pub placeholders: Vec<Placeholder>,
    /// The placeholders of a move's launch. The autoscaler is not told of them.
    pub move_launches: Vec<Placeholder>,
    /// Missing nodes that the autoscaler has given back, and that are still in the desired capacity.
    pub written_off: u32,
    pub write_off_failure: Option<Failure>,
    pub description: Arc<Description>,
    /// These two are of the whole group.
    pub drift: Arc<Drift>,
    pub halt: Option<Arc<Halt>>,
    /// The members of the whole group that a move's pods are to land on.
    pub receivers: Vec<InstanceId>,
    /// The group was made anew, and is left out until it has been described.
    pub is_description_outdated: bool,
    /// False while a new group's labels are still being looked up.
    pub may_initialize: bool,
    /// False while a source of the group's labels cannot be read.
    pub are_labels_current: bool,
    pub launches_error: Option<CloudError>,
    pub protection_error: Option<CloudError>,
    /// AWS no longer has it, or it is no longer ours. It reads as empty.
    pub gone: bool,
}

/// What the group launches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    pub built: Built,
    pub variants: Vec<Variant>,
    pub purchase: Purchase,
    pub supply: Supply,
    /// By zone name.
    pub zone_ids: BTreeMap<String, String>,
    pub shifted_zones: Vec<String>,
    /// AWS has not answered for all of it yet. It is there only so that the group's members can be named.
    pub is_partial: bool,
}

/// As for a [`Group`].
impl Eq for Description {}

impl GroupView {
    /// Of the Auto Scaling group.
    pub fn name(&self) -> &str {
        &self.group.name
    }

    pub fn template(&self) -> Option<&Template> {
        self.description.built.template.as_ref()
    }

    /// With the labels of this view's zone.
    pub fn offered_template(&self) -> Option<Cow<'_, Template>> {
        let whole = self.template()?;
        let Some(zone) = &self.zone else { return Some(Cow::Borrowed(whole)) };
        let zone_id = self.description.zone_ids.get(&**zone).map(String::as_str);
        Some(Cow::Owned(build::in_zone(whole, &self.id, zone, zone_id)))
    }

    pub fn is_split(&self) -> bool {
        self.zones.iter().any(|zone| !zone.gone)
    }

    /// The node groups that it is offered as: its zones, or itself.
    pub fn parts(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        self.zones.iter().filter(|zone| !zone.gone).chain(Some(self).filter(|whole| !whole.is_split()))
    }

    /// The first of its parts if none is the one wanted: a node is never said to be in a group that is not offered.
    pub fn part_with(self: Arc<Self>, is_wanted: impl Fn(&Self) -> bool) -> Arc<Self> {
        if self.zones.is_empty() {
            return self;
        }
        Arc::clone(self.parts().find(|part| is_wanted(part)).or(self.parts().next()).unwrap_or(&self))
    }

    /// The zones that it launches into.
    pub fn zone_names(&self) -> Vec<String> {
        self.zone.as_ref().map_or_else(|| self.group.zones.clone(), |zone| vec![zone.to_string()])
    }

    /// The market of all its members, unless it buys from both.
    pub fn only_market(&self) -> Option<Market> {
        let of_template = self.description.variants.first().map(|first| first.spec.market).unwrap_or_default();
        labels::market_of(&self.group, of_template)
    }

    pub fn buys_spot(&self) -> bool {
        self.description.supply.markets.contains(&Market::Spot)
    }

    pub fn placeholders_to_give_back(&self, nodes: u32) -> HashSet<Arc<str>> {
        placeholders::to_give_back(&self.placeholders, nodes)
    }

    pub fn is_shifted(&self) -> bool {
        self.zone.as_deref().is_some_and(|zone| self.description.shifted_zones.iter().any(|shifted| shifted == zone))
    }

    /// Up to 1.34, one listed group without a template fails every scale-up in the cluster.
    pub fn is_listed(&self) -> bool {
        let is_usable = !self.description.is_partial || self.group.live().next().is_some();
        !self.gone && !self.is_description_outdated && is_usable && self.template().is_some()
    }

    /// Whether it lacks capacity that AWS is trying to launch.
    pub fn is_short(&self) -> bool {
        self.placeholders.len() + self.move_launches.len() > 0 && self.group.growth_blocker().is_none()
    }

    /// Whether it has lately asked for a node whose launch has neither shown nor failed.
    pub fn awaits_a_verdict(&self) -> bool {
        let now = tokio::time::Instant::now();
        self.placeholders.iter().chain(&self.move_launches).any(|placeholder| placeholder.is_new_and_undecided(now))
    }

    /// Those in its zone, if it is one.
    pub fn own_members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| self.zone.as_ref().is_none_or(|zone| member.instance.zone == *zone))
    }

    /// The instances that the autoscaler is told of.
    pub fn listed_instances(&self) -> impl Iterator<Item = &Instance> {
        let is_shown = |member: &&Member| member.phase() != Phase::Outside && !member.is_shielded();
        self.own_members().filter(is_shown).map(|member| &member.instance)
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.group.instances.iter().filter(|instance| self.zone.as_ref().is_none_or(|zone| instance.zone == *zone))
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.placeholders.iter().filter_map(|placeholder| placeholder.failure.as_ref())
    }

    /// Why AWS does not fill the group, if it has failed to.
    pub fn launch_failure(&self) -> Option<&Failure> {
        self.failures().next().or(self.write_off_failure.as_ref())
    }

    pub fn outdated(&self) -> usize {
        self.instances().filter(|each| each.state.is_live() && self.drift.is_outdated(&each.id) == Some(true)).count()
    }

    /// The members whose replacement a policy has begun.
    pub fn replacing(&self) -> usize {
        self.own_members().filter_map(Member::record).filter(|record| record.is_rolling()).count()
    }

    pub fn running(&self) -> usize {
        self.instances().filter(|instance| instance.state == Lifecycle::Running).count()
    }

    /// Booting instances, and placeholders that have not failed.
    pub fn pending(&self) -> usize {
        self.instances().filter(|instance| instance.state == Lifecycle::Pending).count() + self.placeholders.len()
            - self.failures().count()
    }

    pub fn failed(&self) -> usize {
        self.failures().count() + self.write_off_failure.as_ref().map_or(0, |_| self.written_off as usize)
    }
}
