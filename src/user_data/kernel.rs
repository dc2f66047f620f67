//! Huge pages. However they are asked for, they end up in the host's files under `/proc` and `/sys`.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    Reader,
    budget::{Budget, Within},
    host::Host,
    text::{self, UNKNOWN},
};
use crate::{
    model::bootstrap::{Bootstrap, Setting},
    template::quantity::Quantity,
};

const BY_SYSCTL: [&str; 2] = ["/proc/sys/vm/nr_hugepages", "/proc/sys/vm/nr_hugepages_mempolicy"];
const USUAL_SIZE: &str = "2M";
/// Where we keep the default size, if a kernel argument has changed it.
const DEFAULT_SIZE: &str = "/proc/meminfo/Hugepagesize";
const SYSCTL_DIRECTORIES: [&str; 2] = ["/usr/lib/sysctl.d", "/etc/sysctl.d"];
const SYSCTL_FILE: &str = "/etc/sysctl.conf";
/// What `grubby` adds is kept here too.
pub const GRUB: &str = "/etc/default/grub";

/// Two paths are one setting, so the later write must win.
pub fn canonical<'p>(host: &Host, path: &'p str) -> Cow<'p, str> {
    BY_SYSCTL.contains(&path).then(|| pool_of(host, "")).flatten().map_or(path.into(), Cow::Owned)
}

/// `size` is such as `2M` or `1Gi`, or empty for the default. None if it is no size.
fn pool_of(host: &Host, size: &str) -> Option<String> {
    let default = host.read(DEFAULT_SIZE).unwrap_or_else(|| USUAL_SIZE.into());
    let size = if size.is_empty() { &default } else { size };
    let bytes = format!("{}i", size.to_ascii_uppercase().trim_end_matches(['B', 'I'])).parse::<Quantity>().ok()?;
    Some(format!("/sys/kernel/mm/hugepages/hugepages-{}kB/nr_hugepages", bytes.as_whole() >> 10))
}

pub fn set_default_size(host: &mut Host, size: &str, budget: &mut Budget) -> Within<()> {
    pool_of(host, size).filter(|_| size.len() < 16).map_or(Ok(()), |_| host.write(DEFAULT_SIZE, size, budget))
}

/// `key` has dots or slashes, and `root` is `/proc/sys` or `/sys`.
pub fn set(host: &mut Host, root: &str, key: &str, value: &str, budget: &mut Budget) -> Within<()> {
    if !key.contains("nr_hugepages") {
        return Ok(());
    }
    host.write(&format!("{root}/{}", key.trim().trim_start_matches('-').replace('.', "/")), value, budget)
}

pub fn set_pool(host: &mut Host, size: &str, count: &str, budget: &mut Budget) -> Within<()> {
    pool_of(host, size).map_or(Ok(()), |path| host.write(&path, count, budget))
}

/// The program.
pub fn sysctl(host: &mut Host, arguments: &[String], reader: &mut Reader) -> Within<()> {
    reader.budget.spend_on_words(arguments)?;
    if arguments.iter().any(|word| word == "--system") {
        return load_all(host, reader);
    }
    if arguments.iter().any(|word| word.starts_with("--load") || (word.starts_with('-') && word.ends_with('p'))) {
        let named = arguments.iter().map(|word| word.trim_start_matches("--load=")).find(|word| word.starts_with('/'));
        return load(host, named.unwrap_or(SYSCTL_FILE), reader);
    }
    let mut pairs = arguments.iter().filter_map(|word| word.split_once('='));
    pairs.try_for_each(|(key, value)| set(host, "/proc/sys", key, value, &mut reader.budget))
}

/// `hugeadm --pool-pages-min 2MB:1024`.
pub fn hugeadm(host: &mut Host, arguments: &[String], budget: &mut Budget) -> Within<()> {
    let line = arguments.join("=");
    budget.spend_on_reading(&line)?;
    let mut pools = line.split("--pool-pages-min=").skip(1).filter_map(|rest| rest.split('=').next()?.split_once(':'));
    pools.try_for_each(|(size, count)| set_pool(host, size.trim_start_matches("DEFAULT"), count, budget))
}

