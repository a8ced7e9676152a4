//! CSV: the columns `id` and `code`, and one for each attribute. An empty cell is no attribute.
//! The model's fingerprint is the last column, so that the others are where a program expects them.
//!
//! A column's kind depends on all its cells, so both directions make two passes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use serde_json::Map;

use super::column::{Evidence, Kind, cell, guarded, is_missing, unguarded};
use super::{Entry, FINGERPRINT, Record, Records, Sink, jsonl, parse_hex};
use crate::domain::{Context, Result};
use crate::table::{Row, Table};

pub(super) const REQUIRED: [&str; 2] = ["id", "code"];

struct Column {
    index: usize,
    name: String,
    kind: Kind,
}

/// The columns that a table must have.
#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    IdAndCode,
    /// The one with this name. Without a column `id`, the hash is the id too.
    Hash(&'a str),
}

/// Where the columns that are not attributes are.
#[derive(Clone, Copy)]
struct Fixed {
    id: Option<usize>,
    code: usize,
    fingerprint: Option<usize>,
}

impl Key<'_> {
    fn open(self, path: &Path) -> Result<(impl Iterator<Item = Result<Row>> + use<>, Header)> {
        let table = match self {
            Self::IdAndCode => Table::open(path, &["code", "id"]),
            Self::Hash(name) => Table::open(path, &[name]),
        }?;
        let code = table.required()[0];
        let id = table.column("id").filter(|&id| id != code);
        let fixed = Fixed { id, code, fingerprint: table.column(FINGERPRINT) };
        let others = table
            .columns()
            .filter(|&(at, _)| ![id, Some(code), fixed.fingerprint].contains(&Some(at)));
        let others = others.map(|(index, name)| (index, name.to_owned())).collect();
        let header = Header { fixed, others, separator: table.separator() };
        let has_comments = matches!(self, Self::Hash(_));
        let is_remark = move |row: &Row| {
            has_comments && is_comment(row.cell(0)) && parse_hex(row.cell(code)).is_err()
        };
        Ok((table.filter(move |row| !row.as_ref().is_ok_and(is_remark)), header))
    }
}

struct Header {
    fixed: Fixed,
    others: Vec<(usize, String)>,
    separator: u8,
}

pub(super) fn read_table(path: &Path, key: Key) -> Result<Records> {
    let columns = attribute_columns(path, key)?;
    let (table, Header { fixed, .. }) = key.open(path)?;
    let record = move |row: &Row| {
        let mut attributes = Map::new();
        for column in columns.iter().filter(|column| is_filled(row, column.index)) {
            if column.kind == Kind::Number && is_missing(row.cell(column.index)) {
                continue;
            }
            let value = column.kind.read(row.cell(column.index)).context(|| &column.name)?;
            attributes.insert(column.name.clone(), value);
        }
        let code = parse_hex(row.cell(fixed.code))?;
        let id = fixed.id.map_or_else(|| hex::encode(&code), |id| unguarded(row.cell(id)).into());
        let fingerprint = fixed.fingerprint.filter(|&column| is_filled(row, column));
        let model_fingerprint = fingerprint.map(|column| row.cell(column).trim().into());
        Ok(Record { id, code: code.into(), attributes, model_fingerprint })
    };
    Ok(Box::new(
        table.map(move |row| row.map(|row| Entry { line: row.line, record: record(&row) })),
    ))
}

pub(super) fn is_comment(text: &str) -> bool {
    text.trim_start().starts_with('#')
}

fn is_filled(row: &Row, column: usize) -> bool {
    !row.cell(column).trim().is_empty()
}

fn attribute_columns(path: &Path, key: Key) -> Result<Vec<Column>> {
    let (mut table, Header { others, separator, .. }) = key.open(path)?;
    let mut columns: Vec<_> =
        others.into_iter().map(|(index, header)| (index, header, Evidence::default())).collect();
    while !columns.is_empty()
        && let Some(row) = table.next().transpose()?
    {
        for (index, _, evidence) in columns.iter_mut().filter(|column| is_filled(&row, column.0)) {
            evidence.see(row.line, row.cell(*index));
        }
    }
    // Semicolons are what spreadsheets use where the decimal mark is a comma.
    let usual = (separator != b';').then_some('.');
    let decide = |(index, header, evidence): (usize, String, Evidence)| {
        let (name, given) = Kind::split(unguarded(&header));
        Ok(Column {
            index,
            name: name.into(),
            kind: evidence.kind(name, given, usual).context(|| path.display())?,
        })
    };
    columns.into_iter().map(decide).collect()
}

pub fn csv_sink<'a>(out: &'a mut dyn Write) -> Result<Box<dyn Sink + 'a>> {
    let spool = BufWriter::new(tempfile::tempfile().context(|| "cannot make a temporary file")?);
    Ok(Box::new(Rows { out, spool, columns: BTreeMap::new(), has_fingerprints: false }))
}

/// Holds the records in a temporary file until their columns are known.
struct Rows<'a> {
    out: &'a mut dyn Write,
    spool: BufWriter<File>,
    /// An attribute that has values of two kinds gets two columns.
    columns: BTreeMap<(String, Kind), Evidence>,
    has_fingerprints: bool,
}

impl Rows<'_> {
    /// The plain name, wherever reading it back would give the same attribute.
    fn header(&self, name: &str, kind: Kind, evidence: &Evidence) -> String {
        let names =
            self.columns.keys().map(|(name, _)| name.as_str()).chain(REQUIRED).chain([FINGERPRINT]);
        let plain = names.filter(|other| other.eq_ignore_ascii_case(name)).count() == 1
            && Kind::split(name).1.is_none()
            && evidence.kind(name, None, Some('.')) == Ok(kind);
        guarded(&if plain { name.into() } else { format!("{name}:{}", kind.name()) }).into()
    }
}

impl Sink for Rows<'_> {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        for (name, value) in &record.attributes {
            self.columns.entry((name.clone(), Kind::of(value))).or_default().see(0, &cell(value));
        }
        self.has_fingerprints |= record.model_fingerprint.is_some();
        jsonl::write_line(
            &mut self.spool,
            &(&record.id, hex::encode(&record.code), &record.attributes, &record.model_fingerprint),
        )
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let headers =
            self.columns.iter().map(|((name, kind), evidence)| self.header(name, *kind, evidence));
        let headers: Vec<_> = REQUIRED
            .map(String::from)
            .into_iter()
            .chain(headers)
            .chain(self.has_fingerprints.then(|| FINGERPRINT.into()))
            .collect();
        let mut out = csv::Writer::from_writer(self.out);
        out.write_record(headers)?;

        let mut spool = self.spool.into_inner()?;
        spool.rewind()?;
        for line in BufReader::new(spool).lines() {
            let (id, code, attributes, fingerprint): (String, String, Map<_, _>, Option<String>) =
                serde_json::from_str(&line?)?;
            out.write_field(&*guarded(&id))?;
            out.write_field(code)?;
            for (name, kind) in self.columns.keys() {
                let value = attributes.get(name).filter(|value| Kind::of(value) == *kind);
                out.write_field(&*value.map(cell).unwrap_or_default())?;
            }
            out.write_record(self.has_fingerprints.then(|| fingerprint.unwrap_or_default()))?;
        }
        out.flush()
    }
}
