//! As much of the shell's grammar as we follow.

use std::rc::Rc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statement {
    Sequence(Vec<Self>),
    Subshell(Box<Self>),
    /// With no words, the assignments outlast it.
    Command {
        assignments: Vec<Assignment>,
        words: Vec<Word>,
    },
    Pipeline(Vec<Self>),
    Redirected {
        body: Box<Self>,
        redirect: Redirect,
    },
    /// Each of `rest` runs if what came before succeeded (`&&`, true), or if it did not (`||`, false).
    Chain {
        first: Box<Self>,
        rest: Vec<(bool, Self)>,
    },
    Not(Box<Self>),
    If {
        /// The condition and body of the `if`, and of each `elif`.
        arms: Vec<(Self, Self)>,
        otherwise: Box<Self>,
    },
    Case {
        value: Word,
        arms: Vec<(Vec<Word>, Self)>,
    },
    For {
        variable: String,
        values: Vec<Word>,
        body: Box<Self>,
    },
    While {
        condition: Box<Self>,
        body: Box<Self>,
    },
    Function {
        name: String,
        function: Rc<Function>,
    },
    /// Its outcome is the node's to know.
    Computed,
    /// The parser made no sense of this text.
    Unreadable(String),
}

#[derive(Debug, Eq)]
pub struct Function {
    /// Of its text, so that two are quick to compare.
    pub fingerprint: String,
    pub body: Statement,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub appends: bool,
    /// Several make an array.
    pub values: Vec<Word>,
    pub is_array: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Redirect {
    FromFile(Word),
    FromText(Word),
    ToFile { path: Word, appends: bool },
}

pub type Word = Vec<Piece>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Quoted(Word),
    Variable { name: String, fallback: Option<Fallback> },
    Output(Box<Statement>),
}

/// `${name:-word}` and its like.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub operator: String,
    pub word: Word,
}

impl Statement {
    pub fn command(words: Vec<Word>) -> Self {
        Self::Command { assignments: Vec::new(), words }
    }

    pub fn nothing() -> Self {
        Self::Sequence(Vec::new())
    }
}

pub fn literal(text: &str) -> Word {
    vec![Piece::Text(text.to_owned())]
}
