//! Takes the parts in cloud-init's order: boothooks, `bootcmd`, `write_files`, `mounts`, scripts and `runcmd`.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    Reader,
    budget::Within,
    disks, encoding,
    formats::{ignition, nodeadm},
    host::Host,
    parts::{Kind, Part},
    shell,
    text::{self, UNKNOWN},
};

const LISTS: [&str; 4] = ["bootcmd", "write_files", "mounts", "runcmd"];
const SCRIPT_DIRECTORIES: [&str; 3] =
    ["/var/lib/cloud/scripts/per-once", "/var/lib/cloud/scripts/per-boot", "/var/lib/cloud/scripts/per-instance"];

pub fn run(mut host: Host, parts: &[Part], reader: &mut Reader) -> Within<Vec<Host>> {
    let config = merged_config(parts, reader)?;
    let mut scripts: BTreeMap<&str, String> = BTreeMap::new();
    for part in
        parts.iter().filter(|part| matches!(part.kind, Kind::Script | Kind::Untyped) && !nodeadm::is_node_config(part))
    {
        let as_ignition = ignition::as_script(&part.text, &mut host, reader)?;
        scripts.insert(&part.name, as_ignition.unwrap_or_else(|| part.text.clone()));
    }
    scripts.insert("runcmd", script_of(&config["runcmd"]));

    let mut hosts = vec![host];
    for boothook in parts.iter().filter(|part| part.kind == Kind::Boothook) {
        hosts = shell::run_script(&boothook.text, hosts, reader)?;
    }
    hosts = shell::run_script(&script_of(&config["bootcmd"]), hosts, reader)?;
    for file in text::items(&config["write_files"]) {
        write_file(file, &mut hosts, reader)?;
    }
    for mount in text::items(&config["mounts"]).iter().map(text::scalars) {
        if let [device, directory, ..] = mount.as_slice() {
            hosts.iter_mut().try_for_each(|host| disks::attach(host, device, directory, &mut reader.budget))?;
        }
    }
    let mut dropped_in: Vec<Value> = Vec::new();
    for (host, directory) in hosts.iter().take(1).flat_map(|host| SCRIPT_DIRECTORIES.map(|path| (host, path))) {
        dropped_in.extend(host.files_in(directory, &mut reader.budget)?.into_iter().map(|(path, _)| vec![path].into()));
    }
    hosts = shell::run_script(&script_of(&dropped_in.into()), hosts, reader)?;
    for script in scripts.values() {
        hosts = shell::run_script(script, hosts, reader)?;
    }
    Ok(hosts)
}

/// A later part's list replaces an earlier one's, unless that part asks for them to be joined.
fn merged_config(parts: &[Part], reader: &mut Reader) -> Within<Value> {
    let mut merged = Map::new();
    for part in parts.iter().filter(|part| part.kind == Kind::CloudConfig) {
        let Some(Value::Object(mut config)) = text::map(&part.text, &mut reader.budget)? else {
            reader.mentions.note(&part.text);
            continue;
        };
        let stated = ["merge_how", "merge_type"].map(|key| config.get(key).map(Value::to_string));
        let how: String = stated.into_iter().chain([part.merge_type.clone()]).flatten().collect();
        for (key, own) in LISTS.into_iter().filter_map(|key| Some((key, config.remove(key)?))) {
            let (earlier, own) = (text::into_items(merged.remove(key).unwrap_or_default()), text::into_items(own));
            let lists = match how.as_str() {
                how if how.contains("prepend") => [own, earlier],
                how if how.contains("append") => [earlier, own],
                how if how.contains("no_replace") && !earlier.is_empty() => [earlier, Vec::new()],
                _ => [own, Vec::new()],
            };
            let list: Vec<Value> = lists.into_iter().flatten().collect();
            reader.budget.spend_steps(list.len())?;
            merged.insert(key.to_owned(), list.into());
        }
    }
    Ok(merged.into())
}

/// An entry is a line of shell, or the words of one command.
fn script_of(commands: &Value) -> String {
    let quote = |word: &String| format!("'{}'", word.replace('\'', r"'\''"));
    let line = |command: &Value| {
        text::scalar(command).unwrap_or_else(|| text::scalars(command).iter().map(quote).collect::<Vec<_>>().join(" "))
    };
    text::items(commands).iter().map(|command| line(command) + "\n").collect()
}

fn write_file(file: &Value, hosts: &mut [Host], reader: &mut Reader) -> Within<()> {
    let Some(path) = file["path"].as_str() else { return Ok(()) };
    let mut content = text::scalar(&file["content"]).unwrap_or_default();
    if !file["source"].is_null() {
        UNKNOWN.clone_into(&mut content);
    } else if file["encoding"].as_str().is_some_and(|encoding| encoding != "text/plain") {
        content = encoding::unwrap_layers(content.as_bytes(), &mut reader.budget)?;
    }
    for host in hosts {
        if file["append"] == true {
            host.append(path, &content, &mut reader.budget)?;
        } else {
            host.write(path, &content, &mut reader.budget)?;
        }
    }
    Ok(())
}
