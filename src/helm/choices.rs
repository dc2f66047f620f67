//! What the user has chosen: now, or else when the release's values were last made.

use serde_json::{Map, Value};

use super::{input::Input, tree};
use crate::model::flags::{self, Flags};

/// These make no sense without `--drain-nodes`.
const DRAIN_FLAGS: [&str; 3] = ["interruption-queue", "lifecycle-hook", "max-drain-time"];

/// As the command was given them.
#[derive(Default)]
pub struct Options {
    pub image: Option<String>,
    pub release: Option<String>,
    /// The keys that lead to the chart's values, joined by dots.
    pub subchart: Option<String>,
    pub is_trial: bool,
    pub in_place: bool,
    pub removes: bool,
    /// The text of a config file.
    pub config: Option<String>,
    pub cluster_size: Option<u32>,
    /// For the sidecar. Each takes the place of earlier ones of its name.
    pub flags: Vec<String>,
    /// By name.
    pub flags_to_remove: Vec<String>,
}

pub struct Choices {
    pub image: String,
    pub release: Option<String>,
    pub is_trial: bool,
    pub config: Option<String>,
    pub cluster_size: Option<u32>,
    pub flags: Vec<String>,
    pub doubtful_flags: Vec<String>,
    pub doubtful_variables: Vec<String>,
    pub hand_edits: Map<String, Value>,
    /// Whether the earlier sidecar had resources, so that the pod is not BestEffort.
    pub had_resources: bool,
    /// Whether the values had no sidecar.
    pub is_first: bool,
    /// Some if the live release may have made choices that we cannot see. These are the flags that may go all the same.
    pub may_drop: Option<Vec<String>>,
}

impl Choices {
    pub fn of(options: &Options, input: &Input<'_>) -> Result<Self, String> {
        let (is_first, earlier) = (input.earlier.is_none(), input.earlier.clone().unwrap_or_default());
        if earlier.is_trial && !options.is_trial {
            return Err("they are a trial's, which would become a second live autoscaler; \
                give --trial to print it anew, or leave out the trial's file to switch the live release"
                .into());
        }
        let given = flags::joined(options.flags.clone());
        let mut gone: Vec<String> =
            options.flags_to_remove.iter().map(|flag| flags::split(flag).0.to_owned()).collect();
        if gone.iter().any(|name| name == "drain-nodes") || !is_on(&given, "drain-nodes").unwrap_or(true) {
            gone.extend(DRAIN_FLAGS.map(str::to_owned));
        }
        let is_kept = |flag: &String| {
            let name = flags::split(flag).0;
            !gone.iter().any(|gone| gone == name) && given.iter().all(|new| flags::split(new).0 != name)
        };
        let config = options.config.clone().or(earlier.config.filter(|_| !gone.iter().any(|name| name == "config")));
        let is_blind = (is_first || !input.answers_with_an_overlay()) && !options.is_trial;
        Ok(Self {
            image: options.image.clone().or(earlier.image).ok_or("they have no sidecar yet, so give --image")?,
            release: options.release.clone().or_else(|| input.release_name()).or(earlier.release),
            is_trial: options.is_trial,
            config,
            cluster_size: options.cluster_size.or(earlier.cluster_size),
            doubtful_flags: earlier.doubtful_flags.into_iter().filter(is_kept).collect(),
            flags: earlier.flags.into_iter().filter(is_kept).chain(given.iter().cloned()).collect(),
            doubtful_variables: earlier.doubtful_variables,
            hand_edits: earlier.hand_edits,
            had_resources: earlier.had_resources,
            is_first,
            may_drop: is_blind.then(|| [gone, earlier.may_drop].concat()),
        })
    }

    pub fn drains(&self) -> bool {
        is_on(&self.flags, "drain-nodes") == Some(true)
    }
}

/// A new config file takes the place of the whole earlier one, which its author may never have seen.
pub fn dropped_settings(options: &Options, input: &Input<'_>) -> Option<String> {
    let read = |text: Option<&String>| serde_saphyr::from_str::<Value>(text?).ok();
    let mut dropped = tree::lacking(&read(input.earlier.as_ref()?.config.as_ref())?, &read(options.config.as_ref())?);
    dropped.retain(|key| key != "version");
    (!dropped.is_empty()).then(|| format!("the new config file replaces one that also set: {}", dropped.join(", ")))
}

/// None if the switch is not given.
pub fn is_on(flags: &[String], name: &str) -> Option<bool> {
    let is_off = |value: &str| ["false", "f", "no", "n", "off", "0"].contains(&value.to_ascii_lowercase().as_str());
    Flags::parse(flags).last(name).map(|value| !is_off(value))
}
