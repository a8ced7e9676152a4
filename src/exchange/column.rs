//! Attributes as the cells of a column: what kind a column is, and text that a spreadsheet must
//! not take for a formula.

use std::borrow::Cow;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;

use crate::domain::{Error, Result, excerpt};

/// A header says a column's kind as in `price:number`. Without that, its cells decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Text,
    Number,
    Bool,
    /// A JSON array of strings.
    List,
}

impl Kind {
    const NAMES: [(Self, &str); 4] = [
        (Self::Text, "text"),
        (Self::Number, "number"),
        (Self::Bool, "bool"),
        (Self::List, "list"),
    ];

    pub fn of(value: &Value) -> Self {
        match value {
            Value::Number(_) => Self::Number,
            Value::Bool(_) => Self::Bool,
            Value::Array(_) => Self::List,
            _ => Self::Text,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// A header's attribute name, and its kind if it gives one.
    pub fn split(header: &str) -> (&str, Option<Self>) {
        let given = header.rsplit_once(':').and_then(|(name, kind)| {
            Some((
                name,
                Some(Self::NAMES.iter().find(|(_, known)| known.eq_ignore_ascii_case(kind))?.0),
            ))
        });
        given.unwrap_or((header, None))
    }

    /// Reads a cell that is not empty.
    pub fn read(self, cell: &str) -> Result<Value> {
        let value = match self {
            Self::Text => Some(unguarded(cell).into()),
            Self::Number => cell
                .trim()
                .replacen(',', ".", 1)
                .parse()
                .ok()
                .and_then(serde_json::Number::from_f64)
                .map(Value::from),
            Self::Bool => cell.trim().to_lowercase().parse::<bool>().ok().map(Value::from),
            Self::List => serde_json::from_str::<Vec<String>>(cell).ok().map(Value::from),
        };
        value.ok_or_else(|| Error::invalid(format!("{} is not a {}", excerpt(cell), self.name())))
    }
}

pub(super) fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => guarded(text),
        other => other.to_string().into(),
    }
}

/// How a cell is written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Form {
    Whole,
    /// A decimal point or comma.
    Decimal(char),
    /// As in `1,234`, where the mark may separate decimals or thousands.
    Either(char),
    /// As in `1 234` or `1,234.5`.
    Grouped,
    /// What spreadsheets and programs write for a number that they do not have.
    Missing,
    Other(Kind),
}

impl Form {
    fn of(cell: &str) -> Self {
        let digits = cell.strip_prefix('-').unwrap_or(cell);
        let (whole, rest) =
            digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
        // Leading zeros or many digits make a label, such as a postcode, and not an amount.
        let amount = (1..=15).contains(&whole.len()) && (whole == "0" || !whole.starts_with('0'));
        let mut groups =
            rest.split(|c: char| ",.'".contains(c) || c.is_whitespace()).skip(1).peekable();
        let mut in_thousands =
            whole.len() <= 3 && whole != "0" && groups.peek().is_some_and(|group| group.len() == 3);
        while let Some(group) = groups.next() {
            in_thousands &= group.bytes().all(|byte| byte.is_ascii_digit())
                && (group.len() == 3 || groups.peek().is_none());
        }
        let marks = rest.chars().filter(|c| !c.is_ascii_digit()).count();

        match (rest.chars().next(), amount && Kind::Number.read(cell).is_ok()) {
            (Some(mark @ (',' | '.')), true) if in_thousands => Self::Either(mark),
            (Some(mark @ (',' | '.')), true) => Self::Decimal(mark),
            (_, true) => Self::Whole,
            // Three marks or more are likelier to be an address, as in 192.168.100.1.
            (Some(mark), _) if amount && in_thousands && !mark.is_alphabetic() && marks <= 2 => {
                Self::Grouped
            }
            _ if is_missing(cell) => Self::Missing,
            _ => Self::Other(
                [Kind::Bool, Kind::List]
                    .into_iter()
                    .find(|kind| kind.read(cell).is_ok())
                    .unwrap_or(Kind::Text),
            ),
        }
    }

    fn kind(self) -> Option<Kind> {
        match self {
            Self::Other(kind) => Some(kind),
            Self::Missing => None,
            _ => Some(Kind::Number),
        }
    }
}

pub(super) fn is_missing(cell: &str) -> bool {
    let marks =
        ["-", "n/a", "na", "nan", "null", "none", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"];
    marks.iter().any(|mark| cell.trim().eq_ignore_ascii_case(mark))
}

/// The forms that a column's cells take, each with the first line and cell that has it.
#[derive(Clone, Default)]
pub(super) struct Evidence(BTreeMap<Form, (u64, String)>);

impl Evidence {
    pub fn see(&mut self, line: u64, cell: &str) {
        self.0.entry(Form::of(cell.trim())).or_insert_with(|| (line, cell.trim().into()));
    }

    /// The column's kind: the one given, or else the one that all its cells have. `usual` is the
    /// decimal mark that the file's separator implies, if it implies one.
    pub fn kind(&self, name: &str, given: Option<Kind>, usual: Option<char>) -> Result<Kind> {
        let shared = self.0.keys().filter_map(|form| form.kind()).all_equal_value().ok();
        let gaps = self.0.contains_key(&Form::Missing);
        let kind =
            given.or(shared.filter(|&kind| kind == Kind::Number || !gaps)).unwrap_or(Kind::Text);

        let is_sure = |mark| self.0.contains_key(&Form::Decimal(mark));
        let in_doubt = |form: &Form| match *form {
            Form::Either(mark) => {
                is_sure(if mark == '.' { ',' } else { '.' })
                    || !is_sure(mark) && usual != Some(mark)
            }
            form => form == Form::Grouped,
        };
        match self.0.iter().find(|(form, _)| kind == Kind::Number && in_doubt(form)) {
            None => Ok(kind),
            Some((_, (line, cell))) => Err(Error::invalid(format!(
                "line {line}: {cell:?} may have a thousands separator, and so could be read in two \
                 ways; save numbers without one, or call the column \"{name}:text\""
            ))),
        }
    }
}

/// Blank text and outer spaces count too, since reading would drop them.
fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.is_empty() || text != text.trim() || text.starts_with(['=', '+', '-', '@'])
}

/// Puts an apostrophe before text that a spreadsheet would run.
pub(super) fn guarded(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("'{text}").into() } else { text.into() }
}

pub(super) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell.trim())
}
