//! Which groups are listed, and how their templates follow AWS.

use asg_provider::testkit::{
    inventory::Settings,
    model::{
        cloud_error::ErrorKind,
        discovery::Discovery,
        group::{CapacityUnit, Group, MixedPolicy, Override},
        hardware::{Arch, InstanceType, Nodegroup, Range, Requirements},
    },
    sim::{Sim, faults::Fault, fixture::MatchEntry},
};
use tonic::Code;

use crate::{
    harness::{Harness, logged, seconds, settings},
    support::fleet::{ENABLED, fixture, group, launch_entry, mixed, provider_id, tagged, template},
};

const TYPE: &str = "node.kubernetes.io/instance-type";
const LABEL_TAG: &str = "k8s.io/cluster-autoscaler/node-template/label/team";

fn named(specs: &[&str]) -> Settings {
    Settings::new(Discovery::from_flags(&[], &specs.iter().map(|spec| spec.parse().unwrap()).collect::<Vec<_>>()))
}

#[tokio::test(start_paused = true)]
async fn a_missing_group_and_disagreeing_limits_are_one_warning_each() {
    let service = Harness::with(
        fixture([Group { min: 2, ..group("good", 3, 3) }, group("unnamed", 0, 0)]),
        named(&["1:5:gone", "1:5:good"]),
    )
    .await;
    service.pass(60).await;
    assert_eq!((service.names().await, service.size("good").await), (vec!["good".into()], (2, 3, 5)));
    assert_eq!([logged("GroupMissing").len(), logged("LimitsDisagree").len()], [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn discovery_leaves_other_clusters_alone_and_warns_of_a_false_tag() {
    let mut settings = settings();
    settings.discovery.cluster_name = Some("prod".into());
    let groups = [
        tagged(group("ours", 0, 0), &[("kubernetes.io/cluster/prod", "owned"), (ENABLED, "false")]),
        tagged(group("theirs", 1, 1), &[("k8s.io/cluster-autoscaler/staging", "owned")]),
    ];
    let service = Harness::with(fixture(groups), settings).await;
    assert_eq!((service.names().await, logged("TaggedFalse").len()), (vec!["ours".into()], 1));
    assert_eq!(service.delete("theirs", &[provider_id("theirs", 0)]).await, Err(Code::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_group_that_has_gone_reads_as_empty_for_some_minutes_and_is_never_written_to() {
    let service = Harness::of([group("web", 2, 2)]).await;
    service.change_in_aws("web", |group| group.tags.clear());
    service.pass(18).await;
    assert_eq!((service.names().await, service.target("web").await, service.ids("web").await), (vec![], Ok(0), vec![]));
    assert!(service.template("web").await.is_ok());
    assert_eq!(service.look_up(&provider_id("web", 0)).await.unwrap(), "");
    assert_eq!(service.delete("web", &[provider_id("web", 0)]).await, Ok(()));
    assert_eq!((service.increase("web", 1).await, service.effects()), (Err(Code::NotFound), vec![]));

    service.pass(620).await;
    assert_eq!(service.target("web").await, Err(Code::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_broken_group_falls_back_or_is_left_out_and_stops_no_other() {
    let broken = |group| Group { launch: Some(template("deleted")), ..group };
    let service =
        Harness::of([broken(group("empty", 0, 0)), broken(group("running", 1, 1)), group("was-good", 0, 0)]).await;
    service.change_in_aws("was-good", |group| *group = tagged(broken(group.clone()), &[(LABEL_TAG, "new")]));
    service.pass(400).await;

    assert_eq!(service.names().await, ["running", "was-good"]);
    assert_eq!(service.label("running", TYPE).await.unwrap(), "m5.large");
    assert_eq!(service.label("was-good", TYPE).await.unwrap(), "m5.large");
    assert_eq!(service.label("was-good", "team").await.unwrap(), "new");
    assert_eq!(logged("BrokenGroup").len(), 3);

    service.sim.catalog().launch_specs.push(launch_entry("deleted", "c5.large"));
    service.pass(80).await;
    assert_eq!(service.label("empty", TYPE).await.unwrap(), "c5.large");
}

#[tokio::test(start_paused = true)]
async fn a_new_launch_template_version_and_a_new_type_need_no_restart() {
    let service = Harness::of([group("web", 0, 0)]).await;
    let future = InstanceType {
        name: "m99.large".into(),
        vcpus: 4,
        memory_mib: 16_384,
        enis: 3,
        ips_per_eni: 10,
        ..Default::default()
    };
    service.sim.catalog().instance_types.push(future);
    service.sim.catalog().launch_specs = vec![launch_entry("nodes", "m99.large")];
    service.pass(316).await;
    assert_eq!(service.template("web").await.unwrap().status.unwrap().allocatable["cpu"].text, "3920m");
}

#[tokio::test(start_paused = true)]
async fn without_any_ec2_permission_templates_come_from_overrides_and_the_table() {
    let mut fleet = fixture([
        mixed(group("a", 0, 0), &[("c5.large", None)], 100),
        mixed(group("b", 0, 0), &[("r5.large", None)], 100),
    ]);
    fleet.denied = ["ec2:DescribeLaunchTemplateVersions", "ec2:DescribeInstanceTypes", "ec2:DescribeAvailabilityZones"]
        .map(String::from)
        .into();
    let service = Harness::with(fleet, settings()).await;
    service.pass(120).await;
    assert_eq!(service.label("b", TYPE).await.unwrap(), "r5.large");
    assert_eq!((logged("WARN").len(), service.calls("ec2:DescribeLaunchTemplateVersions")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn the_static_list_flag_never_asks_ec2_for_types() {
    let service =
        Harness::with(fixture([group("web", 1, 1)]), Settings { static_instance_list: true, ..settings() }).await;
    assert_eq!((service.names().await.len(), service.calls("ec2:DescribeInstanceTypes")), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn requirements_give_the_smallest_match_and_none_breaks_only_that_group() {
    let at_least = |vcpus| Requirements {
        ranges: [(Requirements::VCPUS.into(), Range { min: Some(vcpus), max: None })].into(),
        ..Default::default()
    };
    let by_attributes = |name, vcpus| {
        let overrides = vec![Override { requirements: Some(at_least(vcpus)), ..Override::default() }];
        Group {
            mix: Some(MixedPolicy { overrides, ..MixedPolicy::default() }),
            unit: CapacityUnit::Vcpu,
            max: 16,
            ..group(name, 0, 0)
        }
    };
    let mut fleet = fixture([by_attributes("some", 3.0), by_attributes("none", 9999.0)]);
    fleet.matches.push(MatchEntry {
        requirements: at_least(3.0),
        arch: Arch::Amd64,
        types: vec!["r5.2xlarge".into(), "m5.xlarge".into()],
    });
    let service = Harness::with(fleet, settings()).await;

    assert_eq!((service.names().await, service.size("some").await), (vec!["some".into()], (0, 0, 4)));
    assert_eq!(service.label("some", TYPE).await.unwrap(), "m5.xlarge");
    assert_eq!(logged("no instance type meets the requirements").len(), 1);
    service.increase("some", 2).await.unwrap();
    assert_eq!(service.in_aws("some").desired, 8);
}

#[tokio::test(start_paused = true)]
async fn while_eks_is_slow_no_half_template_is_served_and_nodes_wait_a_bounded_time() {
    let managed = |group| tagged(group, &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", "ci")]);
    let sim = Sim::new(fixture([managed(group("empty", 0, 0)), managed(group("running", 1, 1))]), None);
    sim.faults().always("eks:DescribeNodegroup", Fault::Stall(seconds(3_600)));
    let service = Harness::unsynced(&sim);
    service.pass(30).await;
    assert_eq!((service.names().await, logged("WARN")), (vec!["running".into()], vec![]));
    assert!(!service.inventory.groups.get("running").unwrap().may_initialize);
    service.pass(80).await;
    assert!(service.inventory.groups.get("running").unwrap().may_initialize);
}

#[tokio::test(start_paused = true)]
async fn eks_labels_survive_an_eks_outage_but_are_then_not_fit_to_sync() {
    let mut fleet =
        fixture([tagged(group("web", 0, 0), &[("eks:cluster-name", "prod"), ("eks:nodegroup-name", "ci")])]);
    let labels = [("role".into(), "ci".into())].into();
    fleet.nodegroups.push(Nodegroup { cluster: "prod".into(), name: "ci".into(), labels, ..Nodegroup::default() });
    let service = Harness::with(fleet, settings()).await;
    assert!(service.inventory.groups.get("web").unwrap().are_labels_current);

    service.sim.faults().always("eks:DescribeNodegroup", Fault::Fail(ErrorKind::Denied));
    service.pass(400).await;
    assert_eq!((service.label("web", "role").await.unwrap(), logged("eks:DescribeNodegroup").len()), ("ci".into(), 1));
    assert!(!service.inventory.groups.get("web").unwrap().are_labels_current);
}
