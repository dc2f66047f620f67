//! Decides what becomes of a node that has to go. All of it is pure; `controllers::disruption` carries it out.
//!
//! ```text
//! notices, the Node's record ──> reasons ──> Demand ──> plan ──> actions ──> outcomes ──┐
//!              ^                                          ^                             │
//!              └──────────────── Disruption <─────────────┴─────────────────────────────┘
//! ```
//!
//! # Invariants
//!
//! 1. The record is on the Node before anything is done about it, so any process can carry on.
//! 2. A voluntary disruption has its Node cordoned only while its own replacement takes pods, or a move has room for them. It deletes no pod.
//! 3. A pod is deleted only in the last 30 s before a forced disruption's deadline. Until then it is evicted.
//! 4. An instance is terminated, or its hook completed in time, only just after its Node has been seen drained or absent.
//! 5. A terminate lowers the group only if we know that the group has grown for it, or a move has found its pods other nodes.
//! 6. Only the holder of the Lease resizes a group, or acts on what is voluntary.
//! 7. Until a target's canary has held, at most one node is drained for it, and that node is not terminated.

pub mod action;
pub mod context;
pub mod coverage;
mod hooks;
pub mod install;
pub mod message;
pub mod notice;
pub mod plan;
pub mod pods;
pub mod reasons;
mod replacement;
pub mod roll;
mod stages;
pub mod state;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};

pub use self::{replacement::joins_within, stages::lack_of_room};

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(if by.is_negative() { Timestamp::MIN } else { Timestamp::MAX })
}
