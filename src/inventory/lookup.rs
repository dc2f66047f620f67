//! Whose a node is.

use std::sync::Arc;

use super::{Groups, Unavailable};
use crate::{
    group::member::Belonging,
    model::{
        group::Instance,
        provider_id::{self, ProviderId},
    },
    view::GroupView,
};

impl Groups {
    /// The group that a node belongs to.
    ///
    /// - `Ok(Some(_))`: a member of a managed group, or one of its placeholders.
    /// - `Ok(None)`: any other node, or one that is leaving. The autoscaler skips it.
    /// - `Err(_)`: it could be ours, and we have no fresh facts to judge by.
    pub fn node_group_for_node(&self, provider_id: &str) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, None)
    }

    /// As [`Self::node_group_for_node`], for a real Node: its instance is
    /// listed under this spelling of the providerID from now on.
    pub fn node_group_for_real_node(
        &self,
        provider_id: &str,
        name: &str,
    ) -> Result<Option<Arc<GroupView>>, Unavailable> {
        self.look_up(provider_id, Some(name))
    }

    fn look_up(&self, provider_id: &str, real_name: Option<&str>) -> Result<Option<Arc<GroupView>>, Unavailable> {
        let view = match ProviderId::parse(provider_id) {
            ProviderId::Foreign => return Ok(None),
            ProviderId::Placeholder { group } => {
                self.freshness.check()?;
                let has_it = |part: &GroupView| part.placeholders.iter().any(|entry| &*entry.id == provider_id);
                self.get(group).map(|view| view.part_with(has_it))
            }
            ProviderId::Instance(id) => {
                self.freshness.check()?;
                let record = self.records.get(id);
                if let Some((record, name)) = record.as_ref().zip(real_name)
                    && record.note_spelling(provider_id)
                {
                    self.node_names.note(id, name);
                }
                record.and_then(|record| {
                    let view = Some(record.slot.view()).filter(|view| self.still_owns(view, id))?;
                    Some(view.part_with(|part| part.zone.as_ref() == Some(&record.zone)))
                })
            }
        };
        // Naming a group that the group list lacks can crash the autoscaler.
        Ok(view.filter(|view| view.is_listed()))
    }

    fn still_owns(&self, view: &GroupView, id: &str) -> bool {
        let Some(member) = view.members.get(id) else { return true };
        // A trial's autoscaler would clear the live one's taint as it starts.
        if member.drainer().is_some() && self.autoscaler.is_starting_up() && self.settings.now().dry_run {
            return false;
        }
        match member.belonging() {
            Belonging::Belongs => true,
            Belonging::DisownedAtStartUp => !self.autoscaler.is_starting_up(),
            Belonging::Disowned => false,
        }
    }

    /// The whole group of an instance by the last good read, however old.
    pub fn group_of_instance(&self, id: &str) -> Option<Arc<GroupView>> {
        self.records.get(id).map(|record| record.slot.view())
    }

    /// The providerID under which the autoscaler knows the instance's real Node.
    pub fn seen_spelling(&self, id: &str) -> Option<String> {
        self.records.get(id)?.spelling()
    }

    /// Under any other spelling the autoscaler would take the instance for unregistered, and terminate it.
    pub fn provider_id_of(&self, instance: &Instance) -> String {
        self.seen_spelling(&instance.id).unwrap_or_else(|| provider_id::canonical(&instance.zone, &instance.id))
    }
}
