//! Picks our settings out of a KubeletConfiguration. Only values of the right shape are kept.

use serde_json::Value;

use super::{AS_IN_THE_IMAGE, DEFAULT_MAX_PODS, flags::IGNORES_EVICTION};
use crate::{
    model::bootstrap::{Amounts, Bootstrap, Setting},
    template::{quantity::Threshold, syntax, taint::Taint},
    user_data::{
        formats::calculator,
        text::{self, is_known},
    },
};

const RESERVES: [Option<&str>; 3] = [Some("cpu"), Some("memory"), Some("ephemeral-storage")];
/// No other signal is taken off what a node offers.
const SIGNALS: [Option<&str>; 3] = [None, Some("memory.available"), Some("nodefs.available")];

struct Unreadable;

type Read<T> = Result<T, Unreadable>;

pub fn read(config: &Value) -> Bootstrap {
    let max_pods_calculator = config["maxPods"].as_str().and_then(calculator::in_answer);
    let mut found = Bootstrap { max_pods_calculator, ..Bootstrap::default() };
    let max_pods = if found.max_pods_calculator.is_some() { Ok(None) } else { count(&config["maxPods"]) };
    let max_pods = or_unread(max_pods, Setting::MaxPods, &mut found);
    found.max_pods = max_pods.map(|pods| if pods == 0 { DEFAULT_MAX_PODS } else { pods });
    found.pods_per_core =
        or_unread(count(&config["podsPerCore"]), Setting::MaxPods, &mut found).filter(|pods| *pods > 0);
    found.reserved_cpus = or_unread(cpu_count(&config["reservedSystemCPUs"]), Setting::SystemReserved, &mut found);

    // A map that is given replaces the defaults, so a key that it lacks is zero.
    let zero = Some("0");
    found.kube_reserved = amounts(&config["kubeReserved"], RESERVES, zero, Setting::KubeReserved, &mut found);
    found.system_reserved = amounts(&config["systemReserved"], RESERVES, None, Setting::SystemReserved, &mut found);
    let lacking = zero.filter(|_| config["mergeDefaultEvictionSettings"] != true);
    let no_thresholds = Value::Object(serde_json::Map::new());
    let (thresholds, lacking) =
        if config[IGNORES_EVICTION] == "true" { (&no_thresholds, zero) } else { (&config["evictionHard"], lacking) };
    found.eviction_hard = amounts(thresholds, SIGNALS, lacking, Setting::Eviction, &mut found);

    for entry in text::items(&config["registerWithTaints"]) {
        let taint = or_unread(taint(entry).map(Some), Setting::Taints, &mut found);
        found.taints.extend(taint);
    }
    found
}

/// A later label beats an earlier one with its key.
pub fn add_labels<'a>(found: &mut Bootstrap, labels: impl Iterator<Item = &'a str>) {
    // eksctl adds these to every node, from the instance's metadata. Nobody asked for them.
    const COMPUTED_BY_EKSCTL: [&str; 2] = ["node-lifecycle", "alpha.eksctl.io/instance-id"];
    for label in labels {
        let (key, value) = label.split_once('=').unwrap_or((label, ""));
        if syntax::check_key(key).and(syntax::check_value(value)).is_ok() {
            found.labels.insert(key.to_owned(), value.to_owned());
        } else {
            found.labels.remove(key);
            found.unread.extend((!COMPUTED_BY_EKSCTL.contains(&key)).then_some(Setting::Labels));
        }
    }
}

fn or_unread<T>(read: Read<Option<T>>, setting: Setting, found: &mut Bootstrap) -> Option<T> {
    read.unwrap_or_else(|Unreadable| {
        found.unread.insert(setting);
        None
    })
}

/// None if it is not stated, or is the image's own.
fn stated(value: &Value) -> Read<Option<String>> {
    if value.is_null() {
        return Ok(None);
    }
    Ok(Some(text::scalar(value).ok_or(Unreadable)?).filter(|text| *text != AS_IN_THE_IMAGE.to_string()))
}

fn count(value: &Value) -> Read<Option<u32>> {
    stated(value)?.map(|text| text.parse().map_err(|_| Unreadable)).transpose()
}

/// Of a list such as `0,2-3`.
fn cpu_count(value: &Value) -> Read<Option<u32>> {
    let Some(list) = stated(value)?.filter(|list| !list.is_empty()) else { return Ok(None) };
    let size = |range: &str| {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        high.trim().parse::<u32>().ok()?.checked_sub(low.trim().parse().ok()?)?.checked_add(1)
    };
    list.split(',').try_fold(0, |sum: u32, range| sum.checked_add(size(range)?)).map(Some).ok_or(Unreadable)
}

fn amounts(
    map: &Value,
    keys: [Option<&str>; 3],
    lacking: Option<&str>,
    setting: Setting,
    found: &mut Bootstrap,
) -> Amounts {
    if map.is_null() {
        return Amounts::default();
    }
    let is_whole = map.as_object().is_some_and(|map| map.keys().all(|key| is_known(key)));
    let amount = |key: &str| match map.get(key) {
        None if is_whole => Ok(lacking.map(str::to_owned)),
        None => Err(Unreadable),
        Some(value) => {
            stated(value)?.map(|text| text.parse::<Threshold>().map(|_| text).map_err(|_| Unreadable)).transpose()
        }
    };
    let [cpu, memory, storage] = keys.map(|key| or_unread(amount(key?), setting, found));
    Amounts { cpu, memory, storage }
}

/// One that has its fields apart, as kubectl writes it.
pub fn spelled_taint(entry: &Value) -> String {
    let field = |name: &str| text::scalar(&entry[name]).unwrap_or_default();
    format!("{}={}:{}", field("key"), field("value"), field("effect"))
}

fn taint(entry: &Value) -> Read<String> {
    let spelled = text::scalar(entry).unwrap_or_else(|| spelled_taint(entry));
    spelled.parse::<Taint>().map(|taint| taint.to_string()).map_err(|_| Unreadable)
}
