//! Finds the commands that systemd would run for a service.

use std::collections::BTreeMap;

use super::{
    Reader,
    budget::Within,
    host::Host,
    text::{self, UNKNOWN},
};

const DIRECTORIES: [&str; 4] =
    ["/etc/systemd/system", "/run/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system"];

#[derive(Default)]
pub struct Service {
    pub environment: BTreeMap<String, String>,
    /// Of `ExecStartPre`.
    pub preparations: Vec<Vec<String>>,
    pub commands: Vec<Vec<String>>,
}

/// `built_in` is the image's own unit, in case user data has written none.
pub fn service(host: &Host, name: &str, built_in: &str, reader: &mut Reader) -> Within<Service> {
    let paths = DIRECTORIES.map(|directory| format!("{directory}/{name}.service"));
    // One that is downloaded is taken to be the usual one.
    let unit =
        paths.iter().find_map(|path| Some((path.clone(), host.read(path).filter(|unit| unit.trim() != UNKNOWN)?)));
    let mut by_name = BTreeMap::new();
    for path in paths.iter().rev() {
        reader.budget.spend_on_reading(path)?;
        for (path, text) in host.files_in(&format!("{path}.d"), &mut reader.budget)? {
            by_name.insert(path.rsplit('/').next().unwrap_or_default().to_owned(), (path, text));
        }
    }

    let (mut service, mut from_files) = (Service::default(), Vec::new());
    let (mut preparations, mut commands) = (Vec::new(), Vec::new());
    for (path, unit) in
        [unit.unwrap_or_else(|| (String::new(), built_in.into()))].into_iter().chain(by_name.into_values())
    {
        reader.mentions.follow(&path);
        reader.budget.spend_on_splitting(&unit)?;
        for (key, value) in settings(&unit) {
            match key.as_str() {
                "Environment" => service.environment.extend(words(&value).iter().filter_map(|word| pair(word))),
                "EnvironmentFile" => from_files.extend(environment_file(host, value.trim_start_matches('-'), reader)?),
                "ExecStart" if value.is_empty() => commands.clear(),
                "ExecStart" => commands.push(value),
                "ExecStartPre" if value.is_empty() => preparations.clear(),
                "ExecStartPre" => preparations.push(value),
                _ => {}
            }
        }
    }
    service.environment.extend(from_files);
    for (lines, all) in [(preparations, &mut service.preparations), (commands, &mut service.commands)] {
        for line in lines {
            let mut expanded = Vec::new();
            for word in words(line.trim_start_matches(['-', '+', '!'])) {
                expanded.extend(expand(&word, &service.environment, reader)?);
            }
            all.push(expanded);
        }
    }
    Ok(service)
}

pub fn environment_file(host: &Host, path: &str, reader: &mut Reader) -> Within<Vec<(String, String)>> {
    let contents = host.read(path).unwrap_or_default();
    reader.mentions.follow(path);
    reader.budget.spend_on_splitting(&contents)?;
    let unquoted = |value: String| if value.starts_with(['"', '\'']) { words(&value).join(" ") } else { value };
    Ok(settings(&contents).into_iter().map(|(key, value)| (key, unquoted(value))).collect())
}

/// Splits as systemd and a shell both do.
pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| vec![UNKNOWN.to_owned()])
}

fn settings(file: &str) -> Vec<(String, String)> {
    text::code_lines(&file.replace("\\\n", " ")).filter_map(pair).collect()
}

fn pair(line: &str) -> Option<(String, String)> {
    line.split_once('=').map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
}

/// `$NAME` as a word of its own is split. `${NAME}` is put in as it is.
fn expand(word: &str, environment: &BTreeMap<String, String>, reader: &mut Reader) -> Within<Vec<String>> {
    let mut value_of = |name: &str, unset: &'static str| {
        let value = environment.get(name).map_or(unset, String::as_str);
        reader.budget.spend_on_splitting(value)?;
        reader.budget.spend_bytes(value.len()).map(|()| value)
    };
    if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
        return Ok(words(value_of(name, "")?));
    }
    let mut pieces = word.split("${");
    let mut expanded = pieces.next().unwrap_or_default().to_owned();
    for (name, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
        expanded.extend([value_of(name, UNKNOWN)?, rest]);
    }
    Ok(vec![expanded])
}
