//! Plain types for groups, launches, Nodes and writes, with no tonic, kube or SDK type.

pub mod activity;
pub mod bootstrap;
pub mod clock;
pub mod cloud_error;
pub mod decision;
pub mod discovery;
pub mod drain_record;
pub mod drain_step;
pub mod duration;
pub mod finding;
pub mod flags;
pub mod footprint;
pub mod group;
pub mod hardware;
pub mod launch;
pub mod node;
pub mod operation;
pub mod owner;
pub mod pods_calculator;
pub mod pods_expression;
pub mod provider_id;
pub mod refusal;
pub mod restriction;
pub mod split;
pub mod static_types;
pub mod version;
pub mod well_known;
pub mod write;

/// For `skip_serializing_if`: keeps recordings free of fields that say nothing.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A short name for `text` that stays the same across processes and releases (FNV-1a).
pub fn fingerprint(text: &str) -> String {
    let mix = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    format!("{:016x}", text.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
}

#[cfg(test)]
pub mod examples;
