//! The traits that AWS is reached through, and what can go wrong with a call to Kubernetes.

pub mod api;
pub mod cloud;
pub mod interruptions;
