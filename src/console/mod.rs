//! Answers an operator's questions from an inventory: for the commands, the routes behind `--server`, and `/status`.
//!
//! The answers' JSON is a public interface: add fields, and never rename one.

pub mod explain;
pub mod findings;
mod folding;
pub mod groups;
pub mod history;
pub mod page;
pub mod plan;
pub mod pod;
pub mod routes;
mod state;
pub mod template;
mod wording;

use std::sync::Arc;

use crate::{
    cluster::{Kubernetes, workloads::Workloads},
    inventory::Inventory,
};

#[derive(Clone)]
pub struct Console {
    pub inventory: Inventory,
    /// None without a cluster to ask.
    pub nodes: Option<Arc<dyn Kubernetes>>,
    /// None if the pods are not followed.
    pub workloads: Option<Arc<Workloads>>,
}

impl Console {
    /// With no cluster.
    pub fn of(inventory: Inventory) -> Self {
        Self { inventory, nodes: None, workloads: None }
    }
}
