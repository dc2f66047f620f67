//! Which groups are ours: the built-in provider's `--nodes` and
//! `--node-group-auto-discovery`, and the config file's rules.

use std::{collections::BTreeMap, str::FromStr};

use super::{
    group::{Group, GroupName, Tags},
    well_known::CLUSTER_API_TAG,
};

/// Tags that a group must all carry. An empty value asks only for the key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TagRule(pub Tags);

impl TagRule {
    pub fn matches(&self, tags: &Tags) -> bool {
        self.0.iter().all(|(key, wanted)| tags.get(key).is_some_and(|value| wanted.is_empty() || wanted == value))
    }
}

impl FromStr for TagRule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let items = text.strip_prefix("asg:tag=").ok_or("expected asg:tag=KEY[=VALUE],...")?;
        let pairs = items.split(',').map(|item| match item.split_once('=').unwrap_or((item, "")) {
            ("", _) => Err("a tag key is empty".to_owned()),
            (key, value) => Ok((key.to_owned(), value.to_owned())),
        });
        pairs.collect::<Result<_, _>>().map(Self)
    }
}

/// Limits in nodes, from `--nodes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedGroup {
    pub name: GroupName,
    pub bounds: Bounds,
}

impl FromStr for NamedGroup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.splitn(3, ':');
        let (Some(min), Some(max), Some(name)) = (parts.next(), parts.next(), parts.next()) else {
            return Err("expected MIN:MAX:NAME".to_owned());
        };
        let size = |what: &str, text: &str| {
            let size = text.parse::<i32>().ok().and_then(|size| u32::try_from(size).ok());
            size.ok_or_else(|| format!("{what} must be a whole number from 0 to {}, not {text:?}", i32::MAX))
        };
        let bounds = Bounds { min: size("MIN", min)?, max: size("MAX", max)? };
        if bounds.min > bounds.max {
            return Err(format!("MIN {min} is above MAX {max}"));
        }
        if name.is_empty() {
            return Err("the group name is empty".to_owned());
        }
        Ok(Self { name: name.into(), bounds })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// A group that matches any rule is ours.
    pub rules: Vec<TagRule>,
    pub named: BTreeMap<GroupName, Bounds>,
    pub cluster_name: Option<String>,
}

impl Discovery {
    /// Repeated flags narrow, as with the built-in provider: together they are one rule.
    pub fn from_flags(flags: &[TagRule], named: &[NamedGroup]) -> Self {
        let merged: Tags = flags.iter().flat_map(|rule| rule.0.clone()).collect();
        Self {
            rules: if merged.is_empty() { Vec::new() } else { vec![TagRule(merged)] },
            // Of two flags for one group the first wins, as with the built-in provider.
            named: named.iter().rev().map(|group| (group.name.clone(), group.bounds)).collect(),
            cluster_name: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.named.is_empty()
    }

    pub fn is_ours(&self, group: &Group) -> bool {
        let is_found = self.named.contains_key(&group.name) || self.rules.iter().any(|rule| rule.matches(&group.tags));
        is_found && self.other_owner(&group.name, &group.tags).is_none()
    }

    /// The cluster that owns a discovered group, if its tags name only clusters other than ours.
    pub fn other_owner<'a>(&self, name: &str, tags: &'a Tags) -> Option<&'a str> {
        let ours = self.cluster_name.as_deref().filter(|_| !self.named.contains_key(name))?;
        let owners: Vec<&str> = tags.iter().filter_map(|(key, value)| owner_named_by(key, value)).collect();
        if owners.contains(&ours) { None } else { owners.first().copied() }
    }
}

pub(super) fn owner_named_by<'a>(key: &'a str, value: &'a str) -> Option<&'a str> {
    const NAME_IN_VALUE: [&str; 4] =
        ["eks:cluster-name", "aws:eks:cluster-name", "alpha.eksctl.io/cluster-name", "KubernetesCluster"];
    const NAME_IN_KEY: [&str; 2] = ["kubernetes.io/cluster/", CLUSTER_API_TAG];
    if NAME_IN_VALUE.contains(&key) {
        return Some(value);
    }
    // This prefix also holds the `enabled` switch and the template tags.
    let autoscaler_owner = key
        .strip_prefix("k8s.io/cluster-autoscaler/")
        .filter(|name| !matches!(*name, "enabled" | "disabled") && !name.contains('/'));
    NAME_IN_KEY.iter().find_map(|prefix| key.strip_prefix(prefix)).or(autoscaler_owner)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::tags;

    #[test]
    fn repeated_flags_narrow_and_the_last_value_of_a_key_wins() {
        let flags = ["asg:tag=a,b=1,ns:c=x=y".parse().unwrap(), "asg:tag=b=2,d=".parse().unwrap()];
        let rules = Discovery::from_flags(&flags, &[]).rules;
        assert_eq!(rules, [TagRule(tags(&[("a", ""), ("b", "2"), ("ns:c", "x=y"), ("d", "")]))]);
        assert!(rules[0].matches(&tags(&[("a", "false"), ("b", "2"), ("ns:c", "x=y"), ("d", "any")])));
        assert!(!rules[0].matches(&tags(&[("a", ""), ("b", "1"), ("ns:c", "x=y"), ("d", "")])));
    }

    #[test]
    fn malformed_flags_are_refused() {
        for text in ["", "asg", "mig:tag=a", "asg:name=a", "asg:tag=", "asg:tag=a,,b", "asg:tag==v"] {
            assert!(text.parse::<TagRule>().is_err(), "{text}");
        }
        for text in ["", "1:2", "1:2:", "3:2:a", "-1:2:a", "a:2:a", "0:2147483648:a"] {
            assert!(text.parse::<NamedGroup>().is_err(), "{text}");
        }
        assert_eq!(&*"0:2:a:b".parse::<NamedGroup>().unwrap().name, "a:b");
    }

    #[test]
    fn of_two_flags_for_one_group_the_first_wins() {
        let named = Discovery::from_flags(&[], &["1:10:web".parse().unwrap(), "1:9:web".parse().unwrap()]).named;
        assert_eq!(named["web"], Bounds { min: 1, max: 10 });
    }

    #[test]
    fn only_a_discovered_group_that_names_only_other_clusters_is_foreign() {
        let mut discovery = Discovery::from_flags(&[], &["0:1:named".parse().unwrap()]);
        discovery.cluster_name = Some("prod".into());
        let theirs = tags(&[("kubernetes.io/cluster/staging", "owned")]);
        let shared = tags(&[("kubernetes.io/cluster/staging", "shared"), ("eks:cluster-name", "prod")]);
        assert_eq!(discovery.other_owner("g", &theirs), Some("staging"));
        assert_eq!(discovery.other_owner("named", &theirs), None);
        assert_eq!(discovery.other_owner("g", &shared), None);
        assert_eq!(discovery.other_owner("g", &tags(&[("k8s.io/cluster-autoscaler/enabled", "owned")])), None);
    }
}
