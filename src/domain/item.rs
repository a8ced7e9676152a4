//! What a collection holds: ids, codes and attributes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Blobs, Code, Error, Result, excerpt};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: Id,
    pub code: Code,
    pub attributes: Attributes,
    /// Empty if there are none, or if they were not asked for.
    pub blobs: Blobs,
}

/// Any text of 1 to 1,024 bytes. Ids order as their bytes do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(String);

impl Id {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(id: impl Into<String>) -> Result<Self> {
        let id = id.into();
        Self::check(&id)?;
        Ok(Self(id))
    }

    pub fn check(id: &str) -> Result<()> {
        match id.len() {
            0 => Err(Error::invalid("the id is empty")),
            1..=Self::MAX_BYTES => Ok(()),
            length => Err(Error::invalid(format!(
                "the id is {length} bytes long, and the limit is {}",
                Self::MAX_BYTES
            ))),
        }
    }

    /// For bytes that were checked when they were stored.
    pub(crate) fn stored(bytes: Vec<u8>) -> Self {
        Self(String::from_utf8(bytes).expect("a stored id is text"))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.0
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Value {
    Text(String),
    Number(f64),
    Flag(bool),
    List(Vec<String>),
}

/// An item's named values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes(BTreeMap<String, Value>);

impl Attributes {
    pub const MAX_BYTES: usize = 60_000;
    pub const MAX_NAME_BYTES: usize = 128;

    pub fn new(values: BTreeMap<String, Value>) -> Result<Self> {
        for (name, value) in &values {
            if !(1..=Self::MAX_NAME_BYTES).contains(&name.len()) || name.contains(char::is_control)
            {
                return Err(Error::invalid(format!(
                    "the attribute name {} must be 1 to {} bytes long, with no control characters",
                    excerpt(name),
                    Self::MAX_NAME_BYTES
                )));
            }
            if let Value::Number(number) = value {
                check_number(*number)
                    .map_err(|error| error.context(format!("attribute {name:?}")))?;
            }
        }
        let attributes = Self(values);
        if attributes.size() > Self::MAX_BYTES {
            return Err(Error::invalid(format!(
                "the attributes take {} bytes, and the limit is {} for an item",
                attributes.size(),
                Self::MAX_BYTES
            )));
        }
        Ok(attributes)
    }

    /// For values that were checked when they were stored.
    pub(crate) fn stored(values: BTreeMap<String, Value>) -> Self {
        Self(values)
    }

    pub fn values(&self) -> &BTreeMap<String, Value> {
        &self.0
    }

    pub fn into_values(self) -> BTreeMap<String, Value> {
        self.0
    }

    /// At least the bytes that these take in a message.
    pub fn size(&self) -> usize {
        let of = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::Number(_) | Value::Flag(_) => 8,
            Value::List(texts) => texts.iter().map(|text| text.len() + 8).sum(),
        };
        self.0.iter().map(|(name, value)| name.len() + of(value) + 16).sum()
    }
}

/// Refuses a number that may not be the one that was meant: from 2^53 on, doubles skip integers.
pub(super) fn check_number(number: f64) -> Result<()> {
    if !number.is_finite() {
        Err(Error::invalid(format!("{number} is not a finite number")))
    } else if number.abs() >= (1u64 << 53) as f64 {
        Err(Error::invalid(format!(
            "{number:e} is too large: numbers are doubles, which lose digits from 2^53 on; use a string"
        )))
    } else {
        Ok(())
    }
}
