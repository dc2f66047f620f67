//! Picks the kubelet's settings out of user data, where it states them plainly.
//!
//! User data often holds secrets. Nothing here logs it or puts it in an error,
//! and only labels, taints and the pod limit are kept.

use std::{collections::BTreeMap, io::Read};

use base64::Engine;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{hardware::Family, is_default};

/// EC2 allows 16 KiB, which gzip could blow up to 16 MiB.
const MAX_UNPACKED_BYTES: u64 = 1 << 20;

const EKSCTL_VARIABLES: [(&str, &str); 3] =
    [("NODE_LABELS=", "--node-labels"), ("NODE_TAINTS=", "--register-with-taints"), ("MAX_PODS=", "--max-pods")];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Bootstrap {
    #[serde(skip_serializing_if = "is_default")]
    pub family: Family,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// As `key=value:Effect`.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_pods: Option<u32>,
}

impl Bootstrap {
    /// Takes user data as AWS returns it: base64, perhaps of gzip.
    pub fn from_user_data(encoded: &str) -> Self {
        let mut found = Self::default();
        for part in mime_parts(&decode(encoded)) {
            if !found.read_nodeadm(&part) && !found.read_bottlerocket(&part) {
                found.read_script(&part);
            }
        }
        found
    }

    fn read_nodeadm(&mut self, yaml: &str) -> bool {
        let mut documents = serde_saphyr::from_multiple::<Value>(yaml).unwrap_or_default();
        documents.retain(|document| document["kind"] == "NodeConfig");
        for document in &documents {
            self.family = Family::Al2023;
            let kubelet = &document["spec"]["kubelet"];
            self.max_pods = as_count(&kubelet["config"]["maxPods"]).or(self.max_pods);
            for taint in elements(&kubelet["config"]["registerWithTaints"]) {
                let field = |name: &str| taint[name].as_str().unwrap_or_default();
                self.taints.push(format!("{}={}:{}", field("key"), field("value"), field("effect")));
            }
            let flags: Vec<&str> = elements(&kubelet["flags"]).filter_map(Value::as_str).collect();
            self.read_flags(&flags.join(" "));
        }
        !documents.is_empty()
    }

    fn read_bottlerocket(&mut self, text: &str) -> bool {
        let Ok(document) = toml::from_str::<Value>(text) else { return false };
        let Some(settings) = document.get("settings") else { return false };
        let kubernetes = &settings["kubernetes"];
        self.family = Family::Bottlerocket;
        self.max_pods = as_count(&kubernetes["max-pods"]);
        for (key, value) in kubernetes["node-labels"].as_object().into_iter().flatten() {
            self.labels.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
        }
        for (key, value) in kubernetes["node-taints"].as_object().into_iter().flatten() {
            let values = elements(value).chain([value]).filter_map(Value::as_str);
            self.taints.extend(values.map(|value| format!("{key}={value}")));
        }
        true
    }

    fn read_script(&mut self, script: &str) {
        // eksctl writes the kubelet's flags into a file of variables.
        let is_eksctl = script.contains("/etc/eksctl/kubelet.env");
        for line in script.replace("\\\n", " ").replace("`\n", " ").lines() {
            let code = line.split(" #").next().unwrap_or(line).trim();
            if code.starts_with('#') {
                continue;
            }
            if code.contains("Start-EKSBootstrap") {
                self.family = Family::Windows;
            } else if code.contains("/etc/eks/bootstrap.sh") {
                self.family = Family::Al2;
            } else if code.contains("node.eks.aws/") {
                self.family = Family::Al2023;
            }
            for (variable, flag) in EKSCTL_VARIABLES.into_iter().filter(|_| is_eksctl) {
                if let Some(value) = code.strip_prefix(variable) {
                    self.read_flags(&format!("{flag}={value}"));
                }
            }
            self.read_flags(code);
        }
    }

    fn read_flags(&mut self, line: &str) {
        for label in flag_items(line, "--node-labels") {
            let (key, value) = label.split_once('=').unwrap_or((label, ""));
            self.labels.insert(key.to_owned(), value.to_owned());
        }
        self.taints.extend(flag_items(line, "--register-with-taints").map(str::to_owned));
        let max_pods = flag_items(line, "--max-pods").filter_map(|count| count.parse().ok()).last();
        self.max_pods = max_pods.or(self.max_pods);
    }
}

