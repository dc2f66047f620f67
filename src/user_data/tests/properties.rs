//! `USER_DATA_CASES=1000000 USER_DATA_SEED=2 cargo test --lib user_data::tests::properties` searches further.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use super::{SCRIPT, base64, gzip, mime};
use crate::{
    model::{bootstrap::Bootstrap, static_types},
    template::{syntax, taint::Taint},
};

const SECRET: &str = "hunter2";
const SAMPLES: [&str; 9] = [
    SCRIPT,
    "f() { local a=\"${1:-x} $(cat <<-E\n\t$b\n\tE\n)\"; }\nfor i in 1 $x; do case $i in 1) f ;; *) break ;; esac; done",
    "if [[ -n $a && ! -f /b ]]; then A+=(--max-pods=5); elif [ a = b ]; then exit 1; fi; kubelet \"${A[@]}\" 2>&1 | tee -a /c",
    "sed -i -E '/^set/a\\ x\n$s|(a*)b|\\1&|g' /etc/eks/bootstrap.sh\njq --arg a b '.a[\"b\"] += {c: $a} | del(.d)' /etc/kubernetes/kubelet/kubelet-config.json",
    "kind: NodeConfig\nspec:\n  kubelet:\n    maxPodsExpression: 'max_pods > 9 ? (ips_per_eni - 1) * 2 / default_enis : -1'\n    config: &a {maxPods: 5, reservedSystemCPUs: 0-1}\n    flags: [*a]",
    "[settings.kubernetes]\nmax-pods = 5\nnode-taints.a = [\"b:NoSchedule\"]\nkube-reserved = { cpu = \"1\" }",
    "<powershell>\n$a = \"--max-pods=5 `\"$b\"; if ($c) { & $d -KubeletExtraArgs $a }\n</powershell>",
    "#cloud-config\nwrite_files: [{path: /etc/rancher/k3s/config.yaml, content: 'kubelet-arg+: [max-pods+=5]'}]\nruncmd: [[systemctl, start, k3s]]",
    "printf 'Environment=\"A=%s\"\\nExecStart=sh -c ${A} $A\\n' kubelet >/etc/systemd/system/a.service; service a start",
];
const SPLINTERS: [&str; 28] = [
    "\"",
    "'",
    "`",
    "\\",
    "$",
    "${",
    "$(",
    "(",
    ")",
    "{",
    "}",
    "[",
    "]",
    "<<",
    "<<E\n",
    "|",
    "&&",
    ";",
    "\n",
    "#",
    "é",
    "\u{e000}",
    "\0",
    "--//\n",
    "{{",
    "99999999999999999999",
    "-",
    "!",
];

/// A refusal states nothing.
fn read(text: impl AsRef<[u8]>) -> Bootstrap {
    crate::user_data::read(&base64(text)).unwrap_or_default()
}

fn config() -> Config {
    let from_environment = |name: &str| std::env::var(name).ok().map(|number| number.parse::<u32>().unwrap());
    Config {
        cases: from_environment("USER_DATA_CASES").unwrap_or(1_500),
        rng_seed: RngSeed::Fixed(from_environment("USER_DATA_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A sample with pieces cut out, put in and repeated.
fn damaged() -> impl Strategy<Value = String> {
    let insert = prop_oneof![4 => select(&SPLINTERS[..]), 1 => select(&SAMPLES[..])];
    let edit = (any::<Index>(), 0..6_usize, insert, prop_oneof![20 => 0..3_usize, 1 => 0..400_usize]);
    (select(&SAMPLES[..]), prop::collection::vec(edit, 0..5)).prop_map(|(sample, edits)| {
        let mut text: Vec<char> = sample.chars().collect();
        for (place, cut, insert, times) in edits {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + cut), insert.repeat(times).chars());
        }
        text.into_iter().collect()
    })
}

fn wrapped(parts: &[(&str, String)], wrapping: u8) -> Vec<u8> {
    let whole = mime(&parts.iter().map(|(kind, body)| (*kind, body.as_str())).collect::<Vec<_>>());
    match wrapping {
        0 => whole.into(),
        1 => gzip(whole),
        2 => base64(gzip(whole)).into(),
        _ => parts[0].1.clone().into(),
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn any_document_gives_valid_settings_that_survive_a_recording(
        parts in prop::collection::vec((select(&["text/plain", "text/x-shellscript", "application/node.eks.aws"][..]), damaged()), 1..4),
        wrapping in 0..6_u8,
    ) {
        let found = read(wrapped(&parts, wrapping));
        for (key, value) in &found.labels {
            prop_assert_eq!(syntax::check_key(key).and(syntax::check_value(value)), Ok(()));
        }
        prop_assert!(found.taints.iter().all(|taint| taint.parse::<Taint>().is_ok()));
        if let Some(expression) = &found.max_pods_expression {
            prop_assert_ne!(expression.evaluate(&static_types::find("m5.large").unwrap(), 29), Some(0));
        }
        prop_assert_eq!(&serde_json::from_value(serde_json::json!(found)).ok(), &Some(found));
    }

    #[test]
    fn a_secret_beside_the_settings_is_never_kept(script in damaged()) {
        let found = read(format!("#!/bin/sh\nexport TOKEN={SECRET}\necho {SECRET} >/etc/token\n{script}"));
        prop_assert!(!serde_json::json!(found).to_string().contains(SECRET));
    }
}
