//! Ignition's JSON, of Flatcar and its like. Its units are read, and its files, which are URLs, are not.

use crate::user_data::{
    budget::{Budget, Within},
    host::Host,
    text,
};

/// Writes the units, and returns a script that starts those that are enabled. None if it is something else.
pub fn as_script(json: &str, host: &mut Host, budget: &mut Budget) -> Within<Option<String>> {
    let document = if json.trim_start().starts_with('{') { text::json(json, budget)? } else { None };
    let Some(document) = document.filter(|document| document.get("ignition").is_some()) else { return Ok(None) };
    let mut enabled = vec!["systemctl", "start"];
    for unit in text::items(&document["systemd"]["units"]) {
        let name = unit["name"].as_str().unwrap_or_default();
        let path = format!("/etc/systemd/system/{name}");
        if let Some(contents) = unit["contents"].as_str() {
            host.write(&path, contents, budget)?;
        }
        for drop_in in text::items(&unit["dropins"]) {
            let field = |name: &str| drop_in[name].as_str().unwrap_or_default();
            host.write(&format!("{path}.d/{}", field("name")), field("contents"), budget)?;
        }
        enabled.extend((unit["enabled"] == true || unit["enable"] == true).then_some(name));
    }
    Ok(shlex::try_join(enabled).ok())
}
