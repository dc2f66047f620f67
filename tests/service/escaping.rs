//! Text from AWS or a server cannot forge a line of a command's output, or drive the terminal.

use axum::{Router, http::StatusCode};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{
    aws_mock::AwsMock,
    fleet::{DISCOVER, NO_CAPACITY, fixture, group, provider_id, tagged},
    process::{Finished, NO_AWS, Served, run},
};

const HOSTILE: &str = "a\u{9b}2J\nforged";
const ESCAPED: &str = r"a\u009b2J\u000aforged";

fn assert_escaped(args: &[&str], Finished { stdout, stderr, .. }: &Finished) {
    let printed = format!("{stdout}{stderr}");
    assert!(!printed.contains('\u{9b}') && !printed.contains("\nforged"), "{args:?}: {printed:?}");
    let shown = if args.contains(&"-o=json") { r"a\u009b2J\nforged" } else { ESCAPED };
    assert!(printed.contains(shown), "{args:?}: {printed}");
}

#[tokio::test]
async fn what_aws_refuses_with_is_escaped_by_each_command() {
    let aws = AwsMock::start(fixture([]), None).await;
    aws.knobs().denial = Some(HOSTILE.into());
    let (directory, node) = (tempfile::tempdir().unwrap(), provider_id("web", 0));
    let out = format!("--out={}", directory.path().display());
    for args in [
        &["groups", DISCOVER][..],
        &["template", "web", DISCOVER],
        &["explain", &node, DISCOVER],
        &["doctor", DISCOVER],
        &["doctor", DISCOVER, "-o=json"],
        &["record", DISCOVER, &out],
        &["instance-types"],
    ] {
        assert_escaped(args, &run(&aws.url, args).await);
    }
}

#[tokio::test]
async fn names_and_messages_are_escaped_in_tables_and_in_json_which_keeps_its_meaning() {
    let bad_tag = ("k8s.io/cluster-autoscaler/node-template/label/a", "b c");
    let mut fleet = fixture([tagged(group(HOSTILE, 2, 1), &[bad_tag])]);
    fleet.launch_failures.insert(HOSTILE.into(), format!("{NO_CAPACITY} {HOSTILE}"));
    let aws = AwsMock::start(fleet, None).await;
    let (service, node) = (Served::start(&aws.url, &[DISCOVER]).await.ready().await, provider_id(HOSTILE, 0));
    for format in ["-o=table", "-o=json"] {
        for args in [&["groups", format][..], &["explain", &node, format], &["history", format]] {
            assert_escaped(args, &service.ask(args).await);
        }
        for args in [["groups", DISCOVER, format], ["doctor", DISCOVER, format]] {
            assert_escaped(&args, &run(&aws.url, &args).await);
        }
    }
    let rows: Value = serde_json::from_str(&service.ask(&["groups", "-o=json"]).await.stdout).unwrap();
    assert_eq!(rows[0]["name"], HOSTILE);
    let table = service.ask(&["groups"]).await.stdout;
    assert!(table.lines().nth(1).unwrap().starts_with(ESCAPED) && table.contains("\n\ntotal cost"), "{table}");
}

#[tokio::test]
async fn a_servers_refusal_is_escaped() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("--server={}", listener.local_addr().unwrap());
    let routes = Router::new().fallback(async || (StatusCode::BAD_REQUEST, HOSTILE));
    let _serving = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future()));
    let refused = run(NO_AWS, &["groups", &server]).await;
    assert_eq!(refused.stderr, format!("error: {ESCAPED}\n"));
}

#[tokio::test]
async fn helm_values_escapes_as_yaml_does() {
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, "autoDiscovery: {clusterName: \"a\\u009b2J\\nforged\"}\n").unwrap();
    let made = run(NO_AWS, &["helm-values", "--image=a", &format!("--values={}", values.path().display())]).await;
    assert!(made.code == 0 && made.stdout.contains("forged"), "{}", made.stderr);
    assert!(!made.stdout.contains('\u{9b}') && !made.stdout.contains("\nforged"), "{}", made.stdout);
}
