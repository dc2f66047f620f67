//! `/etc/eks/bootstrap.sh`, of Amazon Linux 2 and of images that copy it.

use serde_json::{Value, json};

use crate::{
    model::hardware::Family,
    user_data::{
        Reader,
        budget::Within,
        host::Host,
        kubelet::{self, Flags},
        systemd,
        text::{self, UNKNOWN, is_known},
    },
};

pub const PATH: &str = "/etc/eks/bootstrap.sh";
pub const UNIT: &str =
    "ExecStart=kubelet --config=/etc/kubernetes/kubelet/kubelet-config.json $KUBELET_ARGS $KUBELET_EXTRA_ARGS";
const CONFIG: &str = "/etc/kubernetes/kubelet/kubelet-config.json";
const EXTRA_ARGUMENTS: &str = "/etc/systemd/system/kubelet.service.d/30-kubelet-extra-args.conf";
/// The stand-in's last command, which [`finish`] carries out.
pub const FINISH: &str = "finish-eks-bootstrap";

/// Users patch the script, so ours has the lines that their patches look for, in the same order.
const STAND_IN: &str = r#"#!/usr/bin/env bash
set -o pipefail
set -o nounset
set -o errexit
take_use_max_pods() {
      USE_MAX_PODS="$2"
}
take_kubelet_extra_args() {
      KUBELET_EXTRA_ARGS=$2
}
if [ "$1" = given ]; then take_use_max_pods - "$2"; fi
if [ "$3" = given ]; then take_kubelet_extra_args - "$4"; fi
if [ "$5" = given ]; then LOCAL_DISKS="$6"; fi
setup-local-disks "${LOCAL_DISKS:-}"
USE_MAX_PODS="${USE_MAX_PODS:-true}"
KUBELET_EXTRA_ARGS="${KUBELET_EXTRA_ARGS:-}"
KUBELET_CONFIG=/etc/kubernetes/kubelet/kubelet-config.json
finish-eks-bootstrap "$USE_MAX_PODS" "$KUBELET_EXTRA_ARGS"
"#;

/// One of the image's files that user data runs or edits.
pub fn image_file(path: &str) -> Option<String> {
    match path {
        PATH => Some(STAND_IN.to_owned()),
        CONFIG => Some(format!("{:#}\n", kubelet::bare_config())),
        _ => None,
    }
}

/// The stand-in's arguments for the script's own. The last use of an option wins.
pub fn arguments_for_stand_in(arguments: &[String]) -> Vec<String> {
    let option = |name: &str| {
        let value = arguments
            .windows(2)
            .rev()
            .find_map(|pair| pair.last().filter(|_| pair.first().is_some_and(|first| first == name)));
        [if value.is_some() { "given" } else { "" }.to_owned(), value.cloned().unwrap_or_default()]
    };
    [option("--use-max-pods"), option("--kubelet-extra-args"), option("--local-disks")].concat()
}

pub fn finish(host: &mut Host, arguments: &[String], reader: &mut Reader) -> Within<()> {
    let [use_max_pods, extra] = arguments else { return Ok(()) };
    reader.budget.spend_on_words(arguments)?;
    let before = host.read(CONFIG).unwrap_or_default();
    let mut config = text::map(&before, &mut reader.budget)?.unwrap_or_else(kubelet::bare_config);
    let mut defaults = kubelet::eks_defaults();
    if use_max_pods != "true" {
        // Whoever turns the script's count off mostly gives one, so flags that we cannot read may well hold it.
        let may_be_hidden = !is_known(use_max_pods) || Flags::parse(&systemd::words(extra)).has_unknown;
        let left_as_it_is = config.get("maxPods").cloned().unwrap_or(json!(kubelet::DEFAULT_MAX_PODS));
        defaults["maxPods"] = if may_be_hidden { json!(UNKNOWN) } else { left_as_it_is };
    }
    if let (Some(config), Value::Object(defaults)) = (config.as_object_mut(), defaults) {
        config.extend(defaults);
    }
    host.write(CONFIG, &format!("{config:#}\n"), &mut reader.budget)?;
    if !extra.is_empty() {
        let line = extra.replace("\\\n", " ").replace('\n', " ");
        host.write(
            EXTRA_ARGUMENTS,
            &format!("[Service]\nEnvironment='KUBELET_EXTRA_ARGS={line}'\n"),
            &mut reader.budget,
        )?;
    }
    // The script starts the kubelet, and does not restart it.
    if std::mem::replace(&mut host.family, Family::Al2) == Family::Al2 && host.kubelet.is_some() {
        return Ok(());
    }
    super::start_kubelet(host, reader)
}