/// What the machine does as it starts.
pub fn boot(host: &mut Host, reader: &mut Reader) -> Within<()> {
    let before: Vec<_> = host.files_under("/sys/").map(|(path, _)| path.clone()).collect();
    for path in &before {
        host.remove(path);
    }
    let grub = host.read(GRUB).unwrap_or_default();
    reader.mentions.follow(GRUB);
    reader.budget.spend_on_splitting(&grub)?;
    take_arguments(host, text::code_lines(&grub).flat_map(|line| line.split([' ', '"', '\''])), &mut reader.budget)?;
    load_all(host, reader)
}

/// A count is of the size before it. One that comes first is of the default size.
fn take_arguments<'a>(host: &mut Host, arguments: impl Iterator<Item = &'a str>, budget: &mut Budget) -> Within<()> {
    let pairs: Vec<_> = arguments.filter_map(|word| word.trim_start_matches("--args=").split_once('=')).collect();
    if let Some((_, size)) = pairs.iter().find(|(name, _)| *name == "default_hugepagesz") {
        set_default_size(host, size, budget)?;
    }
    let mut size = "";
    for (name, value) in pairs {
        match name {
            "hugepagesz" | "default_hugepagesz" => size = value,
            "hugepages" => set_pool(host, size, value, budget)?,
            _ => {}
        }
    }
    Ok(())
}

pub fn load_all(host: &mut Host, reader: &mut Reader) -> Within<()> {
    for directory in SYSCTL_DIRECTORIES {
        for (path, _) in host.files_in(directory, &mut reader.budget)? {
            load(host, &path, reader)?;
        }
    }
    load(host, SYSCTL_FILE, reader)
}

fn load(host: &mut Host, path: &str, reader: &mut Reader) -> Within<()> {
    let Some(contents) = host.read(path) else { return Ok(()) };
    reader.mentions.follow(path);
    reader.budget.spend_on_splitting(&contents)?;
    let mut pairs = text::code_lines(&contents).filter_map(|line| line.split_once('='));
    pairs.try_for_each(|(key, value)| set(host, "/proc/sys", key, value, &mut reader.budget))
}

/// The kubelet counts them once, as it starts.
pub fn add_huge_pages(host: &Host, found: &mut Bootstrap, budget: &mut Budget) -> Within<()> {
    let mut on_numa_nodes = BTreeMap::<u32, u32>::new();
    for (path, contents) in host.files_under("/sys/").filter(|(path, _)| path.ends_with("/nr_hugepages")) {
        budget.spend_on_reading(path)?;
        budget.spend_on_reading(contents)?;
        let kib = path.rsplit_once("hugepages-").and_then(|(_, rest)| rest.split("kB").next()?.parse::<u32>().ok());
        let count =
            contents.lines().next_back().and_then(count_of).filter(|_| !path.contains(UNKNOWN) && !path.contains('*'));
        let Some((kib, count)) = kib.zip(count) else {
            found.unread.insert(Setting::HugePages);
            continue;
        };
        let sum = on_numa_nodes.entry(kib).or_default();
        *sum = sum.saturating_add(if path.contains("/node/") { count } else { 0 });
        found.huge_pages.insert(kib, count.max(*sum));
    }
    found.huge_pages.retain(|_, count| *count > 0);
    Ok(())
}

/// Such as `1024`, or `0:512,1:512` for two NUMA nodes.
fn count_of(text: &str) -> Option<u32> {
    let mut counts = text.split(',').map(|each| each.rsplit(':').next()?.trim().parse::<u32>().ok());
    counts.try_fold(0, |sum: u32, count| sum.checked_add(count?))
}
