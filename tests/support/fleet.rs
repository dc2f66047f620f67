//! Small fleets to test with.

use asg_provider::testkit::{
    model::{
        group::{Group, Instance, LaunchSource, MixedPolicy, Override},
        hardware::{Family, Image, LaunchSpec},
    },
    sim::fixture::{Fixture, LaunchEntry, VERSION},
};

pub const ENABLED: &str = "k8s.io/cluster-autoscaler/enabled";
pub const DISCOVER: &str = "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled";
pub const ZONE: &str = "us-east-1a";
/// Of a launch template. The simulator has no bulk read of it.
pub const OLD_VERSION: &str = "1";
pub const NO_CAPACITY: &str = "We currently do not have sufficient m5.large capacity. Launching EC2 instance failed.";
pub const NO_SPOT: &str = "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill capacity.";

pub fn instance_id(group: &str, number: u32) -> String {
    format!("i-{:.12}{number:05x}", asg_provider::testkit::model::fingerprint(group))
}

pub fn provider_id(group: &str, number: u32) -> String {
    format!("aws:///{ZONE}/{}", instance_id(group, number))
}

pub fn template(name: &str) -> LaunchSource {
    LaunchSource::Template { template: name.into(), version: "$Latest".into() }
}

pub fn group(name: &str, desired: u32, running: u32) -> Group {
    let instance = |number| Instance {
        id: instance_id(name, number).into(),
        zone: ZONE.into(),
        instance_type: "m5.large".into(),
        ..Instance::default()
    };
    Group {
        name: name.into(),
        max: desired.max(10),
        desired,
        zones: vec![ZONE.into()],
        tags: [(ENABLED.to_owned(), "true".to_owned())].into(),
        launch: Some(template("nodes")),
        instances: (0..running).map(instance).collect(),
        ..Group::default()
    }
}

pub fn tagged(mut group: Group, tags: &[(&str, &str)]) -> Group {
    group.tags.extend(tags.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())));
    group
}

/// In the zones a, b and c, with that many running members in each.
pub fn in_three_zones(name: &str, running: [u32; 3]) -> Group {
    let zones = ["a", "b", "c"].map(|letter| format!("us-east-1{letter}"));
    let mut group = Group { zones: zones.to_vec(), ..group(name, running.iter().sum(), running.iter().sum()) };
    let places = zones.iter().zip(running).flat_map(|(zone, count)| std::iter::repeat_n(zone, count as usize));
    for (instance, zone) in group.instances.iter_mut().zip(places) {
        instance.zone = zone.as_str().into();
    }
    group
}

pub fn split(group: Group) -> Group {
    tagged(Group { suspended: vec!["AZRebalance".into()], ..group }, &[("asg-provider/split-zones", "true")])
}

pub fn mixed(group: Group, types: &[(&str, Option<u32>)], on_demand_percent: u32) -> Group {
    let entry = |(name, weight): &(&str, _)| Override {
        instance_type: Some((*name).into()),
        weight: *weight,
        ..Override::default()
    };
    let mix = MixedPolicy { overrides: types.iter().map(entry).collect(), on_demand_base: 0, on_demand_percent };
    Group { mix: Some(mix), ..group }
}

pub fn launch_entry(name: &str, instance_type: &str) -> LaunchEntry {
    let spec = LaunchSpec {
        revision: "1".into(),
        instance_type: Some(instance_type.into()),
        image: Some("ami-1".into()),
        ..LaunchSpec::default()
    };
    LaunchEntry { source: template(name), spec }
}

pub fn fixture(groups: impl IntoIterator<Item = Group>) -> Fixture {
    let image = Image {
        family: Family::Al2023,
        root_device: "/dev/xvda".into(),
        volumes: [("/dev/xvda".into(), 20)].into(),
        ..Image::default()
    };
    Fixture {
        version: VERSION,
        region: "us-east-1".into(),
        groups: groups.into_iter().collect(),
        launch_specs: vec![launch_entry("nodes", "m5.large")],
        images: [("ami-1".into(), image)].into(),
        ..Fixture::default()
    }
}

/// Gives each group a launch template of its own, at this version.
pub fn with_own_templates(groups: impl IntoIterator<Item = Group>, version: &str) -> Fixture {
    let mut fleet = fixture(groups);
    for group in &mut fleet.groups {
        let source = LaunchSource::Template { template: group.name.to_string(), version: version.into() };
        group.launch = Some(source.clone());
        fleet.launch_specs.push(LaunchEntry { source, ..launch_entry(&group.name, "m5.large") });
    }
    fleet
}
