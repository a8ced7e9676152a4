//! Conditions on attributes, written in a subset of AIP-160.

mod fields;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::sync::Arc;

pub use fields::Fields;

use super::{Error, Result};

const MAX_VALUES: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
    Field(Condition),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub field: String,
    pub test: Test,
    /// Where the field stands in the filter, in characters from 1.
    position: usize,
}

/// A list passes a test if any of its elements does.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    Present,
    OneOf(Vec<Literal>),
    Below { limit: Literal, or_equal: bool },
    Above { limit: Literal, or_equal: bool },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Text(String),
    Number(f64),
    Flag(bool),
}

impl Filter {
    pub const MAX_BYTES: usize = 256 << 10;

    /// Reads a filter. Blank text is no filter.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        if text.len() > Self::MAX_BYTES {
            return Err(Error::invalid(format!(
                "the filter is {} bytes long, and the limit is {}",
                text.len(),
                Self::MAX_BYTES
            )));
        }
        if text.trim().is_empty() { Ok(None) } else { parser::parse(text).map(Some) }
    }

    /// The number of its conditions, and of the values in them.
    pub fn size(&self) -> (usize, usize) {
        match self {
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().map(Self::size).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1))
            }
            Self::Not(inner) => inner.size(),
            Self::Field(Condition { test: Test::OneOf(values), .. }) => (1, values.len()),
            Self::Field(_) => (1, 1),
        }
    }
}

/// A filter that is parsed once and cheap to clone. It keeps its text, for the log and other nodes.
#[derive(Clone, Debug)]
pub struct SharedFilter(Arc<(Filter, String)>);

impl SharedFilter {
    /// Reads a request's filter. [`Filter::parse`] does not count `:*` as a value, because it must
    /// read whatever an earlier release wrote to a log.
    pub fn parse(text: &str) -> Result<Option<Self>> {
        let Some(filter) = Filter::parse(text)? else { return Ok(None) };
        if filter.size().1 > MAX_VALUES {
            return Err(Error::invalid(format!(
                "a filter holds at most {MAX_VALUES} values, and each `:*` counts as one"
            )));
        }
        Ok(Some(Self(Arc::new((filter, text.to_owned())))))
    }

    pub fn text(&self) -> &str {
        &self.0.1
    }

    /// Empty if there is no filter.
    pub fn text_of(filter: &Option<Self>) -> &str {
        filter.as_ref().map_or("", Self::text)
    }
}

impl Deref for SharedFilter {
    type Target = Filter;

    fn deref(&self) -> &Filter {
        &self.0.0
    }
}

fn error_at(position: usize, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("filter, at position {position}: {problem}"))
}
