//! Turns tree-sitter's tree of a script into [`Statement`]s.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::{
    parse_redirects::pipe,
    syntax::{Assignment, Function, Statement, Word, literal},
};
use crate::{
    model::fingerprint,
    user_data::{
        budget::{Budget, Limit, Within},
        text::UNKNOWN,
    },
};

/// To make a parser, for however short a script.
const STEPS_TO_START: usize = 32;
/// tree-sitter's `MAX_ITERATOR_COUNT`, which a few nested pipelines reach.
const GROUPINGS_AT_ONCE: usize = 64;
/// To the grammar it is part of a word and of no name, as any character beyond ASCII is.
const ASCII_DELETE: u8 = 0x7f;
/// The parser reports once in 100 of its operations.
const STEPS_PER_REPORT: usize = 100;

pub struct Source<'a> {
    pub text: &'a str,
    pub budget: &'a mut Budget,
}

pub fn parse(script: &str, budget: &mut Budget) -> Within<Statement> {
    budget.spend_steps(STEPS_TO_START + steps_for_ambiguity(script))?;
    let text: String = script.split_inclusive('\n').map(without_break_in_a_word).chain(["\n"]).collect();
    // tree-sitter-bash hands code points to C's `isdigit`, which reads out of bounds past 255. Offsets stay the same.
    let ascii: Vec<u8> = text.bytes().map(|byte| byte.min(ASCII_DELETE)).collect();
    let mut parser = Parser::new();
    if parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_err() {
        return Ok(Statement::Unreadable(text));
    }
    // Its lexer can go over a bad script many times between two reports, so what it reads is paid for too.
    let (shared, is_cut_short) = (std::cell::RefCell::new(&mut *budget), std::cell::Cell::new(false));
    let pay = |steps: usize| {
        is_cut_short.set(is_cut_short.get() || shared.borrow_mut().spend_steps(steps).is_err());
        !is_cut_short.get()
    };
    let mut report =
        |_: &ParseState| if pay(STEPS_PER_REPORT) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let mut read = |offset: usize, _| {
        let rest = ascii.get(offset..).filter(|_| pay(1)).unwrap_or_default();
        rest.get(..256).unwrap_or(rest)
    };
    let tree = parser.parse_with_options(&mut read, None, Some(ParseOptions::new().progress_callback(&mut report)));
    let tree = tree.filter(|_| !is_cut_short.get()).ok_or(Limit::Steps)?;
    Source { text: &text, budget }.statement(tree.root_node())
}

/// Pipes and backquotes can be grouped in several ways. The parser copies its stack for each, and reports no progress.
fn steps_for_ambiguity(script: &str) -> usize {
    let pipes = script.matches('|').count() - 2 * script.matches(" ||").count();
    let forks = pipes + 4 * script.matches('`').count();
    let groupings = if forks > 0 { forks + GROUPINGS_AT_ONCE } else { 0 };
    let tokens = script.split_whitespace().count() + script.bytes().filter(u8::is_ascii_punctuation).count();
    groupings.saturating_mul(tokens) / 16
}

/// The parser takes every `\` at a line's end for a space. To the shell it is nothing.
fn without_break_in_a_word(line: &str) -> &str {
    let is_in_a_word = |before: &&str| !before.ends_with([' ', '\t', '\\']) && !before.trim_start().starts_with('#');
    line.strip_suffix("\\\n").filter(is_in_a_word).unwrap_or(line)
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

pub fn named_children(node: Node<'_>) -> Vec<Node<'_>> {
    children(node).into_iter().filter(Node::is_named).collect()
}

pub fn fields<'tree>(node: Node<'tree>, name: &str) -> Vec<Node<'tree>> {
    node.children_by_field_name(name, &mut node.walk()).collect()
}

pub fn has_token(node: Node<'_>, token: &str) -> bool {
    children(node).iter().any(|child| child.kind() == token)
}

