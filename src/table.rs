//! Reads a delimited table as a spreadsheet saves it, a row at a time.
//!
//! The caller names the columns it needs. The header is the first row that has them all, in any
//! case and order, split by commas, semicolons or tabs. Titles above it and empty rows are skipped.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use csv::{ByteRecord, StringRecord};

use crate::domain::{Context, Error, Result};

const SEPARATORS: [u8; 3] = *b",;\t";
/// The header must lie within this many bytes of the start.
const HEAD_BYTES: u64 = 64 << 10;

/// The rows below a header. Errors name the table and the line.
pub struct Table {
    name: String,
    separator: u8,
    records: Records<Box<dyn BufRead + Send>>,
    header: Row,
    required: Vec<usize>,
}

/// One row that is not empty.
#[derive(Clone, Debug)]
pub struct Row {
    /// The line on which the row starts, counted from 1.
    pub line: u64,
    cells: StringRecord,
}

impl Table {
    /// `required` holds column names in lower case; `"labels|label"` accepts either spelling.
    pub fn open(path: &Path, required: &[&str]) -> Result<Self> {
        let file = File::open(path).context(|| path.display())?;
        Self::read(file, path.display(), required)
    }

    /// Like [`Table::open`], for any stream. `name` stands for it in messages.
    pub fn read(
        mut source: impl Read + Send + 'static,
        name: impl Display,
        required: &[&str],
    ) -> Result<Self> {
        let mut head = Vec::new();
        source.by_ref().take(HEAD_BYTES).read_to_end(&mut head).context(|| &name)?;
        let (separator, header, required) = find_header(&head, required).context(|| &name)?;
        let whole: Box<dyn BufRead + Send> =
            Box::new(BufReader::new(Cursor::new(head).chain(source)));
        let mut records = Records::new(whole, separator);
        while records.next().context(|| &name)?.is_some_and(|row| row.line < header.line) {}

        let table = Self { name: name.to_string(), separator, records, header, required };
        for (index, column) in table.columns() {
            if table.column(column) != Some(index) {
                let cause = format!("two columns are called {column:?}; rename or remove one");
                return Err(table.error(&table.header, cause));
            }
        }
        Ok(table)
    }

    /// Where the required columns are, in the order in which they were asked for.
    pub fn required(&self) -> &[usize] {
        &self.required
    }

    pub fn separator(&self) -> u8 {
        self.separator
    }

    /// Where an optional column is.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.header.position(name)
    }

    /// The place and name of every column that has a name, as the header spells it.
    pub fn columns(&self) -> impl Iterator<Item = (usize, &str)> {
        self.header.cells.iter().map(str::trim).enumerate().filter(|(_, name)| !name.is_empty())
    }

    /// An error about one row.
    pub fn error(&self, row: &Row, cause: impl Display) -> Error {
        Error::invalid(format!("{}: line {}: {cause}", self.name, row.line))
    }

    fn next_row(&mut self) -> Result<Option<Row>> {
        while let Some(row) = self.records.next().context(|| &self.name)? {
            // Files that were joined end to end repeat their header.
            if row.cells == self.header.cells {
                continue;
            }
            if let Some(extra) = row.cells.iter().skip(self.header.cells.len()).find(is_filled) {
                let cause = format!(
                    "{extra:?} lies beyond the last column; \
                     put quotes around a value that contains the separator"
                );
                return Err(self.error(&row, cause));
            }
            return Ok(Some(row));
        }
        Ok(None)
    }
}

impl Iterator for Table {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Result<Row>> {
        self.next_row().transpose()
    }
}

impl Row {
    /// A cell as it was written, spaces included. Cells that a short row lacks are empty.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    fn position(&self, spellings: &str) -> Option<usize> {
        spellings.split('|').find_map(|name| {
            self.cells.iter().position(|cell| cell.trim().eq_ignore_ascii_case(name))
        })
    }
}

fn is_filled(cell: &&str) -> bool {
    !cell.trim().is_empty()
}

/// The separator, the header and the places of the required columns.
fn find_header(head: &[u8], required: &[&str]) -> Result<(u8, Row, Vec<usize>)> {
    let mut unreadable = None;
    let search = |separator| {
        let mut records = Records::new(head, separator);
        loop {
            let row = records.next().map_err(|error| unreadable = Some(error)).ok()??;
            if let Some(places) = required.iter().map(|name| row.position(name)).collect() {
                return Some((separator, row, places));
            }
        }
    };
    let found = SEPARATORS.into_iter().filter_map(search);
    let widest = found.min_by_key(|(_, row, _)| (row.line, usize::MAX - row.cells.len()));
    widest.ok_or_else(|| {
        // A head that was cut short may end in the middle of a character or a quoted value.
        unreadable
            .filter(|_| str::from_utf8(head).is_err_and(|e| e.error_len().is_some()))
            .unwrap_or_else(|| {
                let names: Vec<_> =
                    required.iter().filter_map(|name| name.split('|').next()).collect();
                Error::invalid(format!(
                    "no header row was found; start the table with the line {}",
                    names.join(",")
                ))
            })
    })
}

