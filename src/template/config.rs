//! The `--config` file: what does not fit in a group's 50 tags.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroUsize,
    str::FromStr,
};

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    quantity::Quantity,
    syntax::{self, deserialize_by_parsing, or_empty},
    taint::Taint,
};
use crate::{
    model::{discovery::TagRule, restriction::Restriction},
    rolling::policy::{Freeze, Policy},
};

const VERSION: u32 = 1;

/// Only `*` is special: a name may hold a `?`.
type Pattern = wildmatch::WildMatchPattern<'*', '\0'>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    version: Option<u32>,
    #[serde(deserialize_with = "or_empty")]
    discovery: Vec<Rule>,
    #[serde(deserialize_with = "or_empty")]
    defaults: GroupConfig,
    /// By name or pattern.
    #[serde(deserialize_with = "entries")]
    groups: BTreeMap<String, GroupConfig>,
    /// The keys of `groups` that have a `*`, the shortest first.
    #[serde(skip)]
    patterns: Vec<(String, Pattern)>,
    /// On-demand prices by instance type, where the Pricing API is not to be had.
    #[serde(deserialize_with = "or_empty")]
    pub prices: BTreeMap<String, HourlyPrice>,
    /// How many nodes of the whole fleet may be on their way out for a policy to begin another.
    pub max_replacing: Option<NonZeroUsize>,
    pub freeze: Option<Freeze>,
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
    #[serde(deserialize_with = "or_empty")]
    pub labels: BTreeMap<Key, Option<LabelValue>>,
    #[serde(deserialize_with = "or_empty")]
    pub taints: Vec<Taint>,
    #[serde(deserialize_with = "or_empty")]
    pub resources: BTreeMap<Key, Quantity>,
    #[serde(deserialize_with = "or_empty")]
    pub reserved: Reserved,
    pub pod_density: Option<PodDensity>,
    pub max_pods: Option<u32>,
    pub pod_enis: Option<u32>,
    price: Option<HourlyPrice>,
    split_zones: Option<bool>,
    drain_on_rebalance: Option<bool>,
    paused: Option<bool>,
    max_nodes: Option<u32>,
    replace: Option<Policy>,
    /// The labels of weaker entries that a `null` has taken away.
    #[serde(skip)]
    pub removed_defaults: BTreeSet<Key>,
}

/// The kubelet's kube-reserved plus system-reserved.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Reserved {
    pub cpu: Option<Quantity>,
    pub memory: Option<Quantity>,
    #[serde(alias = "ephemeralStorage")]
    pub ephemeral_storage: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PodDensity {
    #[serde(alias = "ENI")]
    Eni,
    #[serde(alias = "PrefixDelegation")]
    PrefixDelegation,
    #[serde(alias = "Fixed")]
    Fixed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub String);

#[derive(Clone, Debug)]
pub struct LabelValue(pub String);

#[derive(Clone, Copy, Debug)]
pub struct HourlyPrice(pub f64);

fn entries<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, GroupConfig>, D::Error> {
    let all: BTreeMap<String, Option<GroupConfig>> = or_empty(deserializer)?;
    Ok(all.into_iter().map(|(name, entry)| (name, entry.unwrap_or_default())).collect())
}

