//! A Node as the scheduler sees it, or the Node that a group would launch.

use std::{fmt, sync::Arc};

use super::{labels::Labels, resources::Resources};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub name: Arc<str>,
    /// Its host name, and any other label that is about this one machine.
    pub own_labels: Labels,
    pub traits: Arc<Traits>,
    pub allocatable: Resources,
    /// It is Ready, and not cordoned.
    pub is_open: bool,
    /// The autoscaler or we have begun to empty it.
    pub is_draining: bool,
}

/// The Nodes of a group mostly share one in each zone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Traits {
    pub labels: Labels,
    /// Those that keep pods off it.
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// How many volumes of each driver a Node can attach, by its CSINode.
#[derive(Clone, Debug, Default)]
pub struct Attachments {
    pub node: Arc<str>,
    pub limits: Resources,
}

impl Host {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.own_labels.get(key).or_else(|| self.traits.labels.get(key))
    }
}

/// The name under which a driver's attachments count as a resource.
pub fn attachments_of(driver: &str) -> String {
    format!("attachments of {driver}")
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect: "NoSchedule".to_owned() }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{separator}{}:{}", self.key, self.value, self.effect)
    }
}
