//! k3s and RKE2, which build the kubelet's command line from their own config and flags.

use serde_json::Value;

use crate::{
    model::bootstrap::Distribution,
    user_data::{
        Reader,
        budget::Within,
        host::Host,
        kubelet::{self, Flags},
        text::{self, UNKNOWN},
    },
};

pub const K3S_INSTALLER_ADDRESS: &str = "get.k3s.io";
/// All that we need of the installer.
pub const K3S_INSTALLER: &str =
    "k3s ${INSTALL_K3S_EXEC:-} \"$@\"\n[ \"${INSTALL_K3S_SKIP_START:-}\" != true ] || systemctl stop k3s\n";
const KEYS: [&str; 3] = ["node-label", "node-taint", "kubelet-arg"];

/// `k3s` or `rke2`, from a script or a unit.
pub fn run(host: &mut Host, program: &str, arguments: &[String], reader: &mut Reader) -> Within<()> {
    let is_service = |first: &String| first.starts_with('-') || ["agent", "server", UNKNOWN].contains(&first.as_str());
    if !arguments.first().is_none_or(is_service) {
        return Ok(());
    }
    host.distribution = Some(if program == "k3s" { Distribution::K3s } else { Distribution::Rke2 });
    host.agent_arguments = arguments.into();
    start(host, reader)
}

pub fn start(host: &mut Host, reader: &mut Reader) -> Within<()> {
    let name = if host.distribution == Some(Distribution::K3s) { "k3s" } else { "rke2" };
    reader.budget.spend_on_words(&host.agent_arguments)?;
    let flags = Flags::parse(&host.agent_arguments);
    let path = flags.last("config").map_or_else(|| format!("/etc/rancher/{name}/config.yaml"), str::to_owned);
    let (mut lists, has_unknown) = read_configs(host, &path, reader)?;
    for (list, key) in lists.iter_mut().zip(KEYS) {
        list.extend(flags.all(key).map(str::to_owned));
    }

    let [labels, taints, kubelet_arguments] = lists;
    let mut command = vec![
        format!("--config-dir=/var/lib/rancher/{name}/agent/etc/kubelet.conf.d"),
        format!("--node-labels={}", labels.join(",")),
    ];
    command.extend((!taints.is_empty()).then(|| format!("--register-with-taints={}", taints.join(","))));
    for argument in kubelet_arguments {
        lay_over(&mut command, argument.trim_start_matches('-'));
        reader.budget.spend_steps(command.len())?;
        command.iter().try_for_each(|word| reader.budget.spend_on_copying(word))?;
    }
    command.extend((has_unknown || flags.has_unknown).then(|| UNKNOWN.to_owned()));
    kubelet::start(host, &command, reader)
}

/// A later file replaces a list, unless its key ends in `+`. Also returns whether a part of a file is unknown.
fn read_configs(host: &Host, path: &str, reader: &mut Reader) -> Within<([Vec<String>; 3], bool)> {
    let main = host.read(path).map(|contents| (path.to_owned(), contents));
    let mut drop_ins = host.files_in(&format!("{path}.d"), &mut reader.budget)?;
    drop_ins.retain(|(path, _)| matches!(path.rsplit_once('.'), Some((_, "yaml" | "yml"))));
    let (mut lists, mut has_unknown) = (<[Vec<String>; 3]>::default(), false);
    for (path, contents) in main.into_iter().chain(drop_ins) {
        has_unknown |= contents.lines().any(|line| line.trim() == UNKNOWN);
        let Some(config) = text::map(&contents, &mut reader.budget)? else { continue };
        reader.mentions.follow(&path);
        for (list, key) in lists.iter_mut().zip(KEYS) {
            if let Some(replacement) = config.get(key) {
                *list = text::scalars(replacement);
            }
            list.extend(text::scalars(config.get(format!("{key}+")).unwrap_or(&Value::Null)));
        }
    }
    Ok((lists, has_unknown))
}

/// `name=value` replaces the distribution's own flag of that name. `name+=value` and `name-=value` add to it.
fn lay_over(command: &mut Vec<String>, argument: &str) {
    let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
    let flag = format!("--{}=", name.trim_end_matches(['+', '-']));
    let own = command.iter().position(|word| word.starts_with(&flag)).map(|position| command.remove(position));
    let own = own.as_deref().and_then(|word| word.strip_prefix(&flag)).unwrap_or_default();
    command.push(match name.chars().last() {
        Some('+') => format!("{flag}{own},{value}"),
        Some('-') => format!("{flag}{value},{own}"),
        _ => format!("{flag}{value}"),
    });
}
