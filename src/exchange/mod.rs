//! Items in files that other programs read and write: CSV, JSON Lines and NumPy arrays.

mod column;
mod csv;
mod jsonl;
mod npy;

use std::io;

use bytes::Bytes;
pub use jsonl::{jsonl_sink, read_jsonl};
pub use npy::{NpyIds, ids_beside, npy_sink, read_npy};
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::csv::{csv_sink, read_csv};
use crate::domain::{Error, Result, Width, excerpt};
use crate::wire::{from_json, to_json, v1};

/// An item as a file holds it. The server has yet to check it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Record {
    pub id: String,
    #[serde(serialize_with = "as_hex")]
    pub code: Bytes,
    pub attributes: Map<String, Value>,
}

/// One line or row of a file. If it is bad, those after it are still read.
pub struct Entry {
    pub line: u64,
    pub record: Result<Record>,
}

/// An error here means that the rest of the file cannot be read.
pub type Records = Box<dyn Iterator<Item = Result<Entry>> + Send>;

/// A file being written, in one of the formats.
pub trait Sink {
    fn write(&mut self, record: &Record) -> io::Result<()>;
    fn finish(self: Box<Self>) -> io::Result<()>;
}

impl From<v1::Item> for Record {
    fn from(item: v1::Item) -> Self {
        let code = match item.content {
            Some(v1::item::Content::Code(code)) => code,
            _ => Bytes::new(),
        };
        Self { id: item.id, code, attributes: to_json(item.attributes) }
    }
}

impl From<Record> for v1::Item {
    fn from(Record { id, code, attributes }: Record) -> Self {
        let attributes = (!attributes.is_empty()).then(|| from_json(attributes));
        Self { id, content: Some(v1::item::Content::Code(code)), attributes, ..Self::default() }
    }
}

/// Reads a code in hexadecimal, in either case, with or without `0x`.
pub fn parse_hex(text: &str) -> Result<Vec<u8>> {
    let digits = text.trim().trim_start_matches('\'');
    let digits = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).unwrap_or(digits);
    hex::decode(digits).ok().filter(|code| !code.is_empty()).ok_or_else(|| {
        Error::invalid(format!(
            "the code {} is not hexadecimal, with two digits for each byte (a spreadsheet spoils \
             codes unless their column is text)",
            excerpt(text)
        ))
    })
}

/// The width that the first records agree on, which stay to be read.
pub fn width_of_first(records: &mut Records) -> Result<Width> {
    let first = records.by_ref().take(100).collect::<Result<Vec<_>>>()?;
    let codes: Vec<_> =
        first.iter().filter_map(|e| Some((e.line, &e.record.as_ref().ok()?.code))).collect();
    let Some(&(line, code)) = codes.first() else {
        let problem = first
            .into_iter()
            .find_map(|e| Some(e.record.err()?.context(format!("line {}", e.line))));
        return Err(problem.unwrap_or(Error::invalid("it holds no items")));
    };
    if let Some((other, _)) = codes.iter().find(|(_, other)| other.len() != code.len()) {
        return Err(Error::invalid(format!(
            "the codes on lines {line} and {other} differ in length; say which is right with --bits"
        )));
    }
    let width = Width::new(code.len() * 8);
    let rest = std::mem::replace(records, Box::new(std::iter::empty()));
    *records = Box::new(first.into_iter().map(Ok).chain(rest));
    width
}

fn as_hex<S: serde::Serializer>(code: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(code))
}
