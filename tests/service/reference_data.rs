//! The estimates against published figures. `docs/templates.md` says where to get them.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use asg_provider::testkit::{
    inventory::static_types,
    model::hardware::{Family, InstanceType},
    template::{
        Variant,
        config::GroupConfig,
        estimate::{Machine, eni_pods, memory_capacity_mib},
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
fn memory_is_rarely_overstated_and_not_much_understated() {
    let shortfall = |row: BTreeMap<String, String>| {
        let nominal: u64 = row["ec2_memory_mib"].parse().ok()?;
        let real = nominal as f64 - row["overhead_mib"].parse::<f64>().unwrap();
        Some((real - memory_capacity_mib(nominal) as f64) / real)
    };
    let mut shortfalls: Vec<f64> = rows("memory-overhead.csv").into_iter().filter_map(shortfall).collect();
    shortfalls.sort_by(f64::total_cmp);
    let (overstated, median) =
        (shortfalls.iter().filter(|share| **share < 0.0).count(), shortfalls[shortfalls.len() / 2]);
    println!(
        "memory: overstated on {overstated} of {}, at worst by {:.1}%; median shortfall {:.2}%",
        shortfalls.len(),
        -100.0 * shortfalls[0],
        100.0 * median
    );
    assert!(overstated * 100 <= shortfalls.len() && median <= 0.02);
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
            family: Family::Al2023,
            distribution: None,
            nodegroup: None,
            config: &GroupConfig::default(),
            declared_pods: None,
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
