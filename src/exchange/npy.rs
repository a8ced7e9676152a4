//! NumPy's .npy: one row of packed bytes for each code, as Faiss takes them. The array has no room
//! for ids, attributes or a fingerprint, so they go in a second file, a line for each row.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Entry, FINGERPRINT, Record, Records, Sink, jsonl};
use crate::domain::{Code, Context, Error, Result, Width};
use crate::files::Replacement;

const MAGIC: &[u8] = b"\x93NUMPY";

pub enum NpyIds {
    /// One id on each line, or if it ends in `.jsonl`, one object with an id and attributes.
    File(PathBuf),
    RowNumbers,
}

pub fn ids_beside(array: &Path) -> PathBuf {
    array.with_extension("ids.jsonl")
}

/// How a row's bytes become a code.
#[derive(Clone, Copy)]
enum Packing {
    Packed,
    /// A byte for each bit.
    Unpacked,
    /// One little-endian integer, whose highest bit is the code's first.
    Integer,
}

pub fn read_npy(path: &Path, ids: &NpyIds, width: Option<Width>) -> Result<(Records, Width)> {
    let (mut file, rows, row_bytes, packing, width) =
        open(path, width).context(|| path.display())?;
    let mut names = read_ids(ids, rows)?;
    let path = path.to_owned();
    let entries = (0..rows).map(move |line| {
        let mut row = vec![0; row_bytes];
        file.read_exact(&mut row).context(|| path.display())?;
        let code = match packing {
            Packing::Packed => Ok(row.into()),
            Packing::Unpacked if row.iter().any(|&bit| bit > 1) => {
                Err(Error::invalid("a bit is neither 0 nor 1"))
            }
            Packing::Unpacked => Ok(Code::from_bits(row.iter().map(|&bit| bit == 1)).into_bytes()),
            Packing::Integer => Ok(row.into_iter().rev().collect()),
        };
        let name =
            names.next().unwrap_or_else(|| Err(Error::invalid("the file of ids has changed")));
        let record = name.and_then(|record| Ok(Record { code: code?, ..record }));
        Ok(Entry { line, record })
    });
    Ok((Box::new(entries), width))
}

fn open(
    path: &Path,
    width: Option<Width>,
) -> Result<(BufReader<File>, u64, usize, Packing, Width)> {
    let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
    let header = read_header(&mut file)
        .ok_or_else(|| Error::invalid("it is not a .npy file; write one with numpy.save"))?;
    let Header { dtype, shape, fortran_order } = &header;
    if *fortran_order {
        return Err(Error::invalid(
            "its array is in Fortran order; save numpy.ascontiguousarray(codes)",
        ));
    }
    let (rows, columns, packing) = match (dtype.as_str(), shape.as_slice()) {
        ("|b1", &[rows, bits]) => (rows, bits as usize, Packing::Unpacked),
        ("<u8" | "<i8", &[rows] | &[rows, 1]) => (rows, 8, Packing::Integer),
        ("|u1", &[rows, columns]) => match width {
            Some(width) if width.bits() > 1 && width.bits() as u64 == columns => {
                (rows, width.bits(), Packing::Unpacked)
            }
            None if columns > 1
                && rows > 1
                && io::BufRead::fill_buf(&mut file)?.iter().all(|&byte| byte <= 1) =>
            {
                return Err(Error::invalid(format!(
                    "it holds only zeros and ones; give --bits {columns} if each is a bit, or --bits {} if they are packed bytes",
                    columns.saturating_mul(8)
                )));
            }
            _ => (rows, columns as usize, Packing::Packed),
        },
        _ => {
            return Err(Error::invalid(format!(
                "its array is {dtype:?} with the shape {shape:?}; codes are uint8 or bool with a row for \
                 each, or one uint64 each. From floats, save numpy.packbits(floats > 0, axis=1)"
            )));
        }
    };
    let own = Width::new(if matches!(packing, Packing::Unpacked) {
        columns
    } else {
        columns.saturating_mul(8)
    })?;
    let width = width.unwrap_or(own);
    if own.bytes() != width.bytes() || matches!(packing, Packing::Unpacked) && own != width {
        return Err(Error::invalid(format!(
            "its codes have {own} bits, and the collection's have {width}"
        )));
    }
    let length = file.get_ref().metadata()?.len() - file.stream_position()?;
    if rows.checked_mul(columns as u64) != Some(length) {
        return Err(Error::invalid(format!(
            "it is cut short or too long: {length} bytes for {rows} rows of {columns}"
        )));
    }
    Ok((file, rows, columns, packing, width))
}

