//! The names of our instances' Nodes, also of those that have gone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::model::group::InstanceId;

/// Beyond this, the name that was learned first goes.
const CAPACITY: usize = 30_000;
/// Kubernetes allows no longer one.
const MAX_NAME_BYTES: usize = 253;

#[derive(Default)]
pub struct NodeNames(Mutex<Names>);

#[derive(Default)]
struct Names {
    by_instance: HashMap<InstanceId, Arc<str>>,
    oldest_first: VecDeque<InstanceId>,
}

impl NodeNames {
    pub fn note(&self, instance: &str, name: &str) {
        let mut names = self.0.lock();
        if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || names.by_instance.get(instance).is_some_and(|known| **known == *name)
        {
            return;
        }
        let instance = InstanceId::from(instance);
        if names.by_instance.insert(instance.clone(), name.into()).is_none() {
            names.oldest_first.push_back(instance);
        }
        if names.oldest_first.len() > CAPACITY
            && let Some(oldest) = names.oldest_first.pop_front()
        {
            names.by_instance.remove(&oldest);
        }
    }

    pub fn name_of(&self, instance: &str) -> Option<Arc<str>> {
        self.0.lock().by_instance.get(instance).cloned()
    }

    /// The latest instance with that name: addresses, and so names, are used again.
    pub fn instance_named(&self, name: &str) -> Option<InstanceId> {
        let names = self.0.lock();
        let has_it = |id: &&InstanceId| {
            names.by_instance.get(*id).is_some_and(|known| **known == *name || known.split('.').next() == Some(name))
        };
        names.oldest_first.iter().rev().find(has_it).cloned()
    }
}
