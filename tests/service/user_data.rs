//! One group's user data holds up no other group.

use std::sync::Arc;

use asg_provider::testkit::{
    model::{finding::Code, group::Group},
    sim::Sim,
    user_data::UserData,
};

use crate::{
    harness::{Harness, settings},
    link::Link,
    support::{
        aws_mock::AwsMock,
        eventually,
        fleet::{DISCOVER, group, launch_entry, template, with_own_templates},
        process::{Served, run},
        user_data::{branching_script, encoded, plain_script, with_ids},
    },
};

fn submit(user_data: &UserData, group: &str, script: &str) {
    user_data.submit(&template(group), &launch_entry(group, "m5.large").spec, &encoded(script));
}

async fn start(user_data: &Arc<UserData>, groups: impl IntoIterator<Item = Group>) -> Harness {
    let sim = Sim::new(with_own_templates(groups, "$Latest"), None);
    Harness::with_user_data(Link::new(&sim), settings(), Arc::clone(user_data)).synced().await
}

async fn taints(service: &Harness, group: &str) -> Vec<String> {
    service.template(group).await.unwrap().spec.unwrap().taints.into_iter().map(|taint| taint.key).collect()
}

#[tokio::test(start_paused = true)]
async fn at_start_a_slow_text_holds_up_only_its_own_template() {
    let (user_data, began) = (Arc::<UserData>::default(), tokio::time::Instant::now());
    let slow_lane = user_data.hold_slow_lane().await;
    submit(&user_data, "slow", &branching_script("slow"));
    submit(&user_data, "busy", &branching_script("busy"));
    submit(&user_data, "plain", &plain_script("plain"));
    let groups = [group("slow", 0, 0), group("busy", 1, 1), group("plain", 0, 0), group("bare", 0, 0)];
    let service = start(&user_data, groups).await;
    assert_eq!(began.elapsed().as_millis(), 0);
    assert_eq!(service.names().await, ["bare", "busy", "plain"]);
    assert_eq!(taints(&service, "plain").await, ["plain"]);
    for name in ["bare", "busy", "plain"] {
        assert_eq!(service.increase(name, 1).await, Ok(()), "{name}");
    }

    drop(slow_lane);
    service.pass(1).await;
    assert_eq!([taints(&service, "slow").await, taints(&service, "busy").await], [["slow"], ["busy"]]);
}

#[tokio::test(start_paused = true)]
async fn the_last_template_is_served_while_a_new_text_is_read() {
    let user_data = Arc::<UserData>::default();
    submit(&user_data, "web", &plain_script("old"));
    let service = start(&user_data, [group("web", 0, 0)]).await;
    let slow_lane = user_data.hold_slow_lane().await;
    submit(&user_data, "web", &branching_script("new"));
    service.pass(40).await;
    assert_eq!(taints(&service, "web").await, ["old"]);
    drop(slow_lane);
    service.pass(1).await;
    assert_eq!(taints(&service, "web").await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_text_is_read_once_for_all_specs_and_renewals_and_is_forgotten_with_the_last() {
    let user_data = UserData::default();
    let is_read = |group: &str| user_data.reading_of(&template(group)).unwrap().spec().is_some();
    submit(&user_data, "web", &plain_script("a"));
    assert!(!is_read("web"), "it is not read on the caller's thread");
    user_data.reading_of(&template("web")).unwrap().until_read().await;
    for group in ["web", "batch"] {
        submit(&user_data, group, &plain_script("a"));
        assert!(is_read(group));
    }
    for group in ["web", "batch"] {
        submit(&user_data, group, "");
        assert!(user_data.reading_of(&template(group)).is_none());
    }
    // The cache frees what it has dropped as it is used.
    for number in 0..5_000 {
        submit(&user_data, "other", &number.to_string());
    }
    submit(&user_data, "web", &plain_script("a"));
    assert!(!is_read("web"));
}

#[tokio::test(start_paused = true)]
async fn the_finding_names_the_limit_that_was_hit() {
    // Without a thread's large stack, the parser would overflow on this.
    let deep_toml = format!("[settings{}]\n{}b=1{}", ".a".repeat(78), "a.a.a.a={".repeat(78), "}".repeat(78));
    let endless = format!("{}true{}", "for a in 1 2 3 4; do ".repeat(16), "; done".repeat(16));
    let scripts =
        [("deep", "f() { f; }; f"), ("endless", &endless), ("large", &"#".repeat(3 << 20)), ("toml", &deep_toml)];
    let user_data = Arc::<UserData>::default();
    for (name, script) in scripts {
        submit(&user_data, name, script);
    }
    let service = start(&user_data, scripts.map(|(name, _)| group(name, 0, 0))).await;
    service.pass(1).await;
    let findings = service.inventory.findings.current().into_iter().map(|notice| notice.finding);
    let causes: Vec<String> = findings.filter(|one| one.code == Code::UserDataUnread).map(|one| one.cause).collect();
    let limits = [
        "nests or recurses more than 64 deep",
        "takes more than 300000 steps to read",
        "unpacks or expands to more than 2 MiB",
    ];
    assert_eq!(causes, limits.map(|limit| format!("its user data {limit}; the template is made without it")));
    assert_eq!(service.names().await.len(), 4);
}

#[tokio::test]
async fn the_service_the_commands_and_a_recording_all_get_what_a_slow_text_states() {
    let aws = AwsMock::start(with_ids(with_own_templates([group("web", 0, 0)], "$Latest")), None).await;
    aws.knobs().user_data = Arc::new([("web".to_owned(), encoded(&branching_script("slow")))].into());
    let service = Served::start(&aws.url, &[DISCOVER]).await.ready().await;
    eventually("it is read", async || service.ask(&["template", "web"]).await.stdout.contains("slow:NoSchedule")).await;

    let out = tempfile::tempdir().unwrap();
    assert_eq!(run(&aws.url, &["record", DISCOVER, &format!("--out={}", out.path().display())]).await.code, 0);
    for source in [DISCOVER, &format!("--simulate={}", out.path().display())] {
        let shown = run(&aws.url, &["template", "web", source]).await;
        assert!(shown.stdout.contains("slow:NoSchedule"), "{source}: {}{}", shown.stdout, shown.stderr);
    }
}
