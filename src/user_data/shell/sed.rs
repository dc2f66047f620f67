//! The part of sed that user data patches files with: `s`, `a`, `i`, `c` and `d`, on all lines or on some.

use regex_lite::{Regex, RegexBuilder};

use super::world::World;
use crate::user_data::{
    Reader,
    budget::{Budget, Within},
    text::UNKNOWN,
};

const MAX_PATTERN_BYTES: usize = 512;
/// Each pattern holds tables that grow with its groups. sed can name nine.
const MAX_GROUPS: usize = 9;
const MAX_EDITS: usize = 64;

struct Edit {
    address: Address,
    action: Action,
}

enum Address {
    Every,
    Line(usize),
    Last,
    Matching(Regex),
}

enum Action {
    Substitute {
        pattern: Regex,
        replacement: String,
        is_global: bool,
    },
    /// The lines that stand in the line's place. None is the line itself.
    Become(Vec<Option<String>>),
}

/// Returns what it prints.
pub fn run(arguments: &[String], world: &mut World, reader: &mut Reader) -> Within<String> {
    let (mut scripts, mut files, mut letters) = (Vec::new(), Vec::new(), String::new());
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        match word {
            "-e" | "--expression" | "-Ee" | "-re" => scripts.extend(words.next()),
            _ if !word.starts_with('-') => files.push(word),
            _ => {}
        }
        // What follows `i` is the suffix of a backup.
        letters.extend(word.strip_prefix('-').and_then(|options| options.split_inclusive('i').next()));
    }
    if scripts.is_empty() && !files.is_empty() {
        scripts.push(files.remove(0));
    }
    let script = scripts.join("\n");
    pay_for_compiling(&script, &mut reader.budget)?;
    let edits = parse(&script, letters.contains(['E', 'r'])).filter(|_| !letters.contains(['n', 'z']));

    if !letters.contains('i') {
        let text = reader.read_all(&files, world)?;
        return edits
            .filter(|_| text != UNKNOWN)
            .map_or(Ok(UNKNOWN.to_owned()), |edits| apply(&edits, &text, &mut reader.budget));
    }
    for file in files {
        reader.budget.spend_on_reading(&script)?;
        let before = world.read(file);
        let after = edits
            .as_ref()
            .zip(before.as_ref())
            .map(|(edits, text)| apply(edits, text, &mut reader.budget))
            .transpose()?;
        // Our stand-in for one of the image's files lacks most of its lines.
        match after.filter(|after| before.as_deref() != Some(after)) {
            Some(after) => reader.write(file, &after, false, world)?,
            None => reader.mentions.doubt(&format!("{script} {file}")),
        }
    }
    Ok(String::new())
}

/// As `grep -n` prints them.
pub fn numbered_matches(pattern: &str, text: &str, budget: &mut Budget) -> Within<String> {
    pay_for_compiling(pattern, budget)?;
    budget.spend_on_splitting(text)?;
    let Some(pattern) = compile(pattern, false) else { return Ok(String::new()) };
    pay_for_search(&pattern, text, budget)?;
    let found = text.lines().zip(1..).filter(|(line, _)| pattern.is_match(line));
    Ok(found.map(|(line, number): (&str, usize)| number.to_string() + ":" + line + "\n").collect())
}

/// None if it has more than we follow.
fn parse(script: &str, is_extended: bool) -> Option<Vec<Edit>> {
    let (mut edits, mut rest) = (Vec::new(), script);
    while edits.len() <= MAX_EDITS {
        rest = rest.trim_start_matches([';', '\n', ' ', '\t']);
        if rest.is_empty() {
            return Some(edits);
        }
        let address = take_address(&mut rest, is_extended)?;
        let action = match take_character(&mut rest)? {
            's' => take_substitution(&mut rest, is_extended)?,
            'a' => Action::Become(vec![None, Some(take_text(&mut rest))]),
            'i' => Action::Become(vec![Some(take_text(&mut rest)), None]),
            'c' => Action::Become(vec![Some(take_text(&mut rest))]),
            'd' => Action::Become(Vec::new()),
            _ => return None,
        };
        edits.push(Edit { address, action });
    }
    None
}

fn take_character(rest: &mut &str) -> Option<char> {
    let mut characters = rest.chars();
    let first = characters.next()?;
    *rest = characters.as_str();
    Some(first)
}

fn take_address(rest: &mut &str, is_extended: bool) -> Option<Address> {
    let digits = rest.len() - rest.trim_start_matches(|c: char| c.is_ascii_digit()).len();
    let address = if digits > 0 {
        let (number, after) = rest.split_at_checked(digits)?;
        *rest = after;
        Address::Line(number.parse().ok()?)
    } else if let Some(after) = rest.strip_prefix('$') {
        *rest = after;
        Address::Last
    } else if let Some(after) = rest.strip_prefix('/') {
        *rest = after;
        Address::Matching(compile(&take_until(rest, '/')?, is_extended)?)
    } else {
        Address::Every
    };
    *rest = rest.trim_start();
    Some(address)
}

fn take_substitution(rest: &mut &str, is_extended: bool) -> Option<Action> {
    let delimiter = take_character(rest)?;
    let pattern = compile(&take_until(rest, delimiter)?, is_extended)?;
    let replacement = take_until(rest, delimiter)?;
    let (flags, after) = rest.split_once([';', '\n']).unwrap_or((rest, ""));
    *rest = after;
    let is_global = flags.trim() == "g";
    (is_global || flags.trim().is_empty()).then(|| Action::Substitute {
        pattern,
        replacement: for_regex(&replacement),
        is_global,
    })
}

