//! Which of a node group's incoming nodes this autoscaler process has not asked for.
//!
//! From 1.36 it does not count those, and would buy them again. So they are held out of the target until an
//! increase claims them. Each is followed from placeholder to instance, so that one's arrival ends no other's hold.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::model::group::InstanceId;

/// Long enough for a node to boot. One that takes longer may never come, and must not keep a pod waiting.
pub const CLAIM_WITHIN: Duration = Duration::from_mins(5);

#[derive(Debug)]
pub struct Claims {
    /// Nodes in the target that do not take pods yet, oldest first.
    incoming: Vec<Incoming>,
    /// The next growth is the autoscaler's own, by this much.
    expected: u32,
}

#[derive(Debug)]
struct Incoming {
    /// None while it is a placeholder.
    instance: Option<InstanceId>,
    began: Instant,
    is_held: bool,
}

impl Claims {
    /// What is incoming already counts as asked for: it may be we who have restarted.
    pub fn new(incoming: u32) -> Self {
        Self { incoming: Vec::new(), expected: incoming }
    }

    /// Each comes with the time at which it was first seen. The placeholders are in that order.
    pub fn follow(&mut self, instances: &BTreeMap<&InstanceId, Instant>, placeholders: &[Instant], now: Instant) {
        self.follow_instances(instances);
        self.follow_placeholders(placeholders);
        // The newest, since an expected launch can show before AWS has answered the increase.
        for node in self.incoming.iter_mut().rev().filter(|node| node.is_held).take(self.expected as usize) {
            node.is_held = false;
        }
        self.expected = 0;
        for node in &mut self.incoming {
            node.is_held &= now < node.began + CLAIM_WITHIN;
        }
    }

    /// A new instance fills the oldest placeholder.
    fn follow_instances(&mut self, instances: &BTreeMap<&InstanceId, Instant>) {
        self.incoming.retain(|node| node.instance.as_ref().is_none_or(|id| instances.contains_key(id)));
        let known: HashSet<InstanceId> = self.incoming.iter().filter_map(|node| node.instance.clone()).collect();
        let mut new = instances.iter().filter(|(id, _)| !known.contains(**id)).map(|(id, began)| Incoming {
            instance: Some(InstanceId::clone(id)),
            began: *began,
            is_held: true,
        });
        for (node, filling) in self.incoming.iter_mut().filter(|node| node.instance.is_none()).zip(&mut new) {
            node.instance = filling.instance;
        }
        self.incoming.extend(new);
    }

    /// Placeholders are alike. The held ones go first, which errs towards holding too little.
    fn follow_placeholders(&mut self, placeholders: &[Instant]) {
        let mut count = self.incoming.iter().filter(|node| node.instance.is_none()).count();
        for is_held in [true, false] {
            let going = self.incoming.extract_if(.., |node| node.instance.is_none() && node.is_held == is_held);
            count -= going.take(count.saturating_sub(placeholders.len())).count();
        }
        self.incoming.extend(placeholders.iter().skip(count).map(|began| Incoming {
            instance: None,
            began: *began,
            is_held: true,
        }));
    }

    pub fn expect(&mut self, nodes: u32) {
        self.expected += nodes;
    }

    /// For an autoscaler that has asked for nothing.
    pub fn start_over(&mut self) {
        for node in &mut self.incoming {
            node.is_held = true;
        }
    }

    /// `failed` of the placeholders are not going to be filled. They are taken to be the held ones.
    pub fn held(&self, failed: u32) -> u32 {
        let (instances, placeholders): (Vec<&Incoming>, _) =
            self.incoming.iter().filter(|node| node.is_held).partition(|node| node.instance.is_some());
        instances.len() as u32 + (placeholders.len() as u32).saturating_sub(failed)
    }

    /// The oldest, which take pods soonest.
    pub fn take(&mut self, nodes: u32) {
        for node in self.incoming.iter_mut().filter(|node| node.is_held).take(nodes as usize) {
            node.is_held = false;
        }
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        Some(self.incoming.iter().filter(|node| node.is_held).map(|node| node.began).min()? + CLAIM_WITHIN)
    }
}
