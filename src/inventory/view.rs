//! An unchanging snapshot of one group, which is all that a read touches.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    fleet::{
        cloud::CloudError,
        group::{Group, Instance, InstanceId, Lifecycle},
        launch::Failure,
        shortage::{Shortage, Supply},
        sizing::Size,
        state::placeholders::Placeholder,
    },
    template::{Template, Variant, build::Built, price::Purchase},
};

#[derive(Clone, Debug, Default)]
pub struct GroupView {
    pub group: Arc<Group>,
    pub size: Size,
    /// Why it is closed, if every pool that it launches from is out.
    pub shortage: Option<Shortage>,
    pub placeholders: Vec<Placeholder>,
    /// Missing nodes that only the group's minimum still asks for.
    pub written_off: u32,
    /// Members whose Node has no providerID.
    pub shielded: Vec<InstanceId>,
    pub description: Arc<Description>,
    /// The group was made anew, and is left out until it has been described.
    pub is_description_outdated: bool,
    /// False while a new group's labels are still being looked up.
    pub may_initialize: bool,
    /// None while a source of the group's labels cannot be read.
    pub labels_read: Option<LabelsRead>,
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
}

/// When the sources of a group's declared labels were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelsRead {
    pub tags: Timestamp,
    pub eks: Option<Timestamp>,
}

impl GroupView {
    pub fn name(&self) -> &str {
        &self.group.name
    }

    pub fn template(&self) -> Option<&Template> {
        self.description.built.template.as_ref()
    }

    /// Up to 1.34, one listed group without a template fails every scale-up in the cluster.
    pub fn is_listed(&self) -> bool {
        !self.gone && !self.is_description_outdated && self.template().is_some()
    }

    /// Whether it lacks capacity that AWS is trying to launch.
    pub fn is_short(&self) -> bool {
        !self.placeholders.is_empty() && self.group.growth_blocker().is_none()
    }

    /// The two large parts are shared while they do not change, so they are compared by address.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let flags = |view: &Self| (view.gone, view.is_description_outdated, view.may_initialize, view.labels_read);
        (Arc::ptr_eq(&self.group, &other.group) || self.gone)
            && Arc::ptr_eq(&self.description, &other.description)
            && flags(self) == flags(other)
            && (self.size, self.written_off, &self.shortage) == (other.size, other.written_off, &other.shortage)
            && (&self.placeholders, &self.shielded) == (&other.placeholders, &other.shielded)
            && (&self.launches_error, &self.protection_error) == (&other.launches_error, &other.protection_error)
    }

    /// The instances that the autoscaler is told of.
    pub fn members(&self) -> impl Iterator<Item = &Instance> {
        let is_shown =
            |instance: &&Instance| instance.state != Lifecycle::Outside && !self.shielded.contains(&instance.id);
        self.group.instances.iter().filter(is_shown)
    }

    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.placeholders.iter().filter_map(|placeholder| placeholder.failure.as_ref())
    }

    pub fn running(&self) -> usize {
        self.group.instances.iter().filter(|instance| instance.state == Lifecycle::Running).count()
    }

    /// Booting instances, and placeholders that have not failed.
    pub fn pending(&self) -> usize {
        self.group.live().count() - self.running() + self.placeholders.len() - self.failures().count()
    }

    pub fn failed(&self) -> usize {
        self.failures().count() + self.written_off as usize
    }
}
