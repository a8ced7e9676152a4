//! Lists of PDQ hashes, as moderation teams exchange them: 64 hexadecimal digits on each line, alone
//! or among further columns, with or without a header.

use std::path::Path;

use serde_json::{Map, Value};

use super::csv::{Key, is_comment, read_table};
use super::{Entry, Record, Records, jsonl};
use crate::domain::{Context, Error, Result};

const DIGITS: usize = 64;

/// The first hash must be within this many lines of the start.
const HEAD_LINES: usize = 100;

/// `None` if the file is not such a list.
pub(super) fn read_hashes(path: &Path) -> Result<Option<Records>> {
    let mut above: Option<String> = None;
    for line in lines(path)?.take(HEAD_LINES) {
        let Ok((number, text)) = line else { break };
        let Some(layout) = Layout::of(&text) else {
            above = Some(text);
            continue;
        };
        let cells = layout.cells(&text);
        let header = above.map(|text| layout.cells(&text)).filter(|names| {
            layout.separator != ' ' && names.len() >= cells.len() && is_header(names)
        });
        let column = hash_column(&cells, header.as_deref())
            .context(|| format!("{}: line {number}", path.display()))?;
        if let Some(names) = header.filter(|names| names.len() > 1) {
            // A column `code` is the sign of an ordinary table that has lost its ids.
            let is_list = !names[column].eq_ignore_ascii_case("code");
            return is_list.then(|| read_table(path, Key::Hash(&names[column]))).transpose();
        }
        // What stands above the first hash is a title, unless it is a hash that was spoilt.
        let rows = lines(path)?.filter(move |line| {
            !line
                .as_ref()
                .is_ok_and(|(line, text)| *line < number && is_header(&layout.cells(text)))
        });
        let entry =
            move |(line, text): (u64, String)| Entry { line, record: layout.record(&text, column) };
        return Ok(Some(Box::new(rows.map(move |row| row.map(entry)))));
    }
    Ok(None)
}

fn lines(path: &Path) -> Result<impl Iterator<Item = Result<(u64, String)>> + Send + use<>> {
    let is_empty = |text: &str| text.chars().all(|c| c.is_whitespace() || ",;\"".contains(c));
    let is_blank = move |(_, text): &(u64, String)| is_comment(text) || is_empty(text);
    Ok(jsonl::lines(path)?.filter(move |line| !line.as_ref().is_ok_and(is_blank)))
}

/// Names have no long run of hexadecimal digits, as a digest of another kind or a damaged hash has.
fn is_header(cells: &[String]) -> bool {
    cells
        .iter()
        .flat_map(|cell| cell.split(|c: char| !c.is_ascii_hexdigit()))
        .all(|run| run.len() < 16)
}

fn hash_in(cell: &str) -> Option<Vec<u8>> {
    let digits = cell.strip_prefix("hash=").unwrap_or(cell);
    super::parse_hex(digits).ok().filter(|hash| 2 * hash.len() == DIGITS)
}

/// A SHA-256 digest looks just like a PDQ hash, so only a name can tell the two apart.
fn hash_column(cells: &[String], header: Option<&[String]>) -> Result<usize> {
    let is_called = |column: usize, part| {
        header.is_some_and(|names| names[column].to_lowercase().contains(part))
    };
    let all = (0..cells.len()).filter(|&column| hash_in(&cells[column]).is_some());
    let mut columns: Vec<_> =
        all.filter(|&column| !is_called(column, "sha2") && !is_called(column, "sha-")).collect();
    if columns.len() > 1 {
        columns.retain(|&column| is_called(column, "pdq"));
    }
    match columns[..] {
        [column] => Ok(column),
        _ => Err(Error::invalid(
            "it is not clear which column holds PDQ hashes; give the file a header, and call that column pdq",
        )),
    }
}

/// How the lines of a list are split, judging by the first that has a hash.
#[derive(Clone, Copy)]
struct Layout {
    /// A space stands for any run of white space.
    separator: char,
    /// `HASH,QUALITY,FILENAME`, as the reference implementation prints, with no quotes around the name.
    is_reference: bool,
}

impl Layout {
    fn of(text: &str) -> Option<Self> {
        ['\t', ';', ',', ' '].into_iter().find_map(|separator| {
            let cells = Self { separator, is_reference: false }.cells(text);
            let splits = cells.len() > 1 || separator == ' ' || text.contains(separator);
            let is_reference = matches!(&cells[..], [hash, quality, _]
                if hash_in(hash).is_some() && quality.parse().is_ok_and(|quality: u8| quality <= 100));
            (splits && cells.iter().any(|cell| hash_in(cell).is_some()))
                .then_some(Self { separator, is_reference })
        })
    }

    fn cells(self, text: &str) -> Vec<String> {
        let mut cells: Vec<String> = match self.separator {
            ' ' => text.split_whitespace().map(|cell| cell.trim_matches('"').into()).collect(),
            separator if text.contains('"') => {
                let mut reader = csv::ReaderBuilder::new();
                let reader =
                    reader.delimiter(separator as u8).has_headers(false).buffer_capacity(256);
                let row = reader.from_reader(text.as_bytes()).into_records().flatten().next();
                row.iter().flatten().map(String::from).collect()
            }
            separator => text.split(separator).map(String::from).collect(),
        };
        while cells.pop_if(|cell| cell.trim().is_empty()).is_some() {}
        if self.is_reference && cells.len() > 3 {
            let name = cells.split_off(2).join(&self.separator.to_string());
            cells.push(name);
        }
        cells.iter().map(|cell| cell.trim().to_owned()).collect()
    }

    fn record(self, text: &str, column: usize) -> Result<Record> {
        let mut cells = self.cells(text);
        let hash = cells.get(column).and_then(|cell| hash_in(cell)).ok_or_else(|| {
            Error::invalid(format!(
                "column {} is not a hash of {DIGITS} hexadecimal digits",
                column + 1
            ))
        })?;
        if self.separator == ' ' && cells.len() > column + 1 {
            let rest = cells.split_off(column + 1).join(" ");
            cells.push(rest);
        }
        let has_names = cells[column].starts_with("hash=");
        let mut attributes = Map::new();
        for (place, cell) in cells.iter().enumerate() {
            let (name, value) = match (cell.split_once('=').filter(|_| has_names), place) {
                _ if place == column || cell.is_empty() || cell.eq_ignore_ascii_case("pdq") => {
                    continue;
                }
                (Some((name, value)), _) => (name.to_owned(), value),
                (None, 1) if self.is_reference => ("quality".into(), cell.as_str()),
                (None, 2) if self.is_reference => ("filename".into(), cell.as_str()),
                (None, _) => (format!("column_{}", place + 1), cell.as_str()),
            };
            let number = value.parse::<u8>().ok().filter(|_| name == "quality");
            attributes.insert(name, number.map_or_else(|| value.into(), Value::from));
        }
        Ok(Record {
            id: hex::encode(&hash),
            code: hash.into(),
            attributes,
            model_fingerprint: None,
        })
    }
}
