//! Works out a kubelet's settings from its command line and config files, as the kubelet does.

mod config;
mod flags;

use serde_json::{Value, json};

pub use self::{config::spelled_taint, flags::Flags};
use super::{
    Reader,
    budget::{self, Within},
    disks,
    host::Host,
    kernel,
    text::{self, is_known},
};
use crate::model::{
    bootstrap::{Bootstrap, Distribution, Setting},
    hardware::Family,
};

/// Stands in a config for a figure that the image works out from the instance type. A number, as edits expect one.
pub const AS_IN_THE_IMAGE: u32 = 999_999_999;
/// Also what a limit of 0 means.
pub const DEFAULT_MAX_PODS: u32 = 110;

/// The part of the config that EKS's images write, and that concerns us.
pub fn eks_defaults() -> Value {
    json!({
        "maxPods": AS_IN_THE_IMAGE,
        "kubeReserved": {"cpu": AS_IN_THE_IMAGE, "memory": AS_IN_THE_IMAGE, "ephemeral-storage": AS_IN_THE_IMAGE},
        "evictionHard": {"memory.available": AS_IN_THE_IMAGE, "nodefs.available": AS_IN_THE_IMAGE},
    })
}

/// A config file that states none of our settings, with the lines that edits look for.
pub fn bare_config() -> Value {
    json!({"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "serverTLSBootstrap": true})
}

pub fn start(host: &mut Host, arguments: &[String], reader: &mut Reader) -> Within<()> {
    reader.budget.spend_on_words(arguments)?;
    let flags = Flags::parse(arguments);
    let file = flags.last("config").and_then(|path| Some((path.to_owned(), host.read(path)?)));
    let drop_ins = flags.last("config-dir").map(|directory| host.files_in(directory, &mut reader.budget));
    let mut drop_ins = drop_ins.transpose()?.unwrap_or_default();
    drop_ins.retain(|(path, _)| path.rsplit_once('.').is_some_and(|(_, extension)| extension == "conf"));

    // A command that is enough to join with, and that names no config of the image's, has nothing of EKS's in it.
    let is_bare =
        flags.last("kubeconfig").is_some() && !flags.has_unknown && flags.last("config").is_some() == file.is_some();
    let (mut config, mut is_whole) = (json!({}), true);
    for (path, contents) in file.into_iter().chain(drop_ins) {
        let patch = text::map(&contents, &mut reader.budget)?;
        is_whole &= contents.lines().all(|line| is_known(line) || line.trim().len() > text::UNKNOWN.len());
        if let Some(patch) = patch {
            reader.mentions.follow(&path);
            text::merge(&mut config, &patch);
        }
    }
    let mut found = budget::keep(read(config, &flags))?;
    found.unread.extend((!is_whole).then_some(Setting::Further));
    kernel::add_huge_pages(host, &mut found, &mut reader.budget)?;
    if let Some(directory) = flags.last("root-dir").filter(|path| path.starts_with('/')) {
        disks::attach(host, directory, disks::KUBELET_DIRECTORY, &mut reader.budget)?;
    }
    let is_bare =
        is_bare && is_whole && host.family == Family::Unknown && host.files_under("/etc/eks").next().is_none();
    let distribution = host.distribution.or(is_bare.then_some(Distribution::Kubelet));
    host.kubelet = Some(Bootstrap { family: host.family, distribution, ..found }.into());
    Ok(())
}

/// A flag beats the config.
pub fn read(mut config: Value, flags: &Flags) -> Bootstrap {
    flags.lay_over(&mut config);
    let mut found = config::read(&config);
    config::add_labels(&mut found, flags.items("node-labels"));
    found.unread.extend(flags.has_unknown.then_some(Setting::Further));
    found
}
