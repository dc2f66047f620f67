//! `Start-EKSBootstrap.ps1`, from PowerShell. Only strings and the variables that hold them are followed.

use std::{collections::BTreeMap, sync::LazyLock};

use regex_lite::{Captures, Regex};
use serde_json::json;

use crate::{
    model::{bootstrap::Bootstrap, hardware::Family},
    user_data::{
        agreement,
        budget::{self, Budget, Within},
        kubelet::{self, Flags},
        mentions::Mentions,
        systemd,
        text::UNKNOWN,
    },
};

/// A longer value can only come from a script that doubles it.
const MAX_VALUE_BYTES: usize = 4096;

static TOKEN: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?s)<#.*?(?:#>|\z)|#[^\n]*|'[^']*'?|"(?:[^"`]|`.)*"?|\+=|[{}()=;\n]|[^\s{}()=;'"]+"#).ok()
});
static VARIABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"`(.)|\$\([^)]*\)?|\$\{?([\w:]+)\}?").ok());

#[derive(Default)]
struct Script {
    /// By lower-case name, with the depth of the block that set each.
    variables: BTreeMap<String, (String, usize)>,
    depth: usize,
    calls: Vec<Bootstrap>,
    mentions: Mentions,
}

/// None if it is something else.
pub fn read(text: &str, budget: &mut Budget) -> Within<Option<Bootstrap>> {
    if !(text.contains("<powershell>") || text.contains("Start-EKSBootstrap")) {
        return Ok(None);
    }
    budget.spend_steps(text.len())?;
    let joined = text.replace("`\n", " ").replace("<powershell>", "\n").replace("</powershell>", "\n");
    let tokens = TOKEN.iter().flat_map(|token| token.find_iter(&joined)).map(|token| token.as_str());
    let (mut script, mut statement) = (Script::default(), Vec::new());
    for token in tokens.filter(|token| !token.starts_with('#') && !token.starts_with("<#")).chain(["\n"]) {
        if !matches!(token, "\n" | ";" | "{" | "}") {
            statement.push(token);
            continue;
        }
        script.take(&std::mem::take(&mut statement), budget)?;
        match token {
            "{" => script.depth += 1,
            "}" => script.leave_block(budget)?,
            _ => {}
        }
    }
    let family = if text.contains("EKSBootstrap") { Family::Windows } else { Family::Unknown };
    let mut found = Bootstrap { family, ..agreement::of(script.calls) };
    script.mentions.report(&[], &mut found);
    Ok(Some(found))
}

impl Script {
    fn take(&mut self, statement: &[&str], budget: &mut Budget) -> Within<()> {
        if let [target, operator @ ("=" | "+="), value @ ..] = statement
            && let Some((_, name)) = target.split_once('$')
        {
            let before = if *operator == "+=" { self.value_of(name) } else { String::new() };
            let value = if let [single] = value { self.evaluate(single, budget)? } else { UNKNOWN.to_owned() };
            budget.spend_bytes(before.len() + value.len())?;
            let value = Some(before + &value).filter(|value| value.len() <= MAX_VALUE_BYTES);
            self.variables.insert(name.to_ascii_lowercase(), (value.unwrap_or(UNKNOWN.to_owned()), self.depth));
        }
        // The script's parameters may also stand in a table, as `KubeletExtraArgs = '...'`.
        let is_parameter = |token: &str| token.trim_matches(['-', ':']).eq_ignore_ascii_case("KubeletExtraArgs");
        let mut from_parameter = statement.iter().copied().skip_while(|token| !is_parameter(token));
        if let Some((parameter, value)) = from_parameter.next().zip(from_parameter.find(|token| *token != "=")) {
            // A backslash is part of a path here, and escapes nothing.
            let line = self.evaluate(value, budget)?.replace('\\', "/");
            budget.spend_on_splitting(&line)?;
            self.calls.push(budget::keep(kubelet::read(json!({}), &Flags::parse(&systemd::words(&line))))?);
            let is_in_a_branch = !parameter.starts_with('-') && self.depth > 1;
            self.calls.extend(is_in_a_branch.then(Bootstrap::default));
        } else if statement.first() == Some(&"&")
            && statement.iter().any(|token| token.eq_ignore_ascii_case("-EKSClusterName"))
        {
            self.calls.push(Bootstrap::default());
        } else if !statement.contains(&"=") || statement.contains(&"-replace") {
            self.mentions.doubt(&statement.join(" "));
        }
        Ok(())
    }

    /// The block may not have run.
    fn leave_block(&mut self, budget: &mut Budget) -> Within<()> {
        self.depth = self.depth.saturating_sub(1);
        self.variables.retain(|_, (_, depth)| *depth <= self.depth);
        budget.spend_steps(self.variables.len() / 32)
    }

    fn evaluate(&self, token: &str, budget: &mut Budget) -> Within<String> {
        if let Some(literal) = token.strip_prefix('\'') {
            return Ok(literal.trim_end_matches('\'').to_owned());
        }
        let inner = match token.strip_prefix('"') {
            Some(quoted) => quoted.strip_suffix('"').unwrap_or(quoted),
            None if token.starts_with('$') => token,
            None => UNKNOWN,
        };
        let mut room = MAX_VALUE_BYTES;
        let replace = |found: &Captures<'_>| {
            let escaped = found.get(1).map(|escaped| escaped.as_str().to_owned());
            let value = escaped.unwrap_or_else(|| self.value_of(found.get(2).map_or("", |name| name.as_str())));
            room = room.saturating_sub(value.len());
            if room > 0 { value } else { UNKNOWN.to_owned() }
        };
        let value = VARIABLE.as_ref().map(|pattern| pattern.replace_all(inner, replace)).unwrap_or_default();
        budget.spend_on_reading(&value)?;
        Ok(value.into_owned())
    }

    fn value_of(&self, name: &str) -> String {
        self.variables.get(&name.to_ascii_lowercase()).map_or(UNKNOWN, |(value, _)| value).to_owned()
    }
}
