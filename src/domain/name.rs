//! Names of collections and aliases.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Error, Result, excerpt};

/// Up to 128 letters, digits, `_`, `-` and `.`, of which the first is a letter or a digit.
/// Case matters. A name is never part of a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

impl Name {
    pub const DEFAULT: &str = "default";
    const MAX_BYTES: usize = 128;

    /// The empty name means `default`.
    pub fn new(name: &str) -> Result<Self> {
        let name = if name.is_empty() { Self::DEFAULT } else { name };
        let valid = name.len() <= Self::MAX_BYTES
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !valid {
            return Err(Error::invalid(format!(
                "{} is not a collection name: use up to {} ASCII letters, digits, '_', '-' and '.', \
                 starting with a letter or a digit",
                excerpt(name),
                Self::MAX_BYTES
            )));
        }
        Ok(Self(name.to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
