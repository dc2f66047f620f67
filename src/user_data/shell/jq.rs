//! The part of jq that user data edits a kubelet's config with: assignments and merges of plain values.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_lite::Regex;
use serde_json::Value;

use super::world::World;
use crate::user_data::{
    Reader,
    budget::Within,
    text::{self, UNKNOWN},
};

const MAX_PATH_DEPTH: usize = 4;

static TOKEN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"?|[|+*]=|[$\u{e000}]?\w+|\S"#).ok());

type Variables = BTreeMap<String, String>;

/// Returns what it prints.
pub fn run(arguments: &[String], world: &mut World, reader: &mut Reader) -> Within<String> {
    let (mut variables, mut operands) = (Variables::new(), Vec::new());
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        if word == "--arg" || word == "--argjson" {
            let (name, value) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
            let is_json = word == "--argjson" && text::json(value, &mut reader.budget)?.is_some();
            variables
                .insert(format!("${name}"), if is_json { value.to_owned() } else { Value::from(value).to_string() });
        } else if !word.starts_with('-') {
            operands.push(word);
        }
    }
    let Some((filter, files)) = operands.split_first() else { return Ok(UNKNOWN.to_owned()) };
    reader.budget.spend_steps(filter.len())?;
    reader.budget.spend_on_parsing(filter)?;
    let mut inputs = Vec::new();
    for file in files.chunks(1).chain(files.is_empty().then_some(files)) {
        let contents = reader.read_all(file, world)?;
        inputs.push(text::map(&contents, &mut reader.budget)?);
    }
    let tokens: Vec<&str> =
        TOKEN.iter().flat_map(|token| token.find_iter(filter)).map(|token| token.as_str()).collect();
    for value in tokens.iter().filter_map(|token| variables.get(*token)) {
        reader.budget.spend_bytes(value.len())?;
        reader.budget.spend_on_parsing(value)?;
    }

    let is_an_edit =
        |stage: &[&str]| stage.iter().any(|token| ["=", "|=", "+=", "*=", "+", "*", "del"].contains(token));
    let document = match inputs.as_mut_slice() {
        [Some(base), Some(patch)] if tokens.concat() == ".[0]*.[1]" => {
            text::merge(base, patch);
            base
        }
        [Some(only)] if tokens == ["."] || is_an_edit(&tokens) => {
            for stage in tokens.split(|token| *token == "|") {
                if edit(only, stage, &variables).is_none() {
                    reader.mentions.doubt(&stage.join(" "));
                }
            }
            only
        }
        _ => {
            if is_an_edit(&tokens) {
                reader.mentions.doubt(filter);
            }
            return Ok(UNKNOWN.to_owned());
        }
    };
    let printed = format!("{document:#}\n");
    reader.budget.spend_on_reading(&printed)?;
    Ok(printed)
}

/// None if it has more than we follow.
fn edit(document: &mut Value, stage: &[&str], variables: &Variables) -> Option<()> {
    if let ["del", "(", path @ .., ")"] = stage {
        let (last, parents) = path.split_last()?;
        at_path(document, parents)?.as_object_mut()?.remove(last.trim_matches('"'));
        return Some(());
    }
    let operator = stage.iter().position(|token| ["=", "|=", "+=", "*=", "+", "*"].contains(token))?;
    let (path, [operator, literal @ ..]) = stage.split_at_checked(operator)? else { return None };
    let value = value_of(literal, variables)?;
    let target = at_path(document, path)?;
    match (*operator, target, value) {
        ("=" | "|=", target, value) | (_, target @ Value::Null, value) => *target = value,
        ("*" | "*=", target, value) => text::merge(target, &value),
        (_, Value::Object(ours), Value::Object(theirs)) => ours.extend(theirs),
        (_, Value::Array(ours), Value::Array(theirs)) => ours.extend(theirs),
        _ => return None,
    }
    Some(())
}

/// For `.a.b`, `.a."b"` and `.a["b"]`. It makes the maps on the way.
fn at_path<'a>(document: &'a mut Value, path: &[&str]) -> Option<&'a mut Value> {
    let keys: Vec<&str> = path.iter().copied().filter(|token| ![".", "[", "]"].contains(token)).collect();
    let is_plain = keys.iter().all(|key| key.starts_with(|c: char| c == '"' || c.is_alphabetic()));
    let start = Some(document).filter(|_| is_plain && keys.len() <= MAX_PATH_DEPTH && path.first() == Some(&"."))?;
    keys.into_iter().try_fold(start, |value, key| {
        if value.is_null() {
            *value = Value::Object(serde_json::Map::new());
        }
        Some(value.as_object_mut()?.entry(key.trim_matches('"')).or_insert(Value::Null))
    })
}

/// jq's literals are JSON with bare keys and variables.
fn value_of(tokens: &[&str], variables: &Variables) -> Option<Value> {
    let following = tokens.iter().skip(1).map(Some).chain([None]);
    let json = tokens.iter().zip(following).map(|(token, next)| match variables.get(*token) {
        Some(value) => value.clone(),
        None if token.starts_with(UNKNOWN) || (next == Some(&":") && !token.starts_with('"')) => {
            Value::from(*token).to_string()
        }
        None => (*token).to_owned(),
    });
    serde_json::from_str(&json.collect::<String>()).ok()
}
