//! CSV: the columns `id` and `code`, and one for each attribute. An empty cell is no attribute.
//!
//! A column's kind depends on all its cells, so both directions make two passes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use serde_json::{Map, Value};

use super::column::{Evidence, Kind, cell, guarded, is_missing, unguarded};
use super::{Entry, Record, Records, Sink, jsonl, parse_hex};
use crate::domain::{Context, Error, Result};
use crate::table::{Row, Table};

const REQUIRED: [&str; 2] = ["id", "code"];

struct Column {
    index: usize,
    name: String,
    kind: Kind,
}

pub fn read_csv(path: &Path) -> Result<Records> {
    if !path.is_file() {
        return Err(Error::invalid(
            "a CSV is read twice, so it must be a file; pipe JSON Lines instead",
        ));
    }
    let columns = attribute_columns(path)?;
    let table = Table::open(path, &REQUIRED)?;
    let (id, code) = (table.required()[0], table.required()[1]);
    let record = move |row: &Row| {
        let mut attributes = Map::new();
        for column in columns.iter().filter(|column| is_filled(row, column.index)) {
            if column.kind == Kind::Number && is_missing(row.cell(column.index)) {
                continue;
            }
            let value = column.kind.read(row.cell(column.index)).context(|| &column.name)?;
            attributes.insert(column.name.clone(), value);
        }
        Ok(Record {
            id: unguarded(row.cell(id)).into(),
            code: parse_hex(row.cell(code))?.into(),
            attributes,
        })
    };
    Ok(Box::new(
        table.map(move |row| row.map(|row| Entry { line: row.line, record: record(&row) })),
    ))
}

fn is_filled(row: &Row, column: usize) -> bool {
    !row.cell(column).trim().is_empty()
}

fn attribute_columns(path: &Path) -> Result<Vec<Column>> {
    let mut table = Table::open(path, &REQUIRED)?;
    let others = table.columns().filter(|(index, _)| !table.required().contains(index));
    let mut columns: Vec<_> =
        others.map(|(index, header)| (index, header.to_owned(), Evidence::default())).collect();
    while !columns.is_empty()
        && let Some(row) = table.next().transpose()?
    {
        for (index, _, evidence) in columns.iter_mut().filter(|column| is_filled(&row, column.0)) {
            evidence.see(row.line, row.cell(*index));
        }
    }
    // Semicolons are what spreadsheets use where the decimal mark is a comma.
    let usual = (table.separator() != b';').then_some('.');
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
    Ok(Box::new(Rows { out, spool, columns: BTreeMap::new() }))
}

/// Holds the records in a temporary file until their columns are known.
struct Rows<'a> {
    out: &'a mut dyn Write,
    spool: BufWriter<File>,
    /// An attribute that has values of two kinds gets two columns.
    columns: BTreeMap<(String, Kind), Evidence>,
}

impl Rows<'_> {
    /// The plain name, wherever reading it back would give the same attribute.
    fn header(&self, name: &str, kind: Kind, evidence: &Evidence) -> String {
        let names = self.columns.keys().map(|(name, _)| name.as_str()).chain(REQUIRED);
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
        jsonl::write_line(
            &mut self.spool,
            &(&record.id, hex::encode(&record.code), &record.attributes),
        )
    }

    fn finish(self: Box<Self>) -> io::Result<()> {
        let headers =
            self.columns.iter().map(|((name, kind), evidence)| self.header(name, *kind, evidence));
        let headers: Vec<_> = REQUIRED.map(String::from).into_iter().chain(headers).collect();
        let mut out = csv::Writer::from_writer(self.out);
        out.write_record(headers)?;

        let mut spool = self.spool.into_inner()?;
        spool.rewind()?;
        for line in BufReader::new(spool).lines() {
            let (id, code, attributes): (String, String, Map<String, Value>) =
                serde_json::from_str(&line?)?;
            out.write_field(&*guarded(&id))?;
            out.write_field(code)?;
            for (name, kind) in self.columns.keys() {
                let value = attributes.get(name).filter(|value| Kind::of(value) == *kind);
                out.write_field(&*value.map(cell).unwrap_or_default())?;
            }
            out.write_record(None::<&[u8]>)?;
        }
        out.flush()
    }
}
