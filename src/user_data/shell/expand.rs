//! Works out what a word stands for.

use super::{
    syntax::{Assignment, Fallback, Piece, Statement, Word},
    world::World,
};
use crate::user_data::{Reader, budget::Within, text::UNKNOWN};

/// Stands between the items of an array, and between the fields that a word is split into.
const BREAK: char = '\u{e001}';

impl Reader {
    /// A command's words.
    pub(super) fn fields(&mut self, words: &[Word], world: &mut World) -> Within<Vec<String>> {
        let mut fields = Vec::new();
        for word in words {
            let text = self.expand(word, false, world)?;
            if text.is_empty() && word.iter().any(|piece| is_a_field(piece, world)) {
                fields.push(String::new());
            }
            self.budget.spend_steps(text.matches(BREAK).count())?;
            fields.extend(text.split(BREAK).filter(|field| !field.is_empty()).map(str::to_owned));
        }
        Ok(fields)
    }

    /// A word in a place where it is not split.
    pub(super) fn string(&mut self, pieces: &Word, world: &mut World) -> Within<String> {
        Ok(self.expand(pieces, true, world)?.replace(BREAK, " "))
    }

    pub(super) fn assign(&mut self, assignment: &Assignment, world: &mut World) -> Within<()> {
        let Assignment { name, appends, values, is_array } = assignment;
        // In `A="$A more"`, the first time, it is empty rather than unknown.
        let before = self.value_of(name, world)?.unwrap_or_else(|| unset_value(world).to_owned());
        world.shell.set(name, &before);
        let added = match values.as_slice() {
            [single] if !is_array => self.string(single, world)?,
            all => self.fields(all, world)?.iter().flat_map(|field| [field.clone(), BREAK.into()]).collect(),
        };
        let value = if *appends { before + &added } else { added };
        self.budget.spend_on_reading(&value)?;
        world.shell.set(name, &value);
        Ok(())
    }

    fn expand(&mut self, pieces: &Word, is_quoted: bool, world: &mut World) -> Within<String> {
        self.budget.descend()?;
        self.budget.spend_steps(pieces.len() / 4)?;
        let mut text = String::new();
        for piece in pieces {
            let split =
                |value: String| if is_quoted { value } else { value.replace(char::is_whitespace, &BREAK.to_string()) };
            let value = match piece {
                Piece::Text(plain) => plain.clone(),
                Piece::Quoted(inner) => self.expand(inner, true, world)?,
                Piece::Variable { name, fallback: None } => {
                    split(self.value_of(name, world)?.unwrap_or(UNKNOWN.to_owned()))
                }
                Piece::Variable { name, fallback: Some(fallback) } => split(self.with_fallback(name, fallback, world)?),
                Piece::Output(statement) => split(self.output_of(statement, world)?),
            };
            if !matches!(piece, Piece::Quoted(_)) {
                self.budget.spend_bytes(value.len())?;
            }
            text.push_str(&value);
        }
        self.budget.ascend();
        Ok(text)
    }

    /// None if it is not set.
    fn value_of(&mut self, name: &str, world: &World) -> Within<Option<String>> {
        let value = lookup(name, world);
        self.budget.spend_bytes(name.len())?;
        self.budget.spend_steps(value.as_ref().map_or(0, String::len) / 64)?;
        Ok(value)
    }

    fn with_fallback(&mut self, name: &str, fallback: &Fallback, world: &mut World) -> Within<String> {
        let value = self.value_of(name, world)?;
        let is_set = value.as_ref().is_some_and(|value| !value.is_empty() || !fallback.operator.starts_with(':'));
        let value = value.unwrap_or_else(|| unset_value(world).to_owned());
        Ok(match (fallback.operator.trim_start_matches(':'), is_set) {
            ("*", _) => value.trim_end_matches(BREAK).replace(BREAK, " "),
            _ if value == UNKNOWN => value,
            ("+", false) => String::new(),
            ("+", true) | ("-", false) => self.expand(&fallback.word, true, world)?,
            ("=", false) => {
                let value = self.string(&fallback.word, world)?;
                world.shell.set(name, &value);
                value
            }
            _ => value,
        })
    }

    fn output_of(&mut self, statement: &Statement, world: &mut World) -> Within<String> {
        let listening = World { output: Some(String::new()), ..world.clone() };
        let mut ends = self.run(statement, listening)?;
        ends.retain(|end| !end.has_given_up());
        let agreed = ends
            .first()
            .and_then(|first| first.output.clone())
            .filter(|first| ends.iter().all(|end| end.output.as_ref() == Some(first)));
        if let [only] = ends.as_mut_slice() {
            world.host = std::mem::take(&mut only.host);
        }
        // `if A=$(command); then` tests the command.
        world.succeeded = None;
        Ok(agreed.map_or(UNKNOWN.to_owned(), |output| output.trim_end_matches('\n').to_owned()))
    }
}

/// Empty quotes are a field, but for `"$@"` with no arguments.
fn is_a_field(piece: &Piece, world: &World) -> bool {
    let Piece::Quoted(inner) = piece else { return false };
    let is_all_arguments = |piece: &Piece| matches!(piece, Piece::Variable { name, .. } if name == "@");
    !(world.shell.arguments.words().is_empty() && inner.iter().any(is_all_arguments))
}

fn lookup(name: &str, world: &World) -> Option<String> {
    let arguments = world.shell.arguments.words();
    match (name, name.parse::<usize>()) {
        ("@", _) => Some(arguments.join(&BREAK.to_string())),
        ("*", _) => Some(arguments.join(" ")),
        ("#", _) => Some(arguments.len().to_string()),
        (_, Ok(position @ 1..)) => arguments.get(position - 1).cloned(),
        _ if name.starts_with(|c: char| c.is_alphabetic() || c == '_') && !name.contains('[') => {
            world.shell.variables.get(name).map(ToString::to_string)
        }
        _ => Some(UNKNOWN.to_owned()),
    }
}

/// For a script that expects the variable to be unset.
fn unset_value(world: &World) -> &'static str {
    if world.shell.has_unknown_variables { UNKNOWN } else { "" }
}
