//! The rules for one group: its members, its size, its limits and its writes. Pure: no I/O, no clock and no randomness.

pub mod limits;
pub mod machine;
pub mod member;
pub mod offer;
pub mod plan;
pub mod shortage;
pub mod sizing;
pub mod state;

#[cfg(test)]
pub mod examples;