impl Config {
    pub fn parse(yaml: &str) -> Result<Self, String> {
        let mut config = crate::text_file::from_yaml::<Option<Self>>(yaml)?.unwrap_or_default();
        let patterns = config.groups.keys().filter(|key| key.contains('*'));
        config.patterns = patterns.map(|key| (key.clone(), Pattern::new(key))).collect();
        config.patterns.sort_by_key(|(key, _)| key.len());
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

    /// The defaults, then each pattern that matches, the shortest first, and then the group's own entry.
    pub fn for_group(&self, name: &str) -> GroupConfig {
        self.entries_for(name).cloned().reduce(GroupConfig::under).unwrap_or_default()
    }

    /// For a group without the tag.
    pub fn splits_zones(&self, name: &str) -> bool {
        self.strongest(name, |entry| entry.split_zones).unwrap_or(false)
    }

    pub fn drains_on_rebalance(&self, name: &str) -> bool {
        self.strongest(name, |entry| entry.drain_on_rebalance).unwrap_or(false)
    }

    pub fn price_of(&self, name: &str) -> Option<f64> {
        self.strongest(name, |entry| entry.price).map(|price| price.0)
    }

    pub fn replace_policy(&self, name: &str) -> Option<Policy> {
        self.entries_for(name).filter_map(|entry| entry.replace.clone()).reduce(Policy::under)
    }

    pub fn replace_policies(&self) -> impl Iterator<Item = &Policy> {
        [&self.defaults].into_iter().chain(self.groups.values()).filter_map(|entry| entry.replace.as_ref())
    }

    pub fn has_a_replace_policy(&self) -> bool {
        self.replace_policies().next().is_some()
    }

    pub fn wants_cheaper_nodes(&self) -> bool {
        self.replace_policies().any(Policy::wants_cheaper_nodes)
    }

    pub fn restriction_of(&self, name: &str, now: Timestamp) -> Restriction {
        let is_paused = self.strongest(name, |entry| entry.paused).unwrap_or(false);
        let is_frozen = self.freeze.is_some_and(|freeze| freeze.holds_at(now));
        Restriction { is_paused, is_frozen, most_nodes: self.strongest(name, |entry| entry.max_nodes) }
    }

    /// The names and patterns that match none of `groups`.
    pub fn unused_entries<'a>(&'a self, groups: &'a BTreeSet<&str>) -> impl Iterator<Item = &'a String> {
        let matches_one = |key: &str| key.contains('*') && groups.iter().any(|name| Pattern::new(key).matches(name));
        self.groups.keys().filter(move |key| !groups.contains(key.as_str()) && !matches_one(key))
    }

    fn entries_for<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a GroupConfig> {
        let matching = self.patterns.iter().filter(move |(key, pattern)| key != name && pattern.matches(name));
        let keys = matching.map(|(key, _)| key.as_str()).chain([name]);
        [&self.defaults].into_iter().chain(keys.filter_map(|key| self.groups.get(key)))
    }

    fn strongest<T>(&self, name: &str, field: impl Fn(&GroupConfig) -> Option<T>) -> Option<T> {
        self.entries_for(name).filter_map(field).last()
    }
}

impl GroupConfig {
    /// Of the fields that templates are made from.
    fn under(mut self, own: Self) -> Self {
        let taken_back = own
            .labels
            .iter()
            .filter(|(key, value)| value.is_none() && self.labels.get(key).is_some_and(Option::is_some));
        self.removed_defaults.extend(taken_back.map(|(key, _)| key.clone()).collect::<Vec<_>>());
        self.labels.extend(own.labels);
        self.taints.extend(own.taints);
        self.resources.extend(own.resources);
        Self {
            reserved: Reserved {
                cpu: own.reserved.cpu.or(self.reserved.cpu),
                memory: own.reserved.memory.or(self.reserved.memory),
                ephemeral_storage: own.reserved.ephemeral_storage.or(self.reserved.ephemeral_storage),
            },
            pod_density: own.pod_density.or(self.pod_density),
            max_pods: own.max_pods.or(self.max_pods),
            pod_enis: own.pod_enis.or(self.pod_enis),
            ..self
        }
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
    fn no_error_is_in_the_parsers_words() {
        for (yaml, words) in [
            ("defaults: {maxpod: 3}", "\"maxpod\" is not a key here; did you mean maxPods?"),
            ("defaults: {podDensity: dense}", "\"dense\" is not a choice; there are"),
            ("defaults: {labels: [a=b]}", "keys with values belong here"),
            ("defaults: {taints: {a: b}}", "a list belongs here"),
            ("defaults: {taints: [3]}", "a taint such as ci=true:NoSchedule belongs here"),
            ("defaults: {taints: [{key: a}]}", "the key \"effect\" is missing"),
            ("defaults: {labels: {a: [b]}}", "one plain value belongs here"),
            ("defaults: {maxPods: many}", "a whole number belongs here"),
            ("defaults: {paused: maybe}", "true or false belongs here"),
            ("defaults: {resources: {a: }}", "a value is missing"),
            ("maxReplacing: 0", "it must be 1 or more"),
            ("version: 1\nversion: 1", "the key \"version\" is given twice"),
            ("version: 1\n---\nversion: 1", "a second document begins"),
            ("groups:\n  *-spot: {}", "put a pattern in quotes"),
            ("groups:\n\tweb: {}", "a tab cannot indent"),
            ("groups: {web: {", "it is not YAML here or just before"),
        ] {
            let error = Config::parse(yaml).unwrap_err();
            assert!(error.contains(words) && error.contains("line"), "{yaml}: {error}");
        }
    }

    #[test]
    fn kubernetess_own_spellings_read_as_ours_do() {
        let read = |yaml: &str| format!("{:?}", Config::parse(yaml).unwrap());
        for (theirs, ours) in [
            ("defaults: {taints: [{key: ci, effect: NoSchedule}]}", "defaults: {taints: ['ci:NoSchedule']}"),
            (
                "defaults: {taints: [{key: a, value: 1.10, effect: NO_EXECUTE}]}",
                "defaults: {taints: ['a=1.10:NoExecute']}",
            ),
            (
                "defaults: {taints: [{key: a, value: true, effect: NoExecute}]}",
                "defaults: {taints: ['a=true:NoExecute']}",
            ),
            ("groups:\n  web:\n", "groups: {web: {}}"),
            ("discovery:\ndefaults:\ngroups:\nprices:\nfreeze:\n", "{}"),
            ("defaults:\n  labels:\n  taints:\n  resources:\n  reserved:\n  replace:\n", "{}"),
            ("defaults: {reserved: {ephemeralStorage: 1Gi}}", "defaults: {reserved: {ephemeral-storage: 1Gi}}"),
            ("defaults: {replace: {singleReplica: Restart}}", "defaults: {replace: {singleReplica: restart}}"),
            (
                "defaults: {replace: {windows: [{schedule: '@daily', duration: 1h}]}}",
                "defaults: {replace: {windows: [{start: '@daily', duration: 1h}]}}",
            ),
        ] {
            assert_eq!(read(theirs), read(ours), "{theirs}");
        }
    }

    #[test]
    fn settings_that_cannot_work_are_refused() {
        for yaml in ["version: 2", "discovery: [{tags: {}}]", "groups: {web: {podDensity: fixed}}"] {
            assert!(Config::parse(yaml).is_err(), "{yaml}");
        }
    }

    #[test]
    fn a_name_beats_a_long_pattern_which_beats_a_short_one() {
        let yaml = "defaults: {maxPods: 1, maxNodes: 1}\ngroups:\n  batch-spot-*: {maxPods: 3, paused: true}\n  \
            '*-spot-*': {maxPods: 2, maxNodes: 2}\n  batch-spot-a: {paused: false}\n  'no?': {maxPods: 9}";
        let config = Config::parse(yaml).unwrap();
        let of = |name| {
            (
                config.for_group(name).max_pods,
                config.restriction_of(name, Timestamp::MIN).most_nodes,
                config.restriction_of(name, Timestamp::MIN).is_paused,
            )
        };
        assert_eq!(of("now"), (Some(1), Some(1), false));
        assert_eq!(of("web-spot-a"), (Some(2), Some(2), false));
        assert_eq!(of("batch-spot-b"), (Some(3), Some(2), true));
        assert_eq!(of("batch-spot-a"), (Some(3), Some(2), false));
        assert_eq!(
            config.unused_entries(&["web-spot-a"].into()).collect::<Vec<_>>(),
            ["batch-spot-*", "batch-spot-a", "no?"]
        );
    }

    #[test]
    fn many_groups_may_share_one_anchor() {
        let aliases: Vec<String> = (0..2_000).map(|number| format!("  group-{number}: *shared\n")).collect();
        let config = Config::parse(&format!("groups:\n  first: &shared {{maxPods: 7}}\n{}", aliases.concat())).unwrap();
        assert_eq!(config.for_group("group-1999").max_pods, Some(7));
    }

    #[test]
    fn unquoted_values_keep_their_spelling_and_an_empty_file_is_fine() {
        let labels = Config::parse("defaults: {labels: {a: true, b: 1.10, c: no}}").unwrap().defaults.labels;
        assert_eq!(labels.into_values().map(|value| value.unwrap().0).collect::<Vec<_>>(), ["true", "1.10", "no"]);
        assert!(Config::parse("# nothing yet\n").unwrap().groups.is_empty());
    }
}
