//! One way in which a script can go.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{
    forgetting::{Bearing, forget},
    syntax::Function,
};
use crate::user_data::{
    budget::{Budget, Limit, MAX_NAMES, Within},
    formats::bootstrap_sh,
    host::{self, Host, Texts},
    text::UNKNOWN,
};

/// Beyond this, worlds are blurred into one.
const MAX_WORLDS: usize = 16;
/// Into which one statement may divide each of so many.
const MAX_BRANCHES: usize = 4;

#[derive(Clone, Default, PartialEq)]
pub struct World {
    pub host: Host,
    pub shell: Shell,
    pub input: Option<Rc<str>>,
    /// None while nobody reads it.
    pub output: Option<String>,
    /// Of the last command. None if only the node can know.
    pub succeeded: Option<bool>,
    pub flow: Flow,
}

/// What ends with a process.
#[derive(Clone, Default, PartialEq)]
pub struct Shell {
    pub variables: Texts,
    pub exported: BTreeSet<Rc<str>>,
    /// What the running function's `local` variables hide.
    pub hidden: BTreeMap<Rc<str>, Option<Rc<str>>>,
    pub functions: BTreeMap<Rc<str>, Rc<Function>>,
    pub arguments: Arguments,
    pub directory: Rc<str>,
    /// Code that we cannot see has run, and may have set any variable.
    pub has_unknown_variables: bool,
}

/// `$1` and so on. Copies share the words, so that `shift` and a comparison take the same time for any number.
#[derive(Clone, Default)]
pub struct Arguments {
    all: Rc<[String]>,
    shifted: usize,
}

impl Arguments {
    pub fn of(words: &[String]) -> Self {
        Self { all: words.into(), shifted: 0 }
    }

    pub fn words(&self) -> &[String] {
        self.all.get(self.shifted..).unwrap_or_default()
    }

    pub fn shift(&mut self, count: usize) {
        self.shifted = self.shifted.saturating_add(count);
    }
}

impl PartialEq for Arguments {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.words(), other.words()) || self.words() == other.words()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    #[default]
    Next,
    Continue,
    Break,
    Return,
    Exit,
}

impl World {
    pub fn on(host: Host) -> Self {
        Self { host, ..Self::default() }
    }

    pub fn has_given_up(&self) -> bool {
        self.flow == Flow::Exit && self.succeeded == Some(false)
    }

    pub fn ending(mut self, succeeded: Option<bool>) -> Vec<Self> {
        self.succeeded = succeeded;
        vec![self]
    }

    /// Pays for copying and comparing it.
    pub fn pay(&self, budget: &mut Budget) -> Within<()> {
        let Shell { variables, exported, hidden, functions, .. } = &self.shell;
        let names = exported.iter().chain(hidden.keys()).chain(variables.keys()).chain(functions.keys());
        if self.host.files().len() + variables.len().max(exported.len()) + hidden.len() + functions.len() > MAX_NAMES {
            return Err(Limit::Names);
        }
        let values = variables.values().chain(hidden.values().flatten()).chain(&self.input);
        let value_bytes = values.map(|value| value.len()).sum();
        budget.spend_steps(1 + self.host.weight() + host::weight(names.map(|name| name.len()).chain([value_bytes])))?;
        budget.spend_on_copying(self.output.as_deref().unwrap_or_default())
    }

    pub fn path(&self, name: &str) -> String {
        let directory = if name.starts_with('/') { "" } else { &self.shell.directory };
        let parts = name.split('/').filter(|part| !["", "."].contains(part)).flat_map(|part| ["/", part]);
        [directory].into_iter().chain(parts).collect()
    }

    /// None for a file that we do not know.
    pub fn read(&self, name: &str) -> Option<Rc<str>> {
        let path = self.path(name);
        self.host.read(&path).or_else(|| bootstrap_sh::image_file(&path).map(Rc::from))
    }

    pub fn take_input(&mut self) -> Rc<str> {
        self.input.take().unwrap_or_else(|| UNKNOWN.into())
    }

    fn blur_with(&mut self, other: Self) {
        self.host.blur_with(other.host);
        host::blur(&mut self.shell.variables, &other.shell.variables);
        self.shell.exported.extend(other.shell.exported);
        self.shell.functions.retain(|name, body| other.shell.functions.get(name) == Some(body));
        self.shell.has_unknown_variables |= other.shell.has_unknown_variables;
        if self.shell.arguments != other.shell.arguments {
            self.shell.arguments = Arguments::of(&[UNKNOWN.to_owned()]);
        }
        if self.output != other.output {
            self.output = Some(UNKNOWN.to_owned());
        }
        self.succeeded = self.succeeded.filter(|_| self.succeeded == other.succeeded);
    }
}

impl Shell {
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn restore(&mut self, name: Rc<str>, value: Option<Rc<str>>) {
        match value {
            Some(value) => self.variables.insert(name, value),
            None => self.variables.remove(&name),
        };
    }

    /// That of a program which this one starts.
    pub fn for_child(&self, arguments: &[String]) -> Self {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| self.exported.contains(name));
        Self {
            variables,
            arguments: Arguments::of(arguments),
            hidden: BTreeMap::new(),
            functions: BTreeMap::new(),
            has_unknown_variables: false,
            ..self.clone()
        }
    }
}

/// Drops repeats. If there are still too many, they forget what sets them apart, and at last become one at each point.
pub fn fewest(worlds: Vec<World>) -> Vec<World> {
    let mut worlds = distinct(worlds);
    for bearing in Bearing::LEAST_FIRST {
        if worlds.len() > MAX_WORLDS {
            forget(&mut worlds, bearing);
            worlds = distinct(worlds);
        }
    }
    if worlds.len() > MAX_WORLDS { blurred(worlds) } else { worlds }
}

fn distinct(worlds: Vec<World>) -> Vec<World> {
    let mut kept: Vec<World> = Vec::new();
    for world in worlds {
        if !kept.contains(&world) {
            kept.push(world);
        }
        if kept.len() > MAX_WORLDS * MAX_BRANCHES {
            kept = blurred(kept);
        }
    }
    kept
}

fn blurred(worlds: Vec<World>) -> Vec<World> {
    let mut by_point: BTreeMap<(Flow, bool), World> = BTreeMap::new();
    for world in worlds {
        let point = (world.flow, world.has_given_up());
        match by_point.get_mut(&point) {
            Some(first) => first.blur_with(world),
            None => drop(by_point.insert(point, world)),
        }
    }
    by_point.into_values().collect()
}
