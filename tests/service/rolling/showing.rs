//! What is outdated, which needs no policy.

use std::sync::Arc;

use asg_provider::testkit::{
    console::page,
    model::{
        group::{Group, LaunchSource},
        hardware::{LaunchSpec, Placement},
        operation::Operation,
    },
};

use super::scene::{OUTDATED, web};
use crate::{
    draining::stage::{GROUP, Replica, Stage, id, pass},
    harness::seconds,
    support::{
        aws_mock::AwsMock,
        fleet::{DISCOVER, fixture, group, mixed, tagged, template},
        process::{BINARY, finish, isolated},
    },
};

fn differences(replica: &Replica) -> Vec<String> {
    replica.plan().iter().map(|row| row.differences.join("; ")).collect()
}

async fn after(group: Group, change: impl FnOnce(&Stage)) -> Vec<String> {
    let stage = Stage::with_a_policy(group, "").await;
    stage.sim.add_version(&template("nodes"), |_| {});
    change(&stage);
    differences(&stage.start().await)
}

fn edit(stage: &Stage, change: impl FnOnce(&mut LaunchSpec)) {
    stage.sim.add_version(&template("nodes"), change).unwrap();
}

#[tokio::test(start_paused = true)]
async fn with_no_policy_a_new_image_is_shown_and_nothing_is_done_and_a_revert_ends_it() {
    let mut stage = Stage::with_a_policy(web(2), "").await;
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    pass(100).await;
    let [row, _] = &replica.plan()[..] else { panic!("{:?}", replica.plan()) };
    assert_eq!((row.node.as_deref(), &*row.instance, &*row.reason), (Some(&*id(0)), &*id(0), "outdated"));
    assert!(row.differences == ["image ami-1, not ami-2"] && row.waits_for.contains("no policy"), "{row:?}");
    assert_eq!(
        (replica.gauge("asg_provider_group_outdated_nodes"), stage.story(), stage.has_no_marks()),
        (Some(2), String::new(), true)
    );
    assert!(stage.cluster.state().leases.is_empty());

    stage.publish("ami-1", None);
    pass(60).await;
    assert!(replica.plan().is_empty());
}

#[tokio::test(start_paused = true)]
async fn content_a_type_a_subnet_and_an_alias_are_compared() {
    assert_eq!(after(web(1), |_| {}).await, [""; 0], "only the version's number is new");
    let user_data = |spec: &mut LaunchSpec| spec.content.extend([("UserData".into(), "1".into())]);
    assert_eq!(after(web(1), |stage| edit(stage, user_data)).await, ["UserData"]);
    let larger = |spec: &mut LaunchSpec| spec.instance_type = Some("m5.xlarge".into());
    assert_eq!(after(web(1), |stage| edit(stage, larger)).await, ["type m5.large"]);
    assert_eq!(after(mixed(web(1), &[("m5.large", None)], 100), |stage| edit(stage, larger)).await, [""; 0]);
    assert_eq!(after(mixed(web(1), &[("m6i.large", None)], 100), |_| {}).await, ["type m5.large"]);

    let place = |stage: &Stage, image: &str| {
        stage
            .sim
            .catalog()
            .placements
            .insert(id(0), Placement { image: Some(image.into()), subnet: Some("subnet-1".into()), address: None });
    };
    assert_eq!(
        after(Group { subnets: vec!["subnet-2".into()], ..web(1) }, |stage| place(stage, "ami-1")).await,
        ["subnet subnet-1"]
    );
    let with_an_alias = |stage: &Stage| {
        stage.sim.catalog().image_aliases.insert("resolve:ssm:/image".into(), "ami-2".into());
        for entry in &mut stage.sim.catalog().launch_specs {
            (entry.spec.id, entry.spec.image) = ("nodes".into(), Some("resolve:ssm:/image".into()));
        }
        place(stage, "ami-0");
    };
    assert_eq!(after(web(1), with_an_alias).await, ["image ami-0, not ami-2"]);
    let denied = |stage: &Stage| {
        with_an_alias(stage);
        stage.sim.catalog().denied.insert(Operation::DescribeInstances.action().into());
    };
    assert_eq!(after(web(1), denied).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn unknown_is_never_outdated_and_nor_is_a_group_of_eks() {
    let from = |source: Option<LaunchSource>| {
        move |stage: &Stage| {
            stage.publish("ami-2", None);
            stage.in_aws(|group, _| group.now.group.instances[0].launched_from = source.map(Arc::new));
        }
    };
    assert_eq!(after(web(1), from(None)).await, [""; 0]);
    assert_eq!(
        after(web(1), from(Some(LaunchSource::Template { template: "deleted".into(), version: "1".into() }))).await,
        [""; 0]
    );
    assert_eq!(
        after(web(1), from(Some(LaunchSource::Configuration("old".into())))).await,
        ["launch configuration old"]
    );
    let of_eks = tagged(web(1), &[("eks:nodegroup-name", "web")]);
    assert_eq!(after(of_eks, |stage| drop(stage.publish("ami-2", None))).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_is_newer_than_our_read_of_the_template_is_not_outdated() {
    let mut stage = Stage::with_a_policy(web(1), OUTDATED).await;
    stage.settings.refresh_interval *= 20;
    stage.sim.add_version(&template("nodes"), |_| {});
    let replica = stage.start().await;
    stage.publish("ami-2", None);
    replica.service.increase(GROUP, 1).await.unwrap();
    stage.until(90, |_| !replica.plan().is_empty()).await;
    assert_eq!(differences(&replica), ["image ami-1, not ami-2"]);
}

#[tokio::test]
async fn the_command_reads_versions_and_refreshes_through_the_sdk() {
    let aws = AwsMock::start(fixture([web(1)]), None).await;
    aws.sim.add_version(&template("nodes"), |spec| {
        (spec.image, spec.volumes) = (Some("ami-2".into()), [("/dev/xvda".into(), 50)].into());
    });
    let plan = finish(isolated(BINARY, &aws.url).args(["plan", DISCOVER, "--output=json"])).await;
    let rows: serde_json::Value = serde_json::from_str(&plan.stdout).unwrap();
    assert_eq!(
        rows[0]["differences"],
        serde_json::json!(["image ami-1, not ami-2", "BlockDeviceMappings"]),
        "{}",
        plan.stderr
    );

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, OUTDATED).unwrap();
    let doctor = finish(
        isolated(BINARY, &aws.url).args(["doctor", DISCOVER, "--drain-nodes=false", "--config"]).arg(config.path()),
    )
    .await;
    assert!(
        doctor.stdout.contains("autoscaling:DescribeInstanceRefreshes")
            && aws.requests("DescribeInstanceRefreshes") == 1
    );
}

#[tokio::test(start_paused = true)]
async fn the_page_lists_a_group_with_due_nodes_first_and_an_empty_one_last() {
    let stage = Stage::with_a_policy(web(1), "").await;
    stage.sim.world().add(group("a-empty", 0, 0));
    stage.sim.world().add(tagged(group("b-current", 1, 1), &[("eks:nodegroup-name", "b")]));
    stage.publish("ami-2", None);
    let replica = stage.start().await;
    pass(60).await;
    let page = page::render(&replica.service.app.console(), None, seconds(1)).await;
    let table = page.split_once("<h2>Groups").unwrap().1;
    assert!([GROUP, "b-current", "a-empty"].map(|name| table.find(&format!(">{name}<")).unwrap()).is_sorted());
}
