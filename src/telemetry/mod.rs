//! Logs, metrics and health checks.

pub mod http;
pub mod logs;
pub mod metrics;
