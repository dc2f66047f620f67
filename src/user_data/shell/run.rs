//! Follows a script's structure: lists, branches, loops, pipes and redirects.

use std::rc::Rc;

use super::{
    builtins::matches_pattern,
    parse::parse,
    syntax::{Assignment, Redirect, Statement, Word},
    world::{Flow, Shell, World, fewest},
};
use crate::user_data::{
    Reader,
    budget::Within,
    text::{UNKNOWN, is_known},
};

pub type Worlds = Within<Vec<World>>;

impl Reader {
    /// A script in another language is not followed.
    pub(super) fn run_text(&mut self, script: &str, worlds: Vec<World>) -> Worlds {
        self.budget.spend_on_reading(script)?;
        let interpreter = script.trim_start().lines().next().and_then(|first| first.strip_prefix("#!"));
        if interpreter.is_some_and(|line| !line.split_whitespace().any(|word| word.ends_with("sh"))) {
            self.mentions.note(script);
            return Ok(worlds);
        }
        let statement = parse(script, &mut self.budget)?;
        self.run_on_all(&statement, worlds)
    }

    pub(super) fn run(&mut self, statement: &Statement, world: World) -> Worlds {
        world.pay(&mut self.budget)?;
        self.budget.descend()?;
        let worlds = self.by_kind(statement, world)?;
        self.budget.ascend();
        worlds.iter().skip(1).try_for_each(|world| world.pay(&mut self.budget))?;
        Ok(fewest(worlds))
    }

    /// What `step` does to the shell's own state ends with it.
    pub(super) fn apart(&mut self, world: World, step: impl FnOnce(&mut Self, World) -> Worlds) -> Worlds {
        let shell: Shell = world.shell.clone();
        let ends = step(self, world)?.into_iter();
        Ok(ends.map(|end| World { shell: shell.clone(), flow: Flow::Next, ..end }).collect())
    }

    fn run_on_all(&mut self, statement: &Statement, worlds: Vec<World>) -> Worlds {
        self.go_on(worlds, |reader, world| reader.run(statement, world))
    }

    /// Takes a step in each world that has not left the block.
    pub(super) fn go_on(&mut self, worlds: Vec<World>, mut step: impl FnMut(&mut Self, World) -> Worlds) -> Worlds {
        let mut after = Vec::new();
        for world in worlds {
            if world.flow == Flow::Next {
                after.extend(step(self, world)?);
            } else {
                world.pay(&mut self.budget)?;
                after.push(world);
            }
        }
        Ok(fewest(after))
    }

    fn by_kind(&mut self, statement: &Statement, mut world: World) -> Worlds {
        match statement {
            Statement::Sequence(statements) => {
                statements.iter().try_fold(world.ending(Some(true)), |mut worlds, next| {
                    // Worlds that differ only in how the last command ended are one.
                    worlds
                        .iter_mut()
                        .filter(|world| world.flow == Flow::Next)
                        .for_each(|world| world.succeeded = Some(true));
                    self.run_on_all(next, fewest(worlds))
                })
            }
            Statement::Subshell(body) => self.apart(world, |reader, world| reader.run(body, world)),
            Statement::Command { assignments, words } => self.command(assignments, words, world),
            Statement::Pipeline(parts) => self.pipeline(parts, world),
            Statement::Redirected { body, redirect } => self.redirected(body, redirect, world),
            Statement::Chain { first, rest } => {
                rest.iter().try_fold(self.run(first, world)?, |worlds, (if_succeeded, next)| {
                    let (taken, passed) = self.divide(worlds, *if_succeeded)?;
                    Ok(fewest(self.run_on_all(next, taken)?.into_iter().chain(passed).collect()))
                })
            }
            Statement::If { arms, otherwise } => self.branches(arms, otherwise, world),
            Statement::Not(inner) => {
                let ends = self.run(inner, world)?;
                self.go_on(ends, |_, end| {
                    let opposite = end.succeeded.map(|succeeded| !succeeded);
                    Ok(end.ending(opposite))
                })
            }
            Statement::Case { value, arms } => self.case(value, arms, world),
            Statement::For { variable, values, body } => self.for_loop(variable, values, body, world),
            // What holds after no round and after one is taken to hold after any number.
            Statement::While { condition, body } => {
                let tested = self.run(condition, world)?;
                let (taken, passed) = self.divide(tested, true)?;
                Ok(after_loop(self.run_on_all(body, taken)?.into_iter().chain(passed).collect()))
            }
            Statement::Function { name, function } => {
                self.budget.spend_bytes(name.len())?;
                world.shell.functions.insert(name.as_str().into(), Rc::clone(function));
                Ok(world.ending(Some(true)))
            }
            Statement::Computed => Ok(world.ending(None)),
            Statement::Unreadable(text) => {
                self.budget.spend_on_reading(text)?;
                self.mentions.doubt(text);
                Ok(world.ending(None))
            }
        }
    }

    /// The worlds whose last command may have ended as `succeeded` says, and those where it may not have.
    fn divide(&mut self, worlds: Vec<World>, succeeded: bool) -> Within<(Vec<World>, Vec<World>)> {
        let (mut taken, mut passed) = (Vec::new(), Vec::new());
        for world in worlds {
            world.pay(&mut self.budget)?;
            match world.succeeded {
                _ if world.flow != Flow::Next => passed.push(world),
                Some(known) if known == succeeded => taken.push(world),
                Some(_) => passed.push(world),
                None => {
                    taken.push(World { succeeded: Some(succeeded), ..world.clone() });
                    passed.push(World { succeeded: Some(!succeeded), ..world });
                }
            }
        }
        Ok((taken, passed))
    }

