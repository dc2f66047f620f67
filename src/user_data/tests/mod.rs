mod formats;
mod limits;
mod properties;
mod scripts;
mod unpacking;

use std::io::Write;

use base64::Engine;

use super::Limit;
use crate::model::{
    bootstrap::{Amounts, Bootstrap},
    hardware::Family,
};

fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

fn read(text: impl AsRef<[u8]>) -> Bootstrap {
    super::read(&base64(text)).unwrap()
}

fn refusal(text: impl AsRef<[u8]>) -> Option<Limit> {
    super::read(&base64(text)).err()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(bytes.as_ref()).unwrap();
    packer.finish().unwrap()
}

const MULTIPART: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n";

/// Each part with its content type.
fn mime(parts: &[(&str, &str)]) -> String {
    let parts: Vec<String> =
        parts.iter().map(|(kind, body)| format!("--//\nContent-Type: {kind}\n\n{body}\n")).collect();
    format!("{MULTIPART}{}--//--\n", parts.concat())
}

/// All but the family, in one line.
fn told(text: impl AsRef<[u8]>) -> String {
    let found = read(text);
    let labels = found.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let amounts = |name: &str, amounts: &Amounts| {
        let all = [&amounts.cpu, &amounts.memory, &amounts.storage].map(|amount| amount.as_deref().unwrap_or("-"));
        (*amounts != Amounts::default()).then(|| format!("{name}({})", all.join(",")))
    };
    let others = [
        found.max_pods.map(|pods| format!("pods({pods})")),
        found.pods_per_core.map(|pods| format!("per-core({pods})")),
        amounts("kube", &found.kube_reserved),
        amounts("system", &found.system_reserved),
        amounts("eviction", &found.eviction_hard),
        found.reserved_cpus.map(|cpus| format!("cpus({cpus})")),
    ];
    let unread = found.unread.iter().map(|setting| format!("?{setting:?}"));
    labels.chain(found.taints.clone()).chain(others.into_iter().flatten()).chain(unread).collect::<Vec<_>>().join(" ")
}

fn expected(family: Family) -> Bootstrap {
    Bootstrap {
        family,
        labels: [("role".into(), "ci".into()), ("example.com/team".into(), "a".into())].into(),
        taints: vec!["ci=true:NoSchedule".into()],
        max_pods: Some(58),
        ..Bootstrap::default()
    }
}

const SCRIPT: &str = "#!/bin/bash\nTOKEN=secret\n# --node-labels=old=1\n/etc/eks/bootstrap.sh prod \\\n  \
    --kubelet-extra-args '--node-labels=role=ci,example.com/team=a --max-pods 58 \
    --register-with-taints=ci=true:NoSchedule'\n";
