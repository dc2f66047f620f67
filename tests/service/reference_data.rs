//! The estimates against published figures. `docs/templates.md` says where to get them.
//!
//! Of the 68 machines in `fixtures/real-nodes.csv`, 46 are Nodes, two of them with Bottlerocket. The other 22, and so
//! all 12 that are arm64, are the kernel's own figure on Ubuntu, as Spare Cores has measured it. The kubelet reports
//! that figure. For 30 Nodes the address of the source is not known. The g6 family's estimate rests on the one
//! g6.xlarge among them, so that is no check of it. Two real t3a.nano differ by 6%, so no estimate is within 3% of both.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use asg_provider::testkit::{
    model::{
        hardware::{Family, InstanceType},
        static_types,
    },
    template::{
        Variant,
        config::GroupConfig,
        estimate::{Machine, eni_pods},
        memory,
        system::System,
    },
};

fn read(name: &str) -> String {
    std::fs::read_to_string(
        PathBuf::from(std::env::var("REFERENCE_DATA").expect("REFERENCE_DATA is not set")).join(name),
    )
    .unwrap()
}

fn rows(name: &str) -> Vec<BTreeMap<String, String>> {
    let text = read(name);
    let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned));
    let header: Vec<String> = lines.next().unwrap().collect();
    lines.map(|cells| header.iter().cloned().zip(cells).collect()).collect()
}

/// Each node is its type, and its capacity in MiB.
fn assert_within_3_percent(nodes: &[(String, f64)]) {
    let shortfall = |(name, real): &(String, f64)| {
        (100.0 * (1.0 - memory::capacity_mib(&static_types::find(name).unwrap()) as f64 / real), name.clone())
    };
    let mut all: Vec<(f64, String)> = nodes.iter().map(shortfall).collect();
    all.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [least, median, most] = [0, all.len() / 2, all.len() - 1].map(|place| all[place].0);
    println!("memory of {} nodes: short by {least:.2}% to {most:.2}%, and by {median:.2}% at the median", all.len());
    all.retain(|(percent, _)| !(0.0..=3.0).contains(percent));
    assert_eq!(all, []);
}

#[test]
#[ignore = "needs the published data in REFERENCE_DATA"]
fn max_pods_equal_the_eks_images_table() {
    let text = read("eni-max-pods.txt");
    let table: BTreeMap<&str, u64> = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(name, pods)| (name, pods.parse().unwrap()))
        .collect();
    let (mut compared, mut different) = (0, Vec::new());
    for row in rows("instance-types.csv") {
        let Some(expected) = table.get(row["instance_type"].as_str()) else { continue };
        let described = InstanceType {
            enis: row["enis_default_card"].parse().unwrap(),
            ips_per_eni: row["ipv4_per_eni"].parse().unwrap(),
            ..Default::default()
        };
        assert_eq!(eni_pods(&static_types::find(&row["instance_type"]).unwrap()), eni_pods(&described));
        compared += 1;
        different.extend((eni_pods(&described) != *expected).then(|| row["instance_type"].clone()));
    }
    println!("max pods: {} of {compared} types equal", compared - different.len());
    assert!(compared > 1_000);
    assert_eq!(
        different,
        ["i7ie.48xlarge", "i7ie.metal-48xl", "i8ge.48xlarge", "i8ge.metal-48xl"],
        "the two sources disagree on these"
    );
}

#[test]
#[ignore = "needs the published data in REFERENCE_DATA"]
fn memory_is_never_overstated_on_the_types_that_it_was_fitted_to() {
    let real = |row: BTreeMap<String, String>| {
        let mib = row["ec2_memory_mib"].parse::<f64>().ok()? - row["overhead_mib"].parse::<f64>().unwrap();
        Some((row["instance_type"].clone(), mib))
    };
    assert_within_3_percent(&rows("memory-overhead.csv").into_iter().filter_map(real).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs the published data in REFERENCE_DATA"]
fn observed_nodes_have_exactly_our_cpu_and_at_least_our_memory() {
    let observed: Vec<_> =
        rows("observed-nodes.csv").into_iter().filter(|row| row["default_reservations"] == "yes").collect();
    assert!(!observed.is_empty());
    for row in observed {
        let instance_type = Arc::new(static_types::find(&row["instance_type"]).unwrap());
        let variant =
            Variant { instance_type, spec: Arc::default(), user_data_limit: None, image_id: None, image: None };
        let ours = Machine {
            variant: &variant,
            system: System { family: Family::Al2023, is_amazon_linux: true, distribution: None },
            nodegroup: None,
            config: &GroupConfig::default(),
            declared: &BTreeMap::new(),
        }
        .sizes()
        .allocatable;
        let (memory, real) =
            (ours["memory"].value.as_whole() / 1024, row["allocatable_memory_ki"].parse::<u64>().unwrap());
        println!("{}: memory {:.2}% short", row["instance_type"], 100.0 * (1.0 - memory as f64 / real as f64));
        assert_eq!(ours["cpu"].value.as_millis().to_string(), row["allocatable_cpu_m"]);
        assert!(memory <= real);
        assert!(
            ["", &ours["ephemeral-storage"].value.to_string()].contains(&row["allocatable_ephemeral_bytes"].as_str())
        );
    }
}