    fn branches(&mut self, arms: &[(Statement, Statement)], otherwise: &Statement, world: World) -> Worlds {
        let (mut undecided, mut after) = (vec![world], Vec::new());
        for (condition, body) in arms {
            let tested = self.run_on_all(condition, undecided)?;
            let (taken, passed) = self.divide(tested, true)?;
            let ends = self.run_on_all(body, taken)?;
            (undecided, after) = (passed, self.gather(after, ends)?);
        }
        after.extend(self.run_on_all(otherwise, undecided)?);
        Ok(after)
    }

    /// Adds the ends of one more branch.
    fn gather(&mut self, mut after: Vec<World>, ends: Vec<World>) -> Worlds {
        if ends.is_empty() {
            return Ok(after);
        }
        after.iter().try_for_each(|world| world.pay(&mut self.budget))?;
        after.extend(ends);
        Ok(fewest(after))
    }

    fn case(&mut self, value: &Word, arms: &[(Vec<Word>, Statement)], mut world: World) -> Worlds {
        let (value, mut after) = (self.string(value, &mut world)?, Vec::new());
        for (patterns, body) in arms {
            let mut outcomes = Vec::new();
            for pattern in patterns {
                self.budget.spend_on_copying(&value)?;
                outcomes.push(matches_pattern(&value, &self.string(pattern, &mut world)?));
            }
            if outcomes.iter().any(|outcome| *outcome != Some(false)) {
                let ends = self.run(body, world.clone())?;
                after = self.gather(after, ends)?;
            }
            if outcomes.contains(&Some(true)) {
                return Ok(after);
            }
        }
        after.extend(world.ending(Some(true)));
        Ok(after)
    }

    fn for_loop(&mut self, variable: &str, values: &[Word], body: &Statement, mut world: World) -> Worlds {
        let values = self.fields(values, &mut world)?;
        let mut worlds = vec![world];
        for value in values {
            // A pattern or a computed list may have no items.
            let is_certain = is_known(&value) && !value.contains('*');
            worlds = self.go_on(worlds, |reader, mut world| {
                let skipped = (!is_certain).then(|| world.clone());
                reader.budget.spend_bytes(variable.len())?;
                world.shell.set(variable, if is_certain { &value } else { UNKNOWN });
                let mut ends = reader.run(body, world)?;
                ends.iter_mut().filter(|end| end.flow == Flow::Continue).for_each(|end| end.flow = Flow::Next);
                Ok(ends.into_iter().chain(skipped).collect())
            })?;
        }
        Ok(after_loop(worlds))
    }

    fn pipeline(&mut self, parts: &[Statement], mut world: World) -> Worlds {
        let Some((last, senders)) = parts.split_last() else { return Ok(vec![world]) };
        let output = world.output.take();
        let mut worlds = vec![world];
        for sender in senders {
            worlds = self.go_on(worlds, |reader, world| {
                let listening = World { output: Some(String::new()), ..world };
                let ends = reader.apart(listening, |reader, world| reader.run(sender, world))?.into_iter();
                Ok(ends
                    .map(|end| World { input: end.output.map(Rc::from), output: None, succeeded: None, ..end })
                    .collect())
            })?;
        }
        let ends = self.go_on(worlds, |reader, world| {
            reader.apart(World { output: output.clone(), ..world }, |reader, world| reader.run(last, world))
        })?;
        Ok(ends.into_iter().map(|end| World { input: None, ..end }).collect())
    }

    fn redirected(&mut self, body: &Statement, redirect: &Redirect, mut world: World) -> Worlds {
        let input = match redirect {
            Redirect::ToFile { path, appends } => return self.run_into_file(body, path, *appends, world),
            Redirect::FromText(text) => Some(self.string(text, &mut world)?.into()),
            Redirect::FromFile(path) => {
                let path = self.string(path, &mut world)?;
                world.read(&path)
            }
        };
        let before = std::mem::replace(&mut world.input, input);
        Ok(self.run(body, world)?.into_iter().map(|end| World { input: before.clone(), ..end }).collect())
    }

    fn run_into_file(&mut self, body: &Statement, path: &Word, appends: bool, mut world: World) -> Worlds {
        let path = self.string(path, &mut world)?;
        let before = std::mem::replace(&mut world.output, super::tools::is_kept(&path).then(String::new));
        let mut ends = self.run(body, world)?;
        for end in &mut ends {
            if let Some(written) = std::mem::replace(&mut end.output, before.clone()) {
                self.write(&path, &written, appends, end)?;
            }
        }
        Ok(ends)
    }

    /// Assignments before a command's name are its environment, and no more.
    fn command(&mut self, assignments: &[Assignment], words: &[Word], mut world: World) -> Worlds {
        world.succeeded = Some(true);
        let fields = self.fields(words, &mut world)?;
        let mut saved = Vec::new();
        for assignment in assignments {
            let name: Rc<str> = assignment.name.as_str().into();
            if !fields.is_empty() {
                let was_private = world.shell.exported.insert(name.clone());
                saved.push((world.shell.variables.get(&name).cloned(), was_private, name));
            }
            self.assign(assignment, &mut world)?;
        }
        let mut ends = self.call(&fields, world)?;
        for end in &mut ends {
            self.budget.spend_steps(saved.len())?;
            for (value, was_private, name) in saved.iter().rev().cloned() {
                if was_private {
                    end.shell.exported.remove(&name);
                }
                end.shell.restore(name, value);
            }
        }
        Ok(ends)
    }
}

fn after_loop(mut worlds: Vec<World>) -> Vec<World> {
    for world in worlds.iter_mut().filter(|world| world.flow <= Flow::Break) {
        (world.flow, world.succeeded) = (Flow::Next, Some(true));
    }
    worlds
}
