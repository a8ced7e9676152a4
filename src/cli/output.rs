//! Standard output: results, as text or as JSON Lines. Everything else goes to standard error.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;
use serde_json::Value;

use crate::domain::Result;

pub struct Output {
    json: bool,
    closed: AtomicBool,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, closed: AtomicBool::new(false) }
    }

    pub fn is_json(&self) -> bool {
        self.json
    }

    /// Prints one result, in whichever form was asked for.
    pub fn emit(&self, json: impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let line =
            if self.json { serde_json::to_string(&json).map_err(io::Error::from)? } else { text() };
        Ok(writeln!(&mut &*self, "{line}")?)
    }

    /// Prints a line that only people need.
    pub fn say(&self, text: impl std::fmt::Display) -> Result<()> {
        Ok(if self.json { Ok(()) } else { writeln!(&mut &*self, "{text}") }?)
    }

    /// Whether the reader of standard output has gone away.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    fn noting_closure<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| {
            self.closed.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed)
        })
    }
}

impl Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.noting_closure(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.noting_closure(io::stdout().flush())
    }
}

/// Users' text with its control characters spelt out, so that it cannot drive the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let spell =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(spell).collect::<String>().into()
}

/// Says, in a write's JSON and on standard error, that its count leaves out shards that are down.
pub fn note_missing(shards: &[u32], mut json: Value) -> Value {
    if !shards.is_empty() {
        eprintln!(
            "The write is stored, and applies to every shard, but the count leaves out the shards \
             {shards:?}, which did not answer."
        );
        json["missing_shards"] = shards.into();
    }
    json
}

/// `1 item`, `12,000 items`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
