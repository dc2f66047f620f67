//! Logs, metrics and health checks.

mod collector;
pub mod http;
pub mod logs;
pub mod metrics;
