//! Groups, instances and the rules for resizing them. Pure: no I/O, no clock,
//! no randomness, and no tonic, kube or SDK type.

pub mod activity;
pub mod api;
pub mod bootstrap;
pub mod clock;
pub mod cloud;
pub mod decision;
pub mod discovery;
pub mod finding;
pub mod group;
pub mod hardware;
pub mod interruptions;
pub mod launch;
pub mod limits;
pub mod machine;
pub mod member;
pub mod node;
pub mod offer;
pub mod operation;
pub mod plan;
pub mod pods_expression;
pub mod provider_id;
pub mod shortage;
pub mod sizing;
pub mod split;
pub mod state;
pub mod version;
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
