//! The ConfigMaps that hold what the next process must know: our footprint in AWS, verdicts on canaries, and failed moves.

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::api::{KubeError, KubeResult, Kubernetes};
use crate::{capabilities::rbac, model::footprint::Footprint, rolling::verdict::Verdicts, saving::back_offs::BackOffs};

const VERSION: u32 = 1;

pub trait Contents: Default + Serialize + DeserializeOwned {
    const CONFIG_MAP: &str;
    const KEY: &str;
    /// Where the document has them, beside its version.
    const FIELD: &str = "groups";
    /// Whether one that cannot be read may be replaced.
    const IS_DISPENSABLE: bool = false;
}

impl Contents for Footprint {
    const CONFIG_MAP: &str = rbac::FOOTPRINT_CONFIG_MAP;
    const KEY: &str = "footprint.json";
}

impl Contents for Verdicts {
    const CONFIG_MAP: &str = rbac::ROLLS_CONFIG_MAP;
    const KEY: &str = "verdicts.json";
}

impl Contents for BackOffs {
    const CONFIG_MAP: &str = rbac::ROLLS_CONFIG_MAP;
    const KEY: &str = "moves.json";
    const FIELD: &str = "backOffs";
    const IS_DISPENSABLE: bool = true;
}

#[derive(Deserialize)]
struct Document {
    version: u32,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

pub struct Stored<T> {
    pub contents: T,
    /// None if there is no such ConfigMap.
    config_map: Option<ConfigMap>,
}

impl<T: Contents> Stored<T> {
    /// One that cannot be read is an error, and is left as it is: it may be all that knows of a protection or a halt.
    pub async fn read(api: &dyn Kubernetes) -> KubeResult<Self> {
        let config_map = api.get_config_map(T::CONFIG_MAP).await?;
        let text = config_map.as_ref().and_then(|config_map| config_map.data.as_ref()?.get(T::KEY));
        let contents = match text.map(|text| parse(text)) {
            Some(Ok(contents)) => contents,
            Some(Err(cause)) if !T::IS_DISPENSABLE => {
                return Err(KubeError::Rejected(format!("ConfigMap {} {cause}", T::CONFIG_MAP)));
            }
            Some(Err(_)) | None => T::default(),
        };
        Ok(Self { contents, config_map })
    }

    pub fn exists(&self) -> bool {
        self.config_map.is_some()
    }

    /// Leaves the other keys as they are. A conflict if anyone has written since it was read.
    pub async fn write(&self, api: &dyn Kubernetes, contents: &T) -> KubeResult<()> {
        let mut config_map = self.config_map.clone().unwrap_or_default();
        config_map.metadata.name = Some(T::CONFIG_MAP.into());
        config_map.data.get_or_insert_default().insert(T::KEY.to_owned(), document(contents).to_string());
        if self.exists() {
            api.replace_config_map(T::CONFIG_MAP, &config_map).await
        } else {
            api.create_config_map(&config_map).await
        }
    }
}

fn document<T: Contents>(contents: &T) -> Value {
    json!({"version": VERSION, T::FIELD: contents})
}

fn parse<T: Contents>(text: &str) -> Result<T, String> {
    let damaged = |error: serde_json::Error| format!("is damaged, and has to be mended or deleted: {error}");
    let Document { version, mut fields } = serde_json::from_str(text).map_err(damaged)?;
    if version > VERSION {
        return Err(format!("has the format version {version}, which is newer than this release"));
    }
    let contents = fields.remove(T::FIELD).ok_or_else(|| serde::de::Error::missing_field(T::FIELD));
    contents.and_then(serde_json::from_value).map_err(damaged)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_opens_whole<T: Contents>(text: &str) {
        assert_eq!(document(&parse::<T>(text).unwrap()), serde_json::from_str::<Value>(text).unwrap());
    }

    #[test]
    fn version_1_opens_whole_and_nothing_else_is_guessed_at() {
        assert_opens_whole::<Footprint>(include_str!("../../fixtures/footprint-v1.json"));
        assert_opens_whole::<Verdicts>(include_str!("../../fixtures/verdicts-v1.json"));
        assert_opens_whole::<BackOffs>(include_str!("../../fixtures/moves-v1.json"));
        assert!(parse::<Footprint>(r#"{"version": 2, "groups": []}"#).unwrap_err().contains("newer"));
        assert!(parse::<Footprint>("{").unwrap_err().contains("damaged"));
    }
}
