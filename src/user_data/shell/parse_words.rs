//! Words, with their quotes and expansions, from tree-sitter's tree.

use std::ops::Range;

use tree_sitter::Node;

use super::{
    parse::{Source, children, has_token, named_children},
    syntax::{Fallback, Piece, Statement, Word, literal},
};
use crate::user_data::{budget::Within, text::UNKNOWN};

const EXPANSIONS: [&str; 4] = ["simple_expansion", "expansion", "command_substitution", "arithmetic_expansion"];

impl Source<'_> {
    pub fn words(&mut self, nodes: &[Node<'_>]) -> Within<Vec<Word>> {
        nodes.iter().map(|node| self.word(*node)).collect()
    }

    /// The nodes as one word.
    pub fn joined(&mut self, nodes: &[Node<'_>]) -> Within<Word> {
        Ok(self.words(nodes)?.into_iter().flatten().collect())
    }

    pub fn quoted(&mut self, node: Node<'_>) -> Within<Word> {
        Ok(vec![Piece::Quoted(self.word(node)?)])
    }

    pub fn word(&mut self, node: Node<'_>) -> Within<Word> {
        self.budget.descend()?;
        let word = self.pieces(node);
        self.budget.ascend();
        word
    }

    fn pieces(&mut self, node: Node<'_>) -> Within<Word> {
        let text = self.text_of(node);
        let between = |open: &str| text.trim_start().strip_prefix(open).and_then(|rest| rest.strip_suffix('\''));
        Ok(match node.kind() {
            "command_name" | "concatenation" | "translated_string" => self.joined(&children(node))?,
            "raw_string" => vec![Piece::Quoted(literal(between("'").unwrap_or(UNKNOWN)))],
            "ansi_c_string" => vec![Piece::Quoted(literal(&unescape_c(between("$'").unwrap_or(UNKNOWN))))],
            "string" => {
                let opening = node.start_byte() + text.find('"').unwrap_or_default();
                vec![Piece::Quoted(self.interpolated(
                    node,
                    opening + 1..node.end_byte().saturating_sub(1),
                    "$`\"\\",
                )?)]
            }
            "simple_expansion" => {
                vec![Piece::Variable { name: text.trim().trim_start_matches('$').to_owned(), fallback: None }]
            }
            "expansion" => self.expansion(node)?,
            "command_substitution" => vec![Piece::Output(self.substitution(node)?.into())],
            "regex" | "extglob_pattern" if text.contains(['"', '\'', '$']) => literal(UNKNOWN),
            "word" | "number" | "variable_name" | "regex" | "extglob_pattern" => {
                literal(&unescape(text.trim_start_matches('\n'), |_| true))
            }
            _ if !node.is_named() => literal(text),
            _ => literal(UNKNOWN),
        })
    }

    fn substitution(&mut self, node: Node<'_>) -> Within<Statement> {
        // `$(<file)` is short for `$(cat <file)`.
        match node.child_by_field_name("redirect") {
            Some(redirect) => self.redirect_all(Statement::command(vec![literal("cat")]), &[redirect]),
            None => self.sequence(&named_children(node)),
        }
    }

    fn expansion(&mut self, node: Node<'_>) -> Within<Word> {
        let parts = children(node);
        let [_, variable, rest @ .., _] = parts.as_slice() else { return Ok(literal(UNKNOWN)) };
        let name = self.text_of(*variable).trim_end_matches("[@]").trim_end_matches("[*]");
        // `${list[*]}` is one word even in quotes.
        let joins = self.text_of(*variable).ends_with("[*]");
        let fallback = match rest.split_first().map(|(operator, word)| (operator.kind(), word)) {
            _ if !variable.is_named() => return Ok(literal(UNKNOWN)),
            None | Some(("?" | ":?", _)) => joins.then(|| Fallback { operator: "*".to_owned(), word: Vec::new() }),
            Some((operator @ ("-" | ":-" | "=" | ":=" | "+" | ":+"), word)) => {
                Some(Fallback { operator: operator.to_owned(), word: self.joined(word)? })
            }
            Some(_) => return Ok(literal(UNKNOWN)),
        };
        Ok(vec![Piece::Variable { name: name.to_owned(), fallback }])
    }

    /// The whole lines between a here-document's two marks.
    pub fn here_text(&mut self, redirect: Node<'_>) -> Within<Word> {
        let part = |kind: &str| children(redirect).into_iter().find(|part| part.kind() == kind);
        let (Some(start), Some(body), Some(end)) = (part("heredoc_start"), part("heredoc_body"), part("heredoc_end"))
        else {
            return Ok(literal(UNKNOWN));
        };
        // The parser also ends the document at a line that only begins with its mark.
        if self
            .text
            .get(end.end_byte()..)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
        {
            return Ok(literal(UNKNOWN));
        }
        let line_of = |node: Node<'_>| {
            self.text.get(..node.start_byte()).and_then(|before| before.rfind('\n')).map_or(0, |at| at + 1)
        };
        let range = line_of(body).max(start.end_byte() + 1)..line_of(end);
        self.budget.spend_on_copying(self.text_of(redirect))?;
        let mut word = if self.text_of(start).contains(['\'', '"', '\\']) {
            literal(self.text.get(range).unwrap_or_default())
        } else {
            self.interpolated(body, range, "$`\\")?
        };
        if has_token(redirect, "<<-") {
            for (position, piece) in word.iter_mut().enumerate() {
                if let Piece::Text(text) = piece {
                    let lines = text.split('\n').enumerate();
                    let starts_a_line = |number: usize| number > 0 || position == 0;
                    *text = lines
                        .map(|(number, line)| if starts_a_line(number) { line.trim_start_matches('\t') } else { line })
                        .collect::<Vec<_>>()
                        .join("\n");
                }
            }
        }
        Ok(vec![Piece::Quoted(word)])
    }

    /// The tree leaves gaps, such as line ends, so the text between expansions is taken from the script itself.
    fn interpolated(&mut self, node: Node<'_>, range: Range<usize>, escapable: &str) -> Within<Word> {
        let script = self.text;
        let plain = |range: Range<usize>| {
            Piece::Text(unescape(script.get(range).unwrap_or_default(), |c| escapable.contains(c)))
        };
        let (mut word, mut position) = (Vec::new(), range.start);
        for expansion in named_children(node).into_iter().filter(|part| EXPANSIONS.contains(&part.kind())) {
            let start = expansion.start_byte() + self.text_of(expansion).find(['$', '`']).unwrap_or_default();
            word.push(plain(position..start));
            word.extend(self.word(expansion)?);
            position = expansion.end_byte();
        }
        word.push(plain(position..range.end));
        Ok(word)
    }
}

/// An expansion that the parser has passed over leaves its text unknown.
fn unescape(text: &str, is_escapable: impl Fn(char) -> bool) -> String {
    let (mut plain, mut characters) = (String::new(), text.chars().peekable());
    while let Some(character) = characters.next() {
        match (character, characters.peek().copied()) {
            ('\\', Some('\n')) => drop(characters.next()),
            ('\\', Some(next)) if is_escapable(next) => plain.extend(characters.next()),
            ('$', Some(next)) if next.is_alphanumeric() || "_{(".contains(next) => plain.push_str(UNKNOWN),
            ('`', _) => plain.push_str(UNKNOWN),
            _ => plain.push(character),
        }
    }
    plain
}

/// As `echo -e`, `printf` and `$'...'` do.
pub fn unescape_c(text: &str) -> String {
    let plain = |part: &str| part.replace("\\n", "\n").replace("\\t", "\t").replace("\\\"", "\"").replace("\\'", "'");
    text.split("\\\\").map(plain).collect::<Vec<_>>().join("\\")
}
