//! JSON Lines: `{"id": "a", "code": "00ff", "attributes": {"price": 5}}` on each line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use serde_json::{Map, Value};

use super::{Entry, FINGERPRINT, Record, Records, Sink, parse_hex};
use crate::domain::{Context, Error, Result, excerpt};

/// No item takes more, however it is escaped.
const MAX_LINE: u64 = 1 << 20;

pub fn read_jsonl(path: &Path) -> Result<Records> {
    let record = |text: &str| match parse(text)? {
        (record, Some(Value::String(code))) => {
            Ok(Record { code: parse_hex(&code)?.into(), ..record })
        }
        _ => Err(Error::invalid(r#"it needs a "code", as a string of hexadecimal digits"#)),
    };
    Ok(Box::new(
        lines(path)?
            .map(move |next| next.map(|(line, text)| Entry { line, record: record(&text) })),
    ))
}

/// The lines of a file, or of standard input, that are not blank, with their numbers.
pub(super) fn lines(
    path: &Path,
) -> Result<impl Iterator<Item = Result<(u64, String)>> + Send + use<>> {
    let source: Box<dyn Read + Send> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).context(|| path.display())?),
    };
    let (mut source, path, mut line) = (BufReader::new(source), path.to_owned(), 0);
    Ok(std::iter::from_fn(move || {
        loop {
            line += 1;
            let place = || format!("{}: line {line}", path.display());
            let mut text = String::new();
            match read_line(source.by_ref().take(MAX_LINE), &mut text) {
                Ok(0) => return None,
                Ok(length) if length as u64 == MAX_LINE => {
                    return Some(Err(Error::invalid(
                        "it is over 1 MiB long; put one item on each line",
                    )
                    .context(place())));
                }
                Ok(_) => {}
                Err(error) => return Some(Err(error).context(place)),
            }
            let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
            if !text.trim().is_empty() {
                return Some(Ok((line, text.to_owned())));
            }
        }
    }))
}

/// As `BufRead::read_line`, but a carriage return by itself ends a line too.
fn read_line(mut source: impl BufRead, text: &mut String) -> io::Result<usize> {
    let mut bytes = Vec::new();
    loop {
        // After a line feed, looking further would wait for a pipe's next line.
        let ready = if bytes.ends_with(b"\n") { &[] } else { source.fill_buf()? };
        let length = match bytes.last() {
            Some(b'\r') => usize::from(ready.starts_with(b"\n")),
            _ => memchr::memchr2(b'\n', b'\r', ready).map_or(ready.len(), |end| end + 1),
        };
        if length == 0 {
            return bytes.as_slice().read_to_string(text);
        }
        bytes.extend(&ready[..length]);
        source.consume(length);
    }
}

/// A line's record, and apart from it the code. Unknown keys are attributes too, and null is no attribute.
pub(super) fn parse(text: &str) -> Result<(Record, Option<Value>)> {
    let mut object: Map<String, Value> = serde_json::from_str(text).map_err(|error| {
        Error::invalid(format!(
            "it is not one JSON object (column {}); put each item on a line of its own",
            error.column()
        ))
    })?;
    let mut take = |name: &str| {
        let key = if object.contains_key(name) {
            name
        } else {
            object.keys().find(|key| key.eq_ignore_ascii_case(name))?
        };
        object.remove(&key.to_owned())
    };
    // `lookalike encode --json` calls the id "path", and adds facts that are not attributes.
    let id = match take("id")
        .or_else(|| take("path").inspect(|_| _ = ["flat", "orientations"].map(&mut take)))
    {
        Some(Value::String(id)) => id,
        Some(Value::Number(id)) if !id.is_f64() => id.to_string(),
        _ => return Err(Error::invalid(r#"it needs an "id", as a string or a whole number"#)),
    };
    let (code, nested) = (take("code"), take("attributes"));
    let model_fingerprint = match take(FINGERPRINT) {
        None | Some(Value::Null) => None,
        Some(Value::String(fingerprint)) => Some(fingerprint).filter(|text| !text.is_empty()),
        Some(_) => return Err(Error::invalid(format!("{FINGERPRINT:?} must be a string"))),
    };
    match nested {
        None | Some(Value::Null) => {}
        Some(Value::Object(nested)) => {
            if let Some(name) = nested.keys().find(|&name| object.contains_key(name)) {
                return Err(Error::invalid(format!(
                    "it gives the attribute {} twice",
                    excerpt(name)
                )));
            }
            object.extend(nested);
        }
        Some(_) => return Err(Error::invalid(r#""attributes" must be an object"#)),
    }
    object.retain(|_, value| !value.is_null());
    Ok((Record { id, attributes: object, model_fingerprint, ..Record::default() }, code))
}

pub fn jsonl_sink<'a>(out: &'a mut dyn Write) -> Box<dyn Sink + 'a> {
    struct Lines<'a>(&'a mut dyn Write);
    impl Sink for Lines<'_> {
        fn write(&mut self, record: &Record) -> io::Result<()> {
            write_line(self.0, record)
        }
        fn finish(self: Box<Self>) -> io::Result<()> {
            self.0.flush()
        }
    }
    Box::new(Lines(out))
}

pub(super) fn write_line(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    out.write_all(&line)
}
