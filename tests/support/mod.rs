//! What the tests and the benchmark share.

// Each of the two uses only part of it.
#![allow(dead_code)]

pub mod aws_mock;
pub mod fleet;
pub mod go_probes;
pub mod process;
pub mod raw_client;
pub mod replay;
pub mod user_data;

use std::{path::PathBuf, time::Duration};

pub fn repo_path(relative: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Polls another process until `check` holds. The limit only ends a test that has already failed.
pub async fn eventually(what: &str, mut check: impl AsyncFnMut() -> bool) {
    for _ in 0..3_000 {
        if check().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("never happened: {what}");
}
