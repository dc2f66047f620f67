//! The IAM policy, the alerts and the reference must agree with the code.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    time::Duration,
};

use asg_provider::testkit::{
    capabilities::{Feature, Need, iam, rbac},
    cli::Cli,
    model::operation::Operation,
    telemetry::metrics::Metrics,
    template::options,
};
use clap::CommandFactory;
use serde_json::{Value, json};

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
    let policies = [
        "deploy/iam-policy.json",
        "deploy/iam-policy-split-zones.json",
        "deploy/iam-policy-draining.json",
        "deploy/iam-policy-replacing.json",
    ]
    .map(|path| serde_json::from_str::<Value>(&read(path)).unwrap());
    let statements = policies.iter().flat_map(|policy| policy["Statement"].as_array().unwrap());
    let actions = statements.flat_map(|statement| statement["Action"].as_array().unwrap());
    assert_eq!(
        actions.map(|action| action.as_str().unwrap().to_owned()).collect::<BTreeSet<_>>(),
        actions_in_the_code()
    );
}

#[test]
fn the_capabilities_name_exactly_the_calls_that_the_code_makes() {
    let mut actions = actions_in_the_code();
    // EC2 checks it in our name. No policy file has it, as only the user knows the parameter.
    actions.insert("ssm:GetParameters".into());
    assert_eq!(iam::all().iter().map(|need| need.name.to_owned()).collect::<BTreeSet<_>>(), actions);
}

#[test]
fn the_rules_to_apply_by_hand_give_all_that_draining_needs() {
    let documents: Vec<Value> = serde_saphyr::from_multiple(&read("deploy/sidecar-draining-rbac.yaml")).unwrap();
    let granted: Vec<&Value> = documents.iter().filter_map(|object| object["rules"].as_array()).flatten().collect();
    for rule in rbac::ALL.iter().filter(|need| need.feature == Feature::Draining).flat_map(|need| need.rules()) {
        for verb in rule.verbs {
            let gives_it = |given: &&Value| {
                given["resources"] == json!([rule.resource])
                    && given["verbs"].as_array().unwrap().contains(&json!(verb))
            };
            assert!(granted.iter().any(gives_it), "{verb} {}", rule.resource);
        }
    }
}

/// One row for the needs that have the same feature and the same loss.
fn needs_table(first_column: &str, needs: impl IntoIterator<Item = Need>, words: impl Fn(Need) -> String) -> String {
    let mut rows: Vec<(Need, Vec<String>)> = Vec::new();
    for need in needs {
        match rows.iter_mut().find(|(first, _)| (first.feature, first.without) == (need.feature, need.without)) {
            Some((_, all)) => all.push(words(need)),
            None => rows.push((need, vec![words(need)])),
        }
    }
    let row = |(need, all): &(Need, Vec<String>)| {
        format!("| `{}` | {} | {} |\n", need.feature.name(), all.join(", "), need.without)
    };
    format!("| Feature | {first_column} | Without it |\n|---|---|---|\n") + &rows.iter().map(row).collect::<String>()
}

#[test]
fn the_permissions_page_and_the_terraform_modules_actions_are_current() {
    let action = |need: Need| {
        let is_built_in = iam::BUILT_IN_POLICY.iter().any(|operation| operation.action() == need.name);
        format!("`{}`{}", need.name, if is_built_in { "" } else { " †" })
    };
    let tables = [
        ("iam", needs_table("Actions", iam::all(), action)),
        ("rbac", needs_table("Rights", rbac::ALL, |need| rbac::in_words(need.rules()))),
    ];
    assert_current("docs/permissions.md", &with_generated("docs/permissions.md", tables));

    let mut actions: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for need in iam::all() {
        actions.entry(need.feature.name()).or_default().insert(need.name);
    }
    assert_current("deploy/terraform/actions.json", &format!("{:#}\n", json!(actions)));
}

fn with_generated(path: &str, parts: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let mut page = read(path);
    for (name, content) in parts {
        let marker = format!("<!-- generated: {name} -->\n");
        let start = page.find(&marker).unwrap() + marker.len();
        page.replace_range(start..start + page[start..].find("<!-- end -->").unwrap(), &content);
    }
    page
}

fn assert_current(path: &str, current: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repo_path(path), current).unwrap();
    }
    assert!(read(path) == current, "{path} is out of date: run UPDATE_DOCS=1 cargo test");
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
    let config = format!("```yaml\n{}```\n", read("fixtures/config.yaml"));
    let parts = [("flags", flags_table()), ("config", config), ("metrics", metrics_table().await)];
    let current = with_generated("docs/reference.md", parts);
    assert_current("docs/reference.md", &current);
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
    let queries = ["expr:", "\"expr\":", "label_values(", "  or "].map(|mark| alerts.matches(mark).count());
    assert_eq!(used.len(), queries.iter().sum::<usize>());
    for name in used {
        assert!(table.contains(&format!("`{}`", name.trim_end_matches("_count"))), "{name}");
    }
}

#[test]
fn the_iam_policies_allow_writes_only_to_one_clusters_groups() {
    let policies = ["iam-policy", "iam-policy-split-zones", "iam-policy-draining", "iam-policy-replacing"]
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
