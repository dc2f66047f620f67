//! All that a command prints: tables, JSON, errors and progress.
//!
//! Tags, names and AWS's messages could forge a line or drive the terminal, so this module escapes them as the log does.

use std::{
    io::{self, Write},
    time::Duration,
};

use comfy_table::{Attribute, Cell, Color, Table, presets};
use indicatif::ProgressBar;
use serde::Serialize;

use super::UsageError;
use crate::telemetry::logs::printable;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    pub fn print(self, answer: &impl Serialize, as_text: impl FnOnce() -> Text) -> anyhow::Result<()> {
        // JSON escapes the line breaks in its strings, but not the controls from U+007F on.
        let text =
            if self == Self::Json { Text::lines(serde_json::to_string_pretty(answer)?.lines()) } else { as_text() };
        Ok(print(&text)?)
    }
}

/// What is safe to print. Its line breaks and colours are our own.
pub struct Text(String);

impl Text {
    pub fn line(line: &str) -> Self {
        Self(printable(line))
    }

    pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::joined(lines.into_iter().map(|line| Self::line(line.as_ref())), "\n")
    }

    /// With a blank line between them.
    pub fn sections(sections: impl IntoIterator<Item = Self>) -> Self {
        Self::joined(sections, "\n\n")
    }

    /// For a file whose own format has escaped what it holds. Our escapes would change its meaning.
    pub fn file(contents: String) -> Self {
        Self(contents)
    }

    /// After a blank line, and indented under its title.
    pub fn under(self, title: &str) -> Self {
        Self(format!("\n{}\n  {}", printable(title), self.0.replace('\n', "\n  ")))
    }

    fn joined(parts: impl IntoIterator<Item = Self>, separator: &str) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect::<Vec<_>>().join(separator))
    }
}

/// A reader that has gone, such as `head`, is no error.
pub fn print(text: &Text) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.0.trim_end_matches('\n')) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

pub fn warn(text: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(text));
}

/// One line, unless it is about one of the user's own files, whose faulty lines it may show.
pub fn report(error: &anyhow::Error) {
    let cause = format!("error: {error:#}");
    let text = if error.is::<UsageError>() { Text::lines(cause.lines()) } else { Text::line(&cause) };
    let _ = writeln!(io::stderr(), "{}", text.0);
}

/// Coloured only on a terminal.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Text {
    let mut table = Table::new();
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        table.force_no_tty();
    }
    table.load_style(presets::NOTHING).set_header(header.map(|title| Cell::new(title).add_attribute(Attribute::Bold)));
    table.add_rows(rows.into_iter().map(|row| row.map(|text| cell(&text))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Text(table.trim_fmt())
}

fn cell(text: &str) -> Cell {
    let cell = Cell::new(printable(text));
    match text {
        "ok" | "fits" => cell.fg(Color::Green),
        "warning" | "denied" | "scaling" | "assumed" | "shortage" | "paused" | "capped" | "limited" | "pinned" => {
            cell.fg(Color::Yellow)
        }
        "error" | "failed" | "failure" | "failing" | "broken" | "blocked" | "halted" | "misconfigured" => {
            cell.fg(Color::Red)
        }
        _ => cell,
    }
}

/// A spinner on standard error, if that is a terminal, until it is dropped.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start(what: &'static str) -> Self {
        let bar = ProgressBar::new_spinner().with_message(what);
        bar.enable_steady_tick(Duration::from_millis(120));
        Self(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