fn decode(encoded: &str) -> String {
    let compact: String = encoded.split_whitespace().collect();
    let mut bytes = base64::engine::general_purpose::STANDARD.decode(compact).unwrap_or_default();
    let mut unpacked = Vec::new();
    if flate2::read::GzDecoder::new(&bytes[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked).is_ok() {
        bytes = unpacked;
    }
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// The bodies of a MIME multipart document, or else the text itself.
fn mime_parts(text: &str) -> Vec<String> {
    let (head, _) = text.split_once("\n\n").unwrap_or_default();
    let boundary = head.split_once("boundary=").and_then(|(_, rest)| rest.split(['\n', ';']).next());
    let Some(boundary) = boundary else { return vec![text.to_owned()] };
    text.split(&format!("\n--{}", boundary.trim().trim_matches('"')))
        .skip(1)
        .filter_map(|part| part.split_once("\n\n"))
        .map(|(headers, body)| if headers.contains("base64") { decode(body) } else { body.to_owned() })
        .collect()
}

/// The comma-separated items of each `flag=...` or `flag ...`, less those that a shell would compute.
fn flag_items<'a>(line: &'a str, flag: &'a str) -> impl Iterator<Item = &'a str> {
    const QUOTING: [char; 4] = ['"', '\'', '\\', ';'];
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./=:".contains(c);
    line.split(flag)
        .skip(1)
        .filter_map(|rest| rest.strip_prefix(['=', ' ']))
        .filter_map(|rest| rest.split_whitespace().next())
        .flat_map(|list| list.split(','))
        .map(|item| item.trim_start_matches(QUOTING).trim_end_matches(|c| c == '/' || QUOTING.contains(&c)))
        .filter(move |item| !item.is_empty() && !item.starts_with('-') && item.chars().all(is_plain))
}

fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn as_count(value: &Value) -> Option<u32> {
    u32::try_from(value.as_u64()?).ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn read(text: impl AsRef<[u8]>) -> Bootstrap {
        Bootstrap::from_user_data(&base64::engine::general_purpose::STANDARD.encode(text))
    }

    fn expected(family: Family) -> Bootstrap {
        Bootstrap {
            family,
            labels: [("role".into(), "ci".into()), ("example.com/team".into(), "a".into())].into(),
            taints: vec!["ci=true:NoSchedule".into()],
            max_pods: Some(58),
        }
    }

    const SCRIPT: &str = "#!/bin/bash\nTOKEN=secret\n# --node-labels=old=1\n/etc/eks/bootstrap.sh prod \\\n  \
        --kubelet-extra-args '--node-labels=role=ci,id=$ID,example.com/team=a --max-pods 58 \
        --register-with-taints=ci=true:NoSchedule'\n";

    #[test]
    fn bootstrap_arguments_are_read_but_not_comments_or_variables() {
        assert_eq!(read(SCRIPT), expected(Family::Al2));
        assert_eq!(read(SCRIPT.replace('\n', "\r\n")), expected(Family::Al2));
    }

    #[test]
    fn gzipped_user_data_reads_the_same() {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(SCRIPT.as_bytes()).unwrap();
        assert_eq!(read(packer.finish().unwrap()), expected(Family::Al2));
    }

    #[test]
    fn nodeadm_is_read_from_a_mime_document() {
        let text = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n--//\n\
            Content-Type: application/node.eks.aws\n\n---\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\n\
            spec:\n  kubelet:\n    config:\n      maxPods: 58\n      registerWithTaints:\n      \
            - {key: ci, value: \"true\", effect: NoSchedule}\n    flags:\n    \
            - \"--node-labels=role=ci,example.com/team=a\"\n\n--//\nContent-Type: text/x-shellscript\n\necho hi\n--//--\n";
        assert_eq!(read(text), expected(Family::Al2023));
    }

    #[test]
    fn settings_that_a_script_writes_into_a_file_are_read() {
        let flags = "--node-labels=role=ci,example.com/team=a --register-with-taints=ci=true:NoSchedule";
        let heredoc = format!(
            "#!/bin/bash\ncat >c <<EOF\napiVersion: node.eks.aws/v1alpha1\nspec: {{kubelet: {{flags: [\n\"{flags}\"\n]}}}}\nEOF\n\
            sed -i 's/$/ --max-pods=58\"/' kubelet"
        );
        assert_eq!(read(heredoc), expected(Family::Al2023));
        let eksctl = "#cloud-config\nwrite_files:\n- content: |-\n    MAX_PODS=58\n    NODE_LABELS=role=ci,example.com/team=a\n    \
            NODE_TAINTS=ci=true:NoSchedule\n  path: /etc/eksctl/kubelet.env\n";
        assert_eq!(read(eksctl), expected(Family::Unknown));
    }

    #[test]
    fn bottlerocket_settings_are_read() {
        let text = "[settings.kubernetes]\nmax-pods = 58\n[settings.kubernetes.node-labels]\nrole = \"ci\"\n\
            \"example.com/team\" = \"a\"\n[settings.kubernetes.node-taints]\nci = [\"true:NoSchedule\"]\n";
        assert_eq!(read(text), expected(Family::Bottlerocket));
        assert_eq!(read(text.replace("[\"true:NoSchedule\"]", "\"true:NoSchedule\"")), expected(Family::Bottlerocket));
    }

    #[test]
    fn unreadable_user_data_states_nothing() {
        assert_eq!(Bootstrap::from_user_data("not base64!"), Bootstrap::default());
        assert_eq!(read([0x1f, 0x8b, 0xff, 0xfe]), Bootstrap::default());
        assert_eq!(read("kubelet --max-pods=$(calculate) --node-labels=\"$LABELS\""), Bootstrap::default());
    }
}
