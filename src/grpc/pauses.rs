//! Holds a group's options back while it has nodes that are starting.
//!
//! From 1.35, an options message leaves a Node no time to start: it counts as unready, and is bought again. While the
//! options are held back, the group's minimum is its target, so that no node goes by settings that are not its own.

use std::{collections::HashSet, sync::Arc};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;

use super::{options, wire::NodeGroupAutoscalingOptions as Message};
use crate::{
    inventory::{Groups, StartUps},
    model::group::GroupName,
    view::GroupView,
};

#[derive(Default)]
pub struct Pauses {
    start_ups: Mutex<StartUps>,
    /// Fixed for a whole loop, since the autoscaler keeps a minimum that long and asks for options anew.
    starting: ArcSwap<HashSet<GroupName>>,
    /// The autoscaler's own settings, which also tell its version. None until it has sent them.
    defaults: ArcSwapOption<Message>,
}

impl Pauses {
    pub fn begin_loop(&self, groups: &Groups) {
        let provision_time =
            self.defaults.load().as_ref().and_then(|known| known.max_node_provision_duration?.try_into().ok());
        self.starting.store(Arc::new(self.start_ups.lock().look(groups, provision_time)));
        self.hold_minimums(groups);
    }

    /// Returns whether they are new.
    pub fn note_defaults(&self, defaults: &Message, groups: &Groups) -> bool {
        let are_new = self.defaults.load().as_deref() != Some(defaults);
        if are_new {
            self.defaults.store(Some(Arc::new(*defaults)));
            self.hold_minimums(groups);
        }
        are_new
    }

    pub fn forget_defaults(&self) {
        self.defaults.store(None);
    }

    pub fn withholds_options(&self, view: &GroupView, defaults: &Message) -> bool {
        options::loses_start_up_time(defaults) && self.starting.load().contains(view.name())
    }

    fn hold_minimums(&self, groups: &Groups) {
        let is_held = |name: &&GroupName| groups.get(name).is_some_and(|view| self.needs_its_minimum_held(&view));
        groups.hold_options(&self.starting.load().iter().filter(is_held).cloned().collect());
    }

    /// Only where the autoscaler's own settings would take a node sooner than the group's tags.
    fn needs_its_minimum_held(&self, view: &GroupView) -> bool {
        let needs_it = |defaults: &Message| {
            options::loses_start_up_time(defaults)
                && view.template().is_some_and(|template| options::keeps_nodes_longer(&template.options, defaults))
        };
        self.defaults.load().as_deref().is_none_or(needs_it)
    }
}
