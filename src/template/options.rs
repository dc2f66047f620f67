//! The autoscaler's settings that one group can override.

use std::time::Duration;

use serde::{Serialize, Serializer};

use super::syntax;
use crate::model::{duration, flags::parse_bool};

/// As they stand in a tag's key.
pub const NAMES: [&str; 6] = [
    "scaledownutilizationthreshold",
    "scaledowngpuutilizationthreshold",
    "scaledownunneededtime",
    "scaledownunreadytime",
    "maxnodeprovisiontime",
    "ignoredaemonsetsutilization",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Options {
    pub utilization: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub provision_time: Option<Duration>,
    pub ignore_daemon_sets: Option<bool>,
}

impl Options {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match syntax::fold(name).as_str() {
            "scaledownutilizationthreshold" => self.utilization = Some(parse_share(value)?),
            "scaledowngpuutilizationthreshold" => self.gpu_utilization = Some(parse_share(value)?),
            "scaledownunneededtime" => self.unneeded_time = Some(duration::parse(value)?),
            "scaledownunreadytime" => self.unready_time = Some(duration::parse(value)?),
            "maxnodeprovisiontime" => self.provision_time = Some(duration::parse_positive(value)?),
            "ignoredaemonsetsutilization" => self.ignore_daemon_sets = Some(parse_bool(value)?),
            "zeroormaxnodescaling" => {
                return Err("zero-or-max scaling is not offered: through externalgrpc such a group never scales \
                    down, and one failed launch deletes all its nodes undrained"
                    .into());
            }
            _ => return Err(format!("{name:?} is not an option: {}", NAMES.join(", "))),
        }
        Ok(())
    }

    /// The options that are set, by the names of their tags.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        let seconds = |duration: Duration| format!("{}s", duration.as_secs_f64());
        let values = [
            self.utilization.map(|share| share.to_string()),
            self.gpu_utilization.map(|share| share.to_string()),
            self.unneeded_time.map(seconds),
            self.unready_time.map(seconds),
            self.provision_time.map(seconds),
            self.ignore_daemon_sets.map(|ignore| ignore.to_string()),
        ];
        NAMES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }
}

impl Serialize for Options {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries())
    }
}

fn parse_share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| format!("{text:?} is not a number from 0 to 1"))
}
