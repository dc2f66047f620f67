use std::io::Write;

use base64::Engine;

use crate::fleet::hardware::{Bootstrap, Family};

fn read(text: impl AsRef<[u8]>) -> Bootstrap {
    super::read(&base64::engine::general_purpose::STANDARD.encode(text))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(text.as_bytes()).unwrap();
    packer.finish().unwrap()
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
    assert_eq!(read(gzip(SCRIPT)), expected(Family::Al2));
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
    assert_eq!(super::read("not base64!"), Bootstrap::default());
    assert_eq!(read([0x1f, 0x8b, 0xff, 0xfe]), Bootstrap::default());
    assert_eq!(read("kubelet --max-pods=$(calculate) --node-labels=\"$LABELS\""), Bootstrap::default());
}

const MULTIPART: &str = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"//\"\n\n";
/// Only a YAML parser finds this limit, so it shows that the part was cut out cleanly.
const NODE_CONFIG: &str = "kind: NodeConfig\nspec:\n  kubelet:\n    config:\n      maxPods: 58\n";

#[test]
fn the_script_that_eks_puts_right_under_its_header_is_read() {
    let text = format!(
        "{MULTIPART}--//\nContent-Type: text/x-shellscript; charset=\"us-ascii\"\n#!/bin/bash\nset -ex\n\
        B64_CLUSTER_CA=Y2E=\nAPI_SERVER_URL=https://prod.example\n/etc/eks/bootstrap.sh prod --kubelet-extra-args \
        '--node-labels=role=ci --max-pods=20' --b64-cluster-ca $B64_CLUSTER_CA --use-max-pods false\n\n--//--"
    );
    let labels = [("role".into(), "ci".into())].into();
    assert_eq!(read(text), Bootstrap { family: Family::Al2, labels, taints: Vec::new(), max_pods: Some(20) });
}

#[test]
fn a_part_is_found_in_a_document_that_bends_the_rules() {
    let part = format!("--//\nContent-Type: application/node.eks.aws\n\n{NODE_CONFIG}");
    let indented_script = "--//\nContent-Type: text/x-shellscript\nif true; then\n  echo hi\nfi\n";
    for text in [
        format!("{MULTIPART}{part}"),
        format!("\n{MULTIPART}{part}--//--"),
        format!("#cloud-config\n{MULTIPART}{part}--//--"),
        format!("{}\n{part}--//--", MULTIPART.trim_end()),
        format!("Content-Type: multipart/mixed;\n boundary=//\n\n{part}--//--"),
        format!("{MULTIPART}{indented_script}{part}--//--"),
        format!("{MULTIPART}{indented_script}--//--\n{part}--//--"),
        format!("{MULTIPART}--//\n\n{NODE_CONFIG}--//--"),
        format!("{MULTIPART}--// \n  Content-Type: application/node.eks.aws\n\n{NODE_CONFIG}--//--"),
        format!("{MULTIPART}{part}--//--").replace('\n', "\r\n"),
    ] {
        assert_eq!(read(&text).max_pods, Some(58), "{text}");
    }
}

#[test]
fn a_part_may_be_in_base64_and_gzipped() {
    for bytes in [NODE_CONFIG.into(), gzip(NODE_CONFIG)] {
        let body = base64::engine::general_purpose::STANDARD.encode(bytes);
        let text = format!("{MULTIPART}--//\nContent-Transfer-Encoding: base64\n\n{body}\n--//--\n");
        assert_eq!(read(text).max_pods, Some(58));
    }
}

#[test]
fn nested_documents_are_read_and_no_depth_overflows_the_stack() {
    let nested = |depth: usize, innermost: &str| {
        let level = |number| format!("Content-Type: multipart/mixed; boundary={number:05}\n\n--{number:05}\n");
        let levels: Vec<String> = (0..depth).map(level).collect();
        gzip(&format!("{}Content-Type: text/plain\n\n{innermost}", levels.concat()))
    };
    assert_eq!(read(nested(3, NODE_CONFIG)).max_pods, Some(58));
    for depth in [3, 99, 254, 10_000] {
        assert_eq!(read(nested(depth, SCRIPT)), expected(Family::Al2), "{depth}");
    }
}
