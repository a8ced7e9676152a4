//! Items in files that other programs read and write: CSV, JSON Lines, NumPy arrays and hash lists.

mod column;
mod csv;
mod hashes;
mod jsonl;
mod npy;

use std::io;
use std::path::Path;

use bytes::Bytes;
pub use jsonl::{jsonl_sink, read_jsonl};
pub use npy::{NpyIds, ids_beside, npy_sink, read_npy};
use serde::Serialize;
use serde_json::{Map, Value};

pub use self::csv::csv_sink;
use crate::domain::{Error, Result, Width, excerpt};
use crate::table::Table;
use crate::wire::{from_json, to_json, v1};

/// The key, or the column, of [`Record::model_fingerprint`].
const FINGERPRINT: &str = "model_fingerprint";

/// An item as a file holds it. The server has yet to check it.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Record {
    pub id: String,
    #[serde(serialize_with = "as_hex")]
    pub code: Bytes,
    pub attributes: Map<String, Value>,
    /// Of the model that made the code. Each record has its own, so that it survives the splitting
    /// and joining of files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_fingerprint: Option<String>,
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
        Self { id: item.id, code, attributes: to_json(item.attributes), model_fingerprint: None }
    }
}

impl From<Record> for v1::Item {
    fn from(Record { id, code, attributes, .. }: Record) -> Self {
        let attributes = (!attributes.is_empty()).then(|| from_json(attributes));
        Self { id, content: Some(v1::item::Content::Code(code)), attributes, ..Self::default() }
    }
}

/// Reads a table of ids and codes, or else a list of hashes.
pub fn read_csv(path: &Path) -> Result<Records> {
    if !path.is_file() {
        return Err(Error::invalid(
            "a CSV is read twice, so it must be a file; pipe JSON Lines instead",
        ));
    }
    match Table::open(path, &csv::REQUIRED) {
        Ok(_) => csv::read_table(path, csv::Key::IdAndCode),
        Err(error) => hashes::read_hashes(path)?.ok_or(error),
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

/// The first records of a file, by which it is judged before anything is stored.
pub struct Head(Vec<Result<Entry>>);

impl Head {
    pub fn of(records: &mut Records) -> Result<Self> {
        let first = records.by_ref().take(100).collect::<Result<Vec<_>>>()?;
        Ok(Self(first.into_iter().map(Ok).collect()))
    }

    /// Those that could be read, with their lines.
    pub fn records(&self) -> impl Iterator<Item = (u64, &Record)> {
        self.0.iter().flatten().filter_map(|entry| Some((entry.line, entry.record.as_ref().ok()?)))
    }

    /// The width that they agree on.
    pub fn width(&self) -> Result<Width> {
        let Some((line, Record { code, .. })) = self.records().next() else {
            let problem = self.0.iter().flatten().find_map(|entry| {
                Some(entry.record.as_ref().err()?.clone().context(format!("line {}", entry.line)))
            });
            return Err(problem.unwrap_or(Error::invalid("it holds no items")));
        };
        if let Some((other, _)) = self.records().find(|(_, other)| other.code.len() != code.len()) {
            return Err(Error::invalid(format!(
                "the codes on lines {line} and {other} differ in length; say which is right with --bits"
            )));
        }
        Width::new(code.len() * 8)
    }

    /// The whole file again.
    pub fn followed_by(self, rest: Records) -> Records {
        Box::new(self.0.into_iter().chain(rest))
    }
}

fn as_hex<S: serde::Serializer>(code: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&hex::encode(code))
}
