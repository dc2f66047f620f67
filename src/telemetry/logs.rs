//! One line an event, on standard error.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

/// Libraries stay silent: their debug output holds credentials and user data.
pub fn init(format: Format, level: LevelFilter) {
    let layer =
        tracing_subscriber::fmt::layer().with_target(false).with_ansi(false).with_writer(|| OneLine(io::stderr()));
    let layer = match format {
        Format::Text => layer.boxed(),
        Format::Json => layer.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    let ours_only = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let _ = tracing_subscriber::registry().with(layer).with(ours_only).try_init();
}

/// Escapes what could start a line or drive a terminal. The escapes are valid in JSON too.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Gets each event in one write, and keeps a tag or a node name in it from forging another.
struct OneLine<W>(W);

impl<W: Write> Write for OneLine<W> {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = printable(&String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event))) + "\n";
        // A closed log is no reason to stop scaling.
        let _ = self.0.write_all(line.as_bytes());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