/// The rows that are not empty, with their line numbers.
struct Records<R>(csv::Reader<Lines<R>>);

impl<R: BufRead> Records<R> {
    fn new(source: R, separator: u8) -> Self {
        let lines = Lines { source, begun: 0, last: b'\n', ended: false };
        let mut builder = csv::ReaderBuilder::new();
        Self(builder.delimiter(separator).has_headers(false).flexible(true).from_reader(lines))
    }

    fn next(&mut self) -> Result<Option<Row>> {
        loop {
            let mut record = ByteRecord::new();
            if !self.0.read_byte_record(&mut record).map_err(io::Error::from)? {
                return Ok(None);
            }
            let lines = self.0.get_ref();
            let breaks = record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64;
            let unclosed = lines.ended && lines.last == b'\n';
            let line = (lines.begun + u64::from(unclosed)).saturating_sub(breaks);
            if unclosed {
                return Err(Error::invalid(format!("line {line}: a quote is never closed")));
            }
            let cells = StringRecord::from_byte_record(record).map_err(|_| {
                Error::invalid(format!(
                    "line {line}: the text is not UTF-8; save the file as \"CSV UTF-8\""
                ))
            })?;
            if cells.iter().any(|cell| is_filled(&cell)) {
                return Ok(Some(Row { line, cells }));
            }
        }
    }
}

/// Hands the parser one line at a time and counts them, because the parser's own count is off
/// after blank lines and carriage returns.
struct Lines<R> {
    source: R,
    begun: u64,
    last: u8,
    ended: bool,
}

impl<R: BufRead> Read for Lines<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let ready = self.source.fill_buf()?;
        let end = ready.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let length = end.map_or(ready.len(), |end| end + 1).min(out.len());
        out[..length].copy_from_slice(&ready[..length]);
        self.source.consume(length);
        match out[..length] {
            [] => self.ended = true,
            [first, ..] => {
                let begins = self.last == b'\n' || (self.last == b'\r' && first != b'\n');
                self.begun += u64::from(begins);
                self.last = out[length - 1];
            }
        }
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row as `line:id:code`.
    fn rows(text: impl Into<Vec<u8>>) -> Result<Vec<String>> {
        let table = Table::read(Cursor::new(text.into()), "t.csv", &["id|name", "code"])?;
        let [id, code] = table.required().try_into().unwrap();
        table
            .map(|row| row.map(|r| format!("{}:{}:{}", r.line, r.cell(id), r.cell(code))))
            .collect()
    }

    #[test]
    fn spreadsheet_dialects_give_the_same_cells_and_true_line_numbers() {
        for (text, lines) in [
            ("id,code\na,1\nb,2", [2, 3]),
            ("\u{feff}id,code\r\na,1\r\n\r\nb,2\r\n", [2, 4]),
            ("id,code\ra,1\rb,2\r", [2, 3]),
            ("sep=;\nMy codes, 2024;;\n;;\n CODE ;Name;\n1;a;\n;;\n2;b;\n\n", [5, 7]),
            ("\"id\"\t\"code\"\tnote\na\t1\t\"x\ny\"\nb\t2\n", [2, 4]),
            ("id,code\na,1\nid,code\nb,2\n", [2, 4]),
        ] {
            let expected = [format!("{}:a:1", lines[0]), format!("{}:b:2", lines[1])];
            assert_eq!(rows(text).unwrap(), expected, "{text:?}");
        }
    }

    #[test]
    fn rows_far_past_the_head_are_read() {
        let text = format!("id,code\n{}z,9\n", "é,1\n".repeat(30_000));
        assert_eq!(rows(text).unwrap().last().unwrap(), "30002:z:9");
    }

    #[test]
    fn a_malformed_table_is_refused_with_its_line() {
        for (text, cause) in [
            (&b""[..], "t.csv: no header row was found; start the table with the line id,code"),
            (b"a,1\n", "no header row"),
            (b"id,code,ID\n", "line 1: two columns are called \"ID\""),
            (b"id,code\na,1,2\n", "line 2: \"2\" lies beyond the last column"),
            (b"id,code\n\na,\"1\nb,2\n", "line 3: a quote is never closed"),
            (b"id,code\ncaf\xe9,1\n", "line 2: the text is not UTF-8"),
            (b"\xff\xfei\0d\0,\0", "line 1: the text is not UTF-8"),
        ] {
            let error = rows(text).unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}
