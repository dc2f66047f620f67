//! Which disk holds the kubelet's directory. Each mount or link is a file of the host's, so branches blur them one by one.

use super::{
    Reader,
    budget::{Budget, Within},
    host::Host,
    kubelet::Flags,
    text::{self, UNKNOWN},
};
use crate::model::bootstrap::Disk;

pub const KUBELET_DIRECTORY: &str = "/var/lib/kubelet";
pub const SETUP_SCRIPT: &str = "setup-local-disks";
const MOUNTS: &str = "/proc/self/mounts";
/// The level of the last array that was made, and how many disks it has.
const RAID: &str = "/proc/mdstat";
/// Our names for the arrays that EKS's images make.
const STRIPED: &str = "/dev/md/raid0";
const MIRRORED: &str = "/dev/md/raid10";
const MOST_HOPS: usize = 8;

/// `source` is a device, or a directory that is bound or linked to.
pub fn attach(host: &mut Host, source: &str, target: &str, budget: &mut Budget) -> Within<()> {
    let (source, target) = (source.trim_end_matches('/'), target.trim_end_matches('/'));
    if source == target || !target.starts_with('/') || !text::is_known(target) {
        return Ok(());
    }
    // Only a blur leaves nothing but the unknown.
    host.write(&format!("{MOUNTS}{target}"), if source == UNKNOWN { "/dev/unknown" } else { source }, budget)
}

/// Of `setup-local-disks`, which nodeadm and `bootstrap.sh` call too. Any other strategy leaves the kubelet alone.
pub fn set_up_the_store(host: &mut Host, arguments: &[String], budget: &mut Budget) -> Within<()> {
    let has = |wanted: &str| arguments.iter().any(|word| word.eq_ignore_ascii_case(wanted));
    if has("--no-bind-kubelet") || has("--no-bind-mounts") {
        return Ok(());
    }
    let array = [("raid0", STRIPED), ("raid10", MIRRORED)].into_iter().find(|(name, _)| has(name));
    array.map_or(Ok(()), |(_, array)| attach(host, array, KUBELET_DIRECTORY, budget))
}

/// `mount`, `ln` or `mdadm`.
pub fn run(host: &mut Host, program: &str, arguments: &[String], reader: &mut Reader) -> Within<()> {
    reader.budget.spend_on_words(arguments)?;
    if program == "mdadm" {
        return note_array(host, arguments, &mut reader.budget);
    }
    let takes_a_value = |word: &str| program == "mount" && ["-o", "-t", "--options", "--types"].contains(&word);
    let before = [""].into_iter().chain(arguments.iter().map(String::as_str));
    let operands =
        arguments.iter().zip(before).filter(|(word, before)| !word.starts_with('-') && !takes_a_value(before));
    match *operands.map(|(word, _)| word.as_str()).collect::<Vec<_>>() {
        [source, directory @ ("/var/lib" | "/var/lib/")] if program == "ln" => {
            let name = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            attach(host, source, &format!("{}/{name}", directory.trim_end_matches('/')), &mut reader.budget)
        }
        [source, target] => attach(host, source, target, &mut reader.budget),
        _ if program == "mount" => mount_all(host, &mut reader.budget),
        _ => Ok(()),
    }
}

fn note_array(host: &mut Host, arguments: &[String], budget: &mut Budget) -> Within<()> {
    let flags = Flags::parse(arguments);
    let option = |long, short: &str| {
        flags.last(long).or_else(|| Some(arguments.iter().skip_while(|word| *word != short).nth(1)?))
    };
    let Some(level) = option("level", "-l") else { return Ok(()) };
    host.write(
        RAID,
        &format!("{} {}", level.trim_start_matches("raid"), option("raid-devices", "-n").unwrap_or_default()),
        budget,
    )
}

/// Of systemd's, such as `var-lib-kubelet.mount`.
pub fn start_unit(host: &mut Host, name: &str, budget: &mut Budget) -> Within<()> {
    let unit = host.read(&format!("/etc/systemd/system/{name}")).unwrap_or_default();
    budget.spend_on_reading(&unit)?;
    let setting = |key: &str| text::code_lines(&unit).find_map(|line| line.strip_prefix(key));
    setting("What=")
        .zip(setting("Where="))
        .map_or(Ok(()), |(device, directory)| attach(host, device, directory, budget))
}

pub fn mount_all(host: &mut Host, budget: &mut Budget) -> Within<()> {
    let table = host.read("/etc/fstab").unwrap_or_default();
    budget.spend_on_splitting(&table)?;
    for mut fields in text::code_lines(&table).map(str::split_whitespace) {
        if let Some((source, target)) = fields.next().zip(fields.next()) {
            attach(host, source, target, budget)?;
        }
    }
    Ok(())
}

/// None for the root volume.
pub fn of_the_kubelet(host: &Host) -> Option<Disk> {
    let mut path = KUBELET_DIRECTORY.to_owned();
    for _ in 0..MOST_HOPS {
        let ancestors = std::iter::successors(Some(&*path), |path| Some(path.rsplit_once('/')?.0)).take(MOST_HOPS);
        let mut mounts = ancestors.filter_map(|target| Some((target.len(), host.read(&format!("{MOUNTS}{target}"))?)));
        let (length, source) = mounts.next()?;
        path = match &*source {
            STRIPED => return Some(Disk::Striped),
            MIRRORED => return Some(Disk::Mirrored),
            UNKNOWN => return Some(Disk::Any),
            array if array.starts_with("/dev/md") => return Some(array_of(&host.read(RAID).unwrap_or_default())),
            device if is_a_part_of_a_disk(device) => return Some(Disk::Any),
            device if device.starts_with("/dev/") || !device.starts_with('/') => return Some(Disk::Second),
            directory => format!("{directory}{}", path.get(length..)?),
        };
    }
    None
}

/// One whose disks the node counts is taken to have all of the instance store's.
fn array_of(level_and_disks: &str) -> Disk {
    let (level, disks) = level_and_disks.split_once(' ').unwrap_or_default();
    match (level, disks.parse::<u32>().ok()) {
        ("0" | "stripe", None) => Disk::Striped,
        ("0" | "stripe", Some(disks)) => Disk::Array(disks),
        ("10", None) => Disk::Mirrored,
        ("10", Some(disks)) => Disk::Array(disks / 2),
        _ => Disk::Second,
    }
}

/// A partition, a logical volume or a loop device.
fn is_a_part_of_a_disk(device: &str) -> bool {
    let Some(name) = device.strip_prefix("/dev/").filter(|name| !name.starts_with("disk/")) else { return false };
    let is_numbered = name.ends_with(|c: char| c.is_ascii_digit());
    name.contains('/') || if name.starts_with("nvme") { name.contains('p') } else { is_numbered }
}