#[derive(serde::Deserialize)]
struct Header {
    #[serde(rename = "descr")]
    dtype: String,
    fortran_order: bool,
    shape: Vec<u64>,
}

/// The header is a Python dictionary, a few substitutions away from JSON.
fn read_header(file: &mut impl Read) -> Option<Header> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    file.read_exact(&mut start).ok().filter(|()| start.starts_with(MAGIC))?;
    file.read_exact(&mut length[..if start[6] == 1 { 2 } else { 4 }]).ok()?;
    let mut text = String::new();
    file.take(u32::from_le_bytes(length).min(1 << 16).into()).read_to_string(&mut text).ok()?;
    let swaps = [
        (" ", ""),
        ("'", "\""),
        ("True", "true"),
        ("False", "false"),
        (",)", ")"),
        (",}", "}"),
        ("(", "["),
        (")", "]"),
    ];
    serde_json::from_str(&swaps.iter().fold(text, |text, (from, to)| text.replace(from, to))).ok()
}

/// Records that lack their codes.
type Names = Box<dyn Iterator<Item = Result<Record>> + Send>;

fn read_ids(ids: &NpyIds, rows: u64) -> Result<Names> {
    let NpyIds::File(path) = ids else {
        return Ok(Box::new(
            (0..rows).map(|row| Ok(Record { id: row.to_string(), ..Record::default() })),
        ));
    };
    // One line too many or too few would give every later code the wrong id.
    let count = jsonl::lines(path)?.try_fold(0, |count, line| line.map(|_| count + 1))?;
    if count != rows {
        return Err(Error::invalid(format!(
            "{} has {count} ids for {rows} codes; give one id on each line, with no header",
            path.display()
        )));
    }
    let is_json = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("jsonl"));
    Ok(Box::new(jsonl::lines(path)?.map(move |line| match line? {
        (_, text) if is_json => jsonl::parse(&text).map(|(record, _)| record),
        (_, id) => Ok(Record { id, ..Record::default() }),
    })))
}

pub fn npy_sink<'a>(
    codes: &'a mut Replacement,
    ids: &'a mut Replacement,
    width: Width,
) -> Result<Box<dyn Sink + 'a>> {
    let mut array = Array { codes, ids, width, rows: 0 };
    array.write_header()?;
    Ok(Box::new(array))
}

struct Array<'a> {
    codes: &'a mut Replacement,
    ids: &'a mut Replacement,
    width: Width,
    rows: u64,
}

impl Array<'_> {
    /// Always 128 bytes, so that it can be written again once the rows are counted.
    fn write_header(&mut self) -> io::Result<()> {
        let text = format!(
            "{{'descr': '|u1', 'fortran_order': False, 'shape': ({}, {}), }}",
            self.rows,
            self.width.bytes()
        );
        self.codes.rewind()?;
        self.codes.write_all(&[MAGIC, &[1, 0, 118, 0], format!("{text:117}\n").as_bytes()].concat())
    }
}

impl Sink for Array<'_> {
    fn write(&mut self, record: &Record) -> io::Result<()> {
        self.rows += 1;
        self.codes.write_all(&record.code)?;
        let mut line = json!({"id": record.id, "attributes": record.attributes});
        if let Some(fingerprint) = &record.model_fingerprint {
            line[FINGERPRINT] = fingerprint.as_str().into();
        }
        jsonl::write_line(self.ids, &line)
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.write_header()
    }
}
