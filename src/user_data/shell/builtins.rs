//! The commands that the shell carries out itself.

use std::rc::Rc;

use super::{
    run::Worlds,
    syntax::Function,
    world::{Arguments, Flow, World},
};
use crate::user_data::{
    Reader,
    budget::Limit,
    host::Texts,
    text::{UNKNOWN, is_known},
};

/// The image's own, which set nothing that concerns the kubelet.
const SYSTEM_FILES: [&str; 5] =
    ["/etc/os-release", "/etc/lsb-release", "/etc/environment", "/etc/profile", "/etc/bashrc"];
/// Every path that a script names begins with its directory.
const MAX_DIRECTORY_BYTES: usize = 256;
/// A function that calls itself with nothing changed is a loop. Two rounds show what follows the inner call too.
const ROUNDS_OF_RECURSION: usize = 2;

/// A function that is running, and what it began with.
#[derive(PartialEq)]
pub struct Call {
    function: Rc<Function>,
    arguments: Arguments,
    variables: Texts,
}

impl Reader {
    /// Finds the command as the shell does: a function, a built-in, or a program.
    pub(super) fn call(&mut self, words: &[String], mut world: World) -> Worlds {
        let Some((name, arguments)) = words.split_first() else { return Ok(vec![world]) };
        if let Some(function) = world.shell.functions.get(name.as_str()).cloned() {
            return self.call_function(&function, arguments, world);
        }
        let names =
            || arguments.iter().filter(|word| !word.starts_with('-')).map(|word| Rc::<str>::from(word.as_str()));
        let shell = &mut world.shell;
        match name.as_str() {
            "false" => return Ok(world.ending(Some(false))),
            "test" | "[" => {
                let outcome = test(arguments, &world);
                return Ok(world.ending(outcome));
            }
            "exit" => return Ok(leave(Flow::Exit, arguments, world)),
            "return" => return Ok(leave(Flow::Return, arguments, world)),
            "source" | "." => return self.source(arguments.first().map_or(UNKNOWN, String::as_str), world),
            "eval" => {
                shell.has_unknown_variables |= arguments.iter().any(|word| word.starts_with(UNKNOWN));
                return self.run_text(&arguments.join(" "), vec![world]);
            }
            "read" | "mapfile" | "readarray" | "getopts" => {
                names().for_each(|name| shell.set(&name, UNKNOWN));
                return Ok(world.ending(None));
            }
            "break" => world.flow = Flow::Break,
            "continue" => world.flow = Flow::Continue,
            "export" => {
                shell.has_unknown_variables |= names().any(|name| !is_known(&name));
                for word in names() {
                    let (name, value) =
                        word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
                    value.inspect(|value| shell.set(name, value));
                    shell.exported.insert(name.into());
                }
            }
            "local" => {
                for name in names() {
                    shell.hidden.entry(name.clone()).or_insert(shell.variables.get(&name).cloned());
                }
            }
            "unset" => names().for_each(|name| shell.restore(name, None)),
            "shift" => {
                let count = arguments.first().and_then(|count| count.parse().ok()).unwrap_or(1);
                shell.arguments.shift(count);
            }
            "cd" => {
                let path = world.path(arguments.first().map_or("/root", String::as_str));
                world.shell.directory = if path.len() > MAX_DIRECTORY_BYTES { UNKNOWN } else { &path }.into();
            }
            ":" | "true" | "set" | "trap" | "declare" | "typeset" | "readonly" => {}
            _ => return self.start_program(name, arguments, world),
        }
        Ok(world.ending(Some(true)))
    }

    fn call_function(&mut self, function: &Rc<Function>, arguments: &[String], mut world: World) -> Worlds {
        let (arguments, variables) = (Arguments::of(arguments), world.shell.variables.clone());
        let call = Call { function: Rc::clone(function), arguments: arguments.clone(), variables };
        let mut rounds = 0;
        for running in self.calls.iter().filter(|running| running.function == call.function) {
            world.pay(&mut self.budget)?;
            rounds += usize::from(*running == call);
        }
        if rounds == ROUNDS_OF_RECURSION {
            return Ok(Vec::new());
        }

        let callers_arguments = std::mem::replace(&mut world.shell.arguments, arguments);
        let callers_hidden = std::mem::take(&mut world.shell.hidden);
        self.calls.push(call);
        let mut ends = self.run(&function.body, world)?;
        self.calls.pop();
        // No way through it ever returns.
        if ends.is_empty() && self.calls.is_empty() {
            return Err(Limit::Depth);
        }
        for end in &mut ends {
            for (name, value) in std::mem::replace(&mut end.shell.hidden, callers_hidden.clone()) {
                end.shell.restore(name, value);
            }
            end.shell.arguments = callers_arguments.clone();
        }
        Ok(returned(ends))
    }

    fn source(&mut self, path: &str, mut world: World) -> Worlds {
        let script = world.read(path).unwrap_or_else(|| UNKNOWN.into());
        self.mentions.follow(&world.path(path));
        world.shell.has_unknown_variables |=
            !SYSTEM_FILES.contains(&path) && script.lines().any(|line| line.trim() == UNKNOWN);
        self.run_text(&script, vec![world]).map(returned)
    }
}

fn leave(flow: Flow, arguments: &[String], mut world: World) -> Vec<World> {
    world.flow = flow;
    world.ending(arguments.first().and_then(|code| code.parse::<u8>().ok()).map(|code| code == 0))
}

fn returned(mut worlds: Vec<World>) -> Vec<World> {
    worlds.iter_mut().filter(|world| world.flow != Flow::Exit).for_each(|world| world.flow = Flow::Next);
    worlds
}

/// None if only the node can tell.
fn test(arguments: &[String], world: &World) -> Option<bool> {
    let operands: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let has_text = |text: &str| {
        if text.is_empty() { Some(false) } else { (!text.replace(UNKNOWN, "").is_empty()).then_some(true) }
    };
    let order = |left: &str, right: &str| Some(left.parse::<i64>().ok()?.cmp(&right.parse().ok()?));
    match *operands.strip_suffix(&["]"]).unwrap_or(&operands) {
        [text] | ["-n", text] => has_text(text),
        ["-z", text] => has_text(text).map(|has_text| !has_text),
        ["-f" | "-e", path] => world.host.read(&world.path(path)).filter(|text| &**text != UNKNOWN).map(|_| true),
        [left, "=" | "==", right] => matches_pattern(left, right),
        [left, "!=", right] => matches_pattern(left, right).map(|is_equal| !is_equal),
        [left, "-eq", right] => order(left, right).map(std::cmp::Ordering::is_eq),
        [left, "-ne", right] => order(left, right).map(std::cmp::Ordering::is_ne),
        [left, "-gt", right] => order(left, right).map(std::cmp::Ordering::is_gt),
        [left, "-lt", right] => order(left, right).map(std::cmp::Ordering::is_lt),
        _ => None,
    }
}

/// None if we cannot tell.
pub fn matches_pattern(value: &str, pattern: &str) -> Option<bool> {
    if pattern == "*" {
        return Some(true);
    }
    (is_known(value) && is_known(pattern) && !pattern.contains(['*', '?', '['])).then(|| value == pattern)
}
