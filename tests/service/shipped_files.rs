//! The IAM policy, the alerts and the reference must agree with the code.

use std::{collections::BTreeSet, fmt::Write, time::Duration};

use asg_provider::testkit::{cli::Cli, ports::operation::Operation, telemetry::metrics::Metrics, template::options};
use clap::CommandFactory;
use serde_json::Value;

use crate::{
    harness::Harness,
    support::{fleet::group, repo_path},
};

fn read(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).unwrap()
}

/// Every `client.some_operation(` in the AWS room, as an IAM action.
fn actions_in_the_code() -> BTreeSet<String> {
    let files = std::fs::read_dir(repo_path("src/aws"))
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    let code: String = files.collect::<String>().split_whitespace().collect();
    // AWS checks these in our name, for LaunchInstances.
    let mut actions =
        BTreeSet::from(["ec2:CreateFleet", "ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"].map(str::to_owned));
    for (service, client) in [
        ("autoscaling", "self.autoscaling."),
        ("ec2", "self.ec2."),
        ("eks", "self.eks."),
        ("pricing", "=pricing."),
        ("arc-zonal-shift", "self.shifts."),
        ("sqs", "self.sqs."),
    ] {
        for call in code.split(client).skip(1) {
            // A batch needs the single call's action.
            let words = call.split('(').next().unwrap().trim_end_matches("_batch").split('_');
            actions
                .insert(words.fold(format!("{service}:"), |name, word| name + &word[..1].to_uppercase() + &word[1..]));
        }
    }
    actions
}

#[test]
fn the_iam_policy_allows_exactly_the_calls_that_the_code_makes() {
    let policies = ["deploy/iam-policy.json", "deploy/iam-policy-split-zones.json", "deploy/iam-policy-draining.json"]
        .map(|path| serde_json::from_str::<Value>(&read(path)).unwrap());
    let statements = policies.iter().flat_map(|policy| policy["Statement"].as_array().unwrap());
    let actions = statements.flat_map(|statement| statement["Action"].as_array().unwrap());
    assert_eq!(
        actions.map(|action| action.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>(),
        actions_in_the_code()
    );
}

async fn metrics_table() -> String {
    let (service, metrics) = (Harness::of([group("web", 0, 0)]).await, Metrics::default());
    metrics.aws.observe(Operation::DescribeGroups, "", Duration::ZERO, 0.0);
    let _ = (metrics.rpc("", ""), metrics.lookups(""));
    let _ = (metrics.tracked.get_or_create(&[("", "")]).get(), metrics.node_patches.get_or_create(&[("", "")]).get());
    let _ = metrics.queue_messages.get_or_create(&[("", "")]).get();
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry(&service.inventory)).unwrap();

    let described = |prefix| text.lines().filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '));
    let mut table = "| Metric | Type | Meaning |\n|---|---|---|\n".to_owned();
    for ((name, help), (_, kind)) in described("# HELP ").zip(described("# TYPE ")) {
        writeln!(table, "| `{name}{}` | {kind} | {help} |", if kind == "counter" { "_total" } else { "" }).unwrap();
    }
    table
}

fn flags_table() -> String {
    let cli = Cli::command();
    let mut rows: Vec<(String, Vec<&str>)> = Vec::new();
    for command in cli.get_subcommands() {
        for arg in command.get_arguments().filter(|arg| arg.get_long().is_some()) {
            let choices: Vec<String> =
                arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let (value, default) = match (arg.get_value_names().unwrap()[0].as_str(), arg.get_default_values()) {
                ("BOOL", _) => (String::new(), String::new()),
                (name, defaults) => (
                    format!("={}", if choices.is_empty() { name.to_owned() } else { choices.join("\\|") }),
                    defaults.first().map(|default| format!("`{}`", default.display())).unwrap_or_default(),
                ),
            };
            let row = format!("| `--{}{value}` | {default} | {} |", arg.get_long().unwrap(), arg.get_help().unwrap());
            match rows.iter_mut().find(|(known, _)| *known == row) {
                Some((_, commands)) => commands.push(command.get_name()),
                None => rows.push((row, vec![command.get_name()])),
            }
        }
    }
    let header = "| Flag | Default | Meaning | Commands |\n|---|---|---|---|\n".to_owned();
    rows.iter().fold(header, |table, (row, commands)| table + row + " " + &commands.join(", ") + " |\n")
}

#[tokio::test(start_paused = true)]
async fn the_reference_is_current() {
    let written = read("docs/reference.md");
    let mut current = written.clone();
    let config = format!("```yaml\n{}```\n", read("fixtures/config.yaml"));
    for (name, content) in [("flags", flags_table()), ("config", config), ("metrics", metrics_table().await)] {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = current.find(&marker).unwrap() + marker.len();
        current.replace_range(start..start + current[start..].find("<!-- end -->").unwrap(), &content);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repo_path("docs/reference.md"), &current).unwrap();
    } else {
        assert!(written == current, "docs/reference.md is out of date: run UPDATE_DOCS=1 cargo test");
    }
    for option in options::NAMES {
        assert!(current.contains(option), "{option} is not documented");
    }
}

#[tokio::test(start_paused = true)]
async fn alerts_and_the_dashboard_use_only_metrics_that_exist() {
    let (alerts, table) = (read("deploy/alerts.yaml") + &read("deploy/dashboard.json"), metrics_table().await);
    let words = alerts.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    let used: Vec<&str> =
        words.filter(|word| word.starts_with("asg_provider_") || word.starts_with("cluster_autoscaler_")).collect();
    assert_eq!(
        used.len(),
        ["expr:", "\"expr\":", "label_values("].map(|mark| alerts.matches(mark).count()).iter().sum::<usize>()
    );
    for name in used {
        assert!(table.contains(&format!("`{}`", name.trim_end_matches("_count"))), "{name}");
    }
}

#[test]
fn the_iam_policies_allow_writes_only_to_one_clusters_groups() {
    let policies = ["iam-policy", "iam-policy-split-zones", "iam-policy-draining"]
        .map(|name| read(&format!("deploy/{name}.json")));
    for policy in policies.map(|text| serde_json::from_str::<Value>(&text).unwrap()) {
        for statement in policy["Statement"].as_array().unwrap() {
            let mut actions = statement["Action"].as_array().unwrap().iter().map(|action| action.as_str().unwrap());
            let writes = actions.any(|action| action.starts_with("autoscaling:") && !action.contains(":Describe"));
            let scope = &statement["Condition"]["Null"]["aws:ResourceTag/k8s.io/cluster-autoscaler/my-cluster"];
            assert_eq!(scope == "false", writes, "{statement}");
        }
    }
}
