//! Whether a pod fits on a node, by the scheduler's own filters. All of it is pure.
//!
//! ```text
//! Snapshot (Nodes, pods, volumes) ──> Cluster (what is free, and who is where) ──> Simulation (what if these pods moved?)
//! ```
//!
//! It may say no where the scheduler says yes, and never the other way round. A pod that uses anything that is not
//! modelled here says so in [`pod::Needs::unknown`].

pub mod cluster;
pub mod host;
pub mod labels;
pub mod misfit;
mod neighbours;
pub mod node_rules;
mod platform;
pub mod pod;
pub mod resources;
mod selections;
pub mod simulation;

use std::sync::Arc;

use self::{
    host::{Attachments, Host},
    pod::{Budget, Pod, Volume},
};

/// The cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub hosts: Vec<Arc<Host>>,
    /// Those that have not finished.
    pub pods: Vec<Arc<Pod>>,
    /// The pod that each daemon set would make.
    pub daemon_sets: Vec<Arc<Pod>>,
    pub volumes: Vec<Arc<Volume>>,
    pub attachments: Vec<Arc<Attachments>>,
    pub budgets: Vec<Arc<Budget>>,
}
