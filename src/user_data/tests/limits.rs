//! Texts that could crash a parser, or take time or memory out of all proportion.

use super::{base64, gzip, refusal, told};
use crate::user_data::{
    Limit, Reader,
    budget::{Budget, MAX_STEPS},
};

const START: &str = "kubelet --register-with-taints=ci:NoSchedule";

fn script(body: &str) -> String {
    format!("#!/bin/bash\n{body}\n{START}")
}

fn numbered(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn steps(text: &str) -> usize {
    let mut reader = Reader::on(Budget::of_steps(MAX_STEPS));
    assert_eq!(
        reader.read(&base64(text)).map(|found| found.taints),
        Ok(vec!["ci:NoSchedule".to_owned()]),
        "{text:.80}"
    );
    MAX_STEPS - reader.budget.steps_left()
}

#[test]
fn any_character_may_stand_where_the_grammar_looks_for_a_digit() {
    for character in ['\u{f0000}', '\u{10ffff}', '\u{e000}', '\u{100}', 'é'] {
        for start in ["{", "{1", "{1..", "{1..2"] {
            assert_eq!(told(script(&format!("echo {start}{character}"))), "ci:NoSchedule", "{start}{character}");
        }
    }
    assert_eq!(
        told("#!/bin/sh\nA='é ü'; [ \"$A\" = é\\ ü ] && kubelet --max-pods=5 || kubelet --max-pods=6"),
        "pods(5)"
    );
}

#[test]
fn a_long_flat_script_is_read_in_linear_steps() {
    let shifts = |count: usize| format!("f() {{\n{}}}\nf{}", "shift\n".repeat(count), " a".repeat(count));
    let chain = |count: usize| numbered(count, |number| format!("step{number} && ")) + "true";
    let logged = |count: usize| numbered(count, |number| format!("step{number} >/dev/null 2>&1 || ")) + "true";
    let choices = |count: usize| format!("if a; then b\n{}fi", "elif c; then d\n".repeat(count));
    let scripts: [(&dyn Fn(usize) -> String, usize); 4] =
        [(&shifts, 8_000), (&chain, 700), (&logged, 700), (&choices, 700)];
    for (make, count) in scripts {
        let [half, whole] = [count / 2, count].map(|count| steps(&script(&make(count))));
        assert!(whole < half * 21 / 10, "{half} and {whole} steps for {:.40}", make(1));
    }
}

#[test]
fn a_long_chain_keeps_its_meaning() {
    for link in ["step && ", "step >>/log 2>&1 && ", "step 2>&1 | tee /log && ", "false || "] {
        assert_eq!(told(format!("#!/bin/sh\n{}{START}", link.repeat(70))), "ci:NoSchedule", "{link}");
    }
    assert_eq!(told(format!("#!/bin/sh\n{}false && {START}", "true && ".repeat(70))), "");
    assert_eq!(told("#!/bin/sh\ntrue && echo 'maxPods: 5' 2>/log | tee /c && kubelet --config=/c"), "pods(5)");
    assert_eq!(
        told("#!/bin/sh\nf() { shift 2; shift; kubelet --max-pods=$1 --pods-per-core=$#; }; f 1 2 3 4 5"),
        "pods(4) per-core(2)"
    );
}

#[test]
fn a_function_that_calls_itself_is_a_loop() {
    for retry in [
        r#"retry() { "$@" || { sleep 1; retry "$@"; }; }; retry curl -f a"#,
        r#"retry() { local n=$1; shift; "$@" && return; [ $n -gt 0 ] || exit 1; retry $((n - 1)) "$@"; }; retry 5 a"#,
        "wait_for() { ping a || again; }; again() { tries=$((tries + 1)); wait_for; }; wait_for",
    ] {
        assert_eq!(told(script(retry)), "ci:NoSchedule", "{retry}");
    }
    let after_the_inner_call = "#!/bin/sh\nN=5; f() { a || { f; N=6; }; }; f; kubelet --max-pods=$N";
    assert_eq!(told(after_the_inner_call), "?MaxPods");
    let known =
        "#!/bin/sh\nf() { [ $# -gt 0 ] || return; L=$L,$1=1; shift; f \"$@\"; }; f a b c d; kubelet --node-labels=$L";
    assert_eq!(told(known), "a=1 b=1 c=1 d=1");
}

#[test]
fn each_format_pays_from_the_budget_and_the_refusal_names_the_limit() {
    let toml = |body: &str| format!("[settings.kubernetes.node-taints]\n{body}");
    let yaml = |body: &str| format!("#cloud-config\n{body}");
    let aliases = numbered(9, |level| format!("a{}: &a{0} [{}]\n", level + 1, format!("*a{level},").repeat(9)));
    let (long, keys) = ("k".repeat(60_000), numbered(4_000, |number| format!("k{number}: 1,")));
    let drop_ins = numbered(100, |number| format!(r#"{{"name": "{number}"}},"#));
    let windows = format!("<powershell>\n$a='{}'\n{}", "a,".repeat(2_000), "b -KubeletExtraArgs $a\n".repeat(500));
    for (text, limit) in [
        (toml(&format!("{long} = [{}]", "'a',".repeat(3_000))), Limit::Bytes),
        (toml(&format!("{}b=1{}", format!("{}a={{", "a.".repeat(78)).repeat(78), "}".repeat(78))), Limit::Depth),
        (toml(&numbered(500, |number| format!("k{number}{}=1\n", ".a".repeat(70)))), Limit::Steps),
        (yaml(&format!("a0: &a0 x\n{aliases}")), Limit::Steps),
        (yaml(&format!("a: &a {long}\nb: [{}]", "*a,".repeat(100))), Limit::Bytes),
        (yaml(&"- ".repeat(100)), Limit::Depth),
        (yaml(&format!("{}{{{keys}}}{}", "{<<: ".repeat(60), "}".repeat(60))), Limit::Steps),
        (
            format!(
                r#"{{"ignition": {{}}, "systemd": {{"units": [{{"name": "{long}", "dropins": [{drop_ins}{{}}]}}]}}}}"#
            ),
            Limit::Bytes,
        ),
        (format!(r#"{{"ignition": [{}1]}}"#, r#"{"a":1},"#.repeat(50_000)), Limit::Steps),
        (format!("Content-Type: text/plain\nMerge-Type: {}\n\n", "=? ".repeat(20_000)), Limit::Steps),
        (
            numbered(17, |number| format!("Content-Type: multipart/mixed; BOUNDARY={number:02}\n\n--{number:02}\n")),
            Limit::Boundaries,
        ),
        (windows, Limit::Steps),
        (script(&"a|".repeat(8_000)), Limit::Steps),
        (script(&"`<a`>a ".repeat(600)), Limit::Steps),
        (script(&format!("read{}", numbered(3_000, |number| format!(" v{number}")))), Limit::Names),
        (
            script(&format!("kubelet --node-labels={}", numbered(300, |number| format!("k{number}=1,")))),
            Limit::Settings,
        ),
    ] {
        assert_eq!(refusal(gzip(&text)), Some(limit), "{text:.80}");
    }
    assert_eq!(refusal(gzip("").repeat(50_000)), Some(Limit::Steps));
}

#[test]
fn work_on_a_large_value_is_paid_for_each_time() {
    let large = "a".repeat(100_000);
    let formula = "echo 'spec: {kubelet: {maxPodsExpression: (1 + 2) * 3}}' >/c";
    for (before, repeated) in [
        (format!("A={large}"), ": ${A:+}"),
        (format!("A={large}"), "A=b true"),
        (format!("echo {large} >/a"), "sed -i 2d /a"),
        (format!("echo {large} >/a"), "echo >>/a"),
        (format!("k3s agent --{large}"), "systemctl restart k3s"),
        (formula.to_owned(), "nodeadm init -c file:///c"),
    ] {
        let text = script(&format!("{before}\n{}", format!("{repeated}\n").repeat(1_000)));
        assert_eq!(refusal(text), Some(Limit::Steps), "{repeated}");
    }
}

#[test]
fn text_that_the_lexer_goes_over_again_and_again_is_paid_for() {
    let line = format!("{}a|\0\0\0!/bin/sh\n", "\0".repeat(105));
    assert_eq!(refusal(format!("#!/bin/sh\n{}", line.repeat(137))), Some(Limit::Steps));
}

#[test]
fn a_directory_that_keeps_growing_becomes_unknown() {
    let written_below = |depth: usize| {
        let (descents, directory) = ("cd aaaaaaaaa\n".repeat(depth), "/aaaaaaaaa".repeat(depth));
        told(format!("#!/bin/sh\n{descents}echo 'maxPods: 5' >c\nkubelet --config={directory}/c"))
    };
    assert_eq!([20, 1_000].map(written_below), ["pods(5)", "?MaxPods"]);
}
