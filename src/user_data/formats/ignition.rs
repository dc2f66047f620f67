//! Ignition's JSON, of Flatcar and its like, in spec 2 and 3. All that it writes is there before the machine boots.

use data_url::DataUrl;
use serde_json::Value;

use crate::user_data::{
    Reader,
    budget::{Budget, Within},
    disks, encoding,
    host::Host,
    kernel,
    text::{self, UNKNOWN},
};

/// Writes the files and units, and returns a script that starts those that are enabled. None if it is something else.
pub fn as_script(json: &str, host: &mut Host, reader: &mut Reader) -> Within<Option<String>> {
    let mut enabled = Vec::new();
    if !apply(json, host, &mut enabled, reader)? {
        return Ok(None);
    }
    kernel::boot(host, reader)?;
    // The kubelet waits for the others, or is restarted until they have written its files.
    enabled.sort_by_key(|name| name == "kubelet.service");
    Ok(shlex::try_join(["systemctl", "start"].into_iter().chain(enabled.iter().map(String::as_str))).ok())
}

fn apply(json: &str, host: &mut Host, enabled: &mut Vec<String>, reader: &mut Reader) -> Within<bool> {
    let document = if json.trim_start().starts_with('{') { text::json(json, &mut reader.budget)? } else { None };
    let Some(document) = document.filter(|document| document.get("ignition").is_some()) else { return Ok(false) };
    write_storage(&document["storage"], host, &mut reader.budget)?;
    for unit in text::items(&document["systemd"]["units"]) {
        let name = write_unit(unit, host, &mut reader.budget)?;
        enabled.extend((unit["enabled"] == true || unit["enable"] == true).then(|| name.to_owned()));
    }
    let arguments = text::scalars(&document["kernelArguments"]["shouldExist"]);
    host.append(kernel::GRUB, &format!("{}\n", arguments.join(" ")), &mut reader.budget)?;

    let children = ["append", "merge", "replace"].map(|how| text::items(&document["ignition"]["config"][how]));
    for child in children.into_iter().flatten().filter(|child| child["source"].is_string()) {
        reader.budget.descend()?;
        if !apply(&contents_of(child, &mut reader.budget)?, host, enabled, reader)? {
            reader.mentions.doubt_the_rest();
        }
        reader.budget.ascend();
    }
    Ok(true)
}

fn write_storage(storage: &Value, host: &mut Host, budget: &mut Budget) -> Within<()> {
    for file in text::items(&storage["files"]) {
        let (path, contents) = (field(file, "path"), contents_of(&file["contents"], budget)?);
        // It is a switch in spec 2, and a list in spec 3.
        let additions = file["append"].as_array().map_or(&[][..], Vec::as_slice);
        if file["append"] == true || (contents.is_empty() && !additions.is_empty()) {
            host.append(path, &contents, budget)?;
        } else {
            host.write(path, &contents, budget)?;
        }
        for addition in additions {
            host.append(path, &contents_of(addition, budget)?, budget)?;
        }
    }
    for link in text::items(&storage["links"]) {
        disks::attach(host, field(link, "target"), field(link, "path"), budget)?;
    }
    for each in text::items(&storage["filesystems"]) {
        disks::attach(host, field(each, "device"), field(each, "path"), budget)?;
    }
    Ok(())
}

/// Returns its name.
fn write_unit<'a>(unit: &'a Value, host: &mut Host, budget: &mut Budget) -> Within<&'a str> {
    let (name, contents) = (field(unit, "name"), field(unit, "contents"));
    let path = format!("/etc/systemd/system/{name}");
    if !contents.is_empty() {
        host.write(&path, contents, budget)?;
    }
    for drop_in in text::items(&unit["dropins"]) {
        host.write(&format!("{path}.d/{}", field(drop_in, "name")), field(drop_in, "contents"), budget)?;
    }
    Ok(name)
}

/// Only a `data:` URL can be read.
fn contents_of(resource: &Value, budget: &mut Budget) -> Within<String> {
    let source = field(resource, "source");
    budget.spend_on_reading(source)?;
    match DataUrl::process(source).ok().and_then(|url| url.decode_to_vec().ok()) {
        Some((bytes, _)) => encoding::to_text(&bytes, budget),
        None => Ok(if source.is_empty() { "" } else { UNKNOWN }.to_owned()),
    }
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object[name].as_str().unwrap_or_default()
}
