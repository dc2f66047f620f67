//! The format of the ConfigMap that holds what was learned.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use crate::template::learned::Learned;

const KEY: &str = "learned.json";
const PLAIN_VERSION: u32 = 1;
/// The same document, gzipped under this key. `KEY` then holds only the version, so an earlier release leaves it alone.
const PACKED_KEY: &str = "learned.json.gz";
const PACKED_VERSION: u32 = 2;
/// A ConfigMap holds 1 MiB.
const MAX_PLAIN_BYTES: usize = 900 << 10;
const MAX_UNPACKED_BYTES: u64 = 32 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged ({0}), and will be replaced")]
    Damaged(String),
    /// It is left as it is, for the release that wrote it.
    #[error("its format version {0} is newer than this release")]
    Newer(u32),
}

#[derive(Deserialize)]
struct Document {
    version: u32,
    #[serde(default)]
    entries: serde_json::Value,
}

pub fn parse(config_map: &ConfigMap) -> Result<Learned, Unreadable> {
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
    let lacks = |key: &str| Unreadable::Damaged(format!("no {key}"));
    let text = config_map.data.as_ref().and_then(|data| data.get(KEY)).ok_or_else(|| lacks(KEY))?;
    let mut document: Document = serde_json::from_str(text).map_err(damaged)?;
    if document.version > PACKED_VERSION {
        return Err(Unreadable::Newer(document.version));
    }
    if document.version == PACKED_VERSION {
        let packed =
            config_map.binary_data.as_ref().and_then(|data| data.get(PACKED_KEY)).ok_or_else(|| lacks(PACKED_KEY))?;
        let unpacked = std::io::BufReader::new(GzDecoder::new(&packed.0[..]).take(MAX_UNPACKED_BYTES));
        document = serde_json::from_reader(unpacked).map_err(damaged)?;
    }
    serde_json::from_value(document.entries).map_err(damaged)
}

pub fn config_map_of(learned: &Learned, metadata: ObjectMeta) -> ConfigMap {
    let mut text = json!({"version": PLAIN_VERSION, "entries": learned}).to_string();
    let (mut packed, mut binary_data) = (Vec::new(), None);
    if text.len() > MAX_PLAIN_BYTES
        && GzEncoder::new(text.as_bytes(), Compression::default()).read_to_end(&mut packed).is_ok()
    {
        text = json!({"version": PACKED_VERSION}).to_string();
        binary_data = Some([(PACKED_KEY.to_owned(), ByteString(packed))].into());
    }
    ConfigMap { metadata, data: Some([(KEY.to_owned(), text)].into()), binary_data, ..ConfigMap::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(text: &str) -> Result<Learned, Unreadable> {
        parse(&ConfigMap { data: Some([(KEY.to_owned(), text.to_owned())].into()), ..ConfigMap::default() })
    }

    #[test]
    fn format_version_1_opens_whole() {
        let text = include_str!("../../fixtures/learned-v1.json");
        let stored: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(json!(holding(text).unwrap()), stored["entries"]);
    }

    #[test]
    fn what_an_earlier_release_stored_opens_whole() {
        let text = include_str!("../../fixtures/released/ef90e08/learned.json");
        let stored: serde_json::Value = serde_json::from_str(text).unwrap();
        assert_eq!(json!(holding(text).unwrap()), stored["entries"]);
    }

    #[test]
    fn what_an_earlier_release_packed_opens_whole() {
        let text = include_str!("../../fixtures/released/2fce1ee/learned-config-map.json");
        let stored: ConfigMap = serde_json::from_str(text).unwrap();
        let packed = &stored.binary_data.as_ref().unwrap()["learned.json.gz"].0;
        let document: serde_json::Value = serde_json::from_reader(GzDecoder::new(&packed[..])).unwrap();
        assert_eq!(json!(parse(&stored).unwrap()), document["entries"]);
    }

    #[test]
    fn more_than_a_config_map_holds_is_packed_and_opens_whole() {
        let labels: serde_json::Value =
            (0..40).map(|number| (format!("feature.example.com/flag-{number}"), "true")).collect();
        let entry = |number: u32| {
            json!({
                "group": format!("group-{number}"), "instanceType": "m5.large", "image": "ami-1", "volumeGib": 20,
                "launch": format!("lt-{}:1", crate::model::fingerprint(&number.to_string())),
                "capacity": {"cpu": "2"}, "allocatable": {"memory": format!("{number}Ki")}, "traits": {"labels": labels},
            })
        };
        let learned: Learned = serde_json::from_value((0..2_500).map(entry).collect()).unwrap();
        let stored = config_map_of(&learned, ObjectMeta::default());
        assert!(json!(stored).to_string().len() < 1 << 20);
        assert_eq!(parse(&stored), Ok(learned));
    }

    #[test]
    fn a_newer_format_is_told_from_a_damaged_one() {
        assert_eq!(holding(r#"{"version": 3, "entries": 5}"#), Err(Unreadable::Newer(3)));
        for text in ["", "{", r#"{"version": 1, "entries": [{}]}"#] {
            assert!(matches!(holding(text), Err(Unreadable::Damaged(_))), "{text}");
        }
    }
}
