//! The built-in table of instance types: for `--aws-use-static-instance-list`,
//! and whenever EC2 cannot be asked. `asg-provider instance-types` regenerates it.
//!
//! It holds the types that moto 5.2.7 (Apache-2.0) has recorded from EC2, and lacks some older families, such as
//! `a1`, `p3`, `g4ad` and `dl1`.

use std::{fmt::Write, sync::LazyLock};

use super::hardware::{Arch, Device, InstanceStore, InstanceType};

const TABLE: &str = include_str!("instance-types.csv");
const HEADER: &str = "name,arch,vcpus,memory_mib,enis,ips_per_eni,store_disks,store_gb,nvidia,nvidia_slice,amd,habana,neuron,neuron_core,efa";

pub fn find(name: &str) -> Option<InstanceType> {
    static ROWS: LazyLock<Vec<&str>> = LazyLock::new(|| TABLE.lines().skip(1).collect());
    let place = ROWS.binary_search_by_key(&Some(name), |row| row.split(',').next()).ok()?;
    parse(ROWS.get(place)?)
}

/// Counts of disks and devices that are zero stay empty, and trailing ones are left off.
pub fn render(mut types: Vec<InstanceType>) -> String {
    types.sort_by(|a, b| a.name.cmp(&b.name));
    let mut table = format!("{HEADER}\n");
    for known in &types {
        let InstanceType { name, arch, vcpus, memory_mib, enis, ips_per_eni, store, devices } = known;
        let counts = [store.disks, store.gb]
            .into_iter()
            .chain(Device::ALL.map(|device| devices.get(&device).copied().unwrap_or(0)));
        let counts: Vec<String> =
            counts.map(|count| if count > 0 { count.to_string() } else { String::new() }).collect();
        let line = format!("{name},{},{vcpus},{memory_mib},{enis},{ips_per_eni},{}", arch.label(), counts.join(","));
        let _ = writeln!(table, "{}", line.trim_end_matches(','));
    }
    table
}

fn parse(line: &str) -> Option<InstanceType> {
    let mut cells = line.split(',');
    let name = cells.next()?.to_owned();
    let arch = if cells.next()? == Arch::Arm64.label() { Arch::Arm64 } else { Arch::Amd64 };
    let mut number = || cells.next()?.parse().ok();
    Some(InstanceType {
        name,
        arch,
        vcpus: number()?,
        memory_mib: number()?,
        enis: number()?,
        ips_per_eni: number()?,
        store: InstanceStore { disks: number().unwrap_or(0), gb: number().unwrap_or(0) },
        devices: Device::ALL.into_iter().filter_map(|device| Some((device, number()?))).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_reads_back_whole() {
        assert_eq!(render(TABLE.lines().filter_map(parse).collect()), TABLE.replace("\r\n", "\n"));
    }

    #[test]
    fn a_type_is_found_by_its_whole_name() {
        let found = find("g4dn.xlarge").unwrap();
        assert_eq!((found.vcpus, found.memory_mib, found.count(Device::Nvidia)), (4, 16_384, 1));
        assert_eq!([find("g4dn.xl"), find("name"), find("")], [None, None, None]);
    }
}
