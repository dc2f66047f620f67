//! What the config file allows a group.

use std::fmt;

/// Unlike a maximum, it never keeps room from being made for a member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Restriction {
    pub is_paused: bool,
    pub is_frozen: bool,
    pub most_nodes: Option<u32>,
}

impl fmt::Display for Restriction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.is_paused, self.most_nodes) {
            (true, _) => write!(formatter, "the config file pauses the group"),
            _ if self.is_frozen => write!(formatter, "the config file freezes the fleet"),
            (false, Some(most)) => write!(formatter, "the config file caps the group at {most} nodes"),
            (false, None) => write!(formatter, "the config file no longer pauses, freezes or caps the group"),
        }
    }
}
