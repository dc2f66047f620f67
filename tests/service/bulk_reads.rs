//! A large fleet's launch specs are read in bulk, through the real SDK.

use asg_provider::testkit::{
    model::{
        cloud_error::ErrorKind,
        group::{Group, LaunchSource},
        operation::Operation,
    },
    sim::{faults::Fault, fixture::Fixture},
};
use serde_json::Value;

use crate::support::{
    aws_mock::AwsMock,
    fleet::{DISCOVER, group, with_own_templates},
    process::run,
};

fn groups(count: usize) -> impl Iterator<Item = Group> {
    (0..count).map(|number| group(&format!("g{number:03}"), 0, 0))
}

async fn types(aws: &AwsMock) -> Vec<String> {
    let rows: Vec<Value> = serde_json::from_str(&run(&aws.url, &["groups", DISCOVER, "-o=json"]).await.stdout).unwrap();
    rows.iter().map(|row| row["instanceTypes"][0].as_str().unwrap_or_default().to_owned()).collect()
}

fn pin(fleet: &mut Fixture, place: usize, version: &str) -> LaunchSource {
    let source = LaunchSource::Template { template: fleet.groups[place].name.to_string(), version: version.into() };
    fleet.groups[place].launch = Some(source.clone());
    source
}

#[tokio::test]
async fn one_listing_serves_the_latest_versions_by_number_too_and_an_old_one_is_read_alone() {
    let mut fleet = with_own_templates(groups(250), "$Latest");
    pin(&mut fleet, 0, "1");
    let mut old = fleet.launch_specs[0].clone();
    (old.source, old.spec.revision, old.spec.instance_type) =
        (pin(&mut fleet, 1, "7"), "7".into(), Some("c5.large".into()));
    fleet.launch_specs.push(old);
    let aws = AwsMock::start(fleet, None).await;
    let mut expected = vec!["m5.large"; 250];
    expected[1] = "c5.large";
    assert_eq!(types(&aws).await, expected);
    assert_eq!(aws.requests("DescribeLaunchTemplateVersions"), 3);
}

#[tokio::test]
async fn default_versions_and_launch_configurations_come_in_bulk_too() {
    let mut fleet = with_own_templates(groups(120), "$Default");
    for (group, entry) in fleet.groups.iter_mut().zip(&mut fleet.launch_specs[1..]).take(60) {
        entry.source = LaunchSource::Configuration(group.name.to_string());
        group.launch = Some(entry.source.clone());
    }
    let aws = AwsMock::start(fleet, None).await;
    assert_eq!(types(&aws).await, ["m5.large"; 120]);
    assert_eq!(
        ["DescribeLaunchTemplateVersions", "DescribeLaunchConfigurations"].map(|call| aws.requests(call)),
        [1, 2]
    );
}

#[tokio::test]
async fn where_the_listing_is_refused_each_is_read_alone() {
    let aws = AwsMock::start(with_own_templates(groups(60), "$Latest"), None).await;
    aws.sim.faults().once(Operation::DescribeLaunchTemplates.action(), Fault::Fail(ErrorKind::Rejected));
    assert_eq!(types(&aws).await, ["m5.large"; 60]);
    assert_eq!(aws.requests("DescribeLaunchTemplateVersions"), 61);
}

#[tokio::test]
async fn a_launch_configuration_that_cannot_be_read_does_not_keep_templates_from_their_listing() {
    let mut fleet = with_own_templates(groups(60), "$Latest");
    fleet.groups[0].launch = Some(LaunchSource::Configuration("old".into()));
    let aws = AwsMock::start(fleet, None).await;
    aws.sim.faults().always(Operation::DescribeLaunchConfigurations.action(), Fault::Fail(ErrorKind::Denied));
    let types = types(&aws).await;
    assert_eq!(types.iter().filter(|name| *name == "m5.large").count(), 59);
    assert_eq!(aws.requests("DescribeLaunchTemplateVersions"), 1);
}