/// Escapes are kept, but for that of the delimiter.
fn take_until(rest: &mut &str, delimiter: char) -> Option<String> {
    let mut taken = String::new();
    loop {
        match take_character(rest)? {
            end if end == delimiter => return Some(taken),
            '\\' => {
                let escaped = take_character(rest)?;
                taken.extend((escaped != delimiter).then_some('\\').into_iter().chain([escaped]));
            }
            other => taken.push(other),
        }
    }
}

fn take_text(rest: &mut &str) -> String {
    *rest = rest.trim_start();
    // One backslash may open the text, so that it can begin with spaces or on the next line.
    if let Some(after) = rest.strip_prefix('\\').filter(|after| !after.starts_with(['n', 't'])) {
        *rest = after.strip_prefix('\n').unwrap_or(after);
    }
    let mut text = String::new();
    while let Some(character) = take_character(rest).filter(|character| *character != '\n') {
        text.extend(if character == '\\' { take_character(rest).map(escaped) } else { Some(character) });
    }
    text
}

fn escaped(character: char) -> char {
    match character {
        'n' => '\n',
        't' => '\t',
        other => other,
    }
}

/// In a basic expression, `(`, `+` and their like are plain unless escaped, and so are `^` and `$` in the middle.
fn compile(pattern: &str, is_extended: bool) -> Option<Regex> {
    let (mut translated, mut rest) = (String::new(), pattern);
    while let Some(character) = take_character(&mut rest) {
        let is_escaped = character == '\\';
        let character = if is_escaped { take_character(&mut rest)? } else { character };
        let is_special = match character {
            '(' | ')' | '{' | '}' | '+' | '?' | '|' => is_escaped != is_extended,
            '^' => !is_escaped && (is_extended || translated.is_empty() || translated.ends_with(['[', '('])),
            '$' => !is_escaped && (is_extended || rest.is_empty()),
            '.' | '*' | '[' | ']' | '-' => !is_escaped,
            _ => false,
        };
        match character {
            _ if is_special => translated.push(character),
            _ if is_escaped && character.is_ascii_alphanumeric() => translated.extend(['\\', character]),
            _ => translated.push_str(&regex_lite::escape(&character.to_string())),
        }
    }
    let is_usable = !pattern.is_empty() && pattern.len() <= MAX_PATTERN_BYTES;
    let compiled =
        is_usable.then(|| RegexBuilder::new(&translated).size_limit(MAX_PATTERN_BYTES * 32).nest_limit(8).build());
    compiled?.ok().filter(|regex| regex.captures_len() <= 1 + MAX_GROUPS)
}

/// `&` and `\1` become `${0}` and `${1}`.
fn for_regex(replacement: &str) -> String {
    let (mut translated, mut characters) = (String::new(), replacement.chars());
    while let Some(character) = characters.next() {
        match (character, if character == '\\' { characters.next() } else { None }) {
            ('&', _) => translated.push_str("${0}"),
            (_, Some(group @ '0'..='9')) => translated.extend(['$', '{', group, '}']),
            ('$', _) | (_, Some('$')) => translated.push_str("$$"),
            (plain, following) => translated.push(following.map_or(plain, escaped)),
        }
    }
    translated
}

fn apply(edits: &[Edit], text: &str, budget: &mut Budget) -> Within<String> {
    budget.spend_on_splitting(text)?;
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    for Edit { address, action } in edits {
        let count = lines.len();
        budget.spend_steps(count)?;
        for (index, line) in std::mem::take(&mut lines).into_iter().enumerate() {
            let is_meant = match address {
                Address::Every => true,
                Address::Line(number) => *number == index + 1,
                Address::Last => count == index + 1,
                Address::Matching(pattern) => {
                    pay_for_search(pattern, &line, budget).map(|()| pattern.is_match(&line))?
                }
            };
            match action {
                _ if !is_meant => lines.push(line),
                Action::Substitute { pattern, replacement, is_global } => {
                    lines.push(substitute(&line, pattern, replacement, *is_global, budget)?);
                }
                Action::Become(these) => {
                    budget.spend_bytes(these.iter().flatten().map(String::len).sum())?;
                    budget.spend_on_copying(&line)?;
                    lines.extend(these.iter().map(|text| text.clone().unwrap_or_else(|| line.clone())));
                }
            }
        }
    }
    Ok(lines.join("\n") + if text.ends_with('\n') { "\n" } else { "" })
}

fn substitute(line: &str, pattern: &Regex, replacement: &str, is_global: bool, budget: &mut Budget) -> Within<String> {
    let (mut changed, mut done) = (String::new(), 0);
    pay_for_search(pattern, line, budget)?;
    for found in pattern.captures_iter(line).take(if is_global { usize::MAX } else { 1 }) {
        let whole = found.get(0).map_or(done..done, |whole| whole.range());
        pay_for_search(pattern, line, budget)?;
        budget.spend_bytes(replacement.len() + whole.len().saturating_mul(replacement.matches("${").count()))?;
        changed.push_str(line.get(done..whole.start).unwrap_or_default());
        found.expand(replacement, &mut changed);
        done = whole.end;
    }
    Ok(changed + line.get(done..).unwrap_or_default())
}

/// A count in braces makes a short pattern long.
fn pay_for_compiling(script: &str, budget: &mut Budget) -> Within<()> {
    budget.spend_steps(script.len() + 64 * script.matches('{').count())
}

fn pay_for_search(pattern: &Regex, line: &str, budget: &mut Budget) -> Within<()> {
    let states = if pattern.as_str().contains('{') { MAX_PATTERN_BYTES } else { pattern.as_str().len() };
    budget.spend_steps(1 + line.len() * states / 256)
}
