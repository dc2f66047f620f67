//! Taints, as people and EKS spell them.

use std::{fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::syntax;
use crate::model::well_known::{
    AUTOSCALERS_DRAIN_TAINT, CLOUD_PROVIDER_TAINT, CLUSTER_API_TAINT, DRAIN_TAINT, EKS_UPDATE_TAINT,
};

const EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Cilium, and the drivers for EBS, EFS, FSx and S3, all name theirs so.
const AGENT_SUFFIX: &str = "/agent-not-ready";
const AGENT_KEYS: [&str; 4] =
    ["cni.istio.io/not-ready", CLOUD_PROVIDER_TAINT, CLUSTER_API_TAINT, "node.kubernetes.io/not-ready"];
const STARTUP_TAINT_PREFIXES: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
const PASSING_TAINT_PREFIXES: [&str; 8] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "aws-node-termination-handler/",
    EKS_UPDATE_TAINT,
    "NodeWithImpairedVolumes",
    AUTOSCALERS_DRAIN_TAINT,
    DRAIN_TAINT,
];

/// Whether a well-known agent on the node takes this taint off, once it has started.
pub fn is_of_a_starting_agent(key: &str) -> bool {
    AGENT_KEYS.contains(&key) || key.ends_with(AGENT_SUFFIX) || key.starts_with("readiness.k8s.io/")
}

pub fn is_for_start_up(key: &String, startup_taints: &[String]) -> bool {
    startup_taints.contains(key)
        || is_of_a_starting_agent(key)
        || STARTUP_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// Whether a taint says what is happening to a Node, and not what it is for.
pub fn is_passing(key: &String, startup_taints: &[String]) -> bool {
    is_for_start_up(key, startup_taints) || PASSING_TAINT_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: &'static str,
}

impl Taint {
    /// `text` is `value:Effect`, or only the effect.
    pub fn with_key(key: &str, text: &str) -> Result<Self, String> {
        let (value, effect) = text.rsplit_once(':').unwrap_or(("", text));
        let (key, value) = (key.trim(), value.trim());
        let known = EFFECTS.into_iter().find(|known| syntax::fold(known) == syntax::fold(effect));
        let effect = known.ok_or_else(|| format!("{effect:?} is not an effect: {}", EFFECTS.join(", ")))?;
        syntax::check_key(key)?;
        syntax::check_value(value)?;
        Ok(Self { key: key.to_owned(), value: value.to_owned(), effect })
    }
}

/// As kubectl writes one: `key=value:Effect` or `key:Effect`.
impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, rest) = text.split_once(['=', ':']).ok_or_else(|| format!("{text:?} is not key=value:Effect"))?;
        Self::with_key(key, rest)
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{separator}{}:{}", self.key, self.value, self.effect)
    }
}

impl<'de> Deserialize<'de> for Taint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherSpelling)
    }
}

/// As kubectl writes one, or as a Node has it.
struct EitherSpelling;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    key: String,
    value: Option<String>,
    effect: String,
}

impl<'de> Visitor<'de> for EitherSpelling {
    type Value = Taint;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a taint such as ci=true:NoSchedule")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Taint, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Taint, A::Error> {
        let Fields { key, value, effect } = Fields::deserialize(MapAccessDeserializer::new(map))?;
        Taint::with_key(&key, &format!("{}:{effect}", value.unwrap_or_default())).map_err(A::Error::custom)
    }
}
