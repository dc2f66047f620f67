//! Whether a group is split now.

use tokio::time::Instant;

use crate::{
    capabilities::RETRY_DENIED_AFTER,
    model::{
        cloud_error::CloudError,
        group::Group,
        split::{self, Obstacle},
    },
};

#[derive(Debug)]
pub struct Splitting {
    by_config: bool,
    is_wished: bool,
    /// With its end. Only another launch can show that the policy has been mended.
    denial: Option<(CloudError, Instant)>,
    obstacles: Vec<Obstacle>,
}

impl Splitting {
    pub(super) fn new(by_config: bool) -> Self {
        Self { by_config, is_wished: false, denial: None, obstacles: Vec::new() }
    }

    pub(super) fn by_config(&self) -> bool {
        self.by_config
    }

    pub(super) fn configure(&mut self, by_config: bool) {
        self.by_config = by_config;
    }

    pub fn is_split(&self) -> bool {
        self.is_wished && self.obstacles.is_empty()
    }

    /// Empty unless the split is wished.
    pub fn obstacles(&self) -> &[Obstacle] {
        &self.obstacles
    }

    pub fn note_denied(&mut self, error: CloudError, now: Instant) {
        self.denial = Some((error, now + RETRY_DENIED_AFTER));
    }

    pub(super) fn follow(&mut self, group: &Group, now: Instant) {
        self.is_wished = split::is_wished(group, self.by_config) && !group.zones.is_empty();
        self.denial.take_if(|(_, until)| !self.is_wished || *until <= now);
        self.obstacles = if self.is_wished { split::obstacles(group) } else { Vec::new() };
        self.obstacles.extend(self.denial.clone().map(|(error, _)| Obstacle::Denied(error)));
    }
}
