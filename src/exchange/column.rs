//! Attributes as the cells of a column: what kind a column is, and text that a spreadsheet must
//! not take for a formula.

use std::borrow::Cow;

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

/// What the cells of a column have in common.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    kind: Option<Kind>,
    /// A cell with a comma that is surely a decimal one has been seen.
    decimal_comma: bool,
    /// The first cell that is a number in one country's writing and another in another's.
    doubt: Option<(u64, String)>,
    decimal_point: bool,
}

impl Evidence {
    pub fn see(&mut self, line: u64, cell: &str) {
        let cell = cell.trim();
        let digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
        let (whole, fraction) =
            digits.split_at(digits.find(|c: char| !c.is_ascii_digit()).unwrap_or(digits.len()));
        // Leading zeros, a plus sign or many digits make a label, such as a postcode, and not an amount.
        let amount = (1..=15).contains(&whole.len())
            && (whole == "0" || !whole.starts_with('0'))
            && !cell.starts_with('+');
        let grouped = fraction.len() >= 4
            && fraction.bytes().all(|byte| byte.is_ascii_digit() || b",.".contains(&byte));

        let kind = if amount && Kind::Number.read(cell).is_ok() {
            let thousands = fraction.len() == 4 && whole.len() <= 3 && whole != "0";
            match fraction.as_bytes().first() {
                Some(b',') if thousands => _ = self.doubt.get_or_insert((line, cell.into())),
                Some(b',') => self.decimal_comma = true,
                Some(b'.') => self.decimal_point = true,
                _ => {}
            }
            Kind::Number
        } else if amount && grouped && fraction.contains(',') {
            (self.doubt, self.decimal_point) = (Some((line, cell.into())), true);
            Kind::Number
        } else {
            [Kind::Bool, Kind::List]
                .into_iter()
                .find(|kind| kind.read(cell).is_ok())
                .unwrap_or(Kind::Text)
        };
        self.kind =
            Some(if self.kind.is_none_or(|so_far| so_far == kind) { kind } else { Kind::Text });
    }

    /// The column's kind: the one given, or else the one that all its cells have.
    pub fn kind(&self, name: &str, given: Option<Kind>) -> Result<Kind> {
        let kind = given.or(self.kind).unwrap_or(Kind::Text);
        match &self.doubt {
            Some((line, cell))
                if kind == Kind::Number && (self.decimal_point || !self.decimal_comma) =>
            {
                Err(Error::invalid(format!(
                    "line {line}: the comma in {cell:?} may mark thousands or decimals; write numbers \
                     with no thousands separator and a decimal point, or call the column \"{name}:text\""
                )))
            }
            _ => Ok(kind),
        }
    }
}

/// Blank text counts, so that it differs from an empty cell.
fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.trim().is_empty()
        || text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// Puts an apostrophe before text that a spreadsheet would run.
pub(super) fn guarded(text: &str) -> Cow<'_, str> {
    if needs_guard(text) { format!("'{text}").into() } else { text.into() }
}

pub(super) fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_guard(text)).unwrap_or(cell)
}