impl<'a> Source<'a> {
    pub fn text_of(&self, node: Node<'_>) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    pub fn field_text(&self, node: Node<'_>, name: &str) -> &'a str {
        node.child_by_field_name(name).map_or("", |field| self.text_of(field))
    }

    pub fn sequence(&mut self, nodes: &[Node<'_>]) -> Within<Statement> {
        let statements = nodes.iter().filter(|node| node.is_named()).map(|node| self.statement(*node));
        statements.collect::<Within<_>>().map(Statement::Sequence)
    }

    pub fn statement(&mut self, node: Node<'_>) -> Within<Statement> {
        self.budget.descend()?;
        let statement = self.by_kind(node);
        self.budget.ascend();
        statement
    }

    fn by_kind(&mut self, node: Node<'_>) -> Within<Statement> {
        let inside = named_children(node);
        Ok(match (node.kind(), inside.as_slice()) {
            ("compound_statement", _) if has_token(node, "((") => Statement::Computed,
            ("program" | "compound_statement" | "do_group" | "else_clause", _) => self.sequence(&inside)?,
            ("subshell", _) => Statement::Subshell(self.sequence(&inside)?.into()),
            ("variable_assignment", _) => self.command(&[node])?,
            ("command" | "variable_assignments", _) => self.command(&inside)?,
            ("declaration_command" | "unset_command", _) => self.declaration(node)?,
            _ if first_of_series(node).is_some() => self.series(node)?,
            ("pipeline", [only]) => Statement::Pipeline(vec![self.statement(*only)?]),
            ("negated_command", [only]) => Statement::Not(self.statement(*only)?.into()),
            ("redirected_statement", _) => self.redirected(node)?,
            ("test_command", [expression]) => self.test(*expression)?,
            ("if_statement", _) => self.branches(node)?,
            ("case_statement", [value, arms @ ..]) => self.case(*value, arms)?,
            ("for_statement", _) => self.for_loop(node)?,
            ("while_statement", [condition @ .., body]) => {
                let condition = self.sequence(condition)?;
                let condition = if has_token(node, "until") { Statement::Not(condition.into()) } else { condition };
                Statement::While { condition: condition.into(), body: self.statement(*body)?.into() }
            }
            ("c_style_for_statement", [.., body]) => {
                Statement::While { condition: Statement::Computed.into(), body: self.statement(*body)?.into() }
            }
            ("function_definition", [name, body, ..]) => {
                self.budget.spend_on_copying(self.text_of(*body))?;
                let function = Function { fingerprint: fingerprint(self.text_of(*body)), body: self.statement(*body)? };
                Statement::Function { name: self.text_of(*name).to_owned(), function: function.into() }
            }
            _ => Statement::Unreadable(self.text_of(node).to_owned()),
        })
    }

    /// The tree nests `a && b | c >d && e` one level deeper for each command, so this goes down its left side in a loop.
    fn series(&mut self, node: Node<'_>) -> Within<Statement> {
        let (mut innermost, mut levels) = (node, Vec::new());
        while let Some(first) = first_of_series(innermost) {
            self.budget.spend_steps(1)?;
            levels.push(std::mem::replace(&mut innermost, first));
        }
        let mut statement = self.statement(innermost)?;
        for level in levels.into_iter().rev() {
            let rest = named_children(level).split_off(1);
            if level.kind() == "redirected_statement" {
                statement = self.redirect_all(statement, &rest)?;
                continue;
            }
            for next in rest {
                let next = self.statement(next)?;
                statement = match level.kind() {
                    "list" => chain(statement, has_token(level, "&&"), next),
                    _ => pipe(statement, next),
                };
            }
        }
        Ok(statement)
    }

    fn command(&mut self, parts: &[Node<'_>]) -> Within<Statement> {
        let (mut assignments, mut words, mut redirects) = (Vec::new(), Vec::<Word>::new(), Vec::new());
        let mut end_of_last_word = None;
        for part in parts {
            match part.kind() {
                "variable_assignment" => assignments.push(self.assignment(*part)?),
                "file_redirect" | "herestring_redirect" => redirects.push(*part),
                _ => {
                    // The parser sometimes cuts one word in two.
                    let touches = end_of_last_word.replace(part.end_byte()) == Some(part.start_byte());
                    let touches = touches && !self.text_of(*part).starts_with(['\n', ' ', '\t']);
                    let word = self.word(*part)?;
                    match words.last_mut().filter(|_| touches) {
                        Some(last) => last.extend(word),
                        None => words.push(word),
                    }
                }
            }
        }
        self.redirect_all(Statement::Command { assignments, words }, &redirects)
    }

    /// `export A=1` becomes `export A; A=1`.
    fn declaration(&mut self, node: Node<'_>) -> Within<Statement> {
        let (mut words, mut assignments) = (Vec::new(), Vec::new());
        for part in children(node) {
            if part.kind() == "variable_assignment" {
                words.push(literal(self.field_text(part, "name")));
                assignments.push(self.assignment(part)?);
            } else {
                words.push(self.word(part)?);
            }
        }
        Ok(Statement::Sequence(vec![Statement::command(words), Statement::Command { assignments, words: Vec::new() }]))
    }

    fn assignment(&mut self, node: Node<'_>) -> Within<Assignment> {
        let (target, value) = (self.field_text(node, "name"), node.child_by_field_name("value"));
        let is_array = value.is_some_and(|value| value.kind() == "array");
        let parts = value.map(|value| if is_array { named_children(value) } else { vec![value] }).unwrap_or_default();
        let (name, values) = match target.split_once('[') {
            Some((array, _)) => (array, vec![literal(UNKNOWN)]),
            None => (target, self.words(&parts)?),
        };
        Ok(Assignment { name: name.to_owned(), appends: has_token(node, "+="), values, is_array })
    }

    fn branches(&mut self, node: Node<'_>) -> Within<Statement> {
        let is_alternative = |part: &Node<'_>| matches!(part.kind(), "elif_clause" | "else_clause");
        let (alternatives, own): (Vec<Node<'_>>, Vec<Node<'_>>) = children(node).into_iter().partition(is_alternative);
        let (mut arms, mut otherwise) = (vec![self.branch(&own)?], Statement::nothing());
        for alternative in alternatives {
            match alternative.kind() {
                "else_clause" => otherwise = self.statement(alternative)?,
                _ => arms.push(self.branch(&children(alternative))?),
            }
        }
        Ok(Statement::If { arms, otherwise: otherwise.into() })
    }

    /// The condition and the body.
    fn branch(&mut self, parts: &[Node<'_>]) -> Within<(Statement, Statement)> {
        let mut halves = parts.splitn(2, |part| part.kind() == "then");
        Ok((self.sequence(halves.next().unwrap_or_default())?, self.sequence(halves.next().unwrap_or_default())?))
    }

    fn case(&mut self, value: Node<'_>, items: &[Node<'_>]) -> Within<Statement> {
        let mut arms = Vec::new();
        for item in items {
            let patterns = fields(*item, "value");
            let body = named_children(*item).split_off(patterns.len().min(named_children(*item).len()));
            arms.push((self.words(&patterns)?, self.sequence(&body)?));
        }
        Ok(Statement::Case { value: self.word(value)?, arms })
    }

    fn for_loop(&mut self, node: Node<'_>) -> Within<Statement> {
        let values = if has_token(node, "in") { self.words(&fields(node, "value"))? } else { vec![literal(UNKNOWN)] };
        let body = self.sequence(&fields(node, "body"))?.into();
        Ok(Statement::For { variable: self.field_text(node, "variable").to_owned(), values, body })
    }

    /// `[ ]` and `[[ ]]` become the command `test`.
    fn test(&mut self, node: Node<'_>) -> Within<Statement> {
        self.budget.descend()?;
        let (operator, operands) = (self.field_text(node, "operator"), named_children(node));
        let operands: Vec<Node<'_>> = operands.into_iter().filter(|part| part.kind() != "test_operator").collect();
        let statement = match (node.kind(), operator, operands.as_slice()) {
            ("parenthesized_expression", _, [only]) => self.test(*only)?,
            ("unary_expression", "!", [only]) => Statement::Not(self.test(*only)?.into()),
            ("binary_expression", "&&" | "||" | "-a" | "-o", [first, second]) => {
                chain(self.test(*first)?, matches!(operator, "&&" | "-a"), self.test(*second)?)
            }
            ("unary_expression", _, [only]) => test_of([literal(operator), self.quoted(*only)?]),
            ("binary_expression", _, [left, right]) => {
                test_of([self.quoted(*left)?, literal(operator), self.quoted(*right)?])
            }
            _ => test_of([self.quoted(node)?]),
        };
        self.budget.ascend();
        Ok(statement)
    }
}

fn test_of<const N: usize>(operands: [Word; N]) -> Statement {
    Statement::command([literal("test")].into_iter().chain(operands).collect())
}

/// What a list or a pipeline begins with, or the list or pipeline that a redirect stands around.
fn first_of_series(node: Node<'_>) -> Option<Node<'_>> {
    let first_of_several = |node| match named_children(node)[..] {
        [first, _] if node.kind() == "list" => Some(first),
        [first, _, ..] if node.kind() == "pipeline" => Some(first),
        _ => None,
    };
    match node.kind() {
        "redirected_statement" => {
            named_children(node).first().copied().filter(|body| first_of_several(*body).is_some())
        }
        _ => first_of_several(node),
    }
}

pub fn chain(first: Statement, if_succeeded: bool, second: Statement) -> Statement {
    let (first, mut rest) = match first {
        Statement::Chain { first, rest } => (first, rest),
        single => (single.into(), Vec::new()),
    };
    rest.push((if_succeeded, second));
    Statement::Chain { first, rest }
}
