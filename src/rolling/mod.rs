//! Decides which nodes a `replace` policy wants gone, and whether a new target can be trusted. All of it is pure.
//!
//! ```text
//! a group and what it launches ──> Drift ──┐
//! the config file ──> Policy ─────────────────┼──> Roll: each node that is due, and what it waits for
//! canaries ──> Verdicts ──────────────────────┘
//! ```
//!
//! A node that is due goes as any voluntary disruption does: see [`crate::disruption`].

pub mod canary;
pub mod drift;
pub mod due;
pub mod policy;
pub mod stranded;
pub mod verdict;
mod window;
