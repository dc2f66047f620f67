//! The `--config` file: what does not fit in a group's 50 tags.

use std::{collections::BTreeMap, fmt::Write, str::FromStr};

use serde::{Deserialize, Deserializer};

use super::{quantity::Quantity, syntax, taint::Taint};
use crate::fleet::discovery::TagRule;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    version: Option<u32>,
    discovery: Vec<Rule>,
    defaults: GroupConfig,
    pub groups: BTreeMap<String, GroupConfig>,
    /// On-demand prices by instance type, where the Pricing API is not to be had.
    pub prices: BTreeMap<String, HourlyPrice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    tags: BTreeMap<String, Option<String>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct GroupConfig {
    /// `null` takes a generated or default label away.
    pub labels: BTreeMap<Key, Option<LabelValue>>,
    pub taints: Vec<Taint>,
    pub resources: BTreeMap<Key, Quantity>,
    pub reserved: Reserved,
    pub pod_density: Option<PodDensity>,
    pub max_pods: Option<u32>,
    pub pod_enis: Option<u32>,
    pub price: Option<HourlyPrice>,
    split_zones: Option<bool>,
    drain_on_rebalance: Option<bool>,
}

/// The kubelet's kube-reserved plus system-reserved.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Reserved {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    pub ephemeral_storage: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PodDensity {
    Eni,
    PrefixDelegation,
    Fixed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub String);

#[derive(Clone, Debug)]
pub struct LabelValue(pub String);

#[derive(Clone, Copy, Debug)]
pub struct HourlyPrice(pub f64);

impl Config {
    pub fn parse(yaml: &str) -> Result<Self, String> {
        let config =
            serde_saphyr::from_str::<Option<Self>>(yaml).map_err(|error| error.to_string())?.unwrap_or_default();
        if let Some(version) = config.version.filter(|version| *version != VERSION) {
            return Err(format!("version {version} is unknown; this release reads version {VERSION}"));
        }
        if config.discovery.iter().any(|rule| rule.tags.is_empty()) {
            return Err("a discovery rule has no tags, and would match every group in the region".into());
        }
        let merged = config.groups.keys().map(|name| (format!("groups.{name}"), config.for_group(name)));
        let lacks_count = |(_, group): &(String, GroupConfig)| {
            group.pod_density == Some(PodDensity::Fixed) && group.max_pods.is_none()
        };
        match [("defaults".to_owned(), config.defaults.clone())].into_iter().chain(merged).find(lacks_count) {
            Some((place, _)) => Err(format!("{place}: podDensity is fixed, so maxPods is needed")),
            None => Ok(config),
        }
    }

    pub fn discovery_rules(&self) -> impl Iterator<Item = TagRule> {
        self.discovery.iter().map(|rule| {
            TagRule(rule.tags.iter().map(|(key, value)| (key.clone(), value.clone().unwrap_or_default())).collect())
        })
    }

    /// The group's own entry laid over the defaults.
    pub fn for_group(&self, name: &str) -> GroupConfig {
        let mut merged = self.defaults.clone();
        let Some(own) = self.groups.get(name).cloned() else { return merged };
        merged.labels.extend(own.labels);
        merged.taints.extend(own.taints);
        merged.resources.extend(own.resources);
        GroupConfig {
            reserved: Reserved {
                cpu: own.reserved.cpu.or(merged.reserved.cpu),
                memory: own.reserved.memory.or(merged.reserved.memory),
                ephemeral_storage: own.reserved.ephemeral_storage.or(merged.reserved.ephemeral_storage),
            },
            pod_density: own.pod_density.or(merged.pod_density),
            max_pods: own.max_pods.or(merged.max_pods),
            pod_enis: own.pod_enis.or(merged.pod_enis),
            price: own.price.or(merged.price),
            ..merged
        }
    }

    /// For a group without the tag.
    pub fn splits_zones(&self, name: &str) -> bool {
        self.groups.get(name).and_then(|own| own.split_zones).or(self.defaults.split_zones).unwrap_or(false)
    }

    pub fn drains_on_rebalance(&self, name: &str) -> bool {
        let own = self.groups.get(name).and_then(|own| own.drain_on_rebalance);
        own.or(self.defaults.drain_on_rebalance).unwrap_or(false)
    }

    /// Equal for two configs that declare the same labels.
    pub fn labels_fingerprint(&self) -> String {
        let groups = self.groups.iter().map(|(name, group)| (name.as_str(), group));
        let mut text = String::new();
        for (name, group) in [("", &self.defaults)].into_iter().chain(groups) {
            for (key, value) in &group.labels {
                let _ = writeln!(text, "{name} {} {}", key.0, value.as_ref().map_or("~", |value| &value.0));
            }
        }
        crate::fleet::fingerprint(&text)
    }
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        syntax::check_key(text).map(|()| Self(text.to_owned()))
    }
}

impl FromStr for LabelValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        syntax::check_value(text).map(|()| Self(text.to_owned()))
    }
}

impl FromStr for HourlyPrice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let price = text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0);
        price.map(Self).ok_or_else(|| format!("{text:?} is not a price above zero, such as 0.096"))
    }
}

macro_rules! deserialize_by_parsing {
    ($($name:ident),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                syntax::deserialize_parsed(deserializer)
            }
        }
    )*};
}
deserialize_by_parsing!(Key, LabelValue, HourlyPrice);

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../fixtures/config.yaml");

    #[test]
    fn crlf_changes_nothing() {
        let plain = format!("{:?}", Config::parse(SAMPLE).unwrap());
        let from_windows = SAMPLE.replace('\n', "\r\n");
        assert_eq!(format!("{:?}", Config::parse(&from_windows).unwrap()), plain);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (yaml, culprit) in [
            ("defaults:\n  maxPods: 3\n  lables: {}\n", "lables"),
            ("defaults:\n  resources:\n    memory: 4GB\n", "4GB"),
            ("defaults:\n  taints:\n    - a=b:Never\n", "Never"),
            ("groups:\n  web:\n    price: 0\n", "above zero"),
            ("groups:\n  web: {}\n  web: {}\n", "web"),
        ] {
            let error = Config::parse(yaml).unwrap_err();
            assert!(error.contains(culprit) && error.contains("line 3"), "{error}");
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for yaml in ["version: 2", "discovery: [{tags: {}}]", "groups: {web: {podDensity: fixed}}"] {
            assert!(Config::parse(yaml).is_err(), "{yaml}");
        }
    }

    #[test]
    fn unquoted_values_keep_their_spelling_and_an_empty_file_is_fine() {
        let labels = Config::parse("defaults: {labels: {a: true, b: 1.10, c: no}}").unwrap().defaults.labels;
        assert_eq!(labels.into_values().map(|value| value.unwrap().0).collect::<Vec<_>>(), ["true", "1.10", "no"]);
        assert!(Config::parse("# nothing yet\n").unwrap().groups.is_empty());
    }
}
