//! Ways in which a simulated call can go wrong.

use std::{collections::BTreeMap, time::Duration};

use crate::fleet::cloud::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call fails, and has no effect.
    Fail(ErrorKind),
    /// The call has its effect, and the caller gets an error.
    LoseReply,
    /// The call has its effect only after this long.
    Stall(Duration),
    /// The call has its effect at once, and its answer takes this long.
    DelayReply(Duration),
    /// A read shows the state of this long ago.
    Lag(Duration),
    /// A read finds nothing.
    Empty,
    /// Just before the call, AWS launches whatever is missing.
    LaunchSlipsIn,
}

#[derive(Debug, Default)]
pub struct Faults {
    once: Vec<(&'static str, Fault)>,
    always: BTreeMap<String, Fault>,
}

impl Faults {
    /// For the next call of `operation` that has no fault queued yet.
    pub fn once(&mut self, operation: &'static str, fault: Fault) {
        self.once.push((operation, fault));
    }

    pub fn always(&mut self, operation: &str, fault: Fault) {
        self.always.insert(operation.to_owned(), fault);
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    pub fn queued(&self) -> usize {
        self.once.len()
    }

    pub(super) fn take(&mut self, operation: &str) -> Option<Fault> {
        match self.once.iter().position(|(queued, _)| *queued == operation) {
            Some(position) => Some(self.once.remove(position).1),
            None => self.always.get(operation).copied(),
        }
    }
}
