//! Bottlerocket's settings, in TOML.

use serde_json::{Value, json};

use crate::{
    model::{bootstrap::Bootstrap, hardware::Family},
    user_data::{
        budget::{Budget, Limit, Within},
        kubelet::{self, Flags},
        text,
    },
};

/// The parser limits how deep tables nest and how many parts a key has, but recurses through the product of the two.
const MAX_NESTED_KEY_PARTS: usize = 256;

/// None if it is something else.
pub fn read(toml: &str, budget: &mut Budget) -> Within<Option<Bootstrap>> {
    // JSON, such as Ignition, can have the word too.
    if !toml.contains("settings") || toml.trim_start().starts_with('{') {
        return Ok(None);
    }
    budget.spend_on_splitting(toml)?;
    budget.spend_on_parsing(toml)?;
    let nested_keys = toml.lines().filter_map(|line| Some(line.rsplit_once(['{', '['])?.0));
    if toml.contains('{') && nested_keys.map(|keys| keys.matches('.').count()).sum::<usize>() > MAX_NESTED_KEY_PARTS {
        return Err(Limit::Depth);
    }
    let document = toml::from_str::<Value>(toml).unwrap_or_default();
    document.get("settings").map(|settings| from_settings(&settings["kubernetes"], budget)).transpose()
}

fn from_settings(settings: &Value, budget: &mut Budget) -> Within<Bootstrap> {
    let entries = |table: &str| settings[table].as_object().into_iter().flatten();
    let mut pairs = |table: &str| -> Within<Vec<String>> {
        let mut pairs = Vec::new();
        for (key, values) in entries(table) {
            for value in text::scalars(values) {
                let pair = format!("{key}={value}");
                budget.spend_bytes(pair.len())?;
                pairs.push(pair);
            }
        }
        Ok(pairs)
    };

    // Reserves fall back to the image's key by key. Thresholds are replaced as a whole.
    let mut config = kubelet::eks_defaults();
    if !settings["eviction-hard"].is_null() {
        config["evictionHard"] = settings["eviction-hard"].clone();
    }
    let stated = json!({
        "maxPods": settings["max-pods"],
        "kubeReserved": entries("kube-reserved").map(|(key, value)| (key.clone(), value.clone())).collect::<Value>(),
        "systemReserved": settings["system-reserved"],
        "reservedSystemCPUs": settings["reserved-cpus"],
        "registerWithTaints": pairs("node-taints")?,
    });
    text::merge(&mut config, &stated);
    let flags = Flags::parse(&[format!("--node-labels={}", pairs("node-labels")?.join(","))]);
    Ok(Bootstrap { family: Family::Bottlerocket, ..kubelet::read(config, &flags) })
}
