//! The config file's `replace` and `freeze`.

use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::window::Window;
use crate::{
    model::{duration, fingerprint},
    template::syntax::deserialize_by_parsing,
};

const DEFAULT_BUDGET: Budget = Budget::Percent(10);
const DEFAULT_MIN_SAVING: Share = Share(0.1);
const DEFAULT_SETTLE: SignedDuration = SignedDuration::from_mins(5);
/// Nodes that came together do not come due together. None is older than the limit for it.
const MOST_JITTER_PERCENT: u8 = 10;

/// A stronger entry of the config file replaces only the fields that it gives.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Policy {
    outdated: Option<bool>,
    older_than: Option<SpanOrOff>,
    unready_for: Option<SpanOrOff>,
    cheaper: Option<bool>,
    min_saving: Option<Share>,
    budget: Option<Budget>,
    settle: Option<Span>,
    windows: Option<Vec<Window>>,
    single_replica: Option<SingleReplica>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Freeze {
    until: Time,
}

/// Above zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span(pub SignedDuration);

/// A group turns off with `false` what the defaults turn on.
#[derive(Clone, Copy, Debug)]
struct SpanOrOff(Option<Span>);

#[derive(Clone, Copy, Debug)]
struct Time(Timestamp);

/// From 0 to below 1.
#[derive(Clone, Copy, Debug)]
struct Share(f64);

#[derive(Clone, Copy, Debug)]
enum Budget {
    Nodes(usize),
    Percent(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum SingleReplica {
    #[serde(alias = "Evict")]
    Evict,
    #[serde(alias = "Restart")]
    Restart,
}

impl Policy {
    pub fn under(self, own: Self) -> Self {
        Self {
            outdated: own.outdated.or(self.outdated),
            older_than: own.older_than.or(self.older_than),
            unready_for: own.unready_for.or(self.unready_for),
            cheaper: own.cheaper.or(self.cheaper),
            min_saving: own.min_saving.or(self.min_saving),
            budget: own.budget.or(self.budget),
            settle: own.settle.or(self.settle),
            windows: own.windows.or(self.windows),
            single_replica: own.single_replica.or(self.single_replica),
        }
    }

    pub fn replaces_outdated(&self) -> bool {
        self.outdated == Some(true)
    }

    /// The same in every process.
    pub fn lifetime_of(&self, instance: &str) -> Option<SignedDuration> {
        let limit = self.older_than?.0?.0;
        let share = u16::from_str_radix(fingerprint(instance).get(12..)?, 16).ok()?;
        Some(limit - limit.mul_f64(f64::from(share) / f64::from(u16::MAX) * f64::from(MOST_JITTER_PERCENT) / 100.0))
    }

    pub fn repairs_after(&self) -> Option<SignedDuration> {
        Some(self.unready_for?.0?.0)
    }

    pub fn wants_cheaper_nodes(&self) -> bool {
        self.cheaper == Some(true)
    }

    /// As a share of the price of the nodes that go.
    pub fn min_saving(&self) -> f64 {
        self.min_saving.unwrap_or(DEFAULT_MIN_SAVING).0
    }

    /// A share is rounded down, to no less than one.
    pub fn budget_for(&self, nodes: usize) -> usize {
        match self.budget.unwrap_or(DEFAULT_BUDGET) {
            Budget::Nodes(count) => count,
            Budget::Percent(percent) => (nodes * percent / 100).max(1),
        }
    }

    pub fn settle(&self) -> SignedDuration {
        self.settle.map_or(DEFAULT_SETTLE, |span| span.0)
    }

    pub fn is_open(&self, now: Timestamp) -> bool {
        let windows = self.windows.as_deref().unwrap_or_default();
        windows.is_empty() || windows.iter().any(|window| window.is_open(now))
    }

    pub fn restarts_single_replicas(&self) -> bool {
        self.single_replica == Some(SingleReplica::Restart)
    }
}

impl Freeze {
    pub fn holds_at(self, now: Timestamp) -> bool {
        now < self.until.0
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let span = duration::parse(text).map_err(|cause| format!("{cause}; a day is 24h"))?;
        SignedDuration::try_from(span)
            .ok()
            .filter(SignedDuration::is_positive)
            .map(Self)
            .ok_or_else(|| format!("{text:?} is not above zero"))
    }
}

impl FromStr for SpanOrOff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("false") { Ok(Self(None)) } else { text.parse().map(Some).map(Self) }
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not a time with an offset, such as 2030-01-31T12:00:00Z"))
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let budget = match text.trim().strip_suffix('%') {
            Some(share) => share.trim().parse().ok().filter(|percent| (1..=100).contains(percent)).map(Self::Percent),
            None => text.trim().parse().ok().filter(|count| *count > 0).map(Self::Nodes),
        };
        budget.ok_or_else(|| format!("the budget {text:?} is neither a count from 1 nor a share from 1% to 100%"))
    }
}

/// A bare number is refused, since 0.5 could be meant as half, as half a percent, or as dollars.
impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let percent = text.trim().strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.filter(|percent| (0.0..100.0).contains(percent)).map(|percent| Self(percent / 100.0));
        share.ok_or_else(|| format!("minSaving is {text:?}, which is not a share from 0% to 99%, such as 10%"))
    }
}

deserialize_by_parsing!(Span, SpanOrOff, Time, Budget, Share);

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use crate::template::config::Config;

    #[test]
    fn a_mistake_is_named() {
        for (fields, culprit) in [
            ("outdate: true", "outdate"),
            ("olderThan: 30 days", "30 days"),
            ("unreadyFor: 0", "above zero"),
            ("budget: 0", "budget"),
            ("budget: 150%", "150%"),
            ("minSaving: 0.1", "such as 10%"),
            ("minSaving: 100%", "minSaving"),
            ("singleReplica: surge", "surge"),
            ("windows: [{start: '0 2 * * SATT', duration: 4h}]", "SATT"),
            ("windows: [{start: '0 0 2 * * SAT', duration: 4h}]", "cron line"),
            ("windows: [{start: '0 2 30 2 *', duration: 4h}]", "never comes"),
            ("windows: [{start: '0 2 * * *'}]", "duration"),
            ("windows: [{start: '0 2 * * *', duration: 4h, timeZone: Europe/Bonn}]", "Europe/Bonn"),
        ] {
            let error = Config::parse(&format!("defaults:\n  replace: {{{fields}}}")).unwrap_err();
            assert!(error.lines().next().unwrap().contains(culprit), "{error}");
        }
        assert!(Config::parse("freeze: {until: 2030-01-31}").unwrap_err().contains("offset"));
        assert!(Config::parse("maxReplacing: 0").is_err());
    }

    #[test]
    fn a_group_changes_only_the_fields_that_it_gives() {
        let yaml = "defaults: {replace: {outdated: true, olderThan: 100h}}\ngroups: {db: {replace: {olderThan: false, budget: 3}}}";
        let [web, db] = ["web", "db"].map(|name| Config::parse(yaml).unwrap().replace_policy(name).unwrap());
        assert!(db.replaces_outdated() && db.lifetime_of("i-1").is_none());
        assert_eq!([web.budget_for(9), web.budget_for(29), db.budget_for(1)], [1, 2, 3]);
        let hours: BTreeSet<i64> = (0..500).map(|n| web.lifetime_of(&format!("i-{n:x}")).unwrap().as_hours()).collect();
        assert_eq!(hours, (90..100).collect());
        assert!(Config::default().replace_policy("web").is_none());
    }
}
