//! Conditions on attributes, written in a subset of AIP-160.

mod fields;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

pub use fields::Fields;

use super::{Error, Result};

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
}

fn error_at(position: usize, problem: impl std::fmt::Display) -> Error {
    Error::invalid(format!("filter, at position {position}: {problem}"))
}
