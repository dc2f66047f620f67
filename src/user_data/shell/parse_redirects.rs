//! Redirects and here-documents, from tree-sitter's tree.

use tree_sitter::Node;

use super::{
    parse::{Source, chain, fields, has_token, named_children},
    syntax::{Redirect, Statement, Word, literal},
};
use crate::user_data::budget::Within;

impl Source<'_> {
    pub fn redirected(&mut self, node: Node<'_>) -> Within<Statement> {
        let (body, redirects): (Vec<Node<'_>>, Vec<Node<'_>>) =
            named_children(node).into_iter().partition(|part| !part.kind().ends_with("_redirect"));
        let body = body.first().map_or(Ok(Statement::nothing()), |body| self.statement(*body))?;
        self.redirect_all(body, &redirects)
    }

    pub fn redirect_all(&mut self, body: Statement, redirects: &[Node<'_>]) -> Within<Statement> {
        let Some((last, earlier)) = redirects.split_last() else { return Ok(body) };
        self.budget.descend()?;
        let statement = self.redirect_all(body, earlier).and_then(|body| self.redirect(body, *last));
        self.budget.ascend();
        statement
    }

    fn redirect(&mut self, body: Statement, node: Node<'_>) -> Within<Statement> {
        match node.kind() {
            "heredoc_redirect" => self.here_document(body, node),
            "herestring_redirect" => {
                let text = self.joined(&named_children(node))?.into_iter().chain(literal("\n")).collect();
                Ok(attach(body, Some(Redirect::FromText(text)), Vec::new()))
            }
            _ => {
                let mut words = self.words(&fields(node, "destination"))?.into_iter();
                let is_of_errors = !["", "0", "1"].contains(&self.field_text(node, "descriptor"));
                let appends = has_token(node, ">>") || has_token(node, "&>>");
                let redirect = words.next().filter(|_| !is_of_errors).map(|path| {
                    if has_token(node, "<") { Redirect::FromFile(path) } else { Redirect::ToFile { path, appends } }
                });
                Ok(attach(body, redirect, words.collect()))
            }
        }
    }

    fn here_document(&mut self, body: Statement, node: Node<'_>) -> Within<Statement> {
        let text = self.here_text(node)?;
        let fed = attach(body, Some(Redirect::FromText(text)), self.words(&fields(node, "argument"))?);
        let mut statement = self.redirect_all(fed, &fields(node, "redirect"))?;
        if let Some(pipeline) = named_children(node).into_iter().find(|part| part.kind() == "pipeline") {
            let receiver = self.sequence(&named_children(pipeline))?;
            statement = pipe(statement, receiver);
        }
        match node.child_by_field_name("right") {
            Some(right) => Ok(chain(statement, has_token(node, "&&"), self.statement(right)?)),
            None => Ok(statement),
        }
    }
}

/// The parser puts a redirect, and any word after it, around a whole pipeline or list. They belong to its last command.
fn attach(statement: Statement, redirect: Option<Redirect>, more_words: Vec<Word>) -> Statement {
    change_last(statement, |mut last| {
        let mut inner = &mut last;
        while let Statement::Redirected { body, .. } = inner {
            inner = body;
        }
        if let Statement::Command { words, .. } = inner {
            words.extend(more_words);
        }
        match redirect {
            Some(redirect) => Statement::Redirected { body: last.into(), redirect },
            None => last,
        }
    })
}

/// A pipe binds more tightly than `&&` and `||`.
pub fn pipe(sender: Statement, receiver: Statement) -> Statement {
    match sender {
        Statement::Chain { first, mut rest } => {
            let last = rest.pop().map(|(if_succeeded, last)| (if_succeeded, pipe(last, receiver)));
            rest.extend(last);
            Statement::Chain { first, rest }
        }
        Statement::Pipeline(mut parts) => {
            parts.push(receiver);
            Statement::Pipeline(parts)
        }
        single => Statement::Pipeline(vec![single, receiver]),
    }
}

fn change_last(statement: Statement, change: impl FnOnce(Statement) -> Statement) -> Statement {
    match statement {
        Statement::Chain { first, mut rest } => {
            let last = rest.pop().map(|(if_succeeded, last)| (if_succeeded, change_last(last, change)));
            rest.extend(last);
            Statement::Chain { first, rest }
        }
        Statement::Pipeline(mut parts) => {
            let last = parts.pop().map(|last| change_last(last, change));
            parts.extend(last);
            Statement::Pipeline(parts)
        }
        last => change(last),
    }
}
